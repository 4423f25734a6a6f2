"""A batch's plan while ops edit it. It holds a few numbers for each row, and no pixels.

Pairs and points are (y, x). Pixel edges lie at whole numbers.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.keys import Purpose
from evenfeed.core.table import Table
from evenfeed.data.source import Source
from evenfeed.images.decoding import Size
from evenfeed.pipeline.draws import uniforms


@dataclass(eq=False)
class Layers(Table):
    """The images that show in each row. A row's first layer is its own image."""

    source: NDArray[np.int64]
    """The image's place in `Draft.sources`."""
    size: NDArray[np.int64]
    """[n, 2], the image's (height, width)."""
    matrix: NDArray[np.float64]
    """[n, 3, 3], from (y, x, 1) in the image to the same on the row's canvas."""
    window: NDArray[np.float64]
    """[n, 4] of (y0, x0, y1, x1): the part of the image that is used."""
    weight: NDArray[np.float64]
    """The layer's share of the pixels that it covers."""
    most_scale: NDArray[np.float64]
    """The most that the ops enlarge the image by, whatever they draw. It decides the decoder's
    reduction, which is therefore the same at each use of an item, and can be cached."""


class Draft:
    """Each row starts as its own image, on a canvas of that size.

    Attributes:
        keys: uint64 [rows], from which all of a row's draws come.
        canvas: int64 [rows, 2].
        color: [rows, 3] of factors for brightness, contrast and saturation, or None.
        limit: The size of the batch's images, if they have one. What lies beyond it has no room.
    """

    def __init__(
        self,
        sources: Sequence[Source],
        sizes: NDArray[np.int64],
        keys: NDArray[np.uint64],
        limit: Size | None = None,
    ) -> None:
        self.sources, self.keys, self.canvas, self.limit = list(sources), keys, sizes, limit
        self.color: NDArray[np.float64] | None = None
        rows = len(keys)
        offsets, window, (weight, most_scale) = (
            np.arange(rows + 1),
            np.zeros((rows, 4)),
            np.ones((2, rows)),
        )
        window[:, 2:] = sizes
        self.layers = Layers(
            offsets, offsets[:-1], sizes, scaling(rows), window, weight, most_scale
        )

    def draws(self, purpose: Purpose, count: int) -> NDArray[np.float64]:
        """[rows, count] from [0, 1). Each purpose has its own, so ops do not affect each other."""
        return uniforms(self.keys, purpose, count)

    def move(
        self,
        matrices: NDArray[np.float64],
        canvas: ArrayLike | None = None,
        most_scale: NDArray[np.float64] | None = None,
    ) -> None:
        """Map each row's canvas by its matrix of [rows, 3, 3], onto a new `canvas` if one is given.

        `most_scale` [rows] bounds how much any draw of the op could have enlarged the row.
        """
        layers = self.layers
        rows = slice(None) if len(layers.weight) == len(self.keys) else layers.groups()
        layers.matrix = matrices[rows] @ layers.matrix
        if most_scale is not None:
            layers.most_scale = layers.most_scale * most_scale[rows]
        if canvas is not None:
            self.canvas = np.empty((len(self.keys), 2), np.int64)
            self.canvas[:] = canvas


def scaling(rows: int, scale: ArrayLike = 1, shift: ArrayLike = 0) -> NDArray[np.float64]:
    """[rows, 3, 3] matrices that multiply a point by `scale` and then add `shift`."""
    entries = np.zeros((rows, 9))
    entries[:, 0:5:4], entries[:, 2:6:3], entries[:, 8] = scale, shift, 1
    return entries.reshape(rows, 3, 3)


class Op(ABC):
    """A step that changes only numbers. It is immutable and picklable."""

    @abstractmethod
    def edit(self, draft: Draft) -> None:
        """Change all rows at once. A row's result must not depend on which others are there."""


class SourceOp(ABC):
    """A step that needs pixels. It runs on a worker, before the ops that edit the draft."""

    @abstractmethod
    def apply(self, source: Source, key: int) -> Source:
        """A new source, or the same one unchanged. `key` is the row's."""
