"""Accelerate calls `set_epoch` before each pass, with a counter of its own that starts at 0.

After a resume, that call would silently take the sampler back from the position that it loaded.
"""

from evenfeed.core.errors import warn
from evenfeed.sampling.schedule import Step


class AccelerateResetCheck:
    """Warns if `set_epoch` moves a sampler back between loading a state and the next pass."""

    def __init__(self) -> None:
        self._is_freshly_loaded = False

    def on_load(self) -> None:
        self._is_freshly_loaded = True

    def on_pass(self) -> None:
        self._is_freshly_loaded = False

    def on_set_epoch(self, epoch: int, before: Step, after: Step) -> None:
        if self._is_freshly_loaded and after < before:
            warn(
                f"set_epoch({epoch}) discards the loaded position, epoch {before.epoch}, step "
                f"{before.number}. If a host made this call, tell it the epoch too: for "
                "Accelerate, call set_epoch on the prepared loader."
            )
