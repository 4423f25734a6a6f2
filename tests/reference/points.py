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
