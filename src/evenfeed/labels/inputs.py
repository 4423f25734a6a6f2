"""Reading the forms in which people hold their labels: lists, arrays, tables and mappings."""

import numbers
import os
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.files import is_file_name
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.labels.arrow_column import field_of, read_column
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.encoding import WANTED
from evenfeed.labels.frames import holds_counts, is_frame, read_series, table_of_frame
from evenfeed.labels.hugging_face import is_hugging_face, read_hugging_face
from evenfeed.labels.plausibility import attributes_fault
from evenfeed.labels.sequences import from_entries, from_mapping
from evenfeed.labels.table import is_arrow, table_of_arrow
from evenfeed.labels.table_labels import read_table


def read_labels(x: Any, ignore: Any, classes: Collection[ClassName] = ()) -> CountTable:
    """The user's `classes` only show whether a table's columns are classes."""
    check_ignore(ignore)
    if isinstance(x, str | os.PathLike):
        raise ArgumentTypeError(
            f"labels must be {WANTED}, got {checks.show(x)}. To read a file, use ef.load_labels "
            "or ef.load_dataset."
        )
    if isinstance(x, Dataset):
        objects, maps = contents_of(x).objects, contents_of(x).label_maps
        if maps:
            offsets, present, pixels = maps.counts.merged()
            return CountTable(x.classes, offsets, present.astype(np.int32), pixels).without(ignore)
        labels = np.where(objects.is_crowd, -1, objects.labels)
        return count_objects(x.classes, len(x), objects.groups(), labels).without(ignore)
    are_pairs = False
    if is_hugging_face(x):
        table = read_hugging_face(x, ignore, classes)
    elif is_arrow(x) and hasattr(x, "schema"):
        columns = table_of_arrow(x)
        columns.how, columns.how_for_several = "Pass table[{!r}]", "Or select the multi-hot ones."
        table = read_table(columns, ignore, classes=classes)
    elif is_arrow(x):
        table = read_column(field_of(x), ignore)
    elif is_frame(x) and len(x.columns) != 1 and not holds_counts(x, classes):
        table = read_table(table_of_frame(x), ignore, classes=classes)
    elif hasattr(x, "shape"):
        table = read_series(x, ignore)
        are_pairs = tuple(x.shape)[1:] == (2,) and not hasattr(x, "tocsr")
    elif isinstance(x, Mapping):
        table = from_mapping(x, ignore)
    else:
        table = from_entries(entries := checks.sequence("labels", x, WANTED), ignore)
        are_pairs = all(type(entry) is tuple and len(entry) == 2 for entry in entries)
    if len(table.classes) >= table.length > 1:
        for name in filter(is_file_name, map(str, table.classes)):
            raise ArgumentError(
                f"labels has file names, such as {checks.show(name)}, in place of classes. Pass "
                "each item's classes alone. To read annotation files, use ef.load_dataset."
            )
    if are_pairs and not classes and (fault := attributes_fault(table)):
        shown = checks.show(list(table.classes))
        raise ArgumentError(f"labels: {fault} For classes, use ef.Labels(x, classes={shown}).")
    return table


def check_ignore(ignore: object) -> None:
    if not isinstance(ignore, str | numbers.Real | np.bool_ | None):
        raise ArgumentTypeError(f"ignore must be one label, such as -1, got {checks.show(ignore)}.")


def checked_keys(keys: object) -> list[str | int]:
    """A `keys` argument, as Python's own text and integers."""
    wanted = "a list of the items' names, such as labels.keys"
    listed = checks.sequence("keys", native(keys), wanted)
    for key in listed:
        if not isinstance(key, str | numbers.Integral):
            raise ArgumentTypeError(f"keys must be {wanted}, but it holds {checks.show(key)}.")
    return list(map(native, listed))


def checked_separator(separator: object) -> str:
    if not checks.instance("separator", separator, str, "text"):
        raise ArgumentError("separator is empty. Give the text between two classes, such as ' '.")
    return str(separator)
