"""`Labels(classes=)`: putting a table's classes in the user's order."""

from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.ids import native
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.encoding import encode


def in_declared_order(table: CountTable, categories: list[Any], ignore: object) -> CountTable:
    """With a categorical's own classes, used or not. One that means no class is left out."""
    known, places = encode(categories, ignore, lambda _: "A category of labels")
    order = tuple(dict.fromkeys(known[place] for place in places if place >= 0))
    return with_classes(table, order, None)


def with_classes(
    table: CountTable, classes: tuple[ClassName, ...], ignore: object, *, are_targets: bool = False
) -> CountTable:
    """The table with exactly these classes. Only a class without items may be left out.

    Numbers stand for names by their places. Unless they `are_targets` of a model, they may also
    spell the names.
    """
    item_counts = np.bincount(table.labels, minlength=len(table.classes))
    used = [name for name, count in zip(table.classes, item_counts, strict=True) if count]
    place_of: dict[ClassName, int] = {name: place for place, name in enumerate(classes)}
    are_indices = _has_text(classes) and not _has_text(table.classes)
    if are_indices:
        spelled = {n: place_of[str(n)] for n in used if str(n) in place_of and not are_targets}
        place_of = {place: place for place in range(len(classes))}
        if len(spelled) == len(used) and any(n != place for n, place in spelled.items()):
            if place_of.keys() >= spelled.keys():
                raise ArgumentError(
                    f"The labels are numbers and the classes {checks.show(classes)} are text, so 2 "
                    "may be '2' or classes[2]. For the first, give the classes as numbers. For the "
                    f"second, pass classes=range({len(classes)})."
                )
            place_of = spelled
    if unknown := [name for name in used if name not in place_of]:
        allowed = f"0 to {len(classes) - 1}" if are_indices else checks.show(classes)
        item = table.items_with(table.classes.index(unknown[0]))[0]
        raise ArgumentError(
            f"labels[{item}] is {checks.show(unknown[0])}, and classes allows only {allowed}. "
            f"List every class ({len(unknown):,} missing), or pass one that means none as ignore=."
        )
    table = table.renumbered(classes, [place_of.get(name, -1) for name in table.classes])
    return table.without(ignore) if are_indices and isinstance(ignore, str) else table


def _has_text(classes: tuple[ClassName, ...]) -> bool:
    return any(isinstance(name, str) for name in classes)


def checked_classes(given: object) -> tuple[ClassName, ...]:
    wanted = "a list of class names, or of class numbers such as range(10)"
    listed = given.to_pylist() if hasattr(given, "to_pylist") else given
    names = [native(name) for name in checks.sequence("classes", listed, wanted)]
    if names and all(isinstance(name, str) for name in names):
        return checks.class_names(names)
    if not names or not all(isinstance(name, int) and name >= 0 for name in names):
        raise ArgumentTypeError(f"classes must be {wanted}, got {checks.show(given)}.")
    if len(set(names)) < len(names):
        raise ArgumentError(f"classes lists a number twice: {checks.show(names)}. Name each once.")
    return tuple(names)
