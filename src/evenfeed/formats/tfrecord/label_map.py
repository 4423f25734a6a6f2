"""The Object Detection API's label maps.

protobuf's own text parser refuses unquoted names, which files written by hand have.
"""

import re

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.formats.discovery.folders import head, upwards

_VALUE = r""""((?:[^"\\\n]|\\.)*)"|'((?:[^'\\\n]|\\.)*)'|((?:[^\s{}#,;:]|[ ](?![ ]|\w+[ ]?:))+)"""
_TOKEN = re.compile(r"#.*|[{}]|(?<!\w)(\w+)[ \t]*:\s*(?:" + _VALUE + ")")
_TELLTALE = re.compile(rb"\bitem\s*:?\s*\{", re.IGNORECASE)


def names_for(shard: str) -> dict[int, str] | None:
    """From the label map beside a shard, or else one folder up. Several must agree."""
    for folder in upwards(storage.parent(shard), 1):
        files = [file for file in folder.paths(".pbtxt") if _TELLTALE.search(head(file))]
        maps = [read_label_map(file) for file in files]
        if any(each != maps[0] for each in maps):
            raise DataError(
                f"The label maps {', '.join(files)} differ, and any could be that of {shard}. "
                "Keep only its own beside it."
            )
        if maps:
            return maps[0]
    return None


def read_label_map(file: str) -> dict[int, str]:
    names: dict[int, str] = {}
    fields: dict[str, str] = {}
    depth = 0
    for token in _TOKEN.finditer(storage.read_text(file)):
        depth += (token[0] == "{") - (token[0] == "}")
        if token[1] and depth == 1:  # deeper fields describe keypoints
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
