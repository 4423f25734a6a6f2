import math
import os
import re

import pytest

import evenfeed as ef
from tests.builders import run_python, shapes_dataset
from tests.frameworks.conftest import LOCAL, torchrun

pytestmark = pytest.mark.framework


def run(example, *arguments):
    program = f"""
        import runpy, sys
        sys.path.insert(0, "examples")
        sys.argv[1:] = {list(map(str, arguments))}
        runpy.run_path("examples/{example}.py", run_name="__main__")
    """
    return run_python(program, env=os.environ | LOCAL)


def figures(done, name):
    assert done.returncode == 0, done.stderr
    return [float(figure) for figure in re.findall(rf"{name}:? (\S+)", done.stdout)]


@pytest.fixture(scope="module")
def own_data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("own")
    for seed, split in enumerate(["train", "val"]):
        (folder / split).mkdir()
        shapes_dataset(32, seed).save(folder / split / "annotations.json")
    assert len(ef.load_dataset(folder, split="val")) == 32
    return folder


def test_the_detector_learns():
    assert figures(run("retinanet", "--steps", 500), "AP50")[0] >= 0.5


def test_the_detector_under_torchrun_and_from_its_checkpoint(own_data, tmp_path):
    arguments = [str(own_data), "--steps", "50", "--checkpoint", str(tmp_path / "run.pt")]
    together = torchrun(2, "example", tmp_path, name="retinanet", arguments=arguments)
    alone = run("retinanet", *arguments)
    assert (figures(together, "step"), figures(alone, "step")) == ([50], [])
    assert figures(alone, "AP50") == pytest.approx(figures(together, "AP50"), abs=0.02)
    assert figures(alone, "AP50")[0] > 0.1


@pytest.mark.parametrize(
    ("example", "options"),
    [
        ("mask_rcnn", ["--steps", 3, "--size", 64]),
        ("detr", ["--steps", 3]),
        ("jax_step", ["--steps", 3]),
        ("keras_fit", ["--epochs", 3]),
    ],
)
def test_the_others_train(example, options):
    losses = figures(run(example, *options), "loss")
    assert len(losses) == 3
    assert all(map(math.isfinite, losses))
    assert losses[-1] < losses[0]


def test_lightning_goes_on_from_its_checkpoint(own_data, tmp_path):
    runs = [run("lightning_fit", own_data, "--folder", tmp_path, "--steps", n) for n in (10, 12)]
    assert [figures(done, "step") for done in runs] == [[*range(1, 11)], [11, 12]]
