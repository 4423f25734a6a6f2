"""Telling file names from other text, and writing files so that no reader sees half of one."""

import os
import re
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import platformdirs

from evenfeed.core.errors import ArgumentError

_MEDIA_FILE = re.compile(
    r"\.(jpe?g|jfif|png|bmp|gif|tiff?|webp|avif|heic|p[bgp]m|dcm|nii|wav|flac|mp3|ogg|opus|m4a|sph"
    r"|mp4|avi|mov|mkv|webm|np[yz]|pth?|h5|bin|pcd|ply|gz|txt|pdf|xml|json|csv)\s*$",
    re.IGNORECASE,
)


def is_file_name(text: str) -> bool:
    """By a list of extensions, because classes have dots too: "E.coli", "sci.space"."""
    return bool(_MEDIA_FILE.search(text))


def cache_folder() -> Path:
    """For files that can always be made again."""
    return Path(os.getenv("EVENFEED_CACHE") or platformdirs.user_cache_dir("evenfeed")).expanduser()


@contextmanager
def staged(target: Path) -> Iterator[Path]:
    """A path at which to build a file or folder; it becomes `target` if the block succeeds."""
    with tempfile.TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as scratch:
        draft = Path(scratch, target.name)
        yield draft
        os.replace(draft, target)


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Explains a failure to write to a place that the user has chosen."""
    try:
        yield
    except OSError as error:
        raise ArgumentError(
            f"Cannot write {target}: {error.strerror or error}. Choose a place in an existing, "
            "writable folder."
        ) from error
