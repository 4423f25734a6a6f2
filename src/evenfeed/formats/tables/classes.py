"""The classes of a table, which have the same numbers in every split."""

import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from evenfeed.data.ids import as_int64, plain_id
from evenfeed.formats.discovery.roles import split_order
from evenfeed.formats.discovery.siblings import readable
from evenfeed.formats.gathering import DeclaredClass, named_classes, numbered_classes
from evenfeed.formats.request import Request
from evenfeed.formats.tables.entries import Entries
from evenfeed.labels.table import Table

_MAX_FILLED_CLASSES = 2**15


class Classes(NamedTuple):
    declared: Sequence[DeclaredClass]
    key_of: Callable[[Any], Any]
    """Gives a label's key among them."""
    is_listed: bool = False
    """Whether a file of their own declares them."""


def classes_of(
    request: Request,
    own: Entries,
    others: Iterable[tuple[str, Table]],
    lists: Iterable[list[DeclaredClass]] = (),
) -> Classes:
    """`others` are the dataset's other splits, by name.

    Where their tables list the classes, train's order leads. Else the first of the `lists` that
    has the labels of all splits declares them. Else names are sorted, and numbers stay the labels.
    """

    def entries_of(table: Table) -> Entries:
        return Entries(table, request, may_guess=own.is_guessed)

    def names_in(part: tuple[str, Table]) -> tuple[tuple[int, str], list[str]]:
        split, table = part
        path = own.table.paths[own.label]
        names = entries_of(table).names if own.is_guessed else table.class_names.get(path)
        return split_order(split), names or []

    others = () if request.classes else others
    if own.names is not None:
        parts = sorted(
            [(split_order(request.source.split), own.names), *readable(names_in, others)]
        )
        if all(names in ([], own.names) for _, names in parts):
            return Classes(numbered_classes(dict(enumerate(own.names))), plain_id)
        numbers = {name: at for at, name in enumerate(own.names)}
        joined = dict.fromkeys(itertools.chain.from_iterable(names for _, names in parts))
        return Classes(
            [DeclaredClass(numbers.get(n, n), n, at) for at, n in enumerate(joined)], plain_id
        )

    labels = own.used_labels()
    for other in readable(entries_of, (table for _, table in others)):
        if bool(other.box) == bool(own.box):
            labels |= other.used_labels() - {-1, "-1"}
    for declared in lists if labels else ():
        if labels <= {each.key for each in declared}:
            return Classes(declared, str, is_listed=True)
    number_of = as_int64 if own.table.is_text and own.box else plain_id
    found: set[Any] = set(map(number_of, labels))
    if not found or not all(type(n) is int and n < 2**63 for n in found):
        return Classes(named_classes(map(str, labels)), str)
    if request.classes and set(request.classes).isdisjoint(map(str, found)):
        return Classes(numbered_classes(dict(enumerate(request.classes))), number_of)
    numbered = (
        range(max(found) + 1) if 0 <= min(found) <= max(found) < _MAX_FILLED_CLASSES else found
    )
    return Classes(numbered_classes({n: str(n) for n in numbered}), number_of)
