import numpy as np
import pytest

import evenfeed as ef
from tests.builders import refused_as_argument, shapes_dataset
from tests.evaluation.test_split import assert_is_stratified

TABLE = np.random.RandomState(0).rand(400, 12) < 0.6 / np.arange(1, 13)


def held_out(folds):
    return [test.tolist() for _, test in folds]


@pytest.mark.parametrize("n_splits", [2, 3, 5, 7])
def test_folds_are_the_parts_of_an_even_split(n_splits):
    folds = list(ef.KFold(n_splits, seed=4).split(TABLE, TABLE))
    fractions = {f"p{n}": 1 / n_splits for n in range(n_splits)}
    parts = ef.split(TABLE, fractions, seed=4)
    assert held_out(folds) == [part.tolist() for part in parts.values()]
    assert_is_stratified(TABLE, fractions, parts)
    for train, test in folds:
        assert train.tolist() == sorted(set(range(400)) - set(test))
    assert held_out(ef.KFold(n_splits, seed=5).split(TABLE, TABLE)) != held_out(folds)


def test_groups_stay_whole():
    groups = np.arange(400) // 4
    folds = list(ef.KFold(4).split(TABLE, TABLE, groups))
    assert [len(test) for _, test in folds] == [100] * 4
    for train, test in folds:
        assert not set(groups[train]) & set(groups[test])
        assert TABLE[test].any(axis=0).all()


def test_targets_mean_what_they_do_in_scikit_learn():
    folds, signs = ef.KFold(4), np.repeat([-1, 1], [8, 32])
    for y in signs, signs.tolist(), signs[:, None], signs.astype(float):
        assert [signs[test].tolist() for _, test in folds.split(signs, y)] == [
            [-1] * 2 + [1] * 8
        ] * 4
    rows = TABLE.astype(int).tolist()
    assert held_out(folds.split(TABLE, rows)) == held_out(folds.split(TABLE, TABLE))


def test_a_dataset_brings_its_own_labels():
    data = shapes_dataset(16)
    expected = held_out(ef.KFold(2).split(range(16), ef.Labels(data)))
    assert held_out(ef.KFold(2).split(data)) == expected


def test_classes_that_cannot_reach_every_fold_are_named():
    y = ["cat"] * 20 + ["lynx"] * 2
    with pytest.warns(ef.EvenfeedWarning, match="1 of 2 classes .* 'lynx'. .* lower n_splits"):
        folds = list(ef.KFold(4).split(y, y))
    assert sorted(int((test >= 20).sum()) for _, test in folds) == [0, 0, 1, 1]


def test_bad_arguments_are_named():
    y = [0, 1] * 5
    for message, call in {
        "n_splits must be at least 2": lambda: ef.KFold(1),
        "seed must be": lambda: ef.KFold(seed=None),
        "KFold needs y": lambda: ef.KFold().split(y),
        "X has 9 items, but y has 10": lambda: ef.KFold().split(np.zeros((9, 2)), y),
        "n_splits is 11, but there are only 10 items": lambda: ef.KFold(11).split(y, y),
        "5 parts need at least as many groups": lambda: ef.KFold().split(y, y, y),
        "groups has 3 entries": lambda: ef.KFold().split(y, y, [1, 2, 3]),
        r"labels\[0\] is -0.5": lambda: ef.KFold().split(y, np.linspace(-0.5, 1, 10)),
    }.items():
        with refused_as_argument(message):
            call()
