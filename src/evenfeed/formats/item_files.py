"""The annotation files of a format that has one for each image."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from evenfeed.core import storage
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.display import progress
from evenfeed.formats.discovery.evidence import Evidence
from evenfeed.formats.discovery.siblings import sibling_folders
from evenfeed.formats.gathering import Gatherer, ids_of_files, named_classes
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.files.paths import numbered_lines

R = TypeVar("R")

_NO_ITEM = re.compile(r"(classes|licen[cs]e|readme(\..*)?)\.txt", re.IGNORECASE)
_MANY_FILES = 2000


def read_files(read: Callable[[str], R], files: Sequence[str]) -> Iterable[R]:
    """Remote files are fetched side by side, and many files show progress."""
    results = storage.each(read, files, is_remote=any(map(storage.is_url, files[:1])))
    return progress.track(results, len(files), "Reading") if len(files) > _MANY_FILES else results


def read_rows(
    request: Request,
    evidence: Evidence,
    add_row: Callable[[Gatherer, int, int, str], None],
    images_beside: Callable[[str], str | None] = lambda _: None,
) -> Contents:
    """The dataset of text files in which `add_row` finds an object on each line, in pixels.

    It is given the item, the line's number and its text. `images_beside` may know the image folder
    of a folder of such files.
    """

    def gathered(paths: Sequence[str]) -> Gatherer:
        gatherer = Gatherer(
            request.source.path, lambda n, line: Place(paths[n], f"line {line}"), in_pixels=True
        )
        for item, text in enumerate(read_files(storage.read_text, paths)):
            for number, line in numbered_lines(text).items():
                if not line.startswith("#"):
                    add_row(gatherer, item, number, line)
        return gatherer

    files = ItemFiles(request, ".txt")
    gatherer = gathered(files.paths)
    files.report_others(evidence, gatherer.log)
    classes = named_classes([*gatherer.keys, *gathered(files.of_other_splits()).keys])
    chosen = replace(request, images=request.images or images_beside(files.folder))
    names = [f"{name[:-4]}.png" for name in files.names]
    found = chosen.locate_images(files.folder, [names.__getitem__], len(names))
    images = ImageFiles.of(*found, request.decode_rule("ignore"))
    return gatherer.finish(ids_of_files(files.names), images, classes, request.classes)


class ItemFiles:
    """Those of the request's folder, or the one file that it names.

    Attributes:
        names: The files, relative to `folder`.
    """

    def __init__(self, request: Request, suffix: str) -> None:
        self._request, self._suffix, path = request, suffix, request.source.path
        if request.source.is_folder:
            self.folder, self.names = path, _items(request.listing.walk_split(path, {suffix}))
        else:
            self.folder, self.names = storage.parent(path), [storage.name_of(path)]
        self.paths = [storage.join(self.folder, name) for name in self.names]

    def of_other_splits(self) -> list[str]:
        """The files whose classes count too, so that all splits have the same."""
        source, listing = self._request.source, self._request.listing
        folders = [] if self._request.classes else sibling_folders(listing, source)
        return [f"{top}/{n}" for top in folders for n in _items(listing.walk(top, {self._suffix}))]

    def report_others(self, evidence: Evidence, log: ProblemLog) -> None:
        """The shallowest folder wins the search, so deeper ones may have been passed over."""
        root, listing = self._request.root, self._request.listing
        if root is None or self._request.source.split != "all":
            return
        own = {path.rpartition("/")[0] for path in self.paths}
        others = sorted(
            source.path
            for _, folder in listing.tree(root, is_lenient=True)
            if folder.path not in own
            for rule in evidence.rules
            for source in rule(folder, listing)
        )
        for other in others:
            message = "it has annotations too; left it out. Load it as well, and use ef.concat."
            log.add("other_folder", Place(other, "the folder"), message)


def _items(names: list[str]) -> list[str]:
    return [name for name in names if not _NO_ITEM.fullmatch(storage.name_of(name))]
