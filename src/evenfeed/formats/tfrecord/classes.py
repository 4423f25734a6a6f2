"""The classes of TFRecords, which must have the same labels in every split."""

from contextlib import suppress
from typing import Any

from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.discovery.siblings import file_source, sibling_sources
from evenfeed.formats.gathering import DeclaredClass, named_classes, numbered_classes
from evenfeed.formats.request import Request
from evenfeed.formats.tfrecord.evidence import TFRECORD, label_maps_near
from evenfeed.formats.tfrecord.examples import Example, objects_of
from evenfeed.formats.tfrecord.label_map import read_label_maps
from evenfeed.formats.tfrecord.shards import scan

ClassKeys = dict[tuple[int | str | None, str], str]
"""Each pair that `keys_of` gave, with the first record that has it."""

_ONE_ORDER = "Give every split the same list of names in classes=."


def keys_of(fields: dict[str, Any]) -> tuple[int | str | None, str]:
    """An object's key and its text. The key is its id or, where it has none, its text."""
    text = fields.get("class/text", b"").decode(errors="replace")
    return as_int64(fields["class/label"]) if "class/label" in fields else text, text


def declared_classes(request: Request, own: ClassKeys, log: ProblemLog) -> list[DeclaredClass]:
    """Those of the dataset's label map. Without one, the other splits are read for theirs."""
    listing, source = request.listing, request.source
    if source.split == "all":  # A glob names no split, but its files may.
        source = source._replace(split=file_source(source.path).split)
    siblings = () if request.classes else sibling_sources(listing, source, TFRECORD)
    others = [each for each in dict.fromkeys(siblings) if each.path not in source.shards]
    paths = [each.path for each in (source, *others)]
    maps = {path: read_label_maps(label_maps_near(listing, path), path) for path in paths}
    first = next((path for path in paths if maps[path] is not None), source.path)
    names = maps[first]
    for path in (path for path in paths if maps[path] not in (None, names)):
        raise DataError(f"{first} and {path} have different label maps. {_ONE_ORDER}")
    keys = dict(own)
    if names is None:
        _refuse_two_numberings(keys, "Put a .pbtxt label map beside each, and load them apart.")
        for path in (path for other in others for path in other.shards or (other.path,)):
            with suppress(DataError):  # It is refused when it is loaded itself.
                _add_keys(path, keys)
        _refuse_two_numberings(keys, _ONE_ORDER)
    if keys and all(isinstance(key, str) for key, _ in keys):
        by_text = [DeclaredClass(name, name, n) for n, name in sorted((names or {}).items())]
        return by_text or named_classes(text for _, text in keys)
    if names is None:
        texts = {key: text for key, text in reversed(keys) if text}
        return numbered_classes({n: texts.get(n, str(n)) for n, _ in keys if isinstance(n, int)})
    _check_texts(own, names, log)
    return numbered_classes(names)


def _add_keys(path: str, keys: ClassKeys) -> None:
    def add(number: int, _: int, data: bytes) -> None:
        example = Example(data, f"{path}: record {number}")
        for fields in objects_of(example):
            keys.setdefault(keys_of(fields), example.name)

    scan(path, add)


def _refuse_two_numberings(keys: ClassKeys, remedy: str) -> None:
    firsts: dict[object, tuple[str, str]] = {}
    for (key, text), record in keys.items():
        first_text, first_record = firsts.setdefault(key, (text, record)) if text else ("", "")
        if first_text.casefold() != text.casefold():
            raise DataError(
                f"The class {key} is {first_text!r} in {first_record}, and {text!r} in {record}. "
                f"{remedy}"
            )


def _check_texts(keys: ClassKeys, names: dict[Any, str], log: ProblemLog) -> None:
    known = {name.casefold() for name in names.values()}
    for (key, text), record in keys.items():
        name = names.get(key, text)
        # A text such as /m/01g317 is the map's `name`, beside its `display_name`.
        if not text or name.casefold() == text.casefold() or text.startswith("/"):
            continue
        if text.casefold() in known:
            raise DataError(
                f"{record} calls the class {key} {text!r}, but the label map calls it {name!r} and "
                f"gives {text!r} another id. Correct the label map, or remove it."
            )
        message = f"the records call it {text!r}; kept the label map's {name!r}."
        log.add("class_conflict", f"class {key}", message)
