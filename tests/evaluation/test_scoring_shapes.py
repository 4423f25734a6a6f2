"""Keypoints and oriented boxes, and the matching that all detections share."""

import numpy as np
import pytest
from scipy.spatial import ConvexHull

import evenfeed as ef
from evenfeed.evaluation.scoring import regions
from tests.builders import noise
from tests.evaluation.detections import (
    assert_equals_pycocotools,
    detections,
    evaluate,
    oriented,
    posed,
    saved,
    scenes,
    turned,
)


@pytest.mark.kernel
@pytest.mark.parametrize("seed", range(4))
def test_crowded_images_with_ties_equal_pycocotools(load, monkeypatch, seed):
    """On a coarse grid many overlaps are equal, and each image is matched in several parts."""
    monkeypatch.setattr(regions, "_PAIRS_AT_ONCE", 200)
    rng, file = np.random.default_rng(seed), scenes({"a": 50, "b": 30})
    boxes = np.unique(rng.integers((0, 0, 6, 6), (4, 4, 10, 10), (400, 4)) * 10, axis=0)
    boxes = rng.permutation(boxes).tolist()
    for n, each in enumerate(file["annotations"]):
        each |= {"image_id": n % 3, "bbox": boxes[n], "iscrowd": int(n % 20 == 0)}
    results = detections(file, seed=seed)
    for each in results:
        each["bbox"] = np.round(each["bbox"], -1).tolist()
    results[0]["bbox"][2] *= -1
    assert_equals_pycocotools(evaluate(results, load(file)), file, results)


@pytest.mark.parametrize(("points", "sigmas"), [(17, None), (5, np.full(5, 0.2))])
def test_keypoints_equal_pycocotools(load, points, sigmas):
    file, results = posed(points)
    scores = evaluate(results, data := load(file))
    assert_equals_pycocotools(scores, file, results, "keypoints", sigmas)
    assert ("sigma 1/5" in repr(scores)) == (points == 5)
    pairs = [
        each | {"keypoints": np.reshape(each["keypoints"], (-1, 3))[:, :2]} for each in results
    ]
    assert evaluate(pairs, data).ap == scores.ap


def test_results_with_boxes_are_scored_as_boxes_unless_asked(load):
    file, results = posed()
    data, boxed = load(file), [each | {"bbox": [280, 180, 9, 9]} for each in results]
    assert evaluate(boxed, data).ap < 0.01
    assert evaluate(boxed, data, kind="keypoints").ap == evaluate(results, data).ap > 0.1


def slow_iou(a, b):
    """The shared part is the hull of the corners inside the other, and of the sides' crossings."""
    points = [p for own, other in ((a, b), (b, a)) for p in own if is_within(p, other)]
    for p, q in zip(a, np.roll(a, 1, axis=0), strict=True):
        for r, s in zip(b, np.roll(b, 1, axis=0), strict=True):
            along = np.linalg.solve(np.transpose([q - p, r - s]), r - p)
            points += [p + along[0] * (q - p)] * int(((along >= 0) & (along <= 1)).all())
    shared = ConvexHull(points).volume if points else 0
    return shared / (ConvexHull(a).volume + ConvexHull(b).volume - shared)


def is_within(point, corners):
    return (ConvexHull(corners).equations @ [*point, 1] <= 0).all()


@pytest.mark.kernel
def test_polygon_ious_equal_their_slow_twin():
    boxes = np.random.default_rng(0).uniform((0, 0, 5, 5, -3), (40, 40, 50, 30, 3), (20, 5))
    a, b = turned(boxes).reshape(2, 10, 4, 2)
    expected = [[slow_iou(one, other) for other in b] for one in a]
    np.testing.assert_allclose(regions.polygon_ious(a, b), expected, atol=1e-12)
    np.testing.assert_allclose(regions.polygon_ious(a[:, ::-1], b), expected, atol=1e-12)
    np.testing.assert_allclose(regions.polygon_ious(a, a).diagonal(), 1)
    assert regions.polygon_ious(a[:0], b).shape == (0, 10)
    dart, square = [[0, 0], [4, 0], [1, 1], [0, 4]], [[0, 0], [4, 0], [4, 4], [0, 4]]
    for first in range(4):
        shapes = np.array([np.roll(dart, first, axis=0), square])
        np.testing.assert_allclose(regions.polygon_ious(shapes, shapes), [[1, 0.25], [0.25, 1]])


@pytest.mark.parametrize("path", ["obb/dota8", "obb/solar", "obb/dota_labeltxt"])
@pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
def test_real_oriented_boxes_find_themselves(shared, tmp_path, path):
    data = ef.load_dataset(shared / path, split=None if "labeltxt" in path else "train")
    data = data.subset(slice(3))
    results = [
        {key: each[key] for key in ("image_id", "category_id")}
        | {"poly": each["segmentation"][0], "score": 1}
        for each in saved(data, tmp_path)["annotations"]
    ]
    assert evaluate(results, ef.load_dataset(tmp_path / "saved.json")).ap == pytest.approx(1)


@pytest.mark.parametrize(
    ("make", "change", "message"),
    [
        (oriented, lambda poly: poly[:5], r"results\[0\] has the poly .* Write 8 finite"),
        (oriented, lambda poly: poly / 300, "fractions"),
        (oriented, lambda poly: poly[[0, 1, 2, 3, 6, 7, 4, 5]], "sides cross"),
        (posed, lambda points: points[:-3], "Write 51 finite"),
        (posed, lambda points: points * np.nan, "Write 51 finite"),
        (posed, lambda points: points / 300, "fractions"),
    ],
)
def test_wrong_forms_are_refused(load, make, change, message):
    (file, results), key = make(), "poly" if make is oriented else "keypoints"
    with pytest.raises(ef.DataError, match=message):
        evaluate([each | {key: change(np.array(each[key]))} for each in results], load(file))


def test_data_without_such_shapes_is_refused():
    data = ef.Dataset.from_arrays([noise(8, 8)], labels=[[0]], masks=[np.ones((1, 8, 8))])
    for kind, message in ("keypoints", "has no keypoints"), ("oriented", "no oriented box"):
        with pytest.raises(ef.DataError, match=message):
            evaluate([], data, kind=kind)


@pytest.mark.parametrize(("make", "kind"), [(posed, "keypoints"), (oriented, "oriented")])
def test_no_results_score_zero(load, make, kind):
    assert evaluate([], load(make()[0]), kind=kind).score == 0
