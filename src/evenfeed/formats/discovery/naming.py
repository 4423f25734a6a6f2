"""What the names of files and folders say about them."""

import re
import unicodedata
from urllib.parse import unquote

from evenfeed.core.storage import name_of, parent, suffix_of
from evenfeed.images.decoding import IMAGE_SUFFIXES

_SYNONYMS = {"valid": "val", "validation": "val", "training": "train", "testing": "test"}
_SPLIT_WORDS = {"train", "val", "test", "trainval"}
_RARER_SPLITS = {"dev", "eval", "holdout"}
_ANNOTATION_WORDS = {"annotation", "annotations", "ann", "anns", "label", "labels", "labeltxt"}
_ABOUT_DATASET = re.compile(r"(classes|labels|licen[cs]e|readme(\..*)?)\.txt", re.IGNORECASE)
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


def is_about_dataset(name: str) -> bool:
    """Whether a text file of this name describes the whole dataset, and so is no image's."""
    return bool(_ABOUT_DATASET.fullmatch(name))


def split_of(folder: str) -> str:
    """The split that a folder belongs to, as in labels/val and val/labels; else "all"."""
    if split_words(name_of(folder)):
        return name_of(folder)
    above = name_of(parent(folder))
    return above if is_split_name(above) else "all"


def fold_case(name: str) -> str:
    """Gives the same text for names that Windows or macOS would take for one file."""
    return name.lower() if name.isascii() else unicodedata.normalize("NFC", name).casefold()


def without_image_suffix(name: str) -> str:
    """Removes every image suffix, since a renamed file may have two."""
    while (suffix := suffix_of(name)) in IMAGE_SUFFIXES:
        name = name[: -len(suffix)]
    return name


def loose_name(name: str) -> str:
    """The same for every way of writing an image's name: in any case, with any suffix, and with
    the escapes of a URL, as in my%20car.jpg."""
    return fold_case(without_image_suffix(unquote(name).strip()))
