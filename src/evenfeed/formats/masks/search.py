"""Finding label maps, and the photo of each.

The maps lie in a folder that is named for them, or beside their photos.
"""

import re
from collections.abc import Callable, Iterator, Sequence

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.discovery import roles
from evenfeed.formats.discovery.answers import Answer, Found, choose_split
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.image_search import ImageIndex
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_split_name, loose_name, split_of, split_words
from evenfeed.formats.request import Request
from evenfeed.formats.yolo.evidence import configs_in, maps_folder
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.labels.files.paths import numbered_lines

_SECOND_CHOICE = re.compile(r"(?i)object|instance|aug$|visual|colou?r|coarse")
_SPLIT = re.compile(r"(?i)(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)")
_SPELLINGS = ("train", "training", "val", "valid", "validation", "test", "testing")
# Cityscapes has several maps for each photo. The first of these that is there holds the classes.
_CITYSCAPES = ("_labeltrainids", "_labelids")
_LAST_WORD = re.compile(r"[_.-][^\W\d_][^\W_]*$")


def _yaml_splits(folder: Folder, listing: Listing) -> Iterator[Source]:
    configs = (config for config in configs_in(folder) if maps_folder(listing, config))
    return (Source(config.file, split) for config in configs for split in config.splits)


def _twin_folders(folder: Folder, listing: Listing) -> Iterator[Source]:
    for name in filter(roles.is_mask_name, folder.subfolders):
        photos = _photo_folders(listing, folder, name)
        if photos and _has_images(listing, folder / name):
            is_secondary = bool(_SECOND_CHOICE.search(name))
            # Beside normal/, a folder called mask/ may be the class of those who wear one.
            is_guess = not any(roles.is_role_name(storage.name_of(each)) for each in photos)
            for source in _sources_in(listing, folder, folder / name, photos):
                depth = 1 if source.path == folder / name else 2
                yield source._replace(is_secondary=is_secondary, is_guess=is_guess, depth=depth)


def _beside_photos(folder: Folder, listing: Listing) -> Iterator[Source]:
    if 5 * len(pairs := roles.masks_beside_photos(folder)) >= len(folder.files) and pairs:
        # It may be one odd class among many.
        is_guess = not (folder.subfolders or roles.is_role_name(storage.name_of(folder.path)))
        yield Source(folder.path, split_of(folder.path), is_folder=True, is_guess=is_guess)


MASKS = Evidence("masks", (_yaml_splits, _twin_folders, _beside_photos), rank=Rank.MAPS)


def _photo_folders(listing: Listing, folder: Folder, masks: str) -> tuple[str, ...]:
    """The subfolders that fit best as the photos of the folder called `masks`."""
    own = set(filter(split_words, roles.role_words(masks)))

    def rank(name: str) -> tuple[bool, bool]:
        return roles.without_roles(name) == roles.without_roles(masks), roles.is_photo_name(name)

    names = [
        name
        for name in folder.subfolders
        if not roles.is_mask_name(name)
        and split_words(name) <= own
        and _has_images(listing, folder / name)
    ]
    best = max(map(rank, names), default=None)
    return tuple(folder / name for name in names if rank(name) == best)


def _sources_in(
    listing: Listing, root: Folder, masks: str, photos: tuple[str, ...]
) -> Iterator[Source]:
    """The splits are subfolders of `masks`, or else lists as Pascal VOC has them in `root`."""
    subfolders = listing.folder(masks).subfolders
    splits = list(filter(is_split_name, subfolders))
    twins = {name for each in photos for name in listing.folder(each).subfolders}
    others = [name for name in subfolders if name in twins and name not in splits]
    # Among many, one folder called train is a video of a train, as in DAVIS.
    splits = splits + others if len(splits) > 1 or len(splits) >= len(others) else []
    sources = [
        Source(
            storage.join(masks, n), n, photos=tuple(_split_folder(listing, p, n) for p in photos)
        )
        for n in splits
    ]
    yield from (source._replace(peers=tuple(sources)) for source in sources)
    sets = root.child("imagesets")
    holder = sets and listing.folder(sets).child("segmentation")
    lists = listing.folder(holder).paths(".txt") if holder and not splits else []
    for file in lists:
        yield Source(masks, storage.stem_of(file), photos=photos, item_list=file)
    if not splits and not lists:
        named = [word for word in roles.role_words(storage.name_of(masks)) if split_words(word)]
        yield Source(masks, named[0] if named else split_of(masks), photos=photos)


def _split_folder(listing: Listing, top: str, split: str) -> str:
    """The subfolder of `top` for this split, or `top` itself if it has none."""
    folder, own = listing.folder(top), split_words(split)
    if split != "all" and split in folder.subfolders:
        return folder / split
    alike = (folder / n for n in folder.subfolders if is_split_name(n) and split_words(n) == own)
    return next(alike, top)


def of_other_splits(masks: str) -> list[str]:
    """The folders whose paths name another split where this one's, near its end, names its own."""
    *above, last_but_one, last = masks.split("/")
    tail = f"{last_but_one}/{last}"
    tails = {_SPLIT.sub(form(s), tail) for s in _SPELLINGS for form in (str.lower, str.title)}
    return sorted(filter(storage.is_folder, ("/".join([*above, t]) for t in tails - {tail})))


def _has_images(listing: Listing, top: str) -> bool:
    return listing.folder_or_empty(top).has_images or bool(listing.walk(top, IMAGE_SUFFIXES))


def find_maps(
    listing: Listing, path: str, masks: str, images: str | None, split: str | None
) -> Answer:
    """For a folder that the user has named. The photos are in `images`, or in or below `path`."""
    root = listing.folder(path)
    photos = (images or path,) if images or root.has_images else _photos(listing, root, masks)
    sources = _sources_in(listing, root, masks, photos or (path,))
    found = [Found("masks", source._replace(is_folder=photos == (masks,))) for source in sources]
    return choose_split(found, masks, split)


def _photos(listing: Listing, root: Folder, masks: str) -> tuple[str, ...]:
    """A folder whose subfolders mirror those of the maps wins over one that is named for photos."""
    name = storage.name_of(masks)
    named = tuple(folder for folder in _photo_folders(listing, root, name) if folder != masks)
    wanted = {prefix for prefix, folder in listing.tree(masks) if prefix and folder.has_images}
    if not wanted:
        return named
    tree = dict(listing.tree(root.path, roles.is_mask_name, is_lenient=True))
    tree = {at: own for at, own in tree.items() if not f"{own.path}/".startswith(f"{masks}/")}
    filled = {prefix for prefix, folder in tree.items() if folder.has_images}

    def rank(prefix: str) -> tuple[int, bool, bool]:
        path, mirrored = tree[prefix].path, sum(prefix + below in filled for below in wanted)
        return mirrored, path in named, storage.name_of(path) == name

    ranks = {folder.path: rank(prefix) for prefix, folder in tree.items() if folder.subfolders}
    best = max(ranks.values(), default=(0,))
    return tuple(sorted(path for path in ranks if ranks[path] == best)) if best[0] else named


def pair(request: Request, log: ProblemLog) -> tuple[str, list[str], list[str]]:
    """The folder of the photos, their names under it, and those of their maps under the source."""
    listing, source, chosen = request.listing, request.source, request.images
    folders = (_split_folder(listing, chosen, source.split),) if chosen else source.photos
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
    return top, [photo_of[key] for key in kept], [map_of[key] for key in kept]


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
    """A line has a photo's name, with or without its folder and suffix. Its map's may follow."""
    key_of = {name: key for key, name in photo_of.items()}
    whole, index = {loose_name(name): [name] for name in key_of}, ImageIndex(key_of)
    keys: dict[str, None] = {}
    for number, line in numbered_lines(storage.read_text(file)).items():
        name = line.replace("\\", "/")
        ways = name, (first := name.partition(" ")[0]), *map(storage.name_of, (name, first))
        fits = whole.get(loose_name(name)) or next(filter(None, map(index.candidates, ways)), [])
        if len(fits) > 1:
            listed = " or ".join(fits[:2])
            raise DataError(f"{file}: line {number}: {line!r} could be {listed}. Write it in full.")
        if fits:
            keys[key_of[fits[0]]] = None
        elif not line.startswith("#"):
            message = f"no photo is called {line!r}; left it out."
            log.add("unknown_image", Place(file, f"line {number}"), message)
    return list(keys)
