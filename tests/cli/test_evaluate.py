import json
import re
import shlex

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from tests import exports
from tests.builders import encoded
from tests.docs.pages import PAGES
from tests.evaluation.detections import detections, evaluate, perfect, scenes

NAMES = (*exports.ODD_NAMES, "unused")
VAL = scenes(dict(zip(NAMES, [20, 20, 20, 20, 3, 0], strict=True)))


@pytest.fixture(autouse=True)
def files(tmp_path):
    contents = {
        "coco/val.json": VAL,
        "coco/train.json": scenes(dict(zip(NAMES, [5, 4, 3, 2, 1, 0], strict=True))),
        "folds/one.json": VAL,
        "folds/two.json": VAL,
        "[red].json": detections(VAL),
        "b.json": perfect(VAL),
        "outlines.json": [{"image_id": 0, "category_id": 1, "score": 1, "segmentation": []}],
        "stranger.json": [perfect(VAL)[0] | {"image_id": "nobody"}],
    }
    texts = {name: json.dumps(content) for name, content in contents.items()}
    exports.write(tmp_path, texts | {"cut.json": "[{", "table.csv": "label\na\nb\n"})


@pytest.mark.parametrize("train", ["coco", "coco/train.json"])
def test_json_has_the_figures_of_the_function(result, train):
    found = result("evaluate", "coco", "--split", "val", "[red].json", "b.json", "--train", train)
    data, training = ef.load_dataset("coco/val.json"), ef.load_dataset("coco/train.json")
    assert [each["file"] for each in found["results"]] == ["[red].json", "b.json"]
    for each in found["results"]:
        scores = evaluate(each["file"], data, train=training)
        assert (each["ap"], each["ap50"], each["groups"]) == (scores.ap, scores.ap50, scores.groups)
        assert each["class_ap"] == [*scores.class_ap[:-1], None]
        assert each["class_ap50"] == [*scores.class_ap50[:-1], None]
    assert found["groups"]["rare"] == {"objects": 23, "too_few": True}
    common = {"group": "common", "train_objects": 5, "objects": 20, "too_few": False}
    assert found["classes"][0] == {"name": NAMES[0]} | common


def test_the_command_line_page_has_every_json_key(result):
    row = re.findall(r"^\| `evaluate` \| (.*)", PAGES["cli"].read_text(), re.MULTILINE)[0]
    keys = re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", row))
    assert keys == list(result("evaluate", "coco/val.json", "b.json"))


def test_files_stand_side_by_side_and_no_figure_is_cut(command):
    files = ["[red].json", *["b.json"] * 5]
    status, out, error = command("evaluate", "coco/val.json", *files, "--train", "coco", columns=40)
    assert status == 0
    assert "#1 is [red].json\n#2 is b.json" in out
    assert "\x1b" not in out
    assert all(name in out for name in NAMES if name.isprintable())
    [rare] = [line.split() for line in out.splitlines() if "classes)" in line and "rare" in line]
    assert (rare[4], rare[6:11], rare[12:]) == ("23", ["1.000"] * 5, ["1.000"] * 5 + ["*"])
    assert error.count("\n") == error.count("evenfeed: warning: Too few objects") == 1


def test_arms_are_compared_and_drawn(command, result, tmp_path):
    exports.write(tmp_path, {f"lr=1/{n}.json": json.dumps(detections(VAL, seed=n)) for n in (1, 2)})
    line = [
        "evaluate",
        "coco/val.json",
        "old=lr=1/*.json",
        "new=b.json",
        "new=./b.json",
        "--train",
        "coco",
    ]
    status, out, _ = command(*line, "-o", "gains.png")
    assert (status, Image.open(tmp_path / "gains.png").format) == (0, "PNG")
    assert re.search(r"^new +all +2 +1.000 .* better$", out, re.MULTILINE)
    arms = {"old": ["lr=1/1.json", "lr=1/2.json"], "new": ["b.json"] * 2}
    data, train = ef.load_dataset("coco/val.json"), ef.load_dataset("coco/train.json")
    old, new = result(*line)["arms"]
    assert (old["files"], old["all"]["difference"]) == (arms["old"], None)
    assert new["rare"] == ef.compare(arms, data, train=train).rows["new"]["rare"]._asdict()
    assert result("evaluate", "coco/val.json", "lr=1/1.json")["arms"] == []


def test_a_csv_of_classes_for_class_folders(result, tmp_path):
    files = {f"pets/{name}/{n}.jpg": None for name in ("cat", "dog") for n in range(2)}
    rows = "file,prediction\nx/dog/0.jpg,dog\nx/dog/1.jpg,cat\nx/cat/0.jpg,cat\nx/cat/1.jpg,cat"
    exports.write(tmp_path, files | {"r.csv": rows, "bare.csv": "prediction\na\na"})
    for path, file, recalls in ("pets", "r.csv", [1, 0.5]), ("table.csv", "bare.csv", [1, 0]):
        found = result("evaluate", path, file)
        assert (found["kind"], found["metric"]) == ("classes", "Recall")
        assert (found["results"][0]["class_scores"], found["results"][0]["ap"]) == (recalls, None)


def test_train_is_read_with_the_same_options_where_they_suit_it(result, tmp_path):
    files = {
        "val.csv": "name,site,kind\nx,a,cat\ny,b,dog\n",
        "more.csv": "name,site,kind\nu,a,cat\nv,a,cat\nw,b,dog\n",
        "r.csv": "name,prediction\nx,cat\ny,cat\n",
    }
    exports.write(tmp_path, files | {f"pets/{n}.jpg": None for n in ("cat/0", "dog/0", "dog/1")})
    for train, counts in ("more.csv", [2, 1]), ("pets", [1, 2]):
        found = result("evaluate", "val.csv", "r.csv", "--column", "kind", "--train", train)
        assert [each["train_objects"] for each in found["classes"]] == counts


def test_a_folder_of_maps(result, tmp_path):
    truth, found = (
        encoded(np.uint8(np.arange(2400) < n).reshape(40, 60), "PNG") for n in (600, 1200)
    )
    files = {"lanes/images/a.jpg": None, "lanes/masks/a.png": truth, "found/a.png": found}
    exports.write(tmp_path, files)
    [scores] = result("evaluate", "lanes", "found")["results"]
    assert (scores["class_scores"], scores["accuracy"]) == ([2 / 3, 1 / 2], 0.75)


MISTAKES = {
    "coco/val.json a=b.json b.json": "is in no arm",
    "coco/val.json a=b.json": "two arms",
    "coco/val.json a=b*.json b=b.json": "b.json is in both a and b",
    "coco/val.json a=b.json b=no*.json": "No file matches 'no*.json'",
    "coco/val.json b.json -o gains.png": "NAME=GLOB",
    "coco/val.json": "Missing argument",
    "coco b.json": "--split",
    "coco/val.json ''": "RESULTS is empty",
    "coco/val.json nowhere.json": "nowhere.json",
    "coco/val.json folds": "is a folder",
    "coco/val.json b.json cut.json": "cut.json is not valid JSON",
    "coco/val.json coco/val.json": "a file of annotations",
    "coco/val.json stranger.json": "unknown image",
    "coco/val.json b.json outlines.json": "with --kind masks.",
    "coco/val.json b.json --kind masks": "has a mask",
    "coco/val.json b.json --kind points": "boxes, masks",
    "coco/val.json b.json --train nowhere": "--train: ",
    "coco/val.json b.json --train folds": "training split's own file",
    "coco/val.json b.json --train table.csv": "same names",
    "table.csv b.json": "only labels",
}


@pytest.mark.parametrize("line", MISTAKES)
def test_a_mistake_prints_one_line(command, line):
    status, out, error = command("evaluate", *shlex.split(line), "--json")
    assert (status, out, error.count("\n")) == (2, "", 1)
    assert MISTAKES[line] in error
