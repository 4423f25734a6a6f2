"""Datasets whose pixels show their annotations, so that a batch can be checked by its own image."""

import numpy as np

import evenfeed as ef

# A nose, a left eye and a right eye. Point k is a dot that is bright only in channel k.
FLIP_ORDER = (0, 2, 1)
COLOURS = np.array([(255, 0, 0), (0, 255, 0), (0, 0, 255), (255, 255, 0)], np.uint8)


def faces(count=6, flip_order=FLIP_ORDER):
    """Each face looks at the viewer, so its left eye lies to the right, above the nose."""
    rng, images, boxes, keypoints = np.random.default_rng(0), [], [], []
    for _ in range(count):
        height, width = rng.integers(90, 130, 2)
        centre = rng.uniform(0.4, 0.6, 2) * (width, height)
        points = centre + np.array([(0, 16), (18, -12), (-18, -12)])
        y, x = np.indices((height, width)) + 0.5
        dots = np.hypot(x[..., None] - points[:, 0], y[..., None] - points[:, 1]) < 9
        images.append(dots.astype(np.uint8) * 255)
        boxes.append([[*centre - 28, *centre + 28]]), keypoints.append(points[None])
    return ef.Dataset.from_arrays(
        images, labels=[[0]] * count, boxes=boxes, keypoints=keypoints, flip_order=flip_order
    )


def region_maps(count=7):
    """Blocks of four classes, of which the last is rare, and of void."""
    rng, maps = np.random.default_rng(0), []
    for _ in range(count):
        blocks = rng.choice([-1, 0, 1, 2, 3], (3, 4), p=[0.1, 0.5, 0.2, 0.15, 0.05])
        maps.append(np.kron(blocks, np.ones(rng.integers(15, 35, 2), int)))
    return maps


def regions(count=7):
    """A class has its colour, and void is black."""
    maps = region_maps(count)
    images = [np.vstack([COLOURS, np.zeros((1, 3), np.uint8)])[each] for each in maps]
    return ef.Dataset.from_arrays(images, label_maps=maps, classes=list("rgby"))


def corners(x, y, width, height, radians):
    """[4, 2] of an oriented box, clockwise on the screen."""
    turned = (np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j]) / 2).view(float).reshape(4, 2)
    points = (turned * (width, height)) @ [1, 1j] * np.exp(1j * radians) + complex(x, y)
    return points.view(float).reshape(4, 2)
