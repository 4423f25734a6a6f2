"""Streams, points, reservoirs and splits, beside plain NumPy and iterative-stratification."""

import collections
import tracemalloc
import warnings
from functools import partial

import numpy as np

import evenfeed as ef
from benchmarks.balance import SETS, read_labels
from benchmarks.results import Ratio, divide, print_table
from benchmarks.samplers import like_lvis, long_tail, race

POINTS, INSTANCES, EACH = 1_000_000, 100, 100
STREAM = 2_000_000
FRACTIONS = {"train": 0.8, "val": 0.2}


def by_one_hot(ids, rng):
    """A row of chances per instance, and a multinomial draw from each."""
    chances = (np.arange(ids.max() + 1)[:, None] == ids).astype(np.float32).cumsum(axis=1)
    return np.stack(
        [row.searchsorted(rng.random(EACH, "f4") * row[-1], "right") for row in chances], 1
    )


def by_argsort(ids, rng):
    """The fastest plain way that we know. It needs ids below 256, and may repeat points."""
    order = np.argsort(ids.astype(np.uint8), kind="stable")  # a radix sort
    sizes = np.bincount(ids)
    return order[np.cumsum(sizes) - sizes + rng.integers(0, sizes, (EACH, len(sizes)))]


def by_bincount(ids, rng):
    """Each point weighted by one over its class's size. The classes are even only on average."""
    reach = np.cumsum((1 / np.bincount(ids))[ids])
    return reach.searchsorted(rng.random(EACH * INSTANCES) * reach[-1], "right")


def _image_ids(rng):
    """Each pixel of a square image belongs to the nearest of some random centres."""
    from scipy.spatial import KDTree

    side = int(POINTS**0.5)
    pixels = np.indices((side, side)).reshape(2, -1).T
    return KDTree(rng.uniform(0, side, (INSTANCES, 2))).query(pixels)[1]


def points(longtail, cores, rounds):
    rng, ratios = np.random.default_rng(0), []
    for name, ids in {"cloud": long_tail(POINTS, INSTANCES), "image": _image_ids(rng)}.items():
        ours = {
            "per_instance": partial(ef.points.per_instance, ids, EACH, seed=0),
            "balanced": partial(ef.points.balanced, ids, EACH * INSTANCES, seed=0),
        }
        peers = {
            way.__name__: partial(way, ids, rng) for way in (by_one_hot, by_argsort, by_bincount)
        }
        for job in (ours | peers).values():
            counts = np.bincount(ids[job().ravel()], minlength=INSTANCES)
            assert counts.sum() == EACH * INSTANCES
            assert counts.min() > EACH / 2
        took = race(f"{POINTS:,} points in {INSTANCES} instances: {name}", peers | ours, rounds)
        plain = list(map(min, took["by_argsort"], took["by_bincount"]))
        for job in ours:
            ratios += [
                Ratio(
                    f"{name}: one-hot / {job}", divide(took["by_one_hot"], took[job]), at_least=80
                ),
                Ratio(f"{name}: best NumPy / {job}", divide(plain, took[job]), at_least=2),
            ]
    return ratios


def _drain(items):
    collections.deque(items, maxlen=0)


def _peak_bytes(rows, count):
    tracemalloc.start()
    _drain(ef.BalancedStream((dict(rows[n % len(rows)]) for n in range(count)), "label"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def balanced_stream(longtail, cores, rounds):
    count, rng = 500_000, np.random.default_rng(0)
    rows = {
        classes: [{"label": each} for each in rng.permutation(long_tail(count, classes)).tolist()]
        for classes in (10, 10_000)
    }
    jobs = {"bare loop": lambda: _drain(row["label"] for row in rows[10])} | {
        f"{classes:,} classes": partial(_drain, ef.BalancedStream(own, "label"))
        for classes, own in rows.items()
    }
    bare, few, many = race(f"A stream of {count:,} items", jobs, rounds).values()
    growth = _peak_bytes(rows[10_000], 2 * count) / _peak_bytes(rows[10_000], count // 5)
    return [
        *(
            Ratio(f"BalancedStream, {name}: million items/s", [count / 1e6 / t for t in took], 0.5)
            for name, took in (("10 classes", few), ("10,000 classes", many))
        ),
        Ratio("BalancedStream / a bare loop: time", divide(few, bare)),
        Ratio("BalancedStream: time with 10,000 classes / 10", divide(many, few), at_most=2),
        Ratio("BalancedStream: memory after 10 times the items", [growth], at_most=1.1),
    ]


def _offer(make, batch, *labels):
    reservoir = make()
    for _ in range(STREAM // len(batch["action"])):
        reservoir.add(batch, *labels)


def _scatter(capacity, batch):
    rng, size = np.random.default_rng(0), len(batch["action"])
    stores = {name: np.zeros((capacity, *a.shape[1:]), a.dtype) for name, a in batch.items()}
    for _ in range(STREAM // size):
        slots = rng.integers(0, capacity, size)
        for name, array in batch.items():
            stores[name][slots] = array


def reservoirs(longtail, cores, rounds):
    rng, ratios = np.random.default_rng(0), []
    for capacity, size in (10_000, 64), (10_000, 1024), (100_000, 256):
        batch = {
            "observation": rng.random((size, 64), np.float32),
            "action": rng.integers(0, 18, size),
            "reward": rng.random(size, np.float32),
        }
        balanced = partial(ef.BalancedReservoir, capacity)
        jobs = {
            "scatter": partial(_scatter, capacity, batch),
            "Reservoir": partial(_offer, partial(ef.Reservoir, capacity), batch),
            "BalancedReservoir": partial(_offer, balanced, batch, batch["action"]),
        }
        name = f"{capacity:,} slots, batches of {size}"
        scatter, uniform, even = race(f"{STREAM:,} items: {name}", jobs, rounds).values()
        ratios += [
            Ratio(f"Reservoir / scatter: {name}", divide(uniform, scatter), at_most=1),
            Ratio(f"BalancedReservoir / scatter: {name}", divide(even, scatter)),
        ]
    return ratios


def _split(labels, seed=0):
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        return ef.split(labels, FRACTIONS, seed=seed)["val"]


def _peer_split(table, seed=0):
    from iterstrat.ml_stratifiers import MultilabelStratifiedShuffleSplit

    peer = MultilabelStratifiedShuffleSplit(1, test_size=FRACTIONS["val"], random_state=seed)
    return next(peer.split(table, table))[1]


def _faults(table, val):
    """Items too many or few, classes left out, and the items by which the worst class is off."""
    totals, counts, share = table.sum(axis=0), table[val].sum(axis=0), FRACTIONS["val"]
    absent = np.count_nonzero(totals) - np.count_nonzero(counts)
    return abs(len(val) - share * table.shape[0]), absent, np.abs(counts - share * totals).max()


def splits(longtail, cores, rounds):
    ratios, ways = [], {"iterative-stratification": _peer_split, "split": _split}
    for name in "TACO", "COCO-LT":
        table = read_labels(longtail / SETS[name]).counts.toarray() > 0
        peer, ours = race(
            name, {n: partial(way, table) for n, way in ways.items()}, rounds
        ).values()
        ratios.append(
            Ratio(f"{name}: iterative-stratification / split", divide(peer, ours), at_least=1)
        )
        worst = {
            n: np.max([_faults(table, way(table, seed)) for seed in range(20)], axis=0)
            for n, way in ways.items()
        }
        print_table(
            f"{name}: validation, the worst of 20 seeds",
            ("", "size is off by", "classes left out", "a class is off by"),
            [(n, *(f"{fault:.1f}" for fault in faults)) for n, faults in worst.items()],
        )

    whole = like_lvis(longtail / "lvis/lvis_v1_train_cat_info.json").tocsr() > 0
    tables = {f"{items:,} items": whole[:items] for items in (25_000, 100_000)}
    few, many = race(
        "1,203 classes", {n: partial(_split, t) for n, t in tables.items()}, rounds
    ).values()
    growth = whole.nnz / whole[:25_000].nnz
    per_label = divide(many, [seconds * growth for seconds in few])
    return [
        *ratios,
        Ratio("split: time per label, 100,000 items / 25,000", per_label, at_most=1.5),
        Ratio(
            "split: items that a class is off by, of 1,203",
            [_faults(whole, _split(whole))[2]],
            at_most=1,
        ),
    ]
