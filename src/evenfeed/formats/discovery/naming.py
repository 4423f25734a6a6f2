"""What the names of files and folders say about them."""

import re

from evenfeed.core.storage import name_of, parent

_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
_SPLIT_WORDS = {"train", "val", "test", "trainval"}
_RARER_SPLITS = {"dev", "eval", "holdout"}
_ANNOTATION_WORDS = {"annotation", "annotations", "ann", "anns", "label", "labels", "labeltxt"}
IMAGE_WORDS = {"image", "images", "img", "imgs", "jpegimages"}


def words(name: str) -> list[str]:
    """The words and numbers of a name, in one spelling: "Valid_2017" gives ["val", "2017"]."""
    return [_SYNONYMS.get(word, word) for word in re.findall(r"[^\W\d_]+|\d+", name.casefold())]


def split_words(name: str) -> set[str]:
    """Which of train, val and test a name mentions."""
    return _SPLIT_WORDS.intersection(words(name))


def is_split_name(name: str) -> bool:
    """This is true of "val" and "train2017", but not of "my_test_project"."""
    own = split_words(name)
    return bool(own) and all(word in own or word.isdigit() for word in words(name))


def splits_named(name: str) -> set[str]:
    """As `split_words`, but "dev" counts too. Only a sibling can confirm such a name."""
    return split_words(name) or _RARER_SPLITS & {name.lower()}


def is_annotation_folder(folder: str) -> bool:
    return bool(_ANNOTATION_WORDS.intersection(words(name_of(folder))))


def is_image_folder(folder: str) -> bool:
    return bool(IMAGE_WORDS.intersection(words(name_of(folder))))


def split_of(folder: str) -> str:
    """The split that a folder belongs to, as in labels/val and val/labels; else "all"."""
    if split_words(name_of(folder)):
        return name_of(folder)
    return next(filter(is_split_name, [name_of(parent(folder))]), "all")
