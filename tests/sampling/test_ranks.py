import json
import os
import sys
import types

import pytest

import evenfeed as ef
from evenfeed.core import limits
from evenfeed.images.allowance import Allowance
from evenfeed.sampling.ranks import cores_per_rank
from tests import exports
from tests.builders import refused_as_argument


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


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A machine of 64 cores, with these files of the system, of which the process may use some."""

    def set_up(cores, files=None):
        exports.write(tmp_path, files or {})
        monkeypatch.setattr(limits, "_ROOT", tmp_path)
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "sched_getaffinity", lambda _: range(cores), raising=False)

    return set_up


def test_ranks_share_their_machines_cores(job, machine):
    machine(32)
    assert cores_per_rank(1) == 32
    assert cores_per_rank(2) == 16
    job(RANK=0, WORLD_SIZE=4)
    assert cores_per_rank(1) == 8
    job(LOCAL_WORLD_SIZE=2)
    assert cores_per_rank(1) == 16
    job(LOCAL_WORLD_SIZE=64)
    assert cores_per_rank(1) == 1


@pytest.mark.parametrize(
    ("cores", "variables", "share"),
    [
        (8, {"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_PER_TASK": 8}, 8),
        (32, {"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_PER_TASK": 8}, 8),
        (8, {"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_ON_NODE": 32}, 8),
        (32, {"SLURM_NTASKS_PER_NODE": 4, "SLURM_CPUS_ON_NODE": 32}, 8),
        (64, {"SLURM_STEP_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": 1}, 16),
        (64, {"SLURM_STEP_TASKS_PER_NODE": "4(x2),2", "SLURM_NODEID": 2}, 32),
        (16, {"SLURM_NTASKS_PER_NODE": 1, "SLURM_CPUS_ON_NODE": 64, "LOCAL_WORLD_SIZE": 4}, 4),
        (16, {"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 16),
        (32, {"OMPI_COMM_WORLD_LOCAL_SIZE": 4}, 16),
    ],
)
def test_cores_that_a_launcher_has_dealt_are_not_divided_again(
    job, machine, cores, variables, share
):
    machine(cores)
    job(**variables)
    assert cores_per_rank(4) == share


GIB = 2**30
CGROUPS = {
    "version 2, on a parent": {
        "proc/self/cgroup": "0::/pod/box\n",
        "sys/fs/cgroup/pod/cpu.max": "550000 100000\n",
        "sys/fs/cgroup/pod/memory.max": f"{GIB}\n",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000\n",
        "sys/fs/cgroup/pod/box/memory.max": "max\n",
    },
    "version 1, on a parent": {
        "proc/self/cgroup": "4:memory:/job/step\n2:cpu,cpuacct:/other\n0::/\n",
        "sys/fs/cgroup/cpu/cpu.cfs_quota_us": "-1\n",
        "sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000\n",
        "sys/fs/cgroup/cpu/other/cpu.cfs_quota_us": "300000\n",
        "sys/fs/cgroup/cpu/other/cpu.cfs_period_us": "50000\n",
        "sys/fs/cgroup/memory/job/memory.limit_in_bytes": f"{GIB}\n",
        "sys/fs/cgroup/memory/job/step/memory.limit_in_bytes": "9223372036854771712\n",
    },
    "a container that sees only its own": {
        "proc/self/cgroup": "0::/docker/abc\n",
        "sys/fs/cgroup/cpu.max": "600000 100000\n",
        "sys/fs/cgroup/memory.max": f"{GIB}\n",
    },
}


@pytest.mark.parametrize("files", CGROUPS.values(), ids=CGROUPS)
def test_threads_and_cache_fit_the_cgroups(job, machine, files):
    machine(64, files)
    assert (cores_per_rank(1), Allowance(None).limit) == (6, GIB // 4)
    job(LOCAL_WORLD_SIZE=2)
    assert (cores_per_rank(2), Allowance(None).limit) == (3, GIB // 4)


def test_mpi_ranks_share_only_their_containers_cores(job, machine):
    machine(12, {"sys/fs/cgroup/cpuset.cpus.effective": "0-7,16,20-22\n"})
    job(OMPI_COMM_WORLD_LOCAL_SIZE=4)
    assert cores_per_rank(4) == 3


def tf_config(kind, index, **cluster):
    hosts = {name: ["127.0.0.1:0"] * count for name, count in cluster.items()}
    return {"TF_CONFIG": json.dumps({"cluster": hosts, "task": {"type": kind, "index": index}})}


@pytest.mark.parametrize(
    "variables",
    [
        tf_config("worker", 1, worker=2),
        tf_config("worker", 0, chief=1, worker=1),
        {"HOROVOD_RANK": 1, "HOROVOD_SIZE": 2},
    ],
)
def test_a_launcher_of_one_training_job_gives_the_rank(small, job, variables):
    job(**variables)
    assert first_items(small).tolist() == [2, 3]
    assert first_items(small, world_size=1).tolist() == [0, 1]
    assert list(ef.BatchSampler(ef.Sequential(4), 2, world_size="auto")) == [[2, 3]]
    with refused_as_argument("who divides the batches"):
        ef.BatchSampler(ef.Sequential(4), 2)


def test_mpirun_gives_the_rank_of_a_program_that_uses_horovod(small, job, monkeypatch):
    job(OMPI_COMM_WORLD_RANK=1, OMPI_COMM_WORLD_SIZE=2)
    monkeypatch.setitem(sys.modules, "horovod", types.ModuleType("horovod"))
    assert first_items(small).tolist() == [2, 3]


@pytest.mark.parametrize(
    "variables",
    [
        tf_config("worker", 0, chief=1, worker=1, ps=3),
        {"OMPI_COMM_WORLD_RANK": 1, "OMPI_COMM_WORLD_SIZE": 2},
        {"PMI_RANK": 1, "PMI_SIZE": 2, "SLURM_PROCID": 0, "SLURM_STEP_NUM_TASKS": 1},
        {"SLURM_PROCID": 1, "SLURM_STEP_NUM_TASKS": 2},
        {"SLURM_PROCID": 1, "SLURM_NTASKS": 2},
    ],
)
def test_a_launcher_that_also_starts_separate_runs_needs_world_size(small, job, variables):
    job(**variables)
    for use in lambda: first_items(small), lambda: len(ef.BatchSampler(ef.Shuffle(4), 2)):
        with refused_as_argument('number 1 of 2.*world_size="auto".*world_size=1'):
            use()
    for world_size, items in ("auto", [2, 3]), (2, [2, 3]), (1, [0, 1]):
        assert first_items(small, world_size=world_size).tolist() == items
        assert next(iter(ef.BatchSampler(ef.Sequential(4), 2, world_size=world_size))) == items
    job(RANK=1, WORLD_SIZE=2)
    assert first_items(small).tolist() == [2, 3]


@pytest.mark.parametrize(
    "variables",
    [
        tf_config("evaluator", 0, worker=2),
        tf_config("chief", 0, chief=1),
        {"TF_CONFIG": "[not json"},
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 8},  # the batch script itself
        {"SLURM_PROCID": 0, "SLURM_NTASKS": 8, "SLURM_STEP_NUM_TASKS": 1},
    ],
)
def test_a_process_that_runs_alone_gets_every_batch(small, job, variables):
    job(**variables)
    assert first_items(small).tolist() == [0, 1]
