"""From a model's detections to COCO result dicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.box_formats import BOX_FORMATS, to_corners
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.recipes.pipeline import Pipeline
from evenfeed.targets.original import to_original

_BATCH_KEYS = ("index", "valid", "image_info", "flipped")


def coco_results(
    contents: Contents,
    pipeline: Pipeline,
    batch: Mapping[str, Any],
    detections: tuple[Any, Any, Any],
    box_format: str | None,
) -> list[dict[str, Any]]:
    """`Loader.to_coco` describes the arguments. `detections` is its boxes, scores and classes."""
    if isinstance(batch, Mapping) and "matrix" in batch and "image_info" not in batch:
        raise ArgumentError(
            "The ops of this batch turn, warp or mix its images, so its boxes need not lie in its "
            "own images. Score the batches of a recipe with mode='eval'."
        )
    if not isinstance(batch, Mapping) or any(key not in batch for key in _BATCH_KEYS):
        raise ArgumentError(
            f"batch must be one that this loader gave, with the keys {_BATCH_KEYS}."
        )
    items, valid, info, flipped = (to_numpy(_own_rows(batch[key])) for key in _BATCH_KEYS)
    named = zip(("boxes", "scores", "classes"), detections, strict=True)
    per_image = [_per_image(name, value, len(items)) for name, value in named]
    if (class_of_label := pipeline.class_of_label) is None:
        raise ArgumentError(
            "to_coco needs a detection recipe, which says how classes are numbered."
        )
    box_format = pipeline.box_format if box_format is None else box_format
    checks.choice("box_format", box_format, BOX_FORMATS)
    label_of = {class_id: label for label, class_id in enumerate(class_of_label.tolist())}
    ids, results = contents.written_ids, []
    for row in np.flatnonzero(valid).tolist():
        row_boxes, row_scores, row_classes = _detections(row, *(each[row] for each in per_image))
        labels = np.array([label_of.get(each, -1) for each in row_classes.tolist()], np.int64)
        if (labels < 0).any():
            raise ArgumentError(
                f"classes[{row}] holds {row_classes[labels < 0][0]}, which this recipe never "
                "writes. Number the classes as its class_ids does, and mark padding with -1."
            )
        row_boxes = np.stack(to_corners(row_boxes.T, box_format), axis=1)
        corners = to_original(row_boxes, info[row], flipped[row], box_format="yxyx").tolist()
        image_id = ids.item(int(items[row]))
        results += [
            {
                "image_id": str(image_id) if contents.quoted_ids else image_id,
                "category_id": str(class_id) if contents.quoted_class_ids else class_id,
                "bbox": [x0, y0, x1 - x0, y1 - y0],
                "score": score,
            }
            for (y0, x0, y1, x1), score, class_id in zip(
                corners, row_scores.tolist(), contents.class_ids[labels].tolist(), strict=True
            )
        ]
    return results


def _own_rows(value: Any) -> Any:
    """Of a JAX array that is divided over several processes, the rows that this one has."""
    if getattr(value, "is_fully_addressable", True):
        return value
    parts = {shard.index[0].start or 0: shard.data for shard in value.addressable_shards}
    return np.concatenate([parts[start] for start in sorted(parts)])


def _per_image(name: str, value: Any, rows: int) -> list[NDArray[Any]]:
    entries = checks.sequence(name, _own_rows(value), "an array or list with an entry per image")
    if len(entries) != rows:
        raise ArgumentError(f"{name} has {len(entries)} entries, but the batch has {rows} images.")
    return [to_numpy(entry).astype(np.float64) for entry in entries]


def _detections(
    row: int, boxes: NDArray[Any], scores: NDArray[Any], classes: NDArray[Any]
) -> tuple[NDArray[np.float64], NDArray[np.float64], NDArray[np.int64]]:
    """One image's detections, without its padding."""
    boxes = boxes if boxes.size else boxes.reshape(0, 4)
    if scores.ndim != 1 or boxes.shape != (len(scores), 4) or classes.shape != scores.shape:
        raise ArgumentError(
            f"Image {row} needs boxes [n, 4], scores [n] and classes [n], got "
            f"{list(boxes.shape)}, {list(scores.shape)} and {list(classes.shape)}."
        )
    if not ((classes == np.floor(classes)) & (classes < 2**53)).all():
        raise ArgumentError(f"classes[{row}] must be whole numbers. Are they the scores?")
    real = classes >= 0
    return boxes[real], scores[real], classes[real].astype(np.int64)
