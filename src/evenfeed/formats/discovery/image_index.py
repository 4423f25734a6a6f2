"""Image names that are not written quite as their files' are, or that lead out of the dataset."""

import posixpath
import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from urllib.parse import unquote

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import is_image_folder, is_split_name, split_words
from evenfeed.images.decoding import IMAGE_SUFFIXES

_ANCHOR = re.compile(r"[a-zA-Z][\w+.:-]+://[^/]*|[a-zA-Z]:(?=/)")


def fold_case(name: str) -> str:
    """Gives the same text for names that Windows or macOS would take for one file."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def without_image_suffix(name: str) -> str:
    """Removes every image suffix, since a renamed file may have two."""
    while (suffix := storage.suffix_of(name)) in IMAGE_SUFFIXES:
        name = name[: -len(suffix)]
    return name


def loose_name(name: str) -> str:
    """The same for every way of writing an image's name: in any case, with any suffix, and with
    the escapes of a URL, as in my%20car.jpg."""
    return fold_case(without_image_suffix(unquote(name).strip()))


class ImageIndex:
    """The images of one split under a folder, by name in any case and with any suffix."""

    def __init__(self, listing: Listing, folder: str, split: str, *, is_chosen: bool) -> None:
        """Subfolders are searched only if the user chose the folder, or its name speaks for it."""
        is_deep = is_chosen or is_image_folder(folder) or is_split_name(storage.name_of(folder))
        own = split_words(split)

        def skips(name: str) -> bool:
            return not is_deep or (is_split_name(name) and not split_words(name) <= own)

        self._by_name: dict[str, list[str]] = defaultdict(list)
        for image in listing.walk(folder, IMAGE_SUFFIXES, skips):
            self._by_name[loose_name(storage.name_of(image))].append(image)

    def candidates(self, written: str) -> list[str]:
        """The images that fit best. batch_1/a.jpg never stands in for batch_2/a.jpg."""
        *folders, name = fold_case(unquote(written)).split("/")

        def fit(image: str) -> tuple[int, bool] | None:
            *own_folders, own_name = fold_case(unquote(image)).split("/")
            pairs = list(zip(folders[::-1], own_folders[::-1], strict=False))
            return None if any(a != b for a, b in pairs) else (len(pairs), own_name == name)

        fits = {
            image: fit(image)
            for image in self._by_name.get(loose_name(storage.name_of(written)), ())
        }
        best = max(filter(None, fits.values()), default=())
        return [image for image in fits if fits[image] == best]


def correct_names(
    listing: Listing, folder: str, names: Sequence[str], split: str, origin: str, *, is_chosen: bool
) -> list[str]:
    """Replaces each name that is no file under `folder` by that of the image which it means.

    `origin` is the file that gives the names, and `is_chosen` says that the user chose `folder`.
    """
    listed: dict[str, set[str]] = {}
    missing = []
    for item, name in enumerate(names):
        holder, own = posixpath.split(name)
        if holder not in listed:
            listed[holder] = set(listing.folder_or_empty(storage.join(folder, holder)).files)
        if own not in listed[holder]:
            missing.append(item)
    corrected = list(names)
    if not missing:
        return corrected

    index, written = ImageIndex(listing, folder, split, is_chosen=is_chosen), set(names)
    claims: dict[str, list[int]] = defaultdict(list)
    for item in missing:
        candidates = [image for image in index.candidates(names[item]) if image not in written]
        if len(candidates) > 1:
            raise DataError(
                f"{origin} names the image {names[item]!r}, which could be {candidates[0]} or "
                f"{candidates[1]} in {folder}. Correct the name, or choose a folder with images=."
            )
        for image in candidates:
            claims[image].append(item)
    for image, items in claims.items():
        if len({names[item] for item in items}) == 1:  # Two names must not become one image.
            for item in items:
                corrected[item] = image
    return corrected


def leaves_folder(name: str) -> bool:
    """Whether it is a URL or an absolute path, or goes up."""
    return name.startswith("/") or ".." in name.split("/") or bool(_ANCHOR.match(name))


def confined(name: str) -> str:
    """Without any host, drive or way up, so that it stays under whatever folder it is joined to."""
    if not leaves_folder(name):
        return name
    name = storage.split_query(name)[0]
    while anchor := _ANCHOR.match(name):
        name = name[anchor.end() :]
    inside = posixpath.normpath(f"/{name}").lstrip("/")
    return confined(inside)


def under_root(root: str, here: str, names: Sequence[str]) -> list[str]:
    """The names, which count from the folder `here`, as ones that count from `root`.

    One that leads out of `root` is confined instead.
    """
    start = storage.split_query(root)[0].rstrip("/") + "/"
    paths = (storage.split_query(storage.join(here, name))[0] for name in names)
    return [
        confined(path[len(start) :] if path.startswith(start) and ":/" not in name else name)
        for name, path in zip(names, paths, strict=True)
    ]
