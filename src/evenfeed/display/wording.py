"""Numbers and names as people read them. Users' text stays text, whatever it contains."""

import io
from collections.abc import Sequence
from typing import Any

from evenfeed.core.errors import printable


def counted(count: int, noun: str) -> str:
    """As in "1 class" and "1,203 classes"."""
    ending = "" if count == 1 else "es" if noun.endswith(("s", "x", "tch")) else "s"
    return f"{count:,} {noun}{ending}"


def some(names: Sequence[object], most: int) -> str:
    """The first names, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(printable, names[:most])) + more


def percent(share: float) -> str:
    """With enough digits to tell rare classes apart."""
    return f"{share:.{1 if share >= 0.01 or share == 0 else 2 if share >= 0.001 else 3}%}"


def ratio(value: float) -> str:
    return f"{value:,.{0 if value >= 10 else 1}f}:1"


def table(cells: Sequence[Sequence[str]], name_width: int = 26) -> str:
    """The headings and then the rows. Long names are folded, and no figure is cut off."""
    from rich.console import Console
    from rich.table import Column, Table

    (first, *headings), *rows = cells
    names = Column(first, overflow="fold", max_width=name_width)
    numbers = (Column(heading, justify="right") for heading in headings)
    laid_out, text = Table(names, *numbers, box=None, pad_edge=False), io.StringIO()
    for row in rows:
        laid_out.add_row(*row)
    plain: Any = {"markup": False, "emoji": False, "color_system": None, "force_jupyter": False}
    Console(file=text, width=10_000, **plain).print(laid_out)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def ends(count: int, most: int = 20) -> list[int | None]:
    """The rows to show of a long table: its two ends, with None for those in between."""
    if count <= most + 1:
        return list(range(count))
    return [*range(most // 2), None, *range(count - most // 2, count)]
