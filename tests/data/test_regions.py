"""Large TIFFs, of which only the blocks that a tile needs are read."""

import os
import random
import struct
import threading
import tracemalloc
import warnings
from contextlib import suppress
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image

import evenfeed as ef
from evenfeed.core import storage
from tests.builders import encoded, noise
from tests.formats.test_hostile_files import mutated

VALUES = np.random.default_rng(0).integers(0, 2**15, (150, 200, 5)).astype(np.uint16)
PLANES = np.moveaxis(VALUES, 2, 0)
PHOTO = noise(150, 200)
DEEP = {"bands": "all", "dtype": "float32"}
TILED = {"tile": (32, 48), "compression": "zlib"}
STRIPED = {"rowsperstrip": 7, "compression": "lzw"}
SIDE = 16_896


def saved(path, values, **options):
    path.parent.mkdir(exist_ok=True)
    tifffile.imwrite(path, values, **{"photometric": "minisblack"} | options)
    return path


def dataset(path, **options):
    return ef.Dataset.from_arrays([path], labels=[0], **options)


def assert_tiles_are_cut_from(tiles, whole):
    for sample, (_, x0, y0, x1, y1) in zip(tiles, tiles.windows, strict=True):
        assert np.array_equal(sample.image, whole[y0:y1, x0:x1])


@pytest.fixture
def read_bytes(monkeypatch):
    """The length of each read."""
    lengths, read = [], storage.read
    monkeypatch.setattr(
        storage, "read", lambda *a, **k: lengths.append(len(data := read(*a, **k))) or data
    )
    return lengths


@pytest.mark.parametrize(
    "blocks",
    [
        TILED,
        STRIPED | {"predictor": True},
        {"rowsperstrip": 7, "byteorder": ">"},
        {"bigtiff": True},
    ],
    ids=["tiled", "striped", "raw", "one strip"],
)
@pytest.mark.parametrize("bands", ["contig", "separate", None])
@pytest.mark.parametrize("dtype", ["int16", "float32"])
def test_tiles_have_the_values_of_every_band(tmp_path, blocks, bands, dtype, read_bytes):
    values = (VALUES if bands == "contig" else PLANES).astype(dtype)
    data = dataset(saved(tmp_path / "a.tif", values, planarconfig=bands, **blocks), **DEEP)
    assert np.array_equal(data[0].image, VALUES)
    tiles = data.tiles(40)
    assert_tiles_are_cut_from(tiles, VALUES)
    read_bytes.clear()
    assert tiles[0].image.shape == (40, 40, 5)
    assert 0 < sum(read_bytes) < 0.9 * (tmp_path / "a.tif").stat().st_size


@pytest.mark.parametrize(
    ("values", "options"),
    [
        (PHOTO, {"photometric": "rgb", "tile": (32, 48), "compression": "jpeg"}),
        (PHOTO, {"photometric": "rgb", "rowsperstrip": 16, "compression": "jpeg"}),
        (PHOTO, {"photometric": "rgb", "extratags": [(274, "H", 1, 6)]} | TILED),
        (PHOTO, {"photometric": "rgb", "compression": "zlib", "rowsperstrip": 150}),
        (np.dstack([PHOTO, PHOTO[..., 0]]), {"photometric": "separated"} | TILED),
        (VALUES[..., :4] * 2, {"photometric": "rgb"} | TILED),
        (
            PHOTO[..., 0],
            {"photometric": "palette", "colormap": PLANES.ravel()[:768].reshape(3, 256)},
        ),
        (PHOTO[..., 0] > 99, {"photometric": "miniswhite"} | TILED),
    ],
    ids=["jpeg", "jpeg strips", "turned", "one strip", "cmyk", "alpha", "palette", "bits"],
)
def test_tiles_of_a_picture_equal_pillows_whole(tmp_path, values, options):
    data = dataset(saved(tmp_path / "a.tif", values, **options))
    with Image.open(tmp_path / "a.tif") as image:
        assert np.abs(np.int16(data[0].image) - image.convert("RGB")).max() <= 1
    assert_tiles_are_cut_from(data.tiles(64), data[0].image)


@pytest.mark.parametrize("blocks", [{"tile": (256, 256)}, {"rowsperstrip": 50}])
@pytest.mark.parametrize("cache_bytes", [None, 500_000])
def test_tiles_share_the_blocks_that_a_cache_keeps(tmp_path, blocks, cache_bytes, read_bytes):
    photo = noise(600, 700)
    path = saved(tmp_path / "a.tif", photo, photometric="rgb", compression="zlib", **blocks)
    tiles, recipe = dataset(path).tiles(300), ef.recipes.Detection(300, mode="eval", dtype="uint8")
    loader = ef.Loader(tiles, recipe, len(tiles), cache="memory", cache_bytes=cache_bytes)
    read_bytes.clear()
    for batch in *loader, *loader:
        for image, (_, x0, y0, x1, y1) in zip(batch["image"], tiles.windows, strict=True):
            assert np.array_equal(image, photo[y0:y1, x0:x1])
    assert sum(read_bytes) <= path.stat().st_size or cache_bytes


def test_a_pyramid_gives_its_largest_level(tmp_path):
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        for step in 1, 2, 4:
            level = PHOTO[::step, ::step]
            file.write(level, photometric="rgb", subfiletype=step > 1, metadata=None, **TILED)
    assert_tiles_are_cut_from(dataset(tmp_path / "a.tif").tiles(64), PHOTO)


@pytest.mark.parametrize("options", [DEEP, {}])
def test_a_thumbnail_and_gdals_mask_are_no_part_of_the_image(tmp_path, options):
    grey = PHOTO[..., :1]
    with tifffile.TiffWriter(tmp_path / "a.tif") as file:
        file.write(grey[::4, ::4, 0], subfiletype=1, metadata=None)
        file.write(grey[..., 0], metadata=None, **TILED)
        file.write(grey[..., 0] > 9, subfiletype=4, photometric="mask", metadata=None, **TILED)
    data, whole = dataset(tmp_path / "a.tif", **options), grey if options else grey.repeat(3, 2)
    assert np.array_equal(data[0].image, whole)
    assert_tiles_are_cut_from(data.tiles(64), whole)


@pytest.mark.parametrize("compression", [None, "zlib"])
def test_an_array_that_tifffile_wrote_row_by_row_keeps_its_shape(tmp_path, compression):
    tifffile.imwrite(tmp_path / "a.tif", VALUES, compression=compression)
    data = dataset(tmp_path / "a.tif", **DEEP)
    assert np.array_equal(data[0].image, VALUES)
    assert_tiles_are_cut_from(data.tiles(64), VALUES)


def test_auto_statistics_do_not_fall_on_one_tile_of_every_image(tmp_path):
    ramp = np.add.outer(np.arange(96), np.arange(96)).astype(np.uint16)
    paths = [saved(tmp_path / "a.tif", ramp, **TILED)] * 64
    tiles = ef.Dataset.from_arrays(paths, labels=[0] * 64, **DEEP).tiles(32, overlap=0)
    recipe = ef.recipes.Classification(32, mean="auto", std="auto").bind(tiles)
    assert [*recipe.mean, *recipe.std] == pytest.approx([ramp.mean(), ramp.std()], rel=0.15)


def test_a_file_that_is_rewritten_is_read_anew(tmp_path):
    tiles = dataset(saved(tmp_path / "a.tif", PHOTO, photometric="rgb", **TILED)).tiles(64)
    assert_tiles_are_cut_from(tiles, PHOTO)
    saved(tmp_path / "a.tif", 255 - PHOTO, photometric="rgb", **STRIPED)
    assert_tiles_are_cut_from(tiles, 255 - PHOTO)
    saved(tmp_path / "a.tif", PHOTO[:100], photometric="rgb", **STRIPED)
    with pytest.raises(ef.DataError, match=r"a\.tif is 200 x 100 pixels"):
        _ = tiles[0].image


def test_a_file_that_was_cut_short_is_named(tmp_path):
    path = saved(tmp_path / "a.tif", PHOTO, photometric="rgb", **TILED)
    path.write_bytes(path.read_bytes()[:-3000])
    tiles = dataset(path).tiles(64)
    assert np.array_equal(tiles[0].image, PHOTO[:64, :64])
    with pytest.raises(ef.DataError, match=r"a\.tif ends before byte"):
        _ = tiles[len(tiles) - 1].image
    for blocks in TILED, STRIPED, {"rowsperstrip": 7}:
        with tifffile.TiffFile(saved(path, PHOTO, photometric="rgb", **blocks)) as file:
            last = file.pages[0].dataoffsets[-1]
        path.write_bytes(path.read_bytes()[:last])
        with pytest.raises(ef.DataError, match=r"a\.tif"):
            _ = dataset(path)[0].image


def huge(path, block, samples=()):
    """All but the first and last of its blocks are left out, as in a sparse GeoTIFF."""
    blocks = [0 * block, *[None] * ((SIDE // 512) ** 2 - 2), block]
    shape = {"shape": (SIDE, SIDE, *samples), "dtype": block.dtype, "tile": (512, 512)}
    photometric = "rgb" if samples else "minisblack"
    return saved(path, iter(blocks), photometric=photometric, compression="zlib", **shape)


def test_an_image_and_a_map_over_the_limit_are_read_in_parts(tmp_path):
    photo, classes = noise(512, 512), np.zeros((512, 512), np.uint8)
    classes[100:300, 200:], classes[400:] = 1, 2
    huge(tmp_path / "images/a.tif", photo, (3,))
    huge(tmp_path / "masks/a.tif", classes)
    tracemalloc.start()
    try:
        data = ef.load_dataset(tmp_path)
        assert tracemalloc.get_traced_memory()[1] < 150e6
    finally:
        tracemalloc.stop()
    assert ef.Labels(data).instance_counts.tolist() == [SIDE**2 - 119_744, 62_400, 57_344]
    with pytest.raises(ef.DataError, match=r"a\.tif is 16896 x 16896 .*data\.tiles"):
        _ = data[0].image
    tiles = data.tiles(512, overlap=0)
    last = tiles.subset([len(tiles) - 1])
    assert np.array_equal(last[0].image, photo)
    assert np.array_equal(last[0].label_map, classes)
    assert ef.Labels(last).instance_counts.tolist()[1:] == [62_400, 57_344]


def test_instance_ids_over_the_limit_are_read_in_parts(tmp_path):
    ids, empty = np.zeros((1024, 512), np.uint8), np.zeros((512, 512), np.uint8)
    ids[100:120, 30:90], ids[500:530, 200:210] = 1, 2
    # Each object lies in the last column of blocks, and the second crosses a seam.
    blocks = ([empty] * 32 + [ids[:512]]) + ([empty] * 32 + [ids[512:]]) + [None] * 31 * 33
    shape = {"shape": (SIDE, SIDE), "dtype": "uint8", "tile": (512, 512), "compression": "zlib"}
    for folder in "images", "masks":
        saved(tmp_path / folder / "a.tif", iter(blocks), **shape)
    tiles = ef.load_dataset(tmp_path, classes=["cell"]).tiles(1024, overlap=0)
    assert tiles.windows[16].tolist() == [0, SIDE - 1024, 0, SIDE, 1024]
    assert np.array_equal(tiles[16].masks[..., 512:], [ids == 1, ids == 2])


@pytest.mark.parametrize("kind", ["tile", "strip"])
def test_one_block_over_the_limit_is_refused_from_the_header(tmp_path, kind):
    blocks = {"tile": (64, 64)} if kind == "tile" else {"rowsperstrip": 64}
    path = saved(
        tmp_path / "a.tif", PHOTO[:64, :64, 0], compression="zlib", metadata=None, **blocks
    )
    path.write_bytes(path.read_bytes().replace(*(struct.pack("<II", 1, n) for n in (64, 2**15))))
    with pytest.raises(ef.DataError, match=rf"One {kind} of .*a\.tif is 32768 x 32768 .*limit"):
        dataset(path).tiles(512)


def test_auto_looks_at_parts_from_all_over_a_large_image(tmp_path, read_bytes):
    ramp = np.add.outer(*2 * [np.arange(3072, dtype=np.uint16)])
    path = saved(tmp_path / "a.tif", ramp, tile=(256, 256))
    low, high = dataset(path, value_range="auto").value_range
    assert low < 900 < 5300 < high
    assert sum(read_bytes) < 0.5 * ramp.nbytes


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        if not (self.server.has_ranges and (wanted := self.headers["Range"])):
            return super().do_GET()
        data = Path(self.translate_path(self.path)).read_bytes()
        first, last = wanted.removeprefix("bytes=").split("-")
        part = data[int(first) : int(last or len(data)) + 1]
        self.send_response(206)
        self.send_header("Content-Length", str(len(part)))
        self.end_headers()
        return self.wfile.write(part)

    def log_message(self, *_):
        pass


@pytest.mark.parametrize(("has_ranges", "side"), [(True, 1024), (False, 100)])
def test_a_remote_file_is_read_by_ranges_if_its_server_can(tmp_path, has_ranges, side, read_bytes):
    photo = noise(side, side)
    saved(tmp_path / "images/a.tif", photo, photometric="rgb", tile=(64, 64), compression="zlib")
    saved(tmp_path / "masks/a.tif", np.uint8(photo[..., 0] > 99), **STRIPED)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.has_ranges, url = has_ranges, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            data = ef.Dataset.from_arrays(
                [f"{url}/images/a.tif"], label_maps=[f"{url}/masks/a.tif"]
            )
            tiles = data.tiles(side // 5, overlap=0).subset([0, 12])
            read_bytes.clear()
            assert_tiles_are_cut_from(tiles, photo)
            assert sum(read_bytes) < 0.7 * photo.nbytes or not has_ranges
            assert np.array_equal(tiles[0].label_map, photo[: side // 5, : side // 5, 0] > 99)
        finally:
            server.shutdown()


@pytest.mark.framework
@pytest.mark.parametrize(
    "options",
    [
        {"tiled": True, "blockxsize": 64, "blockysize": 64, "compress": "zstd", "sparse_ok": True},
        {"compress": "lzw", "predictor": 3, "interleave": "band"},
        {"driver": "COG", "blocksize": 128, "compress": "deflate"},
    ],
)
@pytest.mark.filterwarnings("ignore:Dataset has no geotransform")
def test_geotiffs_equal_rasterio(tmp_path, options):
    rasterio = pytest.importorskip("rasterio")
    planes = PLANES.astype(np.float32)
    planes[:, :70, :70] = -9999
    profile = {"driver": "GTiff", "count": 5, "height": 150, "width": 200, "dtype": "float32"}
    with rasterio.open(tmp_path / "a.tif", "w", nodata=-9999, **profile | options) as file:
        file.write(planes)
    with rasterio.open(tmp_path / "a.tif") as file:
        expected = np.moveaxis(file.read(masked=True).filled(0), 0, 2)
    data = dataset(tmp_path / "a.tif", **DEEP)
    assert np.array_equal(data[0].image, expected)
    assert_tiles_are_cut_from(data.tiles(64), expected)


SMALL = VALUES[:20, :20, :3]


@pytest.mark.parametrize(
    ("name", "write"),
    [
        (
            "tiled.tif",
            partial(
                saved, values=SMALL // 2**13, tile=(16, 16), compression="zlib", photometric="rgb"
            ),
        ),
        ("raw.tif", partial(saved, values=PHOTO[:12, :12, 0] // 99, rowsperstrip=5)),
        ("deep.png", lambda path: path.write_bytes(imagecodecs.png_encode(SMALL[:4, :4].copy()))),
        ("plain.png", lambda path: path.write_bytes(encoded(PHOTO[:4, :4], "PNG"))),
        ("a.webp", lambda path: path.write_bytes(encoded(PHOTO[:9, :9], "WEBP"))),
        ("a.npy", lambda path: np.save(path, SMALL[:3, :3])),
    ],
)
def test_a_mutated_image_gives_pixels_or_a_data_error(tmp_path, name, write):
    write(tmp_path / name)
    rng, clean, decoded = random.Random(name), (tmp_path / name).read_bytes(), 0
    for number in range(int(os.getenv("EVENFEED_FUZZ", "150"))):
        path = tmp_path / f"{number}{name}"
        path.write_bytes(mutated(clean, rng) if number else clean)
        for options in {}, DEEP:
            with suppress(ef.DataError), warnings.catch_warnings(action="ignore"):
                data = dataset(path, **options)
                image = (data.tiles(8) if data.sizes.max() < 999 and number % 2 else data)[0].image
                decoded += np.isfinite(image).all()
    assert decoded


def test_tiles_of_grey_with_alpha_lose_no_band(tmp_path):
    path = saved(tmp_path / "a.tif", PHOTO[..., :2], extrasamples=["unassalpha"], **TILED)
    with warnings.catch_warnings(action="error"):
        assert_tiles_are_cut_from(dataset(path).tiles(64), PHOTO[..., :1].repeat(3, 2))
