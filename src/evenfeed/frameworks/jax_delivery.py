"""Delivering batches to JAX, on one device or sharded over several."""

from typing import Any

import jax
import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.delivery_base import Batch, Delivery, is_text
from evenfeed.frameworks.jax_backend import BACKEND
from evenfeed.frameworks.trees import map_arrays

# These outputs stay in NumPy, because JAX has only 32-bit integers by default.
_IDS = ("index", "source_id")


class JaxDelivery(Delivery):
    """The device may be a Sharding of the batch axis. Each process then supplies its own rows."""

    def replica_place(self) -> tuple[int, int] | None:
        """Processes whose devices hold the same rows, as along a model axis, are one rank."""
        if not self._is_sharded or self._device.is_fully_addressable:
            return None
        starts: dict[int, set[int]] = {}
        by_rows = self._sharding(tuple(self._device.spec)[:1])
        for device, (rows,) in by_rows.devices_indices_map((by_rows.num_devices,)).items():
            starts.setdefault(device.process_index, set()).add(rows.start or 0)
        parts = sorted({min(own) for own in starts.values()})
        if len(parts) == len(starts) or jax.process_index() not in starts:
            return None
        return parts.index(min(starts[jax.process_index()])), len(parts)

    def check_rows(self, rows: int) -> None:
        if self._is_sharded:
            try:
                self._place_array(np.zeros(rows, np.uint8))
            except ValueError as error:
                raise ArgumentError(
                    f"A batch of {rows} rows cannot be divided by device={self._device}. Make "
                    "batch_size a multiple of the devices, and set pad_last or drop_last."
                ) from error

    def check_joined(self, names: tuple[str, ...]) -> None:
        if names and self._is_sharded:
            raise ArgumentError(
                f"The batch's {names[0]!r} joins the objects of all images, which a Sharding "
                "cannot divide. Use Detection with augment=ef.ops.yolo(), or one device."
            )

    @property
    def _is_sharded(self) -> bool:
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
        remedy = "Turn on jax_enable_x64, or name it 'source_id', which stays in NumPy."
        BACKEND.refuse_overflow(f"The batch's {name!r}", batch, remedy)
        return self._place_array(batch)

    def _place_shared(self, shared: Batch) -> Batch:
        if not self._is_sharded:
            return self._place(shared)
        return map_arrays(lambda array: self._shard(array, ()), shared)

    def _place_array(self, array: NDArray[Any]) -> Any:
        if self._is_sharded and not is_text(array):
            return self._shard(array, tuple(self._device.spec)[:1])
        return super()._place_array(array)

    def _shard(self, array: NDArray[Any], axes: tuple[Any, ...]) -> Any:
        return jax.make_array_from_process_local_data(self._sharding(axes), array)

    def _sharding(self, axes: tuple[Any, ...]) -> Any:
        mesh, kind = self._device.mesh, self._device.memory_kind
        return jax.NamedSharding(mesh, jax.sharding.PartitionSpec(*axes), memory_kind=kind)
