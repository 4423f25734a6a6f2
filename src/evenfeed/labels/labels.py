"""The item-by-class count table that strategies read."""

from collections.abc import Iterable
from functools import cached_property, reduce
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import native
from evenfeed.data.objects import ReadOnlyColumns, read_only
from evenfeed.data.selection import checked_items
from evenfeed.display import markup
from evenfeed.frameworks.torch_data import is_torch_dataset
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import DecodeRule, ImageFiles, ImageSelection, ImageStore
from evenfeed.labels.bins import binned
from evenfeed.labels.counts import ClassName, CountTable, crossed
from evenfeed.labels.hugging_face import is_hugging_face
from evenfeed.labels.inputs import read_labels
from evenfeed.labels.plausibility import refuse_measurements
from evenfeed.labels.torch_datasets import image_paths, read_torch_dataset

if TYPE_CHECKING:
    from scipy.sparse import csr_array


class Labels(ReadOnlyColumns):
    """How many objects of each class each item has. No item is loaded to find out.

    Args:
        x: One of these.
            A Dataset: its objects, without crowds, or the pixels of its label maps.
            A sequence, array, tensor or Series: a class per item.
            A list of lists: each item's classes. Rows of the floats 0.0 and 1.0 are multi-hot.
            A 2-D array, tensor or sparse array: counts, a column per class.
            A mapping from category to item keys: the items, sorted by key.
            A torch dataset, inside any Subset or ConcatDataset: its `targets` or `labels`, after
            its `target_transform`.
            An Arrow array, or a Hugging Face dataset's column: a class, or a list, per item.
            A DataFrame, an Arrow table or a Hugging Face dataset: its label column, or its columns
            of 0 and 1. A `ClassLabel` gives the classes, and its -1 means no class.
            A DataFrame of counts.
        ignore: A label that means no class, as None and NaN do.
        classes: All the classes, in the order of the model's outputs. If they are names and the
            labels are numbers, number i stands for classes[i]. Any other label is an error.

    Attributes:
        classes: By default the distinct labels, sorted; the classes of a Dataset or a
            categorical; or a table's columns.
        item_counts: int64 [classes], the items that have the class.
        instance_counts: int64 [classes], its objects.
        keys: [items], the items' names, or None if they have none.
        class_indices: int64 [items], each item's place in `classes`, or -1 if it has no class.

    Example:
        >>> labels = ef.Labels([["cat", "cat"], ["cat", "lynx"], []])
        >>> labels.classes, labels.item_counts.tolist(), labels.instance_counts.tolist()
        (('cat', 'lynx'), [2, 1], [3, 1])
    """

    _table: CountTable
    _source: Any = None
    """The Dataset, the torch dataset or the file that they were read from, for `images_of`."""
    _items: NDArray[np.int64] | None = None
    """For a subset, the number of each item in `_source`."""

    def __init__(
        self,
        x: Any,
        ignore: ClassName | None = None,
        *,
        classes: Iterable[ClassName] | None = None,
    ) -> None:
        given = () if classes is None else _checked_classes(classes)
        is_torch = is_torch_dataset(x) and not is_hugging_face(x)
        if isinstance(x, Labels | CountTable):
            table = (x._table if isinstance(x, Labels) else x).without(ignore)
        else:
            table = read_torch_dataset(x, ignore) if is_torch else read_labels(x, ignore, given)
        if given:
            table = _with_classes(table, given, ignore, are_targets=is_torch)
        elif not (is_torch or isinstance(x, Labels | CountTable)):
            refuse_measurements(table)
        if isinstance(x, Labels):
            self._source, self._items = x._source, x._items
        elif isinstance(x, Dataset) or is_torch:
            self._source = x
        self._table = table
        self.classes: tuple[ClassName, ...] = table.classes
        self.item_counts = read_only(np.bincount(table.labels, minlength=len(table.classes)))
        self.instance_counts = self.item_counts
        if table.counts.max(initial=1) > 1:
            totals = np.bincount(table.labels, table.counts, len(table.classes))
            self.instance_counts = read_only(totals.astype(np.int64))

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_source": None}

    def __len__(self) -> int:
        return self._table.length

    def __repr__(self) -> str:
        used = np.count_nonzero(self.item_counts)
        return f"<Labels: {len(self):,} items, {used:,} of {len(self.classes):,} classes used>"

    def _repr_html_(self) -> str:
        counts = self.instance_counts, self.item_counts
        return markup.html_heading(self) + markup.html_classes(self.classes, *counts)

    @cached_property
    def keys(self) -> NDArray[Any] | None:
        """[items], the items' names, or None if they have none."""
        keys = self._table.keys
        if callable(keys):
            keys = keys()
            self._table = self._table._replace(keys=keys)
        return None if keys is None else read_only(keys)

    @cached_property
    def counts(self) -> "csr_array[Any, Any]":
        """SciPy CSR [items, classes]: the objects of each class in each item."""
        from scipy.sparse import csr_array

        arrays = (self._table.counts, self._table.labels, self._table.offsets)
        return csr_array(arrays, shape=(len(self), len(self.classes)), copy=True)

    @cached_property
    def class_indices(self) -> NDArray[np.int64]:
        """int64 [items]: each item's place in `classes`, or -1. No item may have several."""
        table = self._table
        for item in np.flatnonzero(table.classes_per_item() > 1)[:1]:
            own = [self.classes[label] for label in table.labels_of(item)]
            raise ArgumentError(
                f"Item {item} has several classes, {checks.show(own)}, where one for each item is "
                "needed. labels.counts has all of them."
            )
        indices = np.full(len(self), -1, np.int64)
        indices[table.cell_items()] = table.labels
        return read_only(indices)

    def subset(self, indices: Iterable[int] | Iterable[bool] | slice) -> "Labels":
        """These items, in this order, with their keys. The classes stay those of the whole.

        Example:
            >>> ef.Labels(["cat", "dog", "cat", "lynx"]).subset([3, 0]).item_counts.tolist()
            [1, 0, 1]
        """
        items, keys = checked_items(indices, len(self)), self.keys
        part = Labels(self._table.take(items)._replace(keys=None if keys is None else keys[items]))
        part._source = self._source
        part._items = items if self._items is None else self._items[items]
        return part

    @staticmethod
    def cross(first: Any, *others: Any) -> "Labels":
        """A class for each combination that occurs, from several labels of the same items.

        An item that has no class in one of them has none in the result.

        Example:
            >>> ef.Labels.cross(["f", "m", "f"], ["benign", "benign", "malign"]).classes
            ('f & benign', 'f & malign', 'm & benign')
        """
        parts = list(map(Labels, (first, *others)))
        if len(parts) < 2 or len(set(map(len, parts))) > 1:
            raise ArgumentError(
                "cross needs two or more labels with an entry for each item, as in cross(sex, "
                f"diagnosis), got labels of {list(map(len, parts))} items."
            )
        named: list[Any] = [part.keys for part in parts if part.keys is not None]
        keys, *rest = named or [None]
        for other in rest:
            for item in np.flatnonzero(keys != other)[:1]:
                raise ArgumentError(
                    f"The labels name different items: {checks.show(np.take(keys, item))} and "
                    f"{checks.show(np.take(other, item))} at {item}. Line them up with subset."
                )
        result = Labels(reduce(crossed, (part._table for part in parts))._replace(keys=keys))
        origin = next((part for part in parts if part._source is not None), result)
        result._source, result._items = origin._source, origin._items
        return result

    @staticmethod
    def bins(values: Any, bins: int | Iterable[float] = 10) -> "Labels":
        """A class for each range of a regression target. None and NaN mean no class.

        Args:
            values: A number for each item.
            bins: How many equally wide bins there are, or their edges. A bin holds its lower edge,
                and the last one both. An empty bin is an unused class.

        Example:
            >>> labels = ef.Labels.bins([1.0, 2.5, 9.0, 3.0], 2)
            >>> labels.classes, labels.item_counts.tolist()
            (('[1, 5)', '[5, 9]'), [3, 1])
        """
        return Labels(binned(values, bins))

    def class_weights(self, power: float = 1.0) -> NDArray[np.float32]:
        """float32 [classes]: loss weights, in proportion to instance_counts ** -power.

        Their mean over the classes in use is 1. An unused class has 0.
        """
        power = checks.number("power", power)
        weights, used = np.zeros(len(self.classes), np.float32), self.instance_counts > 0
        if used.any():
            counts = self.instance_counts[used]
            relative = (counts.min() / counts) ** power
            weights[used] = relative / relative.mean()
        return weights


def count_table_of(labels: Labels) -> CountTable:
    """The table behind a Labels, for evenfeed's other packages."""
    return labels._table


def images_of(labels: Labels) -> tuple[ImageStore, bool] | None:
    """The items' images if they are known, and whether they lie in a folder for each class."""
    source, items = labels._source, labels._items
    if not isinstance(source, str):
        if isinstance(source, Dataset):
            images, by_folder = contents_of(source).photos, contents_of(source).format == "folder"
        elif paths := image_paths(source):
            images, by_folder = ImageFiles.of("", paths, DecodeRule()), True
        else:
            return None
        return images if items is None else ImageSelection(images, items), by_folder
    if labels.keys is None or not len(labels) or storage.is_url(source):
        return None
    folder, first = storage.parent(source), str(labels.keys[0])
    if storage.suffix_of(first) in IMAGE_SUFFIXES and storage.is_file(storage.join(folder, first)):
        return ImageFiles.of(folder, labels.keys.tolist(), DecodeRule()), False
    return None


def _with_classes(
    table: CountTable, classes: tuple[ClassName, ...], ignore: object, *, are_targets: bool
) -> CountTable:
    """The table with exactly these classes. Only a class without items may be left out.

    Numbers stand for names by their places. Unless they `are_targets` of a model, they may also
    spell the names.
    """
    item_counts = np.bincount(table.labels, minlength=len(table.classes))
    used = [name for name, count in zip(table.classes, item_counts, strict=True) if count]
    place_of: dict[ClassName, int] = {name: place for place, name in enumerate(classes)}
    are_indices = isinstance(classes[0], str) and not any(isinstance(n, str) for n in table.classes)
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


def _checked_classes(given: object) -> tuple[ClassName, ...]:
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
