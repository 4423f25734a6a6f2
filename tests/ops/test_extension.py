"""A new op, target and recipe take one file, this one."""

import pickle
from dataclasses import dataclass

import numpy as np

import evenfeed as ef
from evenfeed.plan.boxes import BoxRule
from evenfeed.plan.draft import scaling
from evenfeed.plan.frame import Frame
from evenfeed.plan.op import Motion, Op
from evenfeed.recipes.bands import image_format
from evenfeed.recipes.base import FormattedRecipe
from evenfeed.recipes.binding import make_pipeline
from evenfeed.targets.base import Field, Target
from tests.builders import noise, shapes_dataset


class Transpose(Op):
    _motion = Motion.AFFINE

    def _edit(self, draft):
        draft.move(scaling(len(draft.keys))[:, [1, 0, 2]], draft.canvas[:, ::-1])

    def _zooms(self, zoom, frame):
        return [zoom._replace(width=zoom.height, height=zoom.width)]


class BoxArea(Target):
    def fields(self, canvas):
        return {"area": Field((), np.float32)}

    def write_row(self, plan, row, sources, buffers):
        boxes = plan.placed.boxes[plan.placed.spans[row]]
        buffers["area"][plan.rows.start + row] = (boxes[:, 2:] - boxes[:, :2]).prod(axis=1).sum()


@dataclass(frozen=True)
class Areas(FormattedRecipe):
    def _build(self, dataset):
        image = image_format(self, dataset, (40, 30))
        return make_pipeline(self, dataset, [Frame((30, 40))], image, [BoxArea()], boxes=BoxRule())


def test_the_three_work_together():
    data = ef.Dataset.from_arrays([noise(30, 40)], labels=[[0]], boxes=[[[2, 3, 12, 8]]])
    row = Areas(augment=[Transpose()], dtype="uint8")(data[0])
    assert np.array_equal(row["image"], data[0].image.transpose(1, 0, 2))
    assert (row["area"], row["matrix"].tolist()) == (50, [[0, 1, 0], [1, 0, 0]])


def test_the_loader_takes_them_on_any_workers_and_ranks():
    data, recipe = shapes_dataset(8), Areas(augment=[Transpose(), ef.ops.MixUp()])
    whole = ef.Loader(data, recipe, 8, workers=0).batch(1, 0)
    for rank in range(2):
        loader = ef.Loader(data, recipe, 4, workers=3, rank=rank, world_size=2)
        half = pickle.loads(pickle.dumps(loader)).batch(1, 0)
        for name in "image", "area":
            assert np.array_equal(half[name], whole[name][4 * rank : 4 * rank + 4])
