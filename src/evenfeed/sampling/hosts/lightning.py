"""Workarounds for Lightning's Trainer, which counts epochs and replaces samplers by itself."""

from collections.abc import Callable
from types import SimpleNamespace

from evenfeed.core.errors import ArgumentError, warn
from evenfeed.frameworks.torch_data import is_torch_sampler
from evenfeed.sampling.hosts.callers import calling
from evenfeed.sampling.schedule import Step


class LightningResume:
    """Lightning can resume inside an epoch whose last batch it had already trained on.

    A state that was saved on that batch points at the start of the next epoch, but Lightning calls
    `set_epoch` with the old one. It must then get an empty pass, and not the old epoch again.

    Attributes:
        next_pass_is_empty: Whether the latest `set_epoch` named that finished epoch.
    """

    def __init__(self) -> None:
        self._finished_epoch: int | None = None
        self.next_pass_is_empty = False

    def on_load(self, loaded: Step) -> None:
        self._finished_epoch = loaded.epoch - 1 if loaded.number == 0 else None

    def on_set_epoch(self, epoch: int) -> None:
        self.next_pass_is_empty = epoch == self._finished_epoch

    def clear(self) -> None:
        """The resume is over once a pass begins, or once the position is set elsewhere."""
        self._finished_epoch, self.next_pass_is_empty = None, False


def set_epoch_proxy(set_epoch: Callable[[int], None]) -> SimpleNamespace:
    """What a batch sampler gives as its `sampler` attribute.

    Lightning calls `set_epoch` on `batch_sampler.sampler`, and never on the batch sampler itself.
    Accelerate does the same when it runs on several processes.
    """
    return SimpleNamespace(set_epoch=set_epoch)


def warn_of_late_set_epoch(epoch_set: int, epoch_begun: int) -> None:
    """On a resume, Lightning calls `set_epoch` only after it has made the DataLoader's iterator.

    A DataLoader with workers has taken batches of the wrong epoch by then.
    """
    warn(
        f"The sampler was set to epoch {epoch_set} after the DataLoader had "
        f"begun epoch {epoch_begun}, so this pass finishes that one. Lightning "
        "does this on a resume: save the sampler's state_dict(steps_done=...) in "
        "on_save_checkpoint, and load it in on_load_checkpoint."
    )


def warn_of_varying_length(steps: int) -> None:
    """Lightning reads the length once, and validates when that many batches have come."""
    loop = calling(("lightning.", "pytorch_lightning."), "setup_data")
    if type(loop).__name__ == "_FitLoop" and loop.trainer.reload_dataloaders_every_n_epochs != 1:
        warn(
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
