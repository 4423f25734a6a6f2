"""Scoring a classifier: by recall where an item has one class, and else by average precision."""

import csv
import io
import os
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.dataset import Dataset
from evenfeed.data.ids import MAX_CLASSES, as_int64, positions_of
from evenfeed.evaluation.scoring.mistakes import check_numbering
from evenfeed.evaluation.scoring.records import names_of, rows_by_name
from evenfeed.evaluation.scoring.support import support_of
from evenfeed.evaluation.scoring.tallies import FOLDS, Figures, Tally, folds_of, ratios
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.labels.columns import ID, INDEX, ITEM, is_named, matching
from evenfeed.labels.files.csv_files import separator_of
from evenfeed.labels.inputs import in_order_of
from evenfeed.labels.labels import Labels, count_table_of

_ALL_CLASSES = "If the model has other classes, pass train=, or list all in order with classes=."


class ClassTask:
    def __init__(self, data: Any, train: Any) -> None:
        self._data, self._labels = data, Labels(data)
        self._table, self._classes = count_table_of(self._labels), self._labels.classes
        self.support = support_of("data", self._classes, self._labels.item_counts, "item", train)
        # A small validation set may lack some of the model's classes, and then skips their numbers.
        known = [*map(str, self._classes), *self.support.train_classes]
        numbers = [as_int64(name) or 0 for name in known]
        spelled = [*map(str, range(min(max(numbers) + 1, MAX_CLASSES)))]
        self._label_of = dict.fromkeys(known + spelled, -1) | positions_of(map(str, self._classes))
        self._orders = [
            np.array([self._label_of[str(name)] for name in order])
            for order in (self._classes, self.support.train_classes, spelled)
            if set(map(str, self._classes)) <= set(map(str, order))
        ]
        """The ways in which a model may number its outputs, as the label of each or -1."""

    def tally(self, results: Any, name: str) -> Tally:
        header = [*map(str, getattr(results, "columns", ()))]
        if isinstance(results, str | os.PathLike):
            results, header = self._read(name := checks.location(name, results))
        results = in_order_of(self._labels.keys, results, name)
        table, count = self._table, len(self._classes)
        try:
            values = to_numpy(results)
        except ValueError:  # The rows differ in length.
            values = np.array(None)
        if values.ndim not in (1, 2) or len(values) != table.length:
            raise DataError(
                f"{name} has the shape {values.shape}, and the data has {table.length:,} items. "
                "Give a class, or a row of scores, for each item in order. Concatenate the batches."
            )
        if values.shape[1:] == (1,) and values.dtype.kind != "f":  # An argmax has kept its axis.
            values = values[:, 0]
        items, true, folds = table.cell_items(), table.labels, folds_of(table.length)
        is_alone = table.classes_per_item()[items] == 1
        if values.ndim == 1 and is_alone.all():
            called = self._called(values[items], name)
        else:
            order = self._order_of(values, header, name)
            called = order[values.argmax(axis=1)][items]
        check_numbering(true[is_alone], called[is_alone], self._classes, name)
        # A model with one output would always call the right class.
        if not is_alone.all() or values.shape[1:] == (1,):
            scores = values[:, np.argsort(order)[-count:]]
            return Tally(lambda fold: self._precisions(scores, folds != fold))
        hits, totals = np.zeros((2, FOLDS, count), np.int64)
        np.add.at(hits, (folds[items], true), called == true)
        np.add.at(totals, (folds[items], true), 1)
        return Tally(ratios("Recall", hits, totals), float(np.mean(called == true)))

    def _order_of(self, scores: NDArray[Any], header: list[str], name: str) -> NDArray[np.int64]:
        """The label of each column, by its heading or in the numbering that fits the truth best."""
        orders = self._orders
        if set(map(str, self._classes)) <= set(header) <= self._label_of.keys():
            named = np.array([self._label_of[cell] for cell in header])
            # Headings that are numbers may be only the places that pandas gives by default.
            orders = [named, *orders] if "".join(header).isdigit() else [named]
        orders = [order for order in orders if scores.shape[1:] == order.shape]
        if not orders or scores.dtype.kind not in "biuf":
            raise DataError(
                f"{name} is {scores.dtype} of the shape {scores.shape}. Give each item a score for "
                f"each of the {len(self._classes):,} classes. {_ALL_CLASSES}"
            )
        for row in np.flatnonzero(np.isnan(scores).any(axis=1))[:1]:
            raise DataError(f"{name} has NaN among the scores of item {row}. Write numbers.")
        best, true = scores.argmax(axis=1)[self._table.cell_items()], self._table.labels
        return max(orders, key=lambda order: int((order[best] == true).sum()))

    def _called(self, given: NDArray[Any], name: str) -> NDArray[np.int64]:
        """Labels, from the classes themselves or from their places, whichever fit the truth."""
        texts, rows = np.unique(
            (given.astype(int) if given.dtype == bool else given).astype(str), return_inverse=True
        )
        distinct = texts.tolist()
        numbers = list(map(as_int64, distinct))
        readings = [
            order[np.array(numbers)]
            for order in self._orders
            if all(n is not None and 0 <= n < len(order) for n in numbers)
        ]
        if not (unknown := [each for each in distinct if each not in self._label_of]):
            readings.insert(0, np.array([self._label_of[each] for each in distinct]))
        if not readings:
            odd = max(unknown, key=lambda each: as_int64(each) not in range(len(self._classes)))
            raise DataError(
                f"{name} has {checks.show(odd)}, which is not one of the classes "
                f"{checks.show(self._classes)}, nor the place of one, from 0. {_ALL_CLASSES}"
            )
        true = self._table.labels
        return max((each[rows] for each in readings), key=lambda own: int((own == true).sum()))

    def _precisions(self, scores: NDArray[Any], is_kept: NDArray[np.bool_]) -> Figures:
        """The mean, over a class's items, of the precision among all that score as high."""
        figures = np.full(len(self._classes), np.nan)
        for label in range(len(figures)):
            items = self._table.items_with(label)
            own, every = (np.sort(scores[rows, label]) for rows in (items[is_kept[items]], is_kept))
            if len(own):
                above = [len(each) - each.searchsorted(own) for each in (own, every)]
                figures[label] = np.mean(above[0] / above[1])
        return {"AP": figures}

    def _read(self, file: str) -> tuple[NDArray[Any], list[str]]:
        """A column of predicted classes, or a column of scores for each of the listed classes."""
        text, classes = storage.read_text(file), list(map(str, self._classes))
        rows = filter(None, csv.reader(io.StringIO(text), delimiter=separator_of(text)))
        try:
            cells = np.char.strip(np.array(list(rows), str))
            header = cells[0].tolist()
            has_scores = set(classes) <= set(header)
            named = [n for n, cell in enumerate(header) if "pred" in cell.lower()]
            named = [n for n in named if header[n].lower() == "prediction"] or named
            (column,) = [0] if has_scores else named or range(len(header) > 1, len(header))
            listed = [cell for cell in dict.fromkeys(header) if cell in self._label_of]
            columns = [*map(header.index, listed)] if has_scores else column
            if has_scores or not (header[column] in classes or header[column].isdigit()):
                cells = cells[1:]
            values = cells[:, columns].astype(float if has_scores else str)
        except (ValueError, IndexError, csv.Error) as error:
            raise DataError(
                f"{file} is no table of predictions. Write a CSV file whose first column names the "
                "items, with a column `prediction`, or with a column of scores for each class."
            ) from error
        # To pass over a class that the data lacks would give its items to their second choice.
        is_exclusive = has_scores and self._table.classes_per_item().max() == 1
        for n in np.setdiff1d(range(1, len(header)), columns).tolist() if is_exclusive else ():
            with suppress(ValueError):
                other = cells[:, n].astype(float)
                if (other != other.round()).any() and (other > values.max(axis=1)).any():
                    raise DataError(
                        f"{file} has some top scores under {header[n]!r}, which is no class of "
                        f"the data. {_ALL_CLASSES} Otherwise leave that column out."
                    )
        names = names_of(self._data) if isinstance(self._data, Dataset) else self._labels.keys
        # The names come first, unless the results do, or the row numbers that pandas writes.
        others, key = np.setdiff1d(range(len(header)), columns), 0
        if 0 not in others or is_named(header[0], INDEX):
            key = next(iter(np.intersect1d(matching(header, ITEM, ID), others).tolist()), 0)
        if names is not None and key in others:
            values = values[rows_by_name(cells[:, key].tolist(), list(map(str, names)), file)]
        return values, listed if has_scores else []
