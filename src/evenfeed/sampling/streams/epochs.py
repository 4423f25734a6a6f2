"""The epoch of a stream, whose passes may run in copies of it."""

import ctypes
import multiprocessing
import os
from multiprocessing.context import get_spawning_popen
from typing import Any

_MAX_WORKERS = 1024


class Epochs:
    """The epoch of each DataLoader worker's next pass, in memory that the workers share.

    Plain numbers would not do. Persistent workers would never hear of `set`, and the others would
    take what they have counted with them when they end.
    """

    def __init__(self, epoch: int = 0) -> None:
        self._owner = 0
        self.set(epoch)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Only a process that is being started can be given shared memory."""
        return super().__reduce_ex__(protocol) if get_spawning_popen() else (Epochs, (self.of(0),))

    def of(self, worker: int) -> int:
        return self._epochs[worker % _MAX_WORKERS]

    def set(self, epoch: int) -> None:
        if self._owner != os.getpid():  # Ranks that are forks must not move each other's epochs.
            self._owner = os.getpid()
            self._epochs = multiprocessing.RawArray(ctypes.c_int64, _MAX_WORKERS)
        self._epochs[:] = [epoch] * _MAX_WORKERS

    def finish(self, worker: int, epoch: int) -> None:
        """Let the next pass have the epoch after this one, unless another has been set since."""
        if self.of(worker) == epoch:
            self._epochs[worker % _MAX_WORKERS] = epoch + 1
