"""Operations on JAX arrays. They need no 64-bit integers: a word is a uint32, which wraps."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.backend import Backend, Index

_DIGITS, _LANES = 256, 16


class JaxBackend(Backend):
    name, xp, word_dtype = "jax", jnp, np.uint32

    def is_traced(self, array: Any) -> bool:
        return isinstance(array, jax.core.Tracer)

    def device_of(self, array: Any) -> Any:
        """A sharding fits only some shapes, so results are replicated over its devices."""
        if isinstance(array.sharding, jax.NamedSharding):
            return jax.NamedSharding(array.sharding.mesh, jax.sharding.PartitionSpec())
        return array.sharding if array.committed else None

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        return jax.device_put(values, jax.devices(device)[0] if isinstance(device, str) else device)

    def new_store(self, like: Any, rows: int) -> Any:
        return jnp.zeros((rows, *like.shape[1:]), like.dtype, device=self.device_of(like))

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        # Unwanted rows get a slot past the end, so that this compiles once per batch size.
        padded = np.full(len(array), len(store))
        padded[rows] = slots
        return _scatter(store, padded, jax.device_put(array, self.device_of(store)))

    def refuse_overflow(self, what: str, array: NDArray[Any], remedy: str) -> None:
        """JAX would silently truncate 64-bit integers to 32 bits."""
        if array.dtype.kind in "iu" and array.itemsize == 8:
            narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
            for value in array[narrowed != array][:1]:
                raise ArgumentError(f"{what} holds {value}, which JAX's 32 bits cannot. {remedy}")

    def is_wide_unsigned(self, array: Any) -> bool:
        return bool(array.dtype == jnp.result_type(jnp.uint))

    def as_integers(self, array: Any) -> Any:
        return array.astype(int)

    def as_words(self, array: Any) -> Any:
        return array.astype("uint32")

    def wrap(self, words: Any) -> Any:
        return words

    def seed_numbers(self, seed: Any) -> Any:
        is_key = jax.dtypes.issubdtype(seed.dtype, jax.dtypes.prng_key)
        return jax.random.key_data(seed) if is_key else seed

    def halves(self, array: Any) -> tuple[Any, Any]:
        wide = array if array.dtype.itemsize >= 4 else self.as_integers(array)
        return self.as_words(wide), self.as_words(wide >> 16 >> 16)

    def argsort_ids(self, rows: Any) -> Any:
        # A shorter row is smaller than the radix sort's table of counts.
        if rows.shape[1] < _DIGITS * _LANES or not len(rows):
            return self.argsort(rows)
        return jax.lax.platform_dependent(rows, cpu=_radix_argsort, default=self.argsort)

    def count_below(self, ascending: Any, values: Any) -> Any:
        return self.as_integers(jax.vmap(jnp.searchsorted)(ascending, values))

    def take(self, rows: Any, places: Any) -> Any:
        return jnp.take_along_axis(rows, places, axis=-1, mode="promise_in_bounds")

    def take_points(self, field: Any, places: Any) -> Any:
        return jax.vmap(lambda points, chosen: points[chosen])(field, places)

    def run(self, function: Callable[..., Any], sizes: tuple[int, ...], *arrays: Any) -> Any:
        """Outside a trace, JAX would compile each of the operations by itself."""
        return _jitted(function, 1 + len(sizes))(self, *sizes, *arrays)


@partial(jax.jit, donate_argnums=0)
def _scatter(store: Any, slots: Any, array: Any) -> Any:
    """The store is donated, so that JAX updates it without a copy."""
    return store.at[slots].set(array, mode="drop")


@cache
def _jitted(function: Callable[..., Any], static_count: int) -> Callable[..., Any]:
    return jax.jit(function, static_argnums=tuple(range(static_count)))


def _radix_argsort(rows: Any) -> Any:
    """On a CPU this is several times as fast as XLA's argsort. Ids below 255 take one pass."""

    def next_pass(state: tuple[Any, Any]) -> tuple[Any, Any]:
        order, rest = state
        digits = jnp.take_along_axis(rest, order, axis=-1) % _DIGITS
        places = _sorted_places(digits.astype(int))
        moved = order.at[jnp.arange(len(order))[:, None], places].set(order, unique_indices=True)
        return moved, rest // _DIGITS

    order = jnp.broadcast_to(jnp.arange(rows.shape[1]), rows.shape)
    values = (rows + 1).astype(jnp.result_type(jnp.uint))
    return jax.lax.while_loop(lambda state: state[1].any(), next_pass, (order, values))[0]


def _sorted_places(digits: Any) -> Any:
    """Where a stable counting sort puts each of digits [B, N].

    A row is cut into lanes with their own counters, so that one step can take a digit of each.
    """

    def count(counts: Any, cells: Any) -> tuple[Any, Any]:
        counts = counts.at[cells].add(1, mode="promise_in_bounds", unique_indices=True)
        return counts, counts.at[cells].get(mode="promise_in_bounds") - 1

    rows, points = digits.shape
    steps = -(-points // _LANES)
    # The padding is sorted to the end, where it moves no point.
    padded = jnp.pad(digits, ((0, 0), (0, steps * _LANES - points)), constant_values=_DIGITS - 1)
    cells = padded.reshape(rows, _LANES, steps) + _DIGITS * jnp.arange(rows)[:, None, None]
    cells = (cells * _LANES + jnp.arange(_LANES)[:, None]).reshape(rows * _LANES, steps)
    counts, turns = jax.lax.scan(count, jnp.zeros(rows * _DIGITS * _LANES, int), cells.T)
    starts = counts.reshape(rows, _DIGITS * _LANES).cumsum(axis=1).ravel() - counts
    return (starts[cells] + turns.T).reshape(rows, steps * _LANES)[:, :points]


BACKEND = JaxBackend()
