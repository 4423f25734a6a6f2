"""The operations that evenfeed needs on users' arrays, with their NumPy implementation.

The array API standard is not enough here: it has no scatter and no batched `searchsorted`, and
TensorFlow does not follow it.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.frameworks.conversion import to_numpy

Index = NDArray[np.int64]
WORD_MASK = 2**32 - 1
GRAPH_FUNCTIONS: dict[str, Callable[..., Any]] = {}

F = TypeVar("F", bound=Callable[..., Any])


def graph_function(function: F) -> F:
    """List a function for `Backend.run` by its name, since torch's operators take no functions.

    After the ops and its sizes it takes ids, a seed and perhaps flags, and it gives two arrays.
    """
    GRAPH_FUNCTIONS[function.__name__] = function
    return function


class Backend:
    """The backend for NumPy, and the base class of the others.

    *Host* means NumPy in the CPU's memory. A *store* is a preallocated array whose rows `put`
    overwrites. A *word* is 32 random bits, held so that a product wraps or cannot overflow.
    """

    name = "numpy"
    xp: Any = np
    word_dtype: Any = np.int64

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

    def refuse_overflow(self, what: str, array: NDArray[Any], remedy: str) -> None:
        """Refuse NumPy integers that this framework would silently cut."""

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

    # The operations below have fixed shapes and stay on the device, so that a compiler can trace
    # them. Integers are of the framework's usual type, and rows lie along the last axis.

    def asarray(self, values: Any, like: Any) -> Any:
        """A NumPy array, or one of this framework, as an array on the device of `like`."""
        return self.xp.asarray(values)

    def kind(self, array: Any) -> str:
        """NumPy's letter for the dtype: "b", "i" or "u", or another for anything else."""
        return array.dtype.kind

    def shape(self, array: Any) -> list[Any]:
        """A size that is not known while tracing is a traced number."""
        return list(array.shape)

    def is_wide_unsigned(self, array: Any) -> bool:
        """Whether `as_integers` could turn some of its values negative."""
        return self.dtype_name(array) == "uint64"

    def as_integers(self, array: Any) -> Any:
        return array.astype(np.int64)

    def as_words(self, array: Any) -> Any:
        return self.wrap(self.as_integers(array))

    def wrap(self, words: Any) -> Any:
        return words & WORD_MASK

    def word(self, value: int, like: Any) -> Any:
        """One word, of the shape [1]."""
        return self.asarray(np.full(1, value, self.word_dtype), like)

    def seed_numbers(self, seed: Any) -> Any:
        return seed

    def halves(self, array: Any) -> tuple[Any, Any]:
        """The low and the high word of each 64-bit value."""
        wide = self.as_integers(array)
        return self.wrap(wide), self.wrap(self.shift_right(wide, 32))

    def shift_right(self, array: Any, bits: int) -> Any:
        return array >> bits

    def arange(self, count: Any, like: Any) -> Any:
        return self.xp.arange(count)

    def zeros(self, shape: Sequence[Any], like: Any) -> Any:
        return self.xp.zeros(shape, like.dtype)

    def reshape(self, array: Any, shape: Sequence[Any]) -> Any:
        return self.xp.reshape(array, shape)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return self.xp.where(condition, chosen, other)

    def concat(self, arrays: Sequence[Any]) -> Any:
        return self.xp.concat(list(arrays), axis=-1)

    def cumsum(self, rows: Any) -> Any:
        return self.xp.cumsum(rows, -1)

    def sort(self, rows: Any) -> Any:
        return self.xp.sort(rows, axis=-1)

    def argsort(self, rows: Any) -> Any:
        """It is stable, so that ties fall alike in every framework. No value is negative."""
        return self.as_integers(rows.argsort(stable=True))

    def argsort_ids(self, rows: Any) -> Any:
        """`argsort` for long rows, [B, N], of values from -1 that are usually small."""
        return self.argsort(rows)

    def count_below(self, ascending: Any, values: Any) -> Any:
        """For each of values [B, T], how many in its row of ascending [B, N] are smaller."""
        counts = np.array([*map(np.searchsorted, ascending, values)], np.int64)
        return counts.reshape(values.shape)

    def take(self, rows: Any, places: Any) -> Any:
        return np.take_along_axis(rows, places, axis=-1)

    def take_points(self, field: Any, places: Any) -> Any:
        """field[b, places[b, t]] as [B, T, ...]. Gradients flow through it."""
        return field[self.arange(field.shape[0], places)[:, None], places]

    def run(self, function: Callable[..., Any], sizes: tuple[int, ...], *arrays: Any) -> Any:
        """function(self, *sizes, *arrays), as this framework runs or traces it fastest."""
        return function(self, *sizes, *arrays)


BACKEND = Backend()
