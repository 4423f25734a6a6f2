"""Accelerate, which the Hugging Face Trainer runs on, divides batches and counts epochs by itself.

It calls `set_epoch` before each pass, with a counter that starts at 0. After a resume, that call
would silently take a sampler back from the position that it loaded. And once it skips batches, it
may not pass the call on at all.
"""

from evenfeed.core.errors import ArgumentError, warn
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.schedule import Step

_ADAPTER = "With the Hugging Face Trainer, use ef.adapters.transformers.trainer"


class AccelerateResume:
    """Warns of a resume that loses the position, or that never names its epoch."""

    def __init__(self) -> None:
        self._is_freshly_loaded = False
        self._knows_epoch = False

    def on_load(self) -> None:
        self._is_freshly_loaded = self._knows_epoch = True

    def on_pass(self, start: Step) -> None:
        self._is_freshly_loaded = False
        if self._knows_epoch or start != (0, 0):
            return
        if calling("accelerate.", "SkipBatchSampler", "SkipDataLoader") is not None:
            warn(
                "Accelerate is skipping batches to resume a run, and nothing has named the epoch, "
                f"so this pass has epoch 0's order. Call set_epoch first. {_ADAPTER}."
            )

    def on_set_epoch(self, epoch: int, before: Step, after: Step) -> None:
        self._knows_epoch = True
        if self._is_freshly_loaded and after < before:
            warn(
                f"set_epoch({epoch}) discards the loaded position, epoch {before.epoch}, step "
                f"{before.number}. If a host made this call, tell it the epoch too: for "
                "Accelerate, call set_epoch on the prepared loader."
            )


def refuse_second_division(world_size: int) -> None:
    """Accelerate divides what it has prepared, so a rank's own part would be divided again."""
    if world_size == 1:
        return
    host = calling(
        "accelerate.", "BatchSamplerShard", "IterableDatasetShard", "DataLoaderDispatcher"
    )
    if host is None:
        return
    processes = getattr(host, "state", host).num_processes
    if processes > 1 and world_size % processes == 0:
        raise ArgumentError(
            f"These batches are one rank's part of {world_size}, and Accelerate divides them "
            "again, which would lose part of each epoch. Pass world_size=1, or leave the loader "
            f"out of prepare. {_ADAPTER}."
        )
