"""A folder's record of what evenfeed wrote there, which is all that it may ever delete.

The record holds a hash of each file and folder. Names, sizes or dates would take a label that the
user has corrected for one of ours.
"""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path, PureWindowsPath

import msgspec

from evenfeed.core.files import staged

LEDGER = ".evenfeed-written.json"

Output = dict[str, str]
"""What one save or command wrote: each name within the folder, with its `digest_of`."""


class Ledger:
    """A record that is missing or damaged says that nothing is ours."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._outputs: list[Output] = []
        self._digests: dict[str, str] = {}
        with suppress(OSError, ValueError, RecursionError, msgspec.ValidationError):
            outputs = msgspec.convert(json.loads((folder / LEDGER).read_bytes()), list[Output])
            self._outputs = [each for each in outputs if all(map(_stays_inside, each))]

    def written_with(self, names: Iterable[str]) -> list[str]:
        """What is left of each output that has one of these files."""
        there = set(filter(self._exists, names))
        outputs = (each for each in self._outputs if not there.isdisjoint(each))
        return [name for output in outputs for name in output if self._exists(name)]

    def is_unchanged(self, name: str) -> bool:
        """Whether we wrote it, and it is as we left it. A folder may have gained by-products."""
        recorded = next((each[name] for each in self._outputs if name in each), None)
        if recorded and name not in self._digests:
            self._digests[name] = digest_of(self._folder / name)
        return recorded is not None and recorded == self._digests[name]

    def add(self, output: Mapping[str, str]) -> None:
        """Record a new output. What it has replaced, and what is gone, is forgotten."""
        earlier = (
            {name: each[name] for name in each if name not in output and self._exists(name)}
            for each in self._outputs
        )
        with staged(self._folder / LEDGER) as draft:
            draft.write_text(json.dumps([*filter(None, earlier), output], indent=1))

    def _exists(self, name: str) -> bool:
        return os.path.lexists(self._folder / name)


def is_by_product(name: str) -> bool:
    """What other programs leave in a folder: Ultralytics' cached pixels, or a file manager's."""
    return name.endswith(".npy") or name.startswith(".") or name == "Thumbs.db"


def digest_of(path: str | Path) -> str:
    """Of a file's bytes, a link's target, or all that a folder holds but for by-products."""
    if os.path.islink(path):
        return hashlib.sha256(b"link " + os.fsencode(os.readlink(path))).hexdigest()
    if os.path.isfile(path):
        with open(path, "rb", buffering=0) as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    # The order of a listing does not matter to a sum, so the names need not be held and sorted.
    total = 0
    with suppress(NotADirectoryError), os.scandir(path) as entries:
        for entry in entries:
            if not is_by_product(entry.name):
                named = os.fsencode(f"{entry.name}/{digest_of(entry.path)}")
                total += int.from_bytes(hashlib.sha256(named).digest())
    return f"{total:x}"


def _stays_inside(name: str) -> bool:
    path = PureWindowsPath(name)  # It knows both kinds of slash.
    return bool(path.parts) and not path.anchor and ".." not in path.parts
