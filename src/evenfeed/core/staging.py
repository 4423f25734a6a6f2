"""Writing several files and folders so that all of them appear, or none."""

import errno
import itertools
import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


class Staging:
    """Drafts of what a folder is to get. Names are relative to it, with forward slashes."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder = folder
        self._new, self._old = scratch / "new", scratch / "old"
        self._replaced: list[str] = []
        self._extended: set[str] = set()

    def replace(self, name: str) -> Path:
        """Where to build the file or folder that takes this name. They appear in this order."""
        self.remove(name)
        (self._new / name).parent.mkdir(parents=True, exist_ok=True)
        return self._new / name

    def remove(self, name: str) -> None:
        self._replaced.append(name)

    def extend(self, name: str) -> Path:
        """A folder for files that join those in the folder of this name, before all else."""
        if name not in self._extended:
            self._extended.add(name)
            (self._new / name).mkdir(parents=True)
        return self._new / name

    def _moves(self) -> Iterator[tuple[Path, Path]]:
        """The old all leave before any new one comes, so even a kill never leaves the two mixed."""
        folder, new = self.folder, self._new
        for name in self._extended:
            if not os.path.lexists(folder / name):
                yield new / name, folder / name
                continue
            for file in os.listdir(new / name):
                if not os.path.lexists(folder / name / file):
                    yield new / name / file, folder / name / file
        # One file alone takes the place of the old one in a single step.
        for name in reversed(self._replaced) if len(self._replaced) > 1 else ():
            if (folder / name).is_dir() and (new / name).is_file():
                raise IsADirectoryError(errno.EISDIR, f"{name} is a folder")
            if os.path.lexists(folder / name):
                yield folder / name, self._old / name
        yield from ((new / n, folder / n) for n in self._replaced if os.path.lexists(new / n))


@contextmanager
def staging(folder: Path) -> Iterator[Staging]:
    """The drafts go into `folder` if the block succeeds. Otherwise all stays as it was."""
    made: list[Path] = []
    try:
        _make_folder(folder, made)
        with tempfile.TemporaryDirectory(prefix=".evenfeed.", dir=folder) as scratch:
            drafts = Staging(folder, Path(scratch))
            yield drafts
            _move_all(list(drafts._moves()), made)
    except BaseException:
        for each in reversed(made):
            with suppress(OSError):
                each.rmdir()
        raise


def _move_all(moves: list[tuple[Path, Path]], made: list[Path]) -> None:
    try:
        for source, target in moves:
            _make_folder(target.parent, made)
            os.replace(source, target)
    except BaseException:
        for source, target in reversed(moves):
            if not os.path.lexists(source):
                os.replace(target, source)
        raise


def _make_folder(folder: Path, made: list[Path]) -> None:
    missing = list(itertools.takewhile(lambda f: not f.is_dir(), (folder, *folder.parents)))
    for each in reversed(missing):
        each.mkdir(exist_ok=True)
        made.append(each)
