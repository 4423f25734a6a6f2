import io
import pickle
import struct
import sys
from functools import partial
from pathlib import Path

import imagecodecs
import numpy as np
import pytest
from PIL import Image, ImageOps

import evenfeed as ef
from evenfeed.images import jpeg
from evenfeed.images.decoding import decode_mask, measure_image, shrink
from evenfeed.images.stored import DecodeRule, Stored, scattered
from tests.builders import coco_file, encoded, noise
from tests.exports import voc_object, write

PIXELS = noise(24, 40)


def decode(data, annotated=None, apply_exif=False, factor=1):
    return Stored(data, "x.jpg", DecodeRule(apply_exif)).decode(annotated, factor)[0]


def oriented(orientation, pixels=PIXELS):
    exif = Image.Exif()
    exif[0x0112] = orientation
    data = encoded(pixels, exif=exif)
    image = Image.open(io.BytesIO(data))
    return data, np.asarray(image), np.asarray(ImageOps.exif_transpose(image))


@pytest.mark.parametrize(
    ("format", "modes", "options"),
    [
        ("JPEG", "RGB L CMYK", {}),
        ("PNG", "RGB RGBA L LA P 1", {}),
        ("PNG", "P L", {"transparency": 3}),
        ("PNG", "P", {"bits": 4}),
        ("WEBP", "RGB RGBA", {}),
        ("WEBP", "RGB RGBA", {"lossless": True, "xmp": b"<x/>"}),
        ("BMP", "RGB P 1", {}),
        ("GIF", "P L", {}),
        ("TIFF", "RGB RGBA L LA P 1 CMYK", {}),
        ("TIFF", "RGB L P", {"compression": "tiff_lzw"}),
        ("TIFF", "RGB YCbCr L", {"compression": "jpeg"}),
        ("TIFF", "1", {"compression": "group4"}),
    ],
)
def test_ordinary_kinds_equal_pillow(format, modes, options):
    for mode in modes.split():
        data = encoded(Image.fromarray(PIXELS).convert(mode), format, **options)
        pixels, expected = decode(data), Image.open(io.BytesIO(data)).convert("RGB")
        assert np.array_equal(pixels, expected), mode
        assert pixels.flags.carray


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP"])
def test_the_usual_formats_are_decoded_without_pillow(format, monkeypatch):
    data = encoded(PIXELS, format)
    if format == "JPEG":  # libjpeg-turbo warns that its data ends early.
        data = data[:-20] + data[-2:]
    expected = np.asarray(Image.open(io.BytesIO(data)))
    monkeypatch.setattr(Image, "open", None)
    assert np.array_equal(decode(data, apply_exif=True), expected)


@pytest.mark.parametrize("format", ["PNG", "WEBP"])
def test_png_and_webp_have_exif_too(format):
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encoded(PIXELS, format, exif=exif, lossless=True)
    assert np.array_equal(decode(data, apply_exif=True), np.rot90(PIXELS, -1))


@pytest.mark.parametrize("orientation", range(2, 9))
@pytest.mark.parametrize("size", [(96, 160), (98, 163)])
def test_a_turned_photo_is_reduced_from_its_upright_corner(orientation, size, monkeypatch):
    waves = 128 + 100 * np.sin(np.indices(size).transpose(1, 2, 0) @ [[1, 0, 1], [0, 1, 1]] / 9)
    data, _, upright = oriented(orientation, waves.astype(np.uint8))
    factors, reduced = [], jpeg.decode_reduced
    monkeypatch.setattr(jpeg, "decode_reduced", lambda *a: factors.append(a[2]) or reduced(*a))
    difference = np.int16(decode(data, apply_exif=True, factor=4)) - shrink(upright, 4)
    assert np.abs(difference).mean() < 2
    assert len(factors) == 1
    assert factors == [4] or size != (96, 160)


@pytest.mark.parametrize("stray", [b"", b"\xff", b"\xff\xd0"])
def test_a_lossless_jpeg_is_reduced_after_decoding(stray):
    data = imagecodecs.jpeg8_encode(PIXELS, lossless=True)
    assert np.array_equal(decode(data[:2] + stray + data[2:], factor=4), shrink(PIXELS, 4))


def test_16_bit_grey_is_scaled_not_clipped():
    data = encoded(np.array([[0, 0x8000, 0xFFFF]], np.uint16), "PNG")
    assert decode(data).tolist() == [[[0] * 3, [128] * 3, [255] * 3]]


def test_32_bit_pixels_are_refused():
    with pytest.raises(ef.DataError, match="x.jpg has float32 pixels.*value_range="):
        decode(encoded(np.ones((2, 2), np.float32), "TIFF"))


@pytest.mark.parametrize("apply_exif", [False, True])
def test_a_tiff_is_turned_once(apply_exif):
    data = encoded(PIXELS, "TIFF", tiffinfo={0x0112: 6})
    assert np.array_equal(decode(data, apply_exif=apply_exif), np.rot90(PIXELS, -1))
    assert measure_image(data, "x", apply_exif=apply_exif) == (40, 24)


def test_stray_bytes_before_a_marker_decode():
    data = encoded(PIXELS)
    at = data.index(b"\xff\xc4")
    assert np.array_equal(decode(data[:at] + b"\0\0\0" + data[at:]), decode(data))


@pytest.mark.parametrize(
    ("data", "fault"),
    [
        (b"", "is empty"),
        (b"<html>", "is not an image"),
        (encoded(PIXELS)[:-400], "cannot be decoded"),
        (encoded(PIXELS, "PNG")[:-400], "cannot be decoded"),
    ],
)
def test_a_damaged_image_is_named(data, fault):
    with pytest.raises(ef.DataError, match=f"x.jpg {fault}.*on_error='replace'"):
        decode(data)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize(("factor", "depth"), [(1, None), (1, 8), (2, None)])
def test_a_fatal_error_after_a_warning_is_not_forgiven(progressive, factor, depth):
    data = encoded(noise(64, 64), progressive=progressive)
    damaged = data[:-100] + b"\xff\xd8" + data[-100:]
    with pytest.raises(ef.DataError, match="x.jpg cannot be decoded"):
        Stored(damaged, "x.jpg", DecodeRule()).decode(None, factor, depth)


@pytest.mark.parametrize("progressive", [False, True])
def test_a_jpeg_that_lost_data_but_kept_its_end_is_judged_as_by_pillow(progressive):
    data, refused = encoded(noise(32, 32), progressive=progressive), 0
    first_scan = data.index(b"\xff\xda")
    for end in range(first_scan, len(data) - 2):
        # The gap gives a warning, behind which the decoder's report of the cut would be lost.
        gap = min(first_scan + 20, end)
        damaged = data[:gap] + data[gap + 4 : end] + data[-2:]
        try:
            expected = np.asarray(Image.open(io.BytesIO(damaged)))
        except OSError:
            refused += 1
            with pytest.raises(ef.DataError, match="x.jpg"):
                decode(damaged)
        else:
            assert np.array_equal(decode(damaged), expected)
    assert refused


@pytest.mark.parametrize("colour", [(9, 0, 0), (0, 9, 0), (0, 0, 9)])
def test_a_mask_in_any_colour_is_inside(colour):
    inside = (PIXELS[..., :1] > 99).astype(np.uint8)
    data = encoded(inside * np.uint8(colour), "PNG")
    assert np.array_equal(decode_mask(data, "x.png"), inside[..., 0])


@pytest.mark.parametrize("tiles", [2, 4, 9, 16])
def test_the_judged_items_meet_every_tile_of_an_image(tiles):
    items = scattered(64 * tiles)
    assert [item // tiles for item in items] == [*range(64)]
    assert {item % tiles for item in items} == {*range(tiles)}
    assert scattered(tiles) == [*range(tiles)]


def test_a_huge_image_is_refused_from_its_header():
    data = encoded(PIXELS).replace(struct.pack(">HH", 24, 40), struct.pack(">HH", 60000, 60000), 1)
    with pytest.raises(ef.DataError, match=r"x.jpg is 60000 x 60000 pixels, over the limit"):
        decode(data)


@pytest.mark.parametrize("orientation", range(9))
def test_exif_follows_the_option_without_an_annotated_size(orientation):
    data, stored, upright = oriented(orientation)
    assert np.array_equal(decode(data), stored)
    assert np.array_equal(decode(data, apply_exif=True), upright)
    assert measure_image(data, "x", apply_exif=True) == upright.shape[:2]


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize("orientation", [None, 1, 3, 6])
def test_only_a_turned_jpeg_needs_pillow_to_read_its_tags(orientation, order):
    exif = Image.Exif()
    exif.endian = order
    exif.update({0x010F: "A camera"} | ({0x0112: orientation} if orientation else {}))
    data = encoded(PIXELS, exif=exif, xmp=b"<x/>")
    assert jpeg.is_upright(data) == (orientation in (None, 1))
    table = data.index(b"Exif") + 10
    assert not jpeg.is_upright(data[:table] + b"\x7f" * 4 + data[table + 4 :])


def test_tags_that_are_prefixed_twice_or_cut_short_are_left_to_pillow():
    exif = Image.Exif()
    exif.update({0x010F: "Any", 0x0112: 6})
    for tags in b"Exif\0\0" + exif.tobytes(), exif.tobytes()[:28]:
        assert not jpeg.is_upright(encoded(noise(900, 1200), exif=tags))


@pytest.mark.parametrize("apply_exif", [False, True])
def test_the_annotated_size_settles_a_quarter_turn(apply_exif):
    data, stored, upright = oriented(6)
    assert np.array_equal(decode(data, (24, 40), apply_exif), stored)
    assert np.array_equal(decode(data, (40, 24), apply_exif), upright)


def photos_in_voc(root, *photos):
    """Each is an orientation, and whether it was applied for annotating."""
    for n, (orientation, is_applied) in enumerate(photos):
        data, stored, upright = oriented(orientation)
        height, width, _ = (upright if is_applied else stored).shape
        size = f"<size><width>{width}</width><height>{height}</height></size>"
        write(
            root, {f"{n}.jpg": data, f"{n}.xml": f"<annotation>{size}{voc_object()}</annotation>"}
        )
    return root


@pytest.mark.parametrize("is_applied", [False, True])
def test_the_quarter_turns_settle_the_other_turns_of_their_dataset(tmp_path, is_applied):
    data = ef.load_dataset(photos_in_voc(tmp_path, (3, True), (1, True), (6, is_applied)))
    half_turned = pickle.loads(pickle.dumps(data.subset([0])))
    assert np.array_equal(half_turned[0].image, oriented(3)[1 + is_applied])
    chosen = ef.load_dataset(tmp_path, exif="ignore" if is_applied else "apply")
    assert np.array_equal(chosen[0].image, oriented(3)[2 - is_applied])


def test_quarter_turns_that_disagree_need_a_choice(tmp_path):
    photos_in_voc(tmp_path, (3, True), (6, False), (8, True))
    with pytest.raises(ef.DataError, match=r"0\.jpg .*exif='apply' or exif='ignore'"):
        _ = ef.load_dataset(tmp_path)[0].image
    assert np.array_equal(ef.load_dataset(tmp_path, exif="apply")[0].image, oriented(3)[2])


@pytest.mark.parametrize("orientation", [3, 6])
def test_photos_in_memory_come_upright_unless_they_have_boxes(orientation):
    data, stored, upright = oriented(orientation)
    load, boxes = partial(ef.Dataset.from_arrays, [data], labels=["cat"]), [[[1, 2, 9, 9]]]
    assert np.array_equal(load()[0].image, upright)
    assert load().sizes.tolist() == [[*upright.shape[:2]]]
    assert np.array_equal(load(exif="ignore")[0].image, stored)
    assert np.array_equal(load(boxes=boxes, exif="apply")[0].image, upright)
    with pytest.warns(ef.EvenfeedWarning, match="exif='apply'"):
        assert np.array_equal(load(boxes=boxes)[0].image, stored)


def test_an_image_of_another_size_than_annotated_is_refused(load):
    file = coco_file()
    file["images"][0].update(height=60, width=40)
    with pytest.raises(
        ef.DataError, match="a.jpg is 60 x 40 pixels, but it is annotated as 40 x 60"
    ):
        _ = load(file)[0].image


def test_real_oddities_decode(shared):
    suffixes = {".jpg", ".png", ".bmp", ".webp", ".mpo"}
    paths = [path for path in sorted(shared.glob("oddities/**/*")) if path.suffix in suffixes]
    data = ef.Dataset.from_arrays(paths, labels=[0] * len(paths))
    assert len(data) > 180
    with pytest.warns(ef.EvenfeedWarning, match="tm3n3p02.png is drawn only in its alpha"):
        images = [sample.image for sample in data]
    for image, size in zip(images, data.sizes.tolist(), strict=True):
        assert (image.shape, image.dtype) == ((*size, 3), np.uint8)


# 32 x 16 pixels, red on the left and blue on the right, from a camera that was turned a quarter.
HEIC = Path(__file__).with_name("turned.heic")


@pytest.mark.framework
def test_heic_comes_upright(tmp_path):
    pytest.importorskip("pi_heif")
    data = ef.load_dataset(
        write(tmp_path, dict.fromkeys(["a/1.HEIC", "b/2.heic"], HEIC.read_bytes()))
    )
    assert data.sizes.tolist() == [[32, 16]] * 2
    assert np.abs(data[0].image[[4, 28], 8] - np.array([[200, 30, 30], [30, 30, 200]])).max() < 9


def test_heic_without_its_decoder_is_no_damaged_file(monkeypatch):
    monkeypatch.setitem(sys.modules, "pi_heif", None)
    monkeypatch.delitem(Image.OPEN, "HEIF", raising=False)
    with pytest.raises(ImportError, match="x.jpg is HEIC.*pip install pi-heif"):
        decode(HEIC.read_bytes())
