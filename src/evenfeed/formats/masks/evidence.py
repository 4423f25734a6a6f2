"""How label maps are recognised: in a folder that is named for them, or beside their photos."""

import re
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery import roles
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_split_name, split_of, split_words
from evenfeed.formats.yolo.evidence import configs_in, maps_folder
from evenfeed.images.decoding import IMAGE_SUFFIXES

_SECOND_CHOICE = re.compile(r"(?i)object|instance|aug$|visual|colou?r|coarse")
_SPLIT = re.compile(r"(?i)(?<![a-z])(?:train(?:ing)?|val(?:id(?:ation)?)?|test(?:ing)?)")
_SPELLINGS = ("train", "training", "val", "valid", "validation", "test", "testing")


def _yaml_splits(folder: Folder, listing: Listing) -> Iterator[Source]:
    for config in configs_in(folder):
        if maps_folder(listing, config):
            yield from (Source(config.file, split) for split in config.splits)


def _twin_folders(folder: Folder, listing: Listing) -> Iterator[Source]:
    for name in filter(roles.is_mask_name, folder.subfolders):
        photos = photo_folders(listing, folder, name)
        if photos and _has_images(listing, folder / name):
            is_secondary = bool(_SECOND_CHOICE.search(name))
            # Beside normal/, a folder called mask/ may be the class of those who wear one.
            is_guess = not any(roles.is_role_name(storage.name_of(each)) for each in photos)
            for source in sources_in(listing, folder, folder / name, photos):
                depth = 1 if source.path == folder / name else 2
                yield source._replace(is_secondary=is_secondary, is_guess=is_guess, depth=depth)


def _beside_photos(folder: Folder, listing: Listing) -> Iterator[Source]:
    if 5 * len(pairs := roles.masks_beside_photos(folder)) >= len(folder.files) and pairs:
        # It may be one odd class among many.
        is_guess = not (folder.subfolders or roles.is_role_name(storage.name_of(folder.path)))
        yield Source(folder.path, split_of(folder.path), is_folder=True, is_guess=is_guess)


MASKS = Evidence("masks", (_yaml_splits, _twin_folders, _beside_photos), rank=Rank.MAPS)


def photo_folders(listing: Listing, folder: Folder, masks: str) -> tuple[str, ...]:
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


def sources_in(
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
        Source(storage.join(masks, n), n, photos=tuple(split_folder(listing, p, n) for p in photos))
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


def split_folder(listing: Listing, top: str, split: str) -> str:
    """The subfolder of `top` for this split, or `top` itself if it has none."""
    folder = listing.folder(top)
    names = [
        n for n in folder.subfolders if is_split_name(n) and split_words(n) == split_words(split)
    ]
    if split != "all" and split in folder.subfolders:
        return folder / split
    return folder / names[0] if names else top


def of_other_splits(masks: str) -> list[str]:
    """The folders whose paths name another split where this one's, near its end, names its own."""
    *above, last_but_one, last = masks.split("/")
    tail = f"{last_but_one}/{last}"
    tails = {_SPLIT.sub(form(s), tail) for s in _SPELLINGS for form in (str.lower, str.title)}
    return sorted(filter(storage.is_folder, ("/".join([*above, t]) for t in tails - {tail})))


def _has_images(listing: Listing, top: str) -> bool:
    return listing.folder_or_empty(top).has_images or bool(listing.walk(top, IMAGE_SUFFIXES))
