import dataclasses
import enum
import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from tests import builders
from tests.builders import assert_fair, refused_as_argument, run_python

DOGS = ef.Pool("dogs", label="dog", balanced=True, n=6, selection="for the tests")


def kennel(count=30):
    """Ids count down. Every third has a dog, and the next has only a crowd of them."""
    ids = range(count, 0, -1)
    return builders.coco_file() | {
        "images": [{"id": n, "file_name": "a.jpg", "height": 40, "width": 60} for n in ids],
        "annotations": [
            builders.annotation(
                n, n, 7 if n % 3 < 2 else 3, [4, 6, 10, 12], iscrowd=int(n % 3 == 1)
            )
            for n in ids
        ],
    }


def test_a_pool_sorts_keeps_the_first_balances_and_draws(load):
    data = load(kennel())

    def chosen(**options):
        loaded = ef.load_pool(ef.Pool("dogs", label="dog", **options), data)
        assert (loaded.labels == (loaded.ids % 3 == 0)).all()
        assert (np.diff(loaded.dataset.ids) > 0).all()
        return len(loaded), int(loaded.labels.sum()), int(loaded.ids.max()) <= 12

    assert chosen() == chosen(first=99) == (30, 10, False)
    assert chosen(first=12) == (12, 4, True)
    assert chosen(balanced=True) == (20, 10, False)
    assert chosen(first=12, balanced=True) == (8, 4, True)
    assert chosen(first=12, balanced=True, n=4) == (4, 2, True)
    assert chosen(first=12, n=5)[::2] == (5, True)


def test_the_choice_is_pinned_and_ignores_the_files_order(load):
    data = load(kennel())
    for source in data, data.subset(np.roll(np.arange(30), 11)):
        assert ef.load_pool(DOGS, source).ids.tolist() == [2, 5, 11, 24, 27, 30]
        unbalanced = ef.load_pool(ef.Pool("", label="dog", n=4), source, seed=1)
        assert unbalanced.ids.tolist() == [2, 8, 16, 23]


def test_a_label_may_be_an_enum_member():
    assert ef.Pool("", label=enum.Enum("Animal", {"DOG": "dog"}, type=str).DOG).label == "dog"


def test_every_item_is_as_likely_to_be_drawn(load):
    data = load(kennel())
    ids = np.concatenate([ef.load_pool(DOGS, data, seed=seed).ids for seed in range(500)])
    for kind in True, False:
        assert_fair(np.unique(ids[(ids % 3 == 0) == kind], return_counts=True)[1])


def test_provenance(load):
    data, pool = load(kennel()), ef.Pool("dogs", split="val", label="dog", first=7, selection="why")
    provenance = ef.load_pool(pool, data, seed=3).provenance()
    fingerprint = provenance.pop("fingerprint")
    assert provenance == {
        "pool": "dogs", "split": "val", "n_images": 7, "positive_rate": 0.2857, "selection": "why",
        "seed": 3,
    }  # fmt: skip
    others = [ef.load_pool(DOGS, data, seed=seed).provenance()["fingerprint"] for seed in (0, 1)]
    assert len({fingerprint, *others}) == 3


@pytest.mark.parametrize("preload", [False, True])
def test_images_are_those_of_classification_and_belong_to_the_caller(small, preload):
    loaded = ef.load_pool(ef.Pool("b", label="b", n=5), small, size=32, preload=preload)
    recipe = ef.recipes.Classification(32, mode="eval", channels_first=True)
    expected = ef.Loader(loaded.dataset, recipe, 5).batch(0, 0)["image"]
    for _ in range(2):
        images = list(loaded)
        assert {(image.shape, image.dtype.name) for image in images} == {
            ((1, 3, 32, 32), "float32")
        }
        assert (np.concatenate(images) == expected).all()
        images[0][:] = 0


def test_only_preload_reads_images_early(load, tmp_path):
    data = load(kennel())
    lazy, eager = ef.load_pool(DOGS, data), ef.load_pool(DOGS, data, preload=True)
    (tmp_path / "a.jpg").unlink()
    assert [image.shape for image in eager] == [(1, 3, 224, 224)] * 6
    with pytest.raises(ef.DataError, match="a.jpg"):
        list(lazy)


def test_a_pool_restores_after_its_dataset_moves_and_grows(tmp_path):
    builders.write_coco(tmp_path / "old", kennel())
    loaded = ef.load_pool(DOGS, tmp_path / "old", seed=5, size=16)
    loaded.save(tmp_path / "pool.json")
    images = list(loaded)
    shutil.rmtree(tmp_path / "old")
    builders.write_coco(tmp_path / "new", kennel(50))
    restored = ef.restore_pool(tmp_path / "pool.json", tmp_path / "new")
    assert restored.provenance() == loaded.provenance()
    assert (restored.ids.tolist(), restored.paths[0]) == (
        loaded.ids.tolist(),
        str(tmp_path / "new/a.jpg"),
    )
    assert np.array_equal(list(restored), images)


def test_text_ids_survive_saving(load, tmp_path):
    file = kennel(6)
    for record in file["images"]:
        record["id"] = f"é{record['id']}"
    for record in file["annotations"]:
        record["image_id"] = f"é{record['image_id']}"
    data = load(file)
    ef.load_pool(ef.Pool("dogs", label="dog", first=3), data).save(tmp_path / "pool.json")
    assert ef.restore_pool(tmp_path / "pool.json", data).ids.tolist() == ["é1", "é2", "é3"]


def test_a_changed_label_or_a_missing_item_is_refused_by_id(load, tmp_path):
    data, saved, file = load(kennel()), tmp_path / "pool.json", kennel()
    ef.load_pool(ef.Pool("dogs", label="dog", first=12), data).save(saved)
    file["annotations"][-9]["iscrowd"], file["annotations"][-4]["iscrowd"] = 1, 0
    for message, source in {
        "2 of its ids has changed: 4 is now positive, 9 is now negative": load(file),
        r"lacks 2 of its ids: \[1, 2\]": data.subset(slice(28)),
        "'dog' is not one of the dataset's classes": data.remap({"dog": "hound"}),
    }.items():
        with pytest.raises(ef.DataError, match=f"pool.json cannot be restored.*{message}"):
            ef.restore_pool(saved, source)


def test_a_text_id_elsewhere_in_the_dataset_leaves_the_fingerprint(load):
    example, grown = Path(__file__).with_name("pool_v1.json"), kennel()
    grown["images"].append(grown["images"][0] | {"id": "new"})
    provenance = ef.restore_pool(example, load(grown)).provenance()
    assert provenance == json.loads(example.read_text())["provenance"]


def test_version_1_files_still_restore_and_are_still_written(load, tmp_path):
    example = Path(__file__).with_name("pool_v1.json")
    restored = ef.restore_pool(example, load(kennel()))
    assert restored.ids.tolist() == ef.load_pool(DOGS, load(kennel())).ids.tolist()
    restored.save(tmp_path / "again.json")
    expected = json.loads(example.read_text())
    expected["pool"]["verified"] = False
    assert json.loads((tmp_path / "again.json").read_text()) == expected


def partly_checked():
    """As in LVIS: of the images that show no dog, only 2, 8, 14, 20 and 26 were checked for one."""
    file = kennel()
    for record in file["images"]:
        record["neg_category_ids"] = [7] if record["id"] % 6 == 2 else []
    return file


def test_a_verified_pool_leaves_out_images_that_were_never_checked(load, tmp_path):
    data = load(partly_checked())
    loaded = ef.load_pool(ef.Pool("dogs", label="dog", verified=True), data)
    assert loaded.ids.tolist() == [n for n in range(1, 31) if n % 6 != 5]
    first = ef.load_pool(ef.Pool("dogs", label="dog", verified=True, first=6), data)
    assert (first.ids.tolist(), first.labels.tolist()) == ([1, 2, 3, 4, 6, 7], [0, 0, 1, 0, 1, 0])
    loaded.save(tmp_path / "pool.json")
    assert json.loads((tmp_path / "pool.json").read_text())["pool"]["verified"] is True
    assert ef.restore_pool(tmp_path / "pool.json", data).provenance() == loaded.provenance()
    with refused_as_argument("needs 26 verified items, but has 10 with 'dog' and 15 without"):
        ef.load_pool(ef.Pool("dogs", label="dog", verified=True, n=26), data)
    assert len(ef.load_pool(ef.Pool("dogs", label="dog", verified=True), load(kennel()))) == 30


def test_a_stored_pool_keeps_its_unchecked_negatives(load):
    data, example = load(partly_checked()), Path(__file__).with_name("pool_v1.json")
    unverified = ef.load_pool(dataclasses.replace(DOGS, verified=False), data)
    restored = ef.restore_pool(example, data)
    assert restored.ids.tolist() == unverified.ids.tolist() == [2, 5, 11, 24, 27, 30]
    assert not {5, 11} & set(ef.load_pool(DOGS, data).ids.tolist())


def test_saving_replaces_only_a_saved_pool(load, tmp_path):
    loaded, file = ef.load_pool(DOGS, load(kennel())), tmp_path / "annotations.json"
    before = file.read_bytes()
    with refused_as_argument("annotations.json exists.*overwrite=True"):
        loaded.save(file)
    assert file.read_bytes() == before
    loaded.save(file, overwrite=True)
    loaded.save(file)
    assert len(ef.restore_pool(file, loaded.dataset)) == 6


def test_a_saved_pool_has_no_signed_query(load, tmp_path):
    file = kennel()
    for table, key in ("images", "id"), ("annotations", "image_id"):
        for record in file[table]:
            record[key] = f"https://127.0.0.1/{record[key]}.jpg?sig=SECRET"
    pool = ef.Pool("p", label="dog", selection="from https://127.0.0.1/a.json?token=SECRET")
    ef.load_pool(pool, load(file)).save(tmp_path / "pool.json")
    assert "SECRET" not in (tmp_path / "pool.json").read_text()
    assert len(ef.restore_pool(tmp_path / "pool.json", load(file))) == 30


def test_a_verified_pool_of_real_lvis_images(shared):
    path = shared / "longtail/lvis/lvis_val_100.json"
    file = json.loads(path.read_text())
    found = {}
    for record in file["annotations"]:
        found.setdefault(record["category_id"], set()).add(record["image_id"])

    def absent(number):
        return {image["id"] for image in file["images"] if number in image["neg_category_ids"]}

    number = max(found, key=lambda each: len(found[each]) * len(absent(each)))
    data = ef.load_dataset(path)
    name = data.classes[data.class_ids.tolist().index(number)]
    loaded = ef.load_pool(ef.Pool("p", label=name), data)
    assert set(loaded.ids[loaded.labels == 1]) == found[number]
    assert set(loaded.ids[loaded.labels == 0]) == absent(number) != set()
    assert len(ef.load_pool(ef.Pool("p", label=name, verified=False), data)) == 100


def test_a_bad_file_is_named(load, tmp_path):
    data, file = load(kennel()), tmp_path / "pool.json"
    text = Path(__file__).with_name("pool_v1.json").read_text()
    saved = json.loads(text)
    with pytest.raises(ef.DataError, match="Cannot read .*pool.json"):
        ef.restore_pool(file, data)
    for message, contents in {
        "is damaged": text[:100],
        "is not a saved pool": json.dumps(kennel()),
        "has format version 2": json.dumps(saved | {"version": 2}),
        r"is damaged.*\$.ids": json.dumps(saved | {"ids": []}),
        "was changed.*fingerprint": json.dumps(saved | {"ids": saved["ids"][1:]}),
        "was changed.*label": json.dumps(saved | {"pool": {"name": "dogs"}}),
    }.items():
        file.write_text(contents)
        with pytest.raises(ef.DataError, match=f"pool.json {message}"):
            ef.restore_pool(file, data)
    file.write_text(text, encoding="utf-8-sig", newline="\r\n")
    assert len(ef.restore_pool(file, data)) == 6


def test_bad_arguments_are_named(load, tmp_path):
    data = load(kennel())

    def loading(label="dog", **options):
        return lambda: ef.load_pool(ef.Pool("p", label=label, **options), data)

    for message, call in {
        r"label 'dogs' is not one of .* closest are \['dog'\]": loading("dogs"),
        "label 'x' is not one of .*'animal', 'cat', 'dog'": loading("x"),
        "label must be a class": loading(0.5),
        "n must be even": loading(balanced=True, n=5),
        "verified must be": loading(verified="yes"),
        "first must be at least 1": loading(first=0),
        "needs 31 items, but has 10 with 'dog' and 20 without. Lower n to 30": loading(n=31),
        "needs 22 items, half of each kind.*Lower n to 20": loading(balanced=True, n=22),
        "has 0 with 'animal'": loading("animal", balanced=True),
        "pool must be an ef.Pool": lambda: ef.load_pool("dogs", data),
        "label 'dog' is not one of": lambda: ef.load_pool(DOGS, [1]),
        "Several items have the id 30": lambda: ef.load_pool(DOGS, data.subset([0, 1, 0])),
        "framework must be one of": lambda: ef.load_pool(DOGS, data, framework="mxnet"),
        "device='cuda' cannot be used with numpy": lambda: ef.load_pool(DOGS, data, device="cuda"),
        "Cannot write": lambda: ef.load_pool(DOGS, data).save(tmp_path / "no/pool.json"),
    }.items():
        with refused_as_argument(message):
            call()


def test_a_coco_person_pool_is_the_same_in_every_process_and_after_a_move(shared, tmp_path):
    pool = ef.Pool("person-val", split="val2017", label="person", balanced=True, n=40)
    loaded = ef.load_pool(pool, shared / "coco")
    annotations = json.loads((shared / "coco/annotations/instances_val2017.json").read_text())
    people = [a for a in annotations["annotations"] if a["category_id"] == 1 and not a["iscrowd"]]
    assert (loaded.labels == np.isin(loaded.ids, [a["image_id"] for a in people])).all()
    assert (len(loaded), loaded.positive_rate) == (40, 0.5)
    program = f"""
        from evenfeed import Pool, load_pool
        print(load_pool({pool!r}, {str(shared / "coco")!r}).ids.tolist())
    """
    for hash_seed in "1", "2":
        done = run_python(program, env=os.environ | {"PYTHONHASHSEED": hash_seed})
        assert json.loads(done.stdout) == loaded.ids.tolist()

    loaded.save(tmp_path / "pool.json")
    moved = tmp_path / "moved"
    for folder in "annotations", "val2017":
        shutil.copytree(shared / "coco" / folder, moved / folder)
    restored = ef.restore_pool(tmp_path / "pool.json", moved)
    assert restored.provenance() == loaded.provenance()
    assert all(path.startswith(str(moved)) for path in restored.paths)
    assert np.array_equal(list(restored), list(loaded))


def test_a_pool_of_plain_labels_yields_indices_and_is_that_of_the_same_images(tmp_path):
    y = np.arange(40) % 5
    images = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * 40, labels=y)
    settings = {"balanced": True, "n": 10}
    loaded = ef.load_pool(ef.Pool("p", label=np.int64(3), **settings), y, seed=1)
    pictured = ef.load_pool(ef.Pool("p", label=images.classes[3], **settings), images, seed=1)
    assert list(loaded) == pictured.ids.tolist()
    assert (y[list(loaded)] == 3).tolist() == loaded.labels.tolist()
    assert loaded.provenance().keys() == pictured.provenance().keys()
    loaded.save(tmp_path / "pool.json")
    assert ef.restore_pool(tmp_path / "pool.json", y).provenance() == loaded.provenance()
    with pytest.raises(ef.DataError, match="has changed"):
        ef.restore_pool(tmp_path / "pool.json", np.roll(y, 1))


def test_a_pool_of_keyed_labels_yields_keys_wherever_they_have_moved(tmp_path):
    spoken = {"en": ["u1", "u2", "u3", "u4"], "sw": ["u5", "u6"]}
    loaded = ef.load_pool(ef.Pool("p", label="sw", balanced=True), spoken)
    assert list(loaded)[2:] == ["u5", "u6"]
    loaded.save(tmp_path / "pool.json")
    assert list(ef.restore_pool(tmp_path / "pool.json", spoken | {"de": ["a0"]})) == list(loaded)
