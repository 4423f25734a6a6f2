"""Images with more bits or bands than 8-bit RGB."""

import io
import pickle
from functools import partial

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import evenfeed as ef
from tests.builders import encoded, noise, refused_as_argument, run_python
from tests.exports import write

LEVELS = np.random.default_rng(0).integers(0, 256, (20, 30, 6))
RGB = LEVELS[..., [3, 2, 1]]


def tiff(values, **options):
    file = io.BytesIO()
    tifffile.imwrite(file, values, **{"photometric": "minisblack"} | options)
    return file.getvalue()


def dataset(*images, **options):
    return ef.Dataset.from_arrays(images, labels=[0] * len(images), **options)


@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32", ">u2", "float64"])
@pytest.mark.parametrize("layout", ["contig", "separate", "pages", "array"])
def test_bands_and_a_range_give_the_picture(dtype, layout):
    values = (LEVELS * 16 + 100).astype(dtype)
    planes = np.moveaxis(values, 2, 0)
    image = {
        "contig": lambda: tiff(values, planarconfig="contig"),
        "separate": lambda: tiff(planes, planarconfig="separate", compression="zlib"),
        "pages": lambda: tiff(planes),
        "array": lambda: values,
    }[layout]()
    data = dataset(image, bands=(3, 2, 1), value_range=(100, 100 + 255 * 16))
    assert np.array_equal(data[0].image, RGB)
    assert data.sizes.tolist() == [[20, 30]]


def test_a_png_keeps_its_low_bits():
    deep = (RGB * 4).astype(np.uint16, order="C")
    data = dataset(
        imagecodecs.png_encode(deep), encoded(deep[..., 0], "PNG"), value_range=(0, 1020)
    )
    assert np.array_equal(data[0].image, RGB)
    assert np.array_equal(data[1].image, RGB[..., [0, 0, 0]])


def test_auto_is_one_range_that_no_data_and_nan_do_not_set():
    dark, bright = (LEVELS[..., 0].astype(np.float32) + offset for offset in (0, 255))
    dark[:5], bright[:5] = -9999, np.nan
    images = tiff(dark, extratags=[(42113, "s", 0, "-9999")]), tiff(bright)
    data = dataset(*images, value_range="auto")
    assert data.value_range == pytest.approx((0, 510), abs=2)
    assert data[0].image.max() <= 128 <= data[1].image[5:].min() + 1
    assert not data[0].image[:5].any()
    assert not data[1].image[:5].any()
    for other in data.subset([1]), pickle.loads(pickle.dumps(data)):
        assert other.value_range == data.value_range
        assert np.array_equal(other[len(other) - 1].image, data[1].image)


def test_a_cache_keeps_other_bands_apart(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(LEVELS.astype(np.uint8), planarconfig="contig"))
    recipe = ef.recipes.Detection((20, 30), mode="eval", dtype="uint8")
    for bands in (3, 2, 1), (0, 1, 5), (3, 2, 1):
        data = dataset(tmp_path / "a.tif", bands=bands)
        (batch,) = ef.Loader(data, recipe, 1, cache=tmp_path / "cache")
        assert np.array_equal(batch["image"][0], LEVELS[..., bands])


def test_save_keeps_the_picture(tmp_path):
    (tmp_path / "a.tif").write_bytes(tiff(LEVELS.astype(np.uint8), planarconfig="contig"))
    dataset(tmp_path / "a.tif", bands=(3, 2, 1)).save(tmp_path / "saved.json")
    assert np.array_equal(ef.load_dataset(tmp_path / "saved.json")[0].image, RGB)


GREY = LEVELS[..., 0]
DIM, FULL = (encoded((GREY * gain).astype(np.uint16), "PNG") for gain in (1, 257))
DRAWING = encoded(np.dstack([0 * RGB, GREY]).astype(np.uint8), "PNG")
PAGES = tiff(np.moveaxis(LEVELS, 2, 0).astype(np.uint8))
PHOTO = encoded(noise(20, 30))
FRAMES = [Image.fromarray(LEVELS[..., n].astype(np.uint8)) for n in range(2)]
ANIMATION = encoded(FRAMES[0], "PNG", save_all=True, append_images=FRAMES[1:])


@pytest.mark.parametrize(
    ("image", "message", "remedy"),
    [
        (DIM, "value_range=", {"value_range": (0, 255)}),
        (DIM, "value_range='auto'", {"value_range": "auto"}),
        (PAGES, r"6 pages.*bands=\(0, 0, 0\)", {"bands": (0, 0, 0)}),
        (ANIMATION, r"2 frames.*bands=\(0, 0, 0\)", {"bands": (0, 0, 0)}),
        (DRAWING, r"bands=\(3, 3, 3\)", {"bands": (3, 3, 3)}),
    ],
    ids=["dim", "auto", "pages", "frames", "alpha"],
)
def test_losing_the_picture_is_refused_until_the_remedy_is_followed(
    tmp_path, image, message, remedy
):
    root = write(tmp_path, {"cat/a.png": image, "dog/b.png": image})
    for load in partial(dataset, image), partial(ef.load_dataset, root, format="folder"):
        with pytest.raises(ef.DataError, match=message):
            _ = load()[0].image
        with pytest.raises(ef.DataError, match=message):
            ef.Loader(load(), ef.recipes.Classification(8), 1).batch(0, 0)
        assert np.abs(load(**remedy)[0].image - GREY[..., None]).max() <= 1


@pytest.mark.parametrize("pack", [partial(tiff, planarconfig="contig"), np.asarray])
def test_chosen_bands_that_come_out_flat_are_refused_too(pack):
    with pytest.raises(ef.DataError, match="value_range="):
        _ = dataset(pack((LEVELS * 9).astype(np.uint16)), bands=(0, 1, 2))[0].image


def test_dark_frames_among_bright_ones_stop_nothing_even_in_a_subset():
    data = dataset(DIM, DIM, DIM, *[FULL] * 4).subset([0])
    assert not pickle.loads(pickle.dumps(data))[0].image.any()


def test_several_flat_images_among_photos_are_refused():
    with pytest.raises(ef.DataError, match=r"images\[0\] has 16 bits"):
        _ = dataset(DIM, DIM, DIM, *[PHOTO] * 20)[0].image


@pytest.mark.parametrize("image", [DRAWING, ANIMATION, PAGES], ids=["alpha", "frames", "pages"])
def test_one_odd_file_among_photos_shows_its_picture(image):
    with pytest.warns(ef.EvenfeedWarning, match="Few others"):
        assert np.array_equal(dataset(image, b"broken", PHOTO, PHOTO)[0].image[..., 0], GREY)


def test_no_data_may_be_written_with_few_digits():
    values = LEVELS[..., 0].astype(np.float32)
    values[:5] = np.finfo(np.float32).min
    data = dataset(tiff(values, extratags=[(42113, "s", 0, "-3.40282e+38")]), value_range="auto")
    assert data.value_range == pytest.approx((0, 255), abs=2)


def test_bands_that_come_first_are_refused():
    with refused_as_argument("moveaxis"):
        dataset(np.moveaxis(LEVELS, 2, 0), bands=(0, 1, 2), value_range="auto")


def test_ordinary_images_do_not_warn():
    full = (LEVELS[..., 0] * 257).astype(np.uint16)
    images = encoded(full, "PNG"), encoded(noise(8, 8), "TIFF"), encoded(0 * full, "PNG")
    assert [sample.image.shape[2] for sample in dataset(*images)] == [3, 3, 3]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bands": (0, 1, 6), "value_range": (0, 9)}, r"a\.tif has 6 band.*lacks band 6"),
        ({"value_range": (0, 9)}, r"a\.tif has 6 bands.*bands="),
        ({"bands": (0, 1, 2)}, r"a\.tif has float32 .*value_range="),
    ],
)
def test_a_file_that_does_not_fit_is_named(tmp_path, options, message):
    (tmp_path / "a.tif").write_bytes(tiff(LEVELS.astype(np.float32), planarconfig="contig"))
    with pytest.raises(ef.DataError, match=message):
        _ = dataset(tmp_path / "a.tif", **options)[0].image


@pytest.mark.parametrize(
    "options",
    [{"bands": ()}, {"bands": (0, 1, -1)}, {"value_range": (5, 5)}, {"value_range": "all"}],
)
def test_bad_arguments(options):
    with refused_as_argument(next(iter(options))):
        dataset(noise(4, 4), **options)


def test_real_satellite_bands(shared):
    folder = shared / "tiff/sen1floods11"
    (photo,), (water,) = (list(folder.rglob(f"*{name}*.tif")) for name in ("S2Hand", "LabelHand"))
    data = ef.Dataset.from_arrays([photo], label_maps=[water], bands=(3, 2, 1), value_range="auto")
    assert ef.Labels(data).instance_counts.tolist() == [192010, 70035]
    low, high = data.value_range
    values = np.moveaxis(tifffile.imread(photo)[[3, 2, 1]], 0, 2).clip(low, high)
    assert np.abs(data[0].image - (values - low) / (high - low) * 255).max() <= 0.501


def npy(values):
    file = io.BytesIO()
    np.save(file, values)
    return file.getvalue()


def deep(count, dtype="uint16"):
    return np.random.default_rng(count).integers(0, 30_000, (20, 30, count)).astype(dtype)


PACKS = {
    "tiff": lambda values: tiff(values.squeeze(), planarconfig="contig"),
    "npy": npy,
    "array": np.asarray,
}


@pytest.mark.parametrize("count", [1, 2, 4, 13])
@pytest.mark.parametrize("dtype", ["uint16", "int16", "float32"])
@pytest.mark.parametrize("pack", PACKS)
def test_float32_keeps_every_band_as_it_is(count, dtype, pack):
    values = deep(count, dtype) - np.array(0 if dtype == "uint16" else 999.25).astype(dtype)
    image = dataset(PACKS[pack](values), bands="all", dtype="float32")[0].image
    assert image.dtype == np.float32
    assert np.array_equal(image, values)
    assert not np.shares_memory(image, values)


@pytest.mark.parametrize("count", [1, 2, 3, 4])
@pytest.mark.parametrize("dtype", ["uint8", "uint16"])
def test_a_png_has_its_own_bands(count, dtype):
    values = deep(count, dtype)
    file = imagecodecs.png_encode(values.squeeze())
    assert np.array_equal(dataset(file, bands="all", dtype="float32")[0].image, values)


def test_bytes_take_any_number_of_bands():
    file = tiff(LEVELS.astype(np.uint8), planarconfig="contig")
    for bands, expected in ("all", LEVELS), ([5], LEVELS[..., 5:]), ((4, 0), LEVELS[..., [4, 0]]):
        image = dataset(file, bands=bands)[0].image
        assert image.dtype == np.uint8
        assert np.array_equal(image, expected)


def test_a_range_maps_each_band_to_0_and_1():
    values, ranges = deep(2), [(0, 10_000), (5_000, 25_000)]
    image = dataset(values, bands="all", dtype="float32", value_range=ranges)[0].image
    assert image == pytest.approx(((values - [0, 5_000]) / [10_000, 20_000]).clip(0, 1), abs=1e-6)
    with refused_as_argument("2 pairs, but the images would have 3"):
        dataset(values, value_range=ranges)
    with pytest.raises(ef.DataError, match=r"2 pairs, but images\[0\] has 4 band"):
        _ = dataset(deep(4), bands="all", value_range=ranges)[0].image


@pytest.mark.parametrize("value_range", [None, "auto", (0, 30_000)])
@pytest.mark.parametrize("pack", ["tiff", "array"])
def test_nan_and_no_data_never_reach_a_batch(value_range, pack):
    values = deep(2, "float32")
    values[0], values[1, :, 1], values[2], values[3] = np.nan, np.inf, -3.4e38, -9999.9
    tagged = tiff(values, planarconfig="contig", extratags=[(42113, "s", 0, "-9999.9")])
    image, rows = (tagged, 4) if pack == "tiff" else (values, 3)
    data = dataset(image, bands="all", dtype="float32", value_range=value_range)
    assert not data[0].image[:rows, :, 1].any()
    recipe = ef.recipes.Classification(16, mean="auto", std="auto")
    assert np.abs(ef.Loader(data, recipe, 1).batch(0, 0)["image"]).max() < 10


def test_auto_gives_each_band_a_range_that_other_processes_and_splits_share(tmp_path):
    values = deep(4) // np.uint16([1, 10, 100, 1000])
    files = {
        f"{split}/cat/a.tif": PACKS["tiff"](values // n) for split, n in [("train", 1), ("val", 2)]
    }
    load = partial(ef.load_dataset, write(tmp_path, files), bands="all", dtype="float32")
    train = load(split="train", value_range="auto")
    assert np.array(train.value_range)[:, 1] == pytest.approx([30_000, 3000, 300, 29], rel=0.02)
    arguments = f"{str(tmp_path)!r}, split='train', bands='all', value_range='auto'"
    other = run_python(f"import evenfeed as ef; print(ef.load_dataset({arguments}).value_range)")
    assert str(train.value_range) in str(other)
    val = load(split="val", value_range=train.value_range)
    assert val[0].image == pytest.approx(train[0].image / 2, abs=0.03)
    assert train.fingerprint == ef.load_dataset(tmp_path, split="train").fingerprint


def test_band_counts_that_differ_name_both_files(tmp_path):
    write(tmp_path, {"cat/a.tif": PACKS["tiff"](deep(4)), "dog/b.tif": PACKS["tiff"](deep(2))})
    load = partial(ef.load_dataset, tmp_path, dtype="float32")
    with pytest.raises(ef.DataError, match=r"b\.tif has 2 .*a\.tif has 4.*bands=\[0, 1\]"):
        _ = load(bands="all")[1].image
    assert [sample.image.shape[2] for sample in load(bands=[0, 1])] == [2, 2]


def test_an_array_of_objects_is_not_unpickled():
    with pytest.raises(ef.DataError, match=r"images\[0\] cannot be decoded"):
        _ = dataset(npy(np.full((2, 2), None)), bands="all")[0].image


def test_complex_values_are_refused():
    with pytest.raises(ef.DataError, match="amplitudes"):
        _ = dataset(tiff(np.complex64(LEVELS[..., 0])), bands="all", dtype="float32")[0].image


def no_data_tag(value):
    return [(42113, "s", 0, str(value), True)]


def test_a_no_data_tag_without_a_number_marks_nothing():
    image = tiff(LEVELS[..., 0], extratags=no_data_tag(None))
    assert np.array_equal(dataset(image, bands="all", dtype="float32")[0].image, LEVELS[..., :1])


@pytest.mark.parametrize("is_given", [False, True])
@pytest.mark.parametrize(("value", "dtype"), [(15, "u1"), (65535, "u2"), (99, "f4"), (0, "u1")])
def test_no_data_in_a_label_map_is_void_unless_it_is_0(tmp_path, value, dtype, is_given):
    classes = np.int64(LEVELS[..., 0] % 3)
    classes[:4] = -1 if value else 0
    stored = np.where(classes < 0, value, classes).astype(dtype)
    tagged = tiff(stored, extratags=no_data_tag(value))
    write(tmp_path, {"masks/a.tif": tagged, "images/a.png": PHOTO})
    data = ef.load_dataset(tmp_path, void=(value or 255) if is_given else None)
    assert data.classes == ("0", "1", "2")
    assert np.array_equal(data[0].label_map, classes)


def test_nan_in_a_label_map_is_void():
    classes = np.float32(LEVELS[..., 0] % 3)
    classes[0] = np.nan
    data = ef.Dataset.from_arrays([PHOTO], label_maps=[tiff(classes)])
    assert np.array_equal(data[0].label_map, np.nan_to_num(classes, nan=-1))


@pytest.mark.parametrize(("name", "count"), [("S2Hand", 13), ("S1Hand", 2)])
def test_real_satellite_bands_at_full_depth(shared, name, count):
    (photo,) = (shared / "tiff/sen1floods11").rglob(f"*{name}*.tif")
    data = dataset(photo, bands="all", dtype="float32")
    expected = np.nan_to_num(np.moveaxis(tifffile.imread(photo), 0, 2))
    assert expected.shape == (512, 512, count)
    assert np.array_equal(data[0].image, expected)
    assert np.array_equal(data.tiles(200)[8].image, expected[-200:, -200:])


@pytest.mark.parametrize(
    "others",
    [
        {"other/b.npy": npy(deep(4)), "means.npy": npy(np.ones(4))},
        {"masks/a.npy": npy(GREY // 99)},
        {"labels/a.txt": "0 .5 .5 .2 .2", "data.yaml": "train: images\nnames: [cat]\n"},
    ],
    ids=["class folders", "label maps", "yolo"],
)
def test_npy_files_are_images_when_bands_are_asked_for(tmp_path, others):
    folder = "cat" if "means.npy" in others else "images"
    write(tmp_path, {f"{folder}/a.npy": npy(deep(4))} | others)
    data = ef.load_dataset(tmp_path, bands="all", dtype="float32")
    assert len(data) == 1 + (folder == "cat")
    assert np.array_equal(data[0].image, deep(4))


@pytest.mark.parametrize(
    ("format", "bits", "bands"),
    [("jp2", 15, 1), ("jp2", 12, 4), ("jp2", 16, 3), ("ppm", 12, 1), ("ppm", 16, 3), ("ppm", 6, 1)],
)
def test_jpeg_2000_and_ppm_keep_their_own_values(format, bits, bands):
    top = 2**bits - 1
    values = np.random.default_rng(0).integers(0, top, (40, 60, bands), np.uint16)
    values[0] = top
    if format == "jp2":
        file = imagecodecs.jpeg2k_encode(values, 0, bitspersample=bits, planar=False)
    else:
        header = f"P{5 if bands == 1 else 6} 60 40 {top} ".encode()
        file = header + values.astype(">u2" if bits > 8 else "u1").tobytes()
    assert np.array_equal(dataset(bytes(file), bands="all", dtype="float32")[0].image, values)
    # A range is in the file's own units. Without one, the file's whole depth is shown.
    ranged, plain = (dataset(bytes(file), bands="all", value_range=r) for r in ((0, top), None))
    assert np.array_equal(ranged[0].image, np.floor(values * (255 / top) + 0.5))
    assert np.abs(plain[0].image - values * (255 / top)).max() < 1.5


def test_a_square_array_that_tifffile_wrote_keeps_its_many_bands():
    values = np.random.default_rng(0).random((32, 32, 18), np.float32)
    assert np.array_equal(dataset(tiff(values), bands="all", dtype="float32")[0].image, values)
