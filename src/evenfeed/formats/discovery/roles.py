"""Names that say what a folder or file is for, and not what it shows: masks/, 7_gt.png."""

import re
from collections.abc import Sequence

from evenfeed.core import storage
from evenfeed.formats.discovery.listing import Folder
from evenfeed.formats.discovery.naming import IMAGE_WORDS, split_words, splits_named, words
from evenfeed.images.maps import is_flat

LOSSY_SUFFIXES = (".jpg", ".jpeg", ".jpe", ".jfif")

_MASK = (
    r"masks?|labels?(?:maps?|(?:train)?ids)?|annot(?:ation)?s?|anns?|gts?(?:fine|coarse)?"
    r"|(?:ground)?truths?|segs?|segmentations?(?:(?:class|object)[a-z]*)?|semantic|trimaps?|manual"
)
_MASK_WORD = re.compile(_MASK)
_MASK_IN_NAME = re.compile(rf"(?<![a-z])(?:{_MASK})(?![a-z])", re.IGNORECASE)
_PHOTO_WORDS = IMAGE_WORDS | {"photo", "photos", "frames", "rgb", "leftimg", "input", "inputs"}
_PHOTO_WORDS |= {"original", "originals", "raw", "sat"}
_FILLERS = {"dir", "folder", "ground", "bit", "set", "data"}
_OTHER_ROLES = {"depth", "target", "targets", "output", "outputs", "hr", "lr", "query", "gallery"}
_OTHER_ROLES |= {"src", "docs", "doc", "assets", "tests", "examples", "scripts", "figures", "figs"}
_OTHER_ROLES |= {"static", "notebooks", "results", "runs", "demo", "checkpoints", "predictions"}
_CAMEL_CASE = re.compile(r"[A-Za-z]+[A-Z][A-Za-z]+")
_HUMP = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_GLUED = re.compile(r"(train|val|test)(annot|labels?|masks?|gt|images?|imgs?|[ab])")


def role_words(name: str) -> list[str]:
    """As `words`, with a role's name parted from others: "trainannot" and "PedMasks" give two."""
    spaced = _CAMEL_CASE.sub(_parted, name)
    parts = ((_GLUED.fullmatch(word), word) for word in words(spaced))
    return [part for glued, word in parts for part in (glued.groups() if glued else [word])]


def _parted(word: re.Match[str]) -> str:
    def is_role(text: str) -> bool:
        return text.lower() in _PHOTO_WORDS or bool(_MASK_WORD.fullmatch(text.lower()))

    parts = _HUMP.findall(word[0])
    return " ".join(parts) if any(map(is_role, parts)) and not is_role(word[0]) else word[0]


def is_mask_name(name: str) -> bool:
    return any(map(_MASK_WORD.fullmatch, role_words(name)))


def is_photo_name(name: str) -> bool:
    return not _PHOTO_WORDS.isdisjoint(role_words(name)) and not is_mask_name(name)


def without_roles(name: str) -> tuple[str, ...]:
    """The words that a photo's name shares with its mask's."""
    own = role_words(name)
    return tuple(w for w in own if w not in _PHOTO_WORDS | _FILLERS and not _MASK_WORD.fullmatch(w))


def is_role_name(name: str) -> bool:
    """Whether it consists of roles, splits and numbers, as train_images does and cat_images not."""
    rest = [w for w in without_roles(name) if w not in _OTHER_ROLES and not split_words(w)]
    is_minor = all(word.isdigit() or word in ("a", "b") for word in rest)
    return is_minor and len(rest) < len(role_words(name))


def split_role(name: str) -> str:
    """It is "train" for Training and train_images, and empty for a name such as my_test_project."""
    return (
        "".join(sorted(splits_named(name))) if is_role_name(name) or not split_words(name) else ""
    )


def main_splits(names: Sequence[str]) -> list[str]:
    """Those with a `split_role`. Beside them, such as train_aug counts if there is no train."""
    plain = set(map(split_role, names)) - {""}
    others = (n for n in names if plain and split_words(n) and plain.isdisjoint(split_words(n)))
    return list(dict.fromkeys([*filter(split_role, names), *others]))


def split_order(name: str) -> tuple[int, str]:
    """A key that sorts train, val and test first."""
    return ("train", "val", "test", role := split_role(name)).index(role), name


def masks_beside_photos(folder: Folder) -> dict[str, str]:
    """Each image file that is the mask of another in the folder, with that photo's name.

    A mask has its photo's name with a word such as "mask", and maybe another that all masks share.
    Or it is a PNG beside a JPEG of its name. That may be a copy instead, so the first is looked at.
    """
    names = folder.images
    marked = set(filter(_MASK_IN_NAME.search, names))
    if 0 < len(marked) < len(names):
        photos = {without_roles(storage.stem_of(n)): n for n in names if n not in marked}
        keys = {name: without_roles(storage.stem_of(name)) for name in sorted(marked)}
        if len(last := {key[-1:] for key in keys.values()}) == 1 and "".join(*last).isalpha():
            photos = {(*key, *next(iter(last))): n for key, n in photos.items()} | photos
        pairs = {name: photos.get(key) for name, key in keys.items()}
        if any(pairs.values()):
            return {mask: photo for mask, photo in pairs.items() if photo}
    lossless = folder.by_suffix.get(".png", ())
    lossy = [n for suffix in LOSSY_SUFFIXES for n in folder.by_suffix.get(suffix, ()) if lossless]
    by_stem = {storage.stem_of(name): name for name in lossy}
    twins = {
        n: by_stem[stem] for n in lossless if by_stem and (stem := storage.stem_of(n)) in by_stem
    }
    return twins if twins and is_flat(folder / min(twins)) else {}
