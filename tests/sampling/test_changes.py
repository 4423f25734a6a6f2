"""Changing a run under way: new shares, and another batch size."""

import itertools
import json
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import by_sizes, every_strategy, refused_as_argument, run_python

LABELS = by_sizes([13, 7, 4])
LENGTHS = 1 + np.arange(len(LABELS)) % 5
STRATEGIES = every_strategy()
SAVED = json.loads(Path(__file__).with_name("states_v2.json").read_text())
SAMPLERS = {
    "batches": lambda: ef.BatchSampler(ef.Balanced(LABELS), 4, seed=2),
    "indices": lambda: ef.IndexSampler(ef.Balanced(LABELS, strength=[0, 0.5, 1]), batch_size=4),
    "lengths": lambda: ef.LengthSampler(ef.Balanced(LABELS, lengths=LENGTHS), LENGTHS, 12),
}
each_sampler = pytest.mark.parametrize("make", SAMPLERS.values(), ids=SAMPLERS)


def classes(batches):
    return set(LABELS[np.hstack(list(batches))].tolist())


def numbers_loader(**options):
    data = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * len(LABELS), labels=LABELS)
    strategy = ef.Balanced(LABELS)
    return ef.Loader(data, lambda s, rng: {"id": s.id}, 4, strategy=strategy, seed=2, **options)


@each_sampler
def test_shares_hold_from_the_first_epoch_without_a_delivered_batch(make):
    sampler, unchanged = make(), make()
    expected, batches = list(unchanged), iter(sampler)
    head = list(itertools.islice(batches, 4))
    sampler.set_shares({2: 1})
    assert head + list(batches) == expected
    assert classes(sampler) == {2}
    sampler.set_shares({0: 1})
    sampler.set_shares({1: 1})
    assert classes(sampler) == classes(sampler) == {1}
    sampler.set_epoch(0)
    assert list(sampler) == expected
    assert classes(sampler) == {2}


def test_shares_that_are_set_first_or_again_are_the_strategys_own():
    shares = {0: 1, 1: 2, 2: 4}
    strategy, own = ef.Balanced(LABELS), ef.BatchSampler(ef.Balanced(LABELS, shares=shares), 4)
    sampler = ef.BatchSampler(strategy, 4)
    for _ in range(4):
        sampler.set_shares(shares)
        assert list(sampler) == list(own)
    assert np.array_equal(strategy.plan(4, epoch=3), ef.Balanced(LABELS).plan(4, epoch=3))


@settings(max_examples=25)
@given(
    st.lists(st.none() | st.tuples(*[st.integers(0, 5)] * 3).filter(any), max_size=6),
    st.sampled_from([1, [0, 0.3, 0.6, 1]]),
)
def test_classes_carry_on_through_their_items(changes, strength):
    sampler, drawn = ef.BatchSampler(ef.Balanced(LABELS, strength=strength), 4), []
    for weights in [None, *changes]:
        if weights:
            sampler.set_shares(dict(enumerate(weights)))
        batches = list(sampler)
        drawn += itertools.chain(*batches)
        for batch in batches if weights else ():
            counts = np.bincount(LABELS[batch], minlength=3)
            assert (abs(counts - 4 * np.divide(weights, sum(weights))) < 1).all()
    for label, size in enumerate(np.bincount(LABELS)):
        own = [item for item in drawn if LABELS[item] == label]
        rounds = [own[at : at + size] for at in range(0, len(own), size)]
        assert all(len(set(each)) == len(each) for each in rounds)


def test_shares_of_some_classes_work_on_multi_label_data():
    labels = [["a"], ["a", "b"], ["b", "c"], ["c", "d"], [], ["a", "d"]]
    sampler = ef.BatchSampler(ef.Balanced(labels), 6)
    for shares, items in ({"b": 1}, {1, 2}), ({None: 1}, {4}), ({"a": 1, "c": 0}, {0, 1, 5}):
        list(sampler)
        sampler.set_shares(shares)
        assert set(itertools.chain(*sampler)) == items


@each_sampler
def test_a_state_keeps_the_shares_with_their_epochs(make):
    sampler, states, stream = make(), [], []
    for epoch in range(4):
        for count, batch in enumerate(sampler, 1):
            stream.append(batch)
            if count == 4 and epoch < 2:
                sampler.set_shares({epoch: 0.7})
            if count % 4 == 0 and (epoch, count) >= (1, 4):
                states.append((len(stream), json.loads(json.dumps(sampler.state_dict()))))
    for done, state in states:
        resumed = make()
        resumed.set_shares({2: 1})
        resumed.load_state_dict(state)
        assert resumed.state_dict() == state
        assert [batch for _ in range(4 - resumed.epoch) for batch in resumed] == stream[done:]


@pytest.mark.parametrize("name", SAVED)
def test_a_saved_state_of_version_2_continues_its_stream(name):
    state, sampler = SAVED[name]["state"], SAMPLERS.get(name, numbers_loader)()
    sampler.load_state_dict(state)
    assert sampler.state_dict() == state | {"version": 3}
    batches = [each["id"].tolist() if name == "loader" else each for each in [*sampler, *sampler]]
    assert batches == SAVED[name]["batches"]


def test_a_state_without_shares_undoes_later_ones():
    sampler, plain = SAMPLERS["batches"](), SAMPLERS["batches"]()
    state = sampler.state_dict()
    sampler.set_shares({2: 1})
    sampler.load_state_dict(state)
    assert (sampler.state_dict(), list(sampler)) == (state, list(plain))


@pytest.mark.parametrize("workers", [0, 2])
def test_a_loader_makes_again_what_it_had_made_ahead(workers):
    loader, sampler = numbers_loader(workers=workers, prefetch=4), SAMPLERS["batches"]()
    expected = list(sampler)
    sampler.set_shares({2: 1})
    expected += sampler
    for changed_at in 4, 6:
        loader.load_state_dict(SAMPLERS["batches"]().state_dict())
        found = []
        for batch in loader.steps(12):
            found.append(batch["id"].tolist())
            if len(found) == changed_at:
                loader.set_shares({2: 1})
        assert found == expected
    assert loader.batch(1, 0)["id"].tolist() == expected[6]
    assert loader.state_dict() | {"dataset": None} == sampler.state_dict()


def test_a_peek_on_one_rank_does_not_put_the_shares_off():
    peeking, other = numbers_loader(), numbers_loader()
    next(iter(peeking))
    for loader in peeking, other:
        loader.set_shares({2: 1})
        assert classes(batch["id"] for batch in loader) == {2}
    assert peeking.state_dict() == other.state_dict()


@pytest.mark.parametrize(
    ("shares", "message"),
    [
        ({0: 0.5, "cat": 0.5}, "names 'cat', which is not one of the classes"),
        ({0: float("nan")}, "must be a finite number"),
        ({0: 0.7, 1: 0.7}, "sum to 1.4"),
        (np.array([0.2, 0.3, 0.5]), "must be a dict"),
    ],
)
def test_shares_that_are_refused_change_nothing(shares, message):
    sampler = SAMPLERS["batches"]()
    sampler.set_shares({1: 0.5})
    state = sampler.state_dict()
    with refused_as_argument(message):
        sampler.set_shares(shares)
    for damaged in None, [{"epoch": 0}], [{"epoch": 0, "classes": ["cat"], "shares": [1]}]:
        with refused_as_argument("shares"):
            sampler.load_state_dict(state | {"epoch": 5, "shares": damaged})
    assert sampler.state_dict() == state


def test_only_balanced_has_shares():
    with refused_as_argument(r"set_shares needs the strategy ef.Balanced.*Shuffle\(4\)"):
        ef.BatchSampler(ef.Shuffle(4), 2).set_shares({0: 1})


def test_the_example_lowers_the_worst_loss():
    done = run_python("import runpy; runpy.run_path('examples/loss_shares.py')")
    equal, by_loss = (float(line.split()[-3]) for line in done.stdout.splitlines())
    assert by_loss < 0.9 * equal


@pytest.mark.parametrize("name", STRATEGIES)
@pytest.mark.parametrize(("before", "after"), [(8, 6), (4, 8), (6, 8)])
def test_rescale_loses_no_item_or_keeps_the_fraction(name, before, after):
    strategy = STRATEGIES[name]
    saving = ef.BatchSampler(strategy, 2, rank=0, world_size=before // 2)
    saving.set_epoch(1)
    old, new = (strategy.plan(size, epoch=1).tolist() for size in (before, after))
    for done, _ in enumerate(itertools.islice(saving, len(saving) - 1), 1):
        resumed = ef.BatchSampler(strategy, after)
        with refused_as_argument(f"{before} in the state and {after} here.*rescale=True"):
            resumed.load_state_dict(saving.state_dict())
        resumed.load_state_dict(saving.state_dict(), rescale=True)
        rest = list(itertools.chain(*resumed))
        skipped = len(new) - len(rest)
        assert rest == new[skipped:]
        if name in ("shuffle", "repeat_factor", "weighted"):
            assert old == new
            assert 0 <= done * before - skipped < after
        else:
            assert 0 <= done * before / len(old) * len(new) - skipped < after


def test_rescale_accepts_nothing_else(small):
    def loader(batch_size, **options):
        return ef.Loader(small, lambda sample, rng: {"id": sample.id}, batch_size, **options)

    saving, resumed = loader(4), loader(3)
    head = [item for batch in saving.steps(3) for item in batch["index"]]
    resumed.load_state_dict(saving.state_dict(), rescale=True)
    assert sorted([*head, *(item for batch in resumed for item in batch["index"])]) == [*range(21)]
    with refused_as_argument("seed is 0 in the state and 1 here"):
        loader(3, seed=1).load_state_dict(saving.state_dict(), rescale=True)
    with refused_as_argument("step must be at most 5"):
        resumed.load_state_dict(saving.state_dict() | {"step": 6}, rescale=True)


def test_rescale_takes_corrected_labels_in_which_some_items_have_no_class():
    before, after = (ef.BatchSampler(ef.Balanced([0, 0, 1, last] * 4), 4) for last in (1, None))
    state = before.state_dict() | {"version": 2, "step": 3}
    with pytest.warns(ef.EvenfeedWarning, match="bare=True"):
        after.load_state_dict(state, rescale=True)
    assert len(list(after)) == 1


def weights_of(epoch):
    return np.random.default_rng(epoch).random(len(LABELS)) ** 4


def test_weights_hold_from_the_next_epoch_and_resume_from_a_state_that_does_not_grow():
    def make():
        return ef.BatchSampler(ef.Weighted(weights_of(0)), 4, seed=2)

    sampler, sizes = make(), []
    for epoch in range(6):
        expected = ef.Weighted(weights_of(epoch)).plan(4, seed=2, epoch=epoch).reshape(-1, 4)
        batches = iter(sampler)
        head = list(itertools.islice(batches, 2))
        sampler.set_weights(given := weights_of(epoch + 1))
        given[:] = 1
        sizes.append(len(text := json.dumps(sampler.state_dict())))
        resumed = make()
        resumed.load_state_dict(json.loads(text))
        assert head + list(batches) == head + list(resumed) == expected.tolist()
        following = ef.Weighted(weights_of(epoch + 1)).plan(4, seed=2, epoch=epoch + 1)
        assert np.ravel(list(resumed)).tolist() == following.tolist()
    assert sizes[-1] == sizes[2]
    sampler.set_epoch(2)
    with refused_as_argument("weights of epoch 2 are no longer kept"):
        list(sampler)


def test_weights_that_are_refused_change_nothing():
    sampler = ef.BatchSampler(ef.Weighted(weights_of(0)), 4)
    before = sampler.state_dict()
    for weights, message in ([1, 2], "2 numbers for 24 items"), ([np.nan] * 24, "finite"):
        with refused_as_argument(message):
            sampler.set_weights(weights)
    with refused_as_argument("weights are not as state_dict"):
        sampler.load_state_dict(before | {"shares": [{"epoch": 0, "weights": "AAAA"}]})
    assert sampler.state_dict() == before
    with refused_as_argument("set_weights needs the strategy ef.Weighted"):
        SAMPLERS["batches"]().set_weights(weights_of(0))


def test_a_loader_makes_prefetched_batches_again_with_new_weights():
    data = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * 24, labels=LABELS)
    strategy = ef.Weighted(np.ones(24))
    with ef.Loader(data, lambda s, rng: {"id": s.id}, 4, strategy=strategy, workers=2) as loader:
        list(loader)
        loader.set_weights(LABELS == 2)
        assert classes(batch["id"] for batch in loader) == {2}


def test_weights_set_within_the_first_batch_of_indices_wait_for_the_next_epoch():
    sampler, resumed = (ef.IndexSampler(ef.Weighted(np.ones(24)), batch_size=8) for _ in range(2))
    indices = iter(sampler)
    list(itertools.islice(indices, 4))
    sampler.set_weights(np.arange(24) == 5)
    list(itertools.islice(indices, 4))
    resumed.load_state_dict(sampler.state_dict())
    assert list(resumed) == list(indices) != [5] * 16
    assert list(resumed) == list(sampler) == [5] * 24
