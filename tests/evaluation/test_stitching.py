import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pycocotools import mask as codec

import evenfeed as ef
from evenfeed.data.sample import source_of
from tests.builders import refused_as_argument
from tests.evaluation.detections import evaluate, turned

SIZE = 200, 260
SEEDS, OVERLAPS = st.integers(0, 2**16), st.sampled_from([0.1, 0.2, 0.5])


def scene(count, **annotations):
    listed = {name: [value] for name, value in annotations.items()}
    return ef.Dataset.from_arrays(["a.jpg"], sizes=[SIZE], labels=[[0] * count], **listed)


def perfect(tiles, *keys):
    """A record for each of the tiles' own objects."""
    records = []
    for tile in tiles:
        for n, (x0, y0, x1, y1) in enumerate(tile.boxes.tolist()):
            shapes = {
                "bbox": lambda: [x0, y0, x1 - x0, y1 - y0],  # noqa: B023
                "segmentation": lambda: codec.encode(np.asfortranarray(tile.masks[n])),  # noqa: B023
                "poly": lambda: source_of(tile).shape(n).coordinates.tolist(),  # noqa: B023
                "keypoints": lambda: tile.keypoints[n].ravel().tolist(),  # noqa: B023
            }
            ids = {"image_id": tile.id, "category_id": tiles.class_ids[tile.labels[n]]}
            records.append(ids | {"score": 0.9} | {key: shapes[key]() for key in keys})
    return records


def crowd(rng, count=40):
    """Overlapping boxes of one class, from small ones to some that span several tiles of 64."""
    low = rng.uniform(0, (250, 190), (count, 2))
    high = low + 3 * 50 ** rng.random((count, 2))
    return np.hstack([low, np.minimum(high, SIZE[::-1])])


def assert_same_rows(found, wanted, atol=1e-6):
    distances = abs(np.asarray(found)[:, None] - wanted).max(axis=2)
    assert len(found) == len(wanted)
    assert distances.min(axis=0).max() <= atol


@given(SEEDS, OVERLAPS)
@settings(max_examples=40)
def test_perfect_boxes_come_out_once_and_whole(seed, overlap):
    boxes = crowd(np.random.default_rng(seed))
    tiles = scene(len(boxes), boxes=boxes).tiles(64, overlap, visible=0)
    found = np.array([each["bbox"] for each in ef.stitch(perfect(tiles, "bbox"), tiles)])
    assert_same_rows(np.hstack([found[:, :2], found[:, :2] + found[:, 2:]]), boxes)


@pytest.mark.filterwarnings("ignore:__array__ implementation")
@given(SEEDS, OVERLAPS)
@settings(max_examples=6)
def test_perfect_masks_of_touching_cells_come_out_exactly(seed, overlap):
    rng, places = np.random.default_rng(seed), np.indices(SIZE).transpose(1, 2, 0)
    centres = rng.uniform(0, SIZE, (rng.integers(3, 40), 1, 1, 2))
    nearest = np.linalg.norm(places - centres, axis=3).argmin(axis=0)
    masks = nearest == np.unique(nearest)[:, None, None]
    data = scene(len(masks), masks=masks)
    tiles = data.tiles(64, overlap, visible=0)
    whole = ef.stitch(perfect(tiles, "bbox", "segmentation"), tiles)
    found = [codec.decode(each["segmentation"]).tobytes() for each in whole]
    assert sorted(found) == sorted(mask.tobytes() for mask in masks)
    assert evaluate(whole, data).ap == evaluate(whole, data, kind="masks").ap == pytest.approx(1)


@given(SEEDS, OVERLAPS)
@settings(max_examples=15)
def test_oriented_boxes_that_lie_side_by_side_come_out_once(seed, overlap):
    rng = np.random.default_rng(seed)
    angle, length = rng.uniform(-3, 3), rng.uniform(15, 130)
    centres = 130 + 100j + 1j * np.exp(1j * angle) * 9 * np.arange(-6, 7)
    corners = turned([[each.real, each.imag, length, 8, angle] for each in centres])
    data = scene(len(corners), masks=corners.tolist())
    tiles = data.tiles(64, overlap, visible=0)
    whole = ef.stitch(perfect(tiles, "poly"), tiles)
    middles = np.reshape([each["poly"] for each in whole], (-1, 4, 2)).mean(axis=1)
    assert_same_rows(middles, corners.reshape(-1, 4, 2).mean(axis=1), atol=0.5)
    assert evaluate(whole, data).ap == pytest.approx(1)


def test_keypoints_are_gathered_from_the_tiles_that_saw_them():
    rng = np.random.default_rng(0)
    boxes = crowd(rng, 20)
    places = rng.uniform(boxes[:, None, :2], boxes[:, None, 2:], (20, 5, 2))
    points = np.dstack([places, np.full((20, 5), 2)])
    points[::2, 0] = 0
    tiles = scene(20, boxes=boxes, keypoints=points).tiles(64, visible=0)
    whole = ef.stitch(perfect(tiles, "bbox", "keypoints"), tiles)
    assert_same_rows([each["keypoints"] for each in whole], points.reshape(20, -1))


def test_a_models_errors_leave_one_box_with_the_best_score(tmp_path):
    rng, cells = np.random.default_rng(0), np.indices((8, 6)).reshape(2, -1).T
    boxes = np.tile(cells * 31 + 4, 2) + np.array([0, 0, 26, 26])
    data = scene(len(boxes), boxes=boxes)
    tiles = data.tiles(64, visible=0.25)
    results = [
        each | {"bbox": rng.normal(each["bbox"], 0.7).tolist(), "score": rng.random()}
        for each in perfect(tiles, "bbox")
    ]
    (tmp_path / "results.json").write_text(json.dumps(results, default=int))
    whole = ef.stitch(tmp_path / "results.json", tiles)
    assert len(whole) == len(boxes) < len(results)
    assert whole[0]["score"] == max(each["score"] for each in results)
    assert evaluate(whole, data).ap50 == pytest.approx(1)
    assert ef.stitch([], tiles) == []


@pytest.mark.parametrize("key", ["segmentation", "keypoints"])
def test_a_shape_that_is_empty_in_every_record_changes_nothing(key):
    tiles = scene(40, boxes=crowd(np.random.default_rng(0))).tiles(64, visible=0)
    results = perfect(tiles, "bbox")
    whole = ef.stitch([each | {key: []} for each in results], tiles)
    assert (len(whole), whole) == (40, ef.stitch(results, tiles))


@pytest.mark.parametrize("blank", [[0], [1], [0, 1]])
@pytest.mark.parametrize("nothing", [[], codec.encode(np.zeros((64, 64), np.uint8, order="F"))])
def test_a_detection_with_an_empty_mask_is_joined_by_its_box(blank, nothing):
    mask = np.zeros((1, *SIZE), bool)
    mask[0, 20:30, 54:62] = True
    tiles = scene(1, masks=mask).tiles(64)
    results = perfect(tiles, "bbox", "segmentation")
    assert len(results) == 2
    other = results[0] | {"bbox": [1, 1, 8, 8], "segmentation": [[1, 1, 9, 1, 9, 9, 1, 9]]}
    for n in blank:
        results[n]["segmentation"] = nothing
    whole = ef.stitch([*results, other], tiles)
    assert [each["bbox"] for each in whole] == [[54, 20, 8, 10], [1, 1, 8, 8]]


@pytest.mark.parametrize(
    ("convert", "message"),
    [(lambda box: box / 64, "fractions"), (lambda box: box + np.r_[0, 0, box[:2]], "corners")],
)
@pytest.mark.parametrize("count", [40, 0])
def test_boxes_in_another_convention_are_refused(convert, message, count):
    boxes = crowd(np.random.default_rng(0))
    results = perfect(scene(40, boxes=boxes).tiles(64), "bbox")
    results = [each | {"bbox": convert(np.array(each["bbox"]))} for each in results]
    with pytest.raises(ef.DataError, match=f"look like {message}"):
        ef.stitch(results, scene(count, boxes=boxes[:count]).tiles(64))


def test_classes_and_images_are_never_merged():
    box, images = [50, 20, 60, 30], {"sizes": [(64, 100)] * 2, "ids": ["p/1", "q/2"]}
    data = ef.Dataset.from_arrays(
        ["a.jpg", "b.jpg"], labels=[[0, 1]] * 2, boxes=[[box] * 2] * 2, **images
    )
    tiles = data.tiles(64)
    whole = ef.stitch(results := perfect(tiles, "bbox"), tiles)
    pairs = [(each["image_id"], each["category_id"]) for each in whole]
    assert pairs == [("p/1", 0), ("p/1", 1), ("q/2", 0), ("q/2", 1)]
    # Ultralytics names the saved files, and counts classes from 1.
    for each in results:
        stem = each["image_id"].replace("/", "_")
        each |= {
            "image_id": stem,
            "file_name": f"{stem}.png",
            "category_id": each["category_id"] + 1,
        }
    assert evaluate(ef.stitch(results, tiles), data).ap == pytest.approx(1)


@pytest.mark.parametrize("key", ["bbox", "segmentation", "poly"])
def test_without_overlap_pieces_are_joined_along_the_seams(key):
    cells = np.indices((8, 6)).reshape(2, -1).T * 30 + 10
    corners = turned([[x + 14, y + 14, 28, 28, 0] for x, y in cells])
    data = scene(len(corners), masks=corners.tolist())
    tiles = data.tiles(50, 0, visible=0)
    whole = ef.stitch(perfect(tiles, key), tiles)
    assert len(whole) == len(corners)
    assert evaluate(whole, data).ap == pytest.approx(1)


@pytest.mark.parametrize(("key", "size"), [("poly", 300), ("poly", 1024), ("bbox", 1024)])
def test_real_aerial_objects_come_out_once(shared, key, size):
    data = ef.load_dataset(shared / "obb/dota_labeltxt")
    tiles = data.tiles(size)
    whole = ef.stitch(perfect(tiles, key), tiles)
    assert len(whole) == len(data.objects)
    assert evaluate(whole, data).ap50 == pytest.approx(1)


def mapped(rng, sizes):
    maps = [rng.integers(-1, 3, size) for size in sizes]
    images = [np.zeros((*size, 3), np.uint8) for size in sizes]
    return ef.Dataset.from_arrays(images, label_maps=maps, classes=["a", "b", "c"]), maps


@given(SEEDS, st.sampled_from([0, 0.2, 0.5]), st.booleans())
@settings(max_examples=20)
def test_perfect_maps_and_scores_give_the_whole_maps_in_any_order(seed, overlap, is_shuffled):
    rng = np.random.default_rng(seed)
    data, maps = mapped(rng, rng.integers(5, 50, (3, 2)))
    tiles = data.tiles(16, overlap)
    tiles = tiles.subset(rng.permutation(len(tiles))) if is_shuffled else tiles
    scores = (tile.label_map == np.arange(3)[:, None, None] for tile in tiles)
    both = ef.stitch([tile.label_map for tile in tiles], tiles), ef.stitch(scores, tiles)
    for wanted, from_maps, from_scores in zip(maps, *both, strict=True):
        np.testing.assert_array_equal(from_maps, wanted)
        np.testing.assert_array_equal(from_scores, wanted.clip(0))
    assert evaluate(ef.stitch((tile.label_map for tile in tiles), tiles), data).score == 1


def test_scores_are_blended_and_an_image_comes_before_the_next_is_read():
    tiles = mapped(np.random.default_rng(0), [(16, 24)] * 2)[0].tiles(16)
    votes = iter(
        np.tile([[0.62, 0, 0.38], [0, 0.62, 0.38]], (2, 1))[..., None, None] * np.ones((16, 16))
    )
    row = next(ef.stitch(votes, tiles))[8].tolist()
    assert row == [0] * 11 + [2] * 2 + [1] * 11
    assert len([*votes]) == 2
    (part,) = ef.stitch([np.ones((16, 16), int)], tiles.subset([3]))
    assert part[0].tolist() == [-1] * 8 + [1] * 16


def test_the_classes_of_tiles_give_one_for_each_image():
    data = ef.Dataset.from_arrays(["a.jpg", "b.jpg"], sizes=[(8, 24), (8, 8)], labels=["x", "y"])
    tiles = data.tiles(8, 0)
    assert ef.stitch([0, 1, 0, 1], tiles).tolist() == [0, 1]
    assert ef.stitch(np.array([[3, 0], [0, 3], [3, 0], [0, 1]]), tiles).tolist() == [[2, 1], [0, 1]]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (np.zeros((3, 16, 16), int), "3 entries, but there are 2 tiles"),
        (iter(np.zeros((1, 16, 16), int)), "only 1 entries"),
        (iter(np.zeros((3, 16, 16), int)), "over 2 entries"),
        (np.zeros((2, 8, 8), int), r"results\[0\], for .* \[8, 8\], not \[16, 16\].*resizing"),
        (np.zeros((2, 16, 16, 3)), r"\[16, 16, 3\], not \[3, 16, 16\]"),
        (np.zeros((2, 1, 16, 16)), "a score for every class"),
        (np.full((2, 16, 16), 0.5), "whole numbers"),
        (np.full((2, 3, 16, 16), np.nan), "finite"),
    ],
)
def test_results_that_do_not_fit_the_tiles_are_refused(results, message):
    tiles = mapped(np.random.default_rng(0), [(16, 24)])[0].tiles(16)
    with refused_as_argument(message):
        list(ef.stitch(results, tiles))


def test_whole_images_and_results_for_other_tiles_are_refused():
    data = scene(1, boxes=[[100, 100, 110, 110]])
    with refused_as_argument(r"whole images. Pass data.tiles"):
        ef.stitch([], data)
    with pytest.raises(ef.DataError, match="unknown image"):
        ef.stitch(perfect(data.tiles(64), "bbox"), data.tiles(80))


def test_an_oriented_box_that_a_tile_cuts_to_a_triangle_comes_out_once():
    corners = [404.0, 1146, 413, 1161, 379, 1182, 349, 1182]
    data = ef.Dataset.from_arrays(["a.jpg"], sizes=[(1182, 640)], labels=[[0]], masks=[[corners]])
    tiles = data.tiles(640, visible=0)
    assert [each["poly"] for each in ef.stitch(perfect(tiles, "poly"), tiles)] == [corners]


def test_keypoints_in_pairs_do_not_pass_for_fewer_triples():
    points = [[[10 + k, 20, 2] for k in range(6)]]
    tiles = scene(1, boxes=[[5, 5, 30, 30]], keypoints=points).tiles(64)
    (record,) = perfect(tiles, "bbox")
    with pytest.raises(ef.DataError, match="Write 18 finite numbers"):
        ef.stitch([record | {"keypoints": np.ravel(np.array(points)[..., :2]).tolist()}], tiles)


def test_masks_score_the_same_in_the_far_corner_of_an_image_over_the_pixel_limit():
    rng = np.random.default_rng(0)
    corners = turned(rng.uniform((40, 40, 10, 10, -3), (200, 200, 50, 30, 3), (30, 5)))
    # Whole numbers round alike wherever they lie.
    corners, moved = corners.round(), rng.normal(corners, 1.5).round()

    def score(side):
        truth, found = (
            ef.Dataset.from_arrays(
                ["a.jpg"],
                sizes=[(side, side)],
                labels=[[0] * 30],
                masks=[(each + side - 256).tolist()],
            )
            for each in (corners, moved)
        )
        tiles = found.tiles(256, 0).subset([-1])
        whole = ef.stitch(perfect(tiles, "segmentation"), tiles)
        return evaluate(whole, truth, kind="masks").ap

    assert 0.2 < score(256) == score(256 * 200) < 0.9
    with pytest.raises(ef.DataError, match=r"2\^32 pixels or more"):
        score(256 * 256)


def test_a_mask_too_wide_for_pycocotools_is_refused():
    far_apart = [[x, 0, x + 9, 0, x + 9, 9] for x in (0, 39_000)]
    square = {"sizes": [(40_000, 40_000)], "labels": [[0]], "masks": [[far_apart[0]]]}
    record = {"image_id": 0, "category_id": 0, "score": 1, "segmentation": far_apart}
    with pytest.raises(ef.DataError, match=r"results\[0\] is 40000 x 40000 pixels, over the limit"):
        evaluate([record], ef.Dataset.from_arrays(["a.jpg"], **square))
