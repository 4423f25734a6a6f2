"""Sampling leaves nearly all of the Loader's budget of Python calls to the images."""

import sys

import evenfeed as ef
from evenfeed.sampling.hosts.passes import Passes
from evenfeed.sampling.position import Position
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.schedule import Schedule
from tests.builders import by_sizes


def test_a_small_epoch_costs_under_two_python_calls_per_item():
    strategy = ef.RepeatFactor(by_sizes([80, 15, 5]))
    schedule = Schedule(strategy, 16, seed=0, ranks=Ranks(0, 1), drop_last=False, pad_last=False)
    passes, events = Passes(Position(schedule, lambda: None)), []
    sys.setprofile(lambda frame, event, argument: events.append(event))
    try:
        walk = passes.one_pass()
        while steps := walk.ahead(3):
            schedule.rows(steps[0])
            schedule.global_rows(steps[0])
            walk.advance()
    finally:
        sys.setprofile(None)
    assert events.count("call") < 2 * schedule.epoch_items
