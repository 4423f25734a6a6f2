"""No assignment to a sampler, a strategy or a Loader is ignored in silence."""

import inspect
import pickle

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import every_strategy, refused_as_argument


def test_every_argument_is_refused_as_an_attribute(small):
    strategy = ef.Shuffle(small)
    loader = ef.Loader(small, ef.recipes.Detection(16), 4)
    hosts = [ef.BatchSampler(strategy, 4), ef.IndexSampler(strategy), loader]
    for each in [*hosts, *every_strategy().values()]:
        for name in inspect.signature(type(each)).parameters:
            with pytest.raises(ef.EvenfeedError, match=f"{name} cannot be assigned") as caught:
                setattr(each, name, object())
            assert isinstance(caught.value, AttributeError)
    for each in hosts:
        for name in "epoch", "shares":
            with pytest.raises(AttributeError, match=f"Call set_{name}"):
                setattr(each, name, 1)


def test_an_attribute_that_misleads_nobody_is_kept(small):
    loader = ef.Loader(small, ef.recipes.Detection(16), 4)
    loader.dataset, loader.batch_size, loader.name = small, 4, "train"
    again = pickle.loads(pickle.dumps(loader))
    assert (len(again.dataset), again.batch_size, again.name) == (21, 4, "train")


def test_a_subclass_keeps_its_own_attributes():
    class Own(ef.BatchSampler):
        def __init__(self, seed):
            self.seed = seed
            super().__init__(ef.Shuffle(8), 4, seed=seed + 1)

    sampler = Own(1)
    sampler.seed = 5
    assert sampler.seed == 5
    with pytest.raises(AttributeError, match="strategy cannot be assigned on a Own"):
        sampler.strategy = ef.Sequential(8)


@pytest.mark.parametrize("shares", [np.array([0.5, 0.5]), np.array([]), [0.5, 0.5], 0])
def test_shares_that_name_no_classes_are_refused(shares):
    with refused_as_argument("shares must be a dict from class to share"):
        ef.Balanced([0, 1], shares=shares)


def test_a_subclass_of_a_strategy_may_use_the_names_of_our_arguments():
    class Own(ef.Weighted):
        def __init__(self):
            super().__init__([1, 1])
            self.weights = [2, 2]

    assert Own().weights == [2, 2]
