"""The cores and memory that this process may use, which a container or a scheduler may limit.

Linux states such limits in cgroups, of version 1 or 2. A limit on a parent binds its children too,
and Slurm, Kubernetes and systemd all set theirs on a parent. psutil reads none of this, and joblib
only the top of the tree.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

_ROOT = Path("/")
_ASSUMED_MEMORY_BYTES = 2**33
_NO_LIMIT_BYTES = 2**62  # Version 1 writes a larger number where there is none.


def own_cores() -> int:
    """The cores that this process may be scheduled on."""
    has_affinity = hasattr(os, "sched_getaffinity")
    return len(os.sched_getaffinity(0)) if has_affinity else os.cpu_count() or 1


def machine_cores() -> int:
    """The cores of the machine or container, before a launcher binds each process to some."""
    for folder in _cgroups("cpuset"):
        for name in "cpuset.cpus.effective", "cpuset.effective_cpus":
            with suppress(OSError, ValueError):
                spans = [span.split("-") for span in (folder / name).read_text().split(",")]
                return sum(int(span[-1]) - int(span[0]) + 1 for span in spans)
    return os.cpu_count() or 1


def cpu_quota() -> int | None:
    """The cores' worth of time that the cgroups allow, rounded up. None if there is no limit."""
    quotas = []
    for folder in _cgroups("cpu"):
        for names in ("cpu.max",), ("cpu.cfs_quota_us", "cpu.cfs_period_us"):
            # No limit is written as "max" in version 2, and as -1 in version 1.
            with suppress(OSError, ValueError):
                text = " ".join((folder / name).read_text() for name in names)
                quota, period = map(int, text.split())
                if quota > 0 and period > 0:
                    quotas.append(math.ceil(quota / period))
    return min(quotas, default=None)


def memory_bytes() -> int:
    """The machine's memory, or the lowest limit of a cgroup or of this process's address space."""
    return min([total for total, _ in _memory_limits()], default=_ASSUMED_MEMORY_BYTES)


def memory_scope() -> str:
    """The same for all processes that share the limit which `memory_bytes` gives."""
    return str(min(_memory_limits(), key=lambda limit: limit[0], default=(0, None))[1])


def free_share() -> float:
    """The share that is left of the tightest limit, counting cached files as free. 1 if unknown."""
    shares = [1.0]
    for total, file in _memory_limits():
        with suppress(OSError, LookupError, ValueError):
            shares.append(_free_bytes(total, file) / max(total, 1))
    return min(shares)


def _memory_limits() -> Iterator[tuple[int, Path]]:
    """Each limit in bytes, with the file that stands for it."""
    with suppress(AttributeError, ValueError):  # Windows has no sysconf.
        yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"), _ROOT / "proc/meminfo"
    with suppress(OSError, LookupError):
        file = _ROOT / "proc/self/limits"
        yield _number(file.read_text(), "Max address space"), file
    for folder in _cgroups("memory"):
        for name in "memory.max", "memory.high", "memory.limit_in_bytes":
            with suppress(OSError, ValueError):
                if (limit := int((folder / name).read_text())) < _NO_LIMIT_BYTES:
                    yield limit, folder / name


def _free_bytes(total: int, file: Path) -> int:
    if file.name == "meminfo":
        return 1024 * _number(file.read_text(), "MemAvailable:")
    if file.name == "limits":
        return total - 1024 * _number(file.with_name("status").read_text(), "VmSize:")
    is_old = file.name == "memory.limit_in_bytes"
    usage, prefix = ("memory.usage_in_bytes", "total_") if is_old else ("memory.current", "")
    counts = file.with_name("memory.stat").read_text()
    cached = _number(counts, f"{prefix}active_file") + _number(counts, f"{prefix}inactive_file")
    return total - int(file.with_name(usage).read_text()) + cached


def _number(text: str, name: str) -> int:
    """That which follows `name` at the start of a line, or a LookupError."""
    return int(re.findall(rf"^{name}\s+(\d+)", text, re.MULTILINE)[0])


def _cgroups(controller: str) -> Iterator[Path]:
    """The folders that may hold this process's limits, from its own cgroup upwards.

    A container often mounts its own cgroup as the top. The inner folders then do not exist.
    """
    top = _ROOT / "sys/fs/cgroup"
    own = {top / controller: "/", top: "/"}
    with suppress(OSError, ValueError):
        for line in (_ROOT / "proc/self/cgroup").read_text().splitlines():
            _, controllers, path = line.split(":", 2)
            if not controllers or controller in controllers.split(","):
                own[top / controller if controllers else top] = path
    for mount, path in own.items():
        names = PurePosixPath(path).parts[1:]
        for depth in range(0 if ".." in names else len(names), -1, -1):
            yield mount.joinpath(*names[:depth])
