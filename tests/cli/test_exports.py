import shutil
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
import yaml
from pycocotools.coco import COCO

import evenfeed as ef
from tests import exports
from tests.builders import load_with_problems, quiet_split, shapes_dataset


@pytest.fixture
def elsewhere(tmp_path_factory, monkeypatch):
    return lambda: monkeypatch.chdir(tmp_path_factory.mktemp("elsewhere"))


def assert_same_items(written, data):
    assert (written.paths, written.classes) == (data.paths, data.classes)
    assert np.array_equal(written.objects.labels, data.objects.labels)
    assert np.allclose(written.objects.boxes, data.objects.boxes)


def test_a_coco_split_loads_anywhere(result, tmp_path, elsewhere):
    data = load_with_problems(exports.long_tail(tmp_path / "in"), ["empty_box"])
    done = result("split", "in", "-o", "new/out", "--test", "0.1", "--seed", 3)
    assert (done["form"], done["parts"]) == ("coco", {"train": 28, "val": 8, "test": 4})
    assert done["classes"][2] == {"name": "rare", "train": 1, "val": 0, "test": 0}
    elsewhere()
    out = tmp_path / "new/out"
    for name, items in quiet_split(data, {"train": 0.7, "val": 0.2, "test": 0.1}, seed=3).items():
        assert_same_items(ef.load_dataset(out, split=name), data.subset(items))
        coco = COCO(out / f"{name}.json")
        assert list(coco.imgs) == data.ids[items].tolist()
        assert all((out / image["file_name"]).is_file() for image in coco.imgs.values())
    assert sorted(path.name for path in out.glob("[!.]*")) == [
        "test.json",
        "train.json",
        "val.json",
    ]


def test_images_are_found_from_a_linked_folder(result, tmp_path):
    exports.long_tail(tmp_path / "in")
    (tmp_path / "far/away").mkdir(parents=True)
    (tmp_path / "link").symlink_to("far/away")
    result("split", "in", "-o", "link/out")
    for out in Path("link/out"), Path("far/away/out"):
        assert all((out / i["file_name"]).is_file() for i in COCO(out / "val.json").imgs.values())
        assert ef.load_dataset(out, split="val")[0].image.shape == (40, 60, 3)


@pytest.mark.parametrize("strategy", ["repeat-factor", "Balanced", "square_root", "solved"])
def test_a_resampled_coco_file_is_the_strategys_epoch(result, tmp_path, elsewhere, strategy):
    data = load_with_problems(exports.long_tail(tmp_path / "in"), ["empty_box"])
    done = result("resample", "in", "-o", "out", "--strategy", strategy, "--seed", 1)["strategy"]
    plan = eval(done["code"], {"ef": ef, "data": data}).plan(1, seed=1)
    elsewhere()
    assert_same_items(ef.load_dataset(tmp_path / "out"), data.subset(plan))
    coco = COCO(tmp_path / "out/train.json")
    assert len(coco.imgs) == len(plan) == done["epoch_size"] > len(set(plan))
    counts = Counter(record["category_id"] for record in coco.anns.values())
    assert [counts[n] / len(coco.anns) for n in (1, 2, 3, 4)] == pytest.approx(done["share"])


def test_repeats_are_numbered_as_save_numbers_them_without_a_warning(command, tmp_path):
    data = load_with_problems(exports.long_tail(tmp_path / "in"), ["empty_box"])
    data.save(tmp_path / "in.json")
    data = ef.load_dataset(tmp_path / "in.json")
    assert command("resample", "in.json", "-o", "out")[::2] == (0, "")
    with pytest.warns(ef.EvenfeedWarning, match="share an id"):
        data.subset(ef.RepeatFactor(data).plan(1)).save("out/saved.json")
    assert Path("out/train.json").read_bytes() == Path("out/saved.json").read_bytes()


@pytest.mark.parametrize("start", ["train: ../lists/train.txt", "path: ../lists\ntrain: train.txt"])
def test_not_even_force_overwrites_the_list_that_a_yaml_names(command, tmp_path, start):
    root = exports.yolo_project(tmp_path / "in")
    lines = "".join(f"{path}\n" for path in root.glob("train/images/*"))
    exports.write(tmp_path, {"lists/train.txt": lines, "my/a.yaml": f"{start}\nnames: [a, b]"})
    status, _, error = command("split", "my/a.yaml", "-o", "lists", "--force")
    assert (status, Path("lists/train.txt").read_text()) == (2, lines)
    assert "is the input" in error


def test_yolo_is_split_and_then_resampled_with_its_val_kept(command, tmp_path, elsewhere):
    data = ef.load_dataset(exports.yolo_project(tmp_path / "in"), split="train")
    assert command("split", "in", "--split", "train", "-o", "a", "--val", 0.3)[::2] == (0, "")
    assert command("resample", "a", "--split", "train", "-o", "b")[::2] == (0, "")
    elsewhere()
    parts = ef.split(data, {"train": 0.7, "val": 0.3})
    train, val = (data.subset(parts[name]) for name in parts)
    assert_same_items(ef.load_dataset(tmp_path / "a", split="train"), train)
    assert_same_items(ef.load_dataset(tmp_path / "b", split="val"), val)
    epoch = train.subset(ef.RepeatFactor(train).plan(1))
    assert_same_items(ef.load_dataset(tmp_path / "b/data.yaml", split="train"), epoch)
    assert yaml.safe_load((tmp_path / "b/data.yaml").read_text())["names"] == {0: "no", 1: "yes"}


def test_the_repeats_of_an_image_stay_in_one_part(result, tmp_path):
    exports.yolo_project(tmp_path / "in")
    result("resample", "in", "--split", "train", "-o", "a", "--strategy", "balanced")
    result("split", "a", "--split", "train", "-o", "b", "--val", 0.4)
    train, val = (Path(f"b/{name}.txt").read_text().splitlines() for name in ("train", "val"))
    assert len(train + val) == 30
    assert set(train).isdisjoint(val)


def test_without_a_val_the_training_images_never_stand_in(command, tmp_path):
    root = exports.yolo_project(tmp_path / "in", "kpt_shape: [2, 3]\n")
    shutil.rmtree(root / "valid")
    status, out, error = command("resample", "in", "--split", "train", "-o", "out")
    assert (status, "Left val out" in error, "It has no val" in out) == (0, True, True)
    written = yaml.safe_load(Path("out/data.yaml").read_text())
    assert (written["kpt_shape"], "val" in written) == ([2, 3], False)


@pytest.mark.parametrize("verb", ["split", "resample"])
@pytest.mark.parametrize("case", ["other folder", "--images", "--classes"])
def test_labels_that_a_list_would_not_lead_to_are_written_anew(result, tmp_path, verb, case):
    root, options = exports.yolo_project(tmp_path / "in"), {}
    if case == "other folder":
        (root / "train/labels").rename(root / "train/annotations")
    elif case == "--images":
        options = {"images": (root / "train/images").rename(tmp_path / "photos")}
    else:
        options = {"classes": ["yes"]}
    flags = [case, options.get("images", "yes")] if options else []
    result(verb, "in", "--split", "train", "-o", "out", *flags)
    with warnings.catch_warnings(action="ignore"):
        data = ef.load_dataset(root, split="train", **options)
    whole = ef.load_dataset("out", split="all" if verb == "split" else "train", strict=True)
    assert whole.classes == data.classes
    expected = {
        Path(path).resolve(): s.labels.tolist() for path, s in zip(data.paths, data, strict=True)
    }
    found = {
        Path(path).resolve(): s.labels.tolist() for path, s in zip(whole.paths, whole, strict=True)
    }
    assert found == expected
    assert all(
        Path(p.replace("/images/", "/labels/")).with_suffix(".txt").is_file() for p in whole.paths
    )
    assert ef.load_dataset("out", split="val", strict=True).classes == data.classes


def test_tfrecords_give_ids_that_select_takes(result, tmp_path):
    exports.as_tfrecord(shapes_dataset(10), tmp_path / "in")
    data = ef.load_dataset(tmp_path / "in")
    assert result("split", "in", "-o", "out")["form"] == "ids"
    parts = [data.select(Path(f"out/{n}.txt").read_text().splitlines()) for n in ("train", "val")]
    assert [len(part) for part in parts] == [8, 2]
    assert sorted(np.concatenate([part.ids for part in parts])) == sorted(data.ids)


@pytest.mark.parametrize(
    ("name", "text", "form", "lines"),
    [
        ("utt2spk", "007 a\n008 a\n009 a\n010 b\n", "ids", {"010": 2}),
        ("labels.csv", "label\na\na\na\nb\n", "rows", {"3": 2}),
    ],
)
def test_labels_give_keys_or_row_numbers(command, result, tmp_path, name, text, form, lines):
    exports.write(tmp_path, {name: text})
    arguments = "resample", name, "-o", "out", "--strategy", "balanced", "--force"
    assert result(*arguments)["form"] == form
    assert dict(Counter(Path("out/train.txt").read_text().splitlines()).most_common(1)) == lines
    assert "never sees the 1 item" in command(*arguments)[2]


def test_only_force_overwrites(command, tmp_path):
    exports.long_tail(tmp_path / "in")
    exports.write(tmp_path, {"out/val.json": "mine", "out/test.json": "notes"})
    assert command("split", "in", "-o", "out")[0] == 2
    assert (Path("out/val.json").read_text(), Path("out/train.json").exists()) == ("mine", False)
    assert command("split", "in", "-o", "out", "--force")[0] == 0
    assert (len(COCO("out/val.json").imgs), Path("out/test.json").read_text()) == (8, "notes")


def test_corrected_labels_are_not_replaced_by_those_in_the_usual_folder(result, tmp_path):
    for n in range(4):
        rows = {f"labels/{n}.txt": "0 .5 .5 .2 .2", f"labels_fixed/{n}.txt": "1 .5 .5 .4 .4"}
        exports.write(tmp_path / "in", rows | {f"images/{n}.jpg": None, "classes.txt": "a\nb"})
    for folder, label in ("labels", 0), ("labels_fixed", 1):
        result("resample", f"in/{folder}", "-o", f"out{label}")
        assert ef.load_dataset(f"out{label}", split="train").objects.labels.tolist() == [label] * 4
    assert Path("out0/train.txt").exists()


def test_the_splits_in_a_table_of_classes_stay_apart(command, result, tmp_path):
    rows = "".join(f"{n}.jpg,{'ab'[n % 4 == 0]},{('train', 'val')[n >= 12]}\n" for n in range(20))
    found = "file,prediction\n" + "".join(f"{n}.jpg,a\n" for n in range(12, 20))
    files = {"in/all.csv": f"file,label,split\n{rows}", "found.csv": found}
    exports.write(tmp_path, files | {f"in/{n}.jpg": None for n in range(20)})
    assert "Choose one with --split" in command("resample", "in/all.csv", "-o", "out")[2]
    assert "only 'train', 'val'" in command("inspect", "in/all.csv", "--split", "test")[2]
    result("resample", "in/all.csv", "--split", "train", "-o", "out")
    assert {int(Path(path).stem) for path in ef.load_dataset("out").paths} == set(range(12))
    scores = result(
        "evaluate", "in/all.csv", "--split", "val", "found.csv", "--train", "in/all.csv"
    )
    assert [(c["train_objects"], c["objects"]) for c in scores["classes"]] == [(9, 6), (3, 2)]
    assert result("resample", "in/all.csv", "--split", "all", "-o", "joined")["form"] == "ids"
