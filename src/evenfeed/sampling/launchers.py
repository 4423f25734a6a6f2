"""What launchers say in the environment: how many processes there are, and where they run."""

import json
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from evenfeed.core import limits

# The variables for the rank and for the number of processes. An MPI launcher under Slurm has both
# sets, and its own is the right one.
_VARIABLES = (
    ("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"),
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("mpirun", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("mpirun", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "HOROVOD_LOCAL_SIZE")


class Launch(NamedTuple):
    """A launcher's account of this process.

    Attributes:
        is_one_job: Whether the processes are sure to train one model. `srun` and `mpirun` also
            start independent runs, as in a search for hyperparameters.
    """

    launcher: str
    rank: int
    world_size: int
    is_one_job: bool


def other_launch() -> Launch | None:
    """The launch that started this process, from a launcher that sets no RANK and WORLD_SIZE."""
    if found := _tensorflow_launch():
        return found
    # A batch script has SLURM_NTASKS too, but it is one process, whose SLURM_PROCID is 0.
    tasks = [("srun", "SLURM_PROCID", "SLURM_NTASKS")] if _number("SLURM_PROCID") else []
    for launcher, rank_name, size_name in [*_VARIABLES, *tasks]:
        rank, size = _number(rank_name), _number(size_name)
        if rank is not None and size is not None and rank < size:
            return Launch(launcher, rank, size, launcher == "Horovod" or "horovod" in sys.modules)
    return None


def local_processes() -> int | None:
    """How many of the job's processes run on this machine, if a launcher says so."""
    return _number("LOCAL_WORLD_SIZE") or _mpi_processes() or _slurm_tasks()


def cores_of_all_tasks() -> int:
    """The cores that a launcher has dealt to this machine's processes, or 0 if none deals them.

    Slurm and MPI launchers may bind each process to its own part of these.
    """
    if (_mpi_processes() or 1) > 1:
        return limits.machine_cores()
    if (tasks := _slurm_tasks() or 1) == 1:
        return 0
    stated = tasks * (_number("SLURM_CPUS_PER_TASK") or 0) or _number("SLURM_CPUS_ON_NODE")
    return stated or limits.machine_cores()


def _number(name: str) -> int | None:
    text = os.getenv(name, "")
    return int(text) if text.isdecimal() else None


def _mpi_processes() -> int | None:
    return next(filter(None, map(_number, _MPI_LOCAL_SIZES)), None)


def _slurm_tasks() -> int | None:
    """On this node. Slurm writes "4(x2),3" for two nodes with four tasks and one with three."""
    node = _number("SLURM_NODEID") or 0
    runs = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.getenv("SLURM_STEP_TASKS_PER_NODE", ""))
    for tasks, nodes in runs:
        node -= int(nodes or 1)
        if node < 0:
            return int(tasks)
    return _number("SLURM_NTASKS_PER_NODE")


def _tensorflow_launch() -> Launch | None:
    """The chief and the workers train. With parameter servers, the chief may feed them all."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(os.getenv("TF_CONFIG", ""))
        cluster, kind, index = config["cluster"], config["task"]["type"], config["task"]["index"]
        chiefs = len(cluster.get("chief", cluster.get("master", ())))
        rank = {"chief": 0, "master": 0, "worker": chiefs}[kind] + int(index)
        size = chiefs + len(cluster.get("worker", ()))
        return Launch("TF_CONFIG", rank, size, "ps" not in cluster)
    return None
