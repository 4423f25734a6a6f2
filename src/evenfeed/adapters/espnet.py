"""Strategies as ESPnet samplers."""

from collections.abc import Iterator
from typing import Any

from evenfeed.core.errors import ArgumentError
from evenfeed.core.settings import DefaultInt, FixedSettings
from evenfeed.frameworks.conversion import needing
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.length_sampler import LengthSampler
from evenfeed.sampling.ranks import Ranks, job_size
from evenfeed.sampling.samplers import BatchSampler, passes_of
from evenfeed.sampling.strategies.strategy import Strategy

with needing("espnet"):
    from espnet2.samplers.abs_sampler import AbsSampler

__all__ = ["Sampler"]

_UNDIVIDED = DefaultInt(1)


class Sampler(FixedSettings, AbsSampler):  # type: ignore[misc]
    """Batches of utterance keys, for ESPnet's `SequenceIterFactory`. It has no position.

    Args:
        strategy: Made from labels with keys, such as `ef.Capped(ef.load_labels("category2utt"))`.
        batch_size: The global batch size. Give it, or else `lengths` and `budget`.
        seed: Keys the order.
        drop_last: With `batch_size`, leave out an epoch's last batch if it is short.
        rank: By default, read from the running job.
        world_size: With "auto" or the number of ranks, this rank gets its part: of each batch of
            `batch_size`, as in ESPnet's task builder, or of the batches by length. The factory
            itself divides nothing.
        lengths: As for `LengthSampler`.
        budget: The most that one rank's batch holds once it is padded, as for `LengthSampler`.
        steps: With `lengths`, each epoch's batches for a rank. `num_iters_per_epoch` needs it.
    """

    def __init__(
        self,
        strategy: Strategy,
        batch_size: int | None = None,
        *,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | str = _UNDIVIDED,
        lengths: Any = None,
        budget: float | None = None,
        steps: int | None = None,
    ) -> None:
        self._has_varying_length = lengths is not None and steps is None
        self._ranks, self._has_world_size = Ranks(rank, world_size), world_size is not _UNDIVIDED
        self._batches: BatchSampler | LengthSampler
        if batch_size is not None and lengths is None and budget is None and steps is None:
            self._batches = BatchSampler(
                strategy, batch_size, seed=seed, world_size=1, drop_last=drop_last, keys=True
            )
        elif batch_size is None and lengths is not None and budget is not None and not drop_last:
            place: dict[str, Any] = {"rank": rank, "world_size": world_size}
            self._batches = LengthSampler(
                strategy, lengths, budget, seed=seed, keys=True, steps=steps, **place
            )
        else:
            raise ArgumentError(
                "Give either batch_size, which drop_last goes with, or both lengths and budget, "
                "which steps goes with."
            )

    def __len__(self) -> int:
        """The batches of epoch 0. Only those by length, without `steps`, vary between epochs."""
        if self._has_varying_length and _is_called_by_factory():
            raise ArgumentError(
                "ESPnet counts num_iters_per_epoch through epochs of equally many batches, and "
                "these vary. Give the sampler steps=num_iters_per_epoch."
            )
        self._batches.set_epoch(0)
        return len(self._batches)

    def __iter__(self) -> Iterator[list[str]]:
        """Epoch 0, every time. Only `generate` varies."""
        if calling("espnet2.tasks.", "build_sequence_iter_factory") is not None:
            raise ArgumentError(
                "ESPnet's task builder turns this sampler into a list, so every epoch would get "
                "the first one's batches. Override build_sequence_iter_factory, and give the "
                "sampler itself to a SequenceIterFactory."
            )
        return iter(self.generate(0))

    def __repr__(self) -> str:
        return f"<Sampler: {passes_of(self._batches).position.schedule}>"

    def generate(self, seed: int) -> list[list[str]]:
        """The batches of epoch `seed`, which is how ESPnet names an epoch."""
        if not self._has_world_size and _is_called_by_factory() and (size := job_size()) > 1:
            raise ArgumentError(
                f"This job has {size} processes, and ESPnet's factory divides nothing, so each "
                'would get the same batches. Give the sampler world_size="auto", or world_size=1 '
                "if that is what you want."
            )
        self._batches.set_epoch(seed)
        if isinstance(self._batches, LengthSampler):
            return list(self._batches)
        rank, world_size = self._ranks.confirm()
        # A batch with fewer keys than ranks wraps round, since every rank needs a key.
        return [batch[rank % len(batch) :: world_size] for batch in self._batches]


def _is_called_by_factory() -> bool:
    return calling("espnet2.iterators.", "build_iter") is not None
