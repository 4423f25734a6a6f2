"""Label maps after a PNG optimiser, and binary maps whose values are not just 0 and 255."""

import imagecodecs
import numpy as np
import pytest
import tifffile
from PIL import Image, ImageFilter

import evenfeed as ef
from tests.builders import encoded, noise
from tests.exports import write

AREAS = np.zeros((40, 60), np.uint8)
AREAS[10:30, 5:25], AREAS[:8, 30:] = 1, 2
BOTH = {"background": 0, "object": 255}


def folder(root, maps, split=""):
    for n, each in enumerate(maps):
        write(root / split, {f"images/{n}.jpg": None, f"masks/{n}.png": encoded(each, "PNG")})
    return root


def with_palette(indices, colours):
    image = Image.fromarray(indices)
    image.putpalette(np.ravel(colours).tolist())
    return image


def optimised(pixels, seed=0):
    """The same picture, with a palette of just its own colours in any order."""
    rgb = np.broadcast_to(np.atleast_3d(pixels), (40, 60, 3)).reshape(-1, 3)
    colours, indices = np.unique(rgb, axis=0, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(colours))
    return with_palette(order.argsort()[indices].astype(np.uint8).reshape(40, 60), colours[order])


@pytest.mark.parametrize("count", [1, 4])
@pytest.mark.parametrize(
    "options",
    [{}, {"void": 3}, {"classes": list("abcde")}, {"classes": {"x": 4, "y": 0, "z": 3, "w": 1}}],
)
def test_a_grey_palette_stands_for_its_greys(tmp_path, options, count):
    values = [(0, 4, 3), (3, 1, 255), (1, 1, 0), (4, 3, 1)][:count]
    maps = [np.uint8(each)[AREAS] for each in values]
    small = [*map(optimised, maps[:3], range(3)), *maps[3:]]
    plain, packed = (
        ef.load_dataset(folder(tmp_path / name, own), **options)
        for name, own in (("plain", maps), ("packed", small))
    )
    assert (packed.classes, packed.fingerprint) == (plain.classes, plain.fingerprint)
    assert all(np.array_equal(a.label_map, b.label_map) for a, b in zip(plain, packed, strict=True))


def test_optimised_files_in_memory_are_read_by_their_greys():
    maps = [np.uint8(values)[AREAS] for values in ((0, 4, 3), (3, 1, 0))]
    files = [encoded(optimised(each, n), "PNG") for n, each in enumerate(maps)]
    data = ef.Dataset.from_arrays([noise(40, 60)] * 2, label_maps=files)
    assert np.array_equal([sample.label_map for sample in data], maps)


def test_real_maps_survive_an_optimiser(shared, tmp_path):
    files = sorted((shared / "semantic/camvid/valannot").iterdir())[::20]
    maps = [np.asarray(Image.open(f).resize((60, 40), Image.Resampling.NEAREST)) for f in files]
    root = folder(tmp_path, map(optimised, maps, range(len(maps))))
    data = ef.load_dataset(root, void=11, classes=list("abcdefghijk"))
    for sample, classes in zip(data, maps, strict=True):
        assert np.array_equal(sample.label_map, np.where(classes == 11, -1, classes.astype(int)))


def test_a_shared_grey_palette_that_is_only_for_show_leaves_the_indices(tmp_path):
    root = folder(tmp_path, [with_palette(AREAS, [[0] * 3, [128] * 3, [255] * 3])])
    assert np.array_equal(ef.load_dataset(root, classes=list("abc"))[0].label_map, AREAS)


def test_vocs_grey_cars_keep_their_index(tmp_path):
    palette = [(0, 0, 0), *[(128, 0, n) for n in range(6)], (128, 128, 128)]
    root = folder(tmp_path, [with_palette(7 * (AREAS & 1), palette)])
    assert ef.load_dataset(root).classes == ("0", "7")


@pytest.mark.parametrize("classes", [list("abc"), {"a": 0, "b": 1, "c": 2}])
def test_colour_palettes_that_disagree_are_refused_until_colours_are_named(tmp_path, classes):
    colours = {"a": (0, 0, 0), "b": (250, 50, 83), "c": (20, 90, 200)}
    pixels = np.uint8([*colours.values()])[AREAS]
    root = folder(tmp_path, [optimised(pixels, seed) for seed in range(4)])
    with pytest.raises(
        ef.DataError, match=r"0\.png .*palettes that disagree.*classes=\{'name': \("
    ):
        ef.load_dataset(root, classes=classes)
    data = ef.load_dataset(root, classes=colours)
    assert all(np.array_equal(sample.label_map, AREAS) for sample in data)


def blurred(radius):
    return np.array(Image.fromarray(255 * (AREAS & 1)).filter(ImageFilter.GaussianBlur(radius)))


def with_stray(value, side=1):
    pixels = 255 * (AREAS & 1)
    pixels[34 : 34 + side, 40 : 40 + side] = value
    return pixels


def with_rim():
    pixels = 255 * (AREAS & 1)
    pixels[9:31, 4:26] |= 100
    return pixels


SOFT = [blurred(0.7), blurred(2), with_rim(), with_stray(1), with_stray(254), with_stray(90, 3)]


@pytest.mark.parametrize("pixels", SOFT, ids=range(len(SOFT)))
def test_soft_edges_and_stray_values_are_refused_until_both_values_are_named(tmp_path, pixels):
    root, photos = folder(tmp_path, [pixels]), [noise(40, 60)]
    for load in (
        lambda **options: ef.load_dataset(root, **options),
        lambda **options: ef.Dataset.from_arrays(photos, label_maps=[pixels], **options),
    ):
        with pytest.raises(ef.DataError, match=r"classes=\{'background': 0, 'object': 255\}"):
            load()
        data = load(classes=BOTH)
        assert data.classes == tuple(BOTH)
        assert np.array_equal(data[0].label_map, pixels > 127)
        assert ef.Labels(data).instance_counts[1] == (pixels > 127).sum()


@pytest.mark.parametrize("classes", [["a", "b"], {"a": (0, 0, 0), "b": (255, 255, 255)}])
def test_two_names_or_colours_settle_soft_edges_in_every_split(tmp_path, classes):
    folder(tmp_path, [np.dstack([blurred(1)] * 3)], "train")
    folder(tmp_path, [255 * (AREAS & 1)], "val")
    for split, pixels in ("train", blurred(1)), ("val", 255 * (AREAS & 1)):
        data = ef.load_dataset(tmp_path, split=split, classes=classes)
        assert np.array_equal(data[0].label_map, pixels > 127)


@pytest.mark.parametrize("maps", [[(0, 255, 128)], [(0, 255, 255)] * 30 + [(0, 1, 1)]])
def test_a_third_region_is_no_soft_edge(tmp_path, maps):
    root = folder(tmp_path, [np.uint8(values)[AREAS] for values in maps])
    with pytest.raises(ef.DataError, match="of the value 1(28)?, which no class has"):
        ef.load_dataset(root, classes=BOTH)


@pytest.mark.parametrize(
    "maps", [[(0, 255, 254)], [(0, 1, 1), (0, 1, 1), (0, 0, 255)], [(0, 100, 255)], [(0, 255, 1)]]
)
def test_a_255_that_may_be_a_class_is_refused_until_void_is_given(tmp_path, maps):
    root = folder(tmp_path, [np.uint8(values)[AREAS] for values in maps])
    with pytest.raises(ef.DataError, match=r"\.png: .*void=255.*void=-1"):
        ef.load_dataset(root)
    assert "255" not in ef.load_dataset(root, void=255).classes
    assert "255" in ef.load_dataset(root, void=-1).classes


def test_a_thin_border_of_255_is_void(tmp_path):
    pixels = 15 * (AREAS & 1)
    pixels[9, 5:25] = 255
    assert ef.load_dataset(folder(tmp_path, [pixels])).classes == ("0", "15")


def test_smoothed_maps_of_several_classes_are_refused(tmp_path):
    smooth = Image.fromarray(40 * AREAS).filter(ImageFilter.GaussianBlur(1))
    with pytest.raises(ef.DataError, match=r"0\.png .*smoothed edges.*nearest neighbour"):
        ef.load_dataset(folder(tmp_path, [smooth]))


@pytest.mark.parametrize("tint", [(1, 1, 1), (1, 2, 3)])
def test_the_indices_of_optimised_palettes_are_not_taken_for_instances(tmp_path, tint):
    maps = [np.uint8(np.arange(60) // 5 % count * 2).reshape(1, 60, 1) for count in range(5, 13)]
    pictures = [np.broadcast_to(each * np.uint8(tint), (40, 60, 3)) for each in maps]
    data = ef.load_dataset(folder(tmp_path, map(optimised, pictures, range(8))))
    assert all(
        np.array_equal(s.label_map[0], m.ravel() // 2) for s, m in zip(data, maps, strict=True)
    )


@pytest.mark.parametrize("classes", [(0, 1, 2), (0, 60, 120)])
def test_a_lone_pixel_that_is_no_part_of_the_numbering_becomes_void(tmp_path, classes):
    pixels = np.uint8(classes)[AREAS]
    pixels[35, 40] = 77
    for load, names in (
        (lambda: ef.load_dataset(folder(tmp_path, [pixels])), classes),
        (
            lambda: ef.Dataset.from_arrays([noise(40, 60)], label_maps=[pixels]),
            range(classes[2] + 1),
        ),
    ):
        with pytest.warns(ef.EvenfeedWarning, match="77"):
            data = load()
        assert [problem.kind for problem in data.problems] == ["stray_value"]
        assert data.classes == tuple(map(str, names))
        assert np.array_equal(np.array([*names, 77])[data[0].label_map], pixels)
        assert data[0].label_map[35, 40] == -1
    named = ef.load_dataset(tmp_path, classes=dict(zip("abcd", (*classes, 77), strict=True)))
    assert named[0].label_map[35, 40] == 3


@pytest.mark.parametrize(("areas", "value"), [(AREAS, 3), (AREAS + AREAS // 2, 2), (0 * AREAS, 7)])
def test_a_lone_pixel_that_the_numbering_explains_is_a_rare_class(tmp_path, areas, value):
    pixels = areas.copy()
    pixels[35, 40] = value
    data = ef.load_dataset(folder(tmp_path, [pixels]))
    assert data.classes[data[0].label_map[35, 40]] == str(value)


def with_map_file(root, name):
    write(root, {"images/0.jpg": None})
    (root / "masks").mkdir()
    return root / "masks" / name


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        (AREAS == 1, {}),
        (AREAS == 1, {"tile": (16, 16)}),
        (np.uint8(AREAS == 1) * 255, {"software": False, "description": "ImageJ=1.53t\n"}),
        (AREAS != 1, {"software": "a scanner"}),
    ],
    ids=["tifffile", "tiled", "imagej", "as shown"],
)
def test_a_mask_whose_zero_is_white_keeps_its_foreground(tmp_path, stored, options):
    file = with_map_file(tmp_path, "0.tif")
    tifffile.imwrite(file, stored, photometric="miniswhite", metadata=None, **options)
    data = ef.load_dataset(tmp_path, classes=list(BOTH))
    assert np.array_equal(data[0].label_map, AREAS == 1)
    assert np.array_equal(data.tiles(32)[0].label_map, AREAS[:32, :32] == 1)


@pytest.mark.parametrize(
    "content",
    [
        b"P5 60 40 2\n" + AREAS.tobytes(),
        b"P5 60 40 300\n" + AREAS.astype(">u2").tobytes(),
        b"P2 60 40 2\n# areas\n" + " ".join(map(str, AREAS.ravel())).encode(),
        imagecodecs.jpeg2k_encode(AREAS.astype(np.uint16), bitspersample=12, reversible=True),
    ],
    ids=["pgm", "deep pgm", "text pgm", "jpeg 2000"],
)
def test_a_map_of_an_unusual_depth_keeps_its_values(content):
    data = ef.Dataset.from_arrays([noise(40, 60)], label_maps=[content])
    assert np.array_equal(data[0].label_map, AREAS)


@pytest.mark.parametrize("classes", [None, [f"c{n}" for n in range(300)]])
def test_255_is_a_class_where_the_classes_go_on_past_it(tmp_path, classes):
    values = np.uint16([254, 255, 256])[AREAS]
    data = ef.load_dataset(folder(tmp_path, [values]), classes=classes)
    assert np.array_equal(data[0].label_map, values if classes else AREAS)
    in_memory = ef.Dataset.from_arrays([noise(40, 60)], label_maps=[values], classes=classes)
    assert np.array_equal(in_memory[0].label_map, values)


@pytest.mark.parametrize("codes", [(1, 2, 3), (0, 2, 7), [(0, 0, 0), (0, 99, 0), (200, 0, 0)]])
@pytest.mark.parametrize("areas", [AREAS, AREAS % 2], ids=["all", "some"])
def test_the_default_names_of_one_split_serve_another(tmp_path, codes, areas):
    train = ef.load_dataset(folder(tmp_path / "here", [np.uint8(codes)[AREAS]]))
    val = ef.load_dataset(
        folder(tmp_path / "there", [np.uint8(codes)[areas]]), classes=train.classes
    )
    assert (val.classes, val.class_ids.tolist()) == (train.classes, train.class_ids.tolist())
    assert np.array_equal(val[0].label_map, areas)


def test_numbers_that_are_not_the_maps_values_are_plain_names(tmp_path):
    data = ef.load_dataset(folder(tmp_path, [AREAS]), classes=["1", "2", "3"])
    assert np.array_equal(data[0].label_map, AREAS)


@pytest.mark.parametrize("void", [None, 255])
def test_void_stays_apart_from_the_background_in_a_palette_filled_with_black(tmp_path, void):
    palette = [(0, 0, 0), (200, 0, 0)] + [(0, 0, 0)] * 254
    root = folder(tmp_path, [with_palette(np.uint8([0, 1, 255])[AREAS], palette)])
    (root / "class_dict.csv").write_text("name,r,g,b\nground,0,0,0\ncar,200,0,0\ntree,0,200,0\n")
    assert np.array_equal(ef.load_dataset(root, void=void)[0].label_map, np.int8([0, 1, -1])[AREAS])


def test_a_fourth_band_is_refused_if_it_is_a_class_and_not_alpha(tmp_path):
    one_hot = np.uint8([(0, 0, 0, 0), (255, 0, 0, 0), (0, 0, 0, 255)])[AREAS]
    with pytest.raises(ef.DataError, match="4 bands of uint8, which show no one class"):
        ef.load_dataset(folder(tmp_path / "hot", [one_hot]))
    clear = np.uint8([(0, 0, 0, 0), (0, 255, 0, 255), (255, 0, 0, 255)])[AREAS]
    assert np.array_equal(ef.load_dataset(folder(tmp_path / "clear", [clear]))[0].label_map, AREAS)
