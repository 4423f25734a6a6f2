"""Workarounds for Lightning, which counts epochs and replaces samplers by itself."""

from operator import length_hint
from typing import Any

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.torch_data import is_torch_sampler
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.schedule import BaseSchedule, Step

_PACKAGES = ("lightning.", "pytorch_lightning.")


def is_fabric_iterating() -> bool:
    """Fabric calls `set_epoch` before each pass, with a count of passes and peeks in this run."""
    return calling("lightning", "_FabricDataLoader") is not None


def fit_loop(*methods: str) -> Any:
    """The Trainer's training loop, if it calls from one of these methods, and not to validate."""
    loop = calling(_PACKAGES, "_EvaluationLoop", *methods)
    return loop if type(loop).__name__ == "_FitLoop" else None


def is_naming_epoch() -> bool:
    """Whether Lightning itself calls `set_epoch`, as against one of the user's hooks."""
    return calling("lightning", "_set_sampler_epoch") is not None


def setting_up() -> Any:
    """The training loop, if it is making its loaders. This module's own `len` does not count."""
    loop = fit_loop("setup_data")
    return loop if loop and calling(__name__, "trainer_step", "_progress") is None else None


def trainer_step(loop: Any, sampler: object, schedule: BaseSchedule[Any]) -> Step:
    """The step that the loop will train on next, or an epoch's end if it has no more of that."""
    epoch, done, is_over = _progress(loop)
    if (loader := _loader_of(loop, sampler)) is None:
        return Step(epoch, 0 if is_over else done)
    if loop._combined_loader._mode == "max_size_cycle" and len(loop._combined_loader.flattened) > 1:
        # A shorter loader goes through several of its own epochs within each of Lightning's.
        batches = max(len(loader), 1)
        cycles = max(-(-_epoch_length(loop) // batches), 1)
        cycle, done = divmod(done, batches)
        epoch = epoch * cycles + (cycles - 1 if is_over else cycle)
    if indices := getattr(loader, "batch_size", None):
        done = done * indices // getattr(schedule, "batch_size", 1)
    end = schedule.steps_in(epoch)
    return Step(epoch, end if is_over else min(done, end))


def _progress(loop: Any) -> tuple[int, int, bool]:
    """The loop's epoch, its finished batches, and whether it resumes after the last of them."""
    trainer = loop.trainer
    # A module that asks for `estimated_stepping_batches` gets here before the loop is restored.
    saved = trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    epochs = (saved["epoch_progress"] if saved else loop.epoch_progress.state_dict())["current"]
    batches = (
        saved["epoch_loop.batch_progress"] if saved else loop.epoch_loop.batch_progress.state_dict()
    )
    epoch, done, is_last = epochs["processed"], batches["current"]["processed"], False
    has_max_steps = loop.max_steps != -1
    if not (has_max_steps or epochs["ready"] != epoch if saved else loop.restarting):
        done = 0
    elif batches["is_last_batch"] and batches["current"]["completed"] < done:
        # The checkpoint was saved within the last batch's hooks, and a new epoch follows.
        epoch, done = epoch + (epochs["started"] > epoch), 0
    elif done:
        epoch, is_last = epoch - (epochs["ready"] == epoch), batches["is_last_batch"]
    # With `max_steps`, each resume may count the rest of an epoch, even an empty one, as another
    # epoch. The total of batches is right, and tells the epoch if all were equally long.
    if has_max_steps and trainer.ckpt_path and not trainer.reload_dataloaders_every_n_epochs:
        before, length = batches["total"]["processed"] - done, _epoch_length(loop)
        if length and before % length == 0:
            epoch = before // length
    return epoch, done, is_last


def _epoch_length(loop: Any) -> int:
    """Its batches, or 0 if that is unknown. Lightning counts them only once its workers run."""
    lengths, limit = [*map(length_hint, _loaders(loop))], loop.trainer.limit_train_batches
    if not (lengths and all(lengths)):
        return 0
    length = min(lengths) if loop._combined_loader._mode == "min_size" else max(lengths)
    return min(length, limit) if isinstance(limit, int) else int(length * limit)


def _loaders(loop: Any) -> list[Any]:
    """There are none until the module's `train_dataloader` has returned."""
    return getattr(loop._combined_loader, "flattened", [])


def _loader_of(loop: Any, sampler: object) -> Any:
    for loader in _loaders(loop):
        if any(getattr(loader, name, None) is sampler for name in ("sampler", "batch_sampler")):
            return loader
    return None


def refuse_unknown_step(sampler: object) -> None:
    """A wrapper may take any number of a sampler's items for each of Lightning's batches."""
    loop = calling(_PACKAGES, "_DataFetcher") and fit_loop("_FitLoop")
    if loop and _loader_of(loop, sampler) is None:
        epoch, done, is_over = _progress(loop)
        if done and not is_over:
            raise ArgumentError(
                f"Lightning resumes after {done} batches of epoch {epoch}, but the sampler is "
                "wrapped in another, so its own step is unknown. Give it to the DataLoader "
                'directly, with world_size="auto" and Trainer(use_distributed_sampler=False). Or '
                "resume from the end of an epoch."
            )


def refuse_varying_length(steps: int) -> None:
    """Lightning reads the length once, and validates when that many batches have come."""
    if (loop := fit_loop("setup_data")) and loop.trainer.reload_dataloaders_every_n_epochs != 1:
        raise ArgumentError(
            "Lightning takes this epoch's length for all, and a LengthSampler's epochs vary. It "
            "would cut the longer ones, and skip the validation after the shorter ones. Give the "
            f"sampler steps=, such as steps={steps}."
        )


def refuse_second_division(world_size: int) -> None:
    """On several devices, Lightning divides an index sampler unless it is told not to."""
    if calling("lightning", "_DatasetSamplerWrapper") is not None:
        raise ArgumentError(
            f"These indices are one rank's part of {world_size}, and Lightning divides them again, "
            "which would lose part of each epoch. Pass use_distributed_sampler=False to the "
            "Trainer, or to Fabric's setup_dataloaders."
        )


def refuse_injected_sampler(strategy: object) -> None:
    """Lightning rebuilds a batch sampler with one of torch's samplers as its first argument.

    It does so on several devices, unless it is told not to, and always when it predicts.
    """
    if is_torch_sampler(strategy):
        raise ArgumentError(
            f"strategy must be a strategy, such as ef.Balanced(labels), got torch's "
            f"{type(strategy).__name__}. If Lightning put it there, use "
            'Trainer(use_distributed_sampler=False) with world_size="auto" on the sampler. For '
            "trainer.predict, use a plain DataLoader."
        )
