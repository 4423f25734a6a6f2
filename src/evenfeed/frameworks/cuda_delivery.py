"""Delivering batches to a CUDA device through torch."""

import mmap
import os
import weakref
from contextlib import suppress
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.frameworks.delivery_base import Batch, Delivery, is_text, new_block
from evenfeed.frameworks.torch_backend import BACKEND
from evenfeed.frameworks.trees import map_arrays

_HOST_REGISTER_PORTABLE = 1


class CudaDelivery(Delivery):
    """The threads write into pinned memory, from which a side stream copies.

    The consumer's stream waits for the copy, but its thread does not, so the copy overlaps with
    whatever of the previous step is still running on the GPU.
    """

    block_growth = 1.125  # Pinned memory is taken whole, whether or not it is used.

    def __init__(self, framework: str, device: Any) -> None:
        super().__init__(framework, device)
        self._stream: Any = None
        self._can_register = True
        self._in_flight: list[tuple[Any, Batch]] = []
        weakref.finalize(self, _finish_copies, self._in_flight).atexit = False

    def new_block(self, size: int) -> NDArray[np.uint8]:
        """torch's allocator rounds each size up to a power of two, so this pins its own pages."""
        # Without choosing the device, every rank would also open a context on GPU 0.
        with torch.cuda.device(self._stream.device):
            if self._can_register:
                if (block := _registered_block(size, self._stream.device)) is not None:
                    return block
                self._can_register = False
                warn("CUDA would not pin the batches in place, so they may take twice the memory.")
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def begin(self) -> None:
        """Make the stream only now: "cuda" means the current device, which trainers set late."""
        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)

    def _check_device(self) -> None:
        """This must not start CUDA, because the process could not fork after that."""
        try:
            count = torch.cuda.device_count()
            number = self._device if type(self._device) is int else torch.device(self._device).index
            if not 0 <= (number or 0) < count:
                raise RuntimeError(f"it sees {count} CUDA devices")
        except RuntimeError as error:
            raise ArgumentError(
                f"device={checks.show(self._device)} cannot be used with torch ({error})."
            ) from error

    def _place(self, batch: Batch) -> Batch:
        side, consumer = self._stream, torch.cuda.current_stream(self._stream.device)

        def copy(array: NDArray[Any]) -> Any:
            if is_text(array):
                return array
            # Large arrays come from `new_block`, so they are pinned already and are not copied.
            pinned = BACKEND.from_host(array, None).pin_memory()
            tensor = pinned.to(side.device, non_blocking=True)
            # This stops the side stream from reusing the memory while the consumer reads it.
            tensor.record_stream(consumer)
            return tensor

        _finish_copies(self._in_flight)
        try:
            with torch.cuda.stream(side):
                return map_arrays(copy, batch)
        finally:
            copied = side.record_event()
            self._in_flight.append((copied, batch))
            consumer.wait_event(copied)


def _registered_block(size: int, device: Any) -> NDArray[np.uint8] | None:
    """Pinned until it is dropped, or None if CUDA refuses. No two blocks may share a page."""
    size += -size % mmap.PAGESIZE
    memory = new_block(size + mmap.PAGESIZE)
    start = -memory.ctypes.data % mmap.PAGESIZE
    block = memory[start : start + size]
    address = block.ctypes.data
    if int(torch.cuda.cudart().cudaHostRegister(address, size, _HOST_REGISTER_PORTABLE)):
        # CUDA keeps the error until it is read, which torch does after each kernel that it starts.
        with suppress(RuntimeError):
            torch.ones(1, device=device)
        return None
    weakref.finalize(block, _unregister, address, memory, device, os.getpid()).atexit = False
    return block


def _unregister(address: int, _memory: object, device: Any, process: int) -> None:
    """It holds the memory, which must outlive its pinning. A forked process may not call CUDA."""
    if process == os.getpid():
        with torch.cuda.device(device):
            torch.cuda.cudart().cudaHostUnregister(address)


def _finish_copies(in_flight: list[tuple[Any, Batch]]) -> None:
    """Wait for the copies, and then release their batches, so that the pool may reuse them."""
    for copied, _ in in_flight:
        copied.synchronize()
    in_flight.clear()
