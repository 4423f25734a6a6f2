"""Random lists of ops, and a recipe that shows its plan."""

from dataclasses import dataclass, replace

import numpy as np
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops
from evenfeed.targets.base import RAGGED, Target
from evenfeed.pipeline.pipeline import Pipeline

CHANCES = st.sampled_from([0.5, 1.0])
SCALES = st.sampled_from([(1, 1), (0.5, 1.5), (0.2, 0.6), (2, 3)])
EXTREME_SCALES = st.sampled_from([(0.001, 0.01), (0.01, 64), (64, 64), (1, 1)])
FITS = st.sampled_from(["corner", "center", "stretch"])
COLORS = (st.builds(ops.HSV, st.sampled_from([0.015, 0.5])), st.builds(ops.Photometric, p=CHANCES))


def unchanged(sample, rng):
    return sample


def geometry(scales=SCALES):
    angles, shears = st.sampled_from([0, 0, 20, 180]), st.sampled_from([0, 0, 30])
    return (
        st.builds(ops.Flip, CHANCES, CHANCES),
        st.builds(ops.Rotate90, CHANCES),
        st.builds(ops.Affine, scales, angles, st.sampled_from([0, 0.3]), shears),
        st.builds(ops.Crop, scales),
        st.builds(ops.ResizedCrop, st.sampled_from([(0.3, 1), (1, 1)])),
        st.builds(ops.ZoomOut, st.just(2), CHANCES),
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
    others = st.builds(ops.IoUCrop), st.builds(ops.Drop), st.just(ops.Apply(unchanged))
    return op_lists(*geometry(), *COLORS, *others, once=(ops.Mosaic, ops.MixUp, ops.CopyPaste))


class LayerList(Target):
    """Each layer's item, and all that the plan says of it."""

    def fields(self, canvas):
        return {"layers": RAGGED}

    def write_row(self, plan, row, buffers):
        names, own = ("matrix", "window", "weight", "edges", "color"), plan.layers_of[row]
        buffers["layers"][plan.rows.start + row] = [
            {name: getattr(plan.layers, name)[n] for name in names}
            | {"item": np.int64(plan.sources[n].item)}
            for n in own
        ]


@dataclass(frozen=True)
class Planned(ef.recipes.Detection):
    """With `layers`. Unless it `filters`, every picture is sampled as it is."""

    filters: bool = True

    def _build(self, dataset):
        usual = super()._build(dataset)
        image = replace(usual.image, may_reduce=False, filters_below=1e-30)
        return Pipeline(
            usual.ops,
            usual.image if self.filters else image,
            [*usual.targets, LayerList()],
            boxes=usual.boxes,
            class_of_label=usual.class_of_label,
        )
