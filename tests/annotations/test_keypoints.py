"""Keypoints: from the files, through the dataset and the ops, to the batch."""

import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops
from tests import exports
from tests.annotations.painted import FLIP_ORDER, faces
from tests.builders import coco_file, load_with_problems, refused_as_argument, write_coco
from tests.ops.lists import FITS, geometry, op_lists

FACES = faces()
NAMES = ["nose", "left_eye", "right_eye"]
POINTS = [[9, 12, 2], [11, 8, 1], [0, 0, 0]]


def pose(size=96, **options):
    return ef.recipes.Detection(size, keypoints=True, dtype="uint8", **options)


def coco_pose(points=POINTS, names=NAMES):
    file = coco_file()
    file["categories"][1]["keypoints"] = names
    file["annotations"][1]["keypoints"] = np.ravel(points).tolist()
    return file


def yolo_pose(root, rows, config="kpt_shape: [3, 3]\nflip_idx: [0, 2, 1]"):
    files = {"data.yaml": f"train: images\nnames: [face]\n{config}", "images/a.jpg": None}
    exports.write(root, files | {"labels/a.txt": rows})
    return root


def assert_on_their_dots(row):
    """Returns the number of points that could be checked."""
    checked = 0
    for points in row["keypoints"][: row["num_boxes"]]:
        assert not points[points[:, 2] == 0].any()
        dots = []
        for x, y, visibility in points.tolist():
            top, left = max(round(y) - 1, 0), max(round(x) - 1, 0)
            near = row["image"][top : round(y) + 1, left : round(x) + 1].max(axis=(0, 1))
            dots.append(near.argmax() if visibility and near.max() > 100 else None)
            assert (dots[-1] is not None) == bool(visibility)
        is_mirrored = any(dot == FLIP_ORDER[k] != k for k, dot in enumerate(dots))
        if None not in dots:
            assert tuple(dots) == (FLIP_ORDER if is_mirrored else (0, 1, 2))
            (ax, ay), (bx, by) = points[1:, :2] - points[0, :2]
            assert ax * by < ay * bx  # The left eye is on the face's left, mirrored or not.
            checked += 3
    return checked


@pytest.mark.kernel
@settings(max_examples=100)
@given(op_lists(*geometry(st.sampled_from([(1, 1), (0.9, 1.5)]))[:5]), st.integers(0, 2**32), FITS)
def test_points_stay_on_their_dots_through_any_list(augment, seed, fit):
    assert_on_their_dots(pose(192, augment=augment, fit=fit).bind(FACES)(FACES[seed % 6], seed))


@pytest.mark.parametrize("augment", [ef.Augment(scale=(0.8, 1.6)), ops.yolo(scale=0.2, degrees=90)])
def test_points_stay_on_their_dots_in_a_loader(augment):
    augment = augment if isinstance(augment, ef.Augment) else augment[:2]
    checked = 0
    for batch in ef.Loader(FACES, pose(augment=augment), 3).steps(10):
        rows = ({key: value[n] for key, value in batch.items()} for n in range(3))
        checked += sum(map(assert_on_their_dots, rows))
    assert checked > 30


def test_a_mirrored_left_eye_is_a_right_eye():
    sample = FACES[0]
    size = sample.image.shape[:2]
    row = pose(size, augment=[ops.Flip(1)]).bind(FACES)(sample)
    expected = sample.keypoints[0, FLIP_ORDER] * (-1, 1, 1) + (size[1], 0, 0)
    assert row["keypoints"][0] == pytest.approx(expected, abs=1e-4)
    twice = pose(size, augment=[ops.Flip(1, 1)]).bind(FACES)(sample)
    assert twice["keypoints"][0, :, :2] == pytest.approx(size[::-1] - sample.keypoints[0, :, :2])


def test_every_recipe_gives_the_same_points():
    data = faces(1)
    size = data[0].image.shape[:2]
    rows = {"mode": "eval"}
    yolo = ef.recipes.Yolo(size, task="pose", **rows).bind(data)(data[0])["keypoints"]
    rcnn = ef.recipes.Torchvision(min(size), max(size), keypoints=True, **rows).bind(data)(data[0])
    assert yolo * (*size[::-1], 1) == pytest.approx(data[0].keypoints, abs=1e-3)
    assert rcnn["targets"]["keypoints"][..., :2] == pytest.approx(data[0].keypoints[..., :2])


def test_a_pasted_object_brings_its_points():
    masks = [sample.image.any(axis=2)[None] for sample in FACES]
    given = {"boxes": [s.boxes for s in FACES], "keypoints": [s.keypoints for s in FACES]}
    images = [sample.image for sample in FACES]
    data = ef.Dataset.from_arrays(
        images, labels=[[0]] * 6, masks=masks, flip_order=FLIP_ORDER, **given
    )
    recipe = pose(160, augment=[ops.CopyPaste(1)]).bind(data)
    for seed in range(8):
        row = recipe(data[0], seed)
        assert assert_on_their_dots(
            row | {"keypoints": row["keypoints"][row["num_boxes"] - 1][None]}
        )


def test_cocos_points_names_and_order(load, tmp_path):
    data = load(coco_pose())
    assert (data.keypoint_names, data.flip_order) == (tuple(NAMES), FLIP_ORDER)
    assert data[0].keypoints.tolist() == [POINTS, [[0, 0, 0]] * 3]
    assert data.fingerprint == load(coco_file()).fingerprint
    assert load(coco_file())[0].keypoints is None
    data.save(tmp_path / "saved.json")
    again = ef.load_dataset(tmp_path / "saved.json")
    assert (again.keypoint_names, again.flip_order) == (data.keypoint_names, FLIP_ORDER)
    assert np.array_equal(again.objects.keypoints, data.objects.keypoints)


@pytest.mark.parametrize(
    ("names", "order"),
    [
        (["LEye", "REye", "Nose"], (1, 0, 2)),
        (["eye.R", "tail", "eye.L"], (2, 1, 0)),
        (["Left Paw", "lip", "right paw"], (2, 1, 0)),
        (["left_eye", "right_ear", "nose"], None),
        (["tip", "centre", "end"], None),
        (["left_ear", "right_ear", "paw_FL", "paw_FR"], None),
    ],
)
def test_the_order_comes_from_left_and_right(load, names, order):
    assert load(coco_pose(names=names)).flip_order == order


@pytest.mark.parametrize(
    ("values", "written", "expected"),
    [
        (3, "0.5 0.5 2 0.25 0.5 1 0.3 0.3 0", [[30, 20, 2], [15, 20, 1], [0, 0, 0]]),
        (2, "0.5 0.5 0.25 0.5 -1 -1", [[30, 20, 1], [15, 20, 1], [0, 0, 0]]),
    ],
)
def test_yolos_points(tmp_path, values, written, expected):
    rows = f"0 0.5 0.5 0.6 0.6 {written}\n0 0.2 0.2 0.1 0.1\n"
    data = ef.load_dataset(yolo_pose(tmp_path, rows, f"kpt_shape: [3, {values}]"))
    assert data[0].keypoints[..., :2].tolist() == [[p[:2] for p in expected], [[0, 0]] * 3]
    assert (data[0].keypoints[0, :, 2] > 0).tolist() == [True, True, False]
    assert not data[0].has_mask.any()


def test_a_wrong_number_of_points_matters_only_to_a_recipe_that_outputs_them(tmp_path):
    file = coco_pose()
    file["annotations"][0]["keypoints"] = [1, 2, 2]
    coco = ef.load_dataset(write_coco(tmp_path / "coco", file))
    root = yolo_pose(tmp_path / "yolo", "0 0.5 0.5 0.6 0.6 0.5 0.5 2 0.4 0.4 2\n")
    yolo = load_with_problems(root, ["extra_columns"])
    for data, place in (coco, r"annotations\[0\]"), (yolo, "a.txt.*line 1"):
        assert next(iter(ef.Loader(data, ef.recipes.Detection(32), 1)))["num_boxes"].shape == (1,)
        with pytest.raises(ef.DataError, match=place):
            ef.Loader(data, pose(), 1)


@pytest.mark.parametrize("augment", [ef.Augment(), [ops.Flip(0, 0.5)], ops.yolo()])
def test_a_mirror_needs_an_order(augment):
    data = faces(2, flip_order=None)
    with pytest.raises(ef.EvenfeedError, match=r"load_dataset\(\.\.\., flip_order="):
        pose(augment=augment).bind(data)
    assert pose(augment=augment, mode="eval").bind(data)(data[0])["keypoints"].shape == (1, 3, 3)
    assert pose(augment=[ops.Rotate90()]).bind(data)(data[0])["num_boxes"] == 1


@pytest.mark.parametrize("order", [[0, 1], [1, 2, 0], [0, 0, 1], "021"])
def test_an_order_swaps_pairs(load, order):
    with refused_as_argument("flip_order"):
        load(coco_pose(), flip_order=order)


def test_a_dataset_without_points_is_named(load):
    with pytest.raises(ef.EvenfeedError, match=r"annotations.json has none.*person_keypoints"):
        pose().bind(load(coco_file()))


def test_points_follow_subset_remap_and_concat(load):
    data = load(coco_pose())
    assert data.subset([1, 0])[1].keypoints.tolist() == data[0].keypoints.tolist()
    assert data.remap({"dog": None})[0].keypoints.tolist() == [POINTS]
    both = ef.concat([load(coco_file()), data])
    assert both[3].keypoints.tolist() == data[0].keypoints.tolist()
    assert not both[0].keypoints.any()
    mixed = ef.concat([data, load(coco_pose(POINTS[:2], NAMES[:2]))])
    assert len(mixed.objects) == 6
    unnamed = ef.concat([FACES, load(coco_pose(POINTS[:2], []))])
    for each, names in (mixed, "'right_eye'.*'left_eye'"), (unnamed, r"'2'\).*'1'\)"):
        with pytest.raises(ef.EvenfeedError, match=f"{names}.*same keypoints"):
            pose().bind(each)


def test_a_function_that_moves_boxes_must_move_the_points():
    def shift(sample, rng, **more):
        return sample.replace(image=np.roll(sample.image, 5, 1), boxes=sample.boxes + 5, **more)

    def shift_all(sample, rng):
        return shift(sample, rng, keypoints=sample.keypoints + np.array([5, 0, 0]))

    for make in (lambda f: ef.Augment(transform=f)), (lambda f: [ops.Flip(), ops.Apply(f)]):
        assert assert_on_their_dots(pose(augment=make(shift_all)).bind(FACES)(FACES[0]))
        assert ef.recipes.Detection(96, augment=make(shift)).bind(FACES)(FACES[0])["num_boxes"]
        with pytest.raises(ef.EvenfeedError, match="keypoints="):
            pose(augment=make(shift)).bind(FACES)(FACES[0])


@pytest.mark.parametrize(
    ("name", "shape", "visible"),
    [("tiger", (12, 12, 3), 144), ("gauge", (16, 3, 3), 48), ("gauge_mixed", (6, 3, 3), 9)],
)
@pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
def test_real_yolo_sets(shared, name, shape, visible):
    points = ef.load_dataset(shared / "pose" / name, split="train").objects.keypoints
    assert (points.shape, np.count_nonzero(points[..., 2])) == (shape, visible)


def test_real_coco_points(shared):
    path = next(shared.glob("coco/annotations/person_keypoints_val*.json"))
    data, file = ef.load_dataset(path), json.loads(path.read_text())
    assert data.flip_order == (0, *(n + (1 if n % 2 else -1) for n in range(1, 17)))
    written = sorted(each["keypoints"] for each in file["annotations"])
    assert sorted(data.objects.keypoints.reshape(-1, 51).tolist()) == written
