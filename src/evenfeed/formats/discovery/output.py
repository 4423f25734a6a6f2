"""Telling what evenfeed has written from the user's own files."""

import json
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.ledger import LEDGER, is_by_product
from evenfeed.formats.discovery.sniffing import Signature

# Saved COCO files that have no record begin so.
_SAVED = Signature(rb'\A\{"info":\{\},"images":\[')
_PARTS = {"train.json", "val.json", "test.json"}
_NO_DATA = (".cache", ".md", ".html", ".log", ".py", ".ipynb")


def holds_only_output(
    folder: str, files: Sequence[str], subfolders: Sequence[str], has_record: bool
) -> bool:
    """A file that was saved among the user's own images or annotations does not hide those."""
    if not has_record:
        are_parts = not subfolders and _PARTS.issuperset(files)
        return are_parts and all(_SAVED.matches(storage.join(folder, name)) for name in files)
    own = [name for name in files if storage.suffix_of(name) not in _NO_DATA]
    own = [name for name in own if not is_by_product(name)]
    return _written_in(folder).issuperset([*own, *subfolders])


def is_saved(file: str) -> bool:
    folder = storage.parent(file)
    has_record = not storage.is_web(file) and storage.is_file(storage.join(folder, LEDGER))
    return (has_record and storage.name_of(file) in _written_in(folder)) or _SAVED.matches(file)


def _written_in(folder: str) -> set[str]:
    """A record that is damaged says that nothing is ours."""
    with suppress(DataError, ValueError, RecursionError, msgspec.ValidationError):
        outputs = json.loads(storage.read(storage.join(folder, LEDGER)))
        listed = msgspec.convert(outputs, list[dict[str, str]])
        return {name.partition("/")[0] for output in listed for name in output}
    return set()
