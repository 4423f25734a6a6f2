"""Nested batches, refusals and saved states, for both reservoirs."""

import copy
import enum
import json
import math
import pickle
from collections import namedtuple
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.frameworks.trees import named_leaves
from tests.builders import feed, refused_as_argument

Observation = namedtuple("Observation", "pixels speed")


@dataclass(frozen=True, slots=True)
class Step:
    observation: Observation
    extras: dict
    note: None = None


def steps(start, count):
    t = np.arange(start, start + count)
    pixels = np.tile(t[:, None, None], (1, 2, 3)).astype(np.uint8)
    return Step(Observation(pixels, t / 2), {"t": t, 7: [(t % 2 == 0,)]})


def add(reservoir, batch, count):
    """Item t has the class t % 5 // 3."""
    labels = np.arange(reservoir.seen, reservoir.seen + count) % 5 // 3
    reservoir.add(batch, *([labels] if isinstance(reservoir, ef.BalancedReservoir) else []))


def advance(reservoir, count):
    add(reservoir, steps(reservoir.seen, count), count)
    return reservoir


def plain(tree):
    return {name: (a.dtype, a.tolist()) for name, a in named_leaves(tree, "").items()}


def snapshot(reservoir):
    state = reservoir.state_dict()
    return state | {"arrays": plain(state["arrays"])}


@pytest.fixture(params=["Reservoir", "BalancedReservoir"])
def kind(request):
    return getattr(ef, request.param)


def test_the_fields_of_an_item_stay_together(kind):
    reservoir = advance(advance(kind(8), 5), 50)
    for batch in reservoir.items(), reservoir.sample(20), reservoir.sample(8, replace=False):
        t = batch.extras["t"]
        assert (type(batch), type(batch.observation), batch.note) == (Step, Observation, None)
        assert (batch.observation.pixels == t[:, None, None]).all()
        assert (batch.observation.speed == t / 2).all()
        assert (batch.extras[7][0][0] == (t % 2 == 0)).all()
    assert repr(reservoir) == f"<{kind.__name__}: 8 of 8 items, 55 seen>"


def test_nothing_shares_memory_with_the_reservoir(kind):
    reservoir, batch = kind(4), np.arange(4)
    add(reservoir, batch, 4)
    for array in batch, reservoir.items(), reservoir.state_dict()["arrays"]["batch"]:
        array[:] = -1
    assert reservoir.items().tolist() == [0, 1, 2, 3]


def test_the_order_of_keys_does_not_matter(kind):
    reservoir = kind(4)
    add(reservoir, {"a": np.array([1]), "b": np.array([2])}, 1)
    add(reservoir, {"b": np.array([20]), "a": np.array([10])}, 1)
    assert plain(reservoir.items()) == plain({"a": np.array([1, 10]), "b": np.array([2, 20])})


def with_extras(**changes):
    return replace(steps(0, 4), extras=steps(0, 4).extras | changes)


@pytest.mark.parametrize(
    ("batch", "message"),
    [
        (with_extras(t=np.zeros(4)), r"batch.extras\['t'\] has the dtype float64.* has int64"),
        (with_extras(t=np.zeros((4, 1), int)), r"\['t'\] has rows of the shape \[1\].* has \[\]"),
        (
            with_extras(t=np.zeros(3, int)),
            r"\['t'\] has 3 rows, but batch.observation.pixels has 4",
        ),
        (with_extras(t=np.array(1)), r"\['t'\] has no axes"),
        (with_extras(t=[1, 2, 3, 4]), r"\['t'\] must be a NumPy, torch"),
        (with_extras(t=np.ma.masked_all(4, int)), r"\['t'\] is a masked array"),
        (with_extras(more=np.zeros(4)), r"batch.extras\['more'\] is new"),
        (replace(steps(0, 4), extras={"t": np.arange(4)}), r"batch.extras\[7\] is missing"),
        (replace(steps(0, 4), note=np.zeros(4)), "batch.note is an array, but .* is None"),
        (replace(steps(0, 4), observation=(1, 2)), "observation is a tuple, but .* a named tuple"),
        (np.zeros(4), "batch is an array, but the reservoir's is a dataclass"),
    ],
)
def test_a_batch_that_differs_is_refused_by_name_and_changes_nothing(kind, batch, message):
    reservoir, twin = advance(kind(6), 4), advance(kind(6), 4)
    with refused_as_argument(message):
        add(reservoir, batch, 4)
    assert snapshot(reservoir) == snapshot(twin)
    assert snapshot(advance(reservoir, 30)) == snapshot(advance(twin, 30))


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        ([0, 1], r"labels has the shape \[2\], but the batch has 3"),
        (np.eye(3, dtype=int), "argmax"),
        ([0.5, 1, 2], "all integers or all text, but it holds 0.5"),
        (["a", 1, "b"], "it holds 1"),
        ([1, None, 2], "all integers or all text"),
        (np.full(3, 2**63, np.uint64), "over the limit"),
    ],
)
def test_bad_labels_change_nothing(labels, message):
    reservoir = ef.BalancedReservoir(4)
    with refused_as_argument(message):
        reservoir.add(np.arange(3), labels)
    assert reservoir.state_dict() == ef.BalancedReservoir(4).state_dict()


def test_bad_arguments_are_named(kind):
    for message, call in {
        "capacity must be at least 1": lambda: kind(0),
        "seed must be an integer": lambda: kind(1, seed=None),
        "speed must be above 0": lambda: ef.Reservoir(1, speed=0),
        "speed must be a finite number": lambda: ef.Reservoir(1, speed=math.nan),
        "has had no batch": lambda: kind(1).items(),
        "is empty": lambda: kind(1).sample(1),
        "n=3 distinct items are more than the 2": lambda: advance(kind(5), 2).sample(3, False),
        "holds no array": lambda: add(kind(1), {}, 0),
        "holds Python objects": lambda: add(kind(1), np.array([{}]), 1),
    }.items():
        with refused_as_argument(message):
            call()


def test_clear_starts_a_new_stream(kind):
    reservoir = advance(kind(6), 40)
    reservoir.clear()
    assert (len(reservoir), reservoir.seen) == (0, 0)
    assert reservoir.items().observation.pixels.shape == (0, 2, 3)
    assert snapshot(advance(reservoir, 30)) == snapshot(advance(kind(6), 30))
    reservoir.clear()
    add(reservoir, np.ones(2), 2)
    assert reservoir.items().tolist() == [1, 1]


def through_a_file(state, folder):
    arrays = state.pop("arrays")
    np.savez(folder / "state.npz", rest=json.dumps(state, allow_nan=False), **arrays)
    with np.load(folder / "state.npz", allow_pickle=False) as file:
        arrays = dict(file)
    return json.loads(arrays.pop("rest").item()) | {"arrays": arrays}


@pytest.mark.parametrize("before", [0, 3, 6, 100])
def test_a_saved_state_continues_the_same(kind, before, tmp_path):
    reservoir, resumed = advance(kind(6, seed=4), before), advance(kind(6), 9)
    reservoir.sample(min(before, 2))
    resumed.load_state_dict(through_a_file(reservoir.state_dict(), tmp_path))
    assert type(resumed.items()) is Step
    copies = [resumed, copy.deepcopy(reservoir), pickle.loads(pickle.dumps(reservoir))]
    for count in 0, 2, 70:
        n = min(len(advance(reservoir, count)), 5)
        expected = plain(reservoir.sample(n)), snapshot(reservoir)
        for each in copies:
            assert (plain(advance(each, count).sample(n)), snapshot(each)) == expected


def test_a_state_from_before_any_batch_and_infinite_speed(tmp_path):
    reservoir = feed(ef.Reservoir(3, speed=math.inf), [5])
    reservoir.load_state_dict(
        through_a_file(ef.Reservoir(3, speed=math.inf).state_dict(), tmp_path)
    )
    assert (len(reservoir), advance(reservoir, 1).seen) == (0, 1)


def test_a_class_that_the_program_lacks_has_a_stand_in_until_the_next_batch(tmp_path):
    @dataclass
    class Local:
        inner: tuple

    inner = namedtuple("Inner", "t")
    reservoir, resumed = ef.Reservoir(3), ef.Reservoir(3)
    reservoir.add(Local(inner(np.arange(2))))
    resumed.load_state_dict(through_a_file(reservoir.state_dict(), tmp_path))
    assert resumed.items().inner.t.tolist() == [0, 1]
    assert snapshot(resumed) == snapshot(reservoir)
    with refused_as_argument("batch.inner.t has the dtype float64"):
        resumed.add(Local(inner(np.ones(1))))
    resumed.add(Local(inner(np.array([2]))))
    assert (type(resumed.items()), resumed.items().inner.t.tolist()) == (Local, [0, 1, 2])


def test_keys_are_saved_as_their_values_or_refused(tmp_path):
    key = enum.StrEnum("Key", ["reward"]).reward
    reservoir = ef.Reservoir(3)
    reservoir.add({key: np.ones(1)})
    reservoir.load_state_dict(through_a_file(reservoir.state_dict(), tmp_path))
    reservoir.add({key: np.ones(1)})
    assert reservoir.items()[key].tolist() == [1, 1]
    reservoir.clear()
    reservoir.add({(1, 2): np.ones(1)})
    with refused_as_argument(r"the key \(1, 2\), which a state cannot hold"):
        reservoir.state_dict()


def test_a_state_that_does_not_fit_is_refused_and_changes_nothing(kind):
    reservoir, state = advance(kind(6), 4), advance(kind(6), 20).state_dict()
    arrays, before = state["arrays"], snapshot(reservoir)
    changes = {
        "capacity is 7 in the state and 6 here": {"capacity": 7},
        "format version 2": {"version": 2},
        "got the format 'evenfeed.Position'": {"format": "evenfeed.Position"},
        "seen must be at least 0": {"seen": -1},
        "6 rows, not 5": {"seen": 5},
        "damaged: it lacks 'batch.observation.pixels'": {"arrays": {}},
        "damaged: .* has 1 rows": {"arrays": arrays | {"batch.observation.speed": np.ones(1)}},
        "damaged": {"structure": {"kind": "set", "keys": [], "values": []}},
    }
    if kind is ef.Reservoir:
        changes["speed is 'inf' in the state and 1.0 here"] = {"speed": "inf"}
    else:
        changes["a class that it does not list"] = {"classes": [0]}
        changes["ledger is not int32"] = {"arrays": arrays | {"ledger": arrays["ledger"][1:]}}
    for message, change in changes.items():
        with refused_as_argument(message):
            reservoir.load_state_dict(state | change)
    assert snapshot(reservoir) == before


def test_version_1_states_still_load_and_are_still_written(kind):
    state = json.loads(Path(__file__).with_name("states_v1.json").read_text())[kind.__name__]
    state["arrays"] = {name: np.array(*pair) for name, pair in state["arrays"].items()}
    resumed, reservoir = kind(3), advance(kind(3, seed=2), 20)
    resumed.load_state_dict(state)
    reservoir.sample(1)
    assert snapshot(reservoir) == state | {"arrays": plain(state["arrays"])}
    assert plain(advance(resumed, 40).sample(9)) == plain(advance(reservoir, 40).sample(9))


def test_version_1_states_from_before_any_batch():
    fields = {"version": 1, "capacity": 3, "seed": 0, "seen": 0, "samples": 0, "structure": None}
    for reservoir, own in [
        (ef.Reservoir(3, speed=math.inf), {"format": "evenfeed.Reservoir", "speed": "inf"}),
        (ef.BalancedReservoir(3), {"format": "evenfeed.BalancedReservoir", "classes": []}),
    ]:
        example = fields | own | {"arrays": {}}
        advance(reservoir, 5).load_state_dict(example)
        assert reservoir.state_dict() == example


@pytest.mark.parametrize("form", [list, tuple, np.array, lambda texts: np.array(texts, object)])
def test_text_of_any_length_comes_back_whole_and_in_its_form(form):
    texts, memory = ["a", "bb", "猫" * 300, ""], ef.BalancedReservoir(9)
    for part in texts[:2], texts[2:]:
        memory.add({"text": form(part), "size": np.array(list(map(len, part)))}, [0, 1])
    restored = ef.BalancedReservoir(9)
    restored.load_state_dict(memory.state_dict())
    restored.add({"text": form(["c"]), "size": np.array([1])}, [0])
    assert list(restored.items()["text"]) == [*texts, "c"]
    drawn = restored.sample(20)
    assert type(drawn["text"]) is type(form(texts))
    assert list(map(len, drawn["text"])) == drawn["size"].tolist()


@pytest.mark.parametrize(("saved", "added"), [(list, "T"), ("T", list), ("T", "U")])
def test_a_states_text_takes_the_form_of_the_next_batch(saved, added):
    def batch(texts, form):
        return {"text": texts if form is list else np.array(texts, form)}

    memory, restored = ef.Reservoir(5), ef.Reservoir(5)
    memory.add(batch(["a", "bb"], saved))
    restored.load_state_dict(memory.state_dict())
    restored.add(batch(["ccc"], added))
    found, expected = restored.items()["text"], batch(["a", "bb", "ccc"], added)["text"]
    assert type(found) is type(expected)
    np.testing.assert_array_equal(found, expected, strict=True)


def test_a_list_of_strings_is_a_batch_and_an_empty_one_adds_nothing():
    memory = ef.Reservoir(5)
    for batch in ["one", "two"], [], ["three"]:
        memory.add(batch)
    assert memory.items() == ["one", "two", "three"]
    with pytest.raises(ef.EvenfeedError, match="must be a NumPy"):
        memory.add(["four", 4])


def test_text_that_is_not_unicode_is_refused_by_its_field():
    with refused_as_argument(r"batch\['name'\] has text that is not Unicode"):
        ef.Reservoir(2).add({"name": ["caf\udce9.jpg"]})
