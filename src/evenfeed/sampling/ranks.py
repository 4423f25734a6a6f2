"""Which of a job's processes this is."""

import os
from typing import NamedTuple

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, EvenfeedError
from evenfeed.frameworks import distributed

_LOCAL_SIZE_VARIABLES = ("LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "SLURM_NTASKS_PER_NODE")
_USUAL_RANKS_PER_MACHINE = 8


class Place(NamedTuple):
    """Where a process stands in its job."""

    rank: int
    world_size: int


class Ranks:
    """A rank and world size: as given, or read from the running job at first use.

    Samplers set `host_may_shard`, because a trainer may divide their batches among the ranks
    itself. A job with several processes must then give `world_size`, which says who divides them.
    """

    def __init__(
        self, rank: int | None, world_size: int | str | None, *, host_may_shard: bool = False
    ) -> None:
        self._is_undecided = host_may_shard and world_size is None
        self._refuse_undecided()
        self._rank = None if rank is None else checks.integer("rank", rank)
        name = 'world_size, unless it is "auto",' if isinstance(world_size, str) else "world_size"
        is_automatic = world_size is None or world_size == "auto"
        self._world_size = None if is_automatic else checks.integer(name, world_size, 1)
        if self._rank is not None and self._world_size is not None:
            checks.integer(f"rank, with world_size={world_size},", rank, 0, self._world_size - 1)
        self._first: Place | None = None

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

    def _refuse_undecided(self) -> None:
        if self._is_undecided and (size := _job_size()) > 1:
            raise ArgumentError(
                f"This job has {size} processes, so the sampler must be told who divides the "
                'batches among them. Pass world_size="auto" to have it take this rank\'s part '
                "(plain DDP, or Lightning with use_distributed_sampler=False). Pass world_size=1 "
                "if the host does that (Accelerate's prepare, the Hugging Face Trainer)."
            )

    def _read(self) -> Place:
        if self._world_size is not None and (self._rank is not None or self._world_size == 1):
            return Place(self._rank or 0, self._world_size)
        job = _job_place()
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
        return job if self._rank is None else Place(self._rank, job.world_size)


def _job_place() -> Place:
    """From torch.distributed, JAX, or RANK and WORLD_SIZE. The first that is set up decides."""
    found = distributed.torch_rank_and_size() or distributed.jax_rank_and_size()
    return Place(*found) if found else _environment_place()


def cores_per_rank(world_size: int) -> int:
    """This process's share of the cores that it may run on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    cores = len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1
    return max(1, cores // ranks_per_machine(world_size))


def ranks_per_machine(world_size: int) -> int:
    stated = [int(n) for name in _LOCAL_SIZE_VARIABLES if (n := os.getenv(name, "")).isdecimal()]
    if stated:
        return max(stated[0], 1)
    if distributed.runs_one_process_per_machine():
        return 1
    return min(max(_job_size(), world_size), _USUAL_RANKS_PER_MACHINE)


def _job_size() -> int:
    """The number of processes. Some launchers set WORLD_SIZE long before the rank is known."""
    launched = os.getenv("WORLD_SIZE", "")
    return int(launched) if launched.isdecimal() and int(launched) > 1 else _job_place().world_size


def _environment_place() -> Place:
    rank, world_size = os.getenv("RANK", ""), os.getenv("WORLD_SIZE", "")
    if world_size in ("", "1"):
        return Place(0, 1)
    if not (rank.isdecimal() and world_size.isdecimal() and int(rank) < int(world_size)):
        raise ArgumentError(
            f"The environment has RANK={rank!r} and WORLD_SIZE={world_size!r}. They must be whole "
            "numbers with RANK below WORLD_SIZE. Correct them, or pass rank= and world_size=."
        )
    return Place(int(rank), int(world_size))
