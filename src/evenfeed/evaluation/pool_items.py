"""The items that a pool is drawn from, whether they are images or only labels."""

import difflib
import os
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import redacted
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import plain_id
from evenfeed.formats.load import load_dataset
from evenfeed.labels.counts import ClassName
from evenfeed.labels.labels import Labels, count_table_of


class PoolItems:
    """Reads a pool's `source`.

    Attributes:
        ids: A Dataset's ids, the labels' keys, or else their indices.
    """

    def __init__(self, source: Any, split: str | None) -> None:
        if isinstance(source, str | os.PathLike):
            source = load_dataset(source, split=split)
        self.dataset = source if isinstance(source, Dataset) else None
        self._labels = Labels(source)
        ids = self._labels.keys if self.dataset is None else self.dataset.ids
        self.ids = np.arange(len(self._labels)) if ids is None else ids

    def lacks(self, label: ClassName) -> str | None:
        """The message for a label that is none of the classes."""
        if label in (classes := self._labels.classes):
            return None
        by_text = {str(name): name for name in classes}
        close = [by_text[text] for text in difflib.get_close_matches(str(label), by_text)]
        hint = f"The closest are {close}" if close else f"They are {checks.show(classes)}"
        return f"The pool's label {label!r} is not one of the dataset's classes. {hint}."

    def labels_for(self, label: ClassName) -> NDArray[np.int64]:
        """1 for each item that has the class, and 0 for the others."""
        labels = np.zeros(len(self.ids), np.int64)
        labels[count_table_of(self._labels).items_with(self._labels.classes.index(label))] = 1
        return labels

    def are_checked(self, label: ClassName) -> NDArray[np.bool_]:
        """Which items someone looked at for the class. LVIS looks for only a few in each image."""
        if self.dataset is None or (contents := contents_of(self.dataset)).checked_absent is None:
            return np.ones(len(self.ids), bool)
        number = self._labels.classes.index(label)
        are_checked = contents.checked_absent[:, [number]].toarray().ravel().astype(bool)
        are_checked[contents.objects.groups()[contents.objects.labels == number]] = True
        return are_checked


def saved_id(id: int | str) -> int | str:
    return plain_id(redacted(id, usable=True)) if isinstance(id, str) else id
