"""Strategies as ESPnet samplers."""

from collections.abc import Iterator

from evenfeed.core.frameworks import needing
from evenfeed.sampling.samplers import BatchSampler
from evenfeed.sampling.strategy import Strategy

with needing("espnet"):
    from espnet2.samplers.abs_sampler import AbsSampler

__all__ = ["Sampler"]


class Sampler(AbsSampler):  # type: ignore[misc]
    """Global batches of utterance keys, for ESPnet's `SequenceIterFactory`. It has no position.

    Args:
        strategy: Made from labels with keys, such as `ef.Capped(ef.load_labels("category2utt"))`.
        batch_size: The global batch size. ESPnet divides each batch among its ranks.
        seed: Keys the order.
        drop_last: Leave out an epoch's last batch if it is short.
    """

    def __init__(
        self, strategy: Strategy, batch_size: int, *, seed: int = 0, drop_last: bool = False
    ) -> None:
        self._batches = BatchSampler(
            strategy, batch_size, seed=seed, world_size=1, drop_last=drop_last, keys=True
        )

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[str]]:
        """Epoch 0, every time. Only `generate` varies."""
        return iter(self.generate(0))

    def __repr__(self) -> str:
        schedule = self._batches._schedule
        return f"<Sampler: batches of {schedule.batch_size}, {schedule.strategy!r}>"

    def generate(self, seed: int) -> list[list[str]]:
        """The batches of epoch `seed`, which is how ESPnet names an epoch."""
        self._batches.set_epoch(seed)
        return list(self._batches)
