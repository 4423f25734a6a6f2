"""The page's lists of problems and duplicates: the first of each kind, with pictures."""

from collections.abc import Sequence
from typing import Any

from evenfeed.data.contents import Contents
from evenfeed.data.problems import MAX_SHOWN, Problem, by_kind, culprit_of
from evenfeed.report import thumbnails
from evenfeed.report.duplicates import grouped, short_names
from evenfeed.report.subject import Subject
from evenfeed.report.survey import Track, record_of

_MAX_PICTURES = 60
_MAX_PICTURED_GROUPS = 8
_MAX_COPIES = 4

Lists = dict[str, list[dict[str, Any]]]


def problem_lists(subject: Subject, problems: Sequence[Problem], track: Track) -> Lists:
    """The first of each kind, as in JSON. Some get a `picture`; the kinds take turns at that."""
    lists: Lists = {
        kind: [record_of(each) | {"culprit": culprit_of(each)} for each in own[:MAX_SHOWN]]
        for kind, own in by_kind(problems).items()
    }
    if subject.dataset is None:
        return lists
    places = [
        (turn, kind)
        for turn in range(MAX_SHOWN)
        for kind, group in lists.items()
        if turn < len(group) and group[turn]["image"]
        if kind not in ("missing_image", "unreadable_image")
    ][:_MAX_PICTURES]
    chosen = [lists[kind][turn]["culprit"] for turn, kind in places]
    pictures = thumbnails.culprit_pictures(subject.dataset, chosen, track)
    for (turn, kind), picture in zip(places, pictures, strict=True):
        lists[kind][turn]["picture"] = picture
    return lists


def duplicate_lists(
    subject: Subject, findings: list[dict[str, Any]], splits: Sequence[Contents], track: Track
) -> Lists:
    """The first groups of each kind get `pictures`: pairs of a short name and a data URL."""
    lists = grouped(dict(finding) for finding in findings)
    shown = [finding for group in lists.values() for finding in group[:_MAX_PICTURED_GROUPS]]
    if subject.dataset is None or not shown:
        return lists
    names = [name for finding in shown for name in finding["files"][:_MAX_COPIES]]
    urls = iter(thumbnails.copy_pictures(subject.dataset, splits, names, track))
    for finding in shown:
        pairs = [(name, next(urls)) for name in short_names(finding)[:_MAX_COPIES]]
        finding["pictures"] = [(name, url) for name, url in pairs if url]
    return lists
