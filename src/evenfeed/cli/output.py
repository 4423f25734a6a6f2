"""Files that commands write."""

import itertools
import os
from pathlib import Path

from PIL import Image

from evenfeed.core.errors import ArgumentError, EvenfeedError
from evenfeed.core.files import staged

_PICTURE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp")


def free_name(wanted: Path) -> Path:
    """`wanted`, or the first of wanted-2, wanted-3, ... that does not exist."""
    numbered = (wanted.with_stem(f"{wanted.stem}-{number}") for number in itertools.count(2))
    return next(path for path in itertools.chain([wanted], numbered) if not os.path.lexists(path))


def check_picture_path(path: Path, *, force: bool) -> None:
    """Refuse a bad path before the work is done, not after."""
    if os.path.isdir(path) or path.suffix.lower() not in _PICTURE_SUFFIXES:
        raise ArgumentError(f"{path} must name a file ending in {', '.join(_PICTURE_SUFFIXES)}.")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"The folder {path.parent} does not exist. Make it, or choose another.")
    if os.path.lexists(path) and not force:
        raise ArgumentError(f"{path} exists. Add --force to overwrite it, or choose another name.")


def save_picture(picture: Image.Image, path: Path) -> None:
    try:
        with staged(path) as draft:
            picture.save(draft, quality=90)
    except OSError as error:
        raise EvenfeedError(
            f"Cannot write {path}: {error.strerror or error}. Choose another place with --output."
        ) from error
