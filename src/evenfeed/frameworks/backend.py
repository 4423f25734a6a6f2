"""The few operations that evenfeed needs on users' arrays, with their NumPy implementation.

Indices are always worked out in NumPy, so that a seed gives the same result in every framework.
The array API standard is not enough here: it has no scatter, and TensorFlow does not follow it.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.frameworks.conversion import to_numpy

Index = NDArray[np.int64]


class Backend:
    """The backend for NumPy, and the base class of the others.

    A *store* is a preallocated array whose rows are overwritten by `put`. *Host* means NumPy in
    the CPU's memory.
    """

    name = "numpy"

    def is_traced(self, array: Any) -> bool:
        return False

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def device_of(self, array: Any) -> Any:
        return None

    def to_host(self, array: Any) -> NDArray[Any]:
        return to_numpy(array)

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        """An array of this framework on `device`. It may share memory with `values`."""
        if device not in (None, "cpu"):
            raise ValueError("NumPy arrays live on the CPU")
        return values

    def copy(self, array: Any) -> Any:
        """An array that the caller may change or, in JAX, donate."""
        return array.copy()

    def gather(self, array: Any, *index: Index) -> Any:
        """A copy of array[index], for indices into the leading axes. Gradients flow through it."""
        return array[index]

    def new_store(self, like: Any, rows: int) -> Any:
        """Zeros, with the dtype, device and row shape of `like`."""
        return np.zeros((rows, *like.shape[1:]), like.dtype)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        """Do store[slots] = array[rows] without gradients, and return the store.

        The slots are distinct. Use the result from then on, since JAX cannot write in place.
        """
        store[slots] = array.take(rows, 0) if array.flags.c_contiguous else array[rows]
        return store
