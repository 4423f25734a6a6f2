"""What a reader is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from evenfeed.data.label_maps.coding import Code, Legend
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.image_search import ImageSearch, Spelling
from evenfeed.formats.discovery.listing import Listing
from evenfeed.images.bands import Conversion
from evenfeed.images.stores import DecodeRule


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
    ignore_as_crowd: bool = False

    def decode_rule(self, default: str) -> DecodeRule:
        return DecodeRule((self.exif or default) == "apply", self.conversion, self.exif is None)

    def locate_images(
        self, here: str, spellings: Sequence[Spelling], count: int
    ) -> tuple[str, list[str]]:
        """The image folder for annotations that lie in `here`, and each item's name under it."""
        return ImageSearch(self.listing, self.source, here, self.images).locate(spellings, count)
