"""The classes of TFRecords, which must have the same labels in every split, and their label maps.

protobuf's own text parser refuses unquoted names, which label maps written by hand have.
"""

import re
from typing import Any

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.discovery.siblings import file_source, readable, sibling_sources
from evenfeed.formats.gathering import DeclaredClass, named_classes, numbered_classes
from evenfeed.formats.request import Request
from evenfeed.formats.tfrecord.examples import Example, objects_of
from evenfeed.formats.tfrecord.shards import TFRECORD, label_maps_near, scan

ClassKeys = dict[tuple[int | str | None, str], str]
"""Each pair that `keys_of` gave, with the first record that has it."""

_ONE_ORDER = "Give every split the same list of names in classes=."
_VALUE = r""""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|((?:[^\s{}#,;:]|[ ](?![ ]|\w+[ ]?:))+)"""
_TOKEN = re.compile(r"#.*|[{}]|(?<!\w)(\w+)[ \t]*:\s*(?:" + _VALUE + ")")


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
        shards = (path for other in others for path in other.shards or (other.path,))
        for found in readable(_keys_in, shards):
            keys |= {key: record for key, record in found.items() if key not in keys}
        _refuse_two_numberings(keys, _ONE_ORDER)
    if keys and all(isinstance(key, str) for key, _ in keys):
        by_text = [DeclaredClass(name, name, n) for n, name in sorted((names or {}).items())]
        return by_text or named_classes(text for _, text in keys)
    if names is None:
        texts = {key: text for key, text in reversed(keys) if text}
        return numbered_classes({n: texts.get(n, str(n)) for n, _ in keys if isinstance(n, int)})
    _check_texts(own, names, log)
    return numbered_classes(names)


def _keys_in(path: str) -> ClassKeys:
    keys: ClassKeys = {}

    def add(number: int, _: int, data: bytes) -> None:
        example = Example(data, f"{path}: record {number}")
        for fields in objects_of(example):
            keys.setdefault(keys_of(fields), example.name)

    scan(path, add)
    return keys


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


def read_label_maps(files: list[str], shard: str) -> dict[int, str] | None:
    """The class names by id, from the label maps that may be those of `shard`. They must agree."""
    maps = [_read_label_map(file) for file in files]
    if any(each != maps[0] for each in maps):
        raise DataError(
            f"The label maps {', '.join(files)} differ, and any could be that of {shard}. "
            "Keep only its own beside it."
        )
    return maps[0] if maps else None


def _read_label_map(file: str) -> dict[int, str]:
    names: dict[int, str] = {}
    fields: dict[str, str] = {}
    depth = 0
    for token in _TOKEN.finditer(storage.read_text(file)):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[1] and depth == 1:  # Deeper fields describe keypoints.
            fields[token[1].lower()] = _unescaped(token[2] or token[3] or token[4] or "").strip()
        elif token[0] == "}" and depth == 0:
            number = as_int64(fields.get("id"))
            name = fields.get("display_name") or fields.get("name")
            if number is None or not name or number in names:
                raise DataError(
                    f"{file}: item {len(names) + 1} is {fields}. Give each item a name and an id "
                    "of its own, as in item { id: 1 name: 'cat' }."
                )
            names[number], fields = name, {}
    if depth:
        raise DataError(f"{file} has unbalanced braces. Write each class as item {{ ... }}.")
    return names


def _unescaped(text: str) -> str:
    """protobuf writes other scripts as octal bytes."""
    escapes = rb"\\(?:[0-3][0-7]{2}|x[0-9a-fA-F]{2}|[\\'\"])"
    plain = re.sub(
        escapes, lambda m: m[0].decode("unicode_escape").encode("latin-1"), text.encode()
    )
    return plain.decode(errors="replace")
