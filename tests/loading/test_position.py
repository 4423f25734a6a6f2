import itertools
import json
import pickle
from pathlib import Path

import pytest

import evenfeed as ef
from evenfeed.data.source import Source
from tests.builders import coco_file, random_dataset, valid_rows

RECIPE = ef.recipes.Detection(24)
SAVED_STATE = Path(__file__).with_name("state_v1.json")


def make(data, world_size=1, rank=0, **options):
    options = {"strategy": ef.RepeatFactor(data), "rank": rank, "world_size": world_size} | options
    return ef.Loader(data, RECIPE, 4 // world_size, **options)


def until_epoch(loader, end):
    while loader.epoch < end:
        yield from loader


def position(loader):
    state = loader.state_dict()
    return state["epoch"], state["step"]


def items(batches):
    return [batch["index"].tolist() for batch in batches]


@pytest.mark.parametrize(("before", "after"), [(1, 4), (2, 1), (4, 2)])
@pytest.mark.parametrize("drop_last", [False, True])
def test_a_resume_at_any_step_equals_the_uninterrupted_run(small, before, after, drop_last):
    loaders = [make(small, before, rank, drop_last=drop_last) for rank in range(before)]
    states, stream = [loaders[0].state_dict()], []
    for batches in zip(*(until_epoch(loader, 3) for loader in loaders), strict=True):
        stream.append(valid_rows(*batches))
        states.append(loaders[0].state_dict())
        assert all(loader.state_dict() == states[-1] for loader in loaders)
    assert len(stream) == 3 * len(loaders[0])

    for done, state in enumerate(states):
        resumed = [make(small, after, r, workers=r, drop_last=drop_last) for r in range(after)]
        for loader in resumed:
            loader.load_state_dict(json.loads(json.dumps(state)))
            loader.set_epoch(loader.epoch)
            assert len(loader) == len(stream) // 3
        rest = zip(*(until_epoch(loader, 3) for loader in resumed), strict=True)
        assert [valid_rows(*batches) for batches in rest] == stream[done:]


def test_a_trainer_that_counts_its_own_epochs_resumes_at_any_step(small):
    def train(loader, first_epoch):
        for epoch in range(first_epoch, 3):
            loader.set_epoch(epoch)
            for batch in loader:
                yield epoch, loader.state_dict(), batch["index"].tolist()

    whole = list(train(make(small), 0))
    for done, (epoch, state, _) in enumerate(whole, start=1):
        loader = make(small)
        loader.load_state_dict(state)
        assert list(train(loader, epoch)) == whole[done:]
        assert list(train(loader, 0)) == whole


def test_a_resume_reads_no_earlier_item_or_plan(small, monkeypatch):
    state = make(small).state_dict() | {"epoch": 10**9, "step": 3}
    loader, read, planned = make(small, workers=0), [], []
    get, plan = Source.__init__, ef.RepeatFactor.plan
    loader.batch(0, 0)
    monkeypatch.setattr(Source, "__init__", lambda s, c, i: read.append(i) or get(s, c, i))
    monkeypatch.setattr(ef.RepeatFactor, "plan", lambda *a, **k: planned.append(k) or plan(*a, **k))
    loader.load_state_dict(state)
    assert next(iter(loader))["index"].tolist() == read
    assert planned == [{"seed": 0, "epoch": 10**9}]


def test_the_order_changes_without_set_epoch_and_repeats_with_it(small):
    loader = make(small)
    first, second = items(loader), items(loader)
    assert first != second
    assert loader.epoch == 2
    loader.set_epoch(0)
    assert items(loader) == first


def test_the_last_batch_moves_on_to_the_next_epoch(small):
    loader = make(small)
    assert len(list(itertools.islice(loader, len(loader)))) == len(loader)
    assert position(loader) == (1, 0)


def test_a_peek_after_a_resume_changes_nothing(small):
    loader = make(small)
    loader.load_state_dict(loader.state_dict() | {"step": 2})
    next(iter(loader))
    assert items(loader) == items(make(small))[2:]


def test_a_peek_inside_a_pass_does_not_disturb_it(small):
    loader, seen = make(small), []
    for batch in loader:
        seen.append(batch["index"].tolist())
        if len(seen) == 1:
            next(iter(loader))
    assert (seen, loader.epoch) == (items(make(small)), 1)


@pytest.mark.parametrize(("named", "following"), [(0, 1), (5, 5)])
def test_set_epoch_inside_a_pass_lets_it_finish(small, named, following):
    loader = make(small)
    batches = iter(loader)
    first = next(batches)
    loader.set_epoch(named)
    assert items([first, *batches]) == items(make(small))
    assert position(loader) == (following, 0)


def test_steps_cross_epochs_and_leave_out_short_batches(small):
    expected = [rows for rows in items(until_epoch(make(small), 4)) if len(rows) == 4]
    assert len(expected) == 4 * (len(make(small)) - 1)
    loader = make(small)
    next(iter(loader))
    taken = items(loader.steps(3)) + items(itertools.islice(loader.steps(), 6))
    resumed = make(small, pad_last=True)
    resumed.load_state_dict(loader.state_dict())
    assert taken + items(resumed.steps(len(expected) - 9)) == expected
    assert (position(resumed), items(resumed.steps(0))) == ((4, 0), [])


def test_steps_go_on_after_an_abandoned_pass(small):
    loader = make(small)
    assert items(itertools.islice(loader, 3)) + items(loader.steps(2)) == items(make(small))[:5]


def test_steps_follow_a_state_loaded_on_the_way(small):
    loader = make(small)
    start, steps = loader.state_dict(), loader.steps()
    first = items(itertools.islice(steps, 4))
    loader.load_state_dict(start)
    assert items(itertools.islice(steps, 4)) == first


def test_steps_need_one_full_batch(small):
    with pytest.raises(ValueError, match="21 items does not fill one global batch of 22"):
        next(ef.Loader(small, RECIPE, 22).steps())


def test_a_pickled_loader_goes_on_alone(small):
    loader = make(small)
    steps = loader.steps()
    next(steps)
    copy = pickle.loads(pickle.dumps(loader))
    assert valid_rows(next(copy.steps())) == valid_rows(next(steps))


def test_another_streams_state_is_refused_with_both_values(small):
    state, other = make(small).state_dict(), random_dataset(21, seed=1)
    for loader, message in [
        (make(other), f"dataset is '{small.fingerprint}' in the state and '{other.fingerprint}'"),
        (make(small, seed=7), "seed is 0 in the state and 7 here"),
        (make(small, world_size=3), "global_batch_size is 4 in the state and 3 here"),
        (make(small, strategy=ef.Shuffle(small)), r"'RepeatFactor.* and 'Shuffle\(21\)' here"),
        (make(small, strategy=ef.RepeatFactor(small, power=1)), "power=0.5.*power=1.0"),
    ]:
        with pytest.raises(ValueError, match=message):
            loader.load_state_dict(state)
        assert position(loader) == (0, 0)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"format": None}, r"must be a dict that state_dict\(\) gave"),
        ({"version": 4}, "format version 4.*Upgrade"),
        ({"shares": None}, "shares must be"),
        ({"step": 99}, "step must be at most"),
        ({"epoch": "1"}, "epoch must be an integer"),
    ],
)
def test_a_damaged_state_is_refused(small, change, message):
    with pytest.raises(ef.EvenfeedError, match=message):
        make(small).load_state_dict(make(small).state_dict() | change)


def test_a_version_1_state_opens_and_continues_its_stream(load):
    data = ef.concat([load(coco_file())] * 3)
    loader = ef.Loader(data, RECIPE, 2, strategy=ef.RepeatFactor(data, threshold=0.9), seed=11)
    loader.load_state_dict(json.loads(SAVED_STATE.read_text()))
    assert position(loader) == (3, 2)
    assert items(loader) == [[3, 7], [6, 5], [4, 1], [7, 1], [0]]
