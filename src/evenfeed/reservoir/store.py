"""Preallocated rows for each array of a nested batch."""

from typing import Any, Self

import numpy as np

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks import trees
from evenfeed.frameworks.arrays import in_backend
from evenfeed.frameworks.backend import Index
from evenfeed.reservoir.layout import Field, layout_of
from evenfeed.reservoir.texts import Texts


class Store:
    """Room for `capacity` items like those of `batch`, on its devices.

    Attributes:
        structure: The batch's containers, with each array replaced by its name.
    """

    def __init__(self, batch: Any, capacity: int) -> None:
        self._texts = Texts(batch)
        batch = self._texts.as_arrays(batch)
        self.structure = trees.map_leaves(lambda name, _: name, batch, "batch")
        leaves = trees.named_leaves(batch, "batch")
        if not leaves:
            raise ArgumentError("batch holds no array. Give arrays with a row per item.")
        self._layout = layout_of("batch", batch)
        self.fields = [Field(name, array) for name, array in leaves.items()]
        self._arrays = [
            field.backend.new_store(array, capacity)
            for field, array in zip(self.fields, leaves.values(), strict=True)
        ]

    def arrays_of(self, batch: Any, any_framework: bool = False) -> list[Any]:
        """A batch's arrays in the order of `fields`. Raises unless the batch fits."""
        arrays: list[Any] = []
        self._layout.collect(self._texts.as_arrays(batch), arrays, any_framework)
        count = arrays[0].shape[0]
        for array in arrays:
            if array.shape[0] != count:
                name = next(f.name for f, a in zip(self.fields, arrays, strict=True) if a is array)
                raise ArgumentError(
                    f"{name} has {array.shape[0]} rows, but {self.fields[0].name} has {count}. "
                    "Give each array a row per item."
                )
        return arrays

    def write(self, slots: Index, arrays: list[Any], rows: Index) -> None:
        """Copy these rows to these slots, which are distinct."""
        for at, field in enumerate(self.fields):
            self._arrays[at] = field.backend.put(self._arrays[at], slots, arrays[at], rows)

    def read(self, slots: Index) -> Any:
        """A batch of copies."""
        return trees.with_leaves(self.structure, self.leaves(slots).values())

    def leaves(self, slots: Index) -> dict[str, Any]:
        """Copies of these rows of each field, by its name."""
        pairs = zip(self.fields, self._arrays, strict=True)
        return self._texts.as_given({f.name: f.backend.gather(a, slots) for f, a in pairs})

    def fill(self, batch: Any) -> Self:
        """Copy a whole batch, which may be of other frameworks, to the first slots."""
        arrays = self.arrays_of(batch, any_framework=True)
        if count := arrays[0].shape[0]:
            moved = [
                in_backend(field.name, array, field.backend, field.dtype_name)
                for field, array in zip(self.fields, arrays, strict=True)
            ]
            self.write(np.arange(count), moved, np.arange(count))
        return self
