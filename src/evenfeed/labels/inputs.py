"""The forms in which people hold their labels: lists, arrays, tables and torch datasets.

Neither pandas, Polars nor torch is imported, and no item is loaded.
"""

import numbers
import os
from collections.abc import Callable, Collection, Mapping, Sized
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.core.files import is_file_name
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.frameworks.torch_data import is_concatenation, is_subset, own_labels
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.labels import columns, encoding
from evenfeed.labels.arrow_column import column_of, field_of, pa, read_column
from evenfeed.labels.counts import ClassName, CountTable, count_objects, join
from evenfeed.labels.encoding import WANTED, ClassList, from_array, from_entries, from_mapping
from evenfeed.labels.hugging_face import is_hugging_face, read_hugging_face
from evenfeed.labels.plausibility import attributes_fault
from evenfeed.labels.table import HEAD_ROWS, ArrowTable, Table, is_arrow, table_of_arrow
from evenfeed.labels.table_labels import read_table

_PASS_THEM = "Pass the labels themselves: an entry for each item, in order."
_PROBES = 100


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
        arrow = table_of_arrow(x)
        arrow.how, arrow.how_for_several = "Pass table[{!r}]", "Or select the multi-hot ones."
        table = read_table(arrow, ignore, classes=classes)
    elif _is_frame(x) and not _holds_counts(x, classes):
        table = read_table(_table_of_frame(x), ignore, classes=classes)
    elif is_arrow(x) or (not _is_frame(x) and _declares_classes(x)):
        table = read_column(field_of(x if is_arrow(x) else _as_arrow(x)), ignore).counted()
    elif hasattr(x, "shape"):
        table = from_array(x, ignore)
        are_pairs = tuple(x.shape)[1:] == (2,) and not hasattr(x, "tocsr")
    elif isinstance(x, Mapping):
        table = from_mapping(x, ignore)
    else:
        table = from_entries(entries := checks.sequence("labels", x, WANTED), ignore).counted()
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


def _is_frame(x: object) -> bool:
    return all(hasattr(x, name) for name in ("shape", "columns", "dtypes"))


def _declares_classes(series: Any) -> bool:
    """Whether it is a categorical that keeps its own order, since a model learns its codes.

    Filtering leaves unused categories behind, which say nothing unless they were declared.
    """
    dtype: Any = getattr(series, "dtype", None)
    if not hasattr(dtype, "ordered"):
        return type(dtype).__name__ == "Enum"
    return dtype.ordered or not dtype.categories.is_monotonic_increasing


def _holds_counts(frame: Any, classes: Collection[ClassName]) -> bool:
    """Whether each column counts a class, as `classes` may say.

    Most items lack most classes, so 0 is the commonest count. That tells counts from ages.
    """
    if len(names := list(frame.columns)) == 1:
        return False
    if set(names) <= set(classes) or not any(isinstance(name, str) for name in names):
        return True
    for column, name in enumerate(names):
        values = to_numpy(_series(frame, column))
        if values.dtype.kind not in "biuf" or columns.is_bookkeeping(str(name)):
            return False
        if columns.is_named(name, columns.LABEL, columns.ITEM, columns.INDEX, "y"):
            return False
        larger = np.unique(values[values > 1], return_counts=True)[1]
        if np.isnan(values).any() or larger.max(initial=-1) >= np.count_nonzero(values == 0):
            return False
    return columns.find_box(names) is None


def _table_of_frame(frame: Any) -> Table:
    """Only the columns that are needed are converted, since others may be large."""

    def load(column: int, count: int | None) -> Any:
        series = _series(frame, column)
        return _as_arrow(series if count is None else series.head(count))

    fields = [(str(name), load(at, HEAD_ROWS).type) for at, name in enumerate(frame.columns)]
    table = ArrowTable(pa.schema(fields), load)
    table.how = "Pass frame[{!r}]"
    table.how_for_several = "If every column counts a class, pass classes=frame.columns."
    return table


def _series(frame: Any, column: int) -> Any:
    return frame.iloc[:, column] if hasattr(frame, "iloc") else frame.to_series(column)


def _as_arrow(series: Any) -> Any:
    """Declared classes, and pandas' intervals, become an ordered dictionary."""
    if hasattr(series, "to_arrow"):
        column, is_ordered = series.to_arrow(), _declares_classes(series)
    else:
        if is_binned := "interval" in str(getattr(series.dtype, "categories", series).dtype):
            series = series.astype("category")
            series = getattr(series, "cat", series).rename_categories(encoding.interval_name)
        try:
            column, is_ordered = pa.array(series), is_binned or _declares_classes(series)
        except (pa.ArrowException, OverflowError, TypeError, ValueError):
            return column_of(series.tolist())
    if is_ordered:
        return pa.DictionaryArray.from_arrays(column.indices, column.dictionary, ordered=True)
    return column


def read_torch_dataset(dataset: Any, ignore: object) -> CountTable:
    """A row for each of the dataset's own indices. A Subset keeps all of its parent's classes."""
    leaves: dict[int, CountTable] = {}  # Many Subsets may share one dataset, which is read once.
    class_lists: set[tuple[str, ...]] = set()

    def read(part: Any) -> CountTable:
        if is_subset(part):
            whole = read(part.dataset)
            table = whole.take(_checked_indices(part.indices, whole.length))
        elif is_concatenation(part):
            table = join([read(each) for each in part.datasets])
        elif (known := leaves.get(id(part))) is not None:
            return known
        else:
            is_readable = isinstance(part, Dataset) or is_hugging_face(part)
            stored = part if is_readable else _stored_labels(part)
            if callable(transform := getattr(part, "target_transform", None)):
                stored = _transformed(stored, transform)
            elif not is_readable and isinstance(getattr(part, "classes", 0), list):
                class_lists.add(tuple(map(str, part.classes)))
            table = leaves[id(part)] = read_labels(stored, ignore)
        if isinstance(part, Sized) and table.length != len(part):
            raise ArgumentError(
                f"The {type(part).__name__} has {len(part):,} items, but lists labels for "
                f"{table.length:,}. {_PASS_THEM}"
            )
        return table

    table = read(dataset)
    longest = max(class_lists, key=len, default=())
    if any(names != longest[: len(names)] for names in class_lists):
        raise ArgumentError(
            f"The joined datasets number different classes, {checks.show(sorted(class_lists))}. "
            "Give them a target_transform to one numbering. If equal numbers are one class, pass "
            "their joined `targets`."
        )
    return table


def image_paths(dataset: Any) -> list[str]:
    """Each item's file, for torchvision's ImageFolder inside any wrappers. Otherwise it is []."""
    if is_subset(dataset):
        whole = image_paths(dataset.dataset)
        return [whole[at] for at in to_numpy(dataset.indices).tolist()] if whole else []
    if is_concatenation(dataset):
        parts = list(map(image_paths, dataset.datasets))
        return [path for part in parts for path in part] if all(parts) else []
    match getattr(dataset, "samples", None):
        case [(str() | os.PathLike() as first, _), *_]:
            if storage.suffix_of(os.fspath(first)) in IMAGE_SUFFIXES:
                return [os.path.abspath(path) for path, _ in dataset.samples]
    return []


def _transformed(stored: Any, transform: Callable[[Any], Any]) -> Any:
    """One class per item as the model sees it. The transform is called for each distinct one."""
    shape = getattr(stored, "shape", ())
    if shape[1:] == (1,):  # As in MedMNIST, the transform gets an item's row.
        values = to_numpy(stored)[:, 0].tolist()
        rows = {value: at for at, value in enumerate(values)}
        return _transformed(values, lambda value: transform(stored[rows[value]]))
    values = native(stored) if len(shape) == 1 else stored
    if not isinstance(values, list):
        return stored
    values = list(map(native, values))
    if not all(isinstance(value, str | numbers.Real) for value in values):
        return stored
    try:
        outputs = {value: native(transform(value)) for value in set(values)}
        is_fixed = all(outputs[value] == native(transform(value)) for value in values[:_PROBES])
    except Exception as error:
        raise ArgumentError(f"The target_transform failed ({error!r}). {_PASS_THEM}") from error
    if not is_fixed:
        raise ArgumentError(f"The target_transform gives other labels each time. {_PASS_THEM}")
    classes = {value: _class_in(output) for value, output in outputs.items()}
    if None in classes.values():
        # A code or a score does not say its class, but still shows which classes are merged.
        first_of = {repr(outputs[value]): value for value in sorted(outputs, reverse=True)}
        classes = {value: first_of[repr(output)] for value, output in outputs.items()}
    return [classes[value] for value in values]


def _class_in(output: Any) -> Any:
    """A whole number, a name, or the place in a one-hot row, smoothed or not. Otherwise None."""
    if isinstance(output, list) and all(isinstance(each, numbers.Real) for each in output):
        if len(output) == 1:
            return _class_in(output[0])
        above = [at for at, each in enumerate(output) if each > min(output)]
        return above[0] if len(above) == 1 else None
    is_class = isinstance(output, str) or (isinstance(output, numbers.Real) and not output % 1)
    return output if is_class else None


def _checked_indices(indices: Any, length: int) -> NDArray[np.int64]:
    array = to_numpy(indices)
    is_list = array.ndim == 1 and (array.dtype.kind in "iu" or not len(array))
    if not is_list or ((array < -length) | (array >= length)).any():
        raise ArgumentError(
            f"The Subset's indices must be a list of whole numbers below {length:,}, "
            f"got {checks.show(indices)}."
        )
    return array.astype(np.int64) % max(length, 1)


def _stored_labels(dataset: Any) -> Any:
    if hasattr(dataset, "coco") and hasattr(dataset, "ids"):
        by_image = (dataset.coco.imgToAnns.get(image, ()) for image in dataset.ids)
        return [
            ClassList(each.get("category_id") for each in objects if not each.get("iscrowd"))
            for objects in by_image
        ]
    stored, name = own_labels(dataset), type(dataset).__name__
    if stored is None:
        raise ArgumentTypeError(
            f"The {name} has no `targets` or `labels`, and loading every item to find them would "
            f"be slow. {_PASS_THEM}"
        )
    if is_arrow(stored) or is_hugging_face(stored):
        return stored
    if not hasattr(stored, "shape"):
        entries = checks.sequence(f"The labels of the {name}", stored, "a list or an array")
        # Ultralytics keeps a dict per image, with the classes of its objects under "cls".
        if entries and isinstance(entries[0], Mapping) and "cls" in entries[0]:
            return [ClassList(np.ravel(entry["cls"]).tolist()) for entry in entries]
        return entries
    width, classes = tuple(stored.shape)[1:], getattr(dataset, "classes", None)
    # Some datasets, such as QMNIST, keep other columns beside the class.
    if isinstance(classes, list) and width not in ((), (1,), (len(classes),)):
        raise ArgumentError(
            f"The {name} has {len(classes)} classes, but its labels have the shape "
            f"{list(stored.shape)}, so they are not counts. {_PASS_THEM}"
        )
    return stored
