import threading
from contextlib import suppress
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

from evenfeed import summary
from tests.builders import refused_as_argument


@pytest.fixture
def written():
    rows = []
    with summary.writing_to(lambda *row: rows.append(row)):
        yield rows


class Untouchable:
    def __getattribute__(self, name):
        pytest.fail(f"{name} was read")

    def __call__(self):
        pytest.fail("it was called")

    __bool__ = __float__ = __len__ = __index__ = __call__


def test_scopes_join_and_end_with_their_blocks(written):
    with summary.scope("train"):
        with suppress(KeyError), summary.scope("loss/"):
            summary.scalar("box", np.float32(0.5), step=np.int64(3))
            raise KeyError
        summary.scalar("rate", lambda: np.array([2]), 4)
    summary.scalar("done", True)
    assert written == [("train/loss/box", 0.5, 3), ("train/rate", 2, 4), ("done", 1, None)]
    assert [type(each) for each in written[0]] == [str, float, int]


def test_conditions_nest_with_and(written):
    for outer in False, True:
        for inner in np.array(False), True:
            with summary.record_if(outer), summary.record_if(inner):
                summary.scalar(f"{outer} {inner}", 1, step=0)
    with summary.record_if(lambda: len(written) < 2):
        summary.scalar("second", 1, step=0), summary.scalar("third", 1, step=0)
    assert [name for name, *_ in written] == ["True True", "second"]


def test_nothing_is_touched_while_not_recording(written):
    for silence in summary.record_if(False), summary.writing_to(None):
        with silence, summary.record_if(Untouchable()):
            summary.scalar("a", Untouchable(), step=Untouchable())
            summary.mean("b", Untouchable(), step=Untouchable())
    assert written == []


def test_mean_skips_empty_arrays_but_hides_no_nan(written):
    for value in np.empty((0, 4)), [], lambda: np.empty(0), [np.inf, -np.inf]:
        summary.mean("iou", value, step=0)
    assert len(written) == 1
    assert np.isnan(written[0][1])


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (np.array([[True, False], [False, False]]), 0.25),
        (np.full(5000, 60_000, np.float16), 60_000),
        (np.ones(5000, ml_dtypes.bfloat16), 1),
        (np.full(4, 2**62), 2**62),
        ({"a": np.zeros(3), "b": [8, np.empty(0)]}, 2),
    ],
)
def test_mean_is_taken_in_float64(written, value, expected):
    summary.mean("x", value, step=0)
    assert written == [("x", expected, 0)]


def test_an_inner_sink_replaces_the_outer(written):
    inner = []
    with summary.writing_to(SimpleNamespace(add_scalar=lambda *row: inner.append(row))):
        summary.scalar("a", 1, step=0)
    summary.scalar("b", 2, step=0)
    assert (inner, written) == ([("a", 1, 0)], [("b", 2, 0)])


def test_each_thread_has_its_own_settings(written):
    theirs = []

    def work():
        summary.scalar("without a sink", 1, step=0)
        with summary.writing_to(lambda *row: theirs.append(row)):
            summary.scalar("a", 1, step=0)

    with summary.scope("main"), summary.record_if(False):
        thread = threading.Thread(target=work)
        thread.start(), thread.join()
    assert (theirs, written) == ([("a", 1, 0)], [])


def test_bad_arguments_are_named(written):
    for message, call in {
        "sink must have an add_scalar": lambda: summary.writing_to("logs").__enter__(),
        "name must be text": lambda: summary.scope("").__enter__(),
        "name must be text.*got 0.5": lambda: summary.scalar(0.5, "loss"),
        r"'x' must be one number.*\[2\].*mean": lambda: summary.scalar("x", np.ones(2)),
        "'x' must hold real numbers": lambda: summary.mean("x", np.array(["1"])),
        "real numbers, got None": lambda: summary.mean("x", lambda: None),
        "step must be an integer": lambda: summary.scalar("x", 1, step=0.5),
    }.items():
        with refused_as_argument(message):
            call()
    with refused_as_argument("condition must be one number"), summary.record_if(np.ones(2) > 0):
        summary.scalar("x", 1)
    assert written == []
