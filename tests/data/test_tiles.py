import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

import evenfeed as ef
from evenfeed.images.stores import ImageFiles
from tests.builders import noise, quiet_split, refused_as_argument, shapes_dataset


def blank(height, width, **annotations):
    listed = {name: [value] for name, value in annotations.items()}
    return ef.Dataset.from_arrays(["absent.jpg"], sizes=[(height, width)], **listed)


def cut(array, window):
    _, x0, y0, x1, y1 = window
    return array[y0:y1, x0:x1]


@pytest.fixture
def scenes(tmp_path):
    """Three PNGs with label maps, whose last class is in one corner of one."""
    for name in "images", "masks":
        (tmp_path / "scenes" / name).mkdir(parents=True)
    for n in range(3):
        classes = (np.add.outer(np.arange(70), np.arange(90 + n)) // 25 % 2).astype(np.uint8)
        classes[:6, :6], classes[40:50, 30:60] = 2 * (n == 1), 255
        Image.fromarray(noise(70, 90 + n, n)).save(tmp_path / f"scenes/images/{n}.png")
        Image.fromarray(classes).save(tmp_path / f"scenes/masks/{n}.png")
    return ef.load_dataset(tmp_path / "scenes", classes=["a", "b", "rare"])


@pytest.fixture
def fetched(monkeypatch):
    """The path of each image file that is read."""
    paths, fetch = [], ImageFiles.fetch
    monkeypatch.setattr(ImageFiles, "fetch", lambda s, n: paths.append(s.path(n)) or fetch(s, n))
    return paths


@given(st.integers(1, 90), st.integers(1, 90), st.integers(4, 40), st.floats(0, 0.8))
@settings(max_examples=60)
def test_whole_tiles_cover_the_image_row_by_row(height, width, size, overlap):
    tiles = blank(height, width, labels=[]).tiles(size, overlap)
    step = max(round(size * (1 - overlap)), 1)
    xs, ys = ([*range(0, side - size, step), max(side - size, 0)] for side in (width, height))
    wanted = [[0, x, y, min(x + size, width), min(y + size, height)] for y in ys for x in xs]
    assert tiles.windows.dtype == np.int64
    assert tiles.windows.tolist() == wanted
    assert (tiles.sizes == (min(size, height), min(size, width))).all()
    assert len(set(tiles.ids.tolist())) == len(tiles)


@pytest.mark.parametrize(("overlap", "visible"), [(0, 0), (0.2, 0.1), (0.5, 0.6), (0.3, 1)])
def test_boxes_and_keypoints_are_cut_and_dropped_as_one_by_one(overlap, visible):
    rng = np.random.default_rng(0)
    low = rng.integers(0, 150, (60, 2))
    boxes = np.hstack([low, np.minimum(low + rng.integers(1, 90, (60, 2)), 170)])
    points = np.dstack(
        [rng.uniform(boxes[:, None, :2], boxes[:, None, 2:], (60, 3, 2)), np.full((60, 3), 2)]
    )
    data = blank(170, 170, labels=[*range(60)], boxes=boxes, keypoints=points)
    tiles = data.tiles(50, overlap, visible)
    for tile, (_, *window) in zip(tiles, tiles.windows, strict=True):
        pieces = boxes.clip(window[:2] * 2, window[2:] * 2) - window[:2] * 2
        shares = np.diff(pieces.reshape(-1, 2, 2), axis=1).prod(2) / data.objects.area[:, None]
        kept = np.flatnonzero((shares > 0) & (shares >= visible))
        assert tile.labels.tolist() == kept.tolist()
        assert tile.boxes.tolist() == pieces[kept].tolist()
        moved = points[kept] - (*window[:2], 0)
        moved[((moved < 0) | (moved > 50)).any(axis=2)] = 0
        np.testing.assert_allclose(tile.keypoints, moved)


def test_vast_objects_crowds_and_classes_of_whole_images_reach_their_tiles():
    boxes = [[0, 10, 400, 14], [15, 15, 40, 40]]
    road = blank(20, 400, labels=["road", "sheep"], boxes=boxes, is_crowd=[False, True])
    assert [len(tile.labels) for tile in road.tiles(20, 0, 0.9)] == [2, 2] + [1] * 18
    tiles = blank(30, 30, labels="forest").tiles(20, visible=1)
    assert ef.Labels(tiles).class_indices.tolist() == [0] * 4
    assert tiles.objects.boxes.tolist() == [[0, 0, 20, 20]] * 4


def test_pixels_masks_and_their_boxes_are_those_of_the_window():
    data = shapes_dataset(3)
    tiles = data.tiles(24, visible=0)
    assert len(tiles.objects) > len(data.objects)
    for tile, window in zip(tiles, tiles.windows, strict=True):
        whole = data[window[0]]
        np.testing.assert_array_equal(tile.image, cut(whole.image, window))
        masks = [piece for mask in whole.masks if (piece := cut(mask, window)).any()]
        np.testing.assert_array_equal(tile.masks, np.reshape(masks, tile.masks.shape))
        for box, (ys, xs) in zip(tile.boxes.tolist(), map(np.nonzero, masks), strict=True):
            assert box == [xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]


def test_a_polygon_is_judged_by_its_outline_and_not_by_its_box():
    corner = [(0, 0), (60, 0), (60, 10), (10, 10), (10, 60), (0, 60)]
    data = blank(60, 60, labels=["wall"], masks=[corner])
    tiles = data.tiles(30, 0)
    wanted = [[[0, 0, 30, 30]], [[0, 0, 30, 10]], [[0, 0, 10, 30]], []]
    assert [tile.boxes.tolist() for tile in tiles] == wanted
    np.testing.assert_allclose(tiles.objects.area, [500, 300, 300])
    assert [tile.masks.sum() for tile in tiles] == [500, 300, 300, 0]


def test_label_maps_are_cut_and_counted_without_a_photo(scenes, fetched):
    tiles = scenes.tiles(32)
    assert sorted(path.rsplit("/", 2)[1] for path in fetched) == ["masks"] * 3
    maps = [cut(scenes[window[0]].label_map, window) for window in tiles.windows]
    del fetched[:]
    assert scenes.tiles(32).fingerprint == tiles.fingerprint
    for tile, wanted in zip(tiles, maps, strict=True):
        np.testing.assert_array_equal(tile.label_map, wanted)
        assert tile.image.shape == (32, 32, 3)
    assert len(fetched) == 6
    counts = np.bincount(np.ravel(maps) + 1)[1:]
    assert ef.Labels(tiles).instance_counts.tolist() == counts.tolist()
    assert ef.Labels(tiles).item_counts[2] == 1


def test_subsets_remaps_joins_and_tiles_of_tiles_keep_their_windows(scenes):
    tiles = scenes.tiles(48)
    merged = tiles.remap({"b": "a"})
    np.testing.assert_array_equal(merged[0].label_map, np.minimum(tiles[0].label_map, 0))
    both = ef.concat([tiles.subset([7, 1]), tiles.subset([-1])])
    assert both.windows.tolist() == tiles.windows[[7, 1, -1]].tolist()
    smaller = pickle.loads(pickle.dumps(both.tiles(20)))
    for tile, window in zip(smaller, smaller.windows, strict=True):
        np.testing.assert_array_equal(tile.image, cut(scenes[window[0]].image, window))
        np.testing.assert_array_equal(tile.label_map, cut(scenes[window[0]].label_map, window))
    assert ef.concat([tiles, scenes.subset([2])]).windows[-1].tolist() == [3, 0, 0, 92, 70]
    assert scenes.windows is None
    assert len(scenes.subset([]).tiles(8)) == 0


@pytest.mark.parametrize("cache", [None, "auto", "disk"])
def test_a_loader_and_a_forecast_treat_tiles_as_images_cut_beforehand(scenes, cache, tmp_path):
    tiles = scenes.tiles(32)
    images, maps = zip(*((tile.image, tile.label_map) for tile in tiles), strict=True)
    plain = ef.Dataset.from_arrays(images, label_maps=maps, classes=scenes.classes)
    ops = [ef.ops.Mosaic(), ef.ops.Affine(), ef.ops.Aim(), ef.ops.Flip()]
    recipe, weighted = (
        ef.recipes.Segmentation(32, augment=ops),
        ef.Weighted(ef.solve_weights(tiles)),
    )
    cache = tmp_path / "cache" if cache == "disk" else cache
    ours, theirs = (ef.Loader(d, recipe, 8, strategy=weighted, cache=cache) for d in (tiles, plain))
    for batch, wanted in zip(ours.steps(8), theirs.steps(8), strict=True):
        for key in "image", "label_map", "index":
            np.testing.assert_array_equal(batch[key], wanted[key])
    first, second = (ef.forecast(weighted, data, recipe=recipe) for data in (tiles, plain))
    np.testing.assert_array_equal(first.share, second.share)


@pytest.mark.parametrize("strategy", [ef.RepeatFactor, ef.Balanced])
def test_mixed_and_pasted_tiles_of_objects_equal_those_that_were_saved(strategy, tmp_path):
    tiles = shapes_dataset(4).tiles(48)
    tiles.save(tmp_path / "tiles.json")
    ops = [ef.ops.CopyPaste(2), *ef.ops.yolo(task="segment", mixup=0.5), ef.ops.Aim()]
    recipe = ef.recipes.Yolo(64, task="segment", augment=ops)
    both = tiles, ef.load_dataset(tmp_path / "tiles.json")
    ours, theirs = (ef.Loader(d, recipe, 8, strategy=strategy(d)).batch(0, 0) for d in both)
    assert len(ours["cls"]) > 8
    for key in "img", "cls", "bboxes", "masks":
        np.testing.assert_array_equal(ours[key], theirs[key])


def test_the_tiles_of_an_image_stay_together_even_once_they_are_saved(tmp_path):
    tiles = shapes_dataset(6).tiles(32)
    tiles.save(tmp_path / "tiles.json")
    saved = ef.load_dataset(tmp_path / "tiles.json")
    assert saved.ids.tolist() == tiles.ids.tolist()
    np.testing.assert_array_equal(saved[5].image, tiles[5].image)
    np.testing.assert_array_equal(saved[5].masks, tiles[5].masks)
    for data in tiles, saved:
        assert ef.find_duplicates(data).tolist() == tiles.windows[:, 0].tolist()
        halves = quiet_split(data, {"train": 0.5, "val": 0.5}).values()
        for train, val in halves, next(ef.KFold(2).split(data)):
            assert not {*tiles.windows[train, 0]} & {*tiles.windows[val, 0]}


def test_tiles_of_any_bands_are_saved_whole_and_shown(result, tmp_path):
    image = np.random.default_rng(0).normal(0, 900, (40, 50, 5)).astype(np.float32)
    reading = {"bands": "all", "dtype": "float32"}
    data = ef.Dataset.from_arrays([image], labels=[["a"]], boxes=[[[2, 2, 45, 30]]], **reading)
    data.tiles(32).save(tmp_path / "tiles.json")
    saved = ef.load_dataset(tmp_path / "tiles.json", **reading)
    np.testing.assert_array_equal(saved[0].image, image[:32, :32])
    assert "data:image" in saved[0]._repr_html_()
    options = "tiles.json", "--bands", "all", "--dtype", "float32"
    code = result("inspect", *options, "--html", "report.html")["recommendation"]["code"]
    exec(code, names := {})
    assert names["loader"].batch(0, 0)["image"].shape[-1] == 5
    assert len(result("preview", *options, "--size", 64, "-o", "batch.png")["ids"]) == 4


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((32, 1), "overlap .* below 1.*divide it by the size"),
        ((32, 16), "overlap .* below 1"),
        ((32, -0.1), "overlap"),
        ((0,), "size"),
        ((32, 0.2, 1.5), "visible"),
        ((2, 0.9), "would make .* tiles"),
    ],
)
def test_bad_settings_are_named(arguments, message):
    with refused_as_argument(message):
        blank(20_000, 20_000, labels=[]).tiles(*arguments)


def test_inspect_advises_tiles_and_the_other_commands_take_them(result, command, tmp_path):
    boxes = [[x, 100, x + 20, 120] for x in range(0, 400, 40)]
    images = [np.full((700, 1500, 3), n, np.uint8) for n in range(2)]
    data = ef.Dataset.from_arrays(images, labels=[["car"] * 10] * 2, boxes=[boxes] * 2)
    data.save(tmp_path / "large/data.yaml", parts={"train": [0], "val": [1]})
    advice = result("inspect", "large", "--split", "train")["tiles"]
    assert (advice["size"], advice["per_image"], advice["empty"]) == (640, 6, 4 / 6)
    assert ".tiles(640)" in advice["code"]
    assert "66.7% are empty" in " ".join(command("inspect", "large", "--split", "val")[1].split())
    found = result("inspect", "large", "--split", "train", "--tile", 640)
    assert (found["items"], found["tiles"]) == (6, None)
    assert ".tiles(640)" in found["recommendation"]["code"]
    shown = result("preview", "large", "--split", "val", "--tile", 640, "--size", 64, "-o", "a.png")
    assert set(shown["ids"]) == {f"1{id[1:]}" for id in data.tiles(640).ids.tolist()}
    written = result("export", "large", "--to", "yolo", "--tile", 640, "-o", "cut")
    assert written["parts"] == {"train": 6, "val": 6}
    assert len(ef.load_dataset(tmp_path / "cut", split="val").objects) == 20
    assert result("inspect", "cut", "--split", "val")["tiles"] is None


@pytest.mark.parametrize("suffix", ["tif", "png"])
def test_the_tiles_of_equal_files_are_duplicates(tmp_path, suffix):
    files = [tmp_path / f"{n}.{suffix}" for n in range(3)]
    for file, seed in zip(files, (0, 0, 1), strict=True):
        Image.fromarray(np.random.default_rng(seed).integers(0, 255, (64, 64, 3), "u1")).save(file)
    tiles = ef.Dataset.from_arrays(files, labels=[0, 1, 0]).tiles(32, overlap=0)
    assert ef.find_duplicates(tiles).tolist() == [0] * 8 + [1] * 4


@pytest.mark.parametrize(("bands", "dtype"), [(3, "uint8"), (13, "uint8"), (13, "float32")])
def test_blank_saved_tiles_do_not_join_their_scenes(tmp_path, bands, dtype):
    images = np.random.default_rng(0).integers(0, 255, (3, 64, 128, bands)).astype(dtype)
    images[:, :, :64] = np.arange(bands)
    options = {"bands": "all", "dtype": dtype}
    data = ef.Dataset.from_arrays([*images, images[0]], labels=[[0]] * 4, **options)
    data.tiles(64, 0).save(tmp_path / "tiles.json")
    saved = ef.load_dataset(tmp_path / "tiles.json", **options)
    assert ef.find_duplicates(saved).tolist() == [0, 0, 1, 1, 2, 2, 0, 0]


def deep_scene(bands, dtype="uint8"):
    image = np.random.default_rng(0).integers(0, 255, (32, 64, bands)).astype(dtype)
    objects = {"labels": [[0]], "boxes": [[[2, 2, 60, 30]]]}
    return ef.Dataset.from_arrays([image], bands="all", dtype=dtype, **objects).tiles(32, 0)


@pytest.mark.parametrize("bands", [1, 2, 4, 5])
def test_saved_yolo_keeps_every_band(tmp_path, bands):
    (tiles := deep_scene(bands)).save(tmp_path / "data.yaml")
    assert f"channels: {bands}" in (tmp_path / "data.yaml").read_text()
    saved = ef.load_dataset(tmp_path / "data.yaml", bands="all")
    assert np.array_equal([each.image for each in saved], [each.image for each in tiles])


@pytest.mark.framework
@pytest.mark.parametrize("bands", [1, 2, 4, 5])
def test_ultralytics_reads_every_saved_band(tmp_path, bands):
    from ultralytics.data import YOLODataset

    (tiles := deep_scene(bands)).save(tmp_path / "data.yaml")
    config = {"names": {0: "0"}, "channels": bands}
    host = YOLODataset(str(tmp_path / "images/train"), 32, augment=False, data=config)
    assert np.array_equal([host.load_image(n)[0] for n in (0, 1)], [each.image for each in tiles])


def test_floats_are_refused_as_yolo(tmp_path):
    with pytest.raises(ValueError, match="Load it with value_range="):
        deep_scene(3, "float32").save(tmp_path / "data.yaml")
