"""Users' runs and checkpoints depend on these values. Add to the files, but never change them."""

import json
import zlib
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import every_strategy, refused_as_argument

PLANS = json.loads(Path(__file__).with_name("plans.json").read_text())
STATES = json.loads(Path(__file__).with_name("states_v1.json").read_text())

# Items with several classes, with several objects of one, and with none.
COUNTS = (np.arange(1, 27)[:, None] % [2, 3, 5, 13] == 0) * [3, 1, 2, 1]
STRATEGIES = every_strategy() | {
    "sequential": ef.Sequential(26),
    "instance_aware": ef.RepeatFactor(COUNTS, threshold=0.4, power=1, instance_aware=True),
    "round_up": ef.RepeatFactor(COUNTS, round_up=True),
    "class_aware": ef.Balanced(COUNTS, strength=0.5, epoch_size=20),
    "some_shares": ef.Balanced(COUNTS, shares={3: 0.25, None: 0.1}),
    "all_shares": ef.Balanced(COUNTS, shares=ef.effective_number_shares(COUNTS, 0.5)),
    "default_cap": ef.Capped(np.arange(25) % 11),
}


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_seeds_plans_and_each_ranks_part_of_them(name):
    """The last of each strategy's epochs is past 2^31, where queues and quotas start again."""
    for seed, epoch, plan in PLANS[name]:
        assert STRATEGIES[name].plan(8, seed=seed, epoch=epoch).tolist() == plan
        padded = plan + plan[: len(plan) % 2]
        batches = [padded[start : start + 8] for start in range(0, len(plan), 8)]
        for rank in 0, 1:
            own = [np.split(np.array(batch), 2)[rank].tolist() for batch in batches]
            options = {"batch_size": 4, "seed": seed, "rank": rank, "world_size": 2}
            flat = np.concatenate(own).tolist()
            for kind, expected in (ef.BatchSampler, own), (ef.IndexSampler, flat):
                sampler = kind(STRATEGIES[name], **options)
                sampler.set_epoch(epoch)
                assert list(sampler) == expected


def test_a_seeds_large_plans():
    labels = np.arange(1_100_000) ** 2 % 1009
    kinds = ef.Shuffle, ef.Balanced, ef.Weighted, ef.Capped, ef.RepeatFactor
    plans = [kind(labels).plan(64, seed=1, epoch=2) for kind in kinds]
    assert [(*plan[[0, -1]].tolist(), zlib.crc32(plan.astype("<i8"))) for plan in plans] == [
        (933612, 382470, 849670244),
        (821408, 887557, 625691545),
        (517697, 44549, 1175111272),
        (339951, 708966, 634555895),
        (613596, 625641, 1583237202),
    ]


def checksum(lists):
    return zlib.crc32(json.dumps(lists).encode())


def test_a_seeds_batches_by_length():
    few = ef.Balanced([0] * 7 + [1], lengths=range(1, 9))
    assert list(ef.LengthSampler(few, range(1, 9), 12, seed=3)) == [
        [4],
        [7],
        [0, 2, 3],
        [7],
        [7],
        [6],
    ]
    # These fill several windows, and have equal lengths and many copies of the rare items.
    items = np.arange(12_000)
    labels, lengths = items**2 % 1009 % (1 + items % 40), 0.5 + items**3 % 997 / 64
    for strategy, expected in [
        (ef.Shuffle(labels), (520, 1647759767)),
        (ef.Balanced(labels, lengths=lengths), (524, 4053607954)),
    ]:
        sampler = ef.LengthSampler(strategy, lengths, 200, seed=1)
        sampler.set_epoch(2)
        assert (len(sampler), checksum(list(sampler))) == expected


def test_a_seeds_folds():
    (_, test), _ = ef.KFold(2, seed=1).split(COUNTS, COUNTS)
    assert test.tolist() == [3, 4, 8, 11, 13, 14, 16, 18, 19, 21, 22, 23, 25]
    table = np.arange(1, 301)[:, None] % [2, 3, 5, 13, 29] == 0
    for groups, expected in (None, 603175095), (np.arange(300) // 3, 1738632667):
        folds = ef.KFold(5, seed=2).split(table, table, groups)
        assert checksum([test.tolist() for _, test in folds]) == expected


def test_a_seeds_points_in_a_compiled_step():
    """Some instances have fewer points than are drawn, and each row has too many instances."""
    places, seed = np.arange(15_000).reshape(3, -1), (2**40 + 1, 5)
    ids = places**2 % 1013 % 41 - 1
    sampled, _ = ef.points.sample_batch(ids, places, 150, max_instances=20, seed=seed)
    balanced, _ = ef.points.balanced_batch(ids, 3000, seed=seed, valid=places % 3)
    assert (checksum(sampled.tolist()), checksum(balanced.tolist())) == (2586141414, 1153579945)


@pytest.mark.parametrize("name", STRATEGIES)
def test_a_version_1_state_continues_its_stream_without_shares(name):
    old, sampler = STATES[name]["state"], ef.BatchSampler(STRATEGIES[name], 8, seed=11)
    if isinstance(STRATEGIES[name], ef.Balanced):
        sampler.set_shares({None: 0})
    today = old | {"version": 3, "shares": []}
    for state in old, today | {"version": 2}, today:
        sampler.load_state_dict(state)
        assert (sampler.state_dict(), list(sampler)) == (today, STATES[name]["rest"])
    with refused_as_argument("format version 4.*Upgrade"):
        sampler.load_state_dict(old | {"version": 4})


def test_the_version_1_state_of_a_pass_which_a_stateful_dataloader_stores():
    example = {"version": 1, "finished": True, "named": False}
    sampler, resumed = (ef.BatchSampler(ef.Sequential(3), 2) for _ in range(2))
    list(batches := iter(sampler))
    assert batches.state_dict() == example
    resumed.load_state_dict(sampler.state_dict())
    (rest := iter(resumed)).load_state_dict(example)
    assert (list(rest), list(resumed)) == ([], [[0, 1], [2]])
    with refused_as_argument("format version 2"):
        iter(resumed).load_state_dict(example | {"version": 2})
