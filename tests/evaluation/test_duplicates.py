import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.evaluation.similarity import group_similar
from tests import exports
from tests.builders import encoded, noise, quiet_split, refused_as_argument

TURNS = list(Image.Transpose)


def photo(seed, size=(200, 150)):
    return Image.fromarray(noise(6, 8, seed)).resize(size, Image.Resampling.BICUBIC)


def groups_of(images, **options):
    data = ef.Dataset.from_arrays(images, labels=[0] * len(images), classes=["a"])
    groups = ef.find_duplicates(data, **options)
    assert groups.dtype == np.int64
    return groups.tolist()


def test_identical_images_are_joined_wherever_they_are_kept(tmp_path):
    first, second = encoded(photo(0), "BMP"), encoded(photo(1), "BMP")
    assert len(first) == len(second)
    exports.write(tmp_path, {"a.bmp": first, "b.bmp": second, "deep/c.png": first})
    files = [tmp_path / name for name in ("a.bmp", "b.bmp", "deep/c.png", "b.bmp")]
    flat = np.zeros((4, 6, 3), np.uint8)
    in_memory = [second, flat, flat.reshape(6, 4, 3), flat.copy()]
    assert groups_of(files + in_memory) == [0, 1, 0, 1, 1, 2, 3, 2]


def test_the_records_of_a_tfrecord_are_compared(tmp_path):
    records = [exports.example(encoded=[encoded(photo(n))]) for n in (0, 1, 0)]
    names = "item { id: 1 name: 'a' }"
    exports.write(tmp_path, {"a.tfrecord": exports.shard(*records), "map.pbtxt": names})
    assert ef.find_duplicates(ef.load_dataset(tmp_path)).tolist() == [0, 1, 0]


def test_roboflows_records_are_joined_by_the_names_that_their_files_had(tmp_path):
    names = "a_jpg.rf.0f3.jpg", "b_jpg.rf.7e1.jpg", "a_jpg.rf.c21.jpg"
    records = [
        exports.example(encoded=[encoded(photo(n))], filename=[name])
        for n, name in enumerate(names)
    ]
    classes = "item { id: 1 name: 'a' }"
    exports.write(tmp_path, {"a.tfrecord": exports.shard(*records), "map.pbtxt": classes})
    assert ef.find_duplicates(ef.load_dataset(tmp_path)).tolist() == [0, 1, 0]


def test_roboflows_copies_are_joined_by_name_and_the_evidence_adds_up(tmp_path):
    names = ["train/a_jpg.rf.0f3.jpg", "train/ab_jpg.rf.0f3.jpg", "valid/a_jpg.rf.c21.jpg", "a.jpg"]
    files = {name: encoded(photo(n)) for n, name in enumerate(names)}
    exports.write(tmp_path, files | {"renamed.jpg": files[names[2]]})
    assert groups_of([tmp_path / name for name in (*names, "renamed.jpg")]) == [0, 1, 0, 2, 0]


def test_in_class_folders_a_name_counts_only_within_its_class(tmp_path):
    names = ["cat/1_jpg.rf.a.jpg", "cat/1_jpg.rf.b.jpg", "dog/1_jpg.rf.c.jpg", "dog/2.jpg"]
    exports.write(tmp_path, {name: encoded(photo(n)) for n, name in enumerate(names)})
    assert ef.find_duplicates(ef.load_dataset(tmp_path)).tolist() == [0, 0, 1, 2]


@pytest.mark.parametrize("similar", [False, True])
def test_absent_and_remote_images_are_not_hashed_and_it_says_so(tmp_path, similar):
    exports.write(tmp_path, {"empty.jpg": b"", "void.jpg": b""})
    absent = [tmp_path / name for name in ("a.rf.1.jpg", "a.rf.2.jpg", "empty.jpg", "void.jpg")]
    remote = ["memory://nowhere/b.jpg", "memory://nowhere/c.jpg", "memory://nowhere/b.jpg"]
    with pytest.warns(ef.EvenfeedWarning) as caught:
        assert groups_of(absent + remote, similar=similar) == [0, 0, 1, 2, 3, 4, 3]
    first, second = (str(each.message) for each in caught)
    assert first.startswith("2 remote images, such as memory://nowhere/b.jpg: not hashed")
    assert second.startswith(f"4 absent or unreadable images, such as {absent[0]}: not hashed")


def test_an_image_that_cannot_be_decoded_is_still_hashed():
    with pytest.warns(ef.EvenfeedWarning, match="1 undecodable image, such as item 1"):
        assert groups_of([encoded(photo(0)), b"no image", b"no image"], similar=True) == [0, 1, 1]


def test_similar_joins_every_turn_size_and_encoding():
    images = []
    for original in photo(0, (403, 301)), photo(1, (90, 130)):
        images += [encoded(original), encoded(original, "PNG"), encoded(original, quality=20)]
        images += [encoded(original.transpose(turn)) for turn in TURNS]
        images += [encoded(original.resize((64, 64))), np.asarray(original.reduce(2))]
        images += [encoded(original.convert("CMYK"))]
    assert groups_of(images, similar=True) == [0] * 13 + [1] * 13
    assert groups_of(images) == list(range(26))


def test_a_scene_with_another_object_is_no_copy():
    scene = np.array(photo(0, (320, 320))) // 2
    changed = scene.copy()
    changed[100:125, 100:125] += 120
    assert groups_of([scene, changed], similar=True) == [0, 1]


def test_blank_images_are_joined_only_if_they_are_identical():
    levels = [*range(60), 7]
    blanks = [np.full((40, 40, 3), level, np.uint8) for level in levels]
    grainy = [noise(64, 64, n) // 64 for n in range(20)]
    assert groups_of(blanks + grainy, similar=True) == [*levels, *range(60, 80)]


def test_a_slow_drift_does_not_chain_but_each_frame_stays_with_its_copy():
    start, end = (np.asarray(photo(seed, (96, 96)), float) for seed in (0, 1))
    frames = [(start + share * (end - start)).astype(np.uint8) for share in np.linspace(0, 1, 60)]
    assert groups_of(frames[30:32], similar=True) == [0, 0]
    groups = np.array(groups_of(frames + [f[:, ::-1].copy() for f in frames], similar=True))
    assert np.array_equal(groups[:60], groups[60:])
    assert np.bincount(groups[:60]).max() <= 15


def test_copies_are_found_among_many_and_hundreds_of_one_stay_together():
    rng = np.random.default_rng(0)
    coarse = rng.integers(20, 236, (20_000, 8, 8), np.uint8)
    distinct = coarse.repeat(2, axis=1).repeat(2, axis=2)
    originals = np.append(np.arange(1000), np.zeros(300, int))
    copies = distinct[originals].swapaxes(1, 2) + rng.integers(0, 3, (1300, 16, 16), np.uint8)
    groups = group_similar(np.concatenate([distinct, copies]))
    assert len(set(groups[:20_000])) == 20_000
    assert np.array_equal(groups[20_000:], groups[originals])


@pytest.mark.parametrize("folder", ["coco/*2017", "aquarium/valid/images"])
def test_real_photos_are_found_and_different_ones_are_kept_apart(shared, folder):
    paths = sorted(shared.glob(f"{folder}/*.jpg"))
    images = list(paths)
    for number, path in enumerate(paths):
        image = Image.open(path).convert("RGB")
        images.append(encoded(image.reduce(2).transpose(TURNS[number % len(TURNS)]), quality=40))
    originals, copies = np.reshape(groups_of(images, similar=True), (2, -1))
    assert originals.tolist() == list(range(len(paths)))
    assert np.mean(originals == copies) >= 0.98


def test_files_that_differ_only_far_from_their_middles_are_told_apart(tmp_path):
    files = {"a.bmp": bytes(5000), "b.bmp": bytes(4999) + b"x", "c.bmp": bytes(5000)}
    exports.write(tmp_path, files)
    assert groups_of([tmp_path / name for name in files]) == [0, 1, 0]


def held_out(labels, **options):
    folds = [test for _, test in ef.KFold(3).split(labels, **options)]
    return [ef.split(labels, {"train": 0.7, "val": 0.3}, **options)["val"], *folds]


@pytest.mark.parametrize("form", ["dataset", "its labels", "a table"])
def test_every_way_to_split_keeps_copies_together_unless_told(tmp_path, form):
    labels = ef.Dataset.from_arrays([encoded(photo(n % 30)) for n in range(60)], labels=[0] * 60)
    if form == "a table":
        rows = [f"p{n % 30}_jpg.rf.{n}f.jpg,a" for n in range(60)]
        exports.write(tmp_path, {"a.csv": "\n".join(["filename,label", *rows])})
        labels = ef.load_labels(tmp_path / "a.csv")
    labels = ef.Labels(labels) if form == "its labels" else labels
    for items in held_out(labels):
        assert len(items) == 2 * len(set(items % 30))
    for items in held_out(labels, groups=np.minimum(np.arange(60), np.arange(60) // 2 * 2)):
        assert len(items) == 4 * len(set(items % 30 // 2))
    for items in held_out(labels, groups=False):
        assert len(items) < 2 * len(set(items % 30))


def test_without_copies_a_dataset_is_split_as_its_labels_are():
    y = np.arange(40) % 7 // 3
    data = ef.Dataset.from_arrays([encoded(photo(n)) for n in range(40)], labels=y)
    assert [*map(list, held_out(data))] == [*map(list, held_out(ef.Labels(y)))]


def test_fewer_photos_than_parts_are_refused():
    data = ef.Dataset.from_arrays([encoded(photo(0))] * 10, labels=[0] * 10)
    with refused_as_argument("10 items make only 1.*groups=False"):
        held_out(data)
    assert len(held_out(data, groups=False)[0]) == 3


def test_roboflows_real_table_has_no_photo_on_both_sides(shared):
    for file in sorted((shared / "exports/roboflow/multilabel_csv").rglob("*.csv")):
        labels = ef.load_labels(file)
        parts = quiet_split(labels, {"train": 0.8, "val": 0.2}).values()
        assert set.isdisjoint(*({k.split(".rf.")[0] for k in labels.keys[p]} for p in parts))


def test_the_groups_fit_split_and_the_arguments_are_checked():
    data = ef.Dataset.from_arrays([encoded(photo(n % 10)) for n in range(30)], labels=[0] * 30)
    parts = ef.split(data, {"train": 0.7, "val": 0.3}, groups=ef.find_duplicates(data))
    assert set(parts["train"] % 10).isdisjoint(parts["val"] % 10)
    assert ef.find_duplicates(data.subset([]), similar=True).shape == (0,)
    with refused_as_argument("data must be a Dataset"):
        ef.find_duplicates(["a.jpg"])
    with refused_as_argument("similar must be True or False"):
        ef.find_duplicates(data, similar=0.9)


def test_a_folders_name_does_not_make_tiles_of_equal_flat_images(tmp_path):
    names = ["my_tile_set/a.png", "my_tile_set/b.png", "roof_tile_1.png"]
    exports.write(tmp_path, dict.fromkeys(names, encoded(np.zeros((8, 8, 3), np.uint8), "PNG")))
    assert groups_of([tmp_path / name for name in names]) == [0, 0, 0]
