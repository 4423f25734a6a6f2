"""The Object Detection API's label maps.

protobuf's own text parser refuses unquoted names, which files written by hand have.
"""

import re

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64

_VALUE = r""""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|((?:[^\s{}#,;:]|[ ](?![ ]|\w+[ ]?:))+)"""
_TOKEN = re.compile(r"#.*|[{}]|(?<!\w)(\w+)[ \t]*:\s*(?:" + _VALUE + ")")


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
