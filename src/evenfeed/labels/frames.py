"""Warnings about pandas and Polars objects that may mean something else than is read."""

import re
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import warn
from evenfeed.labels.columns import is_label_name, plain
from evenfeed.labels.counts import CountTable

_BOOKKEEPING = re.compile(r"(.*[_ ])?(id|idx|index|fold|split)|unnamed: 0", re.IGNORECASE)


def warn_of_misreading(x: Any, table: CountTable, ignore: object) -> None:
    if not (hasattr(x, "columns") and hasattr(x, "dtypes")):
        _warn_of_order(getattr(x, "dtype", None), table, ignore)
    elif len(x.columns) == 1:
        _warn_of_order(next(iter(x.dtypes)), table, ignore)
    else:
        _warn_of_columns(table)


def _warn_of_order(dtype: Any, table: CountTable, ignore: object) -> None:
    """Classes are sorted, so a model that learns the codes would get the wrong weights."""
    is_enum = type(dtype).__name__ == "Enum"
    if not (is_enum or (hasattr(dtype, "ordered") and hasattr(dtype, "categories"))):
        return
    categories, present = dtype.categories.to_list(), set(table.classes)
    # Filtering leaves unused categories behind, which say nothing unless they were declared.
    is_declared = is_enum or dtype.ordered
    expected = [each for each in categories if each in present or (is_declared and each != ignore)]
    if expected != list(table.classes):
        warn(
            f"The classes are the sorted labels, {checks.show(list(table.classes))}, so they and "
            "class_weights() do not match the categorical's codes. To keep its order, use "
            f"ef.Labels(labels, classes={checks.show(categories)})."
        )


def _warn_of_columns(table: CountTable) -> None:
    names = [name for name in table.classes if isinstance(name, str)]
    # A loudspeaker and the letter y are classes too, and a table of classes is mostly multi-hot.
    has_counts = table.counts.max(initial=0) > 1
    labels = [
        name
        for name in names
        if (has_counts if plain(name) in ("speaker", "y") else is_label_name(name))
    ]
    if suspects := labels or list(filter(_BOOKKEEPING.fullmatch, names)):
        warn(
            f"The columns {checks.show(list(table.classes))} are read as classes, and their values "
            f"as counts of objects, but {suspects[0]!r} does not look like a class. For a class "
            f"per row, pick its column: ef.Labels(frame[{(labels or ['label'])[0]!r}]). If they "
            "are all counts, pass classes=frame.columns."
        )
