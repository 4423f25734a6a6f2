import json
import math
import os
import re
import runpy
from pathlib import Path
from unittest import mock

import pytest

from tests.builders import shapes_dataset
from tests.frameworks.conftest import torchrun

pytestmark = pytest.mark.framework

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture
def run(monkeypatch, capsys):
    """What an example prints. It runs here, since a new process spends longer on its imports."""
    torch = pytest.importorskip("torch")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # on a busy machine, torch's threads mostly wait for one another
    monkeypatch.syspath_prepend(EXAMPLES)

    def run(example, *arguments):
        monkeypatch.setattr("sys.argv", [example, *map(str, arguments)])
        with mock.patch.dict(os.environ):
            runpy.run_path(str(EXAMPLES / f"{example}.py"), run_name="__main__")
        return capsys.readouterr().out

    yield run
    torch.set_num_threads(threads)


def figures(output, name):
    return [float(figure) for figure in re.findall(rf"{name}:? (\S+)", output)]


@pytest.fixture(scope="module")
def own_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for seed, split in enumerate(["train", "val"]):
        (folder / split).mkdir()
        shapes_dataset(32, seed).save(folder / split / "annotations.json")
    return folder


def test_the_detector_learns(run):
    assert figures(run("retinanet", "--steps", 500), "AP50")[0] >= 0.5


def test_the_segmenter_learns(run, own_data):
    output = run("segmenter", own_data, "--size", 64, "--steps", 50)
    first, *_, last = figures(output, "loss")
    assert last < first / 2
    assert figures(output, "mean IoU")[0] > 0.9


def test_the_detector_under_torchrun_and_from_its_checkpoint(run, own_data, tmp_path):
    arguments = [str(own_data), "--steps", "50", "--checkpoint", str(tmp_path / "run.pt")]
    job = torchrun(2, "example", tmp_path, name="retinanet", arguments=arguments)
    assert job.returncode == 0, job.stderr
    together, alone = job.stdout, run("retinanet", *arguments)
    assert (figures(together, "step"), figures(alone, "step")) == ([50], [])
    assert figures(alone, "AP50") == pytest.approx(figures(together, "AP50"), abs=0.002)
    assert figures(alone, "AP50")[0] > 0.1


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ("mask_rcnn", ["--size", 64, "--steps", 3]),
        ("detr", ["--steps", 3]),
        ("jax_step", ["--steps", 3]),
        ("keras_fit", ["--epochs", 3]),
    ],
)
def test_the_others_train(run, own_data, example, options):
    losses = figures(run(example, *options), "loss")
    assert len(losses) == 3
    assert all(map(math.isfinite, losses))
    assert losses[-1] < losses[0]
    (loss,) = figures(run(example, own_data, *options[:-1], 1), "loss")
    assert 0 < loss != losses[0]


@pytest.mark.parametrize("example", ["yolo", "rtdetr"])
def test_todays_detectors_train_and_write_coco_results(run, own_data, tmp_path, example):
    file = tmp_path / "results.json"
    output = run(example, own_data, "--size", 96, "--steps", 4, "--results", file)
    assert len(figures(output, "loss")) == 4
    assert all(map(math.isfinite, figures(output, "loss")))
    results = json.loads(file.read_text())
    assert {result["image_id"] for result in results} == set(range(32))
    assert f"from {len(results):,} results" in output


def test_lightning_goes_on_from_its_checkpoint(run, own_data, tmp_path):
    runs = [run("lightning_fit", own_data, "--folder", tmp_path, "--steps", n) for n in (10, 12)]
    assert [figures(output, "step") for output in runs] == [[*range(1, 11)], [11, 12]]
