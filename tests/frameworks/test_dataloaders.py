"""The samplers inside torch's DataLoader and torchdata's."""

import copy
import itertools
import json

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import by_sizes, refused_as_argument

# Once JAX has run, it warns at each fork. pytest would keep the traceback, and the pass with it.
pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore:os.fork")]

LABELS = by_sizes([20, 6, 2])
ITEMS = range(len(LABELS))
STRATEGY = ef.RepeatFactor(LABELS)  # so that epochs end in a short batch


@pytest.fixture
def data():
    return pytest.importorskip("torch.utils.data")


def planned(epoch):
    plan = STRATEGY.plan(4, epoch=epoch).tolist()
    return [plan[start : start + 4] for start in range(0, len(plan), 4)]


def make(kind, flat=False, **options):
    if flat:
        return kind(ITEMS, 4, sampler=ef.IndexSampler(STRATEGY, batch_size=4), **options)
    return kind(ITEMS, batch_sampler=ef.BatchSampler(STRATEGY, 4), **options)


def taken(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 2}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_each_pass_is_the_next_epoch_and_a_peek_changes_nothing(data, flat, options):
    loader = make(data.DataLoader, flat, **options)
    for epoch in range(3):
        assert next(iter(loader)).tolist() == planned(epoch)[0]
        assert taken(loader) == planned(epoch) != planned(epoch + 1)
        assert len(loader) == len(planned(epoch))


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
def test_a_pass_that_is_broken_off_is_followed_by_the_next_epoch(data, flat, options):
    loader = make(data.DataLoader, flat, **options)
    for epoch in range(3):
        assert taken(itertools.islice(loader, 2)) == planned(epoch)[:2]


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 1, "prefetch_factor": 50}], ids=str
)
def test_a_peek_on_one_rank_changes_nothing_however_much_it_takes(data, options):
    sampler = ef.IndexSampler(ef.Shuffle(80), rank=1, world_size=2)
    loader = data.DataLoader(range(80), 4, sampler=sampler, **options)
    for epoch in range(2):
        next(iter(loader))
        assert (
            np.ravel(taken(loader)).tolist() == ef.Shuffle(80).plan(2, epoch=epoch)[1::2].tolist()
        )


def test_a_peek_within_a_loop_over_workers_changes_nothing(data):
    loader, seen = make(data.DataLoader, num_workers=1), []
    for batch in loader:
        seen.append(batch.tolist())
        if len(seen) == 3:
            next(iter(loader))
    assert [seen, taken(loader)] == [planned(0), planned(1)]


def test_the_look_that_keras_takes_at_two_batches_changes_nothing(data):
    adapters = pytest.importorskip("keras.src.trainers.data_adapters")
    sampler = ef.BatchSampler(STRATEGY, 4)
    pairs = data.DataLoader([(item, item) for item in ITEMS], batch_sampler=sampler)
    batches = adapters.get_data_adapter(pairs).get_tf_dataset()
    assert [x.numpy().tolist() for x, _ in batches] == planned(0)


def test_each_fit_of_keras_goes_on_where_the_sampler_stands(data):
    iterators = pytest.importorskip("keras.src.trainers.epoch_iterator")
    loader = make(data.DataLoader, flat=True)
    loader.sampler.set_epoch(5)
    for epoch in 5, 6:
        fit = iterators.EpochIterator(loader)
        fit.reset()
        assert [batch.tolist() for _, _, (batch,) in fit] == planned(epoch)


@pytest.mark.parametrize("flat", [False, True])
def test_a_state_is_refused_while_workers_are_ahead(data, flat):
    loader = make(data.DataLoader, flat, num_workers=2)
    sampler = loader.sampler if flat else loader.batch_sampler
    start = sampler.state_dict()
    next(iter(loader))
    assert sampler.state_dict() == start
    for done, _ in enumerate(loader, start=1):
        if done < len(loader):
            with refused_as_argument(r"state_dict\(steps_done=k\)"):
                sampler.state_dict()
    assert sampler.state_dict() == start | {"epoch": 1}
    taken(itertools.islice(loader, 2))
    with refused_as_argument("a resume would skip"):
        sampler.state_dict()
    assert sampler.state_dict(steps_done=2) == start | {"epoch": 1, "step": 2}


def test_steps_done_resumes_behind_workers(data):
    loader = make(data.DataLoader, num_workers=2)
    taken(loader)
    for done, _ in enumerate(loader, start=1):
        resumed = make(data.DataLoader)
        resumed.batch_sampler.load_state_dict(loader.batch_sampler.state_dict(steps_done=done))
        assert taken(resumed) == (planned(1)[done:] or planned(2))


@pytest.mark.parametrize("flat", [False, True])
@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}], ids=str
)
@pytest.mark.parametrize("sets_epoch", [False, True])
def test_a_stateful_loader_resumes_at_any_step(flat, options, sets_epoch):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader

    def train(loader, first_epoch):
        """Each batch, and None after each epoch, with the epoch to resume in."""
        for epoch in range(first_epoch, 3):
            if sets_epoch:
                (loader.sampler if flat else loader.batch_sampler).set_epoch(epoch)
            for batch in loader:
                yield batch.tolist(), epoch
            yield None, epoch + 1

    loader, stream, states = make(kind, flat, **options), [], []
    for event in train(loader, 0):
        stream.append(event)
        states.append(copy.deepcopy(loader.state_dict()))
    assert [batch for batch, _ in stream if batch] == [*planned(0), *planned(1), *planned(2)]
    steps = len(planned(0))
    for done in itertools.chain([0], range(steps - 2, steps + 3), [2 * steps, 2 * steps + 1]):
        resumed = make(kind, flat, **options)
        resumed.load_state_dict(states[done])
        assert list(train(resumed, stream[done][1])) == stream[done + 1 :]


def test_an_epoch_that_workers_prefetch_whole_is_not_lost_on_a_resume():
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    loader, resumed = (make(kind, num_workers=1, prefetch_factor=20) for _ in range(2))
    loader.batch_sampler.set_epoch(0)
    taken(loader)
    resumed.load_state_dict(loader.state_dict())
    resumed.batch_sampler.set_epoch(1)
    assert taken(resumed) == planned(1)


@pytest.mark.parametrize("workers", [0, 1])
def test_an_epoch_that_is_named_once_on_resuming_comes_once(workers):
    kind = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    loader, resumed = (make(kind, num_workers=workers) for _ in range(2))
    taken(itertools.islice(loader, len(loader)))
    resumed.load_state_dict(loader.state_dict())
    resumed.batch_sampler.set_epoch(1)
    assert [taken(resumed), taken(resumed)] == [planned(1), planned(2)]


@pytest.mark.parametrize("workers", [0, 1])
def test_a_stateful_loader_that_accelerate_divides_resumes_in_the_named_epoch(data, workers):
    pytest.importorskip("torchdata")
    prepare = pytest.importorskip("accelerate.data_loader").prepare_data_loader

    def prepared(state=None, epoch=None):
        plain = data.DataLoader(
            range(32), batch_sampler=ef.BatchSampler(ef.Shuffle(32), 4), num_workers=workers
        )
        loader = prepare(plain, num_processes=2, process_index=1, use_stateful_dataloader=True)
        loader.load_state_dict(state or {})
        if epoch is not None:
            loader.set_epoch(epoch)
        return loader

    def own(epoch):
        return ef.Shuffle(32).plan(4, epoch=epoch).reshape(-1, 4)[1::2].tolist()

    loader = prepared(epoch=3)
    within, *_, at_end = [copy.deepcopy(loader.state_dict()) for _ in loader]
    assert taken(prepared(within, 3)) == own(3)[1:]
    assert taken(prepared(at_end, 4)) == own(4)
    with refused_as_argument("nothing has said in which epoch"):
        taken(prepared(within))


def test_arranged_batches_are_not_cut_across(data):
    sampler = ef.IndexSampler(ef.Capped(ITEMS), batch_size=4)
    assert len(taken(data.DataLoader(ITEMS, 2, sampler=sampler))) == 14
    with refused_as_argument("arranges batches of 4.*batches of 6"):
        taken(data.DataLoader(ITEMS, 6, sampler=sampler))


@pytest.mark.parametrize("argument", ["batch_sampler", "sampler"])
def test_a_strategy_in_place_of_a_sampler_shows_the_right_line(data, argument):
    with refused_as_argument(r"batch_sampler=ef.BatchSampler\(strategy, batch_size\)"):
        list(data.DataLoader(ITEMS, **{argument: STRATEGY}))


LENGTHS = [1 + item % 7 for item in ITEMS]


def by_length():
    return ef.LengthSampler(ef.Balanced(LABELS, lengths=LENGTHS), LENGTHS, 16)


@pytest.mark.parametrize("workers", [0, 1])
def test_batches_by_length_resume_in_both_dataloaders(data, workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    plain = by_length()
    expected = [list(plain) for _ in range(3)]
    first, second = (stateful(ITEMS, batch_sampler=by_length(), num_workers=workers) for _ in "12")
    assert taken(first) == expected[0]
    assert taken(itertools.islice(first, 3)) == expected[1][:3]
    second.load_state_dict(first.state_dict())
    assert [taken(second), taken(second)] == [expected[1][3:], expected[2]]

    sampler, resumed = by_length(), by_length()
    sampler.set_epoch(1)
    loader = data.DataLoader(ITEMS, batch_sampler=sampler, num_workers=workers)
    for done, _ in enumerate(loader, 1):
        resumed.load_state_dict(sampler.state_dict(steps_done=done))
        assert list(resumed) == (expected[1][done:] or expected[2])


@pytest.mark.parametrize("workers", [0, 1])
def test_new_shares_survive_a_stateful_dataloaders_late_load(workers):
    stateful = pytest.importorskip("torchdata.stateful_dataloader").StatefulDataLoader
    samplers = [ef.BatchSampler(ef.Balanced(LABELS), 4) for _ in "12"]
    first, second = (stateful(ITEMS, batch_sampler=s, num_workers=workers) for s in samplers)
    taken(first)
    samplers[0].set_shares({2: 1})
    second.load_state_dict(json.loads(json.dumps(first.state_dict())))
    batches = taken(second)
    assert batches == taken(first)
    assert {LABELS[item] for batch in batches for item in batch} == {2}


def test_shares_may_be_losses_that_are_tensors():
    torch = pytest.importorskip("torch")
    y = np.repeat([0, 1], [12, 4])
    sampler = ef.BatchSampler(ef.Balanced(y), 8)
    sampler.set_shares(dict(enumerate(torch.tensor([0.5, 1.5], requires_grad=True))))
    assert [np.bincount(y[batch]).tolist() for batch in sampler] == [[2, 6]] * 2
