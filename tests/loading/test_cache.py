import errno
import os
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor

import fsspec
import numpy as np
import pytest
from PIL import ExifTags, Image

import evenfeed as ef
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.data.source import Source
from evenfeed.images import disk_cache, stored
from evenfeed.loading.loader import stream_of
from tests import exports
from tests.builders import (
    encoded,
    noise,
    refused_as_argument,
    run_python,
    shapes_dataset,
    valid_rows,
)

COUNT, PICTURE_BYTES = 12, 90 * 120 * 3
PLAIN = ef.recipes.Detection(128)


def scribble(sample, rng):
    sample.image[:9] += 7
    return sample


RECIPES = {
    "plain": PLAIN,
    "reduced": ef.recipes.RetinaNet(24, augment=ef.Augment(color=0.4)),
    "unreduced": ef.recipes.RetinaNet(24, compat=True),
    "pasted": ef.recipes.Detection(24, augment=ef.Augment(copy_paste=1)),
    "scribbled": ef.recipes.Detection(24, augment=ef.Augment(transform=scribble)),
    "classification": ef.recipes.Classification(8, mode="eval"),
    "function": lambda sample, rng: {"corner": scribble(sample, rng).image[:12, :12]},
}


def dataset_of(sources):
    count = len(sources)
    return ef.Dataset.from_arrays(sources, labels=[[0]] * count, boxes=[[[5, 5, 60, 70]]] * count)


@pytest.fixture
def files(tmp_path):
    paths = [tmp_path / f"{item}.{'png' if item % 3 else 'jpg'}" for item in range(COUNT)]
    for item, path in enumerate(paths):
        Image.fromarray(noise(90, 120, item)).save(path)
    return paths


@pytest.fixture(params=["auto", "memory", "disk"])
def cache(request, tmp_path):
    return tmp_path / "cache" if request.param == "disk" else request.param


@pytest.fixture
def decoded(monkeypatch):
    """The names of the images that have been decoded."""
    names, decode = [], stored.Stored.decode
    monkeypatch.setattr(stored.Stored, "decode", lambda *a: names.append(a[0].name) or decode(*a))
    return names


def epochs(data, recipe=PLAIN, count=3, **options):
    loader = ef.Loader(data, recipe, 4, **{"workers": 2, "cache": None} | options)
    return valid_rows(*(batch for _ in range(count) for batch in loader))


def entries(folder):
    return [path for path in folder.glob("*/*/*") if path.is_file()]


@pytest.mark.parametrize("recipe", RECIPES.values(), ids=RECIPES)
@pytest.mark.parametrize("limit", [None, 3 * PICTURE_BYTES])
def test_no_output_changes(files, cache, recipe, limit):
    data = dataset_of([*files, files[0].read_bytes(), noise(91, 77)])
    assert epochs(data, recipe, cache=cache, cache_bytes=limit) == epochs(data, recipe)


@pytest.mark.parametrize("name", ["aquarium", "coco"])
def test_no_output_changes_on_real_data(shared, cache, name):
    data = ef.load_dataset(shared / name, split="val").subset(range(8))
    recipe = ef.recipes.MaskRCNN(128, masks=name == "coco")
    assert epochs(data, recipe, cache=cache) == epochs(data, recipe)


def test_no_output_changes_for_records_that_hold_their_masks(tmp_path, cache):
    exports.as_tfrecord(shapes_dataset(6), tmp_path / "records")
    data = ef.load_dataset(tmp_path / "records")
    recipe = ef.recipes.Detection(24, masks=True)
    assert epochs(data, recipe, cache=cache) == epochs(data, recipe)


def test_recipes_with_other_reductions_share_a_folder(files, tmp_path):
    for recipe in RECIPES.values():
        data = dataset_of(files)
        assert epochs(data, recipe, 1, cache=tmp_path / "cache") == epochs(data, recipe, 1)


def test_an_image_is_decoded_once(files, cache, decoded):
    epochs(dataset_of(files), RECIPES["pasted"], cache=cache, workers=0)
    assert max(map(decoded.count, decoded)) <= 2  # whole to be pasted, and reduced
    decoded.clear()
    epochs(dataset_of(files), ef.recipes.Detection(50), cache=cache)
    assert len(decoded) == len(set(decoded))


def test_a_full_cache_keeps_what_it_has(files, cache, decoded):
    epochs(dataset_of(files), cache=cache, cache_bytes=int(5.5 * PICTURE_BYTES), workers=0)
    assert len(decoded) == COUNT + 2 * (COUNT - 5)


def test_the_default_cache_spares_remote_reads(files, tmp_path):
    system, urls = fsspec.filesystem("memory"), [f"memory:/{path}" for path in files]
    for url, path in zip(urls, files, strict=True):
        system.pipe(url, path.read_bytes())
    loader = ef.Loader(dataset_of(urls), PLAIN, 4)
    first = valid_rows(*loader)
    system.rm(urls)
    loader.set_epoch(0)
    assert valid_rows(*loader) == first
    assert len(pickle.dumps(stream_of(loader).context.contents)) < PICTURE_BYTES


def first_epoch(loader):
    loader.set_epoch(1)
    loader.set_epoch(0)
    return valid_rows(*loader)


@pytest.mark.parametrize("augment", [None, [ef.ops.Mosaic()]])
def test_files_that_change_between_epochs_are_read_again(files, tmp_path, cache, augment):
    maps = [tmp_path / f"map{item}.png" for item in range(COUNT)]
    for path in maps:
        Image.fromarray(noise(90, 120)[..., 0] % 3).save(path)
    data = ef.Dataset.from_arrays(files, label_maps=maps)
    recipe = ef.recipes.Segmentation(64, augment=augment)
    loader = ef.Loader(data, recipe, 4, cache=cache)
    before = first_epoch(loader)
    Image.fromarray(noise(90, 120, 99)).save(files[1])
    Image.fromarray(noise(90, 120, 99)[..., 0] % 3).save(maps[2])
    after = first_epoch(loader)
    assert after == epochs(data, recipe, 1)
    assert after["/image"] != before["/image"]
    assert after["/label_map"] != before["/label_map"]
    files[3].unlink()
    with pytest.raises(ef.DataError, match="3.jpg"):
        first_epoch(loader)


def test_endless_steps_notice_a_change_too(files):
    loader = ef.Loader(dataset_of(files[:2]), PLAIN, 2, workers=0)
    batches = loader.steps()
    next(batches)
    Image.fromarray(noise(90, 120, 99)).save(files[1])
    fresh = ef.Loader(dataset_of(files[:2]), PLAIN, 2, cache=None)
    assert valid_rows(next(batches)) == valid_rows(fresh.batch(1, 0))


class Counted:
    """A user's own sequence."""

    def __init__(self):
        self.reads = 0

    def __len__(self):
        return COUNT

    def __getitem__(self, item):
        self.reads += 1
        return noise(90, 120, item)


@pytest.mark.parametrize(("cache", "reads"), [("auto", COUNT), ("memory", 0)])
def test_a_users_sequence_is_kept_only_on_request(cache, reads):
    loader = ef.Loader(dataset_of(images := Counted()), PLAIN, 4, cache=cache)
    first, images.reads = first_epoch(loader), 0
    assert first_epoch(loader) == first
    assert images.reads == reads


@pytest.mark.parametrize("name", ["plain", "reduced", "scribbled", "function"])
def test_arrays_are_neither_kept_nor_written_to(cache, name):
    images = np.stack([noise(90, 120, item) for item in range(4)])
    data, original = dataset_of(images), images.copy()
    loader = ef.Loader(data, RECIPES[name], 4, cache=cache)
    before = first_epoch(loader)
    assert (images == original).all()
    images[:] = 255 - images
    assert before != first_epoch(loader) == epochs(data, RECIPES[name], 1)


def test_label_maps_and_masks_are_made_once(monkeypatch):
    calls, shapes = [], shapes_dataset(8)
    for owner, name in (LabelMaps, "decode"), (Source, "_patches"):
        real = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, real=real: calls.append(0) or real(*a))
    images, mosaic = [encoded(sample.image) for sample in shapes], [ef.ops.Mosaic()]
    parts = {name: [getattr(sample, name) for sample in shapes] for name in ("labels", "masks")}
    maps = [encoded((sample.label_map + 1).astype(np.uint8), "PNG") for sample in shapes]
    for own, fields, recipe in (
        (images, {"label_maps": maps}, ef.recipes.Segmentation(32, augment=mosaic)),
        (images, parts, ef.recipes.Segmentation(32, augment=mosaic)),
        (images, parts, ef.recipes.Detection(32, masks=True, augment=mosaic)),
        ([sample.image for sample in shapes], parts, ef.recipes.Detection(32, masks=True)),
    ):
        data = ef.Dataset.from_arrays(own, **fields)
        loader = ef.Loader(data, recipe, 4)
        first = first_epoch(loader)
        calls.clear()
        assert first_epoch(loader) == first
        assert not calls
        assert first == epochs(data, recipe, 1, window_bytes=0)


def test_a_change_is_noticed_even_with_the_same_size_and_time(tmp_path):
    path = tmp_path / "a.bmp"
    path.write_bytes(encoded(noise(90, 120, 1), "BMP"))
    data, before = dataset_of([path]), path.stat()
    old = epochs(data, cache=tmp_path)
    path.write_bytes(encoded(noise(90, 120, 2), "BMP"))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert old != epochs(data, cache=tmp_path) == epochs(data)
    path.unlink()
    with pytest.raises(ef.DataError, match="a.bmp"):
        epochs(data, cache=tmp_path)


def test_the_exif_choice_is_part_of_an_entry(tmp_path):
    tags = Image.Exif()
    tags[ExifTags.Base.Orientation] = 3
    (tmp_path / "data" / "cat").mkdir(parents=True)
    (tmp_path / "data" / "cat" / "a.jpg").write_bytes(encoded(noise(20, 30), exif=tags))
    turned, stored = (ef.load_dataset(tmp_path / "data", exif=e) for e in ("apply", "ignore"))
    recipe = ef.recipes.Classification(8)
    cached = [epochs(data, recipe, cache=tmp_path / "cache") for data in (turned, stored)]
    assert epochs(turned, recipe) == cached[0] != cached[1] == epochs(stored, recipe)


@pytest.mark.parametrize("damage", [lambda b: b[:-9], lambda b: b"", lambda b: bytes(9) + b[9:]])
def test_a_damaged_entry_is_made_again(files, tmp_path, damage, decoded):
    data, folder = dataset_of(files), tmp_path / "cache"
    expected = epochs(data, cache=folder)
    for entry in entries(folder):
        entry.write_bytes(damage(entry.read_bytes()))
    decoded.clear()
    assert epochs(data, cache=folder) == expected
    assert len(decoded) == COUNT


def test_room_that_was_counted_during_a_deletion_is_found_again(files, tmp_path):
    data, folder = dataset_of(files), tmp_path / "cache"
    loader = ef.Loader(data, PLAIN, 4, workers=0, cache=folder, cache_bytes=7 * PICTURE_BYTES)
    list(loader)
    full = len(entries(folder))
    next(folder.rglob("ledger")).unlink()
    list(loader)
    for entry in entries(folder):
        entry.unlink()
    list(loader)
    assert 0 < full == len(entries(folder)) < COUNT


def test_the_folder_may_be_deleted_at_any_time(files, tmp_path):
    data, folder = dataset_of(files), tmp_path / "cache"
    # One writer: a count takes another's unfinished entry for two, and this limit has no slack.
    loader = ef.Loader(data, PLAIN, 4, workers=1, cache=folder, cache_bytes=13 * PICTURE_BYTES)
    batches = []
    for batch in loader.steps(6):
        batches.append(batch)
        shutil.rmtree(folder, ignore_errors=True)
    assert valid_rows(*batches, *loader) == epochs(data)
    assert len(entries(folder)) == COUNT


def test_a_full_disk_warns_once_and_leaves_nothing(files, tmp_path, monkeypatch):
    def full(pixels):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(disk_cache, "_checksum", full)  # after the pixels have been written
    with pytest.warns(ef.EvenfeedWarning, match="No space left.*cache_bytes") as caught:
        assert epochs(dataset_of(files), cache=tmp_path / "cache") == epochs(dataset_of(files))
    assert len(caught) == 1
    assert not list((tmp_path / "cache").glob("*/*/*"))


def fill_elsewhere(files, folder, prelude="", **options):
    return run_python(f"""
        import os, signal
        from tests.loading.test_cache import *
        {prelude}
        epochs(dataset_of({list(map(str, files))}), cache={str(folder)!r}, **{options})
    """)


def test_a_kill_while_writing_leaves_a_usable_cache(files, tmp_path):
    folder, kill = tmp_path / "cache", "disk_cache._checksum = lambda _: os.kill(os.getpid(), 9)"
    assert fill_elsewhere(files, folder, kill, workers=0).returncode == -9
    (draft,) = folder.glob("*/*/.*")
    assert not entries(folder)
    os.utime(draft, (0, 0))
    assert epochs(dataset_of(files), cache=folder) == epochs(dataset_of(files))
    assert not draft.exists()


def test_ranks_share_a_folder_and_its_limit(files, tmp_path):
    folder, limit = tmp_path / "cache", int(7.5 * PICTURE_BYTES)

    def fill(rank):
        return fill_elsewhere(files, folder, cache_bytes=limit, rank=rank, world_size=3)

    with ThreadPoolExecutor(3) as pool:
        assert [done.stderr for done in pool.map(fill, range(3))] == [""] * 3
    used = sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())
    assert limit / 3 < used <= limit
    assert epochs(dataset_of(files), cache=folder) == epochs(dataset_of(files))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"cache": True}, "'memory', a folder or None, got True"),
        ({"cache": ""}, "'memory', a folder or None"),
        ({"cache": "s3://bucket/cache"}, "cache must be a local path"),
        ({"cache": __file__}, "cannot be made"),
        ({"cache": None, "cache_bytes": 5}, "needs cache="),
        ({"cache": "memory", "cache_bytes": -1}, "cache_bytes must be at least 0"),
    ],
)
def test_bad_arguments(small, options, message):
    with refused_as_argument(message):
        ef.Loader(small, PLAIN, 4, **options)
