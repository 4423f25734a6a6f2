"""Strategies as ESPnet samplers."""

from collections.abc import Iterator

from evenfeed.core.settings import FixedSettings
from evenfeed.frameworks.conversion import needing
from evenfeed.sampling.ranks import Ranks
from evenfeed.sampling.samplers import BatchSampler
from evenfeed.sampling.strategies.strategy import Strategy

with needing("espnet"):
    from espnet2.samplers.abs_sampler import AbsSampler

__all__ = ["Sampler"]


class Sampler(FixedSettings, AbsSampler):  # type: ignore[misc]
    """Global batches of utterance keys, for ESPnet's `SequenceIterFactory`. It has no position.

    Args:
        strategy: Made from labels with keys, such as `ef.Capped(ef.load_labels("category2utt"))`.
        batch_size: The global batch size.
        seed: Keys the order.
        drop_last: Leave out an epoch's last batch if it is short.
        rank: By default, read from the running job.
        world_size: With "auto" or the number of ranks, each batch is cut to this rank's part, as
            ESPnet's task builder would. The factory itself divides nothing.
    """

    def __init__(
        self,
        strategy: Strategy,
        batch_size: int,
        *,
        seed: int = 0,
        drop_last: bool = False,
        rank: int | None = None,
        world_size: int | str = 1,
    ) -> None:
        self._strategy = strategy
        self._ranks = Ranks(rank, world_size)
        self._batches = BatchSampler(
            strategy, batch_size, seed=seed, world_size=1, drop_last=drop_last, keys=True
        )

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[str]]:
        """Epoch 0, every time. Only `generate` varies."""
        return iter(self.generate(0))

    def __repr__(self) -> str:
        return f"<Sampler: batches of {self._batches.batch_size}, {self._strategy!r}>"

    def generate(self, seed: int) -> list[list[str]]:
        """The batches of epoch `seed`, which is how ESPnet names an epoch."""
        self._batches.set_epoch(seed)
        rank, world_size = self._ranks.confirm()
        # A batch with fewer keys than ranks wraps round, since every rank needs a key.
        return [batch[rank % len(batch) :: world_size] for batch in self._batches]
