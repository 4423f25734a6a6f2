"""The result of `evaluate`, and the table of one or several."""

import io
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import printable
from evenfeed.data.objects import ReadOnlyColumns
from evenfeed.display import markup, wording
from evenfeed.evaluation.scoring.support import TOO_FEW, Support

_MAX_CLASSES = 30
_NAME_WIDTH = 26
_UNLIMITED_WIDTH = 10_000


@dataclass(frozen=True, eq=False, repr=False)
class Scores(ReadOnlyColumns):
    """COCO's figures, from 0 to 1. It prints as a table, with the objects behind each figure.

    Attributes:
        ap: The mean over the IoUs 0.5, 0.55, ... 0.95, and over the classes that have objects.
        ap50: The same at an IoU of 0.5.
        classes: The dataset's class names, used or not.
        class_ap: float64 [classes], with NaN for a class without objects.
        class_ap50: The same at an IoU of 0.5.
        groups: The AP of the "rare", "middle" and "common" thirds of the classes, with NaN for a
            third without objects. It is empty without `train`.
    """

    ap: float
    ap50: float
    classes: tuple[str, ...]
    class_ap: NDArray[np.float64]
    class_ap50: NDArray[np.float64]
    groups: dict[str, float]
    _support: Support
    _notes: tuple[str, ...]

    def __repr__(self) -> str:
        return "\n".join([text_table([self]), *notes_of([self])])

    def _repr_html_(self) -> str:
        headings, *rows = _cells([self])
        return markup.html_table(headings, rows) + markup.html_paragraphs(*notes_of([self]))


def mean_of(figures: NDArray[np.float64]) -> float:
    """Of those that are not NaN; NaN if there are none."""
    known = figures[~np.isnan(figures)]
    return float(known.mean()) if len(known) else math.nan


def text_table(runs: Sequence[Scores]) -> str:
    """Scores on the same data, side by side. No figure is cut off, however many there are."""
    from rich.console import Console
    from rich.table import Column, Table

    headings, *rows = _cells(runs)
    names = Column(headings[0], overflow="fold", max_width=_NAME_WIDTH)
    numbers = (Column(heading, justify="right") for heading in headings[1:])
    table = Table(names, *numbers, box=None, pad_edge=False)
    for row in rows:
        table.add_row(*row)
    text = io.StringIO()
    plain: Any = {"markup": False, "emoji": False, "color_system": None, "force_jupyter": False}
    Console(file=text, width=_UNLIMITED_WIDTH, **plain).print(table)
    return "\n".join(map(str.rstrip, text.getvalue().splitlines()))


def notes_of(runs: Sequence[Scores]) -> Iterator[str]:
    """The sentences below the table."""
    support, classes = runs[0]._support, runs[0].classes
    if any(row[-1] == "*" for row in _cells(runs)):
        yield f"* Too few objects: {TOO_FEW}."
    if names := [classes[label] for label in np.flatnonzero(support.objects == 0)]:
        yield f"Left out for having no objects: {wording.some(names, 10)}."
    yield from dict.fromkeys(note for run in runs for note in run._notes)


def _cells(runs: Sequence[Scores]) -> list[list[str]]:
    """The headings, the means, and the classes from the commonest to the rarest."""
    support, classes = runs[0]._support, runs[0].classes
    counts = {"objects": support.objects}
    if support.train_objects is not None:
        counts = {"train": support.train_objects} | counts

    def row(name: str, third: str, labels: Any) -> list[str]:
        columns = [run.class_ap for run in runs] + [run.class_ap50 for run in runs]
        figures = [mean_of(column[labels]) for column in columns]
        return [
            name,
            *([third] if support.thirds else []),
            *(f"{own[labels].sum():,}" for own in counts.values()),
            *("-" if math.isnan(figure) else f"{figure:.3f}" for figure in figures),
            "*" if support.has_too_few(labels) else "",
        ]

    numbers = [f" #{n + 1}" for n in range(len(runs))] if len(runs) > 1 else [""]
    figures = [f"{figure}{number}" for figure in ("AP", "AP50") for number in numbers]
    cells = [["class", *(["third"] if support.thirds else []), *counts, *figures, ""]]
    for name, labels in support.means().items():
        size = wording.counted(len(labels), "class")
        cells.append(
            row(f"(all {size})", "", labels) if name == "all" else row(f"({size})", name, labels)
        )
    third_of = support.third_by_label()
    order = list(third_of)[::-1] or np.argsort(-support.objects, kind="stable").tolist()
    scored = [label for label in order if support.objects[label]]
    for rank in wording.ends(len(scored), _MAX_CLASSES):
        if rank is None:
            cells.append([f"({len(scored) - _MAX_CLASSES:,} more)"] + [""] * (len(cells[0]) - 1))
        else:
            label = scored[rank]
            cells.append(row(printable(classes[label]), third_of.get(label, ""), [label]))
    return cells
