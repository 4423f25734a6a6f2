"""The images of a saved COCO file: a path to each, or a file in the folder beside it."""

import functools
import hashlib
import os
from pathlib import Path

from evenfeed.core import storage
from evenfeed.core.errors import DataError, UnavailableError
from evenfeed.core.staging import Staging
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.formats.image_names import distinct_stems
from evenfeed.images import jpeg
from evenfeed.images.decoding import depends_on_exif, suffix_for
from evenfeed.images.encoding import encode_image
from evenfeed.images.stores import DecodeRule, Stored


class ImageFiles:
    """The images of one JSON file. Those that are written go into the folder `<name>_images`."""

    def __init__(self, contents: Contents, drafts: Staging, name: str, copies: bool) -> None:
        self.written = 0
        self._drafts, self._folder = drafts, f"{Path(name).stem}_images"
        self._stems = distinct_stems(contents) if copies or contents.tiling else None
        # Resolving a folder takes longer than writing all of an image's records.
        self._way_to = functools.lru_cache(2**10)(functools.partial(_seen_from, drafts.folder))

    def name_for(self, source: Source) -> str:
        """The next item's path from the JSON. It is written out if no file has it as it is used."""
        images = source.contents.images
        path, rule = images.path(source.item), images.rule_of(source.item)
        is_changed = rule.conversion or source.contents.tiling or _is_turned(source, path, rule)
        if path is not None and not is_changed and not self._stems:
            if storage.is_url(path):  # A query may be a signature, which is a secret and expires.
                return storage.split_query(path)[0]
            holder, slash, own = path.rpartition("/")
            return self._way_to(holder + slash) + own
        content = None if is_changed else source.stored().content
        if isinstance(content, bytes):
            suffix = (path and storage.suffix_of(path)) or suffix_for(content)
        else:
            content, suffix = encode_image(source.image())
        name = self._free_name(content, suffix)
        (self._drafts.extend(self._folder) / name).write_bytes(content)
        self.written += 1
        return f"{self._folder}/{name}"

    def _free_name(self, content: bytes, suffix: str) -> str:
        """A hash in it ensures that saving again never changes an image that an old file names."""
        stem = next(self._stems) if self._stems else ""
        plain = self._drafts.folder / self._folder / f"{stem}{suffix}"
        if stem and (
            not os.path.lexists(plain) or (plain.is_file() and plain.read_bytes() == content)
        ):
            return plain.name
        return f"{stem}{'-' * bool(stem)}{hashlib.sha256(content).hexdigest()[:32]}{suffix}"


def _is_turned(source: Source, path: str | None, rule: DecodeRule) -> bool:
    """Whether its EXIF orientation is applied, which COCO's usual readers would not do."""

    def look(image: Stored) -> bool:
        content, name, *_ = image
        if not isinstance(content, bytes) or jpeg.is_upright(content):
            return False
        size = source.contents.annotated_size(source.item)
        if depends_on_exif(content, name, size):
            return rule.applies_to(content, name, size)
        return bool(size and image.annotated_as_turned(size))

    # A request for each remote image is worth it only if the dataset has some that are turned.
    if path and storage.is_url(path) and not (rule.applies_exif or True in rule.quarter_turns):
        return False
    try:
        return source.contents.images.peek(source.item, look)
    except UnavailableError:
        raise
    except DataError:  # Annotations in pixels can be saved even if their image is missing.
        return False


def _seen_from(folder: Path, other: str) -> str:
    """What goes before the name of a file in `other`, which ends in a slash.

    It is relative, unless `..` would leave a linked folder for another place.
    """
    if os.path.splitdrive(other)[0].lower() != os.path.splitdrive(folder.as_posix())[0].lower():
        return other
    relative = os.path.relpath(other, folder)
    if os.path.realpath(folder / relative) != os.path.realpath(other):
        return other
    return "" if relative == "." else f"{Path(relative).as_posix()}/"
