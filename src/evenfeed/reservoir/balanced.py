"""A sample of a stream in which the classes are as even as they can be."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.arrays import as_array_like, find_backend, on_host, outside_torch_compile
from evenfeed.frameworks.backend import Index
from evenfeed.reservoir.base import ReservoirBase
from evenfeed.reservoir.eviction import ClassHeaps

_NONE = np.empty(0, np.int64)


class BalancedReservoir(ReservoirBase):
    """Holds `capacity` items of a stream of labelled batches, with its classes as even as can be.

    Once it is full, an item enters only in place of one of a largest class, or of its own. A class
    that has lost an item is within one of the largest, and what each holds is a uniform sample of
    its items so far (Chrysakis and Moens, 2020). Classes need not be known in advance. What is kept
    depends only on the seed and the stream. Use it from one thread at a time.

    Args:
        capacity: The most items to hold. Room for them is made at the first batch, on its devices.
        seed: Decides what is kept and what is sampled.

    Example:
        >>> memory = ef.BalancedReservoir(20)
        >>> memory.add(np.zeros((500, 17)), np.repeat([0, 1], [490, 10]))
        >>> memory.counts
        {0: 10, 1: 10}
    """

    _format = "evenfeed.BalancedReservoir"
    _classes: "_Classes"
    _heaps: ClassHeaps

    @property
    def counts(self) -> dict[Any, int]:
        """The items held of each class seen, in the order of the classes."""
        held = self._heaps.counts[self._classes.numbers]
        return dict(zip(self._classes.names.tolist(), held.tolist(), strict=True))

    @outside_torch_compile
    def add(self, batch: Any, labels: Any) -> None:
        """Offer a batch's items, in order. Those that enter are copied, without gradients.

        Args:
            batch: As in `Reservoir.add`. To get the labels back in samples, put them in here too.
            labels: [items], a class for each: integers, bools or text.
        """
        store, arrays = self._prepare(batch)
        count = arrays[0].shape[0]
        self._classes, numbers = self._classes.numbering(_checked_labels(labels, count))
        self._heaps = self._heaps.with_room(len(self._classes.names), len(self))
        key = keys.derive(self._seed, keys.Purpose.ADMISSION)
        priorities = keys.random_bits(key, count, skip=self._seen)
        slots, rows = self._heaps.admit(len(self), numbers, priorities)
        if len(slots):
            store.write(slots, arrays, rows)
        self._accept(store, count)

    def state_dict(self) -> dict[str, Any]:
        """JSON values and, under "arrays", a flat dict of copied arrays of the batches' kind."""
        state = super().state_dict()
        state["classes"] = self._classes.names.tolist()
        if size := len(self):
            # A row has the item's class and the two halves of its priority. It is int32, because
            # JAX would truncate 64 bits.
            table = np.empty((size, 3), np.int32)
            table[:, 0] = np.argsort(self._classes.numbers)[self._heaps.labels[:size]]
            table[:, 1:] = self._heaps.priorities[:size, None].astype("<u8").view("<i4")
            like = next(filter(find_backend, state["arrays"].values()), None)
            state["arrays"]["ledger"] = as_array_like(like, table)
        return state

    def _restore(self, state: Mapping[str, Any], size: int) -> None:
        names = _checked_labels(state["classes"], len(state["classes"]))
        classes, numbers = _Classes().numbering(names)
        table = on_host("ledger", state["arrays"]["ledger"]) if size else np.empty((0, 3), np.int32)
        if table.shape != (size, 3) or table.dtype != np.int32:
            raise ValueError(f"its ledger is not int32 [{size}, 3]")
        if ((table[:, 0] < 0) | (table[:, 0] >= len(names))).any():
            raise ValueError("its ledger has a class that it does not list")
        priorities = table[:, 1:].astype("<i4", order="C").view("<u8").ravel().astype(np.uint64)
        self._heaps = ClassHeaps.of(self._capacity, len(names), numbers[table[:, 0]], priorities)
        self._classes = classes

    def _restart(self) -> None:
        self._classes = _Classes()
        self._heaps = ClassHeaps.of(self._capacity, 1, _NONE, _NONE.astype(np.uint64))


class _Classes(NamedTuple):
    """The classes seen, sorted, and the number that each has in the heaps."""

    names: NDArray[Any] = _NONE
    numbers: Index = _NONE

    def numbering(self, labels: NDArray[Any]) -> tuple["_Classes", Index]:
        """The classes with those of `labels` among them, and each label's number."""
        if not len(labels):
            return self, _NONE
        known = self.names if len(self.names) else labels[:0]
        if known.dtype.kind != labels.dtype.kind:
            raise ArgumentTypeError(
                f"labels has {checks.show(labels[0])}, but earlier classes are like "
                f"{checks.show(known[0])}. Use either text or integers throughout."
            )
        places = np.searchsorted(known, labels)
        new = labels[known.take(places, mode="clip") != labels] if len(known) else labels
        if not len(new):
            return self, self.numbers[places]
        new = np.unique(new)
        before = np.searchsorted(known, new)
        # New names may be longer, and so need a wider string dtype.
        names = np.insert(known.astype(np.result_type(known, new)), before, new)
        numbers = np.insert(self.numbers, before, np.arange(len(known), len(names)))
        return _Classes(names, numbers).numbering(labels)


def _checked_labels(labels: Any, count: int) -> NDArray[Any]:
    """Validate the labels, and return them as an int64 or text array of shape [count]."""
    values = on_host("labels", labels)
    if values.shape not in ((count,), (count, 1)):
        raise ArgumentError(
            f"labels has the shape {list(values.shape)}, but the batch has {count} items. "
            "Give one class per item; for one-hot rows, their argmax."
        )
    values = values.ravel()
    if values.dtype.kind in "biu" or not count:
        if values.dtype == np.uint64 and values.max(initial=0) >= 2**63:
            raise ArgumentError(f"labels has {values.max()}, which is over the limit of 2^63 - 1.")
        return values.astype(np.int64, copy=False)
    # NumPy turns a list of text and numbers into text, so the list itself is looked at.
    entries = np.array(labels if isinstance(labels, list | tuple) else values, object).ravel()
    return np.array(list(map(_text, entries.tolist())))


def _text(label: object) -> str:
    if isinstance(label, str):
        return str.__str__(label)  # For an enum member, str() may give its name instead.
    if isinstance(label, bytes):  # TensorFlow holds text as bytes.
        return label.decode(errors="backslashreplace")
    raise ArgumentTypeError(
        f"labels must be all integers or all text, but it holds {checks.show(label)}. "
        "Convert it, and leave out items without a class."
    )
