import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import evenfeed as ef
from tests.builders import assert_fair, by_sizes, quiet_split, refused_as_argument, seeds
from tests.reference import splits as reference

TWO = {"train": 0.8, "val": 0.2}
REAL = ["taco/annotations.json", "coco_voc_lt/coco/coco_lt_train.txt"]
shares = st.lists(st.integers(0, 12), min_size=1, max_size=5).filter(any)
fraction_dicts = shares.map(lambda each: {f"p{n}": s / sum(each) for n, s in enumerate(each)})


def real_labels(shared, name):
    read = ef.load_dataset if name.endswith(".json") else ef.load_labels
    with warnings.catch_warnings(action="ignore"):  # TACO has boxes that need repair
        return ef.Labels(read(shared / "longtail" / name))


def assert_is_partition(parts, count):
    assert sorted(np.concatenate(list(parts.values()))) == list(range(count))
    for items in parts.values():
        assert items.dtype == np.int64
        assert (np.diff(items) > 0).all()


def assert_is_stratified(labels, fractions, parts):
    table = ef.Labels(labels).counts > 0
    assert list(parts) == list(fractions)
    assert_is_partition(parts, table.shape[0])
    for name, items in parts.items():
        assert abs(len(items) - fractions[name] * table.shape[0]) < 1
        gaps = table[items].sum(axis=0) - fractions[name] * table.sum(axis=0)
        assert np.abs(gaps).max(initial=0) <= 1 + 1e-9


@pytest.mark.kernel
@given(st.lists(st.integers(1, 60), min_size=5, max_size=20), fraction_dicts, seeds)
def test_sizes_are_exact_and_each_class_is_within_one(sizes, fractions, seed):
    labels = [*by_sizes(sizes).tolist(), None, None]
    assert_is_stratified(labels, fractions, quiet_split(labels, fractions, seed=seed))


def test_whole_targets_are_met_exactly():
    labels = by_sizes([500, 100, 20, 10])
    parts = ef.split(labels, {"train": 0.7, "val": 0.2, "test": 0.1, "spare": 0})
    counts = [np.bincount(labels[items]).tolist() for items in parts.values()]
    assert counts == [[350, 70, 14, 7], [100, 20, 4, 2], [50, 10, 2, 1], []]


@pytest.mark.kernel
def test_small_multi_label_splits_are_the_best_there_are():
    for seed in range(25):
        table = np.random.RandomState(seed).rand(14, 5) < [0.6, 0.5, 0.3, 0.3, 0.2]
        val = quiet_split(table, {"train": 10 / 14, "val": 4 / 14}, seed=seed)["val"]
        assert reference.faults(table, val, 4 / 14) == reference.fewest_faults(table, 4, 4 / 14)


def test_a_rare_class_reaches_every_part_or_is_named():
    labels = ["cat"] * 97 + ["lynx"] * 2 + ["yeti"]
    with pytest.warns(ef.EvenfeedWarning, match="'val' lacks 1 of 3 classes: 'yeti'. They") as seen:
        parts = ef.split(labels, TWO)
    assert len(seen) == 1
    assert [labels[item] for item in parts["val"]] == ["cat"] * 19 + ["lynx"]
    with pytest.warns(ef.EvenfeedWarning, match="'c' is empty"):
        ef.split([None] * 3, {"a": 0.9, "b": 0.05, "c": 0.05})


def test_every_item_is_as_likely_to_be_held_out():
    labels = np.sort(by_sizes([21, 13, 6]))
    held = np.concatenate([ef.split(labels, TWO, seed=seed)["val"] for seed in range(600)])
    for label in range(3):
        assert_fair(np.bincount(held)[labels == label])


@pytest.mark.kernel
@given(st.lists(st.integers(1, 30), min_size=5, max_size=12), fraction_dicts, seeds)
def test_a_group_is_never_divided_and_no_part_is_empty(sizes, fractions, seed):
    groups = by_sizes([*sizes, 2])
    parts = quiet_split(np.arange(len(groups)) % 7 // 3, fractions, groups=groups, seed=seed)
    assert_is_partition(parts, len(groups))
    assert sum(len(set(groups[items])) for items in parts.values()) == len(sizes) + 1
    assert [len(items) > 0 for items in parts.values()] == [f > 0 for f in fractions.values()]


def test_uneven_groups_still_give_the_fractions_of_items_and_classes():
    rng = np.random.RandomState(0)
    groups = by_sizes(rng.geometric(1 / 40, 300))
    labels = np.where(rng.rand(len(groups)) < 0.9, rng.geometric(0.5, 300).clip(0, 5)[groups], 0)
    labels[np.isin(groups, [10, 20])] = 6
    val = ef.split(labels, TWO, groups=groups)["val"]
    assert len(val) / len(labels) == pytest.approx(0.2, abs=0.005)
    np.testing.assert_allclose((np.bincount(labels[val]) / np.bincount(labels))[:6], 0.2, atol=0.01)
    assert 0 < (labels[val] == 6).sum() < (labels == 6).sum()
    assert (ef.split(labels, TWO, groups=groups[:, None])["val"] == val).all()
    renamed = [(f"patient {-group}", 1) for group in groups]
    assert (ef.split(labels, TWO, groups=renamed)["val"] == val).all()


def held_out_speakers(speakers, seed):
    parts = ef.split(speakers, {"train": 0.9, "val": 0.1}, groups=speakers, seed=seed)
    assert len(parts["val"]) / len(speakers) == pytest.approx(0.1, abs=0.005)
    return set(speakers[parts["val"]])


def test_the_speakers_that_are_held_out_are_typical_and_follow_the_seed():
    sizes = np.random.RandomState(0).randint(10, 500, 180)
    held = [held_out_speakers(by_sizes(sizes), seed) for seed in range(30)]
    assert len(set().union(*held)) > 160
    assert np.mean([sizes[list(each)].mean() for each in held]) == pytest.approx(
        sizes.mean(), rel=0.1
    )
    folds = ef.KFold(5).split(by_sizes(sizes), by_sizes(sizes), by_sizes(sizes))
    assert np.ptp([len(test) for _, test in folds]) < 0.01 * sizes.sum()


def test_a_real_corpus_gives_a_tenth_of_its_speakers(shared):
    labels = ef.load_labels(shared / "speech/nchlt_zulu/train/utt2spk")
    held = [held_out_speakers(labels.counts.indices, seed) for seed in range(5)]
    assert all(14 <= len(each) <= 23 for each in held)
    assert not set.intersection(*held)


def test_a_seed_pins_its_split():
    table = np.arange(1, 31)[:, None] % [2, 3, 5, 7] == 0
    assert ef.split(table, TWO)["val"].tolist() == [0, 3, 6, 14, 15, 23]
    assert ef.split(table, TWO, seed=1)["val"].tolist() == [0, 5, 10, 19, 20, 25]
    grouped = ef.split(table, TWO, groups=np.arange(30) // 3)
    assert grouped["val"].tolist() == [15, 16, 17, 18, 19, 20]
    assert ef.balanced_indices(np.arange(30) % 10 // 9).tolist() == [3, 1, 29, 9, 19, 6]


def test_bad_arguments_are_named():
    labels = [0, 1, 0, 1]
    for message, call in {
        "fractions must be a dict": lambda: ef.split(labels, [0.8, 0.2]),
        "must sum to 1.*sums to 0.2": lambda: ef.split(labels, {"val": 0.2}),
        r"fractions\['a'\] must be a finite number from 0 to 1": lambda: ef.split(
            labels, {"a": 80}
        ),
        "2 parts need at least as many items, but there are 0": lambda: ef.split([], TWO),
        "as many groups .* 4 items make only 1": lambda: ef.split(labels, TWO, groups=[7] * 4),
        "groups has 2 entries, but labels has 4": lambda: ef.split(labels, TWO, groups=[0, 1]),
        r"groups\[2\] is nan": lambda: ef.split(labels, TWO, groups=np.array([0, 1, np.nan, 1])),
        r"groups\[1\] is None": lambda: ef.split(labels, TWO, groups=["a", None, "b", "b"]),
        "groups must be a number or name per item": lambda: ef.split(labels, TWO, groups=np.eye(4)),
        "seed must be at least 0": lambda: ef.split(labels, TWO, seed=-1),
        r"item 1 has \['a', 'b'\]": lambda: ef.balanced_indices([["a"], ["a", "b"]]),
    }.items():
        with refused_as_argument(message):
            call()


@pytest.mark.parametrize("fractions", [TWO, {"train": 0.8, "val": 0.1, "test": 0.1}])
@pytest.mark.parametrize("name", REAL)
def test_real_long_tails_are_within_one(shared, name, fractions):
    labels = real_labels(shared, name)
    for seed in range(40):
        parts = quiet_split(labels, fractions, seed=seed)
        assert_is_stratified(labels, fractions, parts)
        present = {name: labels.counts[items].sum(axis=0) > 0 for name, items in parts.items()}
        assert (present["train"] == (labels.item_counts > 0)).all()
        assert all(each[labels.item_counts >= 5].all() for each in present.values())
        if fractions is TWO:  # only a class with a single item is left out, as it must be
            assert (present["val"] == (labels.item_counts > 1)).all()


@given(st.lists(st.sampled_from(["a", "b", "c", None]), max_size=40), seeds)
def test_balanced_indices_cut_every_class_to_the_smallest(labels, seed):
    chosen = ef.balanced_indices(labels, seed)
    classes = sorted(set(labels) - {None})
    smallest = min(map(labels.count, classes), default=0)
    assert sorted(labels[item] for item in set(chosen)) == sorted(classes * smallest)
    assert (len(chosen), chosen.dtype) == (len(classes) * smallest, np.int64)


def test_balanced_indices_favour_no_item_and_no_order():
    labels = np.repeat([0, 1], [12, 3])
    chosen = np.array([ef.balanced_indices(labels, seed) for seed in range(2000)])
    assert_fair(np.bincount(chosen.ravel())[:12])
    assert_fair(labels[chosen].sum(axis=0))


def test_labels_serve_as_groups():
    y, patients = np.arange(60) % 2, [f"p{n // 5}" for n in range(60)]
    halves = {"train": 0.5, "val": 0.5}
    wanted = ef.split(y, halves, groups=patients)["val"]
    assert ef.split(y, halves, groups=ef.Labels(patients))["val"].tolist() == wanted.tolist()
