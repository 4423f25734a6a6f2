"""The page's lists of problems and duplicates: the first of each kind, with pictures."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, TypeVar

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import MAX_SHOWN, Culprit, Problem, by_kind, culprit_of
from evenfeed.data.source import Source
from evenfeed.display.drawing import Scene, data_url, draw_scene
from evenfeed.images.bands import displayable
from evenfeed.report.crops import crop_around, reduction
from evenfeed.report.duplicates import grouped, short_names
from evenfeed.report.subject import Subject
from evenfeed.report.survey import read_each, record_of

_MAX_PICTURES = 60
_MAX_PICTURED_GROUPS = 8
_MAX_COPIES = 4
_SIDE = 320
_QUALITY = 65
# A faulty box may be a mere point, so its crop shows at least this much of the image's side.
_MIN_VIEW = 0.25

T = TypeVar("T")
Lists = dict[str, list[dict[str, Any]]]


def problem_lists(subject: Subject, problems: Sequence[Problem]) -> Lists:
    """The first of each kind, as in JSON. Some get a `picture`; the kinds take turns at that."""
    lists: Lists = {
        kind: [record_of(each) | {"culprit": culprit_of(each)} for each in own[:MAX_SHOWN]]
        for kind, own in by_kind(problems).items()
    }
    if subject.dataset is None:
        return lists
    pictured = [
        group[turn]
        for turn in range(MAX_SHOWN)
        for kind, group in lists.items()
        if turn < len(group) and group[turn]["image"]
        if kind not in ("missing_image", "unreadable_image")
    ][:_MAX_PICTURES]
    pictures = culprit_pictures(subject.dataset, [record["culprit"] for record in pictured])
    for record, picture in zip(pictured, pictures, strict=True):
        record["picture"] = picture
    return lists


def duplicate_lists(
    subject: Subject, findings: list[dict[str, Any]], splits: Sequence[Contents]
) -> Lists:
    """The first groups of each kind get `pictures`: pairs of a short name and a data URL."""
    lists = grouped(dict(finding) for finding in findings)
    shown = [finding for group in lists.values() for finding in group[:_MAX_PICTURED_GROUPS]]
    if subject.dataset is None or not shown:
        return lists
    jobs = [(name, True) for finding in shown for name in finding["files"][:_MAX_COPIES]]
    urls = iter(_draw_each(subject.dataset, splits, jobs, _whole))
    for finding in shown:
        pairs = [(name, next(urls)) for name in short_names(finding)[:_MAX_COPIES]]
        finding["pictures"] = [(name, url) for name, url in pairs if url]
    return lists


def culprit_pictures(data: Dataset, culprits: Sequence[Culprit]) -> list[str | None]:
    """A data URL for each: a crop if its box touches the image, and else the whole image."""

    def draw(source: Source, culprit: Culprit) -> str:
        height, width = source.size()
        if culprit.box is not None and np.isfinite(culprit.box).all():
            corners = np.sort(np.reshape(culprit.box, (2, 2)), axis=0)
            low, high = corners = corners * (1 if culprit.in_pixels else (width, height))
            if (high >= 0).all() and (low <= (width, height)).all():
                min_view = _MIN_VIEW * max(height, width)
                # The frame stands off the box, or that of a point could not be seen.
                box = corners.reshape(1, 4) + np.multiply(min_view / 30, [-1, -1, 1, 1])
                crop = crop_around(source, box, _SIDE, min_view=min_view)[0]
                return data_url(crop, _QUALITY)
        return _whole(source, shows_objects=False)

    names = [storage.split_query(culprit.image)[0] for culprit in culprits]
    return _draw_each(data, [], list(zip(names, culprits, strict=True)), draw)


def _draw_each(
    data: Dataset,
    splits: Sequence[Contents],
    jobs: Sequence[tuple[str, T]],
    draw: Callable[[Source, T], str],
) -> list[str | None]:
    """Each job starts with an image's name. One that cannot be read gives None."""
    wanted = {name for name, _ in jobs}
    places = {
        name: (contents, item)
        for contents in ([*splits, contents_of(data)] if jobs else [])
        for item in range(len(contents.ids))
        if (name := storage.split_query(contents.name(item))[0]) in wanted
    }

    def attempt(job: tuple[str, T]) -> str | None:
        with suppress(DataError):
            return draw(Source(*places[job[0]]), job[1]) if job[0] in places else None
        return None

    return list(read_each(attempt, jobs, data, "Drawing the findings"))


def _whole(source: Source, shows_objects: bool) -> str:
    pixels, size = source.picture(reduction(max(source.size()), _SIDE))
    scene = Scene(displayable(pixels), size)
    if shows_objects and source.contents.label_maps:
        scene = scene._replace(label_map=source.label_map())
    elif shows_objects:
        boxes = zip(source.labels.tolist(), source.boxes().tolist(), strict=True)
        scene = scene._replace(boxes=list(boxes))
    return data_url(draw_scene(scene, source.contents.classes, _SIDE), _QUALITY)
