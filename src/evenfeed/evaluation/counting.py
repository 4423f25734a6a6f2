"""Counting what a recipe leaves of an epoch, from its plans alone."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.core.kernels import kernel
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.label_maps.samples import SAMPLES, PixelSamples
from evenfeed.data.source import Source
from evenfeed.ops.copy_paste import Paster
from evenfeed.ops.paste_estimate import with_pasted_boxes
from evenfeed.pipeline.draft import Draft, SourceOp
from evenfeed.pipeline.drafting import Drafter
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.geometry import Floats, borders_of, mapped
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.plan import Plan
from evenfeed.pipeline.runner import Inputs, Partners
from evenfeed.recipes.base import ImageRecipe, runner_of
from evenfeed.sampling.partners import partner_positions
from evenfeed.sampling.strategies.strategy import epoch_key
from evenfeed.targets.label_map import LabelMap

_ROWS_AT_ONCE = 512


class Counter:
    """Rows do not depend on one another, so it plans many batches at once.

    With `by_boxes`, no object's mask is drawn to see what is left of it, which is far quicker.
    """

    def __init__(self, dataset: Dataset, recipe: object, *, by_boxes: bool = False) -> None:
        wanted = "one of ef.recipes, since a function of your own needs the pixels"
        pipeline = runner_of(checks.instance("recipe", recipe, ImageRecipe, wanted).bind(dataset))
        assert isinstance(pipeline, Pipeline)
        self._pipeline, self._by_boxes = pipeline, by_boxes
        self._contents = replace(contents_of(dataset), sizes=dataset.sizes)
        self._map = next((t for t in pipeline.targets if isinstance(t, LabelMap)), None)

    def count(
        self, items: NDArray[np.int64], batch_size: int, seed: int, epoch: int
    ) -> tuple[NDArray[np.int64], bool]:
        """Each class's objects or pixels in the epoch, and whether that is an estimate."""
        pipeline, contents, paster = self._pipeline, self._contents, self._paster(epoch)
        key = epoch_key(seed, epoch, keys.Purpose.ITEM)
        partner_key = epoch_key(seed, epoch, keys.Purpose.PARTNERS)
        samples = self._pixel_samples() if self._map else None
        counts = np.zeros(len(contents.classes))
        for frame, positions in self._chunks(len(items), batch_size, key):
            sources = [*map(self._borrow, items[positions].tolist())]
            row_keys, partners = keys.derive_each(key, positions), None
            if pipeline.borrows(epoch):
                borrowed = partner_positions(positions, partner_key, len(items), batch_size)
                partners = Partners(contents, items[borrowed])
            if paster:
                sources = with_pasted_boxes(paster, sources, row_keys)
            inputs = Inputs(sources, row_keys, epoch, partners=partners)
            drafter = Drafter(pipeline.ops, pipeline.image, inputs, frame, None, self._borrow)
            draft = drafter.draft(np.arange(len(sources)), sources, None)
            counts += self._objects(draft) if samples is None else self._pixels(draft, samples)
        return np.rint(counts).astype(np.int64), bool(paster) or self._map is not None

    def _paster(self, epoch: int) -> Paster | None:
        steps = self._pipeline.ops.steps
        active = [
            s for s in steps if isinstance(s, SourceOp) and (s.until is None or epoch < s.until)
        ]
        pasters = [step for step in active if isinstance(step, Paster)]
        if len(pasters) < len(active) or (pasters and self._map):
            step = "Apply, or a transform," if len(pasters) < len(active) else "Copy-paste in a map"
            raise ArgumentError(
                f"{step} needs the pixels, which forecast does not read. Leave it out of the "
                "recipe, or run a Loader for an epoch and count its batches."
            )
        return next(iter(pasters), None)

    def _chunks(
        self, length: int, batch_size: int, key: int
    ) -> Iterator[tuple[Frame, NDArray[np.int64]]]:
        """The positions of the epoch, in parts that share a frame."""
        ops = self._pipeline.ops
        steps = range(-(-length // batch_size))
        frames = np.array([ops.frames.index(ops.frame_for(key, step)) for step in steps])
        for number, frame in enumerate(ops.frames):
            positions = np.flatnonzero((frames == number).repeat(min(batch_size, length))[:length])
            for start in range(0, len(positions), _ROWS_AT_ONCE):
                yield frame, positions[start : start + _ROWS_AT_ONCE]

    def _borrow(self, item: int) -> Source:
        source = Source(self._contents, item)
        source.stale_masks = "they are not drawn" if self._by_boxes else ""
        return source

    def _objects(self, draft: Draft) -> NDArray[np.int64]:
        pipeline = self._pipeline
        plan = Plan(draft, pipeline.image.placements(draft), pipeline.boxes)
        own = [each for t in pipeline.targets if (each := t.counted(plan)) is not None]
        return np.bincount([plan.labels, *own][-1], minlength=len(self._contents.classes))

    def _pixel_samples(self) -> PixelSamples:
        if maps := self._contents.label_maps:
            return PixelSamples.of_files(maps)
        sources = map(self._borrow, range(len(self._contents.ids)))
        # The background is no class of the dataset, so it is left out as void is.
        rest = None if self._map is None or self._map.background is None else -1
        return PixelSamples.concat([PixelSamples.of_map(each.label_map(rest)) for each in sources])

    def _pixels(self, draft: Draft, samples: PixelSamples) -> Floats:
        layers, counts = draft.layers, np.zeros(len(self._contents.classes))
        own = samples.take_groups(np.array([source.item for source in layers.source]))
        columns = own.offsets, own.labels, own.pixels, own.places
        _add_pixels(
            counts, columns, layers.size, layers.matrix, borders_of(layers, draft.canvas)[0]
        )
        return counts


@kernel
def _add_pixels(
    counts: Floats,
    samples: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.uint32]],
    sizes: NDArray[np.int64],
    matrices: Floats,
    borders: Floats,
) -> None:
    """Each sample that is in view stands for its share of its class, at the layer's scale."""
    offsets, labels, pixels, places = samples
    for layer in range(len(sizes)):
        matrix, own, width = matrices[layer], borders[layer], sizes[layer, 1]
        scale = abs(matrix[0, 0] * matrix[1, 1] - matrix[0, 1] * matrix[1, 0])
        for row in range(offsets[layer], offsets[layer + 1]):
            shown = 0
            for place in places[row]:
                y, x = mapped(matrix, place // width + 0.5, place % width + 0.5)
                is_shown = True
                for n in range(len(own)):
                    is_shown &= own[n, 0] * y + own[n, 1] * x + own[n, 2] >= 0
                shown += is_shown
            counts[labels[row]] += scale * pixels[row] * shown / SAMPLES
