"""Signs that a dataset which was read without a fault is not what the user means."""

import re
from collections.abc import Iterator

from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import Problem, by_kind, having, tally
from evenfeed.labels.plausibility import spelled_alike

_DROPPED = "dropped the object."
_SORTED_AS_TEXT = ("folder", "voc", "dota", "labelme", "labelstudio", "kitti")
_NAMES_AS_FOUND = (*_SORTED_AS_TEXT, "csv", "huggingface", "cvat")
_NEARLY_ALL = 0.9
_MIN_DROPPED = 5
_MAX_NAMES = 12
_NUMBERED = re.compile(r"(\D*)([0-9]{1,9})")


def doubts(contents: Contents, has_classes: bool) -> Iterator[Problem]:
    """`has_classes` says that the user gave `classes`."""

    def problem(kind: str, message: str) -> Problem:
        return Problem(kind, contents.origin, "the dataset", message)

    if contents.format in _NAMES_AS_FOUND and (groups := spelled_alike(contents.classes)):
        twins = groups[0]
        yield problem(
            "similar_classes",
            f"{twins[0]!r} and {twins[1]!r} are read as two classes. If they are one, spell them "
            "alike, or join them with remap.",
        )
    is_sorted_here = contents.format in _SORTED_AS_TEXT and not has_classes
    if is_sorted_here and (ordered := _by_number(contents.classes)) != contents.classes:
        name = next(a for a, b in zip(contents.classes, ordered, strict=True) if a != b)
        prefix = len(name.rstrip("0123456789"))
        listed = f"sorted(data.classes, key=lambda name: int(name[{prefix}:]))"
        listed = repr(list(ordered)) if len(ordered) <= _MAX_NAMES else listed
        yield problem(
            "numbered_classes",
            f"the classes are sorted as text, as in torchvision, so {name!r} has the label "
            f"{contents.classes.index(name)}. For the order of their numbers, pass "
            f"classes={listed}.",
        )


def refuse_nearly_empty(contents: Contents, has_classes: bool) -> None:
    """Raises if hardly an object is left."""
    kept, problems = len(contents.objects.labels), contents.problems
    dropped = having(problems, "message", lambda message: message.endswith(_DROPPED))
    dropped = having(dropped, "kind", lambda kind: not (has_classes and kind == "unknown_class"))
    if len(dropped) >= max(_MIN_DROPPED, _NEARLY_ALL * (len(dropped) + kept)):
        raise DataError(
            f"In {contents.origin}, only {kept:,} of {len(dropped) + kept:,} objects could be used "
            f"({tally(dropped)}), so it probably means something else than its format says. "
            f"{dropped[0]} Correct those records or, if they are not needed, remove them."
        )
    if not kept and (unread := by_kind(problems).get("unread_shape")):
        raise DataError(
            f"{contents.origin} has only shapes that are not read, so every image would be "
            f"background. {unread[0]} Export the annotations as COCO or YOLO, with boxes."
        )


def _by_number(names: tuple[str, ...]) -> tuple[str, ...]:
    """Sorted by their numbers, if the names differ in nothing else."""
    matches = list(filter(None, map(_NUMBERED.fullmatch, names)))
    if len(matches) < len(names) or len({match[1] for match in matches}) != 1:
        return names
    return tuple(match[0] for match in sorted(matches, key=lambda match: int(match[2])))
