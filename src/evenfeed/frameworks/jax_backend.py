"""Operations on JAX arrays. JAX is imported only when one is used."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.backend import Backend, Index


class JaxBackend(Backend):
    name = "jax"

    def is_traced(self, array: Any) -> bool:
        import jax

        return isinstance(array, jax.core.Tracer)

    def device_of(self, array: Any) -> Any:
        """A sharding fits only some shapes, so results are replicated over its devices."""
        import jax

        if isinstance(array.sharding, jax.NamedSharding):
            return jax.NamedSharding(array.sharding.mesh, jax.sharding.PartitionSpec())
        return array.sharding if array.committed else None

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        import jax

        return jax.device_put(values, jax.devices(device)[0] if isinstance(device, str) else device)

    def new_store(self, like: Any, rows: int) -> Any:
        import jax

        return jax.numpy.zeros((rows, *like.shape[1:]), like.dtype, device=self.device_of(like))

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        import jax

        # Unwanted rows get a slot past the end, so that this compiles once per batch size.
        padded = np.full(len(array), len(store))
        padded[rows] = slots
        return _jax_scatter()(store, padded, jax.device_put(array, self.device_of(store)))


def refuse_overflow(what: str, array: NDArray[Any], remedy: str) -> None:
    """JAX would silently truncate 64-bit integers to 32 bits."""
    import jax

    if array.dtype.kind in "iu" and array.itemsize == 8:
        narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
        if (narrowed != array).any():
            raise ArgumentError(
                f"{what} holds {array[narrowed != array][0]}, which JAX's 32 bits cannot. {remedy}"
            )


@cache
def _jax_scatter() -> Callable[..., Any]:
    import jax

    def scatter(store: Any, slots: Any, array: Any) -> Any:
        return store.at[slots].set(array, mode="drop")

    # The store is donated, so that JAX updates it without a copy.
    return jax.jit(scatter, donate_argnums=0)
