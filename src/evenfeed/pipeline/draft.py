"""A batch's plan while ops edit it. It holds a few numbers for each row, and no pixels.

Pairs and points are (y, x). Pixel edges lie at whole numbers.
"""

import copy
from abc import abstractmethod
from collections.abc import Container, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from evenfeed.core.packed import offsets_from
from evenfeed.core.table import Table
from evenfeed.data.source import Source
from evenfeed.images.decoding import Size
from evenfeed.pipeline.draws import uniforms
from evenfeed.pipeline.frame import Frame, Zoom

COLOR_TERMS = 6
"""Those of one step of colour. `render/color_steps.py` says what they are."""


@dataclass(eq=False)
class Layers(Table):
    """The images that show in each row. A row's first layer is its own image."""

    source: NDArray[np.object_]
    """The image's `Source`."""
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
    edges: NDArray[np.float64]
    """[n, edges, 3], where earlier canvases have cut the image: what is left has
    edge @ (y, x, 1) >= 0. An edge of zeros cuts nothing."""
    color: NDArray[np.float64]
    """[n, steps, COLOR_TERMS], its changes of colour in order. A step of zeros changes nothing."""
    dropped: NDArray[np.object_]
    """The numbers of the image's objects that an op has dropped, or None."""


@dataclass(frozen=True)
class Cuts:
    """How objects fare under a list of ops, which may cut and turn them in any way.

    Attributes:
        masks_decide: Every object with a mask gets the box around its visible mask. Otherwise only
            those that are cut or rotated do.
        outlines_decide: A polygon of four points, or else any mask, says how much of its object is
            left, and a flattened row keeps four corners for such an object.
        keeps_all: The objects are the image's classes, so a flattened row keeps those that are out
            of view too, with an empty box.
        background: The class that a label map gives to what no mask covers, if it has one.
        least_visible: The share of its area that an object needs to stay.
        least_side: The same for its shorter side, in the canvas's pixels.
    """

    masks_decide: bool = False
    keeps_all: bool = False
    least_visible: float = 0.0
    least_side: float = 0.0
    outlines_decide: bool = False
    background: int | None = None


class Draft:
    """Each row starts as its own image, on a canvas of that size.

    Attributes:
        keys: uint64 [rows], from which all of a row's draws come.
        canvas: int64 [rows, 2].
        is_fitted: bool [rows], whether an op has brought the images to the output's scale.
        frame: The output.
        limit: The size of the batch's images, if they have one. What lies beyond it has no room.
        cuts: None for the ops of an `Augment`, which only flip, resize and crop.
        color: An `Augment`'s [rows, 3] factors for brightness, contrast and saturation, or None.
        earlier: [rows, 3, 3], from each row's item to its first layer's image, if a step that
            needs pixels has made that image from an earlier canvas.
    """

    color: NDArray[np.float64] | None = None
    earlier: NDArray[np.float64] | None = None

    def __init__(
        self,
        sources: Sequence[Source],
        sizes: NDArray[np.int64],
        keys: NDArray[np.uint64],
        frame: Frame,
        limit: Size | None = None,
        cuts: Cuts | None = None,
    ) -> None:
        self.keys, self.canvas, self.is_fitted = keys, sizes, np.zeros(rows := len(keys), bool)
        self.frame, self.limit, self.cuts = frame, limit, cuts
        (images, dropped), window = np.empty((2, rows), object), np.zeros((rows, 4))
        weight, most_scale = np.empty((2, rows))
        images[:], window[:, 2:], weight[:], most_scale[:] = sources, sizes, 1, 1
        self.layers = Layers(
            np.arange(rows + 1),
            images,
            sizes,
            scaling(rows),
            window,
            weight,
            most_scale,
            np.empty((rows, 0, 3)),
            np.empty((rows, 0, COLOR_TERMS)),
            dropped,
        )

    def draws(self, purpose: int, count: int) -> NDArray[np.float64]:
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

    def cut(self) -> None:
        """Give up all that lies off the canvas, so that no later op brings it back into view."""
        layers = self.layers
        near, far = layers.matrix[:, :2], -layers.matrix[:, :2]
        far[:, :, 2] += self.canvas[layers.groups()]
        layers.edges = np.concatenate([layers.edges, near, far], axis=1)

    def recolor(self, steps: NDArray[np.float64]) -> None:
        """Add [rows, steps, COLOR_TERMS] to every layer's changes of colour."""
        self.layers.color = np.concatenate([self.layers.color, steps[self.layers.groups()]], axis=1)

    def take(self, rows: NDArray[np.int64]) -> Self:
        """A copy of these rows."""
        part = copy.copy(self)
        part.layers = self.layers.take_groups(rows)
        for name in _ROW_COLUMNS:
            if (column := getattr(self, name)) is not None:
                setattr(part, name, column[rows])
        return part

    def followed_by(self, other: Self) -> Self:
        """A copy with the rows of both, which have been through the same ops."""
        both, parts = copy.copy(self), [copy.copy(self.layers), copy.copy(other.layers)]
        for name in "edges", "color":
            length = max(getattr(part, name).shape[1] for part in parts)
            for part in parts:
                setattr(part, name, _lengthened(getattr(part, name), length))
        both.layers = Layers.concat(parts)
        for name in _ROW_COLUMNS:
            if (column := getattr(self, name)) is not None:
                setattr(both, name, np.concatenate([column, getattr(other, name)]))
        return both

    def overlaid(self, count: int) -> Self:
        """A draft of `count` rows: row r has the layers of the rows r, r + count, and so on."""
        merged = self.take(np.arange(count))
        merged.layers = layers = self.layers.take_groups(
            np.arange(len(self.keys)).reshape(-1, count).T.ravel()
        )
        layers.offsets = offsets_from(np.diff(self.layers.offsets).reshape(-1, count).sum(axis=0))
        return merged


_ROW_COLUMNS = ("keys", "canvas", "is_fitted", "color", "earlier")


def _lengthened(column: NDArray[Any], length: int) -> NDArray[Any]:
    rows, own, terms = column.shape
    if own == length:
        return column
    return np.concatenate([column, np.zeros((rows, length - own, terms))], axis=1)


def scaling(rows: int, scale: ArrayLike = 1, shift: ArrayLike = 0) -> NDArray[np.float64]:
    """[rows, 3, 3] matrices that multiply a point by `scale` and then add `shift`."""
    entries = np.zeros((rows, 9))
    entries[:, 0:5:4], entries[:, 2:6:3], entries[:, 8] = scale, shift, 1
    return entries.reshape(rows, 3, 3)


class Step:
    """One step of augmentation. It is immutable and picklable.

    Attributes:
        until: The epoch from which it is skipped, or None.
    """

    until: int | None = None

    def zooms(self, zoom: Zoom, frame: Frame) -> list[Zoom]:
        """What the draws that enlarge most can make of `zoom`. They bound the decoder's reduction
        under a list of ops."""
        return [zoom]


class Op(Step):
    """A step that changes only numbers."""

    @abstractmethod
    def edit(self, draft: Draft) -> None:
        """Change all rows at once. A row's result must not depend on which others are there."""


class MixingOp(Step):
    """A step that lays partners over some rows. Each partner is a row that the earlier ops made.

    Attributes:
        seats: Which of a row's partners it takes. The seats of a partner's own partners are the
            sums, so no two ops may share a bit.
    """

    seats: tuple[int, ...]

    @abstractmethod
    def choose(self, draft: Draft) -> NDArray[np.bool_]:
        """Which rows it mixes."""

    @abstractmethod
    def arrange(self, parts: Draft, count: int) -> None:
        """Bring each row and its partners onto canvases of one size.

        `parts` has the `count` chosen rows, and then as many for each seat.
        """


class SourceOp(Step):
    """A step that needs pixels, and so runs on the row's own thread.

    Attributes:
        is_for_partners: Whether it is applied to a row's partners too.
    """

    is_for_partners = True

    @abstractmethod
    def apply(self, source: Source, key: int, unreadable: Container[int]) -> Source:
        """A new source, or the same one unchanged. `key` is the row's.

        It must not borrow from the `unreadable` items.
        """
