"""Which of a job's processes this is, and its share of the machine."""

import json
import os
import re
import sys
from contextlib import suppress
from typing import NamedTuple

from evenfeed.core import checks, limits
from evenfeed.core.errors import ArgumentError, EvenfeedError
from evenfeed.frameworks import distributed

_USUAL_RANKS_PER_MACHINE = 8
# The variables for the rank and for the number of processes. An MPI launcher under Slurm has both
# sets, and its own is the right one.
_LAUNCHERS = (
    ("Horovod", "HOROVOD_RANK", "HOROVOD_SIZE"),
    ("mpirun", "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE"),
    ("mpirun", "MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE"),
    ("mpirun", "PMI_RANK", "PMI_SIZE"),
    ("srun", "SLURM_PROCID", "SLURM_STEP_NUM_TASKS"),
)
_MPI_LOCAL_SIZES = ("OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS", "HOROVOD_LOCAL_SIZE")


class Place(NamedTuple):
    """Where a process stands in its job."""

    rank: int
    world_size: int


class _Job(NamedTuple):
    """`unsure_launcher` also starts independent runs, as in a search for hyperparameters."""

    rank: int
    world_size: int
    unsure_launcher: str | None = None


class Ranks:
    """A rank and world size: as given, or read from the running job at first use.

    Samplers set `host_may_shard`, because a trainer may divide their batches among the ranks
    itself. A job with several processes must then give `world_size`, which says who divides them.

    Under model parallelism several processes need the same rows. `replica_place` is then this
    one's place among the groups of such processes.
    """

    def __init__(
        self,
        rank: int | None,
        world_size: int | str | None,
        *,
        host_may_shard: bool = False,
        replica_place: tuple[int, int] | None = None,
    ) -> None:
        self._replica_place = replica_place
        self._is_stated = world_size is not None or rank is not None
        self._is_undecided = host_may_shard and world_size is None
        self._refuse_undecided()
        self._rank = None if rank is None else checks.integer("rank", rank)
        name = 'world_size, unless it is "auto",' if isinstance(world_size, str) else "world_size"
        is_automatic = world_size is None or world_size == "auto"
        self._world_size = None if is_automatic else checks.integer(name, world_size, 1)
        if self._rank is not None and self._world_size is not None:
            checks.integer(f"rank, with world_size={world_size},", rank, 0, self._world_size - 1)
        self._first: Place | None = None
        self._made_in = os.getpid()

    def place(self) -> Place:
        """The rank and world size, as they were at first use."""
        return self._first or self.confirm()

    def confirm(self) -> Place:
        """Read them again. A change raises, since the steps counted so far would be wrong."""
        self._refuse_undecided()
        now = self._read()
        self._first = self._first or now
        if now != self._first:
            raise EvenfeedError(
                f"This process was rank {self._first.rank} of {self._first.world_size} when the "
                f"loader or sampler was first used, and is now rank {now.rank} of "
                f"{now.world_size}. Start the process group first, or pass rank= and world_size=."
            )
        return now

    def separates_workers(self, worker: int, workers: int) -> bool:
        """Whether the given rank is this worker's own, where each process has `workers` workers."""
        rank, world_size = self._rank, self._world_size
        if rank is None or world_size is None:
            return False
        if world_size == 1:  # A worker that makes its own loader may have its own data.
            return self._made_in == os.getpid()
        processes, left = divmod(world_size, workers)
        has_enough = not left and processes >= job_size()
        return has_enough and worker in (rank % workers, rank // processes)

    def _refuse_undecided(self) -> None:
        if self._is_undecided and (size := job_size()) > 1:
            raise ArgumentError(
                f"This job has {size} processes, so the sampler must be told who divides the "
                'batches among them. Pass world_size="auto" to have it take this rank\'s part '
                "(plain DDP, or Lightning with use_distributed_sampler=False). Pass world_size=1 "
                "if the host does that (Accelerate's prepare, the Hugging Face Trainer)."
            )

    def _read(self) -> Place:
        replica = self._replica_place
        if replica and self._world_size not in (None, 1, replica[1]):
            raise ArgumentError(
                f"world_size={self._world_size}, but device divides the batch into {replica[1]} "
                "part(s), and processes that hold the same part need the same rows. Leave out "
                "rank and world_size."
            )
        if self._world_size is not None and (self._rank is not None or self._world_size == 1):
            return Place(self._rank or 0, self._world_size)
        job = _Job(*replica) if replica else _job()
        if job.unsure_launcher and job.world_size > 1 and not self._is_stated:
            raise ArgumentError(
                f"{job.unsure_launcher} makes this process number {job.rank} of {job.world_size}, "
                'but no process group is set up. If they train one model, pass world_size="auto" '
                "to divide the batches among them. If each is a run of its own, pass world_size=1."
            )
        if self._world_size not in (None, job.world_size):
            raise ArgumentError(
                f"world_size={self._world_size}, but this job has {job.world_size} process(es), "
                "so the rank is unknown. Pass rank= as well."
            )
        if self._rank is not None and self._rank >= job.world_size:
            raise ArgumentError(
                f"rank={self._rank}, but this job has {job.world_size} process(es). "
                "Pass world_size= as well."
            )
        return Place(job.rank if self._rank is None else self._rank, job.world_size)


def job_size() -> int:
    """The number of processes. Some launchers set WORLD_SIZE long before the rank is known."""
    if (launched := _number("WORLD_SIZE") or 1) > 1:
        return launched
    return 1 if (job := _job()).unsure_launcher else job.world_size


def _job() -> _Job:
    """From torch.distributed, JAX, RANK and WORLD_SIZE, or a launcher: the first that is set up."""
    if found := distributed.torch_rank_and_size() or distributed.jax_rank_and_size():
        return _Job(*found)
    rank, world_size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    if not world_size:
        return _tensorflow_job() or _launched_job()
    if world_size == "1":
        return _Job(0, 1)
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ArgumentError(
            f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}. They must be whole "
            "numbers with RANK below WORLD_SIZE. Correct them, or pass rank= and world_size=."
        )
    return _Job(int(rank), int(world_size))


def _tensorflow_job() -> _Job | None:
    """The chief and the workers train. With parameter servers, the chief may feed them all."""
    with suppress(ValueError, LookupError, TypeError, AttributeError):
        config = json.loads(os.getenv("TF_CONFIG", ""))
        cluster, kind, index = config["cluster"], config["task"]["type"], config["task"]["index"]
        chiefs = len(cluster.get("chief", cluster.get("master", ())))
        rank = {"chief": 0, "master": 0, "worker": chiefs}[kind] + int(index)
        size = chiefs + len(cluster.get("worker", ()))
        return _Job(rank, size, "TF_CONFIG" if "ps" in cluster else None)
    return None


def _launched_job() -> _Job:
    # A batch script has SLURM_NTASKS too, but it is one process, whose SLURM_PROCID is 0.
    tasks = [("srun", "SLURM_PROCID", "SLURM_NTASKS")] if _number("SLURM_PROCID") else []
    for launcher, rank_name, size_name in [*_LAUNCHERS, *tasks]:
        rank, size = _number(rank_name), _number(size_name)
        if rank is not None and size is not None and rank < size:
            is_one_job = launcher == "Horovod" or "horovod" in sys.modules
            return _Job(rank, size, None if is_one_job else launcher)
    return _Job(0, 1)


def cores_per_rank(world_size: int) -> int:
    """This process's share of the cores, and of the CPU time, that its machine's ranks may use."""
    own = limits.own_cores()
    # Cores that a launcher has bound this process to are its share already.
    shared = max(own, _cores_of_all_tasks())
    shared = min(shared, limits.cpu_quota() or shared)
    return max(1, min(own, shared // ranks_per_machine(world_size)))


def ranks_per_machine(world_size: int) -> int:
    if stated := _number("LOCAL_WORLD_SIZE") or _mpi_processes() or _slurm_tasks():
        return stated
    if distributed.jax_rank_and_size():  # JAX runs one process per machine, and torch per device.
        return 1
    return min(max(job_size(), world_size), _USUAL_RANKS_PER_MACHINE)


def _cores_of_all_tasks() -> int:
    """The cores that Slurm or an MPI launcher has dealt to this machine's processes, or 0."""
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
