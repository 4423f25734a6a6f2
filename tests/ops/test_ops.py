"""What each op draws, and how a list is checked."""

import pickle
import re
from functools import partial

import numpy as np
import pytest
from hypothesis import given, settings
from scipy import stats

import evenfeed as ef
from evenfeed import ops
from evenfeed.recipes import Classification, Detection
from tests.builders import (
    coco_file,
    leaves,
    noise,
    one_image,
    refused_as_argument,
    shapes_dataset,
    write_coco,
)
from tests.ops.lists import Planned, any_list, speckled, tilted, unchanged

DATA = shapes_dataset(8)


def rows_of(recipe, count=400, data=DATA, epoch=0):
    return ef.Loader(data.subset([0] * count), recipe, count, workers=0).batch(epoch, 0)


def assert_same(first, second):
    first, second = leaves(first), leaves(second)
    assert first.keys() == second.keys()
    assert all(np.array_equal(first[name], second[name]) for name in first)


@settings(max_examples=30)
@given(any_list())
def test_ops_are_values_that_print_as_their_code(augment):
    names = {name: getattr(ops, name) for name in ops.__all__}
    names |= {each.__name__: each for each in (unchanged, speckled, tilted)}
    assert eval(repr(augment), names) == pickle.loads(pickle.dumps(augment)) == augment
    assert hash(Detection(augment=augment)) == hash(Detection(augment=tuple(augment)))


def test_until_is_printed_and_nothing_can_be_changed():
    assert repr(ops.Mosaic(0.5, until=3)) == "Mosaic(p=0.5, until=3)"
    with pytest.raises(AttributeError):
        ops.Flip().horizontal = 1


@pytest.mark.parametrize("skipped", range(8))
def test_skipping_an_op_changes_no_others_draws(skipped):
    kinds = ops.Photometric, ops.Mosaic, ops.IoUCrop, ops.MixUp, ops.Rotate90, ops.ZoomOut
    makers = [*kinds, lambda **u: ops.CopyPaste(1, **u), lambda **u: ops.Apply(inverted, **u)]
    timed = [make(until=2 if n == skipped else None) for n, make in enumerate(makers)]
    always, without = [make() for make in makers], timed[:skipped] + timed[skipped + 1 :]

    def batch(augment, epoch):
        return ef.Loader(DATA, Detection(96, augment=augment, max_instances=40), 8).batch(epoch, 0)

    assert_same(batch(timed, 1), batch(always, 1))
    assert_same(batch(timed, 2), batch(without, 2))
    assert not np.array_equal(batch(timed, 2)["image"], batch(always, 2)["image"])


def inverted(sample, rng):
    return sample.replace(image=255 - sample.image)


def test_two_ops_of_a_kind_draw_differently():
    flipped = rows_of(Detection(8, augment=[ops.Flip(), ops.Flip()]))["matrix"][:, 0, 0] < 0
    assert 0.4 < flipped.mean() < 0.6


def test_an_empty_list_gives_the_pixels_of_eval_mode():
    for kind, options in (Detection, {"fit": "center"}), (Classification, {}):
        listed, plain = (kind(48, dtype="uint8", augment=a, **options)(DATA[0]) for a in ([], None))
        assert np.abs(listed["image"].astype(int) - plain["image"]).max() <= 1
        assert listed.keys() == plain.keys() >= {"matrix", "image_info", "flipped"}


def test_affine_draws_its_ranges_about_the_centre():
    data = ef.Dataset.from_arrays([noise(40, 80)], labels=[0])
    recipe = Detection(20, augment=[ops.Affine((0.5, 1.5), 30, 0.1)])
    matrices = rows_of(recipe, data=data)["matrix"]
    angles = np.degrees(np.arctan2(matrices[:, 1, 0], matrices[:, 0, 0]))
    scales, (x, y) = np.hypot(*matrices[:, :, 0].T) * 4, (matrices @ [40, 20, 1]).T
    for values, low, high in (angles, -30, 30), (scales, 0.5, 1.5), (x, 8, 12), (y, 8, 12):
        assert stats.kstest(values, stats.uniform(low, high - low).cdf).pvalue > 0.001


def test_a_mosaics_four_images_meet_in_the_middle_half():
    batch = ef.Loader(DATA, Planned(64, augment=[ops.Mosaic()]), 8).batch(0, 0)
    for item, layers in zip(batch["index"], batch["layers"], strict=True):
        assert layers[0]["item"] == item
        assert len({layer["item"] for layer in layers}) == 4
        ends = [(1, 1, 1), (0, 1, 1), (1, 0, 1), (0, 0, 1)]
        sizes = [(*DATA.sizes[layer["item"], ::-1], 1) for layer in layers]
        corners = np.array(
            [a["matrix"] @ np.multiply(*b) for a, *b in zip(layers, ends, sizes, strict=True)]
        )
        assert np.ptp(corners, axis=0).max() < 1e-9
        assert (np.abs(corners[0, :2] - 32) <= 16).all()
        for layer, size in zip(layers, sizes, strict=True):
            assert (layer["matrix"].diagonal() * size)[:2].max() == pytest.approx(32)


@pytest.mark.parametrize("alpha", [0.2, 1, 32])
def test_mixup_blends_images_and_labels_by_a_beta(alpha):
    greys = [np.full((8 + n, 12, 3), 60 * n, np.uint8) for n in range(4)]
    data = ef.Dataset.from_arrays(greys * 150, labels=[0, 1, 2, 3] * 150)
    recipe = Classification(4, augment=[ops.MixUp(1, alpha)], dtype="uint8")
    batch = ef.Loader(data, recipe, 600).batch(0, 0)
    assert batch["label"].sum(axis=1) == pytest.approx(1)
    assert batch["image"][:, 2, 2, 0] == pytest.approx(batch["label"] @ [0, 60, 120, 180], abs=0.51)
    shares = batch["label"][np.arange(600), batch["index"] % 4]
    is_mixed = np.count_nonzero(batch["label"], axis=1) > 1
    assert stats.kstest(shares[is_mixed], stats.beta(alpha, alpha).cdf).pvalue > 0.001


def test_with_mixup_the_label_is_always_a_row_of_shares():
    data = ef.Dataset.from_arrays([noise(8, 8)] * 2, labels=[0, 1])
    for options in {"mode": "train"}, {"mode": "eval"}:
        recipe = Classification(4, augment=[ops.MixUp(until=0)], **options)
        label = recipe.bind(data)(data[1])["label"]
        assert (label.dtype, label.tolist()) == (np.float32, [0, 1])


def test_the_iou_crop_drops_the_objects_whose_centre_it_cuts_away():
    boxes = np.array([[5, 5, 45, 45], [55, 50, 95, 95], [20, 60, 50, 90]], float)
    data = ef.Dataset.from_arrays([noise(100, 100)], labels=[[0, 1, 2]], boxes=[boxes])
    batch = rows_of(Detection(50, augment=[ops.IoUCrop(1)], fit="stretch"), data=data)
    centres = batch["matrix"] @ np.vstack([(boxes[:, :2] + boxes[:, 2:]).T / 2, np.ones(3)])
    is_held = ((centres > 1e-3) & (centres < 50 - 1e-3)).all(axis=1)
    assert [[*row[row >= 0]] for row in batch["classes"]] == [
        [*row.nonzero()[0]] for row in is_held
    ]
    assert is_held.any(axis=1).all()
    assert not is_held.all()


def test_what_a_crop_cut_away_stays_away():
    white = ef.Dataset.from_arrays([np.full((60, 60, 3), 255, np.uint8)], labels=[0])
    recipe = Detection(20, augment=[ops.Crop(), ops.Affine((0.5, 0.5))], dtype="uint8")
    row = recipe(white[0])
    assert row["boxes"][0].tolist() == [5, 5, 15, 15]
    assert np.count_nonzero(row["image"][..., 0]) == 100


@pytest.mark.parametrize("then", [[], [ops.Apply(unchanged)]])
def test_drop_judges_what_is_left_wherever_it_stands(then):
    """The view is the middle half. It shows all, a half and a tenth of the first three."""
    boxes = [
        [30, 30, 40, 40],
        [20, 30, 30, 40],
        [16, 50, 26, 60],
        [50, 50, 50.5, 60],
        [0, 0, 25, 9],
    ]
    data = ef.Dataset.from_arrays([noise(100, 100)], labels=[[*range(5)]], boxes=[boxes])

    def kept(*drop):
        row = Detection(100, augment=[*drop, ops.Affine((2, 2)), *then])(data[0])
        return row["classes"][: row["num_boxes"]].tolist()

    assert kept() == kept(ops.Drop(until=0)) == [0, 1, 2, 3]
    assert kept(ops.Drop(0.1, 2)) == [0, 1, 2]
    assert kept(ops.Drop(0.11, 0)) == [0, 1, 3]
    assert kept(ops.Drop(0.6, 0), ops.Drop(0, 1.5)) == [0]


def test_crowds_follow_the_ops_and_are_never_objects(tmp_path):
    data = ef.load_dataset(write_coco(tmp_path, coco_file()))
    recipe = ef.recipes.RetinaNet(128, augment=[ops.Mosaic(), ops.Drop(1, 1000)], flat=True)
    batch = ef.Loader(data, recipe, 3).batch(0, 0)
    assert set(np.unique(batch["cls_targets"])) == {-1, -2}


def test_copy_paste_runs_first_and_is_augments():
    listed = Detection(64, True, augment=[ops.Flip(1), ops.CopyPaste(2)])
    released = Detection(64, True, augment=ef.Augment(1, (1, 1), copy_paste=2))
    first, second = (ef.Loader(DATA, recipe, 8).batch(0, 0) for recipe in (listed, released))
    assert_same(first, second)
    assert first["num_boxes"].sum() > len(DATA.objects)


def test_apply_gets_the_row_so_far_with_its_masks():
    seen = []

    def note(sample, rng):
        seen.append((sample.image.copy(), sample.boxes, sample.masks, rng.random()))
        return sample

    before = [ops.Mosaic(), ops.Affine((0.5, 1), 30), ops.HSV()]
    recipes = (
        Detection(64, True, augment=a, dtype="uint8")
        for a in (before, [*before, *[ops.Apply(note)] * 2])
    )
    plain, applied = (recipe.bind(DATA)(DATA[0], 3) for recipe in recipes)
    (image, boxes, masks, draw), (*_, other_draw) = seen
    assert np.array_equal(image, plain["image"])
    assert np.array_equal(boxes[:, [1, 0, 3, 2]], plain["boxes"][: len(boxes)])
    assert np.array_equal(masks, plain["masks"][: len(masks)])
    assert draw != other_draw
    assert np.array_equal(applied["matrix"], plain["matrix"])


def test_apply_before_a_mosaic_reaches_every_tile():
    black = ef.Dataset.from_arrays([np.zeros((9, 9, 3), np.uint8)] * 4, labels=[0] * 4)
    recipe = Detection(
        16, augment=[ops.Apply(inverted), ops.Mosaic(), ops.Affine((4, 4))], dtype="uint8"
    )
    assert (recipe.bind(black)(black[0])["image"] == 255).all()


def test_masks_that_a_function_left_behind_decide_no_box():
    def shifted(sample, rng):
        return sample.replace(boxes=sample.boxes + 7)

    augment = [ops.Apply(shifted), ops.Affine(degrees=40)]
    boxed = shapes_dataset(8, with_masks=False)
    first, second = (Detection(64, augment=augment).bind(d)(d[0])["boxes"] for d in (DATA, boxed))
    assert np.array_equal(first, second)


def mirrored(sample, rng, *, with_masks):
    boxes = sample.boxes[:, [2, 1, 0, 3]] * (-1, 1, -1, 1) + (sample.image.shape[1], 0) * 2
    masks = sample.masks[:, :, ::-1] if with_masks else None
    return sample.replace(image=sample.image[:, ::-1], boxes=boxes, masks=masks)


@pytest.mark.parametrize(("with_masks", "degrees"), [(False, 0), (True, 45)])
def test_a_function_that_mirrors_gives_the_boxes_of_a_flip(with_masks, degrees):
    firsts = ops.Apply(partial(mirrored, with_masks=with_masks)), ops.Flip(1)
    recipes = (
        Detection(64, with_masks, augment=[op, ops.Affine(degrees=degrees)]) for op in firsts
    )
    own, flipped = (recipe.bind(DATA)(DATA[0])["boxes"] for recipe in recipes)
    assert own == pytest.approx(flipped, abs=1e-3)


def left_halves():
    """Each image has one object, which fills the left 30 of its 64 columns."""
    mask = np.zeros((1, 64, 64), bool)
    mask[0, :, :30] = True
    return ef.Dataset.from_arrays([noise(64, 64)] * 2, labels=[[0], [1]], masks=[mask] * 2)


def test_masks_that_a_function_left_outside_their_boxes_are_refused():
    sample = left_halves()[0]
    with refused_as_argument("Pass masks="):
        Detection(64, True, augment=[ops.Apply(partial(mirrored, with_masks=False))])(sample)
    jitter = ops.Apply(lambda sample, rng: sample.replace(boxes=sample.boxes + 3))
    assert np.array_equal(Detection(64, True, augment=[jitter])(sample)["masks"], sample.masks)


def test_masks_that_a_function_left_behind_do_not_decide_what_a_paste_covers():
    data = left_halves()
    transforms = (partial(mirrored, with_masks=each) for each in (False, True))
    own, right = (Detection(64, augment=ef.Augment(0, (1, 1), 0, 1, each)) for each in transforms)
    for seed in range(8):
        assert np.array_equal(own(data[0], seed)["boxes"], right(data[0], seed)["boxes"])


def test_a_paste_is_taken_out_of_masks_whose_boxes_were_jittered():
    def wider(sample, rng):
        return sample.replace(boxes=[[0, 0, 64, 64]])

    recipe = Detection(64, True, augment=ef.Augment(0, (1, 1), 0, 1, wider))
    data = left_halves()
    for seed in range(8):
        row = recipe(data[0], seed)
        assert np.array_equal(row["masks"][0], data[0].masks[0] & ~row["masks"][1])


@pytest.mark.parametrize("between", [[], [ops.Apply(unchanged)]])
def test_drop_leaves_a_crowd_of_which_little_shows(between):
    fields = {"labels": [[0]], "boxes": [[[0, 0, 640, 640]]], "is_crowd": [[True]]}
    data = ef.Dataset.from_arrays([noise(640, 640)], **fields)
    recipe = ef.recipes.RetinaNet(128, augment=[ops.Crop(), *between, ops.Drop()], flat=True)
    assert (recipe(data[0])["cls_targets"] == -2).mean() > 0.5
    plain = Detection(128, skip_crowds=False, augment=[ops.Crop(), *between, ops.Drop()])
    assert plain(data[0])["num_boxes"] == 0


def test_an_image_that_a_function_resized_is_fitted_again():
    def doubled(sample, rng):
        return sample.replace(image=sample.image.repeat(2, 0).repeat(2, 1), boxes=2 * sample.boxes)

    lists = [ops.Affine(), ops.Apply(doubled), ops.Affine()], [ops.Affine()]
    own, plain = (Detection(64, augment=augment).bind(DATA)(DATA[0]) for augment in lists)
    assert own["boxes"] == pytest.approx(plain["boxes"], abs=1e-3)


@pytest.mark.parametrize("last", [ops.Drop(0.9), ops.MixUp()])
def test_apply_changes_no_images_class(last):
    first = [ops.ResizedCrop((0.05, 0.1)), ops.IoUCrop()]
    recipes = (Classification(16, augment=[*first, *a, last]) for a in ([], [ops.Apply(unchanged)]))
    plain, applied = (next(iter(ef.Loader(DATA, recipe, 8)))["label"] for recipe in recipes)
    assert np.array_equal(plain, applied)


def test_a_function_that_fails_names_the_image():
    loader = ef.Loader(
        DATA, Detection(16, augment=[ops.Mosaic(), ops.Apply(lambda s, rng: 1 / 0)]), 2
    )
    with pytest.raises(ZeroDivisionError) as caught:
        loader.batch(0, 0)
    assert re.fullmatch(
        r"In Apply\(function=<lambda>, p=1.0\), on item \d\.", caught.value.__notes__[0]
    )


def test_the_default_max_instances_allows_for_the_ops():
    most = max(len(sample.labels) for sample in DATA)
    augment = [ops.Mosaic(), ops.MixUp(), ops.CopyPaste(1.5)]
    assert Detection(augment=augment).bind(DATA).max_instances == 8 * most + 2
    assert Detection(augment=augment, mode="eval").bind(DATA).max_instances == most


def test_objects_beyond_max_instances_are_not_lost_silently():
    data = one_image(20, 20, [[2, 2, 9, 9]] * 2).subset([0] * 4)
    loader = ef.Loader(data, Detection(16, augment=[ops.MixUp(1)], max_instances=3), 4)
    with pytest.warns(ef.EvenfeedWarning, match="more than max_instances=3"):
        list(loader)
    assert loader.stats.overflow == 4


def test_padding_is_warned_of_only_where_it_is_huge_or_too_short():
    data = one_image(20, 20, [[2, 2, 9, 9]])
    assert (
        len(list(ef.Loader(data, Detection(16, augment=[ops.MixUp(0)], max_instances=1), 1))) == 1
    )
    with pytest.warns(ef.EvenfeedWarning, match="could give a row 16 objects"):
        ef.Loader(DATA, Detection(2048, True, augment=[ops.Mosaic()]), 16)


def test_the_presets_are_plain_lists():
    assert ops.yolo() == [
        ops.Mosaic(),
        ops.Affine((0.5, 1.5), 0, 0.1),
        ops.HSV(),
        ops.Flip(),
        ops.Drop(masked=0.01),
    ]
    settings = {"mosaic": 0.5, "mixup": 0.1, "scale": (1, 2), "flipud": 0.2, "shear": 3, "bgr": 0}
    assert ops.yolo(until=7, task="segment", hsv_h=0, hsv_s=0, hsv_v=0, **settings) == [
        ops.Mosaic(0.5, until=7),
        ops.Affine((1, 2), 0, 0.1, 3),
        ops.MixUp(0.1, until=7),
        ops.Flip(0.5, 0.2),
        ops.Drop(0.01),
    ]
    settings = {"cutmix": 0.1, "copy_paste": 0.3, "perspective": 0.001, "bgr": 0.2, "fliplr": 0}
    assert ops.yolo(until=7, task="pose", **settings) == [
        ops.Mosaic(until=7),
        ops.MirrorPaste(0.3, until=7),
        ops.Affine((0.5, 1.5), 0, 0.1, perspective=0.001),
        ops.CutMix(0.1, covers=False, until=7),
        ops.HSV(),
        ops.SwapChannels(0.2),
        ops.Drop(),
    ]
    start = [ops.ResizedCrop(), ops.Flip(), ops.RandAugment()]
    assert ops.imagenet() == [*start, ops.OneOf(ops.MixUp(1, 0.8), ops.CutMix(1)), ops.Erase()]
    assert ops.imagenet(mixup=0, erase=0) == [*start, ops.CutMix(1)]
    assert [op for op in ops.rtdetr(until=5) if op.until != 5] == [ops.Flip()]


MISTAKES = {
    "Detection(augment=ops.Flip())": "Write augment=[ef.ops.Flip(",
    "Detection(augment=[ops.Flip])": "Call it: ef.ops.Flip(...)",
    "Detection(augment=[ops.yolo])": "ef.ops.yolo()",
    "Detection(augment=ops.yolo)": "ef.ops.yolo()",
    "Detection(augment=[ops.yolo(), ops.Flip()])": "[*ef.ops.yolo(), ",
    "Detection(augment=[len])": "ef.ops.Apply(function)",
    "Detection(augment=[ops.CopyPaste(1), ef.Augment(copy_paste=1)])": "2 of CopyPaste",
    "ops.Flip(since=3, until=3)": "would never run",
    "ops.Pixels(None)": "(image, rng) -> image",
    "ops.Warp(len, 2)": "ef.ops.Warp(function, p=1.0)",
    "Detection(augment=[*ops.yolo(), ops.Mosaic()])": "2 of Mosaic",
    "Detection(augment=[ops.MixUp(), ops.MixUp()])": "2 of MixUp",
    "Classification(augment=[ops.Mosaic()])": "ef.ops.MixUp()",
    "Classification(augment=[ops.CopyPaste(1)])": "change an image's class",
    "Classification(augment=[ops.MixUp(), ops.Apply(len)])": "Put it first",
    "ops.Affine(scale=0.5)": "ef.ops.Affine(scale=(0.5, 1.5))",
    "ops.Crop((2, 1))": "ef.ops.Crop(scale=(0.5, 1.5))",
    "ops.Affine(scale=(0, 1))": "Affine's scale",
    "ops.Affine(shear=45)": "from 0 to 40",
    "ops.Affine(degrees=(-10, 10))": "ef.ops.Affine(degrees=10)",
    "ops.Flip(True)": "ef.ops.Flip(horizontal=0.5)",
    "ops.Mosaic(2)": "Mosaic's p must be a finite number from 0 to 1",
    "ops.HSV(until=-1)": "HSV's until",
    "ops.ZoomOut(0.5)": "ZoomOut's factor",
    "ops.Apply(3)": "(sample, rng)",
    "ops.yolo(mosaik=1)": "It takes mosaic, ",
    "ops.yolo(hsv_s=7)": "hsv_s must be",
    "ops.yolo(copy_paste=2)": "copy_paste must be",
    "ops.imagenet(erase=2)": "erase must be",
    "ops.RandAugment(1.5)": "ef.ops.RandAugment(count=2)",
    "ops.Erase(noise=1)": "True or False",
    "ops.OneOf([ops.Flip()])": "ef.ops.OneOf(*ops)",
    "ops.OneOf(ops.Flip(), ops.Aim())": "Put it in the list itself",
    "Detection(augment=[ops.CutMix(), ops.OneOf(ops.CutMix())])": "2 of CutMix",
    "Classification(augment=[ops.MirrorPaste(1)])": "change an image's class",
    "Classification(fit='center', crop=0.9)": "Leave it or crop out",
    "Classification(smoothing=2)": "smoothing must be",
    "ops.yolo(close_mosaic=10)": "until=epochs - 10",
    "Detection(mean=(123.675, 116.28, 103.53)).bind(DATA)": "mean=(0.485, 0.456, 0.406)",
    "Detection(std=0)": "std must be",
    "Detection(mean=0.5, dtype='uint8')": "would do nothing",
    "Detection(fill=0.5)": "fill=128",
    "Detection(fill=(1, 2)).bind(DATA)": "one for each band",
    "Detection(fit='centre')": "'center'",
    "Detection(fit='cover', mode='eval')": "only for training",
    "Detection(box_format='ltrb')": "'xyxy'",
    "Detection(targets='heat')": "targets must be a function",
    "ef.recipes.Yolo(task='classify')": "'detect', 'segment'",
    "ef.recipes.Yolo(8, task='segment', mask_ratio=9)": "mask_ratio must be at most 8",
    "ef.recipes.RTDetr(sizes=[])": "sizes is empty",
    "ef.recipes.RTDetr(sizes=640)": "a list of sizes",
    "ef.recipes.Detr(multiple_of=0)": "multiple_of",
}


@pytest.mark.parametrize("code", MISTAKES)
def test_a_mistake_is_refused_at_once_with_its_remedy(code):
    with refused_as_argument(re.escape(MISTAKES[code])):
        eval(code)
