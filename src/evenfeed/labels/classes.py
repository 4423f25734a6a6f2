"""`Labels(classes=)`: putting a table's classes in the user's order."""

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, warn
from evenfeed.data.ids import native
from evenfeed.labels.counts import ClassName, CountTable


def with_classes(table: CountTable, given: object, ignore: object) -> CountTable:
    """The table with exactly these classes. Only a class without items may be left out."""
    classes = _checked(given)
    item_counts = np.bincount(table.labels, minlength=len(table.classes))
    used = [name for name, count in zip(table.classes, item_counts, strict=True) if count]
    place_of: dict[ClassName, int] = {name: place for place, name in enumerate(classes)}
    are_indices = _has_text(classes) and not _has_text(table.classes)
    if are_indices:
        if all(str(n) in place_of for n in used) and any(place_of[str(n)] != n for n in used):
            warn(
                "The labels are numbers and the classes are text, so number i stands for "
                f"classes[i] of {checks.show(classes)}. If it stands for the class of that name, "
                "give the classes as numbers."
            )
        place_of = {place: place for place in range(len(classes))}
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


def _checked(given: object) -> tuple[ClassName, ...]:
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
