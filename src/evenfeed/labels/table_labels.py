"""A table's labels: the classes in each row, and which rows make one item."""

from collections import Counter
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError
from evenfeed.labels import arrow_column, columns, plausibility
from evenfeed.labels.arrow_column import flattened, is_ordered_type, is_text_type, read_column
from evenfeed.labels.columns import Chooser, by_file
from evenfeed.labels.counts import ClassName, CountTable, Occurrences
from evenfeed.labels.table import Table
from evenfeed.labels.words import is_denial, is_set, read_words


def read_table(
    table: Table,
    ignore: ClassName | None,
    column: str | list[str] | None = None,
    separator: str | None = None,
    classes: Collection[ClassName] = (),
) -> CountTable:
    """`column` names the label column, or lists the multi-hot ones, as `classes` may too."""
    labels = TableLabels(chooser := Chooser(table, column, ignore, classes), may_guess=True)
    counts = labels.by_item(labels.by_row(separator))
    labels.check(counts)
    for at in filter(chooser.head, chooser.find(*columns.SPLIT)[:1] if table.file else ()):
        counts = counts._replace(splits=tuple(chooser.words(at).distinct))
    return counts


class TableLabels:
    """The label columns of a table, which mean the same to `Labels` and to a Dataset.

    Unless it `may_guess`, a column that is only left over is never taken, as it may be a source.

    Attributes:
        label: The column of the classes, or the first of the multi-hot ones.
        within: The path of the struct that has it, such as ("objects",).
    """

    def __init__(self, chooser: Chooser, *, may_guess: bool) -> None:
        self.chooser, self.table, self.may_guess = chooser, chooser.table, may_guess
        if may_guess:
            self.table.check_rows(chooser.key)
        self.label, *more = self._chosen = chooser.labels(may_guess=may_guess)
        self.is_multi_hot = bool(more) or chooser.is_listed
        self.within = self.table.paths[self.label][:-1]
        self._has_boxes = any(self.table.paths[at][:-1] == self.within for at in chooser.geometry)

    def beside(self, pattern: str) -> list[int]:
        """The columns of that name that lie beside the classes."""
        return [at for at in self.chooser.find(pattern, within=self.within) if at != self.label]

    def where(self, pattern: str, test: Callable[[str], bool], counts: Any) -> NDArray[np.bool_]:
        """For each of the rows' `counts` objects, whether a column of that name passes the test.

        A single value holds for its whole row, and a list only if it has one for each object.
        """
        found = np.zeros(counts.sum(), bool)
        for column in self.beside(pattern):
            cells, marks = self.table.column(column), self.chooser.where(column, test)
            own, _ = arrow_column.spread(cells)
            if (fits := own == counts).all():
                found |= marks
                continue
            if self._has_boxes and not self.table.is_text:
                self.refuse_other_counts(own, counts, column)
            if arrow_column.is_list_type(cells.type):
                found[fits.repeat(counts)] |= marks[fits.repeat(own)]
            else:
                found |= marks.repeat(counts)
        return found

    def refuse_other_counts(
        self, own: Any, boxes: Any, column: int, what: str = "value(s)"
    ) -> None:
        """Each row has its `own` number of values in the column: none, or one for each box."""
        for row in np.flatnonzero((own > 0) & (boxes > 0) & (own != boxes))[:1]:
            raise plausibility.refusal(
                self.table.file_of(row),
                f"{self.table.place(row)} has {boxes[row]} box(es) and {own[row]} {what} in "
                f"{self.chooser.names[column]!r}. Give each box one.",
            )

    def by_row(self, separator: str | None) -> Occurrences:
        """The classes in each row, without crowds and those that are verified to be absent."""
        if self.is_multi_hot:
            return self._marked()
        found, crowds = self._written(separator), f"{columns.CROWD}|{columns.IGNORED}"
        if self.beside(columns.CONFIDENCE):
            found = found.dropped(self.where(columns.CONFIDENCE, is_denial, found.per_item()))
        if self._has_boxes and self.beside(crowds):
            found = found.dropped(self.where(crowds, is_set, found.per_item()))
        return found

    def _written(self, separator: str | None) -> Occurrences:
        table, chooser, label = self.table, self.chooser, self.label
        column, names = table.column(label), table.class_names.get(table.paths[label])
        rows, values = flattened(column)

        def place(entry: int) -> str:
            return table.place(entry if rows is None else int(rows[entry]))

        if is_text_type(values.type):
            names = None  # A schema keeps its ClassLabel when names have replaced the numbers.
        has_names = is_text_type(values.type) and not is_ordered_type(values.type)
        if names is None and (has_names or separator is not None):
            found = read_words(
                table.file,
                chooser.words(label),
                place,
                chooser.ignore,
                separator,
                may_be_numbers=table.is_text or separator is not None,
                # A box has one class, and so has an entry of a list, whatever its name.
                may_list=rows is None and not self._has_boxes,
                warns=self.may_guess,  # Otherwise it is a Dataset, whose `problems` tell of them.
            )
        else:
            if not self._has_boxes:  # Beside boxes, a list of 0 and 1 is never a multi-hot row.
                rows, values = None, column
            try:
                found = read_column(values, chooser.ignore, place, names)
            except (ArgumentError, ArgumentTypeError) as error:
                raise table.refusal(f"under {chooser.names[label]!r}: {error}") from error
        return found if rows is None else found.grouped(rows, len(column))

    def _marked(self) -> Occurrences:
        chooser, classes = self.chooser, tuple(self.chooser.names[at] for at in self._chosen)
        if fault := chooser.fault(self._chosen):
            raise self.table.refusal(f"{fault}. A multi-hot column holds only 0 and 1.")
        name, count = Counter(classes).most_common(1)[0]
        if count > 1:
            raise self.table.refusal(f"It has {count} columns {name!r}. Name each class once.")
        marked = np.stack([chooser.where(at, chooser.truth) for at in self._chosen], axis=1)
        rows, labels = np.divmod(np.flatnonzero(marked), len(classes))
        return Occurrences(classes, labels, rows, len(marked)).without(chooser.ignore)

    def by_item(self, by_row: Occurrences) -> CountTable:
        """Where each row is a box, or a verdict on a class, the rows of one file are one item."""
        table, chooser, key = self.table, self.chooser, self.chooser.key
        verdicts = self.beside(columns.CONFIDENCE)
        may_be_joined = not (table.rows_are_items or self.is_multi_hot)
        if may_be_joined and (self._has_boxes or (verdicts and not chooser.fault(verdicts))):
            is_flat = chooser.head(self.label) is not None
            if key in chooser.files or (is_flat and key in chooser.namers):
                files, items = by_file(chooser.words(key))
                return by_row.grouped(items, len(files)).counted().with_keys(files)
            rest = {at for at in chooser.others if chooser.head(at) is not None} | {key}
            rest -= {None, self.label, *chooser.geometry, *verdicts}
            if self._has_boxes and is_flat and rest and not chooser.namers:
                raise table.refusal(
                    "It has boxes, but no column of files. Name the column of the images `file`. "
                    "If each row is an item, remove the columns "
                    f"{chooser.listed(chooser.geometry)}."
                )
        return by_row.counted()._replace(keys=table.keys(key))

    def check(self, counts: CountTable) -> None:
        """Refuse labels that cannot be what the user meant, or tell of them."""
        table, chooser, label, guess = self.table, self.chooser, self.label, None
        name, width, is_known = chooser.names[label], len(table.paths), label in chooser.known
        if self.is_multi_hot:
            may_be_attributes = len(self._chosen) == 2 and not (chooser.wanted or chooser.files)
            if may_be_attributes and (fault := plausibility.attributes_fault(counts)):
                argument = "column" if table.file else "classes"
                raise table.refusal(f"{fault} For classes, pass {argument}={[*counts.classes]}.")
        else:
            if table.file and not counts.classes and is_text_type(table.column(label).type):
                raise DataError(f"{table.file} {plausibility.NO_LABELS}")
            if table.file and not columns.is_bookkeeping(name):
                plausibility.refuse_measurements(counts, f"{table.file}: {name!r}")
            is_sure = chooser.wanted or (is_known and table.has_header)
            if not is_sure and (table.file or width > 1):
                guess = (
                    f"The labels were taken from column {label + 1} of {width}. "
                    f"{table.how.format(name)} if that is right."
                )
                if width == 1 and not table.rows_are_items:
                    guess += " Columns must be separated by commas, and named in a header."
        if table.file or not (self.is_multi_hot or is_known):
            plausibility.check_plausible(table.file, counts, chooser.ignore, guess)
