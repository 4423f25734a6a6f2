"""Tiles through the Loader's cache."""

import numpy as np
import pytest
import tifffile
from PIL import Image

import evenfeed as ef
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.images.stored import Stored
from tests.builders import noise, valid_rows

RECIPE = ef.recipes.Segmentation(64, mode="eval")


def write(path, pixels):
    if path.suffix == ".tif":
        tifffile.imwrite(path, pixels, tile=(256, 256), compression="zlib")
    else:
        Image.fromarray(pixels).save(path)
    return path


def scenes(folder, suffix, side=256):
    photos = [write(folder / f"{n}.{suffix}", noise(side, side, n)) for n in range(3)]
    maps = [write(folder / f"map{n}.png", noise(side, side, n)[..., 0] % 3) for n in range(3)]
    return ef.Dataset.from_arrays(photos, label_maps=maps)


def loader_of(tiles, **options):
    ef.Loader(tiles, RECIPE, 1).batch(0, 0)  # This loads the kernels.
    return ef.Loader(tiles, RECIPE, 4, **{"strategy": ef.Shuffle(tiles), "workers": 2} | options)


def first_epoch(loader):
    loader.set_epoch(1)
    loader.set_epoch(0)
    return valid_rows(*loader)


@pytest.fixture
def decoded(monkeypatch):
    """The files that have been decoded, whole or in part, with "map" for each label map."""
    names, photo, label_map = [], Stored.decode, LabelMaps.decode

    def decode(stored, *given):
        names.extend([stored.name] * ("images[" not in stored.name))
        return photo(stored, *given)

    def decode_map(maps, item, stored):
        names.extend(["map"] * ("map" in stored.name and "[" not in stored.name))
        return label_map(maps, item, stored)

    monkeypatch.setattr(Stored, "decode", decode)
    monkeypatch.setattr(LabelMaps, "decode", decode_map)
    return names


@pytest.mark.parametrize(("suffix", "size"), [("jpg", 64), ("png", 64), ("jpg", 128), ("tif", 64)])
def test_later_epochs_decode_nothing_until_a_file_changes(tmp_path, decoded, suffix, size):
    tiles = scenes(tmp_path, suffix).tiles(size)
    loader, plain = loader_of(tiles), loader_of(tiles, cache=None)
    decoded.clear()
    first = first_epoch(loader)
    assert first_epoch(loader) == first
    assert (decoded.count("map"), len(decoded)) == (3, 3 + 3)
    assert first == first_epoch(plain)
    write(tmp_path / f"1.{suffix}", noise(256, 256, 9))
    assert first != first_epoch(loader) == first_epoch(plain)


def test_tiles_in_order_need_no_cache(tmp_path, decoded):
    loader = loader_of(scenes(tmp_path, "jpg").tiles(64), strategy=None, cache=None)
    decoded.clear()
    first_epoch(loader)
    assert len(decoded) == 3 + 3


def test_the_regions_of_a_tiff_are_kept_within_the_limit(tmp_path, decoded):
    photo = write(tmp_path / "scene.tif", np.tile(noise(256, 256), (8, 8, 1)))
    tiles = ef.Dataset.from_arrays([photo], labels=[0]).tiles(256, overlap=0)
    recipe, room = ef.recipes.Classification(256, mode="eval"), 2048 * 2048 * 3 // 2
    loader = ef.Loader(tiles, recipe, 4, cache_bytes=room, workers=0)
    list(loader)
    blocks = len(decoded)
    list(loader)
    assert 0.5 * blocks <= len(decoded) - blocks <= 0.6 * blocks


@pytest.mark.parametrize(
    ("options", "remedy"),
    [({"cache_bytes": 10**6}, "a larger cache_bytes"), ({"cache": None}, "cache='memory'")],
)
def test_it_says_what_would_help_if_the_wholes_do_not_fit(tmp_path, options, remedy):
    photo = write(tmp_path / "scene.jpg", np.zeros((1200, 1200, 3), np.uint8))
    tiles = ef.Dataset.from_arrays([photo], labels=[0]).tiles(400, overlap=0)
    loader = ef.Loader(tiles, ef.recipes.Classification(8), 3, workers=0, window_bytes=0, **options)
    with pytest.warns(ef.EvenfeedWarning, match=rf"scene\.jpg.*4\.3 MB.*{remedy}") as caught:
        list(loader.steps(6))
    assert len(caught) == 1
