"""Finding each photo's label map."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.discovery import roles
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.image_index import loose_name
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.masks.evidence import split_folder
from evenfeed.images.decoding import IMAGE_SUFFIXES

# Cityscapes has several maps for each photo. The first of these that is there holds the classes.
_CITYSCAPES = ("_labeltrainids", "_labelids")
_LAST_WORD = re.compile(r"[_.-][^\W\d_][^\W_]*$")


class Pairs(NamedTuple):
    """The names of the photos and of their maps, under the two folders."""

    photo_folder: str
    photos: list[str]
    maps: list[str]


def pair(listing: Listing, source: Source, chosen: str | None, log: ProblemLog) -> Pairs:
    """`chosen` is the user's folder of photos."""
    folders = (split_folder(listing, chosen, source.split),) if chosen else source.photos
    if len(folders) > 1:
        raise DataError(
            f"The maps in {source.path} may be for the images in {' or '.join(folders)}. Choose "
            "one with images=."
        )
    top, maps = next(iter(folders), source.path), maps_in(listing, source.path, source.is_folder)
    photos = listing.walk(top, IMAGE_SUFFIXES)
    if source.path.startswith(top):
        taken = {storage.join(source.path, name) for name in maps}
        photos = [name for name in photos if storage.join(top, name) not in taken]
    photo_keys, map_keys = _best_keys(photos, maps, _WAYS[source.is_folder :])
    map_of = _by_key(map_keys, maps, source.path, set(photo_keys))
    photo_of = _by_key(photo_keys, photos, top, set(map_keys))
    if not map_of.keys() & photo_of.keys():
        example = f", such as {maps[0]} and {photos[0]}," if maps and photos else ""
        raise DataError(
            f"The maps in {source.path} and the images in {top}{example} have no names in common. "
            "Name each map as its photo is named, or give the folders as masks= and images=. If "
            "the folders are classes, pass format='folder'."
        )

    wanted = [*photo_of] if source.item_list is None else _listed(source.item_list, photo_of, log)
    for name in (photo_of[key] for key in wanted if key not in map_of):
        message = f"has no map; left it out. Put a map of its name in {source.path}, or remove it."
        log.add("missing_annotations", Place(top, name), message)
    for name in (name for name, key in zip(maps, map_keys, strict=True) if key not in photo_of):
        message = f"has no photo; left it out. Put a photo of its name in {top}, or remove it."
        log.add("unknown_image", Place(source.path, name), message)
    kept = [key for key in wanted if key in map_of]
    return Pairs(top, [photo_of[key] for key in kept], [map_of[key] for key in kept])


def maps_in(listing: Listing, top: str, are_beside_photos: bool) -> list[str]:
    if are_beside_photos:
        names = []
        for prefix, folder in listing.tree(top):
            paired = roles.masks_beside_photos(folder)
            is_marked = any(map(roles.is_mask_name, paired))
            is_map = roles.is_mask_name if is_marked else paired.__contains__
            names += [prefix + name for name in folder.images if is_map(name)]
        return sorted(names)
    names = listing.walk(top, IMAGE_SUFFIXES)
    for ending in _CITYSCAPES:
        if own := [name for name in names if f"{ending}." in name.lower()]:
            return own
    return names


def _without_roles(stems: list[str]) -> list[str]:
    """Cityscapes' "leftImg8bit" is one word for a role, with a number in it."""
    return [" ".join(roles.without_roles(stem.removesuffix("leftimg8bit"))) for stem in stems]


def _without_shared_ending(stems: list[str]) -> list[str]:
    """As in 7_L.png for 7.png, and a_LabelHand.tif for a_S2Hand.tif."""
    endings = {match and match[0] for match in map(_LAST_WORD.search, stems)}
    ending = endings.pop() if len(endings) == 1 else None
    return [stem.removesuffix(ending or "") for stem in stems]


def _without_shared_endings(stems: list[str]) -> list[str]:
    """As in 7_color_mask.png."""
    while (shorter := _without_shared_ending(stems)) != stems:
        stems = shorter
    return stems


_Way = Callable[[list[str]], list[str]]
_WAYS: tuple[_Way, ...] = (list, _without_roles, _without_shared_ending, _without_shared_endings)


def _best_keys(photos: list[str], maps: list[str], ways: Sequence[_Way]) -> list[list[str]]:
    """The keys of the photos and of the maps, in the first way that pairs the most."""
    sides = [[name.rpartition("/") for name in names] for names in (photos, maps)]
    stems = [[loose_name(own) for _, _, own in side] for side in sides]
    max_paired, best = -1, []
    for way in ways:
        keys = [
            [f"{part[0].casefold()}/{stem}" for part, stem in zip(side, way(own), strict=True)]
            for side, own in zip(sides, stems, strict=True)
        ]
        if (paired := len(set(keys[0]) & set(keys[1]))) > max_paired:
            max_paired, best = paired, keys
        if max_paired == min(len(photos), len(maps)):
            break
    return best


def _by_key(keys: list[str], names: list[str], top: str, used: set[str]) -> dict[str, str]:
    found: dict[str, str] = {}
    for key, name in zip(keys, names, strict=True):
        if found.setdefault(key, name) != name and key in used:
            raise DataError(
                f"{found[key]} and {name} in {top} stand for the same image. Keep one of them."
            )
    return found


def _listed(file: str, photo_of: dict[str, str], log: ProblemLog) -> list[str]:
    """A line has a photo's name, with or without its folder and suffix."""
    key_of = {loose_name(storage.name_of(name)): key for key, name in photo_of.items()}
    key_of |= {loose_name(name): key for key, name in photo_of.items()}
    keys: dict[str, None] = {}
    for number, line in enumerate(map(str.strip, storage.read_text(file).split("\n")), start=1):
        name = loose_name(line.replace("\\", "/"))
        first = loose_name(storage.name_of(name.partition(" ")[0]))
        if key := key_of.get(name) or key_of.get(storage.name_of(name)) or key_of.get(first):
            keys[key] = None
        elif line and not line.startswith("#"):
            message = f"no photo is called {line!r}; left it out."
            log.add("unknown_image", Place(file, f"line {number}"), message)
    return list(keys)
