"""Each image as a file that Ultralytics reads just as evenfeed does."""

import os
from contextlib import suppress
from pathlib import Path

from evenfeed.core import storage
from evenfeed.data.source import Source
from evenfeed.images import jpeg
from evenfeed.images.decoding import depends_on_exif, measure_image, suffix_for
from evenfeed.images.encoding import encode_image

_HEAD_BYTES = 2**16
_JPEG_END = b"\xff\xd9"
_KINDS = (".jpg", ".jpeg"), (".png",), (".webp",), (".bmp",), (".tiff", ".tif")
# By the suffix that a file's content asks for, those that its name may have.
_SUFFIXES = {suffix: kind for kind in _KINDS for suffix in kind}


def place_image(source: Source, folder: Path, stem: str, *, copies: bool) -> None:
    """Link to the item's file if that will do, and otherwise write one."""
    path = source.contents.images.path(source.item)
    linked = path if path and not copies and not storage.is_url(path) else None
    is_plain = linked and _is_plain_jpeg(source, linked)
    content, suffix = (None, ".jpg") if is_plain else _as_needed(source)
    if path and storage.suffix_of(path) in _SUFFIXES[suffix]:
        suffix = storage.suffix_of(path)
    target = folder / f"{stem}{suffix}"
    if linked and (content is None or content is source.stored().content):
        # Windows allows symbolic links only to some users, and some disks have no links at all.
        for link in os.symlink, os.link:
            with suppress(OSError):
                link(os.path.realpath(linked), target)
                return
    with target.open("xb") as file:  # It must never write through a link, into an original.
        file.write(content or _as_needed(source)[0])


def _is_plain_jpeg(source: Source, path: str) -> bool:
    """Whether its two ends show that it will do as it is, which spares reading most photos."""
    if source.contents.images.rule_of(source.item).conversion:
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_HEAD_BYTES)
            file.seek(-len(_JPEG_END), os.SEEK_END)
            is_whole = file.read() == _JPEG_END
    except (OSError, ValueError):  # Reading all of it then gives the usual error.
        return False
    return is_whole and jpeg.is_upright(head) and jpeg.plain_size(head) == source.size()


def _as_needed(source: Source) -> tuple[bytes, str]:
    """The file's content and suffix. A JPEG is never compressed again."""
    if source.contents.tiling:
        return encode_image(source.image(), as_pages=True)
    content, _, rule, _ = source.stored()
    if isinstance(content, bytes) and not rule.conversion:
        suffix = ".jpg" if jpeg.plain_size(content) else suffix_for(content)
        is_turned = suffix in _SUFFIXES and depends_on_exif(content, source.name, None)
        if suffix == ".jpg" and (mended := _jpeg_as_needed(source, content, is_turned)):
            return mended, suffix
        if suffix in _SUFFIXES and not is_turned and _has_its_size(source, content):
            return content, suffix
    # Decoding also refuses an image that is damaged, or is not of its annotated size.
    return encode_image(source.image(), as_pages=True)


def _jpeg_as_needed(source: Source, content: bytes, is_turned: bool) -> bytes | None:
    """Ultralytics always applies an EXIF orientation, and rewrites a file with a stray ending."""
    rule, name, size = source.stored().rule, source.name, source.size()
    is_ignored = is_turned and not rule.applies_to(content, name, size)
    needed: bytes | None = content
    if not _has_its_size(source, content) or (is_ignored and depends_on_exif(content, name, size)):
        needed = jpeg.without_tags(content)
    if needed is None or not _has_its_size(source, needed):
        return None
    if not needed.endswith(_JPEG_END):
        source.stored().decode(size)  # A file that was cut short is refused here.
        needed += _JPEG_END
    return needed


def _has_its_size(source: Source, content: bytes) -> bool:
    return measure_image(content, source.name, apply_exif=True) == source.size()
