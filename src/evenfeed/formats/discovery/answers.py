"""The three answers that discovery gives, and choosing the wanted split among its sources.

A `reason` is written for the user, with its remedy.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.naming import split_words, words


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
PartsOf = Callable[[Found], Sequence[Found]]
"""Gives the splits that one source has within it, if any. That takes reading it."""


class ChoiceError(DataError):
    """There are annotations, and the user has yet to choose among them."""


def require_found(answer: Answer) -> Found:
    """Raises the reason of any other answer as a `DataError`."""
    if isinstance(answer, Found):
        return answer
    has_choice = isinstance(answer, Ambiguous) or len(answer.splits) > 1
    raise (ChoiceError if has_choice else DataError)(answer.reason)


def choose_split(
    candidates: Sequence[Found], root: str, split: str | None, parts_of: PartsOf | None = None
) -> Answer:
    """Takes at least one candidate, found under `root`. Without a `split`, all of them fit."""
    names = _distinct_names([each.source for each in candidates], root)
    best = _best_matches(names, split)
    is_lone_other = len(names) == 1 and split not in (None, names[0])
    if parts_of and is_lone_other and (parts := parts_of(candidates[0])):
        return choose_split(parts, root, split)
    if not best:
        remedy = "Leave split= out." if len(names) == 1 else "Choose one of those."
        listed = ", ".join(map(repr, names))
        return Absent(f"{root} has no split {split!r}, only {listed}. {remedy}", tuple(names))
    fitting = tuple(candidates[n] for n in best)
    if len(fitting) == 1:
        return fitting[0]
    if len(formats := sorted({repr(each.format) for each in fitting})) > 1:
        reason = (
            f"{root} has annotations in the formats {', '.join(formats)}. "
            "Choose one with format=, or give the annotations' own path."
        )
    else:
        which = "" if split is None else f" that fit {split!r}"
        listed = ", ".join(repr(names[n]) for n in best)
        reason = f"{root} has several splits{which}: {listed}. Choose one with split=."
    return Ambiguous(reason, fitting)


def _distinct_names(sources: Sequence[Source], root: str) -> list[str]:
    """The splits' own names if those differ, or else as much of their paths as tells them apart."""
    names = [source.split for source in sources]
    paths = [source.path.removeprefix(root).lstrip("/") for source in sources]
    stems = [path.removesuffix(storage.suffix_of(path)) for path in paths]
    fuller = [
        stem if name == "all" or {*words(name)} <= {*words(stem)} else f"{stem}/{name}"
        for stem, name in zip(stems, names, strict=True)
    ]
    return next((each for each in (names, fuller) if len(set(each)) == len(each)), paths)


def _best_matches(names: Sequence[str], split: str | None) -> list[int]:
    """The positions of the names that equal `split`, else have its words, else contain them."""
    every = list(range(len(names)))
    if split is None:
        return every
    wanted = words(split)
    best = (
        [n for n in every if names[n] == split]
        or [n for n in every if words(names[n]) == wanted]
        or [n for n in every if wanted and set(wanted) <= set(words(names[n]))]
    )
    # A word that every name has beside a split of its own is the project's, as in rapid_test_val.
    shared = set.intersection(*(named := list(map(split_words, names))))
    named = named if shared in named else [each - shared for each in named]
    # Neither is train_val the split val, nor train_all the whole dataset.
    is_other = len(best) == 1 and not named[best[0]] <= split_words(split)
    return [] if is_other and (split_words(split) or split == "all") else best
