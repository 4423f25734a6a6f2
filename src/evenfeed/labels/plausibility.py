"""Catching labels that were read without a fault, but cannot be what the user meant."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError, EvenfeedError, warn
from evenfeed.labels.counts import CountTable, Occurrences

USE_BINS = "For a regression target, use ef.Labels.bins(values, 10)."
NO_LABELS = "has no labels. It must be a table with a label column, or have lines `path id id ...`."
ENOUGH_ITEMS = 20
"""Fewer items may well be all of different classes."""


def refusal(file: str, message: str) -> EvenfeedError:
    """Here and below, `file` is empty for labels in memory, whose faults are an argument's."""
    return DataError(f"{file}: {message}") if file else ArgumentError(f"labels: {message}")


def check_plausible(file: str, table: CountTable, ignore: object, guess: str | None) -> None:
    """Refuse an absurd result if the reader had to guess, and otherwise tell of it.

    `guess` says what was guessed, and how to settle that.
    """
    item_counts = np.bincount(table.labels, minlength=len(table.classes))
    labelled, lone = np.count_nonzero(table.classes_per_item()), np.flatnonzero(item_counts == 1)
    if labelled >= ENOUGH_ITEMS and len(lone) >= 0.9 * len(table.labels):
        fault = (
            f"nearly every item is its own class ({np.count_nonzero(item_counts):,} classes for "
            f"{labelled:,} items, such as {checks.show(table.classes[lone[0]])})"
        )
    elif ignore is None and table.length >= ENOUGH_ITEMS and labelled <= 0.05 * table.length:
        fault = f"only {labelled:,} of {table.length:,} items have a class"
    else:
        return
    if guess is not None:
        raise refusal(file, f"{fault}. {guess}")
    warn(f"{file or 'labels'}: {fault}.")


def refuse_measurements(table: CountTable, column: str = "") -> None:
    """Refuse whole numbers such as prices. Classes that are numbered leave few numbers unused.

    `column` names a file and its column. It is empty for labels in memory.
    """
    last = table.classes[-1] if table.classes else ""
    used, labelled = len(table.classes), len(table.labels)
    is_spread = isinstance(last, int) and last >= 2 * used and labelled <= table.length
    if is_spread and labelled >= ENOUGH_ITEMS and used >= 0.9 * labelled:
        how = "name the column `class_id`" if column else "list them as classes="
        raise (DataError if column else ArgumentError)(
            f"{column or 'labels'} has {used:,} different numbers for {labelled:,} items, so they "
            f"seem to be measurements. {USE_BINS} If they are classes, {how}."
        )


def attributes_fault(table: CountTable) -> str:
    """Two columns may as well be two attributes, such as sex and diagnosis, unless one-hot."""
    is_one_hot = (table.classes_per_item() == 1).all() and (table.counts == 1).all()
    if is_one_hot or table.length < ENOUGH_ITEMS:
        return ""
    return (
        "Its two columns may be classes, or attributes such as sex and diagnosis. For attributes, "
        "use ef.Labels.cross(first, second)."
    )


def may_be_multi_hot(values: Iterable[object], lengths: NDArray[np.int64]) -> bool:
    """Whether lists of these lengths could be rows of flags. An empty one is a missing row."""
    lengths = lengths[lengths > 0]
    return len(lengths) > 0 and lengths.min() == lengths.max() > 1 and set() < {*values} <= {0, 1}


def refuse_multi_hot(entries: Occurrences, lengths: NDArray[np.int64], ignore: object) -> None:
    """Lists that are padded with `ignore` are of classes, however equally long they are."""
    is_padded = ignore is not None and entries.labels.min(initial=0) < 0
    if not is_padded and may_be_multi_hot(entries.classes, lengths):
        raise ArgumentError(
            f"labels has lists of {lengths.max()} values that are all 0 or 1. If they are "
            "multi-hot rows, pass np.array(labels), with zeros in any empty row, or in a file "
            "write 1.0 and 0.0. If each lists its item's classes, pass [set(row) for row in "
            "labels], or use class names."
        )


def refuse_lists_of_names(file: str, names: list[str], place: Callable[[str], str]) -> None:
    """Refuse names that list several classes. `place` says where a name first stands."""
    for separator in "|;, ":
        if name := _listing_name(names, separator):
            fault = f"{place(name)}: {checks.show(name)} may be several classes."
            if not file:
                raise ArgumentError(
                    f"labels, {fault} Pass [cell.split({separator!r}) for cell in column] to "
                    "divide the cells. To keep them whole, pass that column alone, as a list."
                )
            absent = next((each for each in ";|/" if each not in "".join(names)), "\n")
            raise DataError(
                f"{file}, {fault} Pass separator={separator!r} to divide the cells. To keep them "
                f"whole, pass one that they do not have, such as separator={absent!r}."
            )


def spelled_alike(names: Iterable[str]) -> list[list[str]]:
    """Groups of such names. They are never merged, because "K" and "k" can be two chess pieces."""
    groups: dict[str, list[str]] = {}
    for name in names:
        loosely = unicodedata.normalize("NFKC", name).casefold().rstrip(".")
        groups.setdefault(loosely, []).append(name)
    return [group for group in groups.values() if len(group) > 1]


def _listing_name(names: list[str], separator: str) -> str | None:
    """A name that lists several classes, if most that have the separator seem to.

    A large vocabulary may well have "hot dog" beside "hot" and "dog", or "tench, Tinca tinca".
    """
    divided = (name for name in names if separator in name.strip(separator))
    parts_of = {name: re.split(f" *[{separator}] *", name) for name in divided}
    uses = Counter(part for parts in parts_of.values() for part in set(parts))
    known = set(names)
    # Tags combine in any number, so they give more different cells than there are tags.
    are_tags = len(uses) < len(parts_of) and len(set(map(len, parts_of.values()))) > 2
    if are_tags or separator in "|;":
        known.update(uses)
    elif separator == ",":
        known.update(part for part, count in uses.items() if count > 1)
    lists = [name for name, parts in parts_of.items() if known.issuperset(parts)]
    return lists[0] if lists and 2 * len(lists) >= len(parts_of) else None
