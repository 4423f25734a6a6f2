"""Rendering a plan's layers, slowly and in float64."""

import colorsys

import numpy as np
from scipy.ndimage import map_coordinates

LUMA = np.array([0.299, 0.587, 0.114])


def source_points(layer, size):
    """(x, y, 1) in the layer's image, under the centre of each output pixel."""
    centres = np.concatenate([np.indices(size)[::-1] + 0.5, np.ones((1, *size))])
    points = np.tensordot(np.linalg.inv(layer["matrix"]), centres, 1)
    return points / np.abs(points[2]).clip(1e-12)  # Behind the horizon, the 1 is -1.


def depth(layer, size):
    """How far each pixel's centre lies inside the layer, in its image's pixels."""
    points, (width, height) = source_points(layer, size), layer["size"]
    edges = [[1, 0, 0], [0, 1, 0], [-1, 0, width], [0, -1, height], *layer["edges"]]
    within = _inside(edges, points)
    return np.minimum(within, -_inside(layer["hole"], points)) if layer["hole"].any() else within


def _inside(edges, points):
    distances = [np.tensordot(e, points, 1) / np.hypot(*e[:2]) for e in edges if any(e[:2])]
    return np.min(distances, axis=0)


def sampled(image, layer, size):
    xs, ys, _ = source_points(layer, size) - 0.5
    ys, xs = ys.clip(0, image.shape[0] - 1), xs.clip(0, image.shape[1] - 1)
    channels = np.moveaxis(image, 2, 0).astype(float)
    return np.stack([map_coordinates(c, [ys, xs], order=1, mode="nearest") for c in channels], 2)


def turned(pixel, hue, saturation, value):
    h, s, v = colorsys.rgb_to_hsv(*pixel)
    return colorsys.hsv_to_rgb(
        (h + hue) % 1, min(s * (1 + saturation), 1), min(v * (1 + value), 255)
    )


def recolored(pixels, steps, image):
    """`pixels` are samples of `image`, whose mean grey is that of a grid of 32 x 32."""
    if not steps.any():
        return pixels
    rows, columns = ((2 * np.arange(32) + 1) * side // 64 for side in image.shape[:2])
    flat = np.concatenate(
        [image[rows][:, columns].reshape(-1, 3), pixels.reshape(-1, 3)], dtype=float
    )
    for gain, of_grey, of_mean, *changes, solarize, lift, bits, swap in steps:
        grey = flat @ LUMA
        flat = flat * (1 + gain) + (grey * of_grey + grey[:1024].mean() * of_mean)[:, None]
        flat = flat.clip(0, 255)
        if any(changes):
            flat = np.array([turned(pixel, *changes) for pixel in flat.tolist()])
        flat = np.where(np.rint(flat) >= 256 - solarize, 255 - flat, flat)
        flat = np.where(np.rint(flat) < 128, np.minimum(flat + lift, 255), flat)
        flat = np.rint(flat) // 2**bits * 2**bits if bits else flat
        flat = flat[:, ::-1] if swap else flat
    return flat[1024:].reshape(pixels.shape)


def rendered(images, layers, size, fill):
    """The image, and which of its pixels lie too near a border to say."""
    result, is_unsure = np.full((*size, len(fill)), fill, float), np.zeros(size, bool)
    for image, layer in zip(images, layers, strict=True):
        inside, pixels = depth(layer, size), sampled(image, layer, size)
        change = recolored(pixels, layer["color"], image) - fill
        result += layer["weight"] * change * (inside > 0)[..., None]
        is_unsure |= np.abs(inside) < 1e-5 * np.abs(np.linalg.inv(layer["matrix"])[:2, :2]).max()
    return result, is_unsure
