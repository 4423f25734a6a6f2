"""A user's strategy keeps every guarantee, or is refused."""

import dataclasses
import json
import pickle
from itertools import islice

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import by_sizes, refused_as_argument

LABELS = by_sizes([15, 4, 2])
LENGTHS = 1 + np.arange(len(LABELS)) % 5


class Curriculum(ef.Strategy):
    def __init__(self, n, pace=3):
        super().__init__(n)
        self.n, self.pace = n, pace

    def plan(self, batch_size, *, seed=0, epoch=0):
        rng = np.random.default_rng([seed, epoch])
        return rng.integers(min(10 + self.pace * epoch, 21), size=30).tolist()


class FirstHalf(ef.Balanced):
    def __init__(self, labels, strength=1):
        super().__init__(labels, strength=strength)
        self.strength = strength

    def plan(self, batch_size, *, seed=0, epoch=0):
        whole = super().plan(batch_size, seed=seed, epoch=epoch)
        return whole[: len(whole) // 2]


class Twice:
    def plan(self, batch_size, **options):
        return np.tile(super().plan(batch_size, **options), 2)


class ShuffledTwice(Twice, ef.Shuffle):
    pass


@dataclasses.dataclass(frozen=True)
class Backwards(ef.Strategy):
    n: int

    def __post_init__(self):
        super().__init__(self.n)

    def plan(self, batch_size, *, seed=0, epoch=0):
        return range(self.n)[::-1]


OWN = [Curriculum(21), FirstHalf(LABELS), ShuffledTwice(21), Backwards(21)]


def of(function):
    class Own(ef.Strategy):
        def plan(self, batch_size, *, seed=0, epoch=0):
            return function(epoch)

    return Own(21)


def flat(batches):
    return [item for batch in batches for item in batch]


def numbers(sample, rng):
    return {"item": sample.id}


@pytest.mark.parametrize("strategy", OWN, ids=lambda each: type(each).__name__)
def test_every_consumer_follows_the_plan(strategy, small):
    ranks = [
        ef.Loader(small, numbers, 2, strategy=strategy, seed=3, rank=rank, world_size=2)
        for rank in (0, 1)
    ]
    batches = ef.BatchSampler(pickle.loads(pickle.dumps(strategy)), 4, seed=3)
    indices = ef.IndexSampler(strategy, batch_size=4, seed=3)
    by_length = ef.LengthSampler(strategy, LENGTHS, 12, seed=3)
    for epoch in range(3):
        plan = strategy.plan(4, seed=3, epoch=epoch)
        assert plan.dtype == np.int64
        assert len(indices) == len(plan)
        rows = [b["index"][b["valid"]] for pair in zip(*ranks, strict=True) for b in pair]
        assert flat(rows) == flat(batches) == list(indices) == plan.tolist()
        assert sorted(flat(by_length)) == sorted(strategy.plan(1, seed=3, epoch=epoch))
        forecast = ef.forecast(strategy, LABELS, batch_size=4, seed=3, epoch=epoch)
        assert forecast.counts.tolist() == np.bincount(LABELS[plan], minlength=3).tolist()


def test_an_override_sets_the_length_of_the_epoch():
    assert flat(ef.BatchSampler(OWN[1], 4)) == ef.Balanced(LABELS).plan(4)[:12].tolist()
    assert list(ef.IndexSampler(OWN[2])) == ef.Shuffle(21).plan(1).tolist() * 2


@pytest.mark.parametrize("strategy", OWN, ids=lambda each: type(each).__name__)
@pytest.mark.parametrize("steps", [0, 2])
@pytest.mark.parametrize("by_length", [False, True])
def test_a_run_resumes_at_the_same_item(strategy, steps, by_length):
    first, second = (
        ef.LengthSampler(each, LENGTHS, 5) if by_length else ef.BatchSampler(each, 4)
        for each in (strategy, pickle.loads(pickle.dumps(strategy)))
    )
    list(first)
    running = iter(first)
    list(islice(running, steps))
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    assert [list(second), list(second)] == [list(running), list(first)]


def test_a_run_resumes_with_another_batch_size():
    first, second = ef.BatchSampler(Curriculum(21), 4), ef.BatchSampler(Curriculum(21), 6)
    list(islice(first, 3))
    second.load_state_dict(first.state_dict(), rescale=True)
    assert flat(second) == Curriculum(21).plan(6)[12:].tolist()


def test_new_shares_reach_an_override_and_its_state():
    first, second = (ef.BatchSampler(FirstHalf(LABELS), 4) for _ in range(2))
    first.set_shares({2: 1})
    running = iter(first)
    assert set(LABELS[flat(islice(running, 2))]) == {2}
    second.load_state_dict(first.state_dict())
    assert list(second) == list(running)


@pytest.mark.parametrize(
    ("saved", "other"),
    [
        (Curriculum(21), Curriculum(21, pace=4)),
        (Curriculum(21), Backwards(21)),
        (FirstHalf(LABELS), ef.Balanced(LABELS)),
        (ef.Balanced(LABELS), FirstHalf(LABELS)),
    ],
)
def test_the_state_of_another_plan_is_refused(saved, other):
    first, second = ef.BatchSampler(saved, 4), ef.BatchSampler(other, 4)
    first.set_epoch(1)
    list(islice(first, 2))
    with refused_as_argument("another stream"):
        second.load_state_dict(first.state_dict())
    assert second.epoch == 0


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda epoch: range(8 + epoch), "length 9 in epoch 1, and 8 in epoch 0"),
        (lambda epoch: [0, 20 + epoch], "index 21, which is out of range"),
        (lambda epoch: [0, -epoch], "index -1, which is out of range"),
        (lambda epoch: np.random.permutation(21) if epoch else range(21), "two different plans"),  # noqa: NPY002
        *[
            (lambda epoch, wrong=wrong: wrong, "one flat list or array")
            for wrong in (None, [], [0.5], [True, False], [[0, 1], [2, 3]], [[0, 1], [2]], {1, 2})
        ],
    ],
)
def test_a_wrong_plan_is_refused_by_every_consumer(function, message, small):
    for use in (
        lambda own: [list(each) for each in [ef.BatchSampler(own, 4)] * 2],
        lambda own: [list(each) for each in [ef.LengthSampler(own, LENGTHS, 9)] * 2],
        lambda own: [list(each) for each in [ef.Loader(small, numbers, 4, strategy=own)] * 2],
        lambda own: ef.forecast(own, LABELS, epoch=1),
    ):
        with refused_as_argument(f"Own.plan.*{message}"):
            use(of(function))


def test_shuffling_an_array_in_place_is_refused():
    order = np.arange(21)
    with refused_as_argument("two different plans"):
        of(lambda epoch: np.random.default_rng(epoch).shuffle(order) or order).plan(4)


def test_a_parents_plan_may_vary_if_the_override_evens_it_out():
    class Evened(type(of(lambda epoch: range(2 + epoch)))):
        def plan(self, batch_size, *, seed=0, epoch=0):
            return np.resize(super().plan(batch_size, seed=seed, epoch=epoch), 4)

    assert Evened(21).plan(2, epoch=1).tolist() == [0, 1, 2, 0]


def test_labels_give_their_keys():
    labels = ef.Labels({"cat": ["a", "b"], "lynx": ["c"]})
    assert sorted(flat(ef.BatchSampler(ShuffledTwice(labels), 2, keys=True))) == [*"aabbcc"]


def test_a_forgotten_constructor_is_named():
    class Forgetful(Curriculum):
        def __init__(self):
            pass

    with refused_as_argument(r"Forgetful.__init__ must call super\(\).__init__"):
        ef.BatchSampler(Forgetful(), 4)
