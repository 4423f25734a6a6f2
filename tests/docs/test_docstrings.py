"""The examples in the public docstrings run, and print what they show."""

import doctest
import operator

import numpy as np
import pytest

import evenfeed as ef

MAIN_NAMES = [
    *("load_dataset", "demo_dataset", "Dataset", "Dataset.from_arrays", "concat"),
    *("Labels", "load_labels", "load_lengths", "forecast", "solve_weights"),
    *("Balanced", "RepeatFactor", "Weighted", "Capped", "Strategy"),
    *("Loader", "BatchSampler", "IndexSampler", "LengthSampler", "ops.yolo"),
    *("split", "KFold", "find_duplicates", "evaluate"),
    *("Reservoir", "BalancedReservoir", "BalancedStream"),
    *("points.per_instance", "points.balanced"),
    *("recipes.Yolo", "recipes.RTDetr", "recipes.Segmentation", "recipes.Classification"),
    *("recipes.RetinaNet", "recipes.MaskRCNN", "recipes.ShapeMask", "recipes.Detection"),
    *("recipes.Torchvision", "recipes.Detr"),
]


@pytest.mark.parametrize("name", MAIN_NAMES)
def test_the_example_holds(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = operator.attrgetter(name)(ef).__doc__
    example = doctest.DocTestParser().get_doctest(text, {"ef": ef, "np": np}, name, None, None)
    assert any(line.want for line in example.examples), "The docstring shows no result."
    report = []
    assert not doctest.DocTestRunner(verbose=False).run(example, out=report.append).failed, report
