"""`inspect` prints code for the user's kind of data, and that code runs."""

import html
import json
import math
import re
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.report.advice import STRATEGIES
from tests import exports
from tests.annotations.painted import corners, region_maps
from tests.builders import encoded, noise

LABELS = [0] * 20 + [1] * 3 + [2]
FOR_CAPPED = [0] * 20 + [1] * 6 + [2] * 5
SHAPES = {
    "detect": "0.5 0.5 0.2 0.2",
    "segment": "0.2 0.2 0.8 0.2 0.5 0.8",
    "obb": "0.3 0.2 0.8 0.45 0.7 0.65 0.2 0.4",
    "pose": "0.5 0.5 0.6 0.6 0.5 0.6 2 0.6 0.4 2",
}


def yolo(root, task="detect"):
    """Every image also has the common class, so no strategy alone can make them even."""
    config = "train: images/train\nval: images/val\nnames: [a, b, c]\n"
    files = {"data.yaml": config + "kpt_shape: [2, 3]" * (task == "pose")}
    for split in "train", "val":
        for n, label in enumerate(LABELS):
            files[f"images/{split}/{n}.jpg"] = None
            files[f"labels/{split}/{n}.txt"] = "".join(f"{c} {SHAPES[task]}\n" for c in {0, label})
    exports.write(root, files)


def dota(root):
    image = encoded(np.zeros((1400, 1400), np.uint8), "PNG")
    for n, label in enumerate(LABELS):
        boxes = {"a": corners(100, 100, 40, 20, 0.3), "abc"[label]: corners(1300, 1300, 40, 20, 1)}
        rows = [f"{' '.join(map(str, box.ravel()))} {name} 0" for name, box in boxes.items()]
        exports.write(root, {f"labelTxt/{n}.txt": "\n".join(rows), f"images/{n}.png": image})


def label_maps(root):
    for n, classes in enumerate(region_maps(12)):
        files = {f"masks/{n}.png": encoded(classes.astype(np.uint8), "PNG")}
        exports.write(root, files | {f"images/{n}.jpg": encoded(noise(*classes.shape))})


def class_folders(root):
    exports.write(root, {f"{'abc'[label]}/{n}.jpg": None for n, label in enumerate(FOR_CAPPED)})


def strategies_in_page():
    """Each has the `program` that the page shows when it is chosen."""
    script = re.search(r'application/json">(.*?)</script>', Path("a.html").read_text())[1]
    return json.loads(script)["strategies"]


def run(code):
    exec(code, names := {})
    return names


@pytest.mark.parametrize(
    ("write", "options", "recipe", "key"),
    [
        (exports.long_tail, [], "Detection(", "boxes"),
        (dota, [], "oriented=True", "oriented_boxes"),
        (label_maps, [], "Segmentation(", "label_map"),
        (class_folders, [], "Classification(", "label"),
        # Ultralytics' trainer would not read this split.
        (yolo, ["--split", "val"], "Yolo(", "bboxes"),
        (lambda root: yolo(root, "segment"), ["--split", "val"], '"segment"', "masks"),
        (lambda root: yolo(root, "obb"), ["--split", "val"], '"obb"', "bboxes"),
        (lambda root: yolo(root, "pose"), ["--split", "val"], '"pose"', "keypoints"),
    ],
)
@pytest.mark.filterwarnings("ignore::evenfeed.EvenfeedWarning")
def test_the_code_makes_batches_of_the_right_kind(result, tmp_path, write, options, recipe, key):
    write(tmp_path)
    advice = result("inspect", ".", *options, "--html", "a.html")["recommendation"]
    strategies = strategies_in_page()
    assert advice["code"] in [each["program"] for each in strategies]
    assert len(strategies) == 5 + (write is class_folders)
    for each in strategies:
        assert all(part in each["program"] for part in (recipe, each["code"], *advice["ops"]))
        loader = run(each["program"])["loader"]
        assert len(loader) == math.ceil(each["epoch_size"] / 16)
        assert key in loader.batch(0, 0)


@pytest.mark.filterwarnings("ignore:Capped uses")
def test_each_strategys_code_for_labels_gives_the_epoch_that_was_forecast(result, tmp_path):
    labels = np.repeat([0, 1, 2], [300, 60, 24])
    exports.write(tmp_path, {"utt2spk": "".join(f"u{n:03} {c}\n" for n, c in enumerate(labels))})
    result("inspect", ".", "--html", "a.html")
    assert "in batches of 64" in Path("a.html").read_text()
    strategies = strategies_in_page()
    assert [each["name"] for each in strategies] == list(STRATEGIES)
    for each in strategies:
        batches = list(run(each["program"])["sampler"])
        items = np.concatenate(batches)
        assert (len(batches[0]), len(items)) == (64, each["epoch_size"])
        assert np.bincount(labels[items]) / len(items) == pytest.approx(each["share"], 1e-5)


def tidied(command, *arguments):
    """The advice, and the classes that its code leaves. The page and the terminal have one code."""
    out = command("inspect", *arguments, "--html", "a.html")[1]
    code = html.unescape(re.search(r'id="remap">(.*?)</code>', Path("a.html").read_text(), re.S)[1])
    assert code in out
    return " ".join(out.split()), run(code)["data"].classes


@pytest.mark.parametrize("unused", [['it\'s "odd"'], exports.ODD_NAMES, [*"defghijk"]])
def test_the_advice_drops_unused_classes(command, tmp_path, unused):
    classes = ["a", *unused, "b"]
    data = ef.Dataset.from_arrays([noise(8, 8)] * 2, labels=["a", "b"], classes=classes)
    data.save(tmp_path / "a.json")
    words, left = tidied(command, "a.json")
    assert "no example to learn it from" in words
    assert left == ("a", "b")


@pytest.mark.filterwarnings("ignore:.*problems. lists them")
def test_the_advice_merges_spellings_into_the_commonest(command, tmp_path):
    names = ["Dog", "dog", "dog", "dog.", "Cat", "Cat", "cat", "eel"]
    rows = "".join(f"a.jpg,{name},{n},1,20,20\n" for n, name in enumerate(names))
    exports.write(tmp_path, {"t.csv": f"filename,class,xmin,ymin,xmax,ymax\n{rows}", "a.jpg": None})
    words, left = tidied(command, "t.csv", "--format", "csv")
    assert "If two names mean one thing, merge them" in words
    assert left == ("Cat", "dog", "eel")


def test_the_advice_drops_stray_pixels_along_with_many_unused_classes(command, tmp_path):
    classes = np.zeros((40, 60), np.uint8)
    classes[20:], classes[5, 5] = 1, 2
    exports.write(tmp_path, {"images/a.jpg": None, "masks/a.png": encoded(classes, "PNG")})
    words, left = tidied(command, ".", "--classes", ",".join("abcdefghij"))
    assert "Only stray pixels: c." in words
    assert left == ("a", "b")


@pytest.mark.parametrize("numbers", [range(12), [2, 10, 30], range(0, 40, 3)])
@pytest.mark.filterwarnings("ignore:.*problems. lists them")
def test_the_advice_on_numbered_classes_runs(result, tmp_path, numbers):
    exports.write(tmp_path, {f"c{number}/a.jpg": None for number in numbers})
    (problem,) = result("inspect", ".")["problems"]
    code = problem["message"].partition("pass classes=")[2].removesuffix(".")
    assert eval(code, {"data": ef.load_dataset(".")}) == [f"c{number}" for number in numbers]


def test_ops_are_advised_where_they_bring_the_rare_classes(result, command, tmp_path):
    dota(tmp_path)
    found = result("inspect", ".")
    usual, aimed, pasted, both = (each["rare"] for each in found["ops"])
    assert usual < min(aimed, pasted) <= max(aimed, pasted) < both
    assert "ef.ops.Aim()" in found["recommendation"]["ops"]
    assert "CopyPaste" in command("inspect", ".", "--html", "a.html")[1]
    assert "Aim() and CopyPaste(2)" in (tmp_path / "a.html").read_text()


@pytest.mark.parametrize("task", ["detect", "segment"])
def test_only_objects_with_masks_are_advised_to_be_pasted(result, tmp_path, task):
    yolo(tmp_path, task)
    advice = result("inspect", ".", "--split", "train")["recommendation"]
    assert ("CopyPaste" in advice["code"]) == (task == "segment")
    assert ("leaves CopyPaste out" in advice["reason"]) == (task == "detect")


@pytest.mark.parametrize(
    ("rare", "epochs", "is_balanced"),
    [(6, None, True), (32, None, False), (32, 46, True), (32, 47, False), (6, 300, True)],
)
def test_a_detector_is_balanced_unless_its_run_shows_every_class_often(
    result, tmp_path, rare, epochs, is_balanced
):
    files = {"data.yaml": "train: images/train\nval: images/train\nnames: [a, b]"}
    for n in range(300):
        files[f"images/train/{n}.jpg"] = None
        files[f"labels/train/{n}.txt"] = f"{int(n < rare)} {SHAPES['detect']}"
    options = [] if epochs is None else ["--epochs", str(epochs)]
    found = result("inspect", exports.write(tmp_path, files), "--split", "train", *options)
    advice = found["recommendation"]
    assert (advice["strategy"] != "shuffle") == is_balanced
    assert f"epochs={epochs or 100}," in advice["code"]
    assert ("commonest classes to lose" in advice["reason"]) == is_balanced
    if not is_balanced:
        assert (advice["ops"], found["ops"]) == ([], [])
        assert f"learn it in {epochs or 100} epochs." in advice["reason"]
        assert advice["reason"].endswith(f"Balance with --epochs {1499 // rare} or fewer.")


def test_the_forecast_opens_no_image_of_a_yolo_set(result, tmp_path):
    yolo(tmp_path)
    for path in tmp_path.rglob("*.jpg"):
        path.write_bytes(b"no image")
    assert len(result("inspect", ".", "--split", "train")["ops"]) == 4


def first_step_in_ultralytics(code, monkeypatch):
    """Whole runs are in test_detectors.py, so this stops after a step, and says what it saw."""
    ultralytics = pytest.importorskip("ultralytics")
    from tests.docs.assumed import untrained_yolo_class

    class StepError(Exception):
        pass

    def stop(host):
        loader = type(host.train_loader).__name__
        raise StepError(host.args.task, loader, host.batch_size, host.loss.isfinite())

    class Brief(untrained_yolo_class()):
        def train(self, **given):
            self.add_callback("on_train_batch_end", stop)
            return super().train(**given)

    with monkeypatch.context() as patch:
        patch.setattr(ultralytics, "YOLO", Brief)
        with pytest.raises(StepError) as stopped:
            run(code)
    return stopped.value.args


@pytest.mark.framework
@pytest.mark.parametrize("task", SHAPES)
@pytest.mark.filterwarnings("ignore:.*no usable flip_idx")
def test_the_code_for_a_yolo_set_trains_in_ultralytics(result, tmp_path, monkeypatch, task):
    yolo(tmp_path, task)
    code = result("inspect", ".", "--split", "train")["recommendation"]["code"]
    assert first_step_in_ultralytics(code, monkeypatch) == (task, "Feed", 16, True)


@pytest.mark.framework
@pytest.mark.filterwarnings("ignore:Capped uses")
def test_each_strategys_code_trains_in_ultralytics(result, tmp_path, monkeypatch):
    files = {"data.yaml": "train: images/train\nval: images/train\nnames: [a, b, c]"}
    for n, label in enumerate(FOR_CAPPED):
        files[f"images/train/{n}.jpg"] = None
        files[f"labels/train/{n}.txt"] = f"{label} {SHAPES['detect']}"
    result("inspect", exports.write(tmp_path, files), "--split", "train", "--html", "a.html")
    strategies = strategies_in_page()
    assert [each["name"] for each in strategies] == list(STRATEGIES)
    for each in strategies:
        assert each["code"].replace("(data", "(labels") in each["program"]
        step = first_step_in_ultralytics(each["program"], monkeypatch)
        assert step == ("detect", "Feed", 16, True)


def test_one_quadrilateral_among_boxes_makes_no_oriented_task(result, tmp_path):
    yolo(tmp_path)
    exports.write(tmp_path, {"labels/train/0.txt": f"0 {SHAPES['obb']}"})
    code = result("inspect", ".", "--split", "train", "--epochs", 2000)["recommendation"]["code"]
    assert '"yolo11n.pt"' in code


def test_the_advice_for_tiles_counts_the_whole_run(result, tmp_path):
    """The rare class is in 16 images, and in 8 of the 100 that are cut to try the tiles."""
    labels = [["common", "rare" if n < 16 else "common"] for n in range(200)]
    boxes, sizes = [[[0, 0, 9, 9], [20, 0, 29, 9]]] * 200, [(600, 1000)] * 200
    files = [f"{n}.jpg" for n in range(200)]
    exports.write(tmp_path, dict.fromkeys(files, encoded(np.zeros((600, 1000), np.uint8))))
    paths = [tmp_path / file for file in files]
    ef.Dataset.from_arrays(paths, labels=labels, boxes=boxes, sizes=sizes).save(tmp_path / "a.json")
    assert "ef.Shuffle(data)" in result("inspect", "a.json")["tiles"]["code"]
    assert (
        "ef.Shuffle(data)" in result("inspect", "a.json", "--tile", 640)["recommendation"]["code"]
    )


@pytest.mark.parametrize("options", [[], ["--dtype", "float32"]])
def test_objects_in_six_bands_get_advice(result, tmp_path, options):
    (tmp_path / "images").mkdir()
    (tmp_path / "classes.txt").write_text("a\nb\nc\n")
    for n, label in enumerate(LABELS):
        np.save(tmp_path / f"images/{n}.npy", np.full((32, 32, 6), 9 * n, np.uint8))
        exports.write(tmp_path, {f"labels/{n}.txt": f"{label} {SHAPES['detect']}"})
    found = result("inspect", ".", "--bands", "all", *options)
    assert (found["recommendation"]["strategy"], len(found["ops"])) == ("square-root", 4)
    loader = run(found["recommendation"]["code"])["loader"]
    assert len(loader) == 2


def test_cracks_are_no_stray_pixels(result, tmp_path):
    classes = np.zeros((40, 60), np.uint8)
    classes[5, 5:15] = 1
    exports.write(tmp_path, {"images/a.jpg": None, "masks/a.png": encoded(classes, "PNG")})
    assert result("inspect", ".")["problems"] == []
