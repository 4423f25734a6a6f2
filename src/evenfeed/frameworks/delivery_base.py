"""Handing a NumPy batch to a framework and a device, without a copy wherever that is possible.

Each framework keeps a NumPy array alive for as long as it uses the memory, which is all that the
`BufferPool` needs. Only CUDA's copies have to be waited for by hand.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.frameworks.arrays import backend_named, checked_backend
from evenfeed.frameworks.trees import map_arrays

Batch = dict[str, Any]


def new_block(size: int) -> NDArray[np.uint8]:
    return np.empty(size, np.uint8)


class Delivery:
    """Makes the framework's arrays of a batch. Text stays in NumPy, except in TensorFlow."""

    block_growth: float = 2
    """The room that a block gets where sizes vary. Plain memory costs nothing until it is used."""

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
        """Prepare for a pass. It is called in the consumer's thread, before any worker starts."""

    def replica_place(self) -> tuple[int, int] | None:
        """Where several processes need the same rows: this one's part, and the number of parts."""
        return None

    def check_rows(self, rows: int) -> None:
        """Refuse a batch size that the device cannot take."""

    def check_joined(self, names: tuple[str, ...]) -> None:
        """Refuse outputs that have no batch axis, if the device needs one."""

    def deliver(self, batch: Batch, shared: Batch) -> Batch:
        """Convert and merge both. `shared` is the same in every call, so it is copied only once."""
        if self._device is None and self.framework != "jax":
            return self._place(batch | map_arrays(np.ndarray.view, shared))
        if self._placed_shared is None:
            self._placed_shared = self._place_shared(shared)
        return self._place(batch) | map_arrays(lambda array: array, self._placed_shared)

    def _check_device(self) -> None:
        checked_backend(self.framework, self._device)

    def _place(self, batch: Batch) -> Batch:
        return batch if self.framework == "numpy" else map_arrays(self._place_array, batch)

    def _place_shared(self, shared: Batch) -> Batch:
        return self._place(shared)

    def _place_array(self, array: NDArray[Any]) -> Any:
        if is_text(array):
            if self.framework != "tensorflow":
                return array
            array = array.astype(object)  # TensorFlow cannot read NumPy's StringDType.
        return backend_named(self.framework).from_host(array, self._device)


def is_text(array: NDArray[Any]) -> bool:
    """Whether it holds strings or objects, as the output of a user's function may."""
    return array.dtype.kind in "OSTU"
