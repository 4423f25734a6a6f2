"""Telling what evenfeed has written from the user's own files."""

import json
from collections.abc import Sequence
from contextlib import suppress

import msgspec

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.ledger import LEDGER
from evenfeed.formats.discovery.sniffing import Signature

# Saved COCO files that have no record begin so.
_SAVED = Signature(rb'\A\{"info":\{\},"images":\[')
_PARTS = {"train.json", "val.json", "test.json"}


def output_in(
    folder: str, files: Sequence[str], subfolders: Sequence[str], has_record: bool
) -> set[str]:
    """The names of the files and subfolders that evenfeed wrote there."""
    if has_record:
        return _written_in(folder)
    are_parts = not subfolders and _PARTS.issuperset(files)
    is_ours = are_parts and all(_SAVED.matches(storage.join(folder, name)) for name in files)
    return set(files) if is_ours else set()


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
