"""Handing a NumPy batch to a framework and a device, without a copy wherever that is possible.

Each framework keeps a NumPy array alive for as long as it uses the memory, which is all that the
`BufferPool` needs. Only CUDA's copies have to be waited for by hand.
"""

import weakref
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.arrays import BACKENDS, checked_backend
from evenfeed.frameworks.conversion import require
from evenfeed.frameworks.trees import map_arrays

Batch = dict[str, Any]

_IDS = ("index", "source_id")


def new_block(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)


def delivery_for(framework: str, device: Any) -> "Delivery":
    require(checks.choice("framework", framework, BACKENDS))
    if framework == "jax":
        return _Jax(framework, device)
    is_cuda = framework == "torch" and (type(device) is int or str(device).startswith("cuda"))
    return (_Cuda if is_cuda else Delivery)(framework, device)


class Delivery:
    """Makes the framework's arrays of a batch. Text stays in NumPy, except in TensorFlow."""

    def __init__(self, framework: str = "numpy", device: Any = None) -> None:
        self.framework, self._device = framework, device
        self._placed_shared: Batch | None = None
        self._check_device()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.framework, self._device)

    def new_block(self, size: int) -> NDArray[np.uint8]:
        """Memory for the threads to write batches into."""
        return new_block(size)

    def begin(self) -> None:
        """Called by the consumer, before any thread starts."""

    def check_rows(self, rows: int) -> None:
        """Refuse a batch size that the device cannot take."""

    def deliver(self, batch: Batch, shared: Batch) -> Batch:
        """`shared` is the same in every call, and goes to a device only once."""
        if self._device is None and self.framework != "jax":
            return self._place(batch | map_arrays(np.ndarray.view, shared))
        if self._placed_shared is None:
            self._placed_shared = self._place_shared(shared)
        return self._place(batch) | map_arrays(lambda array: array, self._placed_shared)

    def _check_device(self) -> None:
        if self._device is not None:
            checked_backend(self.framework, self._device)

    def _place(self, batch: Batch) -> Batch:
        return batch if self.framework == "numpy" else map_arrays(self._place_array, batch)

    def _place_shared(self, shared: Batch) -> Batch:
        return self._place(shared)

    def _place_array(self, array: NDArray[Any]) -> Any:
        if is_text(array):
            if self.framework != "tensorflow":
                return array
            array = array.astype(object)  # it cannot read NumPy's StringDType
        return BACKENDS[self.framework].from_host(array, self._device)


class _Cuda(Delivery):
    """The threads write into pinned memory, from which a side stream copies.

    The consumer's stream waits for the copy, but its thread does not, so the copy overlaps with
    whatever of the previous step is still running on the GPU.
    """

    def __init__(self, framework: str, device: Any) -> None:
        super().__init__(framework, device)
        self._stream: Any = None
        self._in_flight: list[tuple[Any, Batch]] = []
        weakref.finalize(self, _finish_copies, self._in_flight).atexit = False

    def new_block(self, size: int) -> NDArray[np.uint8]:
        import torch

        with torch.cuda.device(self._stream.device):  # else each rank would open GPU 0 as well
            return torch.empty(size, dtype=torch.uint8, device="cpu", pin_memory=True).numpy()

    def begin(self) -> None:
        """A plain "cuda" means the device that is current now, which a trainer sets late."""
        import torch

        if self._stream is None:
            self._stream = torch.cuda.Stream(self._device)

    def _check_device(self) -> None:
        """Without starting CUDA, after which the process could not fork."""
        import torch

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
        import torch

        side, consumer = self._stream, torch.cuda.current_stream(self._stream.device)

        def copy(array: NDArray[Any]) -> Any:
            if is_text(array):
                return array
            pinned = BACKENDS["torch"].from_host(array, None).pin_memory()  # large ones already are
            tensor = pinned.to(side.device, non_blocking=True)
            tensor.record_stream(consumer)  # or the side stream could reuse it while it is read
            return tensor

        _finish_copies(self._in_flight)
        try:
            with torch.cuda.stream(side):
                return map_arrays(copy, batch)
        finally:
            copied = side.record_event()
            self._in_flight.append((copied, batch))
            consumer.wait_event(copied)


def _finish_copies(in_flight: list[tuple[Any, Batch]]) -> None:
    """Only now may the batches' memory go back to the pool."""
    for copied, _ in in_flight:
        copied.synchronize()
    in_flight.clear()


class _Jax(Delivery):
    """A Sharding divides the batch axis. Over several processes, each gives its rows of it."""

    def check_rows(self, rows: int) -> None:
        if self._is_sharded:
            try:
                self._place_array(np.zeros(rows, np.uint8))
            except ValueError as error:
                raise ArgumentError(
                    f"A batch of {rows} rows cannot be divided by device={self._device}. Make "
                    "batch_size a multiple of the devices, and set pad_last or drop_last."
                ) from error

    @property
    def _is_sharded(self) -> bool:
        import jax

        return isinstance(self._device, jax.NamedSharding)

    def _check_device(self) -> None:
        if not self._is_sharded:
            super()._check_device()
        elif any(axis is not None for axis in tuple(self._device.spec)[1:]):
            raise ArgumentError(
                f"device may divide only the batch axis, got {self._device.spec}. A batch's arrays "
                "share no other. Use PartitionSpec('data'), and divide further inside jit."
            )

    def _place(self, batch: Any, name: Any = "") -> Any:
        if isinstance(batch, dict):
            return {key: self._place(branch, key) for key, branch in batch.items()}
        if isinstance(batch, list):
            if self._is_sharded:
                raise ArgumentError(
                    f"The batch's {name!r} is a list with an entry per image, which a Sharding "
                    "cannot divide. Use a recipe of one size, such as Detection, or one device."
                )
            return [self._place(branch, name) for branch in batch]
        if name in _IDS and batch.dtype == np.int64:
            return batch
        _refuse_overflow(name, batch)
        return self._place_array(batch)

    def _place_shared(self, shared: Batch) -> Batch:
        if not self._is_sharded:
            return self._place(shared)
        return map_arrays(lambda array: self._spread(array, ()), shared)

    def _place_array(self, array: NDArray[Any]) -> Any:
        if self._is_sharded and not is_text(array):
            return self._spread(array, tuple(self._device.spec)[:1])
        return super()._place_array(array)

    def _spread(self, array: NDArray[Any], axes: tuple[Any, ...]) -> Any:
        import jax

        mesh, kind = self._device.mesh, self._device.memory_kind
        sharding = jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes), memory_kind=kind)
        return jax.make_array_from_process_local_data(sharding, array)


def _refuse_overflow(name: str, array: NDArray[Any]) -> None:
    """JAX would cut 64-bit integers to 32 without a word."""
    import jax

    if array.dtype.kind in "iu" and array.itemsize == 8:
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        if (narrowed != array).any():
            raise ArgumentError(
                f"The batch's {name!r} holds {array[narrowed != array][0]}, which JAX's 32 bits "
                "cannot. Turn on jax_enable_x64, or name it 'source_id', which stays in NumPy."
            )


def is_text(array: NDArray[Any]) -> bool:
    """A function's own outputs may be."""
    return array.dtype.kind in "OSTU"
