"""Operations with fixed shapes that stay on the device, so that a compiler can trace them.

This is the NumPy implementation, and the base class of the frameworks'. The array API standard has
no batched `searchsorted`, and TensorFlow does not follow it. Integers are of the framework's usual
type. An operation on rows works along the last axis.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

WORD_MASK = 2**32 - 1
GRAPH_FUNCTIONS: dict[str, Callable[..., Any]] = {}

F = TypeVar("F", bound=Callable[..., Any])


def graph_function(function: F) -> F:
    """List a function for `GraphOps.run` by its name, since torch's operators take no functions.

    After the ops and its sizes it takes ids, a seed and perhaps flags, and it gives two arrays.
    """
    GRAPH_FUNCTIONS[function.__name__] = function
    return function


class GraphOps:
    """A *word* is 32 random bits. It is held in an int64, so that a product cannot overflow."""

    name = "numpy"

    def asarray(self, values: Any, like: Any) -> Any:
        """A NumPy array, or one of this framework, as an array on the device of `like`."""
        return values

    def kind(self, array: Any) -> str:
        """NumPy's letter for the dtype: "b", "i" or "u", or another for anything else."""
        return array.dtype.kind

    def shape(self, array: Any) -> list[Any]:
        """A size that is not known while tracing is a traced number."""
        return list(array.shape)

    def is_wide_unsigned(self, array: Any) -> bool:
        """Whether `as_integers` could turn some of its values negative."""
        return bool(array.dtype == np.uint64)

    def as_integers(self, array: Any) -> Any:
        return array.astype(np.int64)

    def as_words(self, array: Any) -> Any:
        return self.wrap(self.as_integers(array))

    def wrap(self, words: Any) -> Any:
        return words & WORD_MASK

    def word(self, value: int, like: Any) -> Any:
        """One word, of the shape [1]."""
        return np.full(1, value, np.int64)

    def seed_numbers(self, seed: Any) -> Any:
        return seed

    def halves(self, array: Any) -> tuple[Any, Any]:
        """The low and the high word of each 64-bit value."""
        wide = self.as_integers(array)
        return self.wrap(wide), self.wrap(self.shift_right(wide, 32))

    def xor(self, first: Any, second: Any) -> Any:
        return first ^ second

    def shift_right(self, array: Any, bits: int) -> Any:
        return array >> bits

    def arange(self, count: Any, like: Any) -> Any:
        return np.arange(count)

    def zeros(self, shape: Sequence[Any], like: Any) -> Any:
        return np.zeros(shape, like.dtype)

    def reshape(self, array: Any, shape: Sequence[Any]) -> Any:
        return array.reshape(shape)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return np.where(condition, chosen, other)

    def concat(self, arrays: Sequence[Any]) -> Any:
        return np.concatenate(arrays, axis=-1)

    def cumsum(self, rows: Any) -> Any:
        return np.cumsum(rows, axis=-1)

    def sort(self, rows: Any) -> Any:
        return np.sort(rows, axis=-1)

    def argsort(self, rows: Any) -> Any:
        """It is stable, so that ties fall alike in every framework. No value is negative."""
        return np.argsort(rows, axis=-1, kind="stable")

    def argsort_ids(self, rows: Any) -> Any:
        """`argsort` for long rows, [B, N], of values from -1 that are usually small."""
        return self.argsort(rows)

    def count_below(self, ascending: Any, values: Any) -> Any:
        """For each of values [B, T], how many in its row of ascending [B, N] are smaller."""
        return np.array(list(map(np.searchsorted, ascending, values)), np.int64).reshape(
            values.shape
        )

    def take(self, rows: Any, places: Any) -> Any:
        return np.take_along_axis(rows, places, axis=-1)

    def take_points(self, field: Any, places: Any) -> Any:
        """field[b, places[b, t]] as [B, T, ...]. Gradients flow through it."""
        return field[self.arange(field.shape[0], places)[:, None], places]

    def run(self, function: Callable[..., Any], sizes: tuple[int, ...], *arrays: Any) -> Any:
        """function(self, *sizes, *arrays), as this framework runs or traces it fastest."""
        return function(self, *sizes, *arrays)
