"""The image steps, one whole array at a time."""

import numpy as np
from numpy import float32

MEAN = np.array([0.485, 0.456, 0.406], float32)
STD = np.array([0.229, 0.224, 0.225], float32)


def image_info(original, output, draw):
    original, output = float32(original), float32(output)
    room = output if draw.scale is None else np.rint(float32(draw.scale) * output)
    resized = np.maximum(np.rint(original * (room / original).min()), 1)
    offset = np.floor(np.maximum(resized - output, 0) * float32(draw.offset))
    return np.stack([original, output, resized / original, offset])


def stretch(image, length, axis):
    size = image.shape[axis]
    centres = (np.arange(length, dtype=float32) + 0.5) * (float32(size) / float32(length)) - 0.5
    a = image.take(np.floor(centres).astype(int).clip(0, size - 1), axis)
    b = image.take(np.ceil(centres).astype(int).clip(0, size - 1), axis)
    return a + (b - a) * (centres - np.floor(centres)).reshape((-1,) + (1,) * (2 - axis))


def placed_image(image, placement, canvas, normalise=True):
    image = image.astype(float32)
    if normalise:
        image = (image * float32(1 / 255) - MEAN) / STD
    if placement.flip:
        image = image[:, ::-1]
    image = stretch(stretch(image, placement.resized[1], 1), placement.resized[0], 0)
    (top, left), (height, width) = placement.offset, placement.canvas
    image = image[top : top + height, left : left + width]
    return np.pad(image, [(0, canvas[0] - image.shape[0]), (0, canvas[1] - image.shape[1]), (0, 0)])


def placed_boxes(boxes_xyxy, placement, compat):
    original, output, resized, offset = (
        np.array(pair * 2, float32)
        for pair in (placement.original, placement.canvas, placement.resized, placement.offset)
    )
    fractions = (boxes_xyxy[:, [1, 0, 3, 2]] / original).astype(float32)
    if placement.flip:
        fractions[:, [1, 3]] = 1 - fractions[:, [3, 1]]
    limit = output - 1 if compat else np.minimum(resized - offset, output)
    return (fractions * original * (resized / original) - offset).clip(0, limit)
