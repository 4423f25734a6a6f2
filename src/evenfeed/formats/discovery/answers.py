"""The three answers that discovery gives. A `reason` is written for the user, with its remedy."""

from dataclasses import dataclass

from evenfeed.core.errors import DataError
from evenfeed.formats.discovery.evidence import Source


@dataclass(frozen=True)
class Found:
    """Exactly one source fits. If it is one of several splits in a source, that is `whole`."""

    format: str
    source: Source
    whole: Source | None = None


@dataclass(frozen=True)
class Ambiguous:
    """Several sources fit equally well. They are different splits, or in different formats."""

    reason: str
    candidates: tuple[Found, ...]


@dataclass(frozen=True)
class Absent:
    """No source fits. If only the wanted split is missing, `splits` names those that are there."""

    reason: str
    splits: tuple[str, ...] = ()


Answer = Found | Ambiguous | Absent


def require_found(answer: Answer) -> Found:
    """Raises the reason of any other answer as a `DataError`."""
    if not isinstance(answer, Found):
        raise DataError(answer.reason)
    return answer
