"""Files that commands write. A bad path is refused before the work is done, not after."""

import os
from pathlib import Path

from PIL import Image

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError
from evenfeed.core.files import staged, writing

PICTURES = (".png", ".jpg", ".jpeg", ".webp")


def checked_file(given: str, suffixes: tuple[str, ...], force: bool) -> Path:
    path = _local(given)
    if os.path.isdir(path) or path.suffix.lower() not in suffixes:
        raise ArgumentError(f"{path} must name a file ending in {', '.join(suffixes)}.")
    if not os.path.isdir(path.parent):
        raise ArgumentError(f"The folder {path.parent} does not exist. Make it, or choose another.")
    refuse_to_overwrite(path, force)
    return path


def checked_folder(given: str) -> Path:
    """It need not exist."""
    path = _local(given)
    nearest = next(each for each in (path, *path.parents) if os.path.lexists(each))
    if not os.path.isdir(nearest):
        raise ArgumentError(f"{nearest} is not a folder. Choose another place with --output.")
    return path


def refuse_to_overwrite(path: Path, force: bool) -> None:
    if os.path.lexists(path) and not os.path.isfile(path) and not os.path.islink(path):
        raise ArgumentError(f"{path} is not a file, and is in the way. Choose another place.")
    if os.path.lexists(path) and not force:
        raise ArgumentError(f"{path} exists. Add --force to overwrite it, or choose another name.")


def save_picture(picture: Image.Image, path: Path) -> None:
    with writing(path), staged(path) as draft:
        picture.save(draft, quality=90)


def _local(given: str) -> Path:
    if not given or storage.is_url(given):
        raise ArgumentError(f"The output must be a local path, got {given!r}.")
    return Path(os.path.expanduser(given))
