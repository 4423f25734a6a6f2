"""Draws from groups of points, with a list for each group."""

import numpy as np

from evenfeed.core import keys


def relabel(ids):
    ranks = {value: rank for rank, value in enumerate(sorted({v for v in ids if v >= 0}))}
    return [ranks.get(value, -1) for value in ids]


def draw(numbers, groups, key):
    """`numbers` has each point's group or -1, and `groups` the group of each point to draw."""
    for_choice, for_order = map(iter, keys.fractions(key, 2 * len(groups)).reshape(2, -1))
    decks = []
    for group in range(max(numbers, default=-1) + 1):
        points, places = np.flatnonzero(np.array(numbers) == group), set()
        for last in range(max(len(points) - groups.count(group), 0), len(points)):
            place = int(next(for_choice) * (last + 1))
            places.add(last if place in places else place)
        decks.append([int(points[place]) for place in sorted(places)])
    drawn = []
    for at, group in enumerate(groups):
        deck = decks[group]
        here = groups[:at].count(group) % len(deck)
        there = here + int(next(for_order) * (len(deck) - here))
        deck[here], deck[there] = deck[there], deck[here]
        drawn.append(deck[here])
    return drawn


def _mixed(key, word):
    bits = (key + 0x61C88647) % 2**32 ^ word
    bits = (bits ^ bits >> 16) * 0x21F0AAAD % 2**32
    bits = (bits ^ bits >> 15) * 0x735A2D97 % 2**32
    return bits ^ bits >> 15


class _Row:
    """One row's draws for the functions with fixed shapes. `call` says what a draw is for."""

    def __init__(self, seed, row):
        key = 0
        for number in seed:
            key = _mixed(_mixed(key, number % 2**32), number >> 32)
        self.key = _mixed(key, row)

    def number(self, call, at):
        key = _mixed(self.key, call)
        return _mixed(_mixed(key, at), key) >> 1

    def subset(self, call, start, size, count):
        """With a real urn, to which balls are added one by one."""
        count = min(count, size)
        colours, added = size - count + 1, []
        for at in range(start, start + count):
            balls, number = colours + len(added), self.number(call, at)
            if number >= 2**31 // balls * balls:
                number = self.number(call + 1, at)
            ball = number % balls
            added.append(ball if ball < colours else added[ball - colours])
        return [colour + turn for turn, colour in enumerate(sorted(added))]

    def shuffled(self, call, start, values):
        order = sorted(range(len(values)), key=lambda at: self.number(call, start + at))
        return [values[at] for at in order]

    def dealt(self, call, start, values, count):
        chosen = [values[at] for at in self.subset(call, start, len(values), count)]
        deck = self.shuffled(call + 2, start, chosen)
        return [deck[turn % len(deck)] for turn in range(count)]


def _groups(ids):
    present = sorted({each for each in ids if each >= 0})
    return [[at for at, each in enumerate(ids) if each == wanted] for wanted in present]


def sample_row(ids, n, max_instances, seed, row):
    """The points of each instance that is kept."""
    groups, draws = _groups(ids), _Row(seed, row)
    kept = draws.subset(1, 0, len(groups), max_instances)
    return [draws.dealt(3, slot * n, groups[group], n) for slot, group in enumerate(kept)]


def balanced_row(labels, n, seed, row):
    groups, draws = _groups(labels), _Row(seed, row)
    if not groups:
        return []
    classes = draws.shuffled(4, 0, draws.dealt(1, 0, range(len(groups)), n))
    decks = {
        each: draws.dealt(5, sorted(classes).index(each), groups[each], classes.count(each))
        for each in set(classes)
    }
    return [decks[each].pop(0) for each in classes]
