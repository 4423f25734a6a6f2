"""What a reader is given."""

from collections.abc import Sequence
from dataclasses import dataclass

from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.image_search import ImageSearch, Spelling
from evenfeed.formats.discovery.listing import Listing
from evenfeed.images.stores import ExifRule


@dataclass(frozen=True)
class Request:
    """The source that discovery found, the folders that it listed, and the user's arguments."""

    source: Source
    listing: Listing
    images: str | None
    classes: tuple[str, ...] | None
    exif: str | None

    def exif_rule(self, default: str) -> ExifRule:
        return ExifRule((self.exif or default) == "apply", is_to_be_announced=self.exif is None)

    def locate_images(
        self, here: str, spellings: Sequence[Spelling], count: int
    ) -> tuple[str, list[str]]:
        """The image folder for annotations that lie in `here`, and each item's name under it."""
        return ImageSearch(self.listing, self.source, here, self.images).locate(spellings, count)
