"""What the next pass holds, after one that stopped early."""

import copy
from itertools import islice

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import refused_as_argument

COUNT = 60
STRATEGY = ef.Shuffle(COUNT)
DATA = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * COUNT, labels=[0] * COUNT)


def loader(**options):
    return ef.Loader(DATA, lambda sample, rng: {"id": sample.id}, 4, workers=0, **options)


def sampler(**options):
    return ef.BatchSampler(STRATEGY, 4, **options)


def by_length(**options):
    return ef.LengthSampler(STRATEGY, np.ones(COUNT), 4, **options)


each_source = pytest.mark.parametrize("make", [loader, sampler, by_length])


def taken(source, count=None):
    return [b["index"].tolist() if isinstance(b, dict) else b for b in islice(source, count)]


def epochs(make, count, **options):
    source = make(**options)
    return [taken(source) for _ in range(count)]


@each_source
@pytest.mark.parametrize("steps", [2, 5])
def test_each_pass_that_is_broken_off_has_the_next_epoch(make, steps):
    source = make()
    for epoch, whole in enumerate(epochs(make, 4)):
        assert taken(source, steps) == whole[:steps]
        assert (source.epoch, source.state_dict()["step"]) == (epoch, steps)


@each_source
def test_peeks_between_such_passes_change_nothing(make):
    source = make()
    for whole in epochs(make, 3):
        assert [taken(source, 1) for _ in range(4)] == [whole[:1]] * 4
        assert taken(source, 3) == whole[:3]


@each_source
def test_a_pass_whose_iterator_is_kept_is_left_behind_too(make):
    source, kept = make(), []
    for whole in epochs(make, 3):
        kept.append(iter(source))
        assert taken(kept[-1], 3) == whole[:3]
    assert (source.epoch, source.state_dict()["step"]) == (2, 3)


@each_source
def test_a_copy_moves_on_as_the_original_does(make):
    source = make()
    taken(source, 3)
    assert taken(copy.deepcopy(source)) == taken(source) == epochs(make, 2)[1]


@each_source
@pytest.mark.parametrize("named", [0, 1, 3])
def test_several_ranks_must_be_told_the_epoch(make, named):
    place = {"rank": 1, "world_size": 2}
    source, expected = make(**place), epochs(make, 4, **place)
    assert taken(source, 1) + taken(source, 3) == expected[0][:1] + expected[0][:3]
    for _ in range(2):
        with refused_as_argument(r"step 3 of epoch 0.*set_epoch\(1\) to move on"):
            next(iter(source))
    source.set_epoch(named)
    assert taken(source) == expected[named]


@each_source
def test_several_ranks_are_refused_while_the_old_iterator_is_kept(make):
    source = make(rank=0, world_size=2)
    kept = iter(source)
    taken(kept, 3)
    with refused_as_argument("Call set_epoch on all 2"):
        taken(source, 2)


@each_source
@pytest.mark.parametrize("world_size", [1, 2])
def test_a_peek_within_a_loop_leaves_the_loop_and_its_state_alone(make, world_size):
    place = {"rank": 0, "world_size": world_size}
    source, expected, seen = make(**place), epochs(make, 2, **place), []
    for batch in source:
        seen.append(batch)
        if len(seen) == 4:
            state = source.state_dict()
            next(iter(source))
            assert source.state_dict() == state
    assert [taken(seen), taken(source)] == expected


@each_source
def test_naming_the_epoch_within_a_pass_does_not_hold_the_next_one_back(make):
    source = make()
    for step, _ in enumerate(islice(source, 4)):
        if step == 1:
            source.set_epoch(0)
    assert taken(source) == epochs(make, 2)[1]


def test_shares_that_are_set_after_a_break_apply_to_the_next_pass():
    labels = np.arange(COUNT) % 3
    source = ef.BatchSampler(ef.Balanced(labels), 4)
    taken(source, 3)
    source.set_shares({2: 1})
    assert set(labels[np.ravel(taken(source))]) == {2}


def test_an_evaluation_that_is_cut_short_starts_again_on_any_ranks():
    recipe = ef.recipes.Detection(16, mode="eval")
    source = ef.Loader(DATA, recipe, 4, rank=0, world_size=2, workers=0)
    assert taken(source, 2) == taken(source, 2) == [[0, 1, 2, 3], [8, 9, 10, 11]]
