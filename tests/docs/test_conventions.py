"""Each cell of the table of boxes and classes in docs/recipes.md is what the recipe gives."""

import re

import numpy as np
import pytest

import evenfeed as ef
from tests.docs.pages import PAGES

SECTION = PAGES["recipes"].read_text().split("## Boxes and classes")[1].split("\n## ")[0]
ROWS = [
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in SECTION.splitlines()
    if line.startswith("| `")
]
CASES = [(name, *row) for row in ROWS for name in re.findall(r"`(\w+)`", row[0])]

# The image is enlarged, and padded where the recipe pads, so that no two conventions agree.
SHAPE, BOX, SIDE = (32, 64), np.array([8, 4, 44, 20]), 128
SMALL = {"Torchvision": {"min_size": 64}, "Detr": {"min_size": 64, "multiple_of": SIDE}}


def batch_of(name, mode):
    """Row 0 has one object, of the first class, and row 1 has none."""
    mask = np.zeros((1, *SHAPE), np.uint8)
    mask[0, BOX[1] : BOX[3], BOX[0] : BOX[2]] = 1
    data = ef.Dataset.from_arrays(
        [np.zeros((*SHAPE, 3), np.uint8)] * 2,
        labels=[["first"], []],
        boxes=[[BOX], []],
        masks=[mask, mask[:0]],
        classes=["first", "second"],
    )
    arguments = SMALL.get(name, {"size": SIDE})
    if name in ("RetinaNet", "ShapeMask"):
        arguments = arguments | {"flat": True}
    if name == "ShapeMask":
        arguments = arguments | {"box_jitter_scale": 0}
    recipe = getattr(ef.recipes, name)(mode=mode, augment=None, **arguments)
    return ef.Loader(data, recipe, 2, strategy=ef.Sequential(2), workers=0).batch(0, 0)


def rows_of(batch, cell):
    """The two rows of the array that a cell names, as `boxes` or `labels[i]["boxes"]` do."""
    key, *inner = re.findall(r"\w\w+", cell)
    if "[i]" in cell:
        return [each[inner[0]] for each in batch[key]]
    if "batch_idx" in batch:
        return [batch[key][batch["batch_idx"] == row] for row in (0, 1)]
    return batch[key][inner[0]] if inner else batch[key]


def laid_out(corners, layout):
    x0, y0, x1, y1 = corners
    return {
        "xyxy": [x0, y0, x1, y1],
        "yxyx": [y0, x0, y1, x1],
        "cxcywh": [(x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0],
    }[layout]


def expected_box(batch, layout, units, place):
    original, _, scale, offset = np.tile(batch["image_info"][0][:, ::-1], 2)
    output = BOX * scale - offset
    if (layout, units) == ("dy, dx, dh, dw", "Relative to the anchor"):
        box = np.reshape(laid_out(output, "cxcywh"), (2, 2))[:, ::-1]
        anchor = np.reshape(laid_out(batch["anchor_boxes"][place], "cxcywh"), (2, 2))
        return [*(box[0] - anchor[0]) / anchor[1], *np.log(box[1] / anchor[1])]
    corners = {
        "Original pixels": BOX,
        "Output pixels": output,
        "Fractions of the output": output / SIDE,
        "Fractions of the image without its padding": output / (original * scale),
    }[units]
    return laid_out(corners, layout)


def test_the_table_has_every_recipe():
    assert {name for name, *_ in CASES} == set(ef.recipes.__all__)


@pytest.mark.parametrize("case", CASES, ids=lambda case: f"{case[0]}-{case[5]}")
def test_the_table_says_what_the_recipe_gives(case):
    name, recipes, box_key, layout, units, class_key, first_class, padding = case
    batch = batch_of(name, "eval" if "eval mode" in recipes else "train")
    fills = [int(number) for number in re.findall(r"-?\d+", padding)]

    classes, no_classes = map(np.ravel, rows_of(batch, class_key))
    place = np.argmax(classes == int(first_class))
    assert classes[place] == int(first_class)
    background = [2] if name == "Segmentation" else []
    assert set(no_classes.tolist()) == {*fills[-1:], *background}
    if box_key:
        boxes, no_boxes = rows_of(batch, box_key)
        expected = expected_box(batch, layout, units, place)
        np.testing.assert_allclose(boxes[place], expected, atol=1e-5)
        assert set(no_boxes.ravel().tolist()) == set(fills[:1])
