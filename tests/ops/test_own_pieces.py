"""Users' own functions: `Pixels`, `Warp`, `Apply` with a chance, and `targets`."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops, recipes
from evenfeed.images.stores import Stored
from evenfeed.loading import image_batch
from evenfeed.recipes import Detection
from tests.builders import encoded, leaves, noise, refused_as_argument, shapes_dataset, valid_rows
from tests.ops.lists import COLORS, FITS, geometry, op_lists, speckled, tilted, unchanged

DATA = shapes_dataset(8)
SEEDS = st.integers(0, 2**32)


def marked(image, rng):
    image[:4, :4] = 255
    return image


def inverted(image, rng):
    return 255 - image


def small(kind, **options):
    size = {"min_size": 64, "max_size": 96} if hasattr(kind, "min_size") else {"size": 128}
    return kind(**size, **options)


@settings(max_examples=60)
@given(
    op_lists(*geometry(), *COLORS, st.builds(ops.IoUCrop), once=(ops.Mosaic, ops.MixUp)),
    st.integers(0, 6),
    SEEDS,
    FITS,
)
def test_pixels_leaves_every_label_where_it_is(augment, place, seed, fit):
    painted = [*augment[:place], ops.Pixels(speckled), *augment[place:]]
    plain, own = (
        Detection(48, True, augment=[*each, ops.Drop()], fit=fit).bind(DATA)(DATA[seed % 8], seed)
        for each in (augment, painted)
    )
    assert [name for name in plain if not np.array_equal(plain[name], own[name])] == ["image"]


@pytest.mark.parametrize("channels_first", [False, True])
def test_pixels_at_the_end_gets_the_finished_picture(channels_first):
    options = {"dtype": "uint8", "channels_first": channels_first}
    plain, own = (
        ef.Loader(DATA, Detection((48, 40), augment=each, **options), 8).batch(0, 0)["image"]
        for each in (ops.yolo(), [*ops.yolo(), ops.Pixels(inverted)])
    )
    assert np.array_equal(own, 255 - plain)


def test_the_list_is_the_order():
    black = ef.Dataset.from_arrays([np.zeros((16, 16, 3), np.uint8)] * 4, labels=[0] * 4)

    def image(*augment):
        return Detection(16, augment=augment, dtype="uint8").bind(black)(black[0])["image"][..., 0]

    mark, flip = ops.Pixels(marked), ops.Flip(1)
    assert image(flip, mark)[0].tolist() == [255] * 4 + [0] * 12
    assert image(mark, flip)[0].tolist() == [0] * 12 + [255] * 4
    assert image(mark, flip, mark)[0].tolist() == [255] * 4 + [0] * 8 + [255] * 4
    assert (image(ops.Pixels(inverted), ops.Mosaic(), ops.Affine((4, 4))) == 255).all()


def test_pixels_gets_a_large_photo_at_the_size_that_the_output_needs():
    data, shapes = ef.Dataset.from_arrays([encoded(noise(800, 1200))], labels=[0]), []
    note = ops.Pixels(lambda image, rng: shapes.append(image.shape) or image)
    for augment in [note], [note, ops.Crop()]:
        Detection(128, augment=augment)(data[0])
    assert shapes == [(100, 150, 3), (800, 1200, 3)]


@pytest.mark.parametrize(
    "op", [ops.Pixels(speckled, 0.25), ops.Apply(unchanged, 0.25), ops.CopyPaste(0.25)]
)
def test_only_the_rows_that_draw_an_op_pay_for_it(op, monkeypatch):
    data, made, flatten = DATA.subset([0, 1] * 100), [], image_batch.flatten
    loader = ef.Loader(data, Detection(32, augment=[ops.Rotate90(), op], max_instances=9), 200)
    loader.batch(0, 0)
    monkeypatch.setattr(image_batch, "flatten", lambda *a: made.append(1) or flatten(*a))
    plain = ef.Loader(data, Detection(32, augment=[ops.Rotate90()], max_instances=9), 200)
    own, plain = loader.batch(0, 0), plain.batch(0, 0)
    changed = (own["image"] != plain["image"]).any(axis=(1, 2, 3)).sum()
    assert 30 < (changed if isinstance(op, ops.Pixels) else len(made)) < 70
    assert changed < 70


def test_a_paste_decodes_large_photos_reduced(monkeypatch):
    image = np.zeros((800, 1200, 3), np.uint8)
    image[200:600, 300:700] = 255
    square = [[[300, 200, 700, 200, 700, 600, 300, 600]]]
    data = ef.Dataset.from_arrays([encoded(image)] * 2, labels=[[0]] * 2, masks=[square] * 2)
    factors, decode = [], Stored.decode
    monkeypatch.setattr(Stored, "decode", lambda s, *a: factors.append(a[1]) or decode(s, *a))
    row = Detection(128, True, augment=[ops.CopyPaste(1)], dtype="uint8")(data[0])
    assert factors == [8, 8]
    assert row["image_info"][:2].tolist() == [[800, 1200], [128, 128]]
    assert row["num_boxes"] == 2
    assert np.count_nonzero(row["masks"].any(axis=0) != (row["image"][..., 0] > 127)) < 100


def test_since_is_the_first_epoch():
    recipe = Detection(32, augment=[ops.Mosaic(since=1, until=2)], max_instances=16)
    loader = ef.Loader(DATA, recipe, 8, strategy=ef.Sequential(DATA))
    first, second, third = (loader.batch(epoch, 0)["image"] for epoch in range(3))
    assert np.array_equal(first, third)
    assert not np.array_equal(first, second)
    assert repr(recipe.augment) == "(Mosaic(p=1.0, since=1, until=2),)"


def test_an_augment_may_stand_in_a_list():
    augment = ef.Augment(color=0.3)
    five = [ops.Photometric(0.3, 0.3, 0.3, 0, 1), ops.Flip(), ops.ScaleJitter()]
    rows = [
        valid_rows(ef.Loader(DATA, Detection(48, augment=each), 8).batch(0, 0))
        for each in (augment, [augment], five)
    ]
    assert rows[0] == rows[1] == rows[2]


@pytest.mark.parametrize(
    ("augment", "shape", "has_info"),
    [
        (ops.rtdetr(), (2, 3), True),
        ([ops.Flip(0, 0.5)], (2, 3), False),
        ([ops.Warp(tilted)], (3, 3), False),
    ],
)
def test_the_ops_decide_what_describes_the_geometry(augment, shape, has_info):
    row = Detection(32, augment=augment)(DATA[0])
    assert (row["matrix"].shape, "image_info" in row, "flipped" in row) == (shape, *[has_info] * 2)


@given(SEEDS)
def test_image_info_undoes_a_list_that_flips_scales_and_crops(seed):
    data = ef.Dataset.from_arrays([noise(60, 80)], labels=[[0]], boxes=[[[20, 10, 70, 40]]])
    recipe = Detection(
        64, augment=[ops.ZoomOut(), ops.Flip(), ops.Affine((0.5, 1))], box_format="xyxy"
    )
    row = recipe(data[0], seed)
    back = ef.to_original(row["boxes"], row["image_info"], row["flipped"], box_format="xyxy")
    assert back[0] == pytest.approx([20, 10, 70, 40], abs=1e-3)


@pytest.mark.kernel
@given(SEEDS)
def test_under_perspective_points_and_boxes_follow_the_matrix(seed):
    points = np.array([[30, 25, 2], [50, 25, 2], [50, 35, 2], [30, 35, 2]], float)
    fields = {"boxes": [[[30, 25, 50, 35]]], "keypoints": [points[None]]}
    data = ef.Dataset.from_arrays([noise(60, 80)], labels=[[0]], **fields)
    options = {"keypoints": True, "oriented": True, "box_format": "xyxy"}
    row = Detection(64, augment=[ops.Warp(tilted)], **options)(data[0], seed)
    moved = np.column_stack([points[:, :2], np.ones(4)]) @ row["matrix"].T
    moved = moved[:, :2] / moved[:, 2:]
    assert row["keypoints"][0, :, :2] == pytest.approx(moved, abs=1e-3)
    assert row["boxes"][0] == pytest.approx([*moved.min(axis=0), *moved.max(axis=0)], abs=1e-3)
    x, y, width, height, angle = row["oriented_boxes"][0].tolist()
    inside = (moved @ [1, 1j] - complex(x, y)) * np.exp(-1j * angle)
    assert (np.ptp(inside.real), np.ptp(inside.imag)) == pytest.approx((width, height), abs=1e-3)


@pytest.mark.kernel
@pytest.mark.parametrize("then", [[], [ops.Aim()], [ops.Apply(unchanged)]])
def test_an_image_may_reach_behind_the_horizon(then):
    """The crop shows a small part of the image, and the tilt folds all that lies far above it."""
    mask = np.ones((1, 400, 400))
    data = ef.Dataset.from_arrays([np.full((400, 400, 3), 200, np.uint8)], labels=[0], masks=[mask])
    tilt = ops.Warp(lambda size, rng: [[1, 0, 0], [0, 1, 0], [0, 0.05, 1]])
    recipe = Detection(20, True, augment=[ops.Crop(), tilt, *then], dtype="uint8", oriented=True)
    for seed in range(10):
        row = recipe(data[0], seed)
        assert np.array_equal(row["masks"][0] * 200, row["image"][..., 0])
        assert row["boxes"][0] == pytest.approx([0, 0, 10, 20], abs=1.01)


def test_a_warp_that_enlarges_gets_the_detail():
    stripes = np.broadcast_to((np.arange(512) % 2 > 0)[:, None] * np.uint8(255), (512, 512, 3))
    data = ef.Dataset.from_arrays([encoded(stripes, "PNG")], labels=[0])
    zoom = ops.Warp(lambda size, rng: np.diag([8, 8, 1]))
    row = Detection(64, augment=[zoom], dtype="uint8")(data[0])
    assert np.array_equal(row["image"], stripes[:64, :64])


def test_a_mirroring_warp_needs_the_keypoints_twins():
    fields = {"boxes": [[[0, 0, 9, 9]]], "keypoints": [np.ones((1, 2, 3))]}
    data = ef.Dataset.from_arrays([noise(9, 9)], labels=[[0]], **fields)
    mirror = ops.Warp(lambda size, rng: [[-1, 0, size[1]], [0, 1, 0], [0, 0, 1]])
    with refused_as_argument("flip_order="):
        Detection(9, keypoints=True, augment=[mirror])(data[0])


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (ops.Pixels(lambda image, rng: image[1:]), r"must return uint8 \[\d+, \d+, 3\]"),
        (ops.Pixels(lambda image, rng: image / 255), "got float64"),
        (ops.Pixels(lambda image, rng: None), "got None"),
        (ops.Pixels(lambda image, rng: int("x")), "invalid literal"),
        (ops.Warp(lambda size, rng: int("x")), "invalid literal"),
        (ops.Warp(lambda size, rng: np.eye(3)[:2]), "must return a 3 x 3"),
        (ops.Warp(lambda size, rng: None), "must return a 3 x 3"),
        (ops.Warp(lambda size, rng: np.diag([1, np.nan, 1])), "is not finite"),
        (ops.Warp(lambda size, rng: np.diag([1, 0, 1])), "is singular"),
        (ops.Warp(lambda size, rng: np.zeros((3, 3))), "is singular"),
        (ops.Warp(lambda size, rng: [[1, 0, 0], [0, 1, 0], [-0.5, 0, 1]]), "folds the canvas"),
    ],
)
@pytest.mark.parametrize("workers", [0, 2])
def test_a_functions_fault_names_the_op_and_the_image(op, message, workers):
    recipe, kind = Detection(32, augment=[op]), type(op).__name__
    loader = ef.Loader(DATA, recipe, 4, strategy=ef.Sequential(DATA), workers=workers)
    with pytest.raises(ValueError, match=rf"(?s){message}.*In {kind}\(.*\), on item 0\."):
        loader.batch(0, 0)


def test_a_matrix_may_have_any_scale_and_sign():
    matrix = np.array([[1, 0.1, 0], [0, 1, 0], [0, 0.001, 1]])
    plain, scaled = (
        Detection(32, augment=[ops.Warp(lambda size, rng, k=k: k * matrix)])(DATA[0])
        for k in (1, -4)
    )
    assert np.array_equal(plain["image"], scaled["image"])


@pytest.mark.parametrize("mode", ["train", "eval"])
@pytest.mark.parametrize(
    ("name", "options"),
    [
        *((name, {}) for name in recipes.__all__),
        *((name, {"masks": True}) for name in ("Detection", "Detr", "Torchvision")),
        ("Yolo", {"task": "obb"}),
        ("Yolo", {"task": "segment"}),
        ("Yolo", {"task": "segment", "overlap_mask": False}),
    ],
)
def test_every_recipe_takes_targets(name, options, mode):
    rows = []

    def total(row):
        rows.append(leaves(row))
        assert not any(
            getattr(each, "shape", ()) and each.flags.writeable for each in rows[-1].values()
        )
        return {"total": np.float64(row["matrix"].sum())}

    recipe = small(getattr(recipes, name), mode=mode, targets=total, **options)
    batch = ef.Loader(DATA, recipe, 4, workers=2).batch(0, 0)
    assert batch["total"] == pytest.approx(batch["matrix"].sum(axis=(1, 2)))
    recipe(DATA[0])
    expected = leaves(replace(recipe, targets=None)(DATA[0]))
    expected.pop("/batch_idx", None)
    assert rows[-1].keys() == expected.keys()
    assert all(np.array_equal(rows[-1][key], expected[key]) for key in expected)


def test_a_forecast_takes_pixels_and_warp():
    own = [
        ops.Mosaic(),
        ops.Pixels(speckled, 0.5),
        ops.Warp(tilted, 0.7),
        ops.Crop(),
        ops.Drop(0.5),
    ]
    recipe = recipes.Yolo(32, augment=own)
    loader = ef.Loader(DATA, recipe, 4, seed=3)
    list(loader)
    found = ef.forecast(ef.Shuffle(DATA), DATA, batch_size=4, seed=3, recipe=recipe)
    assert found.counts.tolist() == [*loader.stats.classes.values()]


@pytest.mark.kernel
@settings(max_examples=150)
@given(op_lists(*geometry(), once=()), SEEDS)
def test_a_polygon_is_cut_as_its_drawn_mask_is(augment, seed):
    """Two concave parts, whose sides lie on the pixels' edges, so that both ways see one shape."""
    parts = [
        [8, 8, 16, 8, 16, 48, 40, 48, 40, 8, 48, 8, 48, 56, 8, 56],
        [52, 0, 64, 0, 64, 9, 52, 9],
    ]
    polygons = ef.Dataset.from_arrays([noise(64, 64)], labels=[[0]], masks=[[parts]])
    drawn = ef.Dataset.from_arrays([noise(64, 64)], labels=[[0]], masks=[polygons[0].masks])
    recipe = Detection(64, augment=[ops.Affine((1, 3), translate=0.5), *augment])
    cut, twin = (recipe(data[0], seed) for data in (polygons, drawn))
    assert cut["num_boxes"] == twin["num_boxes"]
    # The twin takes whole pixels of the image, so its box may be larger by one of those.
    assert ((cut["boxes"] - twin["boxes"]) * [1, 1, -1, -1] > -1e-3).all()
    slants = "degrees", "shear", "perspective", "function"
    if not any(getattr(op, name, 0) for op in augment for name in slants):
        assert cut["boxes"] == pytest.approx(twin["boxes"], abs=1e-3)


@pytest.mark.parametrize("place", range(3))
def test_aim_works_wherever_pixels_stands(place):
    image = np.zeros((200, 300, 3), np.uint8)
    image[90:110, 270:290] = 255
    data = ef.Dataset.from_arrays([image], labels=[[0]], boxes=[[[270, 90, 290, 110]]])
    augment = [ops.Crop(), ops.Flip()]
    augment.insert(place, ops.Pixels(inverted))
    recipe = Detection(50, augment=[*augment, ops.Aim()], dtype="uint8")
    for seed in range(5):
        row = recipe(data[0], seed)
        y0, x0, y1, x1 = np.rint(row["boxes"][0]).astype(int)
        assert (row["image"][y0:y1, x0:x1] == 0).sum() == (row["image"] == 0).sum() == 1200


@pytest.mark.parametrize("first", [ops.Pixels(unchanged), ops.CopyPaste(1)])
def test_a_new_image_keeps_its_detail_for_a_warp(first):
    data = ef.Dataset.from_arrays([noise(256, 256)], labels=[0])
    zoom = ops.Warp(lambda size, rng: np.diag([8, 8, 1]))
    row = Detection(32, augment=[first, zoom], dtype="uint8")(data[0])
    assert np.array_equal(row["image"], data[0].image[:32, :32])


def test_a_painted_picture_keeps_its_detail_for_a_function_that_crops():
    data = ef.Dataset.from_arrays([noise(256, 256)], labels=[0])
    crop = ops.Apply(lambda sample, rng: sample.replace(image=sample.image[:32, :32]))
    row = recipes.Classification(32, augment=[ops.Pixels(inverted), crop], dtype="uint8")(data[0])
    assert np.array_equal(row["image"], 255 - data[0].image[:32, :32])


def test_an_apply_that_is_not_drawn_leaves_the_chance_of_aim():
    data = ef.Dataset.from_arrays([noise(200, 200)], labels=[[0]], boxes=[[[0, 0, 4, 4]]])
    recipe = Detection(16, augment=[ops.Crop(), ops.Apply(unchanged, 0), ops.Flip(), ops.Aim(0.5)])
    assert (
        0.42 < ef.Loader(data.subset([0] * 400), recipe, 400).batch(0, 0)["num_boxes"].mean() < 0.58
    )


def test_a_mirror_before_apply_needs_the_keypoints_twins():
    fields = {"boxes": [[[0, 0, 9, 9]]], "keypoints": [np.ones((1, 2, 3))]}
    data = ef.Dataset.from_arrays([noise(9, 9)], labels=[[0]], **fields)
    mirror = ops.Warp(lambda size, rng: [[-1, 0, size[1]], [0, 1, 0], [0, 0, 1]])
    with refused_as_argument("flip_order="):
        Detection(9, keypoints=True, augment=[mirror, ops.Apply(unchanged)])(data[0])


@pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
def test_new_images_keep_the_oriented_boxes_that_they_do_not_touch(shared):
    data = ef.load_dataset(shared / "obb/dota8", split="train")
    plain, applied, pasted = (
        Detection(256, oriented=True, augment=[ops.Flip(1), *more]).bind(data)(data[0])
        for more in ([], [ops.Apply(unchanged)], [ops.CopyPaste(1)])
    )
    count = plain["num_boxes"]
    assert applied["boxes"] == pytest.approx(plain["boxes"], abs=1e-3)
    errors = np.abs(pasted["oriented_boxes"][:count, None] - plain["oriented_boxes"][:count])
    assert np.median(errors.max(axis=2).min(axis=1)) < 1e-3


@pytest.mark.parametrize("later", [[], [ops.Flip(1), ops.Apply(unchanged)]])
def test_what_a_paste_leaves_of_an_object_is_no_background(later):
    """The paste is as large as the image, and has a hole through which the object shows."""
    whole, holed = np.ones((2, 1, 32, 32), bool)
    holed[:, 14:18, 14:18] = False
    data = ef.Dataset.from_arrays(
        np.zeros((2, 32, 32, 3), np.uint8),
        labels=[[0], [1]],
        boxes=[[[0, 0, 32, 32]]] * 2,
        masks=[whole, holed],
    )
    recipe = recipes.Segmentation(32, augment=[ops.CopyPaste(1), *later]).bind(data)
    assert np.array_equal(recipe(data[0], seed=1)["label_map"], np.where(holed[0], 1, 255))


def test_pixels_may_return_a_single_band_without_its_axis():
    image = np.random.default_rng(0).integers(0, 256, (32, 32), np.uint8)
    data = ef.Dataset.from_arrays([image], labels=[[0]], boxes=[[[1, 1, 9, 9]]], bands="all")
    augment = [ops.Pixels(lambda image, rng: 255 - image[..., 0])]
    row = Detection(32, augment=augment, dtype="uint8").bind(data)(data[0])
    assert np.array_equal(row["image"], 255 - image[..., None])
