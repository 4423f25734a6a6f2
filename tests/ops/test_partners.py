"""Rows that borrow other images are still a pure function of their place."""

import pickle
import warnings
from collections import Counter

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import evenfeed as ef
from evenfeed import ops
from evenfeed.images.stores import Stored
from evenfeed.recipes import Detection
from evenfeed.sampling.partners import NEARBY_STEPS, partner_positions
from tests.builders import encoded, leaves, noise, random_dataset, shapes_dataset
from tests.ops.lists import Planned, any_list

MIXED = [ops.Mosaic(), ops.Affine((0.5, 1.5), 20), ops.MixUp(), ops.HSV()]


def rows_of(batch):
    """The bytes of each valid row, for any recipe without anchors."""
    rows = [{} for _ in batch["index"]]
    for name, value in batch.items():
        for n, row in enumerate(rows):
            is_joined = "batch_idx" in batch and name in ("cls", "bboxes", "has_mask")
            own = (
                value[batch["batch_idx"] == n]
                if is_joined
                else value[n]
                if name != "batch_idx"
                else 0
            )
            row[name] = {key: np.asarray(leaf).tobytes() for key, leaf in leaves(own).items()}
    return [row for row, is_valid in zip(rows, batch["valid"], strict=True) if is_valid]


def epoch_rows(data, recipe, global_batch, ranks=1, **options):
    loaders = [
        ef.Loader(data, recipe, global_batch // ranks, rank=rank, world_size=ranks, **options)
        for rank in range(ranks)
    ]
    steps = zip(*map(list, loaders), strict=True)
    return [row for batches in steps for batch in batches for row in rows_of(batch)]


def as_files(data):
    """As JPEGs, whose sizes are unknown until they are read."""
    parts = {name: [getattr(sample, name) for sample in data] for name in ("labels", "masks")}
    return ef.Dataset.from_arrays([encoded(sample.image) for sample in data], **parts)


FILES = as_files(shapes_dataset(43))
RECIPES = [
    lambda augment: Detection(24, True, augment=augment, max_instances=40),
    lambda augment: ef.recipes.Yolo(32, task="segment", augment=augment),
    lambda augment: ef.recipes.RTDetr(sizes=[16, 32], augment=augment),
    lambda augment: ef.recipes.Detr(16, 24, augment=augment, multiple_of=4),
    lambda augment: ef.recipes.Torchvision(16, 24, True, augment=augment),
]


@settings(max_examples=25)
@given(any_list(), st.sampled_from(RECIPES), st.sampled_from([1, 3, 10, 43]))
def test_rows_are_the_same_on_any_workers_ranks_and_caches(augment, make, count):
    """43 items have enough steps for nearby partners, and end in a short batch."""
    data, recipe = FILES.subset(range(count)), make(augment)
    expected = epoch_rows(data, recipe, 4, workers=0, cache=None, window_bytes=0)
    assert len(expected) == count
    assert epoch_rows(data, recipe, 4, ranks=2, workers=3, pad_last=True) == expected
    assert epoch_rows(data, recipe, 4, ranks=4, workers=0, cache="memory") == expected


def test_resuming_dropping_the_last_batch_and_a_cache_folder_change_no_row(tmp_path):
    recipe, options = Detection(24, augment=MIXED), {"strategy": ef.RepeatFactor(FILES)}
    whole = ef.Loader(FILES, recipe, 4, **options)
    expected = [rows_of(batch) for _ in range(2) for batch in whole]
    for step in 1, 9, len(whole) - 1:
        loader = ef.Loader(FILES, recipe, 4, cache=tmp_path, **options)
        loader.load_state_dict(loader.state_dict() | {"step": step})
        copy = pickle.loads(pickle.dumps(loader))
        assert [rows_of(batch) for _ in range(2) for batch in copy] == expected[step:]
    dropping = [*map(rows_of, ef.Loader(FILES, recipe, 4, drop_last=True, **options))]
    assert dropping == expected[: len(dropping)]


@given(st.integers(1, 400), st.integers(1, 12), st.integers(0, 2**64 - 1))
def test_partners_are_other_places_of_the_same_slot_nearby(length, batch, key):
    positions = np.arange(length + batch)[: -(-length // batch) * batch]
    partners = partner_positions(positions, key, length, batch)
    assert partners.min() >= 0
    assert partners.max() < length
    for own, row in zip(range(length), partners.tolist(), strict=False):
        assert len({own, *row}) == min(length, 8)
    if length // batch > NEARBY_STEPS:
        steps, rest = np.divmod(partners - positions[:, None], batch)
        assert not rest.any()
        assert np.abs(steps).max() <= NEARBY_STEPS
        assert partners.max() < length // batch * batch


@pytest.mark.parametrize("batch", [4, 100])
def test_partners_follow_the_strategy(batch):
    data = ef.Dataset.from_arrays([noise(4, 4)] * 400, labels=[0] * 396 + [1] * 4)
    loader = ef.Loader(data, Planned(4, augment=[ops.Mosaic()]), batch, strategy=ef.Balanced(data))
    items = [layer["item"] for b in loader for layers in b["layers"] for layer in layers[1:]]
    assert np.mean(np.array(items) >= 396) == pytest.approx(0.5, abs=0.05)


@pytest.fixture
def decodes(monkeypatch):
    counts, decode = Counter(), Stored.decode

    def counting(stored, *arguments):
        counts[stored.name] += 1
        return decode(stored, *arguments)

    monkeypatch.setattr(Stored, "decode", counting)
    return counts


@pytest.mark.parametrize("ranks", [1, 8])
def test_each_rank_decodes_about_one_image_a_row(decodes, ranks):
    data = ef.Dataset.from_arrays([encoded(noise(8, 8))] * 160 * ranks, labels=[0] * 160 * ranks)
    options = {"rank": 0, "world_size": ranks, "workers": 3, "cache": None}
    loader = ef.Loader(data, Detection(8, augment=MIXED), 4, **options)
    list(loader)
    assert 150 <= decodes.total() <= 170


@pytest.mark.parametrize(("images", "low", "high"), [(80, 160, 170), (12, 300, 640), (0, 400, 640)])
def test_the_window_is_bounded_in_bytes(decodes, images, low, high):
    data = ef.Dataset.from_arrays([encoded(noise(64, 64))] * 160, labels=[0] * 160)
    recipe, room = Detection(64, augment=[ops.Mosaic()]), images * 32 * 32 * 3  # halved
    list(ef.Loader(data, recipe, 4, workers=0, cache=None, window_bytes=room))
    assert low <= decodes.total() <= high


def damaged(kind):
    """Item 5 has no header, or else a good header and no pixels."""
    images = [encoded(noise(40, 30, n)) for n in range(48)]
    images[5] = b"no image" if kind == "header" else images[5][:700]
    return ef.Dataset.from_arrays(images, labels=[n % 2 for n in range(48)])


@pytest.mark.parametrize("kind", ["header", "pixels"])
@pytest.mark.parametrize(
    "augment", [MIXED, [ops.Apply(lambda s, _: s), *MIXED], [ops.CopyPaste(3)]]
)
def test_an_unreadable_partner_is_one_file_and_its_borrowers_stay(kind, augment):
    data, recipe = damaged(kind), Detection(24, augment=augment)
    loader = ef.Loader(data, recipe, 4, on_error="replace", strategy=ef.Sequential(data))
    with pytest.warns(ef.EvenfeedWarning, match=r"images\[5\]") as caught:
        items = np.concatenate([batch["index"] for batch in loader])
    assert (len(caught), list(loader.stats.errors)) == (1, ["item 5"])
    assert set(np.flatnonzero(items != np.arange(48))) <= {5}
    with warnings.catch_warnings(action="ignore"):
        alone = epoch_rows(data, recipe, 4, on_error="replace", workers=0)
        assert epoch_rows(data, recipe, 4, ranks=2, on_error="replace", cache="memory") == alone


@pytest.mark.parametrize("kind", ["header", "pixels"])
def test_an_unreadable_partner_is_blamed_itself(kind):
    """Item 5 is a row of step 1 only."""
    data = damaged(kind)
    loader = ef.Loader(data, Detection(24, augment=[ops.Mosaic()]), 4, strategy=ef.Sequential(data))
    with pytest.raises(ef.DataError, match=r"images\[5\]"):
        [loader.batch(epoch, step) for epoch in range(3) for step in range(2, 10)]
    assert list(loader.stats.errors) == ["item 5"]


def test_an_unreadable_donor_of_an_augment_is_blamed_itself():
    data = random_dataset(12, broken=[1, 2])
    recipe = Detection(24, augment=ef.Augment(copy_paste=4))
    loader = ef.Loader(data, recipe, 4, on_error="replace")
    with pytest.warns(ef.EvenfeedWarning):
        list(loader)
    assert sorted(loader.stats.errors) == ["item 1", "item 2"]


def test_one_sample_borrows_from_the_bound_dataset():
    recipe = Planned(16, augment=[ops.Mosaic()]).bind(FILES.subset(range(6)))
    items = {layer["item"] for seed in range(20) for layer in recipe(FILES[0], seed)["layers"]}
    assert items == set(range(6))
