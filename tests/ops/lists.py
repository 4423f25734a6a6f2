"""Random lists of ops, and a recipe that shows its plan."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops
from evenfeed.data.dataset import contents_of
from evenfeed.plan.augmentation import Augmentation
from evenfeed.plan.op import Op
from evenfeed.targets.base import RAGGED, Target

# Hypothesis would print an op's class variables too, which are set only once it is bound.
Op._repr_pretty_ = lambda self, printer, cycle: printer.text(repr(self))

CHANCES = st.sampled_from([0.5, 1.0])
SCALES = st.sampled_from([(1, 1), (0.5, 1.5), (0.2, 0.6), (2, 3)])
EXTREME_SCALES = st.sampled_from([(0.001, 0.01), (0.01, 64), (64, 64), (1, 1)])
FITS = st.sampled_from(["corner", "center", "stretch"])
COLORS = (
    st.builds(ops.HSV, st.sampled_from([0.015, 0.5])),
    *(st.builds(kind, p=CHANCES) for kind in (ops.Photometric, ops.Gray, ops.SwapChannels)),
)


def unchanged(sample, rng):
    return sample


def tilted(size, rng):
    """Moves each corner of the canvas by up to a fifth of its side."""
    corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * size[::-1]
    moved = corners + rng.uniform(-0.2, 0.2, (4, 2)) * size[::-1]
    terms = []
    for (x, y), (u, v) in zip(corners, moved, strict=True):
        terms += [[x, y, 1, 0, 0, 0, -u * x, -u * y], [0, 0, 0, x, y, 1, -v * x, -v * y]]
    return np.append(np.linalg.solve(terms, moved.ravel()), 1).reshape(3, 3)


def speckled(image, rng):
    return image ^ rng.integers(0, 4, image.shape, np.uint8)


# Steps of the user's that change nothing.
IDLE = st.one_of(
    *(st.builds(kind, st.just(unchanged), CHANCES) for kind in (ops.Apply, ops.Pixels))
)


def geometry(scales=SCALES):
    angles, shears = st.sampled_from([0, 0, 20, 180]), st.sampled_from([0, 0, 30])
    return (
        st.builds(ops.Flip, CHANCES, CHANCES),
        st.builds(ops.Rotate90, CHANCES),
        st.builds(ops.Affine, scales, angles, st.sampled_from([0, 0.3]), shears),
        st.builds(ops.Crop, scales),
        st.builds(ops.ResizedCrop, st.sampled_from([(0.3, 1), (1, 1)])),
        st.builds(ops.ZoomOut, st.just(2), CHANCES),
        st.builds(ops.ScaleJitter, scales),
        st.builds(ops.Warp, st.just(tilted), CHANCES)
        | st.builds(ops.Affine, scales, angles, perspective=st.just(0.002)),
    )


@st.composite
def op_lists(draw, *kinds, once=(ops.Mosaic,)):
    """Any of `kinds`, with each of `once` somewhere among them half of the time."""
    chosen = draw(st.lists(st.one_of(kinds), max_size=4))
    for kind in once:
        if draw(st.booleans()):
            chosen.insert(draw(st.integers(0, len(chosen))), kind(draw(CHANCES)))
    return chosen


def any_list():
    others = (
        st.builds(ops.IoUCrop),
        st.builds(ops.Drop),
        IDLE,
        st.builds(ops.Pixels, st.just(speckled), CHANCES),
    )
    policies = st.builds(ops.RandAugment), st.builds(ops.TrivialAugment)
    single = st.one_of(*geometry(), *COLORS, *policies, st.builds(ops.Erase, CHANCES))
    once = ops.Mosaic, ops.MixUp, ops.CutMix, ops.CopyPaste, ops.MirrorPaste
    return op_lists(single, *others, st.builds(ops.OneOf, single, single), once=once)


class LayerList(Target):
    """Each layer's item, and all that the plan says of it."""

    def fields(self, canvas):
        return {"layers": RAGGED}

    def write_row(self, plan, row, sources, buffers):
        names, own = ("matrix", "size", "weight", "edges", "color", "hole"), plan.layers_of[row]
        buffers["layers"][plan.rows.start + row] = [
            {name: getattr(plan.layers, name)[n] for name in names}
            | {"item": np.int64(sources[plan.layers.image[n]].item)}
            for n in own
        ]


@dataclass(frozen=True)
class Planned(ef.recipes.Detection):
    """With `layers`. Unless it `filters`, every picture is sampled as it is."""

    filters: bool = True

    def _build(self, dataset):
        usual = super()._build(dataset)
        usual = replace(usual, targets=[*usual.targets, LayerList()])
        if self.filters:
            return usual
        listed, frames = usual.augmentation.ops, usual.augmentation.frames
        unreduced = Augmentation(listed, contents_of(dataset), frames, np.inf)
        return replace(usual, augmentation=unreduced, image=replace(usual.image, filters_below=0.0))
