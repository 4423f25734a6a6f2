"""Saving and the commands delete or replace only what they wrote, and leave no leaking part."""

import contextlib
import hashlib
import json
import os
import random
import shutil
import signal
import subprocess
import sys
import warnings
from pathlib import Path

import pytest

import evenfeed as ef
from evenfeed.core.ledger import LEDGER
from evenfeed.core.staging import staging
from tests import exports
from tests.builders import encoded, noise, refused_as_argument, shapes_dataset
from tests.exports import write

BOXES = shapes_dataset(with_masks=False)


def state(folder):
    files = (path for path in folder.rglob("*") if not path.is_dir() and path.name != LEDGER)
    return {path: path.readlink() if path.is_symlink() else path.read_bytes() for path in files}


@pytest.mark.parametrize("name", ["data.yaml", "annotations.json"])
def test_the_users_own_file_is_replaced_only_with_overwrite(tmp_path, name):
    root = (exports.yolo_project if name == "data.yaml" else exports.long_tail)(tmp_path)
    with warnings.catch_warnings(action="ignore"):
        data = ef.load_dataset(root, split="train" if name == "data.yaml" else None)
    data, before = data.remap({data.classes[0]: "renamed"}), state(root)
    with refused_as_argument(f"{name} is not evenfeed's own.*overwrite=True"):
        data.save(root / name)
    assert state(root) == before
    data.save(root / name, overwrite=True)
    assert ef.load_dataset(root / name).classes == data.classes
    del before[root / name]
    assert before.items() <= state(root).items()
    data.save(root / name)


def corrected(root):
    file = min((root / "labels/train").iterdir())
    times = file.stat().st_atime_ns, file.stat().st_mtime_ns
    file.write_text(f"{1 - int(file.read_text()[0])}{file.read_text()[1:]}")
    os.utime(file, ns=times)


CHANGES = {
    "a corrected label": corrected,
    "a removed label": lambda root: min((root / "labels/val").iterdir()).unlink(),
    "notes": lambda root: write(root, {"labels/val/notes.md": "Checked."}),
    "another image": lambda root: write(root, {"images/train/mine.jpg": None}),
    "a renamed image": lambda root: (root / "images/val/0.jpg").rename(root / "images/val/x.jpg"),
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_the_user_has_changed_in_our_output_is_never_deleted(result, tmp_path, change):
    data = ef.load_dataset(exports.yolo_project(tmp_path / "in"), split="train")
    result("export", "in", "-o", "out", "--to", "yolo", "--copy")
    out = tmp_path / "out"
    CHANGES[change](out)
    before = state(out)
    with refused_as_argument("has changed since evenfeed wrote it"):
        data.save(out / "data.yaml", parts={"train": [0, 1], "val": [2]})
    assert state(out) == before
    del before[out / "data.yaml"]
    data.save(out / "data.yaml", overwrite=True)
    result("export", "in", "-o", "out", "--to", "yolo", "--force")
    assert before.items() <= state(out).items()
    assert len(ef.load_dataset(out, split="all", strict=True)) == 34


def test_a_save_that_would_drop_a_split_needs_overwrite(result, tmp_path):
    exports.yolo_project(tmp_path / "in")
    result("export", "in", "-o", "out", "--to", "yolo", "--copy")
    train, before = ef.load_dataset("out", split="train"), state(tmp_path / "out/images")
    with refused_as_argument("has val, which it would lose"):
        train.save("out/data.yaml")
    train.subset([0]).save("out/data.yaml", overwrite=True)
    assert before.items() <= state(tmp_path / "out/images").items()
    assert [Path(path).parent.name for path in ef.load_dataset("out").paths] == ["train-2"]


@pytest.mark.parametrize("case", ["foreign", "cached pixels", "renamed YAML"])
def test_a_folder_that_is_not_ours_alone_stays_and_the_new_one_is_numbered(tmp_path, case):
    if case != "foreign":
        BOXES.save(tmp_path / "data.yaml")
    if case == "renamed YAML":
        (tmp_path / "data.yaml").rename(tmp_path / "mine.yaml")
    else:
        write(tmp_path, {f"images/train/00.{'jpg' if case == 'foreign' else 'npy'}": None})
    before = state(tmp_path / "images/train")
    BOXES.subset([0]).save(tmp_path / "data.yaml")
    assert state(tmp_path / "images/train") == before
    assert "train-2" in ef.load_dataset(tmp_path / "data.yaml").paths[0]


def test_a_copied_folder_is_still_ours_and_a_record_cannot_point_outside(tmp_path):
    BOXES.save(tmp_path / "a/data.yaml")
    shutil.copytree(tmp_path / "a", tmp_path / "b", copy_function=shutil.copy)
    BOXES.subset([0]).save(tmp_path / "b/data.yaml")
    assert os.listdir(tmp_path / "b/images") == ["train"]
    record = tmp_path / "b" / LEDGER
    record.write_text(record.read_text().replace('"images/', '"../a/images/'))
    before = state(tmp_path / "a")
    BOXES.save(tmp_path / "b/data.yaml", overwrite=True)
    assert state(tmp_path / "a") == before


@pytest.fixture
def datasets(tmp_path):
    exports.yolo_project(tmp_path / "d")
    exports.as_voc(shapes_dataset(10), tmp_path / "voc")
    lists = {"train.txt": "0\n1\n2\n3\n4\n5\n6", "val.txt": "7\n8\n9"}
    write(tmp_path / "voc/ImageSets/Main", lists), write(tmp_path / "voc/ImageSets/Layout", lists)
    write(tmp_path, {"labels.csv": "label\na\na\nb\nb\na\n"})
    for name in "train", "val":
        ef.load_dataset(tmp_path / "d", split=name).save(tmp_path / f"coco/{name}.json")
    (tmp_path / "coco" / LEDGER).unlink()
    return tmp_path


@pytest.mark.parametrize(
    "line",
    [
        "export d/valid -o d --to yolo",
        "export d/valid/labels -o d --to yolo",
        "split d/train -o d",
        "resample d/train/labels -o d",
        "export coco/val.json -o coco --to coco --split val",
        "resample coco/val.json -o coco",
        "preview d --split train -o d/train/images/0.jpg",
        "preview d/train -o d/valid/images/0.jpg",
        "preview coco/val.json -o d/valid/images/0.jpg",
        "preview voc/ImageSets/Main/val.txt -o voc/JPEGImages/0.png",
    ],
)
def test_not_even_force_overwrites_any_part_of_the_input(command, datasets, line):
    before = state(datasets)
    status, _, error = command(*line.split(), "--force")
    assert (status, "never overwritten" in error) == (2, True), error
    assert state(datasets) == before


def test_not_even_force_overwrites_the_lists_or_maps_of_segmentation_data(command, tmp_path):
    maps = {
        f"SegmentationClass/{n}.png": encoded(noise(40, 60)[..., 0] % 2, "PNG") for n in range(9)
    }
    photos = {f"JPEGImages/{n}.jpg": encoded(noise(40, 60, n)) for n in range(9)}
    lists = {"train.txt": "\n".join("012345"), "val.txt": "6\n7\n8"}
    write(tmp_path / "voc", maps | photos), write(tmp_path / "voc/ImageSets/Segmentation", lists)
    before = state(tmp_path)
    for line in (
        "split voc --split all -o voc/ImageSets/Segmentation",
        "resample voc --split val -o voc/ImageSets/Segmentation",
        "preview voc --split val -o voc/SegmentationClass/0.png",
    ):
        status, _, error = command(*line.split(), "--force")
        assert (status, "never overwritten" in error) == (2, True), error
    assert state(tmp_path) == before


def test_results_that_lie_in_the_datasets_folder_can_be_made_again(result, datasets):
    for _ in range(2):
        result("split", "d", "--split", "train", "-o", "d/parts", "--force")
        result("preview", "d", "--split", "train", "-o", "d/batch.png", "--size", 64, "--force")
        result("split", "labels.csv", "-o", ".", "--val", 0.4, "--force")
    assert len(ef.load_dataset("d", split="train")) == 30


@pytest.mark.parametrize(
    "source", ["d --split train", "d --split train --to yolo", "coco --split train", "labels.csv"]
)
def test_no_stale_part_stays(command, result, datasets, source):
    arguments = "split", *source.split(), "-o", "out", "--force"
    result(*arguments, "--test", 0.2)
    assert any("test" in str(path.relative_to(datasets)) for path in state(datasets / "out"))
    result(*arguments)
    assert not any("test" in str(path.relative_to(datasets)) for path in state(datasets / "out"))


@pytest.mark.parametrize("source", ["d --split train", "coco --split train", "labels.csv"])
def test_a_part_that_is_not_ours_and_would_leak_is_refused(command, result, datasets, source):
    arguments = "split", *source.split(), "-o", "out", "--force"
    result(*arguments, "--test", 0.2)
    (datasets / "out" / LEDGER).unlink()
    before = state(datasets)
    status, _, error = command(*arguments)
    assert (status, "has items that the new parts have too" in error) == (2, True), error
    assert state(datasets) == before


def test_parts_that_share_nothing_may_be_written_one_by_one(result, datasets):
    for name in "train", "val":
        result("export", "d", "--split", name, "-o", "out", "--to", "coco")
    assert len(ef.load_dataset("out", split="all", strict=True)) == 34


KILLED = """
import os, signal, sys
import evenfeed as ef
from evenfeed.formats.yolo import writer

writer._write_labels = lambda *_: os.kill(os.getpid(), signal.SIGTERM)
ef.load_dataset(sys.argv[1], split="train").save(sys.argv[2], copy_images=True)
"""


def test_the_next_run_removes_what_a_killed_one_left_but_not_a_live_ones(tmp_path):
    root, out = exports.yolo_project(tmp_path / "in"), tmp_path / "out"
    done = subprocess.run([sys.executable, "-c", KILLED, root, out / "data.yaml"])
    assert (done.returncode, len(state(out)) >= 30) == (-signal.SIGTERM, True)
    with staging(out) as live:
        live.replace("live.txt").write_text("kept")
        BOXES.subset([0]).save(out / "a.json")
    assert sorted(os.listdir(out)) == [LEDGER, "a.json", "a_images", "live.txt"]


def random_dataset(rng, root, photos):
    """A source with copies of photos within and across its splits. Gives its PATH and format."""
    kind, files = rng.choice(["yolo", "voc", "folder", "csv"]), {}
    table = ["filename,xmin,ymin,xmax,ymax,label"]
    for n in range(rng.randint(10, 16)):
        split, label, image = ("train", "val")[n % 3 == 2], n % 2, rng.choice(photos)
        if kind == "yolo":
            files |= {f"images/{split}/{n}.jpg": image}
            files |= {f"labels/{split}/{n}.txt": f"{label} .5 .5 .4 .4"}
            files["data.yaml"] = "train: images/train\nval: images/val\nnames: [a, b]"
        elif kind == "voc":
            text = exports.voc_file(exports.voc_object("ab"[label]), name=f"{n}.jpg")
            files |= {f"{split}/{n}.jpg": image, f"{split}/{n}.xml": text}
        elif kind == "folder":
            files[f"{split}/{('cat', 'dog')[label]}/{n}.jpg"] = image
        else:
            table.append(f"{n}.jpg,1,2,30,20,{'ab'[label]}")
            files |= {f"{n}.jpg": image, "boxes.csv": "\n".join(table)}
    return write(root, files) / ("boxes.csv" if kind == "csv" else ""), kind


def photos_by_part(files):
    """Of the parts that a command names, and of any others that lie beside them."""
    folder, is_yolo = Path(files[0]).parent, files[-1].endswith(".yaml")
    for role in "train", "val", "test":
        try:
            if is_yolo:
                paths = ef.load_dataset(folder / "data.yaml", split=role).paths
            else:
                paths = ef.load_dataset(folder / f"{role}.json", format="coco").paths
        except ef.DataError:
            continue
        yield {hashlib.sha256(Path(path).read_bytes()).digest() for path in paths}


@pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
@pytest.mark.parametrize("seed", range(25))
def test_no_writer_touches_a_users_file_or_lets_parts_share_a_photo(command, tmp_path, seed):
    rng, photos = random.Random(seed), [encoded(noise(40, 60, n)) for n in range(12)]
    formats = dict(random_dataset(rng, tmp_path / name, photos) for name in "ab")
    paths = list(formats)
    users, succeeded = state(tmp_path), 0
    for step in range(8):
        folder = tmp_path / rng.choice(["out"] * 4 + ["a", "a/parts", "b/train", "."])
        path, to = rng.choice(paths), rng.choice(["yolo", "coco"])
        verb, is_forced = rng.choice(["split", "split", "export", "save"]), rng.random() < 0.7
        if verb == "save":
            data = ef.load_dataset(path, split="all", format=formats[path])
            parts = ef.split(data, {"train": 0.7, "val": 0.3}) if to == "yolo" else None
            with contextlib.suppress(ValueError):
                data.save(folder / ("data.yaml" if parts else "all.json"), parts=parts)
        else:
            line = [verb, path, "--split", "all", "--seed", step, *rng.choice([[], ["--to", to]])]
            line += rng.choice([[], ["--test", 0.2]])
            if verb == "export":
                line = [verb, *paths, "--to", to, *rng.choice([[], ["--copy"]])]
            # --force may replace a file of the user's that is named and is no part of the input.
            named = [folder / name for name in ("data.yaml", "train.json", "val.json", "test.json")]
            named += [folder / f"{name}.txt" for name in ("train", "val", "test")]
            is_input = (path.parent if path.suffix else path) == folder or verb == "export"
            is_forced &= users.keys().isdisjoint(named) or (is_input and folder.name == "a")
            status, out, error = command(*line, "-o", folder, "--json", *["--force"] * is_forced)
            assert status in (0, 2), error
            if status == 0:
                succeeded += 1
                parts = list(photos_by_part(json.loads(out)["files"]))
                total, distinct = sum(map(len, parts)), len(set().union(*parts))
                assert total == distinct > 0
        now = state(tmp_path)
        assert users.items() <= now.items()
        ours = sorted(p for p in now.keys() - users.keys() if not p.is_symlink())
        if ours and rng.random() < 0.4:
            # An edit makes a file the user's, and so does putting one among ours.
            file = rng.choice([each for each in ours if each.suffix != ".jpg"] or ours)
            file = rng.choice([file, file.with_name(f"notes{step}.md")])
            file.write_bytes(now.get(file, b"") + b"\n")
            users[file] = file.read_bytes()
    assert succeeded


@pytest.mark.parametrize(
    "line",
    [
        "split pets --split train -o pets",
        "split pets/train -o pets",
        "resample pets --split train -o pets/train",
        "export pets/test -o pets --to coco",
        "export pets -o pets --to yolo",
    ],
)
def test_new_parts_never_take_the_place_of_the_inputs_own_splits(command, tmp_path, line):
    names = [
        f"{split}/{kind}/{n}.png" for split in ("train", "test") for kind in "ab" for n in "012"
    ]
    write(tmp_path / "pets", {name: encoded(noise(20, 20, n)) for n, name in enumerate(names)})
    before = state(tmp_path)
    status, _, error = command(*line.split(), "--force")
    assert (status, "holds the input's own splits" in error, state(tmp_path)) == (2, True, before)
    assert command(*line.split(), "-o", error.split()[-1].rstrip("."))[0] == 0
    data = ef.load_dataset("pets", split="train")
    assert (len(data), data.classes) == (6, ("a", "b"))


def test_copies_that_new_lists_name_are_not_deleted_with_their_yaml(result, tmp_path):
    exports.yolo_project(tmp_path / "in")
    result("export", "in", "--split", "train", "-o", "out", "--to", "yolo", "--copy")
    result("split", "out", "-o", "parts")
    result("split", "parts", "--split", "train", "-o", "out", "--force")
    assert all(map(os.path.isfile, ef.load_dataset("out", split="all", strict=True).paths))


def test_resampled_data_is_not_advised_to_be_split(command, tmp_path):
    BOXES.save(tmp_path / "one/data.yaml")
    out = " ".join(command("resample", "one", "-o", "again")[1].split())
    assert "Run evenfeed split on the input first, and resample its train." in out
    assert command("split", "one", "-o", "parts")[0] == 0
    assert command("resample", "parts", "--split", "train", "-o", "again", "--force")[0] == 0
    val = ef.load_dataset("again", split="val").paths
    assert len(val) == len(set(val) - set(ef.load_dataset("again", split="train").paths)) > 0


def test_text_ids_that_repeat_in_sorted_runs_can_be_saved(tmp_path):
    """NumPy's default sort ends the process on this order."""
    images = [
        {"id": f"n{n:04}", "file_name": "a.jpg", "width": 9, "height": 9} for n in range(3000)
    ]
    write(tmp_path, {"a.json": json.dumps({"images": images, "annotations": []}), "a.jpg": None})
    data = ef.load_dataset(tmp_path / "a.json")
    with pytest.warns(ef.EvenfeedWarning, match="share an id"):
        ef.concat([data, data]).save(tmp_path / "b.json")
    assert len(set(ef.load_dataset(tmp_path / "b.json").ids.tolist())) == 6000


def test_labels_whose_images_are_not_found_are_refused_until_those_are_named(command, tmp_path):
    BOXES.save(tmp_path / "in/data.yaml", copy_images=True)
    (tmp_path / "in/images/train").rename(tmp_path / "photos")
    (tmp_path / "in/labels/train").rename(tmp_path / "rows")
    status, _, error = command("split", "rows", "-o", "out")
    assert (status, "--images" in error, (tmp_path / "out").exists()) == (2, True, False)
    assert command("split", "rows", "--images", "photos", "-o", "out")[0] == 0
    assert all(map(os.path.isfile, ef.load_dataset("out", split="all").paths))
