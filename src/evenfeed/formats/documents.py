"""Parsing YAML and XML, and screening JSON, within the limits on nesting and expansion."""

import json
import re
from typing import Any
from xml.etree.ElementTree import Element, ParseError, TreeBuilder

import msgspec
import numpy as np

from evenfeed.core import storage
from evenfeed.core.checks import MAX_NESTING
from evenfeed.core.errors import DataError

_MAX_NODES = 10**6
_BLOCK = 64
_CHUNK = 2**18
_UNSTRUCTURED = bytes(set(range(256)) - set(b'[]{}"'))


def too_deep(file: str) -> DataError:
    return DataError(f"{file} is nested too deeply, over {MAX_NESTING} levels. Export it again.")


def read_yaml(file: str) -> Any:
    """Gives only lists, dicts and text, so that `no` and `007` stay as they are written."""
    import yaml

    text, loader = storage.read_text(file), getattr(yaml, "CBaseLoader", yaml.BaseLoader)
    nodes = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[tuple[str | None, int]] = []
    try:
        for event in yaml.parse(text, loader):
            if isinstance(event, yaml.CollectionEndEvent):
                anchor, start = unfinished.pop()
                sizes[anchor] = nodes - start
            elif isinstance(event, yaml.CollectionStartEvent):
                unfinished.append((event.anchor, nodes))
            nodes += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if len(unfinished) > MAX_NESTING:
                raise too_deep(file)
            if nodes > _MAX_NODES:
                raise DataError(f"{file} expands past a million nodes. Remove its aliases.")
        return yaml.load(text, loader)
    except (yaml.YAMLError, ValueError) as error:
        fault = " ".join(re.sub(r'in "<\w+ string>",', "at", str(error)).split())
        raise DataError(f"{file} is not valid YAML: {fault}. Correct that.") from error


class _Tree(TreeBuilder):
    """Tags lose their namespace and their case."""

    def __init__(self, file: str) -> None:
        super().__init__()
        self._file, self._depth = file, 0

    def start(self, tag: Any, attributes: Any, /) -> Element:
        self._depth += 1
        if self._depth > MAX_NESTING:
            raise too_deep(self._file)
        return super().start(tag.rpartition("}")[2].lower(), attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag.rpartition("}")[2].lower())


def read_xml(file: str) -> Element:
    from defusedxml import DefusedXmlException, ElementTree

    parser = ElementTree.XMLParser(target=_Tree(file))
    try:
        parser.feed(storage.read(file).lstrip())
        return parser.close()
    except DefusedXmlException:
        raise DataError(f"{file} declares XML entities, which are refused. Remove them.") from None
    except (ParseError, ValueError, LookupError) as error:
        raise DataError(
            f"{file} is not valid XML: {error}. Correct it and save it in UTF-8, or remove it."
        ) from error


def read_json(file: str, kind: Any, what: str) -> Any:
    """The file's value as the type `kind`. `what` is the sort of file, for messages.

    NaN and Infinity, which Python writes though they are not JSON, become null.
    """
    text = storage.read_text(file)
    try:
        encoded = text.encode()
        if text.count("[") + text.count("{") > MAX_NESTING:
            refuse_deep_json(encoded, file)
        if "NaN" in text or "Infinity" in text:
            encoded = msgspec.json.encode(json.loads(text, parse_constant=lambda _: None))
        return msgspec.json.decode(encoded, type=kind, strict=False)
    except RecursionError:
        raise too_deep(file) from None
    except (msgspec.DecodeError, ValueError, OverflowError) as error:
        expected = what if isinstance(error, msgspec.ValidationError) else "valid JSON"
        message = f"{file} is not {expected}: {error}. Correct it, or save it again."
        raise DataError(message) from error


def refuse_deep_json(text: bytes | bytearray, file: str) -> None:
    """Brackets are first summed in blocks, strings and all, which costs little beside parsing."""
    codes, depth, max_depth = np.frombuffer(text, np.uint8), 0, 0
    for start in range(0, len(codes) - _BLOCK + 1, _CHUNK):
        chunk = codes[start : start + _CHUNK]
        curly = chunk[: len(chunk) // _BLOCK * _BLOCK] | 32  # Square brackets become curly ones.
        opened, closed = (np.bitwise_count(np.packbits(curly == c).view(np.uint64)) for c in b"{}")
        depths = depth + np.cumsum(opened.astype(np.int64) - closed)
        depth, max_depth = int(depths[-1]), max(max_depth, int(depths.max()))
    if max_depth + _BLOCK > MAX_NESTING:
        unescaped = text.replace(b"\\\\", b"").replace(b'\\"', b"")
        marks = np.frombuffer(unescaped.translate(None, _UNSTRUCTURED), np.uint8) | 32
        depth, quotes = 0, 0
        for chunk in np.split(marks, range(_CHUNK, len(marks), _CHUNK)):
            counts = quotes + np.cumsum(chunk == ord('"'))
            steps = ((chunk == ord("{")).astype(np.int64) - (chunk == ord("}"))) * (counts % 2 == 0)
            if depth + np.cumsum(steps).max() > MAX_NESTING:
                raise too_deep(file)
            depth, quotes = depth + int(steps.sum()), int(counts[-1])
