import json
import re
import shlex

import pytest

import evenfeed as ef
from tests import exports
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
    row = re.findall(r"^\| `evaluate` \| (.*)", PAGES["cli"].read_text(), re.MULTILINE)[-1]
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


MISTAKES = {
    "coco/val.json": "Missing argument",
    "coco b.json": "--split",
    "coco/val.json ''": "RESULTS is empty",
    "coco/val.json nowhere.json": "nowhere.json",
    "coco/val.json folds": "is a folder",
    "coco/val.json b.json cut.json": "cut.json is not valid JSON",
    "coco/val.json coco/val.json": "a file of annotations",
    "coco/val.json stranger.json": "unknown image",
    "coco/val.json outlines.json": "with --kind masks.",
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
