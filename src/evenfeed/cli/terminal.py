"""Results go to standard output. Progress goes to standard error, if that is a terminal."""

import json
import textwrap
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from rich.console import Console
from rich.table import Table
from rich.text import Text

from evenfeed.core.errors import printable, redacted
from evenfeed.display.wording import ends

Row = list[str | Text]

_WIDEST = 100
_TABLE_WIDTH = 80
_NAME_WIDTH = 26
_MAX_CLASSES = 14
_EIGHTHS = " ▏▎▍▌▋▊▉"


def _console() -> Console:
    """It reads no markup, so a class named [red] or :cat: stays as it is."""
    plain = Console(markup=False, highlight=False, emoji=False)
    plain.width = min(plain.width, _WIDEST)
    return plain


def print_json(result: dict[str, Any]) -> None:
    """A value that is an iterator is written as a list, an entry a line, and is never held."""
    for n, (key, value) in enumerate(result.items()):
        print(f'{"," if n else "{"}\n  "{key}": ', end="")
        if isinstance(value, Iterator):
            print("[", end="")
            for m, entry in enumerate(value):
                print(f"{',' * (m > 0)}\n    {redacted(json.dumps(entry))}", end="")
            print("\n  ]", end="")
        else:
            text = json.dumps(value, indent=2, allow_nan=False)
            print(redacted(text).replace("\n", "\n  "), end="")
    print("\n}")


def say(*paragraphs: str, style: str | None = None) -> None:
    """Lines break only at spaces, so that a long path stays whole."""
    out = _console()
    for paragraph in paragraphs:
        indent = paragraph[: len(paragraph) - len(paragraph.lstrip(" "))]
        lines = textwrap.fill(
            printable(paragraph),
            out.width,
            subsequent_indent=indent,
            break_long_words=False,
            break_on_hyphens=False,
        )
        out.print(lines, style=style, soft_wrap=True)


def print_code(code: str) -> None:
    """Neither indented nor wrapped, so that it can be pasted."""
    _console().print(f"\n{code}", style="cyan", soft_wrap=True)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[str | Text]]) -> None:
    """Names come first. The heading "" is for `bar`s, which a narrow terminal does without."""
    out = _console()
    kept = [n for n, heading in enumerate(headings) if heading or out.width >= _TABLE_WIDTH]
    out.width = max(out.width, _TABLE_WIDTH)  # A narrower table would cut off figures.
    table = Table(box=None, header_style="bold", pad_edge=False, collapse_padding=True)
    table.add_column(headings[0], overflow="fold", max_width=_NAME_WIDTH)
    for heading in (headings[n] for n in kept[1:]):
        table.add_column(f" {heading}", justify="right" if heading else "left", no_wrap=True)
    for row in rows:
        cells = (row[n] for n in kept if n < len(row))
        table.add_row(*(printable(cell) if isinstance(cell, str) else cell for cell in cells))
    out.print("", table, "")


def class_rows(ranking: Sequence[int], row: Callable[[int], Row]) -> list[Row]:
    """The rows of the commonest and the rarest labels, and one for those in between."""
    between: Row = [f"({len(ranking) - _MAX_CLASSES:,} more)"]
    return [between if n is None else row(ranking[n]) for n in ends(len(ranking), _MAX_CLASSES)]


def bar(length: float, width: int, style: str = "cyan") -> Text:
    """`length` is from 0 to 1. Any above 0 shows."""
    whole, part = divmod(max(round(length * width * 8), length > 0), 8)
    is_unicode = _console().encoding.startswith("utf")
    cells = "█" * whole + _EIGHTHS[part] if is_unicode else "#" * (whole + (part > 0))
    return Text(cells.rstrip().ljust(width), style)
