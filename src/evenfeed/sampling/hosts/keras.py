"""Workarounds for Keras, which looks at batches before it fits, and may divide them by itself."""

import sys

from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.hosts.callers import calling


def is_probing() -> bool:
    """Keras takes a few batches to learn their shapes."""
    return calling("keras.", "get_tf_dataset", "_symbolic_build") is not None


def is_naming_epoch() -> bool:
    """It gives a DataLoader's sampler a count that starts again in each `fit`."""
    return calling("keras.", "TorchDataLoaderAdapter") is not None


def refuse_second_division(world_size: int) -> None:
    """A distribution of Keras ignores a dataset's own policy for sharding."""
    module = sys.modules.get("keras.distribution")
    distribution = module.distribution() if module else None
    is_sharding = getattr(distribution, "auto_shard_dataset", False)
    if world_size > 1 and is_sharding and getattr(distribution, "num_processes", 1) > 1:
        raise ArgumentError(
            f"These batches are one rank's part of {world_size}, and Keras divides them again, "
            "which would lose part of each epoch. Give the distribution auto_shard_dataset=False, "
            "or give the Loader world_size=1 and the global batch size."
        )
