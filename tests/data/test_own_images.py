"""`Dataset.from_arrays` on sequences that are read item by item, and on polygons."""

import io
import pickle
import time
from dataclasses import replace

import imagecodecs
import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as codec

import evenfeed as ef
from evenfeed.data.dataset import contents_of
from evenfeed.images.stores import DecodeRule, ImageList

PIXELS = np.random.default_rng(0).integers(0, 256, (12, 40, 60, 3), np.uint8)
LABELS = ["cat", "dog"] * 6
RECIPE = ef.recipes.Classification(32)


def png(pixels):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, "PNG")
    return file.getvalue()


class Store:
    """It has only `len` and `[item]`, and notes what was read."""

    def __init__(self, items):
        self.items, self.read = list(items), []

    def __len__(self):
        return len(self.items)

    def __getitem__(self, item):
        assert type(item) is int
        self.read.append(item)
        if isinstance(self.items[item], Exception):
            raise self.items[item]
        return self.items[item]


class Tape(Store):
    """It has one position and one buffer, as a reader of an archive or a video has."""

    def __getitem__(self, item):
        self.position = item
        time.sleep(0.001)
        self.buffer = getattr(self, "buffer", np.empty_like(PIXELS[0]))
        self.buffer[:] = self.items[self.position]
        return self.buffer


def images_of(data, **options):
    with ef.Loader(data, RECIPE, 4, **options) as loader:
        return np.concatenate([np.array(batch["image"]) for _ in range(2) for batch in loader])


@pytest.mark.parametrize(
    "form",
    [
        np.array,
        png,
        Image.fromarray,
        lambda pixels: memoryview(png(pixels)),
        lambda pixels: np.frombuffer(png(pixels), np.uint8),
        lambda pixels: np.void(png(pixels)),
    ],
)
def test_an_item_is_read_only_when_it_is_needed(form):
    store = Store(map(form, PIXELS))
    data = ef.Dataset.from_arrays(store, labels=LABELS)
    part = ef.concat([data.subset([3, 5]), data]).remap({"cat": "pet"})
    assert len(ef.Balanced(part).plan(2))
    assert part.fingerprint
    assert store.read == []
    assert np.array_equal(part[1].image, PIXELS[5])
    assert store.read == [5]


@pytest.mark.parametrize("form", [np.array, png])
@pytest.mark.parametrize("cache", [None, "memory", "disk"])
def test_batches_equal_those_of_a_list(form, cache, tmp_path):
    data = ef.Dataset.from_arrays(Store(map(form, PIXELS)), labels=LABELS)
    copy = pickle.loads(pickle.dumps(data))
    expected = images_of(ef.Dataset.from_arrays(PIXELS, labels=LABELS), workers=0)
    cache = tmp_path if cache == "disk" else cache
    assert np.array_equal(images_of(copy, workers=3, cache=cache), expected)


@pytest.mark.parametrize("form", [png, np.array])
def test_the_memory_cache_spares_the_sequence(form):
    store = Store(map(form, PIXELS))
    images_of(ef.Dataset.from_arrays(store, labels=LABELS), workers=0, cache="memory")
    # One more look at the first item shows whether they are files, which may change.
    assert sorted(store.read) == [0, *range(12)]


def test_threads_do_not_get_each_others_images():
    expected = images_of(ef.Dataset.from_arrays(PIXELS, labels=LABELS), workers=0)
    data = ef.Dataset.from_arrays(Tape(PIXELS), labels=LABELS)
    assert np.array_equal(images_of(data, workers=4), expected)


@pytest.mark.parametrize("file", ["a.json", "a.yaml"])
def test_split_and_save(file, tmp_path):
    store, boxes = Store(map(png, [*PIXELS[:11], PIXELS[0]])), [[1, 2, 30, 20]] * 12
    data = ef.Dataset.from_arrays(store, labels=LABELS, boxes=boxes, ids=range(10, 22))
    assert any({0, 11} <= set(part) for part in ef.split(data, {"a": 0.5, "b": 0.5}).values())
    data.save(tmp_path / file)
    saved = ef.load_dataset(tmp_path / file).select([13])[0]
    assert np.array_equal(saved.image, PIXELS[3])
    assert np.allclose(saved.boxes, boxes[:1], atol=0.01)


def test_a_sequence_of_paths_keeps_its_files(tmp_path):
    (tmp_path / "a.png").write_bytes(png(PIXELS[0]))
    data = ef.Dataset.from_arrays(Store([tmp_path / "a.png"]), labels=["cat"])
    assert data.paths == (f"{tmp_path}/a.png",)
    assert np.array_equal(data[0].image, PIXELS[0])


def test_a_memory_map_is_converted_item_by_item(tmp_path):
    np.save(tmp_path / "a.npy", PIXELS.astype(np.uint16) * 16)
    deep = np.load(tmp_path / "a.npy", mmap_mode="r+")
    data = ef.Dataset.from_arrays(deep, labels=LABELS, value_range=(0, 4080))
    deep[1] = deep[2]
    assert np.array_equal(data[1].image, PIXELS[2])
    with pytest.raises(ef.DataError, match=r"images\[0\] has 16 bits"):
        _ = ef.Dataset.from_arrays(deep, labels=LABELS, bands=(2, 1, 0))[0].image
    data = ef.Dataset.from_arrays(deep, labels=LABELS, bands=(2, 1, 0), value_range="auto")
    assert np.array_equal(pickle.loads(pickle.dumps(data))[0].image, PIXELS[0, ..., ::-1])


def test_label_maps_may_be_a_sequence_too():
    maps = PIXELS[..., 0] % 3
    coloured = [Image.fromarray(each).convert("P") for each in maps]
    for image in coloured:
        image.putpalette([9, 9, 9, 200, 0, 0, 0, 200, 0])
    store = Store(PIXELS)
    data = ef.Dataset.from_arrays(store, label_maps=Store(coloured), ids=list("abcdefghijkl"))
    assert np.array_equal(data.select(["c"])[0].label_map, maps[2])
    assert store.read == []


@pytest.mark.parametrize(
    ("fault", "message"),
    [(KeyError("gone"), "KeyError"), (None, "got None"), (PIXELS[0] / 2, "float64")],
)
def test_a_failing_item_is_named_and_can_be_replaced(fault, message):
    data = ef.Dataset.from_arrays(Store([*PIXELS[:7], fault, *PIXELS[8:]]), labels=LABELS)
    with pytest.raises(ef.DataError, match=rf"images\[7\].*{message}"):
        images_of(data.subset(range(4, 12)))
    with pytest.warns(ef.EvenfeedWarning, match=r"images\[7\]"):
        assert len(images_of(data, on_error="replace")) == 24


def test_a_fault_that_may_pass_is_never_replaced():
    data = ef.Dataset.from_arrays(Store([TimeoutError(), *PIXELS[1:]]), labels=LABELS)
    with pytest.raises(ef.DataError, match=r"images\[0\].*TimeoutError"):
        images_of(data, on_error="replace")


@pytest.mark.parametrize("form", [np.array, png])
def test_sizes_spare_reading_and_are_checked(form):
    store = Store(map(form, PIXELS[:2]))
    data = ef.Dataset.from_arrays(store, labels=[0, 1], sizes=np.array([[40, 60], [60, 40]]))
    assert data.objects.boxes.tolist() == [[0, 0, 60, 40], [0, 0, 40, 60]]
    assert store.read == []
    with pytest.raises(ef.DataError, match=r"images\[1\] is 60 x 40 pixels"):
        _ = data[1].image


SQUARE, TRIANGLE = [10, 10, 30, 10, 30, 20, 10, 20], [40.5, 5, 55, 5, 55, 30]


@pytest.mark.parametrize("images", [list, Store])
@pytest.mark.parametrize(
    ("mask", "parts", "box", "area"),
    [
        (SQUARE, [SQUARE], [10, 10, 30, 20], 200),
        ([SQUARE], [SQUARE], [10, 10, 30, 20], 200),
        (np.array([SQUARE]), [SQUARE], [10, 10, 30, 20], 200),
        (np.reshape(SQUARE, (4, 2)), [SQUARE], [10, 10, 30, 20], 200),
        ([(10, 10), (30, 10), (30, 20), (10, 20)], [SQUARE], [10, 10, 30, 20], 200),
        ([SQUARE, TRIANGLE], [SQUARE, TRIANGLE], [10, 5, 55, 30], 381.25),
        ([TRIANGLE, [1, 1, 5, 1, 1, 5]], [TRIANGLE, [1, 1, 5, 1, 1, 5]], [1, 1, 55, 30], 189.25),
        ([np.reshape(SQUARE, (4, 2)), TRIANGLE], [SQUARE, TRIANGLE], [10, 5, 55, 30], 381.25),
    ],
)
def test_polygons_are_drawn_as_pycocotools_draws_them(images, mask, parts, box, area):
    drawn = codec.decode(codec.merge(codec.frPyObjects(parts, 40, 60)))
    masks = [[mask, drawn.tolist(), None], [mask], mask]
    labels = [["a", "b", "a"], ["a"], "a"]
    data = ef.Dataset.from_arrays(images(PIXELS[:3]), labels=labels, masks=masks)
    assert data[0].has_mask.tolist() == [True, True, False]
    assert np.array_equal(data[0].masks[1], drawn)
    for sample in data:
        assert np.array_equal(sample.masks[0], drawn)
        assert sample.boxes[0].tolist() == box
        assert sample.area[0] == area


def test_crowds_follow_their_objects():
    boxes, flags = [[[1, 1, 1, 1], [1, 1, 9, 9], [2, 2, 9, 9]], [1, 1, 5, 5]], [[1, 0, 1], True]
    with pytest.warns(ef.EvenfeedWarning, match="empty_box"):
        data = ef.Dataset.from_arrays(
            PIXELS[:2], labels=[[0, 1, 2], 0], boxes=boxes, is_crowd=flags
        )
    assert data.objects.is_crowd.tolist() == [False, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"ids": [1, "1"]}, "ids has '1' twice"),
        ({"ids": [1, None]}, r"ids\[1\] must be"),
        ({"ids": [1]}, "ids has 1 entries"),
        ({"sizes": [(60, 40)] * 2}, r"sizes\[0\] is \[60, 40\]"),
        ({"sizes": [(40, 60, 3)] * 2}, r"sizes\[0\] must be a pair"),
        ({"is_crowd": [[0, 1], [0]]}, r"is_crowd\[0\] must have the shape \[1\]"),
        ({"masks": [[[1, 2, 3, 4]], None]}, r"masks\[0\]\[0\] must be"),
        ({"masks": [[[*SQUARE, 5]], None]}, r"masks\[0\]\[0\] must be"),
        ({"masks": [[[*SQUARE, 5, np.nan]], None]}, r"masks\[0\]\[0\] must be"),
        ({"masks": [[{"size": [40, 60], "counts": "0"}], None]}, r"masks\[0\]\[0\] must be"),
        ({"masks": [[np.divide(SQUARE, 60)], None]}, "is in fractions"),
        ({"boxes": [[0.1, 0.1, 0.5, 0.5], [0.5, 0.5, 1.0000005, 0.9]]}, "must be fractions"),
        (
            {"boxes": [[1, 1, 9, 9]] * 2, "keypoints": [[[0.2, 0.1]]] * 2},
            "keypoints is in fractions",
        ),
        ({"masks": [[np.ones((60, 40))], None]}, r"must have the shape \[40, 60\]"),
        ({"masks": [[], None]}, "has 0 masks"),
        ({"masks": [np.ones((2, 40, 60)), None]}, r"masks\[0\]"),
        ({"masks": [[SQUARE, TRIANGLE, SQUARE], []]}, r"masks\[1\] has 0 masks"),
    ],
)
def test_refusals(arguments, message):
    with pytest.raises(ef.EvenfeedError, match=message):
        ef.Dataset.from_arrays(PIXELS[:2], labels=[0, 1], **arguments)


def test_any_reader_has_its_images_judged_together():
    """The Ultralytics feed, for one, makes its `Contents` itself."""
    flat = ImageList([png(PIXELS[0, ..., 0].astype(np.uint16))] * 12, DecodeRule())
    contents = contents_of(ef.Dataset.from_arrays(PIXELS, labels=LABELS))
    with pytest.raises(ef.DataError, match="has 16 bits"):
        _ = ef.Dataset(replace(contents, images=flat))[0].image


@pytest.mark.parametrize("stretch", [1, 256, 257])
@pytest.mark.parametrize("bands", [2, 3])
def test_a_map_with_several_bands_of_16_bits_keeps_its_classes(stretch, bands):
    classes = np.arange(2400).reshape(40, 60) // 800
    values = np.dstack([classes * stretch] * bands).astype(np.uint16)
    if bands == 2:
        values[..., 1] = 2**16 - 1
    data = ef.Dataset.from_arrays(PIXELS[:1], label_maps=[imagecodecs.png_encode(values)])
    assert np.array_equal(data[0].label_map, classes)


def test_a_map_in_colour_with_over_256_values_is_refused():
    values = np.dstack([np.arange(2400).reshape(40, 60) // 8] * 3).astype(np.uint16)
    with pytest.raises(ef.DataError, match="one band of class numbers"):
        ef.Dataset.from_arrays(PIXELS[:1], label_maps=[imagecodecs.png_encode(values)])


def test_a_slice_of_objects_to_keep_is_refused_and_not_ignored():
    sample = ef.Dataset.from_arrays(PIXELS[:1], labels=[["cat", "dog"]])[0]
    with pytest.raises(ValueError, match="keep must be"):
        sample.replace(keep=slice(1))


@pytest.mark.parametrize("sequence", [list, Store])
def test_a_pil_image_is_turned_as_its_file_is(sequence):
    tags, file = Image.Exif(), io.BytesIO()
    tags[0x0112] = 6
    Image.fromarray(PIXELS[0]).save(file, "PNG", exif=tags)

    def image(**options):
        return ef.Dataset.from_arrays(sequence([Image.open(file)]), labels=[0], **options)[0].image

    upright = np.rot90(PIXELS[0], -1)
    assert np.array_equal(image(), upright)
    assert np.array_equal(image(boxes=[[1, 1, 9, 9]], exif="apply"), upright)
    assert np.array_equal(image(exif="ignore"), PIXELS[0])


def test_one_hot_lists_of_two_classes_are_not_read_as_both_classes():
    with pytest.raises(ef.EvenfeedError, match="multi-hot"):
        ef.Dataset.from_arrays(PIXELS[:3], labels=[[1, 0], [0, 1], [1, 0]])


@pytest.mark.parametrize(("whites", "classes"), [((1, 255), ["no", "yes"]), ((255, 255), ["yes"])])
def test_the_foreground_of_binary_maps_does_not_become_void(whites, classes):
    plane = (np.indices((40, 60))[0] < 10).astype(np.uint8)
    with pytest.raises(ef.DataError, match="255 may be a class or void"):
        ef.Dataset.from_arrays(PIXELS[:2], label_maps=[plane * n for n in whites], classes=classes)


@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_masked_values_are_no_data(dtype):
    image = np.ma.masked_equal(np.array([[-9999, 10, 30]], dtype), -9999)
    data = ef.Dataset.from_arrays([image], labels=[0], bands="all", dtype="float32")
    assert data[0].image.ravel().tolist() == [0, 10, 30]
    assert ef.Dataset.from_arrays([image], labels=[0], value_range="auto").value_range == (10, 30)
