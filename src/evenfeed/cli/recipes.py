"""The recipes that `preview` and `bench` know by name."""

from typing import Any

from evenfeed import recipes
from evenfeed.recipes.base import Recipe

_BY_NAME = {name.lower(): getattr(recipes, name) for name in recipes.__all__}


def make_recipe(
    name: str, size: int | None, *, masks: bool | None, flat: bool = False
) -> tuple[Recipe, str]:
    """The recipe and its Python. Options apply where it has them; masks=None is its default."""
    kind = _BY_NAME[name]
    arguments: dict[str, Any] = {}
    if hasattr(kind, "min_size"):
        short = size or kind.min_size
        arguments = {"min_size": short, "max_size": short * kind.max_size // kind.min_size}
    else:
        arguments = {"size": size or kind.size}
    if masks is not None and getattr(kind, "masks", masks) != masks:
        arguments["masks"] = masks
    if masks and hasattr(kind, "task"):
        arguments["task"] = "segment"
    written = ", ".join(f"{key}={value!r}" for key, value in arguments.items())
    layout = {"flat": flat} if hasattr(kind, "flat") else {}
    return kind(**arguments, **layout), f"{kind.__name__}({written.removeprefix('size=')})"
