"""Each class's average precision, as pycocotools computes it."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evenfeed.data.contents import Contents
from evenfeed.evaluation.scoring.ids import image_ranks
from evenfeed.evaluation.scoring.regions import Regions, rows_by_key

_COCO_MOST_PER_CLASS = 100
LVIS_MOST_PER_IMAGE = 300


def _silent(method: Any) -> Callable[[Any], None]:
    """A copy that prints nothing. Redirecting stdout would swallow other threads' output too."""
    names = method.__globals__ | {"print": lambda *_, **__: None}
    return FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)


_create_index = _silent(COCO.createIndex)
_match = _silent(COCOeval.evaluate)
_accumulate = _silent(COCOeval.accumulate)


def average_precisions(
    contents: Contents,
    truth: Regions,
    found: Regions,
    labels: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> NDArray[np.float64]:
    """[classes, 10] at the IoUs 0.5, 0.55, ... 0.95, with NaN for a class without objects.

    `labels` and `scores` are those of `found`. Each class is evaluated alone, on the images that
    have it or a detection of it, which gives the same figures without a table of images x classes.
    """
    is_lvis = contents.checked_absent is not None
    if is_lvis:
        labels = np.where(_counts_for_lvis(contents, found.items, labels, scores), labels, -1)
    ranks, detections_of = image_ranks(contents), rows_by_key(labels)
    figures = np.full((len(contents.classes), 10), np.nan)
    for label, objects in rows_by_key(contents.objects.labels).items():
        detections = detections_of.get(label, objects[:0])
        images = np.union1d(ranks[truth.items[objects]], ranks[found.items[detections]]).tolist()
        evaluator: Any = COCOeval(
            _as_coco(truth, objects, np.ones(len(objects)), ranks, images),
            _as_coco(found, detections, scores[detections], ranks, images),
            "bbox" if truth.masks is None else "segm",
        )
        settings = evaluator.params
        settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], settings.areaRngLbl[:1]
        settings.maxDets = [LVIS_MOST_PER_IMAGE if is_lvis else _COCO_MOST_PER_CLASS]
        _match(evaluator)
        _accumulate(evaluator)
        precision = evaluator.eval["precision"][:, :, 0, 0, 0]
        if (precision >= 0).all():  # It is -1 for a class that has only crowds.
            figures[label] = precision.mean(axis=1)
    return figures


def _counts_for_lvis(
    contents: Contents,
    items: NDArray[np.int64],
    labels: NDArray[np.int64],
    scores: NDArray[np.float64],
) -> NDArray[np.bool_]:
    """Whether each detection is among its image's best, and of a class that was checked there."""
    is_best = np.zeros(len(items), bool)
    for rows in rows_by_key(items).values():
        is_best[rows[np.argsort(-scores[rows], kind="stable")[:LVIS_MOST_PER_IMAGE]]] = True
    count, objects = len(contents.classes), contents.objects
    absent_items, absent_labels = contents.checked_absent.nonzero()
    absent = absent_items.astype(np.int64) * count + absent_labels
    checked = np.concatenate([absent, objects.groups() * count + objects.labels])
    return is_best & np.isin(items * count + labels, checked)


def _as_coco(
    regions: Regions,
    rows: NDArray[np.int64],
    scores: NDArray[np.float64],
    ranks: NDArray[np.int64],
    images: list[int],
) -> Any:
    """These rows as one class. Their ids start at 1, because pycocotools takes 0 for no match."""
    columns = {
        "id": rows + 1,
        "image_id": ranks[regions.items[rows]],
        "category_id": np.ones_like(rows),
        "bbox": regions.boxes[rows],
        "area": regions.area[rows],
        "iscrowd": regions.is_crowd[rows].astype(int),
        "score": scores,
    }
    fields = {name: column.tolist() for name, column in columns.items()}
    if regions.masks is not None:
        fields["segmentation"] = [regions.masks[row] for row in rows.tolist()]
    records = zip(*fields.values(), strict=True)
    coco: Any = COCO()
    coco.dataset = {
        # The sizes are looked up but not used, since compressed runs have their own.
        "images": [{"id": rank, "height": 0, "width": 0} for rank in images],
        "annotations": [dict(zip(fields, values, strict=True)) for values in records],
        "categories": [{"id": 1}],
    }
    _create_index(coco)
    return coco
