"""What a reader repaired or dropped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

from evenfeed.core.errors import DataError, printable, warn

# These tell of something that may surprise, but that is read as documented. `strict` allows them.
_NOTICES = {"numbered_classes", "not_a_class", "single_items", "unread_field", "doubtful_void"}
_NOTICES |= {"image_labels", "corner_boxes", "stray_pixels", "similar_classes"}


@dataclass(frozen=True, slots=True)
class Problem:
    """One repair or loss. `kind` is a stable name to group by; `where` names the record."""

    kind: str
    file: str
    where: str
    message: str

    def __str__(self) -> str:
        return printable(f"{self.file}: {self.where}: {self.message}")


class Place(NamedTuple):
    file: str
    where: str


class ProblemLog:
    """Collects the problems of one source. A place given as text is in `file`."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []

    def add(self, kind: str, where: str | Place, message: str) -> None:
        place = Place(self.file, where) if isinstance(where, str) else where
        self.problems.append(Problem(kind, *place, message))

    def add_many(self, kind: str, table: str, rows: Sequence[int], message: str) -> None:
        """One problem for a harmless habit, which a tool repeats in every record it writes."""
        if rows:
            where = ", ".join(f"{table}[{row}]" for row in rows[:3])
            self.add(kind, where + _and_more(len(rows) - 3), message)

    def add_first(self, kind: str, first: Place, count: int, message: str) -> None:
        """The same, for a habit that runs through many files."""
        self.add(kind, Place(first.file, first.where + _and_more(count - 1)), message)


def _and_more(count: int) -> str:
    return f" and {count:,} more" if count > 0 else ""


def tally(problems: Sequence[Problem]) -> str:
    """As in "2 empty_box, 1 missing_size"."""
    kinds = Counter(problem.kind for problem in problems)
    return ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())


def faults_among(problems: Sequence[Problem]) -> list[Problem]:
    """Those that `strict` refuses."""
    return [problem for problem in problems if problem.kind not in _NOTICES]


def announce(problems: Sequence[Problem], *, strict: bool) -> None:
    """Sum the problems up in one warning or, if `strict`, one error."""
    if not problems:
        return
    refused = faults_among(problems) if strict else []
    summary = f"{(refused or problems)[0]} All problems, by kind: {tally(problems)}."
    if refused:
        raise DataError(
            f"{summary} Correct the file, or load it without strict=True and read `.problems`."
        )
    warn(f"{summary} The dataset's `.problems` lists them.")
