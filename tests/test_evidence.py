"""The rules of the benchmark that trains for hours, checked without training."""

import copy
import json

import numpy as np
import pytest

import evenfeed as ef
from benchmarks.evidence import arms, datasets, studies, tables
from evenfeed.evaluation.scoring.comparison import Comparison
from tests.builders import labelled

Y = np.repeat([0, 1, 2], [90, 20, 10])


def test_recut_epochs_follow_the_strategy_and_are_as_long_as_the_data():
    strategy = ef.RepeatFactor(Y)
    recut = [arms.Recut(strategy, len(Y)).plan(8, seed=1, epoch=n) for n in range(7)]
    whole = np.concatenate([strategy.plan(8, seed=1, epoch=n) for n in range(7)])
    assert {len(plan) for plan in recut} == {len(Y)}
    assert np.concatenate(recut).tolist() == whole[: 7 * len(Y)].tolist()


def test_late_balancing_shuffles_until_its_last_fifth():
    strategy = arms.DETECTOR_TRIAL["late"].strategy(Y, 10)
    unseen = [ef.forecast(strategy, Y, epoch=epoch).unseen for epoch in (0, 7, 8, 10)]
    assert np.sign(unseen).tolist() == [0, 0, 1, 1]


def test_the_tails_are_those_of_the_protocol(shared):
    folders = {"aquarium": shared / "aquarium"}
    tail, crops = (ef.Labels(cut(folders)[0]) for cut in (datasets.aquarium_tail, datasets.crops))
    assert (len(tail), sorted(tail.item_counts)[:3]) == (293, [6, 6, 6])
    assert sorted(crops.item_counts) == [10, 22, 46, 100, 215, 385, 1000]
    train, held = datasets.aquarium_tail_trial(folders)
    assert not set(train.paths) & set(held.paths)
    assert set(held.paths) < set(datasets.aquarium(folders)[0].paths)


def test_kept_scores_are_compared_as_the_predictions_would_be():
    data, rng = labelled([[str(label)] for label in Y]), np.random.default_rng(0)
    study = studies.STUDIES["crops"]._replace(data=lambda _: (data, data))
    run = studies.Run(study, "balanced", 0, {}, check=False)
    found = {
        arm: [np.where(rng.random(len(Y)) < skill, Y, 0) for _ in range(3)]
        for arm, skill in {"a": 0.5, "b": 0.8}.items()
    }
    kept = json.loads(json.dumps({arm: [*map(run._figures, own)] for arm, own in found.items()}))
    rows = Comparison(kept, tables.KeptScorer(data, data, "classes", None)).rows["b"]
    for third, row in ef.compare(found, data, train=data).rows["b"].items():
        assert rows[third] == pytest.approx(row, abs=1e-4)


@pytest.mark.framework
@pytest.mark.parametrize("size", [(8, 12), (4, 4), (6, 8)])
def test_the_faster_convolution_equals_torchs_with_its_gradients(size):
    torch = pytest.importorskip("torch")
    from benchmarks.evidence.convolution import hastened

    torch.manual_seed(0)
    plain = torch.nn.Sequential(
        torch.nn.Conv2d(5, 7, 3, padding=1, bias=False), torch.nn.SiLU(True)
    )
    fast, images = hastened(copy.deepcopy(plain)), torch.randn(3, 5, *size, requires_grad=True)
    assert type(fast[0]) is not torch.nn.Conv2d
    pull, results = torch.randn(3, 7, *size), []
    for model in plain, fast:
        output = model(images)
        results.append((output, *torch.autograd.grad(output, (images, model[0].weight), pull)))
    for theirs, ours in zip(*results, strict=True):
        assert (ours - theirs).abs().max() < 2e-5 * theirs.abs().max()
