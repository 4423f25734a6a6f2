"""What a reader repaired or dropped."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from evenfeed.core.errors import DataError, warn


@dataclass(frozen=True, slots=True)
class Problem:
    """One repair or loss. `kind` is a stable name to group by; `where` names the record."""

    kind: str
    file: str
    where: str
    message: str

    def __str__(self) -> str:
        return f"{self.file}: {self.where}: {self.message}"


class ProblemLog:
    """Collects the problems of one file."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []

    def add(self, kind: str, where: str, message: str) -> None:
        self.problems.append(Problem(kind, self.file, where, message))

    def add_many(self, kind: str, table: str, rows: Sequence[int], message: str) -> None:
        """One problem for a harmless habit, which a tool repeats in every record it writes."""
        if rows:
            where = ", ".join(f"{table}[{row}]" for row in rows[:3])
            self.add(kind, where + (f" and {len(rows) - 3:,} more" if rows[3:] else ""), message)


def announce(problems: Sequence[Problem], *, strict: bool) -> None:
    """Sum the problems up in one warning or, if `strict`, one error."""
    if not problems:
        return
    kinds = Counter(problem.kind for problem in problems)
    tally = ", ".join(f"{count:,} {kind}" for kind, count in kinds.most_common())
    summary = f"{problems[0]} All problems, by kind: {tally}."
    if strict:
        raise DataError(
            f"{summary} Correct the file, or load it without strict=True and read `.problems`."
        )
    warn(f"{summary} The dataset's `.problems` lists them.")
