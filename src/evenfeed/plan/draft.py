"""A batch's plan while ops edit it. It holds a few numbers for each row, and no pixels."""

import copy
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.packed import offsets_from
from evenfeed.data.objects import ObjectTable
from evenfeed.data.source import Source
from evenfeed.data.sources import Sources
from evenfeed.plan.draws import uniforms
from evenfeed.plan.frame import Frame
from evenfeed.plan.layers import COLOR_TERMS, Layers
from evenfeed.plan.sampling import Sampling

_ROW_COLUMNS = ("keys", "canvas", "is_fitted", "original", "earlier")


class Stage(NamedTuple):
    """A canvas that is rendered for a function of its pixels. The result is a layer's image.

    Attributes:
        sampling: Given the format's `filters_below`, that of all rows which the op has chosen.
        row: Its own number among those.
        size: The canvas's (width, height).
        paint: Takes the picture, the `key`, and the row's own source.
    """

    sampling: Callable[[float], Sampling]
    row: int
    size: list[int]
    paint: Callable[[NDArray[Any], int, Source], NDArray[Any]]
    key: int


class Draft:
    """Each row starts as one image, on a canvas of that size.

    Attributes:
        keys: uint64 [rows], from which all of a row's draws come.
        canvas: int64 [rows, 2].
        is_fitted: bool [rows], whether an op has brought the images to the output's scale.
        original: int64 [rows, 2], the size of each row's own item.
        earlier: [rows, 3, 3], from that item to the row's first layer's image. They differ once an
            op has made a new image.
        frame: The output.
        sources: The images that the layers' numbers stand for.
        purpose: What sets the draws of the running op apart from those of the others.
        min_visible: The share of its area that an object needs to stay.
        min_masked: The same for an object that has a mask.
        min_side: The same for its shorter side, in the output's pixels.
    """

    purpose = 0
    min_visible = min_masked = min_side = 0.0

    def __init__(
        self,
        sources: Sources,
        images: NDArray[np.int64],
        sizes: NDArray[np.int64],
        keys: NDArray[np.uint64],
        frame: Frame,
    ) -> None:
        rows, self.frame, self.sources = len(keys), frame, sources
        self.keys, self.canvas, self.is_fitted = keys, sizes, np.zeros(rows, bool)
        self.original, self.earlier = sizes, scaling(rows)
        self.layers = Layers(
            offsets=np.arange(rows + 1),
            image=images,
            stage=np.full(rows, -1),
            is_drawn=~self.is_fitted,
            size=sizes,
            reduction=np.ones(rows, np.int64),
            matrix=self.earlier.copy(),
            weight=np.ones(rows),
            edges=np.empty((rows, 0, 3)),
            color=np.empty((rows, 0, COLOR_TERMS)),
            dropped=np.empty(rows, object),
            hole=np.empty((rows, 0, 3)),
            stencil=np.empty(rows, object),
            hides=np.zeros(rows, np.int64),
        )

    def draws(self, count: int) -> NDArray[np.float64]:
        """[rows, count] from [0, 1), for the running op. Every call gives the same."""
        return uniforms(self.keys, self.purpose, count)

    def move(self, matrices: NDArray[np.float64], canvas: ArrayLike | None = None) -> None:
        """Map each row by its matrix of [rows, 3, 3], onto a new `canvas` if one is given."""
        self.layers.matrix = self._by_layer(matrices) @ self.layers.matrix
        if canvas is not None:
            self.canvas = np.empty((len(self.keys), 2), np.int64)
            self.canvas[:] = canvas

    def cut(self) -> None:
        """Give up all that lies off the canvas, so that no later op brings it back into view."""
        layers = self.layers
        near, depth = layers.matrix[:, :2], layers.matrix[:, 2:]
        far = self._by_layer(self.canvas)[..., None] * depth - near
        layers.edges = np.concatenate([layers.edges, near, far], axis=1)

    def view(self, matrices: NDArray[np.float64], canvas: ArrayLike) -> None:
        """Move and cut the rows, which are then at the output's scale."""
        self.move(matrices, canvas)
        self.cut()
        self.is_fitted = np.ones(len(self.keys), bool)

    def recolor(self, *steps: Mapping[int, ArrayLike]) -> None:
        """Add steps to every layer's changes of colour. Each has some terms' values by row."""
        added = np.zeros((len(self.keys), len(steps), COLOR_TERMS))
        for n, step in enumerate(steps):
            for term, values in step.items():
                added[:, n, term] = values
        self.layers.color = np.concatenate([self.layers.color, self._by_layer(added)], axis=1)

    def objects(self) -> ObjectTable:
        """A group for each layer, in the pixels of its image."""
        layers = self.layers
        if layers.stage.max() < 0:
            return self.sources.objects(layers.image, layers.size)
        has_labels, counts = layers.stage < 0, np.zeros(len(layers.stage), np.int64)
        objects = self.sources.objects(layers.image[has_labels], layers.size[has_labels])
        counts[has_labels] = np.diff(objects.offsets)
        objects.offsets = offsets_from(counts)
        return objects

    def matrices(self) -> NDArray[np.float64]:
        """[rows, 3, 3], from each row's own item to its canvas."""
        return self.layers.matrix[self.layers.offsets[:-1]] @ self.earlier

    def take(self, rows: NDArray[np.int64]) -> Self:
        """A copy of these rows."""
        part = copy.copy(self)
        part.layers = self.layers.take_groups(rows)
        for name in _ROW_COLUMNS:
            setattr(part, name, getattr(self, name)[rows])
        return part

    def followed_by(self, other: Self) -> Self:
        """A copy with the rows of both."""
        both, parts = copy.copy(self), [copy.copy(self.layers), copy.copy(other.layers)]
        for name in "edges", "color", "hole":  # Zeros lengthen the shorter, and do nothing.
            length = max(getattr(part, name).shape[1] for part in parts)
            for part in parts:
                count, own, terms = (column := getattr(part, name)).shape
                if own < length:
                    zeros = np.zeros((count, length - own, terms))
                    setattr(part, name, np.concatenate([column, zeros], axis=1))
        both.layers = Layers.concat(parts)
        for name in _ROW_COLUMNS:
            setattr(both, name, np.concatenate([getattr(self, name), getattr(other, name)]))
        return both

    def with_rows(self, rows: NDArray[np.int64], other: Self) -> Self:
        """With the rows of `other` in place of these, which are in order."""
        if len(rows) == len(self.keys):
            return other
        order = np.arange(len(self.keys))
        order[rows] = len(order) + np.arange(len(rows))
        return self.followed_by(other).take(order)

    def overlaid(self, count: int) -> Self:
        """A draft of `count` rows: row r has the layers of the rows r, r + count, and so on."""
        merged = self.take(np.arange(count))
        order = np.arange(len(self.keys)).reshape(-1, count).T.ravel()
        merged.layers = layers = self.layers.take_groups(order)
        layers.offsets = offsets_from(np.diff(self.layers.offsets).reshape(-1, count).sum(axis=0))
        return merged

    def _by_layer(self, values: NDArray[Any]) -> NDArray[Any]:
        return values if len(self.layers.size) == len(self.keys) else values[self.layers.groups()]


def scaling(rows: int, scale: ArrayLike = 1, shift: ArrayLike = 0) -> NDArray[np.float64]:
    """[rows, 3, 3] matrices that multiply a point by `scale` and then add `shift`."""
    entries = np.zeros((rows, 9))
    entries[:, 0:5:4], entries[:, 2:6:3], entries[:, 8] = scale, shift, 1
    return entries.reshape(rows, 3, 3)
