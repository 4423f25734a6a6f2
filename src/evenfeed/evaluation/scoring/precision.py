"""Each class's average precision, as pycocotools computes it."""

from collections.abc import Callable
from dataclasses import replace
from types import FunctionType
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from evenfeed.data.contents import Contents
from evenfeed.evaluation.scoring.ids import image_ranks
from evenfeed.evaluation.scoring.regions import Regions, rows_by_key

COCO_MAX_DETECTIONS, LVIS_MAX_DETECTIONS = 100, 300
# pycocotools ignores an object, and a detection that matches none, whose area is out of range.
_IGNORED_AREA = -1


def _silent(method: Any) -> Callable[[Any], None]:
    """A copy that prints nothing. Redirecting stdout would swallow other threads' output too."""
    names = method.__globals__ | {"print": lambda *_, **__: None}
    return FunctionType(method.__code__, names, None, method.__defaults__, method.__closure__)


_create_index = _silent(COCO.createIndex)
_match = _silent(COCOeval.evaluate)
_accumulate = _silent(COCOeval.accumulate)


class _Evaluator(COCOeval):
    def evaluateImg(self, image: Any, label: Any, *limits: Any) -> Any:  # noqa: N802
        """As in Pascal VOC, any number of detections may match a difficult object.

        It becomes a crowd only here, after its overlaps were computed as those of one object.
        """
        for each in vars(self)["_gts"][image, label]:
            each["iscrowd"] |= each["area"] == _IGNORED_AREA
        return super().evaluateImg(image, label, *limits)


def enough_detections(contents: Contents) -> int:
    """The most objects that a limit must allow for: of an image in LVIS, else of its one class."""
    objects = contents.objects
    keys = objects.groups()
    if contents.checked_absent is None:
        keys = keys * len(contents.classes) + objects.labels
    return int(np.unique(keys, return_counts=True)[1].max())


def average_precisions(
    contents: Contents,
    truth: Regions,
    found: Regions,
    labels: NDArray[np.int64],
    scores: NDArray[np.float64],
    max_detections: int,
) -> NDArray[np.float64]:
    """[classes, 10] at the IoUs 0.5, 0.55, ... 0.95, with NaN for a class without objects.

    `labels` and `scores` are those of `found`. Each class is evaluated alone, on the images that
    have it or a detection of it, which gives the same figures without a table of images x classes.
    """
    truth = replace(truth, area=np.where(contents.objects.difficult, _IGNORED_AREA, truth.area))
    if contents.checked_absent is not None:
        found, labels = _by_lvis_rules(contents, found, labels, scores, max_detections)
    ranks, detections_of = image_ranks(contents), rows_by_key(labels)
    figures = np.full((len(contents.classes), 10), np.nan)
    for label, objects in rows_by_key(contents.objects.labels).items():
        detections = detections_of.get(label, objects[:0])
        images = np.union1d(ranks[truth.items[objects]], ranks[found.items[detections]]).tolist()
        evaluator: Any = _Evaluator(
            _as_coco(truth, objects, np.ones(len(objects)), ranks, images),
            _as_coco(found, detections, scores[detections], ranks, images),
            "bbox" if truth.masks is None else "segm",
        )
        settings = evaluator.params
        settings.areaRng, settings.areaRngLbl = settings.areaRng[:1], settings.areaRngLbl[:1]
        settings.maxDets = [max_detections]
        _match(evaluator)
        _accumulate(evaluator)
        precision = evaluator.eval["precision"][:, :, 0, 0, 0]
        if (precision >= 0).all():  # It is -1 for a class that has only ignored objects.
            figures[label] = precision.mean(axis=1)
    return figures


def _by_lvis_rules(
    contents: Contents,
    found: Regions,
    labels: NDArray[np.int64],
    scores: NDArray[np.float64],
    max_detections: int,
) -> tuple[Regions, NDArray[np.int64]]:
    """Only an image's best detections keep their labels, and only if those were checked there.

    Where a class is not annotated in full, a detection that matches nothing is ignored.
    """

    def are_in(items: NDArray[Any], classes: NDArray[Any]) -> NDArray[np.bool_]:
        count = len(contents.classes)
        return np.isin(found.items * count + labels, items.astype(np.int64) * count + classes)

    is_best, objects = np.zeros(len(labels), bool), contents.objects
    for rows in rows_by_key(found.items).values():
        is_best[rows[np.argsort(-scores[rows], kind="stable")[:max_detections]]] = True
    is_checked = are_in(*contents.checked_absent.nonzero()) | are_in(
        objects.groups(), objects.labels
    )
    area = np.where(are_in(*contents.not_exhaustive.nonzero()), _IGNORED_AREA, found.area)
    return replace(found, area=area), np.where(is_best & is_checked, labels, -1)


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
