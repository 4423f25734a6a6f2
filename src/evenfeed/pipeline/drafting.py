"""Running a recipe's ops in order, on some rows and on the partners that they borrow."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.core.keys import Purpose, derive
from evenfeed.data.source import Source, known_sizes
from evenfeed.pipeline.blame import blame
from evenfeed.pipeline.draft import Cuts, Draft, MixingOp, Op, SourceOp, Step
from evenfeed.pipeline.draws import derived
from evenfeed.pipeline.flattening import flatten
from evenfeed.pipeline.frame import Frame, Zoom
from evenfeed.pipeline.image_format import ImageFormat
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.runner import Inputs

_MOST_REMEMBERED_SIZES = 2**14


@dataclass(frozen=True, eq=False)
class Ops:
    """All of a recipe's steps, which end by fitting the canvas into the output.

    Attributes:
        frames: The output. If there are several, each global batch draws one.
        cuts: For a list of ops, how objects fare before any `Drop`. None for an `Augment`.
        reads_masks: Whether masks may decide boxes. Each row's objects are then placed on its own
            thread.
    """

    steps: Sequence[Step]
    frames: Sequence[Frame]
    cuts: Cuts | None = None
    reads_masks: bool = False
    _scales: dict[tuple[int, ...], float] = field(default_factory=dict)

    def frame_for(self, key: int, step: int) -> Frame:
        """That of one global batch, given its epoch's key."""
        if len(self.frames) == 1:
            return self.frames[0]
        return self.frames[derive(key, Purpose.BATCH, step) % len(self.frames)]

    def most_scales(self, start: int, end: int, sizes: NDArray[np.int64]) -> list[float]:
        """The most that steps[start:end] can enlarge each image by, in any epoch."""
        known = self._scales
        if len(known) > _MOST_REMEMBERED_SIZES:
            known.clear()
        keys = [(start, end, *size) for size in sizes.tolist()]
        return [known.get(key) or known.setdefault(key, self._most_scale(*key)) for key in keys]

    def _most_scale(self, start: int, end: int, height: int, width: int) -> float:
        most = 0.0
        for frame in self.frames:
            zooms = {Zoom(height, width, 1.0, is_fitted) for is_fitted in (False, start > 0)}
            for step in self.steps[start:end]:
                after = {each for zoom in zooms for each in step.zooms(zoom, frame)}
                zooms = after if step.until is None else zooms | after
            most = max(most, *(zoom.scale for zoom in zooms))
        return most


@dataclass
class _Images:
    """What the rows of a draft start as.

    Attributes:
        sizes: [rows, 2], or None if they have yet to be measured.
        before: The draft that was flattened to make them, if one was.
        earlier: As in `Draft`.
        first_step: The place of the first step that they meet.
    """

    sources: Sequence[Source]
    sizes: NDArray[np.int64] | None = None
    before: Draft | None = None
    earlier: NDArray[np.float64] | None = None
    first_step: int = 0


@dataclass
class Drafter:
    """Makes the draft of some rows of a batch.

    Attributes:
        inputs: The whole batch.
        limit: As in `Draft`.
        borrow: Gives the source of an item that is a partner.
        substitutes: The item that stands in for each unreadable one. With None, the whole batch is
            drafted at once: no pixels are read, so steps that need them are left out, and a row
            whose partner cannot be measured is only noted in `failed`.
    """

    ops: Ops
    image: ImageFormat
    inputs: Inputs
    frame: Frame
    limit: Pair | None
    borrow: Callable[[int], Source]
    substitutes: Mapping[int, int] | None = None
    failed: list[int] = field(default_factory=list)

    def draft(
        self, rows: NDArray[np.int64], sources: Sequence[Source], sizes: NDArray[np.int64] | None
    ) -> Draft:
        """`sizes` [rows, 2] are measured if they are None."""
        epoch, reads_pixels = self.inputs.epoch, self.substitutes is not None
        steps = [
            (place, step)
            for place, step in enumerate(self.ops.steps)
            if (step.until is None or epoch < step.until)
            and (reads_pixels or not isinstance(step, SourceOp))
        ]
        seats = np.zeros(len(rows), np.int64)
        draft, start = self._run(
            steps, rows, seats, self.inputs.keys[rows], _Images(sources, sizes)
        )
        if self.ops.cuts:
            self._bound_scales(draft, start, len(self.ops.steps))
        return draft

    def _run(
        self,
        steps: list[tuple[int, Step]],
        rows: NDArray[np.int64],
        seats: NDArray[np.int64],
        keys: NDArray[np.uint64],
        images: _Images,
    ) -> tuple[Draft, int]:
        """The draft after these steps, and the place of the first step that its images meet.

        Row r of it is the batch's row `rows[r]` or, if `seats[r]` is not 0, that row's partner.
        """
        draft: Draft | None = None
        for n, (place, step) in enumerate(steps):
            if isinstance(step, SourceOp):
                if draft is not None:
                    images, draft = self._flatten(draft, images.first_step, place), None
                each = zip(images.sources, keys.tolist(), seats.tolist(), strict=True)
                images.sources, images.sizes = [self._apply(step, *row) for row in each], None
                continue
            draft = draft or self._begin(rows, keys, images)
            if isinstance(step, Op):
                step.edit(draft)
            elif isinstance(step, MixingOp):
                draft = self._mix(step, draft, steps[:n], rows, seats)
        return draft or self._begin(rows, keys, images), images.first_step

    def _begin(self, rows: NDArray[np.int64], keys: NDArray[np.uint64], images: _Images) -> Draft:
        sizes = self._measure(rows, images.sources) if images.sizes is None else images.sizes
        draft = Draft(images.sources, sizes, keys, self.frame, self.limit, self.ops.cuts)
        if before := images.before:
            # An image that a function has resized is no longer at the output's scale.
            draft.is_fitted = before.is_fitted & (sizes == before.canvas).all(axis=1)
            draft.earlier = images.earlier
        return draft

    def _flatten(self, draft: Draft, start: int, end: int) -> _Images:
        self._bound_scales(draft, start, end)
        rows = np.arange(len(draft.keys))[:, None]
        sources, earlier = zip(*(flatten(draft.take(row), self.image) for row in rows), strict=True)
        return _Images(sources, None, draft, np.array(earlier), end)

    def _mix(
        self,
        op: MixingOp,
        draft: Draft,
        before: list[tuple[int, Step]],
        rows: NDArray[np.int64],
        seats: NDArray[np.int64],
    ) -> Draft:
        chosen = op.choose(draft).nonzero()[0]
        if not (count := len(chosen)):
            return draft
        assert self.inputs.partners is not None
        seats = np.add.outer(op.seats, seats[chosen]).ravel()
        rows = np.concatenate([rows[chosen]] * len(op.seats))
        items, substitutes = self.inputs.partners.items[rows, seats - 1].tolist(), self.substitutes
        sources = [self.borrow(substitutes.get(n, n) if substitutes else n) for n in items]
        keys = derived(self.inputs.keys[rows], Purpose.SEAT, seats)
        partners, _ = self._run(before, rows, seats, keys, _Images(sources))
        is_all = count == len(draft.keys)
        parts = (draft if is_all else draft.take(chosen)).followed_by(partners)
        op.arrange(parts, count)
        if is_all:
            return parts.overlaid(count)
        order = np.arange(len(draft.keys))
        order[chosen] = len(order) + np.arange(count)
        return draft.followed_by(parts.overlaid(count)).take(order)

    def _apply(self, op: SourceOp, source: Source, key: int, seat: int) -> Source:
        if seat and not op.is_for_partners:
            return source
        try:
            return op.apply(source, key, self.substitutes or ())
        except DataError as error:
            blame(error, source)
            raise

    def _measure(self, rows: NDArray[np.int64], sources: Sequence[Source]) -> NDArray[np.int64]:
        sizes = known_sizes(sources)
        unknown = (sizes[:, 0] < 0).nonzero()[0].tolist()
        if unknown:
            images = sources[0].contents.images
            is_slow = images.is_remote and not all(images.holds(sources[n].item) for n in unknown)
            measured = storage.each(self._size_of, [sources[n] for n in unknown], is_remote=is_slow)
            sizes[unknown] = [*measured]
            self.failed += rows[sizes[:, 0] == 0].tolist()
        return np.maximum(sizes, 1)

    def _size_of(self, source: Source) -> Pair:
        with suppress(DataError):
            return source.size()
        if self.substitutes is None:
            return 0, 0
        try:  # The decoder says better than the header what is wrong.
            return source.picture()[1]
        except DataError as error:
            blame(error, source)
            raise

    def _bound_scales(self, draft: Draft, start: int, end: int) -> None:
        # An image that is filtered whenever it shrinks needs twice the pixels that it gives.
        margin = max(2 * self.image.filters_below, 1)
        scales = self.ops.most_scales(start, end, draft.layers.size)
        draft.layers.most_scale = np.multiply(scales, margin)
