"""`inspect` prints code for the user's kind of data, and that code runs."""

import numpy as np
import pytest

from tests import exports
from tests.annotations.painted import corners, region_maps
from tests.builders import encoded, noise

LABELS = [0] * 20 + [1] * 3 + [2]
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
    exports.write(root, {f"{'abc'[label]}/{n}.jpg": None for n, label in enumerate(LABELS)})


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
    advice, names = result("inspect", ".", *options)["recommendation"], {}
    assert recipe in advice["code"]
    assert all(op in advice["code"] for op in advice["ops"])
    exec(advice["code"], names)
    assert key in next(iter(names["loader"]))


def test_ops_are_advised_where_they_bring_the_rare_classes(result, command, tmp_path):
    dota(tmp_path)
    found = result("inspect", ".")
    usual, aimed, pasted, both = (each["rare"] for each in found["ops"])
    assert usual < min(aimed, pasted) <= max(aimed, pasted) < both
    assert "ef.ops.Aim()" in found["recommendation"]["ops"]
    assert "CopyPaste" in command("inspect", ".", "--html", "a.html")[1]
    assert "Aim() and CopyPaste(2)" in (tmp_path / "a.html").read_text()


def test_the_forecast_opens_no_image_of_a_yolo_set(result, tmp_path):
    yolo(tmp_path)
    for path in tmp_path.rglob("*.jpg"):
        path.write_bytes(b"no image")
    assert len(result("inspect", ".", "--split", "train")["ops"]) == 4


@pytest.mark.framework
@pytest.mark.parametrize("task", SHAPES)
@pytest.mark.filterwarnings("ignore:.*no usable flip_idx")
def test_the_code_for_a_yolo_set_trains_in_ultralytics(result, tmp_path, monkeypatch, task):
    """Whole runs are in test_detectors.py, so this one stops after a step."""
    ultralytics = pytest.importorskip("ultralytics")
    from tests.docs.assumed import untrained_yolo_class

    class StepError(Exception):
        pass

    def stop(host):
        raise StepError(host.args.task, type(host.train_loader).__name__, host.loss.isfinite())

    class Brief(untrained_yolo_class()):
        def train(self, **given):
            self.add_callback("on_train_batch_end", stop)
            return super().train(**given)

    yolo(tmp_path, task)
    code = result("inspect", ".", "--split", "train")["recommendation"]["code"]
    monkeypatch.setattr(ultralytics, "YOLO", Brief)
    with pytest.raises(StepError) as stopped:
        exec(code, {})
    assert stopped.value.args == (task, "Feed", True)
