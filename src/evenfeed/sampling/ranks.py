"""Which of a job's processes this is."""

import os
from typing import NamedTuple

from evenfeed.core import checks, limits
from evenfeed.core.errors import ArgumentError, EvenfeedError
from evenfeed.frameworks import distributed
from evenfeed.sampling import launchers

_USUAL_RANKS_PER_MACHINE = 8


class Place(NamedTuple):
    """Where a process stands in its job."""

    rank: int
    world_size: int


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
        job = Place(*replica) if replica else _job_place()
        if not (replica or self._is_stated):
            _refuse_unsure_launch()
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
    """From torch.distributed, JAX, RANK and WORLD_SIZE, or a launcher: the first that is set up."""
    if launch := _launch():
        return Place(launch.rank, launch.world_size)
    found = distributed.torch_rank_and_size() or distributed.jax_rank_and_size()
    return Place(*found) if found else _environment_place()


def _launch() -> launchers.Launch | None:
    is_set_up = distributed.torch_rank_and_size() or distributed.jax_rank_and_size()
    return None if is_set_up or os.getenv("WORLD_SIZE") else launchers.other_launch()


def _refuse_unsure_launch() -> None:
    if (launch := _launch()) and launch.world_size > 1 and not launch.is_one_job:
        raise ArgumentError(
            f"{launch.launcher} makes this process number {launch.rank} of {launch.world_size}, "
            'but no process group is set up. If they train one model, pass world_size="auto" to '
            "divide the batches among them. If each is a run of its own, pass world_size=1."
        )


def cores_per_rank(world_size: int) -> int:
    """This process's share of the cores, and of the CPU time, that its machine's ranks may use."""
    own = limits.own_cores()
    # Cores that a launcher has bound this process to are its share already.
    shared = max(own, launchers.cores_of_all_tasks())
    shared = min(shared, limits.cpu_quota() or shared)
    return max(1, min(own, shared // ranks_per_machine(world_size)))


def ranks_per_machine(world_size: int) -> int:
    if stated := launchers.local_processes():
        return stated
    if distributed.jax_rank_and_size():  # JAX runs one process per machine, and torch per device.
        return 1
    return min(max(job_size(), world_size), _USUAL_RANKS_PER_MACHINE)


def job_size() -> int:
    """The number of processes. Some launchers set WORLD_SIZE long before the rank is known."""
    launched = os.getenv("WORLD_SIZE", "")
    if launched.isdecimal() and int(launched) > 1:
        return int(launched)
    return 1 if (launch := _launch()) and not launch.is_one_job else _job_place().world_size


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
