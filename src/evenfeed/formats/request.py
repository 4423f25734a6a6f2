"""What a reader is given, and the annotation files and images that this leads to."""

import posixpath
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import TypeVar

from evenfeed.core import storage
from evenfeed.core.spacing import evenly_spaced
from evenfeed.data.label_maps.coding import Code, Legend
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.display import progress
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.image_search import ImageSearch, Spelling, probe
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import is_about_dataset
from evenfeed.formats.discovery.siblings import sibling_folders, sibling_sources
from evenfeed.images.bands import Conversion
from evenfeed.images.stored import DecodeRule

R = TypeVar("R")

_PROBES = 16
_MANY_FILES = 2000
_ANCHOR = re.compile(r"[a-zA-Z][\w+.:-]+://[^/]*|[a-zA-Z]:(?=/)")


@dataclass(frozen=True)
class Request:
    """The source that discovery found, the folders that it listed, and the user's arguments."""

    source: Source
    listing: Listing
    conversion: Conversion | None = None
    images: str | None = None
    classes: tuple[str, ...] | None = None
    exif: str | None = None
    legend: Legend | None = None
    """`classes`, if it was a dict."""
    void: Code | None = None
    ignore_as_crowd: bool = True
    column: str | None = None
    box_format: str | None = None
    separator: str | None = None
    root: str | None = None
    """The folder that the user named, if it was one."""

    def decode_rule(self, default: str | None) -> DecodeRule:
        """`default` is None for images without boxes, which are turned upright with no warning."""
        if default is None:
            return DecodeRule(self.exif != "ignore", self.conversion)
        return DecodeRule((self.exif or default) == "apply", self.conversion, self.exif is None)

    def other_splits(self, evidence: Evidence) -> Iterable[Source]:
        """Those whose classes count too. There are none once `classes` has settled the matter."""
        return () if self.classes else sibling_sources(self.listing, self.source, evidence)

    def item_files(self, suffix: str) -> tuple[str, list[str], list[str]]:
        """For a format that has a file for each image: their folder, their names under it, and the
        paths of the other splits' files, whose classes count too."""
        listing, path = self.listing, self.source.path
        if not self.source.is_folder:
            return storage.parent(path), [storage.name_of(path)], []
        folders = [] if self.classes else sibling_folders(listing, self.source)
        others = [f"{top}/{name}" for top in folders for name in listing.walk(top, {suffix})]
        return path, _items(listing.walk_split(path, {suffix})), _items(others)

    def locate_images(
        self, here: str, spellings: Sequence[Spelling], count: int
    ) -> tuple[str, list[str]]:
        """The image folder for annotations that lie in `here`, and each item's name under it."""
        return ImageSearch(self.listing, self.source, here, self.images).locate(spellings, count)

    def locate_own_images(self, here: str, written: Sequence[str]) -> tuple[str, list[str]]:
        """As `locate_images`, but no name leads out of the folders that the user has named."""
        names = [name.replace("\\", "/") for name in written]
        if self.images is not None:
            names = [storage.inside(self.images, name) for name in names]
        elif leaving := [name for name in names if _leaves_folder(name)]:
            root = self.root or here
            if probe(root, [_under(root, here, name) for name in evenly_spaced(leaving, _PROBES)]):
                here, names = root, [_under(root, here, name) for name in names]
        names = list(map(_confined, names))
        found = self.locate_images(here, [names.__getitem__], len(names))
        # The annotations may lie deep in the named folder, and the images at its top.
        if self.root and self.root != here and not self.images and not probe(*found):
            at_top = self.locate_images(self.root, [names.__getitem__], len(names))
            return at_top if probe(*at_top) else found
        return found


def read_files(read: Callable[[str], R], files: Sequence[str]) -> Iterable[R]:
    """Remote files are fetched side by side, and many files show progress."""
    results = storage.each(read, files, is_remote=any(map(storage.is_url, files[:1])))
    return progress.track(results, len(files), "Reading") if len(files) > _MANY_FILES else results


def report_unannotated(log: ProblemLog, folder: str, images: Iterable[str], kind: str) -> None:
    """Such an image may show nothing or may not be labelled yet, so it is not made background."""
    message = f"the image has no {kind} file; left it out."
    for name in sorted(images):
        log.add("missing_annotations", Place(folder, name), message)


def _items(names: list[str]) -> list[str]:
    return [name for name in names if not is_about_dataset(storage.name_of(name))]


def _leaves_folder(name: str) -> bool:
    """Whether it is a URL or an absolute path, or goes up."""
    return name.startswith("/") or ".." in name.split("/") or bool(_ANCHOR.match(name))


def _confined(name: str) -> str:
    """Without any host, drive or way up, so that it stays under whatever folder it is joined to."""
    while _leaves_folder(name):
        name = storage.split_query(name)[0]
        while anchor := _ANCHOR.match(name):
            name = name[anchor.end() :]
        name = posixpath.normpath(f"/{name}").lstrip("/")
    return name


def _under(root: str, here: str, name: str) -> str:
    """A name that counts from the folder `here`, as one that counts from `root` and stays in it."""
    start = storage.split_query(root)[0].rstrip("/") + "/"
    path = storage.split_query(storage.join(here, name))[0]
    return _confined(path[len(start) :] if path.startswith(start) and ":/" not in name else name)
