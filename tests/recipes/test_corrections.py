"""Each place where RetinaNet departs from the Model Garden's parser."""

import warnings

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import annotation, coco_file, one_image
from tests.reference import anchors as reference

both_ways = pytest.mark.parametrize("compat", [False, True])


def run(data, size=128, **options):
    return ef.recipes.RetinaNet(size, **{"augment": None, "flat": True} | options)(data[0])


def learned_box(row, label):
    anchor = np.flatnonzero(row["cls_targets"] == label)[0]
    return ef.decode_boxes(row["box_targets"][anchor], row["anchor_boxes"][anchor])


def test_boxes_are_clipped_to_the_visible_image():
    data = one_image(64, 128, [[90, 30, 128, 80]])
    assert learned_box(run(data), 0) == pytest.approx([30, 90, 64, 128], abs=1e-3)
    assert learned_box(run(data, compat=True), 0) == pytest.approx([30, 90, 80, 127], abs=1e-3)


def test_a_box_cropped_away_takes_its_label_with_it():
    data = one_image(100, 100, [[0, 0, 4, 4], [40, 40, 60, 60]])
    recipe = ef.recipes.RetinaNet(100, augment=ef.Augment(0, (1.5, 1.5)), flat=True)
    rows = [recipe(data[0], seed=seed) for seed in range(20)]
    for row in rows:
        assert (0 in row["cls_targets"]) == (row["image_info"][3] < 6).all()
        assert ef.to_original(
            learned_box(row, 1), row["image_info"], box_format="yxyx"
        ) == pytest.approx([40, 40, 60, 60], abs=1e-3)


@both_ways
def test_eval_filters_classes_with_their_boxes(compat):
    data = one_image(128, 128, [[50, 50, 50 + 1e-9, 60], [10, 10, 50, 50]])
    row = run(data, mode="eval", compat=compat)
    assert set(row["cls_targets"]) == {-1, 1}
    assert row["groundtruths"]["classes"].tolist() == [0, 1]


@both_ways
def test_extra_objects_are_reported_and_still_label_anchors(compat):
    data = one_image(128, 128, [[40 * n, 0, 40 * n + 32, 32] for n in range(3)])
    recipe = ef.recipes.RetinaNet(128, mode="eval", max_instances=2, flat=True, compat=compat)
    with pytest.warns(ef.EvenfeedWarning, match="more than max_instances=2 objects, up to 3"):
        loader = ef.Loader(data, recipe, 1)
    (batch,) = loader
    assert batch["groundtruths"]["classes"].tolist() == [[0, 1]]
    assert batch["groundtruths"]["num_detections"].tolist() == [2]
    assert set(batch["cls_targets"][0]) == {-1, 0, 1, 2}
    assert loader.stats.overflow == 1


@pytest.mark.parametrize(
    ("written", "source_id"),
    [(16777217, 16777217), (20180000123, 20180000123), ("0042", 42), ("", -1), ("a.jpg", -1)],
)
def test_source_ids_are_exact(load, written, source_id):
    file = coco_file()
    file["images"][2]["id"] = written
    data = load(file)
    batch = ef.Loader(data, ef.recipes.RetinaNet(32, mode="eval", compat=True), 3).batch(0, 0)
    assert batch["source_id"].tolist() == [30, 10, source_id]
    assert batch["groundtruths"]["source_id"].tolist() == [30, 10, source_id]
    assert data.ids[batch["index"][2]] == written


def test_the_object_count_is_one_scalar(load):
    truth = run(load(coco_file()), mode="eval", compat=True)["groundtruths"]
    assert set(truth) == {"boxes", "classes", "areas", "is_crowds", "num_detections", "source_id"}
    assert (truth["num_detections"].shape, truth["num_detections"]) == ((), 2)


@both_ways
def test_a_box_that_touches_no_anchor_claims_none(compat):
    sparse = ef.Anchors(5, 5, 1, (1.0,), size=0.25)
    row = run(one_image(128, 128, [[60, 60, 68, 68]]), anchors=sparse, compat=compat)
    assert row["num_positives"] == 0
    assert (row["cls_targets"] == -1).all()


def test_the_higher_iou_wins_a_contested_anchor_and_the_loser_takes_another():
    anchors = ef.Anchors(5, 5, 1, (1.0,), size=1.0)
    data = one_image(64, 64, [[20, 8, 36, 24], [6, 6, 26, 26]])
    assert run(data, 64, anchors=anchors)["cls_targets"].tolist() == [1, 0, -1, -1]
    assert run(data, 64, anchors=anchors, compat=True)["cls_targets"].tolist() == [0, -1, -1, -1]


@pytest.mark.parametrize("mode", ["train", "eval"])
def test_crowds_are_never_matched_and_hide_the_background(load, mode):
    data = load(coco_file())
    row = run(data, 120, mode=mode)
    crowd, anchors, targets = (
        np.float32([[20, 40, 70, 100]]),
        row["anchor_boxes"],
        row["cls_targets"],
    )
    inside = reference.intersections(crowd, anchors)[0] >= reference.area(anchors) / 2
    assert set(targets) == {-2, -1, 1}
    assert np.array_equal(targets == -2, inside & (targets != 1))
    as_reference = set(run(data, 120, mode=mode, compat=True)["cls_targets"])
    assert as_reference == ({-1, 1} if mode == "train" else {-1, 1, 2})
    assert set(run(data, 120, mode=mode, skip_crowds=False)["cls_targets"]) == {-1, 1, 2}


def test_default_areas_are_in_pixels(load):
    file = coco_file() | {"annotations": [annotation(1, 30, 3, [5, 5, 20, 10], area=None)]}
    with warnings.catch_warnings(action="ignore"):
        assert run(load(file), mode="eval")["groundtruths"]["areas"].tolist() == [200]


@both_ways
def test_jitter_follows_the_callers_seed(compat):
    sample, recipe = one_image(50, 50, [])[0], ef.recipes.RetinaNet(512, compat=compat)
    infos = [recipe(sample, seed=seed)["image_info"].tobytes() for seed in (1, 1, 2, 3)]
    assert infos[0] == infos[1]
    assert len(set(infos)) == 3


@both_ways
@pytest.mark.parametrize("size", [(1, 2000), (2000, 1)])
def test_a_thin_image_keeps_one_pixel(size, compat):
    row = run(one_image(*size, [[0, 0, size[1], size[0]]]), compat=compat)
    assert np.count_nonzero(row["image"].any(axis=2)) == 128
    assert row["num_positives"] == 1


def test_a_size_between_strides_is_padded_with_its_anchors():
    row = run(one_image(50, 50, []), size=(200, 130), flat=False)
    assert row["image"].shape == (256, 256, 3)
    assert row["image_info"][1].tolist() == [200, 130]
    assert not row["image"][130:].any()
    assert [level.shape[0] for level in row["anchor_boxes"].values()] == [32, 16, 8, 4, 2]
