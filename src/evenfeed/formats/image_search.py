"""Finding the folder that holds the images which an annotation file names."""

import os
import posixpath
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from evenfeed.formats.discovery import Request, entries_of, split_words, words

_PROBES = 16

Spelling = Callable[[int], str]
"""One way to write each item's image name."""


def locate_images(
    request: Request, spellings: Sequence[Spelling], count: int
) -> tuple[Path, list[str]]:
    """The image folder, and the `count` names under it.

    A sample of the names is tried in each likely folder, in each spelling, whole and as a bare
    file name. If none is found the first spelling stands, and reading an image will say so.
    """
    ways = [way for spell in spellings for way in (spell, _bare(spell))]
    probes = range(0, count, max(1, count // _PROBES))
    best: tuple[int, Path, Spelling] | None = None
    for folder in _likely_folders(request):
        for way in ways:
            hits = sum(os.path.isfile(os.path.join(folder, way(item))) for item in probes)
            is_better = best is None or hits > best[0]
            if is_better and (way is ways[0] or _keeps_names_apart(way, ways[0], count)):
                best = hits, folder, way
        if best is not None and best[0] == len(probes):
            break
    assert best is not None
    _, folder, way = best
    return folder, [way(item) for item in range(count)]


def _bare(spell: Spelling) -> Spelling:
    return lambda item: posixpath.basename(spell(item))


def _keeps_names_apart(way: Spelling, written: Spelling, count: int) -> bool:
    """Without their folders, batch_1/001.jpg and batch_2/001.jpg would become one image."""
    return len(set(map(way, range(count)))) >= len(set(map(written, range(count))))


def _likely_folders(request: Request) -> Iterator[Path]:
    """Best first. Splits often share file names, so another split's folder is never offered."""
    own_split = split_words(request.split)

    def names_this_split(folder: Path) -> bool:
        return words(folder.name) == words(request.split) or (
            bool(own_split) and split_words(folder.name) == own_split
        )

    def named_for_split(parent: Path) -> list[Path]:
        matches = filter(names_this_split, _subfolders(parent))
        return sorted(matches, key=lambda folder: words(folder.name) != words(request.split))

    if request.images is not None:
        yield request.images
        yield from named_for_split(request.images)
        return

    here = request.file.parent
    homes = [here, here.parent]
    if here.parent.name.lower().startswith("annotation"):
        homes.append(here.parent.parent)
    if split_words(here.name):
        yield from (here, here / "images")
    for home in homes:
        for folder in named_for_split(home / "images") + named_for_split(home):
            yield from (folder, folder / "images")
    for home in homes:
        yield from (folder for folder in (home / "images", home) if folder.is_dir())
    yield here
    top = here.parent if here.name.lower().startswith(("ann", "label")) else here
    for folder in _subfolders(top / "images") + _subfolders(top):
        if not (own_split and split_words(folder.name)):
            yield folder


def _subfolders(folder: Path) -> list[Path]:
    return sorted(Path(entry.path) for entry in entries_of(folder) if entry.is_dir())
