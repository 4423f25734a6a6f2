import os

import pytest

import evenfeed as ef
from evenfeed.sampling.ranks import cores_per_rank


@pytest.fixture
def job(monkeypatch):
    def enter(**variables):
        for name, value in variables.items():
            monkeypatch.setenv(name, str(value))

    return enter


def first_items(data, **options):
    return ef.Loader(data, ef.recipes.Detection(16, mode="eval"), 2, **options).batch(0, 0)["index"]


def test_the_environment_is_read_at_first_use(small, job):
    loader = ef.Loader(small, ef.recipes.Detection(16, mode="eval"), 2)
    job(RANK=2, WORLD_SIZE=3)
    assert (len(loader), next(iter(loader))["index"].tolist()) == (4, [4, 5])
    assert first_items(small, world_size=1).tolist() == [0, 1]
    assert first_items(small, world_size=3).tolist() == [4, 5]
    assert first_items(small, rank=1).tolist() == [2, 3]


def test_a_later_change_raises(small, job):
    loader = ef.Loader(small, ef.recipes.Detection(16), 2)
    assert len(loader) == 11
    job(RANK=1, WORLD_SIZE=2)
    with pytest.raises(ef.EvenfeedError, match="was rank 0 of 1 .* now rank 1 of 2"):
        next(iter(loader))


@pytest.mark.parametrize(
    ("variables", "options", "message"),
    [
        ({}, {"world_size": 2}, "Pass rank= as well"),
        ({}, {"rank": 1}, "Pass world_size= as well"),
        ({}, {"rank": 2, "world_size": 2}, "rank, with world_size=2, must be at most 1"),
        ({"WORLD_SIZE": 4}, {}, "RANK='' and WORLD_SIZE='4'"),
        ({"RANK": 4, "WORLD_SIZE": 4}, {}, "RANK below WORLD_SIZE"),
    ],
)
def test_an_unknown_rank_is_never_guessed(small, job, variables, options, message):
    job(**variables)
    with pytest.raises(ValueError, match=message):
        first_items(small, **options)


def test_ranks_share_their_machines_cores(job, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(32), raising=False)
    assert cores_per_rank(1) == 32
    assert cores_per_rank(2) == 16
    job(RANK=0, WORLD_SIZE=4)
    assert cores_per_rank(1) == 8
    job(LOCAL_WORLD_SIZE=2)
    assert cores_per_rank(1) == 16
    job(LOCAL_WORLD_SIZE=64)
    assert cores_per_rank(1) == 1
