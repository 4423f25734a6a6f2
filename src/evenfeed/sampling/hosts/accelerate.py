"""Accelerate, which the Hugging Face Trainer runs on, divides batches and counts epochs by itself.

A prepared loader calls `set_epoch` before each pass, with a count of its finished passes in this
run. And once it skips batches, it may not pass a user's call on at all.
"""

from itertools import islice
from typing import Any

from evenfeed.core.errors import ArgumentError
from evenfeed.sampling.hosts.callers import calling

_PREPARED = ("DataLoaderShard", "DataLoaderDispatcher")
_ADAPTER = "With the Hugging Face Trainer, use ef.adapters.transformers.trainer"


def is_iterating() -> bool:
    """Whether a prepared loader's pass is calling, as against a user of its `set_epoch`."""
    return calling("accelerate.data_loader", "__iter__") is not None


def prepared_loader() -> Any:
    """The one that is calling, or None. It keeps a batch back, to know which is the last."""
    return calling("accelerate.", *_PREPARED)


def is_skipping(knows_epoch: bool) -> bool:
    """Whether the host resumes by dropping batches, which it counts from the epoch's start."""
    host = calling("accelerate.", "SkipBatchSampler", "SkipDataLoader", *_PREPARED)
    if not (getattr(host, "skip_batches", 0) or (host is not None and _is_replaying())):
        return False
    if not knows_epoch:
        raise ArgumentError(
            "Accelerate is skipping batches to resume a run, and nothing has said in which epoch. "
            f"Call set_epoch on the sampler or the Loader first, even for epoch 0. {_ADAPTER}."
        )
    return True


def _is_replaying() -> bool:
    """On several processes, `use_stateful_dataloader` hides a sampler's state, and so skips."""
    batches = calling("torchdata.", "_next_index")
    is_sliced = isinstance(getattr(batches, "_sampler_iter", None), islice)
    return is_sliced and batches._sampler_iter_yielded > 0


def drops_pass() -> bool:
    """Whether workers replay a saved pass that was over, after which the loader begins another."""
    state = getattr(calling("torchdata.", "_get_iterator"), "next_iter_state", None)
    return bool(state and state["_iterator_finished"])


def dealing() -> tuple[int, int]:
    """Among how many processes it divides the batches, and how many it takes for each step."""
    host = calling(
        "accelerate.", "BatchSamplerShard", "IterableDatasetShard", "DataLoaderDispatcher"
    )
    if host is None:
        return 1, 1
    processes = getattr(host, "state", host).num_processes
    return processes, 1 if host.split_batches else processes


def refuse_second_division(world_size: int) -> None:
    """Accelerate divides what it has prepared, so a rank's own part would be divided again."""
    if (processes := dealing()[0]) > 1 and world_size % processes == 0:
        raise ArgumentError(
            f"These batches are one rank's part of {world_size}, and Accelerate divides them "
            "again, which would lose part of each epoch. Pass world_size=1, or leave the loader "
            f"out of prepare. {_ADAPTER}."
        )


def is_trainer_calling() -> bool:
    return calling("transformers.", "_inner_training_loop") is not None
