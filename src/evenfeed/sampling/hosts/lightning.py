"""Workarounds for Lightning, which counts epochs and replaces samplers by itself."""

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


def _progress(loop: Any) -> tuple[dict[str, int], dict[str, Any], bool]:
    """The loop's counts of epochs and of batches, and whether it resumes an unfinished epoch."""
    # A module that asks for `estimated_stepping_batches` gets here before the loop is restored.
    saved = loop.trainer._checkpoint_connector._loaded_checkpoint.get("loops", {}).get("fit_loop")
    epochs = saved["epoch_progress"] if saved else loop.epoch_progress.state_dict()
    batches = (
        saved["epoch_loop.batch_progress"] if saved else loop.epoch_loop.batch_progress.state_dict()
    )
    is_restarting = loop.max_steps != -1 if saved else loop.restarting
    has_rest = batches["current"]["processed"] > 0 and not batches["is_last_batch"]
    return epochs["current"], batches, is_restarting and has_rest


def resumes_unfinished_epoch(loop: Any) -> bool:
    """If `max_steps` cut that epoch short, Lightning runs its rest under the next number."""
    return _progress(loop)[2]


def resumes_cycling(loop: Any) -> bool:
    """Whether a resumed run has several loaders, and starts the shorter ones again as they end."""
    loaders = loop._combined_loader
    is_cycling = loaders._mode == "max_size_cycle" and len(loaders.flattened) > 1
    return is_cycling and loop.trainer.ckpt_path is not None


def trainer_step(loop: Any, sampler: object, schedule: BaseSchedule[Any]) -> Step:
    """The step that the loop will train on next, by its own counts."""
    epochs, batches, is_unfinished = _progress(loop)
    epoch, done = epochs["processed"], batches["current"]["processed"]
    if is_unfinished and epochs["ready"] == epoch:
        epoch -= 1
    if epochs["started"] == epoch or not done:
        return Step(epoch, 0)
    if batches["is_last_batch"] and done == batches["current"]["ready"]:
        return Step(epoch + 1, 0)
    for loader in getattr(loop._combined_loader, "flattened", ()):
        if getattr(loader, "sampler", None) is sampler:
            done = done * (loader.batch_size or 1) // getattr(schedule, "batch_size", 1)
        elif getattr(loader, "batch_sampler", None) is not sampler:
            continue
        cycles, step = divmod(done, schedule.steps_in(epoch))
        return Step(epoch + cycles if resumes_cycling(loop) else epoch, step)
    raise ArgumentError(
        f"Lightning resumes after {done} batches of epoch {epoch}, but the sampler is wrapped in "
        "another, so its own step is unknown. Give it to the DataLoader directly, with "
        'world_size="auto" and Trainer(use_distributed_sampler=False). Or resume from the end of '
        "an epoch."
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
    if world_size > 1 and calling("lightning", "_DatasetSamplerWrapper") is not None:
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
