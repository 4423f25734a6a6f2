"""A table's labels: the classes in each row, and which rows make one item."""

import re
from collections import Counter
from collections.abc import Collection

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.labels import columns
from evenfeed.labels.arrow_column import flattened, is_ordered_type, is_text_type, read_column
from evenfeed.labels.chooser import Chooser, by_file
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.plausibility import (
    attributes_fault,
    check_names,
    check_plausible,
    refuse_measurements,
)
from evenfeed.labels.sequences import from_matrix
from evenfeed.labels.table import Table
from evenfeed.labels.words import count_words, is_denial, is_set


def read_table(
    table: Table,
    ignore: ClassName | None,
    column: str | list[str] | None = None,
    separator: str | None = None,
    classes: Collection[ClassName] = (),
) -> CountTable:
    """`column` names the label column, or lists the multi-hot ones, as `classes` may too."""
    column = column or table.label_column or table.multi_hot_columns(classes) or None
    chooser = Chooser(table, [column] if isinstance(column, str) else column or [], ignore)
    table.check_rows(chooser.key)
    label, *more = chosen = chooser.labels()
    guess = None
    if isinstance(column, list) or more:
        counts = _by_multi_hot(chooser, chosen, ignore)
        may_be_attributes = column is None and len(chosen) == 2 and not chooser.files
        if may_be_attributes and (fault := attributes_fault(counts)):
            argument = "column" if table.file else "classes"
            raise table.refusal(f"{fault} For classes, pass {argument}={list(counts.classes)}.")
    else:
        counts = _by_label(chooser, label, ignore, separator)
        if table.file and not columns.is_bookkeeping(chooser.names[label]):
            refuse_measurements(counts, f"{table.file}: {chooser.names[label]!r}")
        is_sure = column is not None or (label in chooser.known and table.has_header)
        if not is_sure and (table.file or len(table.paths) > 1):
            guess = (
                f"The labels were taken from column {label + 1} of {len(table.paths)}. "
                f"{table.how.format(chooser.names[label])} if that is right."
            )
            if len(table.paths) == 1 and not table.rows_are_items:
                guess += " Columns must be separated by commas, and named in a header."
    if table.file or (not more and label not in chooser.known):
        check_plausible(table.file, counts, ignore, guess)
    return counts


def _by_multi_hot(chooser: Chooser, places: list[int], ignore: ClassName | None) -> CountTable:
    table, classes = chooser.table, [chooser.names[at] for at in places]
    if fault := chooser.fault(places):
        raise table.refusal(f"{fault}. A multi-hot column holds only 0 and 1.")
    name, count = Counter(classes).most_common(1)[0]
    if count > 1:
        raise table.refusal(f"It has {count} columns {name!r}. Name each class once.")
    marked = np.stack([chooser.where(at, chooser.truth) for at in places], axis=1)
    return from_matrix(marked, classes, ignore)._replace(keys=table.keys(chooser.key))


def _by_label(
    chooser: Chooser, label: int, ignore: ClassName | None, separator: str | None
) -> CountTable:
    table, key = chooser.table, chooser.key
    within = table.paths[label][:-1]
    has_boxes = any(table.paths[at][:-1] == within for at in chooser.geometry)
    verdicts = [at for at in chooser.find(columns.CONFIDENCE, within=within) if at != label]
    crowds = chooser.find(f"{columns.CROWD}|{columns.IGNORED}", within=within) if has_boxes else []
    left_out = [chooser.where(at, is_denial) for at in verdicts]
    left_out += [chooser.where(at, is_set) for at in crowds if at != label]
    counts = _count_rows(chooser, label, ignore, separator, left_out, has_boxes=has_boxes)

    is_by_object = has_boxes or (verdicts and not chooser.fault(verdicts))
    if is_by_object and not table.rows_are_items:
        is_flat = chooser.head(label) is not None
        if key in chooser.files or (is_flat and key in chooser.namers):
            files, items = by_file(chooser.words(key))
            return counts.regrouped(items, len(files)).with_keys(files)
        rest = {at for at in chooser.others if chooser.head(at) is not None} | {key}
        rest -= {None, label, *chooser.geometry, *verdicts}
        if has_boxes and is_flat and rest and not chooser.namers:
            raise table.refusal(
                "It has boxes, but no column of files. Name the column of the images `file`. If "
                f"each row is an item, remove the columns {chooser.listed(chooser.geometry)}."
            )
    return counts._replace(keys=table.keys(key))


def _count_rows(
    chooser: Chooser,
    label: int,
    ignore: ClassName | None,
    separator: str | None,
    left_out: list[NDArray[np.bool_]],
    *,
    has_boxes: bool,
) -> CountTable:
    """The classes in each row. Each of `left_out` marks cells, or the entries of their lists."""
    table = chooser.table
    column, names = table.column(label), table.class_names.get(table.paths[label])
    rows, values = flattened(column)

    def place(entry: int) -> str:
        return table.place(entry if rows is None else int(rows[entry]))

    left_out = [marks for marks in left_out if len(marks) == len(values)]
    kind = getattr(values.type, "value_type", values.type)
    is_alone = not table.file and len(table.paths) == 1
    has_names = is_text_type(kind) and not (is_alone or is_ordered_type(values.type))
    if names is None and (has_names or separator is not None):
        may_be_numbers = table.is_text or separator is not None
        counts = count_words(
            table.file,
            chooser.words(label),
            place,
            ignore,
            separator,
            may_be_numbers=may_be_numbers,
        )
        if separator is None:
            # A box has one class, and so has an entry of a list, whatever its name.
            check_names(table.file, counts, place, may_list=rows is None and not has_boxes)
    else:
        if not left_out:
            rows, values = None, column
        try:
            counts = read_column(values, ignore, names)
        except (ArgumentError, ArgumentTypeError) as error:
            if not table.file:
                raise
            fault = re.sub(r"^labels\[(\d+)\]", lambda entry: place(int(entry[1])), str(error))
            fault = fault.replace("ef.Labels(labels,", "ef.load_labels(path,")
            raise table.refusal(f"under {chooser.names[label]!r}: {fault}") from error
    if left_out:
        counts = counts.with_cells(~np.any(left_out, axis=0)[counts.cell_items()])
    return counts if rows is None else counts.regrouped(rows, len(column))
