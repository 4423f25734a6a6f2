"""Writing several files and folders so that all of them appear, or none."""

import errno
import itertools
import os
import shutil
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from evenfeed.core.ledger import Ledger, digest_of, is_by_product

_SCRATCH = ".evenfeed."


class Staging:
    """Drafts of what a folder is to get. Names are relative to it, with forward slashes."""

    def __init__(self, folder: Path, scratch: Path) -> None:
        self.folder, self.ledger = folder, Ledger(folder)
        self._new, self._old = scratch / "new", scratch / "old"
        self._replaced: list[str] = []
        self._extended: set[str] = set()
        self._new.mkdir()

    def is_free(self, name: str) -> bool:
        """Whether nothing has this name, or what has it is going."""
        return name in self._replaced or not os.path.lexists(self.folder / name)

    def replace(self, name: str) -> Path:
        """Where to build the file or folder that takes this name. They appear in this order."""
        self.remove(name)
        (self._new / name).parent.mkdir(parents=True, exist_ok=True)
        return self._new / name

    def remove(self, name: str) -> None:
        self._replaced = [*(each for each in self._replaced if each != name), name]

    def extend(self, name: str) -> Path:
        """A folder for files that join those in the folder of this name, before all else."""
        if not (self._new / name).is_dir():
            if self.is_free(name):
                self._replaced = [name, *(each for each in self._replaced if each != name)]
            else:
                self._extended.add(name)
            (self._new / name).mkdir()
        return self._new / name

    def retire(self, names: Iterable[str], images: Iterable[str | None]) -> list[str]:
        """Remove what was written along with these files, as far as it is ours and unchanged.

        Its folders belong together, so all stay if one has changed or holds any of the `images`
        that are being saved. Gives the folders that stay.
        """
        earlier = self.ledger.written_with(names)
        folders = [name for name in earlier if (self.folder / name).is_dir()]
        places = {os.path.realpath(self.folder / name) for name in folders}
        may_go = all(map(self._is_only_ours, folders)) and not (
            places and any(not places.isdisjoint(_holders(path)) for path in filter(None, images))
        )
        for name in earlier:
            if may_go if name in folders else self.ledger.is_unchanged(name):
                self.remove(name)
        return [] if may_go else folders

    def _is_only_ours(self, folder: str) -> bool:
        names = os.listdir(self.folder / folder)
        return not any(map(is_by_product, names)) and self.ledger.is_unchanged(folder)

    def _commit(self, made: list[Path]) -> None:
        drafted = (name for name in self._replaced if os.path.lexists(self._new / name))
        output = {name: digest_of(self._new / name) for name in drafted}
        _move_all(list(self._moves()), made)
        Ledger(self.folder).add(output)  # Another process may have added to it meanwhile.

    def _moves(self) -> Iterator[tuple[Path, Path]]:
        """The old all leave before any new one comes, so even a kill never leaves the two mixed."""
        folder, new = self.folder, self._new
        for name in self._extended:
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
    from filelock import FileLock

    made: list[Path] = []
    try:
        _make_folder(folder, made)
        # The system frees a lock when its process dies, which tells dead runs from live ones.
        for drafts in folder.glob(f"{_SCRATCH}*/new"):
            with suppress(OSError), FileLock(drafts.with_name("lock"), timeout=0):
                shutil.rmtree(drafts.parent)
        with (
            tempfile.TemporaryDirectory(prefix=_SCRATCH, dir=folder) as scratch,
            FileLock(Path(scratch, "lock")),
        ):
            staged = Staging(folder, Path(scratch))
            yield staged
            staged._commit(made)
    except BaseException:
        for each in reversed(made):
            with suppress(OSError):
                each.rmdir()
        raise


def _holders(path: str) -> tuple[str, str]:
    """The folder in which a file lies and, if it is a link, that of its target."""
    return os.path.realpath(os.path.dirname(path)), os.path.dirname(os.path.realpath(path))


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
