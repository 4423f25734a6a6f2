import json

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.cli import options
from evenfeed.report.advice import STRATEGIES
from tests import exports
from tests.builders import coco_file, load_with_problems, noise, run_python, write_coco

pytestmark = pytest.mark.filterwarnings("ignore:.*problems. lists them")


def kaldi(folder, sizes):
    lines = [f"u{c}-{n} speaker{c}\n" for c, size in enumerate(sizes) for n in range(size)]
    return exports.write(folder, {"utt2spk": "".join(sorted(lines))})


def test_the_figures_are_those_of_the_library_and_each_line_of_code_makes_them(result, tmp_path):
    found = result("inspect", exports.long_tail(tmp_path))
    data = load_with_problems(tmp_path, ["empty_box"])
    assert (found["format"], found["items"], found["objects"]) == ("coco", 40, 78)
    assert found["classes"][:2] == [
        {"name": "common", "objects": 72, "items": 38},
        {"name": "usual", "objects": 5, "items": 5},
    ]
    assert (found["ratio"], found["unused_classes"]) == (pytest.approx(72), ["unused"])
    assert [problem["kind"] for problem in found["problems"]] == ["empty_box"]
    assert len(found["strategies"]) == 5
    for each in found["strategies"]:
        forecast = ef.forecast(eval(each["code"], {"ef": ef, "data": data}), data, batch_size=16)
        for field in "imbalance", "ess", "max_repeats", "unseen", "share":
            assert np.array_equal(each[field], getattr(forecast, field))


def test_the_view_ends_with_advice_and_code_that_runs(command, tmp_path):
    folder = exports.long_tail(tmp_path / 'it\'s "mine"')
    status, out, error = command("inspect", folder.name)
    assert (status, error) == (0, "")
    words = " ".join(out.split())
    for expected in "1 unused class: unused", "empty_box (1) class common in 0.jpg":
        assert expected in words
    assert "effective sample size" in words.partition("Recommended")[2]
    tidying, feeding = (part for part in out.split("\n\n") if part.startswith("import evenfeed"))
    exec(tidying, names := {})
    assert names["data"].classes == ("common", "usual", "rare")
    assert out.endswith(feeding)
    exec(feeding, names := {})
    assert "in batches of 16" in out
    assert names["loader"].batch(0, 0)["image"].shape == (16, 640, 640, 3)


def test_many_classes_fit_80_columns_and_two_screens(command, tmp_path):
    exports.many_classes(tmp_path)
    lines = command("inspect", ".")[1].splitlines()
    assert max(map(len, lines)) <= 80
    assert len(lines) <= 50
    assert any("(1,189 more)" in line for line in lines)
    assert not any("…" in line for line in lines)


def test_a_narrow_terminal_loses_the_bars_and_no_figure(command, tmp_path):
    out = command("inspect", exports.long_tail(tmp_path), columns=50)[1]
    assert ["common", "72", "38", "92.3%"] in [line.split()[:4] for line in out.splitlines()]
    assert not set("█…") & set(out)


@pytest.mark.parametrize("arguments", [["inspect"], ["split", "-o", "[bold]"]])
def test_names_show_as_typed(command, tmp_path, arguments):
    exports.long_tail(tmp_path, (*exports.ODD_NAMES, "[/]"))
    status, out, error = command(*arguments, ".")
    assert status == 0
    assert "\x1b" not in out + error
    for name in exports.ODD_NAMES:
        assert name.replace("\x1b", "\\x1b") in out


@pytest.mark.parametrize(
    ("sizes", "advised"),
    [
        ([50], "shuffle"),
        ([50, 40, 20], "shuffle"),
        ([400, 100, 80], "square-root"),
        ([900, 90, 10], "square-root"),
    ],
)
def test_the_advice_follows_the_tail(result, tmp_path, sizes, advised):
    advice = result("inspect", kaldi(tmp_path, sizes))["recommendation"]
    assert advice["strategy"] == advised
    names = {}
    exec(advice["code"], names)
    assert len(next(iter(names["sampler"]))) == min(64, sum(sizes))
    assert ("offsets" in names) == (advised != "shuffle")
    if "offsets" in names:
        assert np.exp(names["offsets"]) == pytest.approx(
            np.sqrt(sizes) / np.sqrt(sizes).sum(), 0.03
        )


def test_classes_that_always_come_together_get_loss_weights(result, tmp_path):
    ef.Dataset.from_arrays([noise(8, 8)] * 30, labels=[list("aaaab")] * 30).save(
        tmp_path / "a.json"
    )
    advice, names = result("inspect", "a.json", "--epochs", "10")["recommendation"], {}
    exec(advice["code"], names)
    assert advice["strategy"] == "shuffle"
    assert names["loss_weights"] == pytest.approx([2 / 3, 4 / 3])


def test_an_epoch_that_misses_a_class_is_still_valid_json(result, tmp_path):
    lines = [f"{n}.jpg {' '.join(map(str, range(n * 9, n * 9 + 9)))}\n" for n in range(50)]
    exports.write(tmp_path, {"list.txt": "".join(lines) + "50.jpg 0\n"})
    missing = [
        each for each in result("inspect", "list.txt")["strategies"] if each["missed_classes"]
    ]
    assert missing
    assert {(each["imbalance"], each["ratio"]) for each in missing} == {(None, None)}


def test_check_images_finds_what_only_decoding_shows(command, result, tmp_path):
    file = coco_file()
    file["annotations"][1]["segmentation"] = {"size": [40, 60], "counts": [5, 5]}
    path = write_coco(tmp_path, file)
    (tmp_path / "b.jpg").write_bytes((tmp_path / "b.jpg").read_bytes()[:700])
    (tmp_path / "c.jpg").unlink()
    assert result("inspect", path)["problems"] == []
    problems = result("inspect", path, "--check-images")["problems"]
    assert [(problem["kind"], problem["file"][-5:]) for problem in problems] == [
        ("unreadable_mask", "a.jpg"),
        ("unreadable_image", "b.jpg"),
        ("missing_image", "c.jpg"),
    ]
    assert [problem["image"] for problem in problems] == [problem["file"] for problem in problems]
    assert [bool(problem["class"]) for problem in problems] == [True, False, False]
    assert command("inspect", path, "--check-images", "--strict")[0] == 2


def test_progress_shows_on_a_terminal_and_stays_out_of_the_json(command, tmp_path, monkeypatch):
    monkeypatch.setenv("FORCE_COLOR", "1")
    monkeypatch.setenv("TERM", "xterm")
    _, out, error = command("inspect", exports.long_tail(tmp_path), "--check-images", "--json")
    assert "Decoding the images" in error
    assert json.loads(out)["images_checked"]


def test_the_options_of_both_loaders_are_passed_on(result, tmp_path):
    exports.write(tmp_path, {"t.csv": "file,kind,other\na.jpg,1,x\nb.jpg,-1,y\nc.jpg,2,y\n"})
    found = result("inspect", "t.csv", "--column", "kind", "--ignore", "-1")
    assert (found["objects"], found["background_items"]) == (2, 1)
    assert 'load_labels("t.csv", column="kind", ignore=-1)' in found["recommendation"]["code"]
    found = result("inspect", exports.long_tail(tmp_path / "d"), "--classes", "rare, common")
    assert [each["name"] for each in found["classes"]] == ["rare", "common"]
    kaldi(tmp_path / "k/data/train", [3, 2]), kaldi(tmp_path / "k/data/valid", [1, 1])
    assert result("inspect", "k", "--split", "val")["items"] == 2


def test_kaldi_folders_are_chosen_as_other_splits_are(command, result, tmp_path):
    for name, sizes in {"train_960": [3, 2], "test": [1, 1], ".backup": [4]}.items():
        kaldi(tmp_path / "k" / name, sizes)
    found = result("inspect", "k/", "--split", "train")
    assert (found["source"], found["items"]) == ("k/train_960", 5)
    assert "splits: 'test', 'train_960'." in command("inspect", "k")[2]
    assert "has no split 'val'" in command("inspect", "k", "--split", "val")[2]


def test_a_dataset_of_middling_size_does_not_wait_for_numba(tmp_path):
    done = run_python(f"""
        import atexit, sys
        from evenfeed.cli.main import main
        atexit.register(lambda: print("numba" in sys.modules))
        sys.argv[1:] = "inspect", {str(kaldi(tmp_path, [20_000, 3000, 100]))!r}
        main()
    """)
    assert done.stdout.splitlines()[-1] == "False", done.stderr


def test_every_strategy_and_recipe_has_its_name():
    assert tuple(STRATEGIES) == options.STRATEGIES
    assert set(options.RECIPES) == set(map(str.lower, ef.recipes.__all__))


@pytest.mark.parametrize(
    ("arguments", "format", "ratio"),
    [
        (["aquarium", "--split", "train"], "yolo", 1961 / 78),
        (["bccd/Annotations"], "voc", 4153 / 361),
        (["longtail/taco/annotations.json"], "coco", 667),
        (["longtail/lvis"], "coco", 87),
        (["longtail/coco_voc_lt/voc/voc_lt_train.txt"], "labels", 775 / 4),
        (["kaldi/commonvoice_zh_tw", "--split", "train"], "labels", 54),
    ],
)
def test_real_data(result, shared, arguments, format, ratio):
    found = result("inspect", shared / arguments[0], *arguments[1:], "--html", "report.html")
    assert (found["format"], found["ratio"]) == (format, pytest.approx(ratio))


def test_one_band_may_be_chosen(result, tmp_path):
    exports.long_tail(tmp_path)
    code = result("inspect", ".", "--bands", 0, "--epochs", 2000)["recommendation"]["code"]
    assert "bands=[0]" in code
