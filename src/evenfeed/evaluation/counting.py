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
from evenfeed.data.sources import Sources
from evenfeed.ops.copy_paste import CopyPaste
from evenfeed.ops.paste_estimate import with_pasted_boxes
from evenfeed.plan.drafting import Drafter, Inputs
from evenfeed.plan.frame import Frame
from evenfeed.plan.geometry import Floats, determinant, is_inside, level_at
from evenfeed.plan.op import needs_sample, runs_in
from evenfeed.plan.plan import Plan
from evenfeed.recipes.base import ImageRecipe, pipeline_of
from evenfeed.sampling.partners import partner_positions
from evenfeed.sampling.strategies.strategy import epoch_key
from evenfeed.targets.label_map import LabelMap

_ROWS_AT_ONCE = 512
_NEED_PIXELS = {
    "Apply": "Apply, or a transform,",
    "Albumentations": "A transform of Albumentations that moves the image",
    "CopyPaste": "Copy-paste in a map",
}


class Counter:
    """Rows do not depend on one another, so it plans many batches at once.

    With `by_boxes`, no object's mask is read to see what is left of it, which is quicker.
    `with_background` also counts the class that a recipe gives to what no mask covers.
    """

    def __init__(
        self,
        dataset: Dataset,
        recipe: object,
        *,
        by_boxes: bool = False,
        with_background: bool = False,
    ) -> None:
        wanted = "one of ef.recipes, since a function of your own needs the pixels"
        pipeline = pipeline_of(checks.instance("recipe", recipe, ImageRecipe, wanted).bind(dataset))
        self._pipeline, self._rule = pipeline, pipeline.boxes
        if by_boxes and self._rule:
            self._rule = replace(self._rule, reads_masks=False)
        self._contents = replace(contents_of(dataset), sizes=dataset.sizes)
        self._background = pipeline.background if with_background else None
        self._has_map = any(isinstance(target, LabelMap) for target in pipeline.targets)

    def count(
        self, items: NDArray[np.int64], batch_size: int, seed: int, epoch: int
    ) -> tuple[NDArray[np.int64], bool]:
        """Each class's objects or pixels in the epoch, and whether that is an estimate."""
        augmentation, contents = self._pipeline.augmentation, self._contents
        key, paste = epoch_key(seed, epoch, keys.Purpose.ITEM), self._paste(epoch)
        partner_key = epoch_key(seed, epoch, keys.Purpose.PARTNERS)
        samples = self._pixel_samples() if self._has_map else None
        counts = np.zeros(len(contents.classes) + (self._background is not None))
        is_estimate = bool(paste) or self._has_map
        for frame, positions in self._chunks(len(items), batch_size, key):
            own = [Source(contents, item) for item in items[positions].tolist()]
            row_keys, partners = keys.derive_each(key, positions), None
            if augmentation.borrows(epoch):
                partners = items[partner_positions(positions, partner_key, len(items), batch_size)]
            if paste:
                own = with_pasted_boxes(*paste, own, row_keys)
            rows, sources = np.arange(len(own)), Sources(own, contents)
            drafter = Drafter(
                augmentation, Inputs(row_keys, epoch, partners=partners), frame, sources
            )
            plan = Plan(drafter.draft(rows, rows), drafter.stages, self._rule)
            is_estimate |= bool(drafter.waiting)
            if samples is None:
                labels = np.concatenate(self._pipeline.counted(plan))
                counts += np.bincount(labels, minlength=len(counts))
            else:
                _add_pixels(counts, plan, sources, samples)
        return np.rint(counts).astype(np.int64), is_estimate

    def _paste(self, epoch: int) -> tuple[CopyPaste, int] | None:
        """The op that pastes in this epoch, if one does, and the purpose of its draws."""
        augmentation, paste = self._pipeline.augmentation, None
        for op, purpose in zip(augmentation.ops, augmentation.purposes, strict=True):
            if not runs_in(op, epoch):
                continue
            is_unknown = needs_sample(op) or (isinstance(op, CopyPaste) and self._has_map)
            if is_unknown and (step := _NEED_PIXELS.get(type(op).__name__)):
                raise ArgumentError(
                    f"{step} needs the pixels, which forecast does not read. Leave it out of the "
                    "recipe, or run a Loader for an epoch and count its batches."
                )
            if isinstance(op, CopyPaste):
                paste = op, purpose
        return paste

    def _chunks(
        self, length: int, batch_size: int, key: int
    ) -> Iterator[tuple[Frame, NDArray[np.int64]]]:
        """The positions of the epoch, in parts that share a frame."""
        ops = self._pipeline.augmentation
        steps = range(-(-length // batch_size))
        frames = np.array([ops.frames.index(ops.frame_for(key, step)) for step in steps])
        for number, frame in enumerate(ops.frames):
            positions = np.flatnonzero((frames == number).repeat(min(batch_size, length))[:length])
            for start in range(0, len(positions), _ROWS_AT_ONCE):
                yield frame, positions[start : start + _ROWS_AT_ONCE]

    def _pixel_samples(self) -> PixelSamples:
        if maps := self._contents.label_maps:
            return PixelSamples.of_files(maps)
        sources = (Source(self._contents, item) for item in range(len(self._contents.ids)))
        rest = self._background
        if rest is None and self._pipeline.background is not None:
            rest = -1  # A background that is not counted is left out as void is.
        return PixelSamples.concat([PixelSamples.of_map(each.label_map(rest)) for each in sources])


def _add_pixels(counts: Floats, plan: Plan, sources: Sources, samples: PixelSamples) -> None:
    layers, has_labels = plan.layers, plan.layers.stage < 0
    own = samples.take_groups(
        np.array([each.item for each in sources.of(layers.image[has_labels])])
    )
    geometry = layers.size[has_labels], layers.matrix[has_labels], plan.views.edges[has_labels]
    _add_samples(counts, (own.offsets, own.labels, own.pixels, own.places), *geometry)


@kernel
def _add_samples(
    counts: Floats,
    samples: tuple[NDArray[np.int64], NDArray[np.int64], NDArray[np.int64], NDArray[np.uint32]],
    sizes: NDArray[np.int64],
    matrices: Floats,
    edges: Floats,
) -> None:
    """Each sample that is in view stands for its share of its class, at the layer's scale."""
    offsets, labels, pixels, places = samples
    for layer in range(len(sizes)):
        matrix, width = matrices[layer], sizes[layer, 0]
        scale = abs(determinant(matrix)) / SAMPLES
        for row in range(offsets[layer], offsets[layer + 1]):
            for place in places[row]:
                x, y = place % width + 0.5, place // width + 0.5
                if is_inside(edges[layer], x, y, 0.0):
                    counts[labels[row]] += scale * pixels[row] / level_at(matrix[2], x, y) ** 3
