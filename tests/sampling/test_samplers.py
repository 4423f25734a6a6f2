import copy
import itertools
import json
import pickle

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import every_strategy, refused_as_argument

STRATEGIES = every_strategy()
each_strategy = pytest.mark.parametrize("strategy", STRATEGIES.values(), ids=STRATEGIES)


def on_ranks(strategy, world_size, **options):
    return [
        ef.BatchSampler(strategy, 8 // world_size, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]


def joined_until(samplers, end):
    """Global batches, without the padding of a short one."""
    length = len(samplers[0]._schedule.strategy.plan(8))
    while samplers[0].epoch < end:
        for parts in zip(*samplers, strict=True):
            batch = [item for part in parts for item in part]
            yield (
                batch
                if len(batch) == 8 and samplers[0].state_dict()["step"]
                else batch[: length % 8 or 8]
            )


@each_strategy
def test_batches_are_the_plan_and_change_each_epoch_without_set_epoch(strategy):
    batches, flat = (
        ef.BatchSampler(strategy, 8, seed=3),
        ef.IndexSampler(strategy, batch_size=8, seed=3),
    )
    for epoch in range(3):
        plan = strategy.plan(8, seed=3, epoch=epoch).tolist()
        taken = list(batches)
        assert taken == [plan[start : start + 8] for start in range(0, len(plan), 8)]
        assert (list(flat), len(flat), len(batches)) == (plan, len(plan), len(taken))
        assert {type(item) for batch in taken for item in batch} == {int}
        assert batches.epoch == flat.epoch == epoch + 1


@each_strategy
@pytest.mark.parametrize(("before", "after"), [(1, 4), (4, 2)])
def test_a_resume_at_any_step_on_other_ranks_equals_the_uninterrupted_run(strategy, before, after):
    samplers = on_ranks(strategy, before)
    states, stream = [samplers[0].state_dict()], []
    for batch in joined_until(samplers, 4):
        stream.append(batch)
        states.append(json.loads(json.dumps(samplers[-1].state_dict())))
    assert stream == list(joined_until(on_ranks(strategy, 1), 4))
    for done, state in enumerate(states):
        resumed = on_ranks(strategy, after)
        for sampler in resumed:
            sampler.load_state_dict(state)
            sampler.set_epoch(sampler.epoch)
        assert list(joined_until(resumed, 4)) == stream[done:]


def test_many_batches_cross_the_chunks_in_which_they_are_made():
    strategy = ef.Shuffle(10_001)
    sampler = ef.IndexSampler(strategy, rank=1, world_size=2)
    head = list(itertools.islice(sampler, 4500))
    sampler.load_state_dict(sampler.state_dict())
    plan = strategy.plan(2).tolist()
    assert head + list(sampler) == [*plan[1::2], plan[0]]


def test_four_items_on_nine_ranks_wrap_round():
    taken = [list(ef.BatchSampler(ef.Sequential(4), 2, rank=r, world_size=9)) for r in range(9)]
    assert taken == [[[rank % 4]] for rank in range(9)]


def test_drop_last():
    assert list(ef.BatchSampler(ef.Sequential(5), 2, drop_last=True)) == [[0, 1], [2, 3]]
    with refused_as_argument("does not fill one global batch of 6"):
        list(ef.BatchSampler(ef.Sequential(5), 6, drop_last=True))


def test_an_iterator_that_is_dropped_or_only_peeked_at_changes_nothing():
    sampler, whole = (ef.BatchSampler(ef.Shuffle(40), 4) for _ in range(2))
    sampler.load_state_dict(sampler.state_dict() | {"step": 2})
    iter(sampler)
    next(iter(sampler))
    assert list(sampler) == list(whole)[2:]


def test_steps_done_gives_the_trainers_position_however_far_the_host_has_read():
    def place(done):
        state = sampler.state_dict(steps_done=done)
        return state["epoch"], state["step"]

    sampler = ef.BatchSampler(ef.Shuffle(20), 4)
    sampler.set_epoch(3)
    batches = iter(sampler)
    list(itertools.islice(batches, 4))
    assert [place(0), place(1)] == [(3, 0), (3, 1)]
    assert place(5) == (4, 0)
    with refused_as_argument("steps_done must be from 0 to 4, got 6"):
        place(6)
    next(batches)
    assert [place(2), place(5), place(0)] == [(3, 2), (4, 0), (4, 0)]

    sampler.load_state_dict(sampler.state_dict(steps_done=2))
    list(sampler)
    with refused_as_argument("from 2 to 5, got 1.*before a resume"):
        place(1)


def test_steps_done_may_count_the_batches_that_fill_a_hosts_last_round(monkeypatch):
    monkeypatch.setenv("WORLD_SIZE", "4")
    sampler = ef.BatchSampler(ef.Shuffle(20), 4, world_size=1)
    list(sampler)
    assert sampler.state_dict(steps_done=2 * 4) == sampler.state_dict()
    with refused_as_argument("steps_done must be from 0 to 5, got 9"):
        sampler.state_dict(steps_done=9)


def test_steps_done_needs_the_size_of_a_step():
    with refused_as_argument(r"IndexSampler\(strategy, batch_size="):
        ef.IndexSampler(ef.Shuffle(40)).state_dict(steps_done=5)


def test_a_user_may_go_back_from_a_loaded_position():
    sampler, fresh = (ef.BatchSampler(ef.Shuffle(40), 4) for _ in range(2))
    sampler.load_state_dict(sampler.state_dict() | {"epoch": 2, "step": 5})
    sampler.set_epoch(0)
    assert list(sampler) == list(fresh)


def test_a_batch_size_of_one_may_be_stated():
    assert len(ef.IndexSampler(ef.Capped(range(20)), batch_size=1, rank=0, world_size=4)) == 5


def test_a_state_passes_between_the_loader_and_both_samplers(small):
    strategy = ef.Balanced(small)
    loader = ef.Loader(small, ef.recipes.Detection(16), 4, strategy=strategy)
    list(loader.steps(8))
    batches, flat = ef.BatchSampler(strategy, 4), ef.IndexSampler(strategy, batch_size=4)
    batches.load_state_dict(loader.state_dict())
    flat.load_state_dict(batches.state_dict())
    loader.load_state_dict(flat.state_dict())
    rest = [batch["index"].tolist() for batch in loader]
    assert (list(batches), list(flat)) == (rest, np.concatenate(rest).tolist())
    assert len(rest) == 4


def test_no_strategy_takes_the_state_of_another():
    labels = list("aabbc")
    strategies = [
        *STRATEGIES.values(),
        *(ef.Balanced(each) for each in (labels, labels[::-1])),
        ef.Balanced(ef.Labels(labels, ignore="c")),
        ef.Balanced(labels, strength=0.5),
        ef.Balanced(labels, epoch_size=9),
        ef.Balanced(labels, per_class=2),
        *(ef.Balanced(labels, shares={name: 0.5}) for name in "ab"),
        *(ef.Weighted(weights) for weights in ([1, 2], [2, 1])),
        *(ef.Capped(labels, cap=cap) for cap in (1, 2)),
    ]
    for saving, loading in itertools.permutations(strategies, 2):
        with refused_as_argument("strategy is .* in the state and .* here"):
            ef.BatchSampler(loading, 2).load_state_dict(ef.BatchSampler(saving, 2).state_dict())


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_goes_on_alone(duplicate):
    sampler = ef.BatchSampler(STRATEGIES["balanced"], 8)
    list(sampler)
    other = duplicate(sampler)
    assert (list(other), other.epoch, sampler.epoch) == (list(copy.deepcopy(sampler)), 2, 1)


@pytest.mark.parametrize("make", [ef.Capped, ef.Balanced, ef.RepeatFactor, ef.Shuffle])
def test_keys_stand_in_for_indices(make):
    labels = ef.Labels({"x": ["007", "10"], "y": ["9", "b"]})
    indices = list(ef.BatchSampler(make(labels), 2))
    names = list(ef.BatchSampler(make(labels), 2, keys=True))
    assert names == [[["007", "10", "9", "b"][item] for item in batch] for batch in indices]


def test_with_several_processes_world_size_must_be_chosen(monkeypatch):
    early = ef.BatchSampler(ef.Sequential(8), 2)
    monkeypatch.setenv("WORLD_SIZE", "2")
    both_settings = 'has 2 processes.*world_size="auto".*world_size=1'
    for use in (lambda: ef.IndexSampler(ef.Sequential(8)), lambda: len(early), lambda: list(early)):
        with refused_as_argument(both_settings):
            use()
    monkeypatch.setenv("RANK", "1")
    taken = {
        size: list(ef.IndexSampler(ef.Sequential(4), world_size=size)) for size in ("auto", 2, 1)
    }
    assert taken == {"auto": [1, 3], 2: [1, 3], 1: [0, 1, 2, 3]}


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: iter(ef.Balanced([0, 1])), r"batch_sampler=ef.BatchSampler\(strategy, batch_size"),
        (lambda: len(ef.Shuffle(3)), "Shuffle is a strategy, not a sampler"),
        (lambda: ef.BatchSampler([0, 1], 2), "strategy must be a strategy"),
        (lambda: ef.BatchSampler(ef.Balanced([0, 1]), 2, keys=True), "have no keys"),
        (
            lambda: ef.BatchSampler(ef.Shuffle(3), 2, world_size="all"),
            'world_size, unless it is "auto", must be',
        ),
        (lambda: ef.IndexSampler(ef.Capped([0, 1])), "needs the host's batch size"),
        (lambda: ef.IndexSampler(ef.Balanced([0, 1], per_class=2)), "needs the host's batch size"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with refused_as_argument(message):
        mistake()
