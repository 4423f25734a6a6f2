"""The tf.Example in a record, read without TensorFlow."""

from collections.abc import Sequence
from functools import cache
from typing import Any

from evenfeed.core.errors import DataError
from evenfeed.formats.gathering import CORNERS, WHOLE_IMAGE

SIDES = [f"bbox/{corner}" for corner in CORNERS]
_NUMERIC_KEYS = ("class/label", "is_crowd", "group_of", "weight", "area", "difficult")
_KINDS = {"bytes_list": "text or bytes", "float_list": "floats", "int64_list": "integers"}


class Example:
    """Its features, by their keys without the leading "image/"."""

    def __init__(self, data: bytes, name: str) -> None:
        self.name = name
        message, error_type = _message_type()
        try:
            entries = message.FromString(data).features.feature
        except error_type as error:
            raise DataError(f"{name} is not a tf.Example, the only kind supported.") from error
        self._features = {entry.key: entry.value for entry in entries}

    def keys(self) -> list[str]:
        return sorted(key.decode(errors="replace") for key in self._features)

    def strings(self, key: str) -> Sequence[bytes]:
        return self.values(key, "bytes_list")

    def numbers(self, key: str) -> Sequence[Any]:
        return self.values(key, "float_list", "int64_list")

    def values(self, key: str, *kinds: str) -> Sequence[Any]:
        feature = self._features.get(b"image/" + key.encode())
        for kind in _KINDS if feature is not None else ():
            if values := getattr(feature, kind).value:
                if kind not in kinds:
                    raise DataError(
                        f"{self.name} has {_KINDS[kind]} in image/{key}. Write {_KINDS[kinds[0]]}."
                    )
                return values
        return ()

    @property
    def image(self) -> bytes:
        return next(iter(self.strings("encoded")), b"")


def objects_of(example: Example) -> list[dict[str, Any]]:
    """Each object's values by key. A record for classification has one over the whole image."""
    columns = {key: example.numbers(f"object/{key}") for key in (*SIDES, *_NUMERIC_KEYS)}
    columns |= {key: example.strings(f"object/{key}") for key in ("class/text", "mask")}
    if not (columns["class/label"] or columns["class/text"]):
        labels, texts = example.numbers("class/label"), example.strings("class/text")
        if not any(columns.values()):
            count = len(labels or texts)
            columns = {key: [at] * count for key, at in zip(SIDES, WHOLE_IMAGE, strict=True)}
        # ImageNet's records have one class for all of their boxes.
        repeats = len(columns["bbox/xmin"]) if len(labels or texts) == 1 else 1
        columns |= {"class/label": [*labels] * repeats, "class/text": [*texts] * repeats}
    count = len(columns["bbox/xmin"])
    needed = {*SIDES, "class/text" if columns["class/text"] else "class/label"}
    columns = {key: values for key, values in columns.items() if values or key in needed}
    for key, values in columns.items():
        if len(values) != count:
            raise DataError(
                f"{example.name} has {len(values)} values for {key}, but {count} for bbox/xmin. "
                "Write one for each object."
            )
    return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]


@cache
def _message_type() -> tuple[Any, type[Exception]]:
    """Declared here, in a pool of its own, so that it cannot clash with TensorFlow's."""
    from google.protobuf import descriptor_pb2, descriptor_pool, message, message_factory

    def field(name: str, number: int, kind: str, *, repeats: bool = False) -> dict[str, Any]:
        typed = {"type": f"TYPE_{kind}"} if kind.isupper() else {"type_name": kind}
        label = "LABEL_REPEATED" if repeats else "LABEL_OPTIONAL"
        return {"name": name, "number": number, "label": label, **typed}

    lists = {"Bytes": "BYTES", "Floats": "FLOAT", "Integers": "INT64"}
    layout = {name: [field("value", 1, kind, repeats=True)] for name, kind in lists.items()} | {
        "Feature": list(map(field, _KINDS, (1, 2, 3), lists)),
        "Entry": [field("key", 1, "BYTES"), field("value", 2, "Feature")],
        "Features": [field("feature", 1, "Entry", repeats=True)],
        "Example": [field("features", 1, "Features")],
    }
    types: Any = [{"name": name, "field": fields} for name, fields in layout.items()]
    file = descriptor_pb2.FileDescriptorProto(name="a.proto", syntax="proto3", message_type=types)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    example = message_factory.GetMessageClass(pool.FindMessageTypeByName("Example"))
    return example, message.DecodeError
