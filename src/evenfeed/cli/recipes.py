"""The recipes that `preview` and `bench` know by name."""

from typing import Any

from evenfeed import recipes
from evenfeed.recipes.base import Recipe
from evenfeed.report.subject import Subject

_BY_NAME = {name.lower(): getattr(recipes, name) for name in recipes.__all__}


def make_recipe(
    name: str, size: int | None, subject: Subject, *, masks: bool | None, is_shown: bool = False
) -> tuple[Recipe, str]:
    """The recipe and its Python. Options apply where it has them; masks=None is its default.

    One that `is_shown` has flat anchors, and if it can the subject's keypoints or oriented boxes.
    """
    kind = _BY_NAME[name]
    arguments: dict[str, Any] = {}
    if hasattr(kind, "min_size"):
        short = size or kind.min_size
        arguments = {"min_size": short, "max_size": short * kind.max_size // kind.min_size}
    else:
        arguments = {"size": size or kind.size}
    if masks is not None and getattr(kind, "masks", masks) != masks:
        arguments["masks"] = masks
    if name == "segmentation" and len(subject.labels.classes) > kind.ignore:
        arguments["ignore"] = -1
    if masks and hasattr(kind, "task"):
        arguments["task"] = "segment"
    if is_shown and subject.dataset and subject.has_keypoints:
        arguments |= _with_keypoints(kind, may_flip=subject.dataset.flip_order is not None)
    elif is_shown and subject.is_oriented and (hasattr(kind, "oriented") or hasattr(kind, "task")):
        arguments.pop("masks", None)
        arguments |= {"oriented": True} if hasattr(kind, "oriented") else {"task": "obb"}
    written = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    layout = {"flat": is_shown} if hasattr(kind, "flat") else {}
    return kind(**arguments, **layout), f"{kind.__name__}({written.removeprefix('size=')})"


def _with_keypoints(kind: Any, *, may_flip: bool) -> dict[str, Any]:
    if not (hasattr(kind, "keypoints") or hasattr(kind, "task")):
        return {}
    wanted: dict[str, Any] = {"keypoints": True} if hasattr(kind, "keypoints") else {"task": "pose"}
    return wanted if may_flip else wanted | {"augment": None}
