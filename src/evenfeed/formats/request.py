"""What a reader is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from evenfeed.core import storage
from evenfeed.core.spacing import evenly_spaced
from evenfeed.data.label_maps.coding import Code, Legend
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.image_index import confined, leaves_folder, under_root
from evenfeed.formats.discovery.image_search import ImageSearch, Spelling, probe
from evenfeed.formats.discovery.listing import Listing
from evenfeed.images.bands import Conversion
from evenfeed.images.stored import DecodeRule

_PROBES = 16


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
        elif leaving := [name for name in names if leaves_folder(name)]:
            root = self.root or here
            if probe(root, under_root(root, here, [*evenly_spaced(leaving, _PROBES)])):
                here, names = root, under_root(root, here, names)
        names = list(map(confined, names))
        answers = []
        # The annotations may lie deep in the named folder, and the images at its top.
        for start in dict.fromkeys([here, here if self.images else self.root or here]):
            answers.append(self.locate_images(start, [names.__getitem__], len(names)))
            if probe(*answers[-1]):
                return answers[-1]
        return answers[0]
