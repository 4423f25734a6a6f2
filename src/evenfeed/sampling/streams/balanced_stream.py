"""A stream in which the classes have the shares that were asked for."""

import ctypes
import itertools
import math
import multiprocessing
import operator
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from multiprocessing.context import get_spawning_popen
from typing import Any

import numpy as np

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError
from evenfeed.core.settings import FixedSettings
from evenfeed.frameworks import torch_data
from evenfeed.labels.counts import ClassName
from evenfeed.sampling.strategies.loops import Int64
from evenfeed.sampling.strategies.shares import Shares, checked_shares
from evenfeed.sampling.streams.mixer import Mixer
from evenfeed.sampling.streams.tally import Tally

_MAX_WORKERS = 1024


class BalancedStream(FixedSettings):
    """Balances items that can only be iterated. It yields one item for each that it reads.

    A class with too few items repeats those that it has, evenly, and loses none. A class with too
    many skips some, and others in the next epoch. The same items, seed and epoch give the same
    stream. It has no stored state. A torch DataLoader takes it as an `IterableDataset`.

    Args:
        items: Any iterable, in shuffled order. One that is sorted by class is an error.
        label: A key of each item, or a function of it. It gives a class, None, a list of classes
            or a multi-hot row. An item with several classes counts for the rarest of them.
        strength: As for `Balanced`, by the counts so far.
        shares: Instead of `strength`, as for `Balanced`.
        buffer: The most items to hold. A quarter of them is read before the first is yielded.
        seed: Decides the order, and which items are skipped.

    Example:
        >>> rows = [{"label": "lynx" if n % 10 == 0 else "cat"} for n in range(1000)]
        >>> stream = ef.BalancedStream(rows, "label")
        >>> len(list(stream)), stream.seen, stream.delivered
        (1000, {'lynx': 100, 'cat': 900}, {'lynx': 500, 'cat': 500})
    """

    _also_fixed = ("epoch",)

    def __init__(
        self,
        items: Iterable[Any],
        label: Any,
        *,
        strength: float = 1.0,
        shares: Mapping[Any, float] | None = None,
        buffer: int = 10_000,
        seed: int = 0,
    ) -> None:
        if isinstance(items, str | bytes | Mapping) or not isinstance(items, Iterable):
            raise ArgumentTypeError(
                f"items must be an iterable of items, such as one split of a streaming dataset, "
                f"got {checks.show(items)}."
            )
        self._items, self._label = items, label
        self._strength = checks.number("strength", strength, 0, 1)
        if shares is not None and self._strength != 1:
            raise ArgumentError("strength and shares both set the shares. Give only one of them.")
        self._shares = None if shares is None else checked_shares(shares)
        self._buffer, self._seed = checks.integer("buffer", buffer, 4), checks.seed(seed)
        self._epochs, self._latest, self._has_ended = _Epochs(), Tally(self._buffer), False
        torch_data.register_iterable_dataset(BalancedStream)

    def __repr__(self) -> str:
        return f"<BalancedStream: epoch {self.epoch}, delivered {checks.show(self.delivered)}>"

    @property
    def epoch(self) -> int:
        """The epoch of the next pass. A pass that goes beyond its first items moves it on."""
        return self._epochs.of(0)

    @property
    def seen(self) -> dict[ClassName | None, int]:
        """The items of each class that this process's latest pass has read and mixed."""
        return self._latest.by_name(self._latest.seen)

    @property
    def delivered(self) -> dict[ClassName | None, int]:
        """The items of each class that this process's latest pass has yielded."""
        return self._latest.by_name(self._latest.delivered())

    def set_epoch(self, epoch: int) -> None:
        """Start the next pass at this epoch, and tell `items` if they have this method too."""
        self._epochs.set(checks.integer("epoch", epoch))
        if hasattr(self._items, "set_epoch"):
            self._items.set_epoch(epoch)

    def __iter__(self) -> Iterator[Any]:
        torch_data.register_iterable_dataset(BalancedStream)  # A spawned worker has not heard.
        worker, workers = torch_data.iterable_dataset_worker() or (0, 1)
        # An iterator may begin again at each `iter`, or after its end. A slice of it does neither.
        source = itertools.islice(self._source(worker, workers), None)
        self._latest = tally = Tally(self._buffer)
        epoch = self._epochs.of(worker)
        # The items of one round go out while those of the next come in, so each has a quarter.
        size, key = self._buffer // 4, keys.derive(self._seed, epoch, keys.Purpose.ADMISSION)
        mixer = Mixer(lambda seen: self._shares_of(tally, seen), 2 * size, key)
        label = self._label if callable(self._label) else operator.itemgetter(self._label)
        held, tables = list[Any](), np.empty((0, 1), np.int64)
        if not (arrivals := list(itertools.islice(source, size))) and self._has_ended:
            raise ArgumentError(
                "items is an iterator, which the first pass has used up. Pass an object that can "
                "be iterated again, or make a new stream for each epoch, with the epoch as seed."
            )
        while arrivals:
            table = tally.read(self._labels(label, arrivals))
            delivered, kept = mixer.mix(tally.count_arrivals(table, len(arrivals) == size))
            held, tables = held + arrivals, _stacked(tables, table)
            going = tally.begin_round([held[at] for at in delivered.tolist()], tables[delivered])
            held, tables, arrivals = [held[at] for at in kept.tolist()], tables[kept], []
            for item in going:
                # A later step may change an item in place, which its repeats must not show.
                yield item.copy() if type(item) in (dict, list) else item
                for arrival in source:
                    arrivals.append(arrival)
                    break
            self._epochs.finish(worker, epoch)
        self._has_ended = isinstance(self._items, Iterator)
        tally.refuse_sorted_pass()
        if workers == 1:
            self._refuse_absent_shares(tally)

    def _source(self, worker: int, workers: int) -> Iterable[Any]:
        if workers == 1 or not torch_data.is_copied_to_workers(self, self._items):
            return self._items
        if isinstance(self._items, Sequence):
            return self._items[worker::workers]
        raise ArgumentError(
            f"Each of the DataLoader's {workers} workers would read all of items. Make items a "
            "torch IterableDataset that divides them by get_worker_info(), or use num_workers=1."
        )

    def _labels(self, label: Callable[[Any], Any], items: list[Any]) -> list[Any]:
        try:
            return list(map(label, items))
        except (LookupError, TypeError) as error:
            if callable(self._label):
                raise
            example = list(items[0]) if isinstance(items[0], Mapping) else items[0]
            raise DataError(
                f"An item has no {checks.show(self._label)}. One has {checks.show(example)}. Pass "
                "as label a key that every item has, or a function of an item."
            ) from error

    def _shares_of(self, tally: Tally, seen: Int64) -> Shares:
        """The items without a class keep their natural share, unless `shares` names None."""
        natural, is_class = seen / seen.sum(), (seen > 0) & (np.arange(len(seen)) > 0)
        if self._shares is None:
            weights = np.where(is_class, natural ** (1 - self._strength), 0)
            return np.where(is_class, weights * (1 - natural[0]) / (weights.sum() or 1), natural)
        asked, is_other = np.zeros(len(seen)), seen > 0
        for name, share in self._shares.items():
            if (number := tally.numbers.get(name)) is not None and number < len(seen):
                asked[number], is_other[number] = share * (seen[number] > 0), False
        rest = 1 - math.fsum(self._shares.values())
        if rest < -1e-9 and (is_other & is_class).any():
            name = tally.names[np.flatnonzero(is_other & is_class)[0]]
            raise ArgumentError(
                f"shares leaves out {checks.show(name)}, so its values are fractions, but they sum "
                f"to {1 - rest:g}. Keep the sum at most 1, or name every class."
            )
        if is_other[0] and rest < 1e-3:
            rest = asked.sum() * natural[0] / (1 - natural[0] or 1)
        asked[is_other] = max(rest, 0) * natural[is_other] / (natural[is_other].sum() or 1)
        if not asked.any():
            self._refuse_absent_shares(tally)
            raise ArgumentError(
                f"shares are all 0 for the classes that have come, {checks.show(tally.names[1:])}"
                ". Give a share to one of them."
            )
        return asked / asked.sum()

    def _refuse_absent_shares(self, tally: Tally) -> None:
        for name, share in (self._shares or {}).items():
            if share and tally.numbers.get(name) is None:
                raise ArgumentError(
                    f"shares asks for {checks.show(name)}, of which no item has come. The stream's "
                    f"classes are {checks.show(tally.names[1:])}."
                )


def _stacked(first: Int64, second: Int64) -> Int64:
    table = np.full((len(first) + len(second), max(first.shape[1], second.shape[1])), -1)
    table[: len(first), : first.shape[1]], table[len(first) :, : second.shape[1]] = first, second
    return table


class _Epochs:
    """The epoch of each DataLoader worker's next pass, in memory that the workers share.

    Plain numbers would not do. Persistent workers would never hear of `set`, and the others would
    take what they have counted with them when they end.
    """

    def __init__(self, epoch: int = 0) -> None:
        self._owner = 0
        self.set(epoch)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """Only a process that is being started can be given shared memory."""
        return super().__reduce_ex__(protocol) if get_spawning_popen() else (_Epochs, (self.of(0),))

    def of(self, worker: int) -> int:
        return self._epochs[worker % _MAX_WORKERS]

    def set(self, epoch: int) -> None:
        if self._owner != os.getpid():  # Ranks that are forks must not move each other's epochs.
            self._owner = os.getpid()
            self._epochs = multiprocessing.RawArray(ctypes.c_int64, _MAX_WORKERS)
        self._epochs[:] = [epoch] * _MAX_WORKERS

    def finish(self, worker: int, epoch: int) -> None:
        """Let the next pass have the epoch after this one, unless another has been set since."""
        if self.of(worker) == epoch:
            self._epochs[worker % _MAX_WORKERS] = epoch + 1
