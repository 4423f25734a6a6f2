"""The table of the images that show in each row."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.table import Table

COLOR_TERMS = 10
GAIN, GREY, MEAN, HUE, SATURATION, VALUE, SOLARIZE, LIFT, POSTERIZE, SWAP = range(COLOR_TERMS)
"""The terms of one step of colour. `render/color.py` says what they do."""


@dataclass(eq=False)
class Layers(Table):
    """Each row is a group, whose first layer is the row's own image."""

    image: NDArray[np.int64]
    """The image's number among the batch's `Sources`."""
    stage: NDArray[np.int64]
    """The number of the `Stage` that makes its pixels, or -1. Such a layer has no labels."""
    is_drawn: NDArray[np.bool_]
    """False once a stage has taken over its pixels. It then supplies only labels."""
    size: NDArray[np.int64]
    """[n, 2], the size of the image."""
    reduction: NDArray[np.int64]
    """The factor by which the image may shrink before it is sampled. It depends on no draw."""
    matrix: NDArray[np.float64]
    """[n, 3, 3], from (x, y, 1) in the image to the row's canvas."""
    weight: NDArray[np.float64]
    """The layer's share of the pixels that it covers."""
    edges: NDArray[np.float64]
    """[n, edges, 3], where earlier canvases have cut the image: what is left has
    edge @ (x, y, 1) >= 0. An edge of zeros cuts nothing."""
    color: NDArray[np.float64]
    """[n, steps, COLOR_TERMS], its changes of colour in order. A step of zeros changes nothing."""
    dropped: NDArray[np.object_]
    """The numbers of the image's objects that an op has dropped, or None."""
    hole: NDArray[np.float64]
    """[n, 0 or 4, 3], like `edges`. Nothing shows inside all four. Zeros are no hole."""
    stencil: NDArray[np.object_]
    """The numbers of the image's objects on whose masks alone the layer shows, or None."""
    hides: NDArray[np.int64]
    """How many layers directly before this one its stencil hides. Their boxes stay."""
