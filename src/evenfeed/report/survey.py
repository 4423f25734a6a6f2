"""What `inspect` finds, as plain values: its JSON, and the source of its other views."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeVar

from evenfeed.core import storage
from evenfeed.core.checks import MAX_PIXELS
from evenfeed.core.errors import DataError, redacted
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import Culprit, Problem, culprit_of
from evenfeed.data.sample import source_of
from evenfeed.display import progress
from evenfeed.report.advice import Trial, code_for, cost_of, recommend, strategy_code, try_all
from evenfeed.report.subject import Subject
from evenfeed.report.tiling import advise_tiles
from evenfeed.sampling.ranks import cores_per_rank

T = TypeVar("T")
R = TypeVar("R")

_LARGE_TILE = 4096


def survey(subject: Subject, problems: Sequence[Problem]) -> dict[str, Any]:
    labels, trials = subject.labels, try_all(subject)
    advice, natural = recommend(subject, trials), trials["shuffle"]
    counts = zip(labels.instance_counts.tolist(), labels.item_counts.tolist(), strict=True)
    return {
        "source": subject.name,
        "format": subject.format,
        "items": len(labels),
        "objects": int(labels.instance_counts.sum()),
        "background_items": subject.background,
        "crowds": int(subject.dataset.objects.is_crowd.sum()) if subject.dataset else 0,
        "shares_of": "objects" if subject.lengths is None else "lengths",
        "ratio": natural.ratio,
        "imbalance": natural.forecast.imbalance,
        "classes": [
            {"name": name, "objects": objects, "items": items}
            for name, (objects, items) in zip(labels.classes, counts, strict=True)
        ],
        "unused_classes": subject.unused,
        "problems": map(record_of, problems),
        "strategies": [describe(trial, subject) for trial in trials.values()],
        "ops": [
            each._asdict() | {"ops": list(each.ops), "imbalance": _finite_or_none(each.imbalance)}
            for each in advice.ops_trials
        ],
        "tiles": advise_tiles(subject, balances=advice.trial is not natural or advice.weights_loss),
        "recommendation": {
            "strategy": advice.trial.name,
            "reason": advice.reason,
            "cost": cost_of(advice.trial, subject),
            "code": code_for(subject, advice.trial.name, advice.ops, advice.weights_loss),
            "ops": list(advice.ops),
        },
    }


def record_of(problem: Problem) -> dict[str, Any]:
    culprit = culprit_of(problem)
    return {
        "kind": problem.kind,
        "file": problem.file,
        "where": problem.where,
        "message": problem.message,
        "image": redacted(storage.split_query(culprit.image)[0]) or None,
        "class": culprit.class_name or None,
    }


def name_shortener(data: Dataset | None) -> Callable[[str], str]:
    """A function that gives an image's path from the folder that holds all of the dataset's."""
    names = map(contents_of(data).name, range(len(data))) if data else ()
    files = [storage.split_query(name)[0] for name in names if "/" in name]
    start = storage.common_folder(files)[0].rstrip("/") + "/" if files else ""
    return lambda name: storage.split_query(name)[0].removeprefix(start)


def describe(trial: Trial, subject: Subject) -> dict[str, Any]:
    first = trial.forecast
    return {
        "name": trial.name,
        "code": strategy_code(trial.name, subject),
        "epoch_size": trial.epoch_size,
        "ratio": trial.ratio,
        "imbalance": _finite_or_none(first.imbalance),
        "missed_classes": trial.missed,
        "ess": first.ess,
        "max_repeats": first.max_repeats,
        "unseen": first.unseen,
        "cost": cost_of(trial, subject),
        "share": first.share.tolist(),
    }


def _finite_or_none(value: float) -> float | None:
    return value if math.isfinite(value) else None


def check_images(data: Dataset) -> list[Problem]:
    """Decode every image and draw every mask. Each item that fails is one problem."""

    def check(item: int) -> Problem | None:
        source, kind = source_of(data[item]), "unreadable_image"
        culprit = Culprit(source.name)
        try:
            if math.prod(source.size()) > MAX_PIXELS:  # It can be used only in tiles.
                for tile in data.subset([item]).tiles(_LARGE_TILE, 0):
                    source_of(tile).picture()
                return None
            source.picture()
            kind = "unreadable_mask"
            if source.contents.label_maps:
                source.label_map()
            boxes = source.boxes().tolist()
            for number, label in enumerate(source.labels.tolist()):
                culprit = Culprit(source.name, data.classes[label], boxes[number])
                source.patches([number])
        except DataError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                message = (
                    "no such file. If the images are in another folder, name it with --images."
                )
                return Problem("missing_image", source.name, f"item {item}", message, culprit)
            return Problem(kind, source.name, f"item {item}", str(error), culprit)
        return None

    return list(filter(None, read_each(check, range(len(data)), data, "Decoding the images")))


def read_each(
    function: Callable[[T], R], jobs: Sequence[T], data: Dataset, doing: str
) -> Iterator[R]:
    """`map` on threads and with a progress bar, for work that reads the dataset's images."""
    is_remote = contents_of(data).images.is_remote
    results = storage.each(function, jobs, is_remote=is_remote, local_threads=cores_per_rank(1))
    return progress.track(results, len(jobs), doing)
