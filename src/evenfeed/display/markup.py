"""HTML for notebooks. Users' text stays text, whatever it contains."""

import html
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import printable
from evenfeed.display.wording import ends, some


class Bar(NamedTuple):
    """A cell of a table. `length` is from 0 to 1."""

    length: float


def html_text(value: object) -> str:
    """Notebooks would read what lies between two dollar signs in one element as a formula."""
    return html.escape(printable(value)).replace("$", "<span>$</span>")


def html_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def line(tag: str, cells: Sequence[object]) -> str:
        return "".join(
            f'<{tag} style="text-align:{"right" if column else "left"}">{_html_cell(cell)}</{tag}>'
            for column, cell in enumerate(cells)
        )

    body = "".join(f"<tr>{line('td', row)}</tr>" for row in rows)
    return f"<table><thead><tr>{line('th', headings)}</tr></thead><tbody>{body}</tbody></table>"


def html_paragraphs(*texts: str) -> str:
    return "".join(f"<p>{html_text(text)}</p>" for text in texts if text)


def html_heading(value: object) -> str:
    """From a repr in angle brackets."""
    return f"<p><b>{html_text(repr(value)[1:-1])}</b></p>"


def html_classes(
    classes: Sequence[object],
    objects: NDArray[np.int64],
    items: NDArray[np.int64],
    unit: str = "objects",
) -> str:
    """The most and the least frequent classes, given each one's objects and items."""
    order = np.argsort(-objects, kind="stable")
    used, unused = order[objects[order] > 0], order[objects[order] == 0]
    shown = ends(len(used))

    def row(rank: int | None) -> list[object]:
        if rank is None:
            return [f"({len(used) - len(shown) + 1:,} more)", "", "", ""]
        label = used[rank]
        bar = Bar(objects[label] / objects[used[0]])
        return [classes[label], f"{objects[label]:,}", f"{items[label]:,}", bar]

    names = some([classes[label] for label in unused], 10)
    table = html_table(["class", unit, "items", ""], map(row, shown))
    return table + html_paragraphs(names and f"Unused: {names}.")


def _html_cell(cell: object) -> str:
    if not isinstance(cell, Bar):
        return html_text(cell)
    filled = f"width:{cell.length:.1%};min-width:1px;height:.8em;background:#1b9aaa"
    return f'<div style="width:9em"><div style="{filled}"></div></div>'
