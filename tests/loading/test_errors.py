import warnings

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import coco_file, encoded, noise, random_dataset, valid_rows

TRAIN, EVAL = ef.recipes.Detection(24), ef.recipes.Detection(24, mode="eval")


def with_broken(labels, broken):
    images = [b"?" if item in broken else encoded(noise(8, 8)) for item in range(len(labels))]
    return ef.Dataset.from_arrays(images, labels=labels)


@pytest.mark.parametrize("workers", [0, 3])
def test_an_unreadable_image_raises_at_its_batch(load, tmp_path, workers):
    loader = ef.Loader(load(coco_file()), EVAL, 1, workers=workers)
    (tmp_path / "c.jpg").write_bytes(encoded(noise(32, 32))[:700])
    batches = iter(loader)
    assert [next(batches)["index"][0] for _ in range(2)] == [0, 1]
    with pytest.raises(ef.DataError, match="c.jpg cannot be decoded"):
        next(batches)
    assert loader.state_dict()["step"] == 2
    assert list(loader.stats.errors) == [str(tmp_path / "c.jpg")]


def test_a_substitute_has_the_rarest_class_and_is_announced_once():
    data = with_broken([["common", "rare"], ["rare"], ["rare"]] + [["common"]] * 9, broken={0})
    loader = ef.Loader(data, TRAIN, 12, strategy=ef.Sequential(data), on_error="replace")
    with pytest.warns(ef.EvenfeedWarning, match=r"images\[0\] is not an image") as caught:
        batches = list(loader.steps(20))
    assert len(caught) == 1
    assert {batch["index"][0] for batch in batches} == {1, 2}
    assert all(batch["valid"].all() and batch["classes"][0, 0] == 1 for batch in batches)


def test_outside_training_a_substitute_is_not_valid():
    data = with_broken([["a"], ["b"], ["b"], [], ["a"]], broken={1, 2, 3})
    with pytest.warns(ef.EvenfeedWarning) as caught:
        (batch,) = ef.Loader(data, EVAL, 5, on_error="replace")
    assert len(caught) == 3
    assert batch["valid"].tolist() == [True, False, False, False, True]
    assert set(batch["index"]) == {0, 4}
    assert np.array_equal(batch["source_id"], batch["index"])


def test_substitutes_are_the_same_on_any_workers_and_ranks():
    data = random_dataset(21, broken={2, 3, 11, 12})

    def stream(ranks, workers):
        options = {"world_size": ranks, "workers": workers, "on_error": "replace"}
        loaders = [ef.Loader(data, TRAIN, 4 // ranks, rank=r, **options) for r in range(ranks)]
        return [valid_rows(*batches) for batches in zip(*loaders, strict=True)]

    with warnings.catch_warnings(action="ignore"):
        assert stream(1, 0) == stream(1, 4) == stream(4, 2)


@pytest.mark.parametrize(("count", "limit"), [(40, 10), (300, 15)])
def test_too_many_failures_raise(count, limit):
    def run(failures):
        data = with_broken([0] * count, broken=set(range(0, 2 * failures, 2)))
        return list(ef.Loader(data, EVAL, 8, on_error="replace"))

    with warnings.catch_warnings(action="ignore"):
        assert sum(batch["valid"].sum() for batch in run(limit)) == count - limit
        with pytest.raises(ef.DataError, match=f"{limit + 1} of {count} files could not be read"):
            run(limit + 1)


@pytest.mark.parametrize("count", [1, 3, 2000])
def test_no_readable_image_raises_instead_of_searching_for_ever(count):
    loader = ef.Loader(with_broken([0] * count, set(range(count))), TRAIN, 2, on_error="replace")
    with pytest.raises(ef.DataError, match="too many for on_error='replace'"):
        next(iter(loader))
    assert len(loader.stats.errors) <= 101
