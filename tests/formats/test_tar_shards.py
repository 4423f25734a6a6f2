"""Tar shards, written by Python's tarfile and by the webdataset package."""

import gzip
import io
import json
import os
import pickle
import random
import tarfile
import warnings
from contextlib import suppress

import fsspec
import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.data.label_maps import scan
from evenfeed.labels.files import tar_shards
from tests.builders import contents, noise
from tests.formats.test_hostile_files import mutated


def encoded(pixels, format="PNG"):
    Image.fromarray(pixels).save(stream := io.BytesIO(), format)
    return stream.getvalue()


def photo(number, format="JPEG"):
    return encoded(np.roll(noise(12, 16), number, axis=0), format)


def shard(path, members, format=tarfile.USTAR_FORMAT):
    """`members` are pairs of a name and bytes, text or JSON's values."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with tarfile.open(path, "w", format=format) as archive:
        for name, data in members.items() if isinstance(members, dict) else members:
            data = data if isinstance(data, bytes | str) else json.dumps(data)
            data = data.encode() if isinstance(data, str) else data
            info = tarfile.TarInfo(name)
            info.size, info.mtime = len(data), 1.5 if format == tarfile.PAX_FORMAT else 1
            archive.addfile(info, io.BytesIO(data))
    return path


def samples(numbers, suffix="cls", label=lambda n: n % 3):
    return {f"{n:03}.{s}": d for n in numbers for s, d in [("jpg", photo(n)), (suffix, label(n))]}


@pytest.fixture
def shards(tmp_path):
    for number in range(3):
        shard(tmp_path / f"train-{number:02}.tar", samples(range(4 * number, 4 * number + 4)))
    return tmp_path


@pytest.mark.parametrize("name", ["", "train-*.tar", "train-{00..02}.tar", "train-0{0,[12]}.tar"])
def test_shards_are_a_dataset_and_labels(shards, name):
    data, labels = ef.load_dataset(shards / name), ef.load_labels(shards / name)
    assert (data.ids.tolist(), data.classes) == (list(range(12)), ("0", "1", "2"))
    assert labels.keys.tolist() == [f"{n:03}" for n in range(12)]
    assert labels.class_indices.tolist() == data.objects.labels.tolist() == [0, 1, 2] * 4


def test_shards_give_the_batches_of_loose_files_on_any_workers(shards):
    loose = ef.Dataset.from_arrays([photo(n) for n in range(12)], labels=[0, 1, 2] * 4)
    data = pickle.loads(pickle.dumps(ef.load_dataset(shards)))

    def epoch(data, workers):
        recipe, strategy = ef.recipes.Classification(8), ef.Balanced(data)
        loader = ef.Loader(data, recipe, 4, strategy=strategy, workers=workers)
        return [{name: value.tolist() for name, value in batch.items()} for batch in loader]

    assert epoch(data, 2) == epoch(loose, 0)


def test_remote_shards_are_read(shards):
    for file in shards.glob("*.tar"):
        fsspec.filesystem("memory").pipe(f"memory://{shards.name}/{file.name}", file.read_bytes())
    remote, local = ef.load_dataset(f"memory://{shards.name}/*.tar"), ef.load_dataset(shards)
    assert remote.fingerprint == local.fingerprint
    assert np.array_equal(remote[7].image, local[7].image)


@pytest.mark.parametrize("format", [tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_keys_follow_webdatasets_conventions(tmp_path, format):
    long = "földer/" * 15 + "v1.2/" + "n" * 60
    members = {"__meta__/a.cls": 9, "README": "", "._b.jpg": "", "b.JPG": photo(0)}
    members |= {f"{long}.cls": 1, "b.cls": "2\n", f"{long}.left.png": photo(1, "PNG")}
    file = shard(tmp_path / "a.tar", members | {"b.pyd": b"no pickle"}, format)
    assert ef.load_labels(file).keys.tolist() == ["b", long]
    data = ef.load_dataset(file)
    assert data.objects.labels.tolist() == [2, 1]
    assert np.array_equal(data[1].image, np.roll(noise(12, 16), 1, axis=0))


def test_concatenated_archives_are_read_whole(shards):
    whole = b"".join(file.read_bytes() for file in sorted(shards.glob("*.tar")))
    (shards / "all.tar").write_bytes(whole)
    assert len(ef.load_dataset(shards / "all.tar")) == 12


@pytest.mark.parametrize(
    ("members", "column", "expected"),
    [
        ({"txt": "cat\n"}, None, {"cat": 1}),
        ({"txt": "cat\r\nsea lion\r\n"}, None, {"cat": 1, "sea lion": 1}),
        ({"cls": "\ufeff2"}, None, {2: 1}),
        ({"cls": "2\n".encode("utf-16")}, None, {2: 1}),
        ({"cls": "0 2", "txt": "a cat"}, None, {0: 1, 2: 1}),
        ({"cls": 1, "txt": "cat"}, "txt", {"cat": 1}),
        ({"json": {"label": "cat", "url": "x"}, "txt": "a cat"}, None, {"cat": 1}),
        ({"json": {"url": "x"}, "txt": "cat"}, None, {"cat": 1}),
        ({"json": {"label": 1, "kind": "cat"}, "cls": 1}, "kind", {"cat": 1}),
        ({"json": {"labels": [0.0, 1.0, 1.0]}}, None, {1: 1, 2: 1}),
        ({"json": '["cat", "dog"]'}, None, {"cat": 1, "dog": 1}),
        ({"json": '{"label": "cat", "score": NaN}'}, None, {"cat": 1}),
    ],
)
def test_where_the_labels_are(tmp_path, members, column, expected):
    file = shard(
        tmp_path / "a.tar", {f"a.{s}": d for s, d in (members | {"jpg": photo(0)}).items()}
    )
    assert contents(ef.load_labels(file, column)) == [expected]
    named = {str(name): count for name, count in expected.items()}
    assert contents(ef.Labels(ef.load_dataset(file, column=column))) == [named]


def test_boxes_in_json_are_objects(tmp_path):
    objects = {"objects": {"bbox": [[8, 6, 4, 2], [0, 0, 6, 6]], "category": ["dog", "cat"]}}
    data = ef.load_dataset(shard(tmp_path / "a.tar", samples([0], "json", lambda _: objects)))
    assert (data.classes, data[0].boxes.tolist()[0]) == (("cat", "dog"), [8, 6, 12, 8])


@pytest.mark.parametrize("suffix", ["png", "mask.png"])
def test_a_png_beside_a_photo_is_its_label_map(tmp_path, monkeypatch, suffix):
    maps = [np.arange(192, dtype=np.uint8).reshape(12, 16) % count for count in (2, 3, 4)]
    shard(tmp_path / "val-0.tar", samples(range(2), suffix, lambda n: encoded(maps[n])))
    shard(tmp_path / "train-0.tar", samples([2], suffix, lambda n: encoded(maps[n])))
    data = ef.load_dataset(tmp_path, split="val")
    assert len(data.classes) == 4
    assert np.array_equal(data[1].label_map, maps[1])
    monkeypatch.setattr(scan, "tally", None)
    assert ef.load_dataset(tmp_path, split="val").fingerprint == data.fingerprint


def test_all_splits_number_their_classes_alike(tmp_path):
    shard(tmp_path / "train-0.tar", samples(range(3), "txt", "abc".__getitem__))
    shard(tmp_path / "val-0.tar", samples([2], "txt", "abc".__getitem__))
    for data in ef.load_dataset(tmp_path / "val-*.tar"), ef.load_dataset(tmp_path, split="val"):
        assert (data.classes, data.objects.labels.tolist()) == (("a", "b", "c"), [2])
    with pytest.raises(ef.DataError, match=r"splits train, val.*\*train\*\.tar"):
        ef.load_labels(tmp_path)


def test_audio_has_labels_and_lengths(tmp_path):
    rows = [{"speaker": "ab"[n % 2], "duration": n + 0.5} for n in range(3)]
    members = {f"u{n}.{s}": d for n in range(3) for s, d in [("flac", b"x"), ("json", rows[n])]}
    labels = ef.load_labels(file := shard(tmp_path / "a.tar", members))
    assert labels.item_counts.tolist() == [2, 1]
    assert ef.load_lengths(file, labels.keys[::-1]).tolist() == [2.5, 1.5, 0.5]
    with pytest.raises(ef.DataError, match="a.tar: u0.flac .* no image"):
        ef.load_dataset(file)


def test_the_index_is_kept_until_its_shard_changes(shards, monkeypatch):
    monkeypatch.setenv("EVENFEED_CACHE", str(shards / ".cache"))
    scanned, members = [], tar_shards._members
    monkeypatch.setattr(tar_shards, "_members", lambda *a: scanned.append(a[0]) or members(*a))
    old = ef.load_dataset(shards)
    assert (ef.load_dataset(shards).fingerprint, len(scanned)) == (old.fingerprint, 3)
    shard(shards / "train-01.tar", samples([40, 41]))
    assert ef.load_dataset(shards).ids.tolist()[3:7] == [3, 40, 41, 8]
    assert scanned[3:] == [f"{shards}/train-01.tar"]
    with pytest.raises(ef.DataError, match="train-01.tar: 004.jpg has changed"):
        _ = old[4].image
    for index in (shards / ".cache").glob("*/*"):
        index.write_bytes(index.read_bytes().replace(b"008", b"009"))
    assert ef.load_dataset(shards).ids.tolist()[6] == 8


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda data: data[: data.index(b"002.jpg") + 600], "cut off in or after .* 002.jpg"),
        (lambda data: data[: data.index(b"002.jpg") + 300], "cut off in or after .* 001.cls"),
        (lambda data: data[: data.index(b"002.jpg")], "cut off in or after .* 001.cls"),
        (lambda data: data[: data.index(b"002.jpg")] + bytes(2**22), "cut off .* 001.cls"),
        (lambda data: data.replace(b"002.jpg", b"003.jpg"), "damaged after its member 001.cls"),
        (gzip.compress, "compressed.*any order.*BalancedStream"),
        (lambda _: b"", "not a tar archive"),
    ],
)
def test_a_damaged_shard_is_named_with_its_member(shards, change, message):
    file = shards / "train-00.tar"
    file.write_bytes(change(file.read_bytes()))
    for load in ef.load_dataset, ef.load_labels:
        with pytest.raises(ef.DataError, match=f"train-00.tar is {message}"):
            load(shards / "*.tar")


@pytest.mark.parametrize("name", ["a-0.tar.gz", "*.tar.gz", ""])
def test_a_compressed_shard_is_refused_by_any_path(tmp_path, name):
    plain = shard(tmp_path / "plain" / "a.tar", samples([0])).read_bytes()
    (tmp_path / "a-0.tar.gz").write_bytes(gzip.compress(plain))
    with pytest.raises(ef.DataError, match="a-0.tar.gz is compressed"):
        ef.load_dataset(tmp_path / name)


@pytest.mark.parametrize(
    ("members", "message"),
    [
        ({"x.jpg": b"1"}, "train-03.tar: x.jpg is in a sample with no label in .cls"),
        ({"x.jpg": b"1", "x.cls": ""}, "train-03.tar: x.cls is empty"),
        ({"x.jpg": b"1", "x.cls": " \n"}, "train-03.tar: x.cls is empty"),
        ({"x.jpg": b"1", "x.cls": "0 0.5 0.5 0.1 0.1"}, "train-03.tar: x.cls: .* row of YOLO's"),
        ({"x.jpg": b"1", "x.cls": "1.5"}, "train-03.tar: x.cls: '1.5' is not a class"),
        ({"x.jpg": b"1", "x.cls": b"\xc3("}, "train-03.tar: x.cls is not Unicode"),
        ({"x.cls": 1}, "train-03.tar: x.cls is in a sample with no image"),
        ({"x.jpg": b"1", "x.webp": b"1"}, "train-03.tar: x.jpg is in a sample with 2 images"),
        (samples([5]), "train-03.tar: 005.jpg repeats the key of .*train-01.tar: 005.jpg"),
        ([("x.cls", 1), ("y.cls", 1), ("x.cls", 1)], "train-03.tar: x.cls repeats the key"),
    ],
)
def test_a_bad_sample_is_named(shards, members, message):
    shard(shards / "train-03.tar", members)
    with pytest.raises(ef.DataError, match=message):
        ef.load_dataset(shards)


def test_other_faults_are_named(shards):
    with pytest.raises(ef.DataError, match="train-03.tar does not exist"):
        ef.load_dataset(shards / "train-{00..03}.tar")
    file = shard(shards / "a.tar", {"a.json": {"label": 1}, "b.json": {"id": 1}})
    with pytest.raises(ef.DataError, match="a.tar: b.json has no 'label'"):
        ef.load_labels(file)
    file = shard(shards / "a.tar", samples(range(30), "txt", "a photo of number {}".format))
    with pytest.raises(ef.DataError, match="nearly every item is its own class"):
        ef.load_dataset(file)


def test_no_name_leads_outside_the_archive(tmp_path):
    names = "../../up", f"{tmp_path}/absolute"
    file = shard(
        tmp_path / "in/a.tar", {f"{n}.{s[4:]}": d for n in names for s, d in samples([1]).items()}
    )
    ef.load_dataset(file).save(tmp_path / "out/deep/er")
    assert sorted(os.listdir(tmp_path)) == ["in", "out"]
    assert os.listdir(tmp_path / "out") == ["deep"]


@pytest.mark.parametrize("kind", [tarfile.SYMTYPE, tarfile.LNKTYPE])
def test_a_link_is_neither_followed_nor_lost(tmp_path, kind):
    file = shard(tmp_path / "a.tar", samples(range(2)))
    (tmp_path / "outside.jpg").write_bytes(photo(0))
    with tarfile.open(file, "a") as archive:
        link = tarfile.TarInfo("link.jpg")
        link.type, link.linkname = kind, str(tmp_path / "outside.jpg")
        archive.addfile(link)
    with pytest.raises(ef.DataError, match="a.tar: link.jpg is a link.*--dereference"):
        ef.load_dataset(file)


@pytest.mark.parametrize("suffix", ["cls", "json"])
def test_a_mutated_shard_gives_a_result_or_a_data_error(tmp_path, suffix):
    """Few mutations of the whole pass a header's checksum, so members are mutated too."""
    members = samples(range(2), suffix, lambda n: str(n) if suffix == "cls" else '{"label": [1]}')
    file, rng, loaded = tmp_path / "a.tar", random.Random(suffix), 0
    for number in range(int(os.getenv("EVENFEED_FUZZ", "150"))):
        name = f"001.{suffix}"
        own = {name: mutated(members[name].encode(), rng)} if number % 2 else {}
        clean = shard(file, members | own, tarfile.PAX_FORMAT).read_bytes()
        file.write_bytes(clean if own else mutated(clean.rstrip(b"\0"), rng).ljust(20480, b"\0"))
        with suppress(ef.DataError), warnings.catch_warnings():
            warnings.simplefilter("ignore", ef.EvenfeedWarning)
            loaded += sum(sample.image.ndim == 3 for sample in ef.load_dataset(file))
    assert loaded


@pytest.mark.framework
@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_shards_of_the_webdataset_package_have_its_samples(tmp_path):
    import webdataset

    with webdataset.ShardWriter(f"{tmp_path}/part-%06d.tar", maxcount=3, verbose=0) as writer:
        for n in range(7):
            pixels = np.roll(noise(12, 16), n, axis=0)
            writer.write({"__key__": f"d.{n}/é{n}", "png": pixels, "cls": n % 2, "json": {"n": n}})
    pattern = f"{tmp_path}/part-{{000000..000002}}.tar"
    theirs = list(webdataset.WebDataset(pattern, shardshuffle=False).decode("rgb8"))
    data = ef.load_dataset(pattern)
    assert data.ids.tolist() == [each["__key__"] for each in theirs]
    assert data.objects.labels.tolist() == [each["cls"] for each in theirs]
    assert all(np.array_equal(a.image, b["png"]) for a, b in zip(data, theirs, strict=True))


@pytest.mark.parametrize("more", [{}, {"clip.json": {"rate": 8000, "gain": 2}}])
def test_samples_with_dots_in_their_names_are_not_taken_for_one(tmp_path, more):
    file = shard(tmp_path / "a.tar", {"clip.1.cls": 4, "clip.2.cls": 7} | more)
    with pytest.raises(ef.DataError, match=r"\.1\.cls.*\.2\.cls.*column=.*first dot"):
        ef.load_labels(file)
    assert ef.load_labels(file, column="2.cls").classes == (7,)
