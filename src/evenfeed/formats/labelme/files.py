"""The contents of a LabelMe file, and the images that such files embed."""

import base64
from dataclasses import dataclass
from typing import Any

import msgspec

from evenfeed.core.errors import DataError
from evenfeed.formats.documents import read_json
from evenfeed.images.stores import DecodeRule, ImageFiles, ImageStore, Stored


class Shape(msgspec.Struct):
    label: str | int | None = None
    points: list[list[float | None]] = []
    shape_type: str | None = None
    group_id: int | str | None = None
    mask: str | None = None
    flags: dict[str, Any] | None = None
    difficult: bool | None = None
    """X-AnyLabeling, which writes the same format, adds it."""


class LabelMeFile(msgspec.Struct, rename="camel"):
    shapes: list[Shape] | None = None
    flags: dict[str, Any] | None = None
    image_path: str | None = None
    image_data: str | None = None
    image_height: float | None = None
    image_width: float | None = None


def parse(file: str) -> LabelMeFile | None:
    """None for JSON of another kind."""
    found: Any = read_json(file, LabelMeFile | list[Any], "a LabelMe file")
    return found if isinstance(found, LabelMeFile) and found.shapes is not None else None


def decoded(text: str, name: str) -> bytes:
    """The bytes of base64 text, which may be a data URL."""
    try:
        return base64.b64decode(text.rpartition("base64,")[2])
    except ValueError as error:
        raise DataError(f"{name} is not base64 ({error}). Save it again in LabelMe.") from error


@dataclass(frozen=True, eq=False)
class EmbeddedImages(ImageStore):
    """The `imageData` of each of `files`, which is read again whenever it is needed."""

    files: ImageFiles
    rule: DecodeRule

    def __len__(self) -> int:
        return len(self.files)

    @property
    def is_remote(self) -> bool:
        return self.files.is_remote

    def name(self, item: int) -> str:
        return f"the imageData of {self.files.path(item)}"

    def original_name(self, item: int) -> str:
        return self.files.path(item)

    def fetch(self, item: int) -> Stored:
        file, name = parse(self.files.path(item)), self.name(item)
        if file is None or not file.image_data:
            raise DataError(f"{self.files.path(item)} has lost its imageData. Load it again.")
        return Stored(decoded(file.image_data, name), name, self.rule)
