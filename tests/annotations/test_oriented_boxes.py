"""Oriented boxes: from the files, through the ops, to the batch."""

from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops
from tests import exports
from tests.annotations.painted import corners
from tests.builders import coco_file, load_with_problems
from tests.ops.lists import FITS, geometry, op_lists, unchanged

BOX = (30, 20, 24, 8, 0.5)


def oriented(size=64, **options):
    return ef.recipes.Detection(size, oriented=True, box_format="xyxy", **options)


def dota_row(box=BOX, ending="ship 0"):
    return " ".join(f"{value:.4f}" for value in corners(*box).ravel()) + f" {ending}"


def dota(root, text):
    exports.write(root, {"labelTxt/P1.txt": text, "images/P1.png": None})
    return root


def as_written(data):
    row = oriented((40, 60), mode="eval").bind(data)(data[0])
    return row["oriented_boxes"][: row["num_boxes"]]


def smallest_area(points):
    """The slow twin: the box around the points, at the best of many angles."""
    turned = (points @ [1, 1j]) * np.exp(1j * np.linspace(0, np.pi / 2, 20001))[:, None]
    return (np.ptp(turned.real, axis=1) * np.ptp(turned.imag, axis=1)).min()


@pytest.fixture(scope="module")
def ship(tmp_path_factory):
    return ef.load_dataset(dota(tmp_path_factory.mktemp("ship"), dota_row()))


@pytest.mark.kernel
@settings(max_examples=100)
@given(op_lists(*geometry()[:-1], once=()), st.integers(0, 2**32), FITS)
def test_the_box_lies_in_the_smallest_around_the_moved_corners(ship, augment, seed, fit):
    row = oriented(augment=[ops.Flip(), *augment], fit=fit).bind(ship)(ship[0], seed)
    moved = corners(*BOX) @ row["matrix"][:, :2].T + row["matrix"][:, 2]
    for x, y, width, height, angle in row["oriented_boxes"][: row["num_boxes"]].tolist():
        assert width >= height
        assert -np.pi / 4 - 1e-6 <= angle < 3 * np.pi / 4
        inside = (moved @ [1, 1j] - complex(x, y)) * np.exp(-1j * angle)
        whole = np.ptp(inside.real) * np.ptp(inside.imag)
        assert whole == pytest.approx(smallest_area(moved), rel=2e-3)
        for along, side in (inside.real, width), (inside.imag, height):
            assert min(along.max(), -along.min()) >= side / 2 - 1e-3


@pytest.mark.kernel
@pytest.mark.parametrize("more", [[], [ops.Apply(unchanged)]])
def test_a_box_is_cut_along_its_own_sides_to_what_shows(ship, more):
    recipe = oriented((40, 60), augment=[ops.Affine(degrees=180, translate=0.6), *more]).bind(ship)
    along, off = np.meshgrid(np.linspace(-12, 12, 481), np.linspace(-4, 4, 161))
    points = (along + 1j * off).ravel() * np.exp(0.5j) + complex(30, 20)
    lengths = []
    for row in (recipe(ship[0], seed) for seed in range(60)):
        moved = row["matrix"] @ [points.real, points.imag, np.ones(len(points))]
        shown = moved[:, ((moved.T >= 0) & (moved.T <= (60, 40))).all(axis=1)]
        for x, y, width, height, angle in row["oriented_boxes"][: row["num_boxes"]].tolist():
            inside = (shown.T @ [1, 1j] - complex(x, y)) * np.exp(-1j * angle)
            ends = inside.real.min(), inside.real.max(), inside.imag.min(), inside.imag.max()
            assert ends == pytest.approx(np.array([-width, width, -height, height]) / 2, abs=0.5)
            turn = np.arctan2(*row["matrix"][::-1, 0]) + 0.5
            assert np.sin(2 * (angle - turn)) == pytest.approx(0, abs=1e-3)
            lengths.append(width)
    assert min(lengths) < 12 < 23.999 < max(lengths) < 24.001


def test_only_training_cuts_a_box_that_overhangs_its_image(tmp_path):
    data = ef.load_dataset(dota(tmp_path, dota_row((55, 20, 30, 8, 0))))
    row = oriented((40, 60), augment=None)(data[0])
    assert row["oriented_boxes"][0] == pytest.approx((50, 20, 20, 8, 0), abs=1e-3)
    assert as_written(data)[0] == pytest.approx((55, 20, 30, 8, 0), abs=1e-3)


def test_a_mosaic_leaves_hardly_a_centre_outside(ship):
    loader = ef.Loader(ef.concat([ship] * 16), ef.recipes.Yolo(64, task="obb"), 16)
    centres = np.concatenate([batch["bboxes"][:, :2] for batch in loader.steps(20)])
    assert len(centres) > 400
    assert (abs(centres - 0.5) > 0.5).any(axis=1).mean() < 0.015


@pytest.mark.parametrize(
    ("box", "expected"),
    [
        (BOX, BOX),
        ((30, 20, 8, 24, 0), (30, 20, 24, 8, np.pi / 2)),
        ((30, 20, 24, 8, -0.7), (30, 20, 24, 8, -0.7)),
        ((30, 20, 24, 8, -0.9), (30, 20, 24, 8, np.pi - 0.9)),
    ],
)
def test_every_format_gives_the_same_box(tmp_path, load, box, expected):
    x, y, width, height, angle = box
    shares = " ".join(map(str, (corners(*box) / (60, 40)).ravel()))
    files = {"images/a.jpg": None, "labels/a.txt": f"0 {shares}", "classes.txt": "ship"}
    exports.write(tmp_path / "yolo", files)
    upright = (x - width / 2, y - height / 2, x + width / 2, y + height / 2)
    turn = f"<name>rotation</name><value>{np.degrees(angle) % 360}</value>"
    thing = exports.voc_object(
        "ship", upright, f"<attributes><attribute>{turn}</attribute></attributes>"
    )
    voc = {"Annotations/a.xml": exports.voc_file(thing), "JPEGImages/a.jpg": None}
    exports.write(tmp_path / "voc", voc)
    file = coco_file()
    record = {"bbox": [*upright[:2], width, height], "attributes": {"rotation": np.degrees(angle)}}
    file["annotations"] = [file["annotations"][2] | record | {"iscrowd": 0}]
    folders = tmp_path / "yolo", tmp_path / "voc", dota(tmp_path / "dota", dota_row(box))
    for n, data in enumerate([*map(ef.load_dataset, folders), load(file)]):
        data.save(tmp_path / f"saved{n}.json")
        for each in data, ef.load_dataset(tmp_path / f"saved{n}.json"), ef.concat([data, data]):
            assert as_written(each)[0] == pytest.approx(expected, abs=0.02)


def test_yolos_boxes_are_the_same_in_shares(ship):
    row = ef.recipes.Yolo((40, 60), task="obb", mode="eval").bind(ship)(ship[0])
    assert row["bboxes"][0] * (60, 40, 60, 40, 1) == pytest.approx(BOX, abs=1e-3)


def test_a_plain_box_and_a_mask_have_oriented_boxes_too():
    y, x = np.indices((40, 60)) + 0.5
    along = (x - 30 + 1j * (y - 20)) * np.exp(-0.5j)
    mask = (abs(along.real) < 15) & (abs(along.imag) < 6)
    image = np.zeros((40, 60, 3), np.uint8)
    boxed = ef.Dataset.from_arrays([image], labels=[[0]], boxes=[[[4, 6, 14, 26]]])
    masked = ef.Dataset.from_arrays([image], labels=[[0]], masks=[mask[None]])
    assert as_written(boxed)[0] == pytest.approx((9, 16, 20, 10, np.pi / 2))
    assert as_written(masked)[0, :4] == pytest.approx((30, 20, 30, 12), abs=1.4)
    assert as_written(masked)[0, 4] == pytest.approx(0.5, abs=0.04)


@pytest.mark.parametrize(
    "text",
    [
        "imagesource:GoogleEarth\r\ngsd:0.26\r\n{0} ship 1\r\n",
        "\ufeff\n\n{0}  ship\t1\n\n",
        "'acquisition dates':2017\n{1},ship,1",
        "{0} ship 2",
    ],
)
def test_dota_as_people_save_it(tmp_path, text):
    numbers = dota_row(ending="").strip()
    data = ef.load_dataset(dota(tmp_path, text.format(numbers, numbers.replace(" ", ","))))
    assert (data.classes, data.objects.difficult.tolist()) == (("ship",), [True])
    assert as_written(data)[0] == pytest.approx(BOX, abs=1e-3)


def test_a_bad_dota_row_is_named(tmp_path):
    text = f"{dota_row(ending='storage tank')}\n1 2 3 4 ship 0\n"
    data = load_with_problems(dota(tmp_path, text), ["invalid_row"])
    assert data.classes == ("storage tank",)
    assert (data.problems[0].file[-6:], data.problems[0].where) == ("P1.txt", "line 2")


def test_a_score_is_no_part_of_a_name(tmp_path):
    endings = "ship 0.93", "ship -1", "737-800 0", "Boeing 747"
    text = "\n".join(dota_row(ending=ending) for ending in endings)
    data = load_with_problems(dota(tmp_path, text), ["extra_columns"] * 2)
    assert data.classes == ("737-800", "Boeing 747", "ship")
    assert not data.objects.difficult.any()


def test_real_dota(shared):
    data = ef.load_dataset(shared / "obb/dota_labeltxt")
    counts = Counter(data.classes[label] for label in data.objects.labels)
    assert (len(data), counts.total(), data.objects.difficult.sum()) == (5, 928, 67)
    assert counts.most_common(2) == [("ship", 561), ("storage-tank", 255)]
