"""What both reservoirs share: their items, sampling from them, and their state."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.arrays import outside_torch_compile
from evenfeed.frameworks.backend import Index
from evenfeed.reservoir.store import Store, from_json, to_json

STATE_VERSION = 1


class ReservoirBase(ABC):
    """Slots 0..len-1 hold items. A subclass decides which item goes to which slot."""

    _format: str

    def __init__(self, capacity: int, *, seed: int = 0) -> None:
        self._capacity = checks.integer("capacity", capacity, 1, checks.MAX_EPOCH_ITEMS - 1)
        self._seed = checks.seed(seed)
        self._store: Store | None = None
        self._is_restored = False
        self._samples = 0
        self.clear()

    def __len__(self) -> int:
        return min(self._seen, self._capacity)

    def __repr__(self) -> str:
        held = f"{len(self):,} of {self._capacity:,} items"
        return f"<{type(self).__name__}: {held}, {self._seen:,} seen>"

    @property
    def capacity(self) -> int:
        """The most items that it holds."""
        return self._capacity

    @property
    def seen(self) -> int:
        """The items added since it was made or cleared, kept or not."""
        return self._seen

    @outside_torch_compile
    def items(self) -> Any:
        """A copy of all the items held, as one batch."""
        if self._store is None:
            raise ArgumentError(
                "The reservoir has had no batch, so it has no fields. Add one first."
            )
        return self._store.read(np.arange(len(self)))

    @outside_torch_compile
    def sample(self, n: int, replace: bool = True) -> Any:
        """A batch of `n` items, copied uniformly from those held. Each call makes new draws.

        Without `replace` the items are distinct, and `n` may not exceed len(self).
        """
        n, size = checks.integer("n", n, 0, checks.MAX_EPOCH_ITEMS), len(self)
        replace = checks.flag("replace", replace)
        if self._store is None or (n and not size):
            raise ArgumentError("The reservoir is empty. Add a batch first, or check len().")
        if n > size and not replace:
            raise ArgumentError(
                f"n={n} distinct items are more than the {size} held. Lower n, or use replace=True."
            )
        key = keys.derive(self._seed, keys.Purpose.REPLAY, self._samples)
        batch = self._store.read((_any_slots if replace else _distinct_slots)(key, n, size))
        self._samples += 1
        return batch

    def clear(self) -> None:
        """Forget the stream. It then keeps what a new reservoir would, of any structure."""
        self._seen = 0
        self._restart()

    def state_dict(self) -> dict[str, Any]:
        """JSON values and, under "arrays", a flat dict of copied arrays of the batches' kind."""
        arrays = {} if self._store is None else self._store.leaves(np.arange(len(self)))
        return {
            "format": self._format,
            "version": STATE_VERSION,
            **self._settings(),
            "seed": self._seed,
            "seen": self._seen,
            "samples": self._samples,
            "structure": None if self._store is None else to_json(self._store.structure),
            "arrays": arrays,
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Continue as the reservoir that gave `state` would have, with its seed.

        The items are of the kind of the state's arrays until the next `add`, when they move to that
        batch's frameworks and devices. A state that is refused changes nothing.
        """
        self._check_header(state)
        seed = checks.integer("The state's seed", state.get("seed"), 0, 2**64 - 1)
        seen = checks.integer("The state's seen", state.get("seen"))
        samples = checks.integer("The state's samples", state.get("samples"))
        size, store = min(seen, self._capacity), None
        try:
            if state["structure"] is not None or size:
                items = from_json(state["structure"], state["arrays"])
                store = Store(items, self._capacity)
                if (rows := store.arrays_of(items)[0].shape[0]) != size:
                    raise ValueError(f"its arrays have {rows} rows, not {size}")
                store.fill(items)
            self._restore(state, size)
        except (KeyError, TypeError, ValueError, RecursionError) as error:
            fault = f"it lacks {error}" if isinstance(error, KeyError) else error
            raise ArgumentError(
                f"The state is damaged: {fault}. Load it whole, as state_dict() gave it."
            ) from error
        self._seed, self._seen, self._samples = seed, seen, samples
        self._store, self._is_restored = store, True

    def _check_header(self, state: Any) -> None:
        found = state.get("format") if isinstance(state, Mapping) else None
        if found != self._format:
            raise ArgumentError(
                f"state must be a dict that a {type(self).__name__}'s state_dict() gave, "
                f"got {f'the format {found!r}' if found else checks.show(state)}."
            )
        checks.format_version("The state", state.get("version"), STATE_VERSION)
        for name, ours in self._settings().items():
            if state.get(name) != ours:
                raise ArgumentError(
                    f"{name} is {checks.show(state.get(name))} in the state and {ours!r} here. "
                    f"Make the reservoir with the state's {name}."
                )

    def _prepare(self, batch: Any) -> tuple[Store, list[Any]]:
        """The store for a batch, and the batch's arrays. Nothing changes until `_accept`."""
        store = self._store
        if store is None or not self._seen:
            store = Store(batch, self._capacity)
        elif self._is_restored:
            store.arrays_of(batch, any_framework=True)
            store = Store(batch, self._capacity).fill(self.items())
        return store, store.arrays_of(batch)

    def _accept(self, store: Store, count: int) -> None:
        self._store, self._is_restored = store, False
        self._seen += count

    def _settings(self) -> dict[str, Any]:
        """What a state must agree on."""
        return {"capacity": self._capacity}

    @abstractmethod
    def _restart(self) -> None:
        """Forget what the subclass knows of the stream."""

    def _restore(self, state: Mapping[str, Any], size: int) -> None:
        """Take the subclass's part of a state of `size` items, or raise and change nothing."""
        self._restart()


def _any_slots(key: int, count: int, size: int) -> Index:
    return (keys.fractions(key, count) * size).astype(np.int64)


def _distinct_slots(key: int, count: int, size: int) -> Index:
    """Draw distinct slots, in time proportional to `count` however large the reservoir is."""
    draws = 2 * count
    while draws < size // 2:
        slots = _any_slots(key, draws, size)
        firsts = np.unique(slots, return_index=True)[1]
        if len(firsts) >= count:
            return slots[np.sort(firsts)[:count]]
        draws *= 2
    return keys.permutation(keys.derive(key, 1), size)[:count]
