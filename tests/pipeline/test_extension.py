"""A new op, target and recipe take one file, this one, and any geometry is rendered in one pass."""

import pickle
from dataclasses import dataclass

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed.core.keys import Purpose
from evenfeed.ops.scale_jitter import FitToSize
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import Cuts, MixingOp, Op, scaling
from evenfeed.plan.drafting import Ops
from evenfeed.plan.frame import Frame
from evenfeed.render.image_format import ImageFormat
from evenfeed.targets.base import RAGGED, Target
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.recipes.base import ImageRecipe
from evenfeed.targets.padded_objects import MaskCrops, PaddedBoxes, PaddedMasks
from tests.builders import noise
from tests.reference import pixels as reference

pytestmark = pytest.mark.kernel


@dataclass(frozen=True)
class Rotate(Op):
    """About the canvas's centre, by a random angle from the range."""

    degrees: tuple[float, float]

    def edit(self, draft):
        rows, (low, high) = len(draft.keys), np.radians(self.degrees)
        angles, turns = low + draft.draws(Purpose.JITTER, 1)[:, 0] * (high - low), scaling(rows)
        turns[:, 0, 0] = turns[:, 1, 1] = np.cos(angles)
        turns[:, 0, 1], turns[:, 1, 0] = -np.sin(angles), np.sin(angles)
        centres = draft.canvas / 2
        draft.move(scaling(rows, 1, centres) @ turns @ scaling(rows, 1, -centres))


class AddPartner(MixingOp):
    """Lays the top half of a partner over each row, at a quarter of the weight."""

    seats = (1,)

    def choose(self, draft):
        return np.ones(len(draft.keys), bool)

    def arrange(self, parts, count):
        layers = parts.layers
        layers.window[count:, 2] = layers.size[count:, 0] / 2
        layers.matrix[count:] = layers.matrix[:count]
        layers.weight[:count], layers.weight[count:] = 0.75, 0.25


class Geometry(Target):
    """Each layer's item, matrix, window and weight."""

    def fields(self, canvas):
        return {"layers": RAGGED}

    def write_row(self, plan, row, buffers):
        layers, own = plan.layers, plan.layers_of[row]
        buffers["layers"][plan.rows.start + row] = {
            "item": np.array([plan.sources[layer].item for layer in own]),
            **{name: getattr(layers, name)[own] for name in ("matrix", "window", "weight")},
        }


@dataclass(frozen=True)
class Turned(ImageRecipe):
    size: int = 48
    degrees: tuple[float, float] = (0, 360)
    blends: bool = False
    dtype: str = "float32"
    channels_first: bool = False

    def _build(self, dataset):
        ops = [AddPartner()] * self.blends + [FitToSize(), Rotate(self.degrees)]
        boxes = PaddedBoxes(2, np.arange(len(dataset.classes)))
        return Pipeline(
            Ops(ops, [Frame(self.size)], Cuts()),
            ImageFormat(self.size, self.dtype, self.channels_first, may_reduce=not self.blends),
            [Geometry(), boxes, PaddedMasks(2), MaskCrops(2, 9, compat=False)],
            boxes=BoxRule(),
        )


def noisy_dataset(*sizes):
    masks = [noise(*size, seed=n)[None, ..., 0] > 100 for n, size in enumerate(sizes)]
    images = [noise(*size, seed=n) for n, size in enumerate(sizes)]
    return ef.Dataset.from_arrays(images, labels=range(len(sizes)), masks=masks)


def white_rectangle(scale=1):
    mask = np.zeros((60 * scale, 80 * scale), np.uint8)
    mask[20 * scale : 40 * scale, 25 * scale : 55 * scale] = 1
    return ef.Dataset.from_arrays([255 * mask], labels=[0], masks=[mask[None]])


@settings(max_examples=40)
@given(st.integers(0, 2**32), st.booleans(), st.sampled_from([(), ("uint8", True)]))
def test_pixels_and_masks_equal_the_twin(seed, blends, form):
    data = noisy_dataset((30, 41), (55, 20), (1, 7))
    row = Turned((40, 33), (0, 360), blends, *form).bind(data)(data[seed % 3], seed)
    layers = [
        dict(zip(row["layers"], each, strict=True))
        for each in zip(*row["layers"].values(), strict=True)
    ]
    expected, masks = 0, []
    for layer in layers:
        sample, geometry = data[layer["item"]], (layer["matrix"], layer["window"], (40, 33))
        image = sample.image if form else (sample.image / 255 - reference.MEAN) / reference.STD
        expected += layer["weight"] * reference.warped(image, *geometry)
        masks.append(reference.warped(sample.masks[0, ..., None], *geometry)[..., 0])
    image = row["image"].transpose(1, 2, 0) if form else row["image"]
    assert np.abs(image - expected).max() <= (0.501 if form else 1e-4)
    # The slots hold the objects that are left in view, whose classes are their items.
    shown = row["classes"][row["classes"] >= 0].tolist()
    assert set(shown) <= set(row["layers"]["item"].tolist())
    for slot, mask in zip(row["masks"], masks, strict=False) if len(shown) == len(masks) else ():
        is_clear = np.abs(mask - 0.5) > 1e-4
        assert np.array_equal(slot[is_clear], mask[is_clear] > 0.5)


@pytest.mark.parametrize("scale", [1, 5])
@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_boxes_and_masks_stay_on_their_pixels(scale, seed):
    """At five times the size, the image is reduced before it is warped."""
    sample = white_rectangle(scale)[0]
    row = Turned(80, dtype="uint8")(sample, seed)
    is_white = row["image"][..., 0] > 127
    rows, columns = np.nonzero(is_white)
    drawn = [rows.min(), columns.min(), rows.max() + 1, columns.max() + 1]
    assert row["boxes"][0] == pytest.approx(drawn, abs=1.5)
    assert np.count_nonzero(row["masks"][0] != is_white) < 30
    low, step = row["boxes"][0, :2], (row["boxes"][0, 2:] - row["boxes"][0, :2]) / 8
    to_crop = scaling(1, 1 / step, 0.5 - low / step)[0] @ row["layers"]["matrix"][0]
    crop = reference.warped(sample.masks[0, ..., None], to_crop, row["layers"]["window"][0], (9, 9))
    assert row["gt_masks"][0] == pytest.approx(crop[..., 0], abs=1e-3)


def test_a_quarter_turn_blurs_no_pixel():
    sample = noisy_dataset((48, 48))[0]
    row = Turned(degrees=(90, 90), dtype="uint8")(sample)
    assert np.array_equal(row["image"], np.rot90(sample.image))
    assert np.array_equal(row["masks"][0], np.rot90(sample.masks[0]))


def test_a_partners_objects_are_cut_to_its_window():
    row = Turned(80, (0, 0), blends=True)(white_rectangle()[0])
    assert row["boxes"].tolist() == [[20, 25, 40, 55], [20, 25, 30, 55]]
    assert row["masks"].sum(axis=(1, 2)).tolist() == [600, 300]


def test_the_loader_takes_it_on_any_workers_and_ranks():
    data, recipe = noisy_dataset(*((20 + n, 40 - n) for n in range(8))), Turned(blends=True)
    whole = ef.Loader(data, recipe, 8, workers=0).batch(1, 0)
    for rank in range(2):
        loader = ef.Loader(data, recipe, 4, workers=3, rank=rank, world_size=2)
        half = pickle.loads(pickle.dumps(loader)).batch(1, 0)
        for name in "image", "boxes", "masks", "gt_masks":
            assert np.array_equal(half[name], whole[name][4 * rank : 4 * rank + 4])
