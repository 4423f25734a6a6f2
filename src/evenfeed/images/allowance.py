"""The quarter of a job's memory that its automatic caches share, in any number of processes.

It is divided into slots, and a process claims one by locking that byte of an empty file. The system
lifts the locks when the process ends, however it ends, so no count is ever left wrong.
"""

import os
import tempfile
import time
import weakref
import zlib
from contextlib import suppress
from functools import cache
from itertools import cycle, islice

from evenfeed.core import limits

with suppress(ImportError):
    import fcntl

_SHARE = 0.25
_SLOTS = 1024
_RETRY_SECONDS = 1.0


class Allowance:
    """The bytes that one part of a cache may hold, in the process that made it.

    Args:
        limit: A number of the user's, or None to draw on the shared quarter.
        is_window: Other parts leave an eighth of the slots alone, so that a Loader that starts
            late still has room for its window.

    Attributes:
        ranks: Those on this machine. Where no file can be locked, each takes an equal part.
    """

    def __init__(self, limit: int | None, *, is_window: bool = False) -> None:
        self.is_shared = limit is None
        self.limit = int(limits.memory_bytes() * _SHARE) if limit is None else limit
        self.ranks, self._claimed, self._retry_at = 1, list[int](), 0.0
        self._numbers = range(_SLOTS)[::-1] if is_window else range(_SLOTS * 7 // 8)
        self._next_numbers = cycle(self._numbers)
        self._slots = _slots_of(limits.memory_scope(), os.getpid())
        weakref.finalize(self, self._slots.release, self._claimed, 0)

    def cover(self, size: int) -> bool:
        """Claim or release slots so that `size` bytes may be held. False if there are too few."""
        if not self.is_shared or size > self.limit:
            return size <= self.limit
        needed, slots = -(-size * _SLOTS // self.limit), self._slots
        if len(self._claimed) > needed + bool(size):
            slots.release(self._claimed, needed)
        while len(self._claimed) < needed:
            if time.monotonic() < self._retry_at and slots.is_unchanged:
                return False
            numbers = islice(self._next_numbers, len(self._numbers))
            if (number := next((n for n in numbers if slots.claim(n, self.ranks)), None)) is None:
                self._retry_at, slots.is_unchanged = time.monotonic() + _RETRY_SECONDS, True
                return False
            self._claimed.append(number)
        return True


class _Slots:
    """One process's claims. It takes no lock, since the garbage collector may release some.

    Attributes:
        is_unchanged: Whether it has released none since a search found none free.
    """

    def __init__(self, scope: str, process: int) -> None:
        self._scope, self._process = scope, process
        self._held: dict[int, object] = {}
        self.is_unchanged = False

    def claim(self, number: int, ranks: int) -> bool:
        # A process's own locks never conflict, so its claims are also noted here.
        if self._held.setdefault(number, token := object()) is not token:
            return False
        is_free = number % ranks == 0
        if (file := _lock_file(self._scope)) is not None:
            try:
                fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB, 1, number)
                is_free = True
            except OSError:
                is_free = False
        if not is_free:
            del self._held[number]
        return is_free

    def release(self, numbers: list[int], left: int) -> None:
        """All but the first `left`. A forked process has none of its parent's locks."""
        while len(numbers) > left and self._process == os.getpid():
            number = numbers.pop()
            if (file := _lock_file(self._scope)) is not None:
                fcntl.lockf(file, fcntl.LOCK_UN, 1, number)
            del self._held[number]
            self.is_unchanged = False


_slots_of = cache(_Slots)


@cache
def _lock_file(scope: str) -> int | None:
    """It stays open, because closing it would lift all locks. None where there can be no locks."""
    with suppress(AttributeError, OSError):
        name = f"evenfeed-memory-{os.getuid()}-{zlib.crc32(scope.encode()):x}"
        flags = os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW
        file = os.open(os.path.join(tempfile.gettempdir(), name), flags, 0o600)
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB, 1, _SLOTS)
        return file
    return None
