"""A contact sheet of a batch, drawn from the batch alone: what the model would learn."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from evenfeed.display.drawing import INK, Box, Mask, Scene, draw_scene
from evenfeed.images.bands import displayable
from evenfeed.render.pixels import MEAN, STD
from evenfeed.targets.decoding import decode_boxes

Batch = Mapping[str, Any]

_COLUMNS = 4
_GAP = 8
_LINE = 20
_MIN_WIDTH = 660


def draw_batch(batch: Batch, classes: Sequence[str], caption: str, side: int) -> Image.Image:
    """Each row of the batch as a tile whose longer side is `side`, above the caption's lines.

    The batch is any built-in recipe's in train mode: NumPy, with the default dtype, layout and
    class ids, and `flat=True` if it has anchors.
    """
    read = next(reader for key, reader in _READERS.items() if key in batch)
    tiles = [
        draw_scene(read(batch, row, classes), classes, side) for row in range(len(batch["index"]))
    ]
    width, height = (max(tile.size[axis] for tile in tiles) + _GAP for axis in (0, 1))
    columns = min(len(tiles), _COLUMNS)
    bottom = math.ceil(len(tiles) / columns) * height + _GAP
    size = max(columns * width + _GAP, _MIN_WIDTH), bottom + _LINE * len(caption.splitlines()) + 4
    sheet = Image.new("RGB", size, INK)
    for number, tile in enumerate(tiles):
        sheet.paste(tile, (_GAP + number % columns * width, _GAP + number // columns * height))
    font = ImageFont.load_default(14)
    ImageDraw.Draw(sheet).text((_GAP, bottom), caption, (220, 222, 230), font)
    return sheet


def _scene(image: NDArray[Any], *, is_normalised: bool = True, **parts: Any) -> Scene:
    """`image` is [height, width, bands]. Recipes normalise only photos by default."""
    levels = image * STD + MEAN if is_normalised and image.shape[2] == len(STD) else image
    is_scaled = abs(levels - 0.5).max() < 0.51
    pixels = np.rint(levels * 255).clip(0, 255).astype(np.uint8) if is_scaled else image
    return Scene(displayable(pixels), image.shape[:2], **parts)


def _xyxy(boxes: NDArray[Any]) -> list[Box]:
    return boxes[:, [1, 0, 3, 2]].tolist()


def _centres(anchors: NDArray[Any]) -> list[list[float]]:
    return ((anchors[:, 1::-1] + anchors[:, :1:-1]) / 2).tolist()


def _with_masks(
    image: NDArray[Any], labels: NDArray[Any], boxes: list[Box], masks: Any, **parts: Any
) -> Scene:
    """`masks` cover the whole image. Labels of -1 are padding."""
    objects = [each for each in zip(labels.tolist(), boxes, strict=True) if each[0] >= 0]
    whole = 0, 0, image.shape[1], image.shape[0]
    drawn = [Mask(mask, whole, label) for mask, (label, _) in zip(masks, objects, strict=False)]
    return _scene(image, boxes=objects, masks=drawn, **parts)


def _retinanet(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    """One box per object, although each of its anchors decodes to it."""
    positive = batch["cls_targets"][row] >= 0
    labels, anchors = batch["cls_targets"][row][positive], batch["anchor_boxes"][positive]
    boxes = _xyxy(decode_boxes(batch["box_targets"][row][positive], anchors))
    objects: list[tuple[int, Box]] = []
    for label, box in zip(labels.tolist(), boxes, strict=True):
        if not any(label == seen and math.dist(box, where) < 0.1 for seen, where in objects):
            objects.append((label, box))
    return _scene(batch["image"][row], boxes=objects, dots=_centres(anchors))


def _shapemask(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    labels, slots = batch["mask_classes"][row].tolist(), batch["mask_is_valid"][row].nonzero()[0]
    pixels, boxes = batch["fine_mask_targets"][row], _xyxy(batch["mask_outer_boxes"][row])
    masks = [Mask(pixels[slot], boxes[slot], labels[slot]) for slot in slots]
    return _retinanet(batch, row, classes)._replace(masks=masks)


def _mask_rcnn(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    scene = _with_masks(
        batch["image"][row], batch["gt_classes"][row], _xyxy(batch["gt_boxes"][row]), ()
    )
    crops = batch["gt_masks"][row] if "gt_masks" in batch else ()
    return scene._replace(
        masks=[Mask(c, box, label) for c, (label, box) in zip(crops, scene.boxes, strict=False)],
        dots=_centres(batch["anchor_boxes"][batch["rpn_score_targets"][row] == 1]),
    )


def _detection(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    masks = batch["masks"][row] if "masks" in batch else ()
    boxes = _xyxy(batch["boxes"][row])
    scene = _with_masks(batch["image"][row], batch["classes"][row], boxes, masks)
    if "oriented_boxes" in batch:
        scene = _with_oriented_boxes(scene, batch["oriented_boxes"][row])
    return scene._replace(keypoints=batch["keypoints"][row] if "keypoints" in batch else None)


def _with_oriented_boxes(scene: Scene, boxes: NDArray[Any]) -> Scene:
    """They take the place of the scene's boxes."""
    outlines = []
    for (label, _), (x, y, width, height, angle) in zip(scene.boxes, boxes.tolist(), strict=False):
        arms = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2
        corners = complex(x, y) + (arms.real * width + 1j * arms.imag * height) * np.exp(1j * angle)
        outlines.append((label, np.stack([corners.real, corners.imag], axis=1)))
    return scene._replace(boxes=(), outlines=outlines)


def _segmentation(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    return _scene(batch["image"][row], label_map=batch["label_map"][row])


def _torchvision(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    image, target = batch["images"][row].transpose(1, 2, 0), batch["targets"][row]
    boxes, masks = target["boxes"].tolist(), target.get("masks", ())
    parts = {"is_normalised": False, "keypoints": target.get("keypoints")}
    return _with_masks(image, target["labels"] - 1, boxes, masks, **parts)


def _detr(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    """RT-DETR's batches have no `pixel_mask`, and are not normalised."""
    image, target = batch["pixel_values"][row].transpose(1, 2, 0), batch["labels"][row]
    own = image
    if "pixel_mask" in batch:
        is_real = batch["pixel_mask"][row]
        own = image[: is_real[:, 0].sum(), : is_real[0].sum()]
    boxes, masks = _from_shares(target["boxes"], own), target.get("masks", ())
    return _with_masks(
        image, target["class_labels"], boxes, masks, is_normalised="pixel_mask" in batch
    )


def _yolo(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    image, own = batch["img"][row].transpose(1, 2, 0) / 255, batch["batch_idx"] == row
    shares, (height, width, _) = batch["bboxes"][own], image.shape
    labels, boxes = batch["cls"][own, 0].astype(np.int64), _from_shares(shares[:, :4], image)
    numbers = range(1, len(labels) + 1) if "masks" in batch else ()
    masks = [(batch["masks"][row] == number).view(np.uint8) for number in numbers]
    scene = _with_masks(image, labels, boxes, masks, is_normalised=False)
    if shares.shape[1] == 5:
        return _with_oriented_boxes(scene, shares * (width, height, width, height, 1))
    if "keypoints" in batch:
        return scene._replace(keypoints=batch["keypoints"][own] * (width, height, 1))
    return scene


def _from_shares(boxes: NDArray[Any], image: NDArray[Any]) -> list[Box]:
    """From centres and sizes as fractions of the image."""
    centres, sides = np.hsplit(boxes * (image.shape[1::-1] * 2), 2)
    return np.hstack([centres - sides / 2, centres + sides / 2]).tolist()


def _classification(batch: Batch, row: int, classes: Sequence[str]) -> Scene:
    label = batch["label"][row]
    names = [classes[n] for n in (label.nonzero()[0] if label.ndim else [label]) if n >= 0]
    return _scene(batch["image"][row], title=", ".join(names) or "(no class)")


# A batch is drawn by the first entry whose key it has.
_READERS: dict[str, Callable[[Batch, int, Sequence[str]], Scene]] = {
    "mask_targets": _shapemask,
    "cls_targets": _retinanet,
    "rpn_score_targets": _mask_rcnn,
    "num_boxes": _detection,
    "targets": _torchvision,
    "pixel_values": _detr,
    "bboxes": _yolo,
    "label_map": _segmentation,
    "label": _classification,
}
