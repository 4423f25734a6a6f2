"""From values to classes: which mean a class, which mean none, and in which order they stand."""

import itertools
import numbers
import re
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.packed import offsets_from
from evenfeed.data.ids import native
from evenfeed.labels.counts import ClassName, CountTable

WANTED = "a Dataset, a class per item, a list of classes per item, or a table of counts"
USE_BINS = "For a regression target, use ef.Labels.bins(values, 10)."


class Coded(NamedTuple):
    """The distinct values, and each value's place among them. Only None may be unused."""

    distinct: list[Any]
    codes: NDArray[Any]

    def first(self, code: int) -> int:
        """Where a distinct value first occurs."""
        return int(np.argmax(self.codes == code))


Values = Sequence[Any] | NDArray[Any] | Coded


def from_column(values: Values, ignore: object) -> CountTable:
    """A class per item."""
    return one_per_item(*encode(values, ignore, lambda item: f"labels[{item}]"))


def one_per_item(classes: tuple[ClassName, ...], labels: NDArray[np.int32]) -> CountTable:
    """From each item's place in `classes`, or -1 for no class."""
    has_class = labels >= 0
    labels = labels[has_class]
    return CountTable(classes, offsets_from(has_class), labels, np.broadcast_to(1, len(labels)))


def encode(
    values: Values, ignore: object, where: Callable[[int], str]
) -> tuple[tuple[ClassName, ...], NDArray[np.int32]]:
    """The sorted classes, and each value's place among them, or -1 for no class."""
    distinct, codes = coded = values if isinstance(values, Coded) else factorise(values, where)

    def refuse(code: int, remedy: str) -> ArgumentError:
        place = where(coded.first(code))
        return ArgumentError(f"{place} is {checks.show(distinct[code])}. {remedy}")

    names: list[ClassName | None] = []
    intervals: dict[ClassName, Any] = {}
    for code, value in enumerate(distinct):
        value = native(value)
        value = value.decode(errors="backslashreplace") if isinstance(value, bytes) else value
        if is_missing(value) or value == ignore:
            names.append(None)
        elif isinstance(value, str):
            names.append(value)
        elif type(value).__name__ == "Interval":  # pandas.cut makes these.
            names.append(name := interval_name(value))
            intervals[name] = value
        elif not isinstance(value, numbers.Real) or value % 1:
            raise refuse(code, f"A class must be a whole number, a bool or a string. {USE_BINS}")
        elif value < 0:
            raise refuse(code, f"If that means no class, use ef.Labels(labels, ignore={value}).")
        else:
            names.append(value if isinstance(value, int) else int(float(value)))

    found: dict[Any, int] = {name: code for code, name in enumerate(names) if name is not None}
    texts = [code for name, code in found.items() if isinstance(name, str)]
    if 0 < len(texts) < len(found):
        raise refuse(texts[0], "Other labels are numbers. Use either strings or numbers.")
    order = sorted(found, key=intervals.__getitem__ if len(intervals) == len(found) else None)
    label_of = {name: label for label, name in enumerate(order)}
    return tuple(label_of), np.array([label_of.get(name, -1) for name in names], np.int32)[codes]


def interval_name(interval: object) -> str:
    """Beside a gap, pandas turns whole ends into floats. That must not rename the class."""
    return re.sub(r"\.0\b", "", str(interval))


def is_missing(value: object) -> bool:
    """None, NaN, or pandas' NA."""
    is_nan = isinstance(value, numbers.Real) and value != value
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")


def factorise(values: Sequence[Any] | NDArray[Any], where: Callable[[int], str]) -> Coded:
    if isinstance(values, np.ndarray):
        if values.dtype.kind == "i" and len(values) and 0 <= values.min() <= values.max() < 2**20:
            is_used = np.bincount(values) > 0
            return Coded(np.flatnonzero(is_used).tolist(), (np.cumsum(is_used) - 1)[values])
        distinct = np.unique(values)
        return Coded(distinct.tolist(), np.searchsorted(distinct, values))
    try:
        code_of = dict(zip(dict.fromkeys(values), itertools.count()))
    except TypeError as error:
        at = next((at for at, value in enumerate(values) if type(value).__hash__ is None), 0)
        raise ArgumentTypeError(
            f"{where(at)} holds {checks.show(values[at])}. labels must be {WANTED}."
        ) from error
    return Coded(list(code_of), np.fromiter(map(code_of.__getitem__, values), np.intp, len(values)))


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
