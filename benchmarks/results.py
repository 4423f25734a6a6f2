"""Ratios, and their targets."""

import math
import statistics
from dataclasses import dataclass

from rich.console import Console
from rich.table import Table

console = Console(markup=False, highlight=False, width=100)


@dataclass(frozen=True)
class Ratio:
    """`rounds` has one ratio per round, each between measurements made side by side."""

    name: str
    rounds: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def median(self):
        return statistics.median(self.rounds)

    @property
    def is_met(self):
        return (self.at_least or -math.inf) <= self.median <= (self.at_most or math.inf)

    @property
    def verdict(self):
        """The target and whether it is met; blank for a ratio that only informs."""
        if not (self.at_least or self.at_most):
            return "", ""
        target = f">= {self.at_least}" if self.at_least else f"<= {self.at_most}"
        return target, "met" if self.is_met else "MISSED"


def divide(numerators, denominators):
    return [a / b for a, b in zip(numerators, denominators, strict=True)]


def print_table(title, columns, rows):
    table = Table(*columns, title=title, title_justify="left", box=None)
    for row in rows:
        table.add_row(*map(str, row))
    console.print(table, "")


def print_ratios(ratios):
    rows = [
        (
            ratio.name,
            f"{ratio.median:.2f}",
            f"{min(ratio.rounds):.2f} to {max(ratio.rounds):.2f}",
            *ratio.verdict,
        )
        for ratio in ratios
    ]
    print_table("Ratios", ("", "median", "range", "target", ""), rows)
