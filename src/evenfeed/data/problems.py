"""What a reader repaired or dropped."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, NamedTuple

from evenfeed.core.errors import DataError, printable, redacted, warn

# These tell of something that may surprise, but that is read as documented. `strict` allows them.
_NOTICES = {"numbered_classes", "not_a_class", "single_items", "unread_field"}
_NOTICES |= {"image_labels", "stray_pixels", "similar_classes"}


class Culprit(NamedTuple):
    """What a problem is about, as far as that is known. It is by name, so it survives `subset`.

    Attributes:
        box: (x0, y0, x1, y1) as it was read, in pixels or else in fractions of the image.
    """

    image: str = ""
    class_name: str = ""
    box: Sequence[float] | None = None
    in_pixels: bool = True


class Suspect(NamedTuple):
    """A `Culprit` by its item and its class's key, while a reader does not yet know their names."""

    item: int
    key: Hashable = None
    box: Sequence[float] | None = None


@dataclass(frozen=True, slots=True)
class Problem:
    """One repair or loss. `kind` is a stable name to group by; `where` names the record."""

    kind: str
    file: str
    where: str
    message: str
    _culprit: Culprit = field(default=Culprit(), repr=False, compare=False)

    def __post_init__(self) -> None:
        for name in ("file", "where", "message"):
            if "://" in (text := getattr(self, name)):
                object.__setattr__(self, name, redacted(text))

    def __str__(self) -> str:
        return printable(f"{self.file}: {self.where}: {self.message}")


def culprit_of(problem: Problem) -> Culprit:
    return problem._culprit


class Place(NamedTuple):
    file: str
    where: str


class ProblemLog:
    """Collects the problems of one source. A place given as text is in `file`."""

    def __init__(self, file: str) -> None:
        self.file = file
        self.problems: list[Problem] = []
        self._suspects: list[Suspect | None] = []

    def add(
        self, kind: str, where: str | Place, message: str, suspect: Suspect | None = None
    ) -> None:
        place = Place(self.file, where) if isinstance(where, str) else where
        self.problems.append(Problem(kind, *place, message))
        self._suspects.append(suspect)

    def add_many(
        self,
        kind: str,
        table: str,
        rows: Sequence[int],
        message: str,
        suspect: Callable[[int], Suspect] | None = None,
    ) -> None:
        """One problem for a harmless habit, which a tool repeats in every record it writes."""
        if rows:
            where = ", ".join(f"{table}[{row}]" for row in rows[:3]) + _and_more(len(rows) - 3)
            self.add(kind, where, message, suspect(rows[0]) if suspect else None)

    def add_first(
        self, kind: str, first: Place, count: int, message: str, suspect: Suspect | None = None
    ) -> None:
        """The same, for a habit that runs through many files."""
        self.add(kind, Place(first.file, first.where + _and_more(count - 1)), message, suspect)

    def with_culprits(
        self,
        image_name: Callable[[int], str | None],
        class_names: Mapping[Any, str],
        *,
        in_pixels: bool = True,
    ) -> tuple[Problem, ...]:
        """The problems, with their suspects named. An item of -1 is no image.

        A key that is text and is not in `class_names` is itself the name.
        """
        name_of = cache(lambda item: (item >= 0 and image_name(item)) or "")
        for n, (problem, suspect) in enumerate(zip(self.problems, self._suspects, strict=True)):
            if suspect:
                item, key, box = suspect
                class_name = class_names.get(key, key if isinstance(key, str) else "")
                culprit = Culprit(name_of(int(item)), class_name, box, in_pixels)
                place = problem.file, problem.where
                self.problems[n] = Problem(problem.kind, *place, problem.message, culprit)
        return tuple(self.problems)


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
