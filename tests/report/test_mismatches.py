"""What `inspect` finds by looking past the split, and that its remedies work."""

import re

import pytest

import evenfeed as ef
from evenfeed.data.problems import Problem
from tests.exports import write


def kinds(found):
    return [problem["kind"] for problem in found["problems"]]


def tidied(output, path, split):
    """The printed changes, made to a split."""
    (line,) = re.findall(r"changes = (\{.*?\})", output, re.DOTALL)
    return ef.load_dataset(path, split=split).remap(eval(line))


@pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
@pytest.mark.parametrize("spelling", [str.title, "{}s".format])
@pytest.mark.parametrize("where", [["pets", "--split", "train"], ["pets/train"]])
def test_another_spelling_in_val_is_reported_and_merged(tmp_path, command, result, spelling, where):
    names = ["cat", "dog"]
    files = [f"train/{n}/a.jpg" for n in names] + [f"val/{spelling(n)}/b.jpg" for n in names]
    root = write(tmp_path / "pets", dict.fromkeys(files))
    assert "split_classes" in kinds(result("inspect", *where))
    val = tidied(command("inspect", *where)[1], root, "val")
    assert (val.classes, val.objects.labels.tolist()) == (("cat", "dog"), [0, 1])


def test_only_a_class_that_no_split_uses_is_dropped(tmp_path, command):
    files = {"data.yaml": "train: images/train\nval: images/val\nnames: [a, b, c]"}
    for number, split in enumerate(["train", "val"]):
        rows = f"0 .5 .5 .2 .2\n{number} .4 .4 .2 .2"
        files |= {f"images/{split}/x.jpg": None, f"labels/{split}/x.txt": rows}
    root = write(tmp_path / "set", files)
    val = tidied(command("inspect", "set", "--split", "train")[1], root, "val")
    assert (val.classes, len(val.objects)) == (("a", "b"), 2)


@pytest.mark.parametrize(
    "paths",
    [
        "path: /content/pets\ntrain: images/train\nval: images/val",
        "train: C:/pets/images/train\nval: C:/pets/images/val",
    ],
)
def test_paths_of_another_machine_are_reported_with_the_right_ones(tmp_path, result, paths):
    files = {"data.yaml": f"{paths}\nnames: [a]"}
    for split in "train", "val":
        files |= {f"images/{split}/x.jpg": None, f"labels/{split}/x.txt": "0 .5 .5 .2 .2"}
    root = write(tmp_path / "set", files)
    found = result("inspect", "set", "--split", "train")
    assert kinds(found) == ["stale_path"]
    exec(found["recommendation"]["code"], scope := {})
    assert len(scope["data"]) == 1

    lines = re.findall(r"`(\w+: .+?)`", found["problems"][0]["message"])
    assert lines == ["train: images/train", "val: images/val"]
    write(root, {"data.yaml": "\n".join([*lines, "names: [a]"])})
    found = result("inspect", "set", "--split", "train")
    assert not found["problems"]
    assert "model.train(" in found["recommendation"]["code"]


def test_a_problem_keeps_no_secret_of_a_url():
    url = "https://me:secret@127.0.0.1/a.json?sig=secret"
    assert "secret" not in repr(Problem("empty_box", url, f"in {url}", f"see {url}"))
