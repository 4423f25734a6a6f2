"""Which items `evenfeed split` keeps in one part."""

import re
from collections.abc import Hashable

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.core.grouping import numbered
from evenfeed.display import wording
from evenfeed.evaluation.duplicates import Groups, copies_among, merged
from evenfeed.labels.labels import images_of
from evenfeed.report.subject import Subject


def checked_pattern(text: str | None) -> re.Pattern[str] | None:
    try:
        return None if text is None else re.compile(text)
    except (re.error, OverflowError, RecursionError) as error:
        raise ArgumentError(
            f"--group is no regular expression: {error}. Give one such as '^(.*)_frame'."
        ) from error


def group_items(
    subject: Subject, pattern: re.Pattern[str] | None, *, similar: bool
) -> tuple[Groups, int]:
    """As `copies_among`, but names in which `pattern` finds the same are joined too."""
    if similar and images_of(subject.labels) is None:
        raise ArgumentError(f"{subject.name} has only labels. Leave --similar out.")
    by_pattern = _by_pattern(subject, pattern) if pattern else None
    copies, not_hashed = copies_among(subject.labels, similar=similar)
    return copies if by_pattern is None else merged(by_pattern, copies), not_hashed


def _by_pattern(subject: Subject, pattern: re.Pattern[str]) -> Groups:
    """It is tried on a file's name, and then on its path. One with a slash skips the name."""
    names = _names(subject)

    def key(name: str) -> Hashable:
        own = name if "/" in pattern.pattern else name.rpartition("/")[2]
        match = pattern.search(own) or pattern.search(name)
        return match and (match.groups() or match[0] or None)

    keys = list(map(key, names))
    unmatched = [name for name, own in zip(names, keys, strict=True) if own is None]
    if len(unmatched) == len(names):
        raise ArgumentError(
            f"--group {pattern.pattern} matches no name, such as {names[0]}. Give a regular "
            "expression for the part that the names of a group have in common."
        )
    if unmatched:
        count = wording.counted(len(unmatched), "name")
        warn(f"--group does not match {count}, such as {unmatched[0]}. Those join no group by it.")
    return numbered(item if own is None else own for item, own in enumerate(keys))


def _names(subject: Subject) -> list[str]:
    """Image paths from the folder that holds them all, or else ids or keys."""
    data = subject.dataset
    if data is not None and None not in data.paths:
        return storage.common_folder([storage.split_query(str(p))[0] for p in data.paths])[1]
    keys = subject.labels.keys if data is None else data.ids
    if keys is None:
        raise ArgumentError(f"The items of {subject.name} have no names. Leave --group out.")
    return list(map(str, keys.tolist()))
