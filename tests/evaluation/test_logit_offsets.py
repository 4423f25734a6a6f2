"""A forecast's offsets follow what the model is fed, and its shares can be of length."""

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import refused_as_argument, shapes_dataset

Y = np.repeat([0, 1, 2], [900, 90, 10])


@pytest.mark.parametrize(
    "strategy",
    [
        ef.Shuffle(Y),
        ef.Balanced(Y),
        ef.Balanced(Y, strength=[0, 0.5]),
        ef.RepeatFactor(Y),
        ef.Weighted(Y + 1.0),
    ],
)
def test_offsets_are_the_log_shares_of_the_plan(strategy):
    fed = Y[strategy.plan(10, epoch=1)]
    offsets = ef.forecast(strategy, Y, batch_size=10, epoch=1).logit_offsets
    assert offsets.dtype == np.float32
    np.testing.assert_allclose(np.exp(offsets), np.bincount(fed) / len(fed), rtol=1e-6)


def test_a_class_that_is_not_fed_has_the_offset_of_the_rarest():
    offsets = ef.forecast(ef.Shuffle(Y), ef.Labels(Y, classes=range(4))).logit_offsets
    np.testing.assert_allclose(np.exp(offsets), [0.9, 0.09, 0.01, 0.01], rtol=1e-6)


def test_offsets_follow_the_objects_that_augmentation_leaves():
    data = shapes_dataset(32)
    recipe, strategy = (
        ef.recipes.Yolo(64, augment=[*ef.ops.yolo(), ef.ops.Aim()]),
        ef.Balanced(data),
    )
    with ef.Loader(data, recipe, 8, strategy=strategy, workers=0) as loader:
        fed = np.bincount(np.concatenate([batch["cls"].ravel() for batch in loader]).astype(int))
    offsets = ef.forecast(strategy, data, batch_size=8, recipe=recipe).logit_offsets
    np.testing.assert_allclose(np.exp(offsets), fed / fed.sum(), rtol=1e-6)


def test_offsets_of_pixels_include_the_background():
    data, recipe = shapes_dataset(64), ef.recipes.Segmentation(48)
    with ef.Loader(data, recipe, 8, workers=0) as loader:
        fed = sum(np.bincount(batch["label_map"].ravel(), minlength=256)[:4] for batch in loader)
    epoch = ef.forecast(ef.Shuffle(data), data, batch_size=8, recipe=recipe)
    np.testing.assert_allclose(np.exp(epoch.logit_offsets), fed / fed.sum(), rtol=0.1)
    assert (len(epoch.counts), epoch.share.sum()) == (3, pytest.approx(1))


def test_a_balance_of_hours_is_called_even():
    y, seconds = np.repeat([0, 1], 500), np.repeat([9.0, 1.0], 500)
    epoch = ef.forecast(ef.Balanced(y, lengths=seconds), y, batch_size=10, lengths=seconds)
    assert (epoch.natural_share.tolist(), epoch.share.tolist()) == ([0.9, 0.1], [0.5, 0.5])
    assert (epoch.imbalance, epoch.counts.tolist()) == (0, [100, 900])
    assert ef.forecast(ef.Shuffle(y), y, lengths=seconds).imbalance > 0.5
    with refused_as_argument("999 entries for 1,000 items"):
        ef.forecast(ef.Shuffle(y), y, lengths=seconds[1:])
    with refused_as_argument("not lengths"):
        ef.forecast(ef.Shuffle(y), y, lengths=seconds, recipe=ef.recipes.Yolo(64))
