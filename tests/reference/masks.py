"""Sampling a whole mask, one whole array at a time."""

import numpy as np
from numpy import float32


def sample(mask, ys, xs):
    """Bilinear, along x and then y. A point outside the pixel centres gives 0."""
    values = mask.astype(float32)
    for axis, points in ((1, xs), (0, ys)):
        last, shape = mask.shape[axis] - 1, (-1,) + (1,) * (1 - axis)
        a = values.take(np.floor(points).astype(int).clip(0, last), axis)
        b = values.take(np.ceil(points).astype(int).clip(0, last), axis)
        is_inside = ((points >= 0) & (points <= last)).reshape(shape)
        values = (a + (b - a) * (points - np.floor(points)).reshape(shape)) * is_inside
    return values


def crop(mask, box, placement, side, compat):
    size, _, scale, offset = np.array(placement.image_info(), float32)
    points = []
    for axis in range(2):
        low, high = (box[axis::2] + offset[axis]) / scale[axis]
        if compat:
            low, high = np.array([low, high]) / size[axis] * (size[axis] - 1)
        spaced = np.linspace(low, high, side) if side > 1 else np.array([(low + high) / 2])
        points.append(spaced if compat else (spaced - 0.5).clip(0, size[axis] - 1))
    return sample(mask[:, ::-1] if placement.flip else mask, *points)
