"""Pixels, boxes and masks stay together under every augmentation."""

import pickle
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import ExifTags, Image

import evenfeed as ef
from evenfeed.images import jpeg
from evenfeed.images.stored import DecodeRule, Stored
from evenfeed.recipes import (
    Classification,
    Detection,
    Detr,
    MaskRCNN,
    RetinaNet,
    ShapeMask,
    Torchvision,
)
from evenfeed.render.pixels import MEAN, STD
from tests.builders import (
    coco_file,
    encoded,
    leaves,
    noise,
    refused_as_argument,
    seeds,
    shapes_dataset,
)

DATA, LARGE = shapes_dataset(), shapes_dataset(5, scale=9)
ANCHORS = ef.Anchors(3, 5)


def turn(sample, rng):
    """Transposes half of the images, and drops the objects of class 2 with their pixels."""
    sample.image[..., 2] = 0
    if rng.random() < 0.5:
        return sample.replace(keep=sample.labels != 2)
    return sample.replace(
        image=sample.image.transpose(1, 0, 2),
        boxes=sample.boxes[:, [1, 0, 3, 2]],
        masks=sample.masks.transpose(0, 2, 1),
        keep=np.flatnonzero(sample.labels != 2),
    )


def seen(recipe, row):
    """Pixels from 0 to 1 as [height, width, 3], boxes as (x0, y0, x1, y1), labels, and masks."""
    if isinstance(recipe, Torchvision):
        target = row["targets"]
        return (
            row["images"].transpose(1, 2, 0),
            target["boxes"],
            target["labels"] - 1,
            target["masks"],
        )
    if isinstance(recipe, Detr):
        target, image = row["labels"], row["pixel_values"].transpose(1, 2, 0) * STD + MEAN
        width, height = row["pixel_mask"][0].sum(), row["pixel_mask"][:, 0].sum()
        centres, sides = np.split(target["boxes"] * ((width, height) * 2), 2, axis=1)
        boxes = np.hstack([centres - sides / 2, centres + sides / 2])
        return image * row["pixel_mask"][..., None], boxes, target["class_labels"], target["masks"]
    count = row["num_boxes"]
    boxes = row["boxes"][:count, [1, 0, 3, 2]]
    return row["image"] / 255, boxes, row["classes"][:count], row["masks"][:count]


def core(mask, depth=2):
    """Without the rim, where resampling mixes neighbours."""
    padded = np.pad(mask, depth)
    return np.lib.stride_tricks.sliding_window_view(padded, (2 * depth + 1,) * 2).all(axis=(2, 3))


augments = st.builds(
    ef.Augment,
    flip=st.just(0.5),
    scale=st.sampled_from([(1, 1), (0.5, 1.6)]),
    color=st.sampled_from([0, 0.15]),
    copy_paste=st.sampled_from([0, 2.5]),
    transform=st.sampled_from([None, turn]),
)
WITH_MASKS = [
    Detection((110, 140), True, dtype="uint8"),
    Torchvision(100, 130, True),
    Detr(100, 130, True),
]


@pytest.mark.parametrize("recipe", WITH_MASKS, ids=lambda recipe: type(recipe).__name__)
@given(augments, st.sampled_from([*DATA, *LARGE]), seeds)
@example(ef.Augment(scale=(1, 1), color=0.15, copy_paste=2.5), DATA[1], 187)  # two objects touch
def test_pixels_boxes_and_masks_stay_aligned(recipe, augment, sample, seed):
    recipe = replace(recipe, augment=augment)
    image, boxes, labels, masks = seen(recipe, recipe(sample, seed))
    for label in range(3):
        of_class = masks[labels == label].any(axis=0)
        assert all((image[core(mask), label] > 0.5).all() for mask in masks[labels == label])
        # Up to a tenth of an object may stay in sight when it counts as hidden.
        strays = core(image[..., label] > 0.5) & ~of_class
        assert strays.sum() <= (0.01 * strays.size if augment.copy_paste else 0)
    assert not core(masks.sum(axis=0) > 1, 1).any()
    for box, mask in zip(boxes, masks, strict=True):
        ys, xs = np.nonzero(mask)
        if len(ys):
            around = np.array([xs.min(), ys.min(), xs.max() + 1, ys.max() + 1])
            assert ((around - box) * [1, 1, -1, -1] > -1.01).all()
            assert augment.scale != (1, 1) or np.abs(around - box).max() < 4


def test_predicting_needs_no_boxes_for_a_replaced_image():
    row = RetinaNet(48, anchors=ANCHORS, mode="predict")(DATA[1].replace(image=noise(7, 9)))
    assert row["image_info"][0].tolist() == [7, 9]


def flip_rows(sample, rng):
    return {"pixels": sample.image[:9, :9][:: rng.choice([-1, 1])], "more": {"draw": rng.random(2)}}


EVERYTHING = ef.Augment(color=0.3, copy_paste=1.5, transform=turn)
RECIPES = [
    RetinaNet(48, anchors=ANCHORS, augment=EVERYTHING),
    MaskRCNN(48, anchors=ANCHORS, augment=EVERYTHING, mask_crop_size=70, rpn_batch_size_per_im=16),
    ShapeMask(48, anchors=ANCHORS, augment=EVERYTHING),
    Detection(120, True, augment=EVERYTHING),
    Torchvision(150, 200, True, augment=EVERYTHING),
    Detr(150, 200, True, augment=EVERYTHING),
    Classification(24, augment=replace(EVERYTHING, copy_paste=0)),
    flip_rows,
]
each_recipe = pytest.mark.parametrize("recipe", RECIPES, ids=lambda recipe: type(recipe).__name__)


def rows_of(batch):
    def row(tree, number):
        if isinstance(tree, dict):
            return {name: row(tree[name], number) for name in tree if name != "anchor_boxes"}
        return tree[number]

    rows = (leaves(row(batch, number)) for number in np.flatnonzero(batch["valid"]))
    return [{name: (x.shape, x.tobytes()) for name, x in each.items()} for each in rows]


@each_recipe
def test_rows_are_the_same_for_any_workers_and_ranks_and_in_reused_memory(recipe):
    data = shapes_dataset(21)

    def stream(world_size, workers):
        options = {"world_size": world_size, "workers": workers}
        loaders = [
            ef.Loader(data, recipe, 8 // world_size, rank=r, **options) for r in range(world_size)
        ]
        rows = []
        for batches in (each for _ in range(2) for each in zip(*loaders, strict=True)):
            for batch in batches:
                rows += rows_of(batch)
                for name, array in leaves(batch).items():
                    array[...] = array if "anchor_boxes" in name else 1
        return rows

    whole = stream(1, 0)
    assert len(whole) == 42
    assert whole == stream(2, 3) == stream(4, 1)
    copy = pickle.loads(pickle.dumps(ef.Loader(data, recipe, 8)))
    assert rows_of(copy.batch(0, 1)) == whole[8:16]


@pytest.mark.kernel
@pytest.mark.filterwarnings("ignore:One item has 80")
@pytest.mark.parametrize("recipe", RECIPES[:-1], ids=lambda recipe: type(recipe).__name__)
@pytest.mark.parametrize("mode", ["train", "eval"])
def test_no_objects_or_800_or_one_pixel_wide(recipe, mode):
    sizes, counts = [(30, 30), (40, 40), (300, 1), (1, 300), (1, 1)], [0, 800, 1, 2, 1]
    masks = [
        np.arange(n)[:, None, None] * 2 % (h * w) == np.arange(h * w).reshape(h, w)
        for n, (h, w) in zip(counts, sizes, strict=True)
    ]
    labels = [[number % 2 for number in range(count)] for count in counts]
    data = ef.Dataset.from_arrays([noise(*size) for size in sizes], labels=labels, masks=masks)
    for batch in ef.Loader(data, replace(recipe, mode=mode), 5).steps(3):
        assert all(np.isfinite(array).all() for array in leaves(batch).values())
        assert {len(batch[name]) for name in batch if not isinstance(batch[name], dict)} == {5}
        for target in batch.get("targets", []):
            assert target["masks"].shape[:1] == target["labels"].shape == target["boxes"].shape[:1]
            assert (target["boxes"][:, 2:] > target["boxes"][:, :2]).all()


def test_colour_changes_only_pixels_and_only_in_training():
    plain, coloured = (Detection(64, augment=ef.Augment(color=c), dtype="uint8") for c in (0, 0.5))
    sample = DATA[0]
    before = sample.image.copy()
    assert np.array_equal(plain(sample)["boxes"], coloured(sample)["boxes"])
    assert np.array_equal(sample.image, before)
    grey = ef.Dataset.from_arrays([np.full((8, 8, 3), 100, np.uint8)], labels=[0])[0]
    levels = [int(coloured(grey, seed)["image"][0, 0, 0]) for seed in range(200)]
    assert (min(levels), np.mean(levels), max(levels)) == pytest.approx((50, 100, 150), abs=4)
    assert replace(coloured, mode="eval")(grey)["image"][0, 0, 0] == 100


def test_copy_paste_evens_out_the_objects_of_the_demo_dataset():
    def delivered(pastes):
        recipe = Detection(64, augment=ef.Augment(scale=(1, 1), copy_paste=pastes))
        loader = ef.Loader(ef.demo_dataset(), recipe, 50)
        list(loader)
        return np.array(list(loader.stats.classes.values()))

    before, after = delivered(0), delivered(1.5)
    imbalance = [-np.log(counts / counts.mean()).mean() for counts in (before, after)]
    assert imbalance[1] < imbalance[0] / 2
    assert after.sum() - before.sum() == pytest.approx(1.5 * 600, rel=0.1)
    assert after[0] <= before[0]


def test_an_object_without_a_mask_is_pasted_as_a_box_and_hides_what_it_covers():
    red, green = np.zeros((2, 40, 40, 3), np.uint8)
    red[..., 0] = green[..., 1] = 255
    under = [[2, 15, 8, 25], [15, 15, 25, 25], [0, 18, 40, 19]]
    data = ef.Dataset.from_arrays(
        [red, green], labels=[[0] * 3, [1]], boxes=[under, [[0, 0, 30, 40]]]
    )
    recipe = Detection(40, augment=ef.Augment(0, (1, 1), copy_paste=1), dtype="uint8").bind(data)
    rows = [row for seed in range(200) if (row := recipe(data[0], seed))["classes"].max() == 1]
    for row in rows:
        *others, (y0, x0, y1, x1) = row["boxes"][: row["num_boxes"]].round().astype(int).tolist()
        assert (row["image"][..., 1] > 0).sum() == (row["image"][y0:y1, x0:x1, 1] > 0).sum() == 1200
        small = [[15, 2, 25, min(x0, 8)]] if x0 > 2 else []
        assert others == [*small, [18, 30 * (x0 == 0), 19, 10 if x0 == 10 else 40]]
    assert len({row["boxes"].tobytes() for row in rows}) == 11


def test_a_transform_works_on_copies_and_its_changes_in_place_count():
    def scribble(sample, rng):
        sample.image[:], sample.labels[:], sample.boxes[:] = 9, 2, (0, 0, 10, 10)
        sample.masks[:] = 1
        return sample

    sample, recipe = DATA[0], Detection(64, True, augment=ef.Augment(0, (1, 1), transform=scribble))
    before = sample.image.copy(), sample.masks.copy()
    row = replace(recipe, dtype="uint8")(sample)
    assert {*row["classes"][: row["num_boxes"]]} == {2}
    assert np.array_equal(row["masks"][0], row["image"][..., 0] == 9)
    assert all(map(np.array_equal, (sample.image, sample.masks), before))
    assert replace(recipe, mode="eval")(sample)["classes"][0] == sample.labels[0] != 2


def test_keep_filters_every_field(load):
    sample = load(coco_file())[0]
    for options in ({}, {"boxes": sample.boxes}, {"boxes": sample.boxes[1:]}):
        for keep in ([1], [1.0], [False, True]):
            kept = sample.replace(keep=keep, **options)
            assert (kept.boxes.tolist(), kept.labels.tolist()) == ([[20, 10, 50, 35]], [2])
            assert (kept.is_crowd.tolist(), kept.has_mask.tolist()) == ([True], [False])
            assert (kept.masks.shape, kept.area.shape, kept.id) == ((1, 40, 60), (1,), 30)
    assert sample.replace(keep=[], boxes=[]).boxes.shape == (0, 4)
    others = DATA[0].replace(boxes=[[0, 0, 5, 5]] * 7, labels=[1] * 7)
    assert (others.area.tolist(), others.is_crowd.any()) == ([25] * 7, False)


@pytest.mark.parametrize(
    ("transform", "message"),
    [
        (lambda s: None, "What the function returns must be a Sample"),
        (lambda s: s.replace(image=s.image / 255), "image must be uint8 .* got float64"),
        (lambda s: s.replace(image=s.image[:9]), "boxes .* no longer fit it, because .* 60 x 9"),
        (lambda s: s.replace(image=s.image[:9], boxes=s.boxes), "masks .* no longer fit it"),
        (lambda s: s.replace(boxes=s.boxes[:1]), "1 boxes for the 2 objects .* pass keep="),
        (lambda s: s.replace(boxes=s.boxes[:1], labels=[0]), "cannot tell which are crowds"),
        (lambda s: s.replace(boxes=s.boxes * np.nan), r"boxes\[0\] is \[nan"),
        (lambda s: s.replace(boxes=s.boxes[:, ::-1]), "x0 <= x1"),
        (lambda s: s.replace(labels=[0, 3]), r"labels\[1\] is 3"),
        (lambda s: s.labels.fill(-1) or s, r"labels\[0\] is -1"),
        (lambda s: s.replace(masks=np.ones((2, 4, 4))), r"\[objects, 40, 60\], got"),
        (lambda s: s.replace(labels=[0, 1], keep=[1, 0]), "keep that reorders"),
        (lambda s: s.replace(keep=[2]), "keep must be 2 flags, or indices below 2"),
    ],
)
def test_a_transforms_mistake_is_named_with_its_file(load, transform, message):
    recipe = Detection(32, True, augment=ef.Augment(transform=lambda sample, _: transform(sample)))
    with refused_as_argument(f"(?s)(?=.*a.jpg).*{message}"):
        recipe(load(coco_file())[0])


def test_masks_are_needed_after_a_transform_only_if_the_recipe_uses_them():
    def halve(sample, _):
        return sample.replace(image=sample.image[::2, ::2], boxes=sample.boxes / 2)

    augment, data = ef.Augment(scale=(1, 1), copy_paste=1, transform=halve), shapes_dataset()
    assert Detection(64, augment=augment)(data[0])["num_boxes"] > len(data[0].labels)
    with refused_as_argument("masks of item 0 no longer fit"):
        Detection(64, True, augment=augment)(data[0])
    with pytest.raises(ef.DataError, match="no object in .* has a mask"):
        Detection(64, True, augment=augment)(shapes_dataset(with_masks=False)[0])


def photo(format="JPEG", **options):
    """Fine stripes, which alias, over a bright rectangle whose edges show any shift."""
    pixels = np.zeros((1003, 1301, 3), np.uint8)
    pixels[:, ::2, 0], pixels[200:700, 300:900, 1] = 255, 255
    return encoded(pixels, format, **options)


@pytest.mark.parametrize("size", [40, 150, 320])
@pytest.mark.parametrize("flip", [0, 1])
@pytest.mark.parametrize("format", ["JPEG", "PNG"])
def test_a_large_photo_is_reduced_first_without_moving(format, flip, size):
    data = ef.Dataset.from_arrays([photo(format)], labels=[0], boxes=[[[300, 200, 900, 700]]])
    recipe = RetinaNet(size, anchors=ANCHORS, augment=ef.Augment(flip, (1, 1)), dtype="uint8")
    reduced, direct = recipe(data[0]), replace(recipe, compat=True)(data[0])
    for name, value in leaves(reduced).items():
        # The parser's boxes have been rounded to float32 on their way.
        assert name == "/image" or value == pytest.approx(leaves(direct)[name], abs=1e-5)
    # Without the outermost columns: a JPEG's last block is partly the encoder's padding.
    stripes = [row["image"][: size // 10, 1 : size - 1, 0].std() for row in (reduced, direct)]
    assert stripes[0] < stripes[1] / 10
    bright = reduced["image"][..., 1] * (reduced["image"][..., 1] > (0 if format == "PNG" else 45))
    if format == "PNG":
        centre = (np.indices(bright.shape) + 0.5).reshape(2, -1) @ bright.ravel() / bright.sum()
        expected = np.array([450, 701 if flip else 600]) * reduced["image_info"][2]
        assert centre == pytest.approx(expected, abs=0.1)
    else:
        png = ef.Dataset.from_arrays([photo("PNG")], labels=[0])
        assert np.abs(np.int16(reduced["image"]) - recipe(png[0])["image"]).mean() < 2


def test_the_decoder_reduces_an_upright_jpeg_only_as_far_as_every_draw_allows(monkeypatch):
    shapes, decode = [], jpeg.decode_reduced
    monkeypatch.setattr(
        jpeg,
        "decode_reduced",
        lambda *a, **k: shapes.append((x := decode(*a, **k)).shape[1]) or x,
    )
    sample = ef.Dataset.from_arrays([photo()], labels=[0])[0]
    for size, high in ((651, 1), (650, 1), (325, 1), (325, 1.1), (20, 1)):
        Detection(size, augment=ef.Augment(scale=(0.1, high)))(sample)
    assert shapes == [1301, 651, 326, 651, 163]

    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    pixels, size = Stored(photo(exif=exif), "x", DecodeRule(True)).decode(None, 4)
    assert (size, pixels.shape) == ((1301, 1003), (326, 251, 3))


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: ef.Augment(color=40), "color must be a finite number from 0 to 1"),
        (lambda: ef.Augment(copy_paste=True), "copy_paste must be a number"),
        (lambda: ef.Augment(transform="flip"), r"transform must be a function \(sample, rng\)"),
        (lambda: Classification(augment=ef.Augment(copy_paste=1)), "would change an image's class"),
    ],
)
def test_a_bad_argument_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
