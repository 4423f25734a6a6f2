"""Lightning Fabric calls `set_epoch` before each pass, with its own count of passes.

That count starts at 0 in every run, and Fabric has no public way to set it. So it is read as a
count from wherever the user last put the position.
"""

from evenfeed.sampling.hosts.callers import calling


class FabricCount:
    """Turns Fabric's count of passes into the epoch that it stands for."""

    def __init__(self) -> None:
        self._offset: int | None = 0

    def on_load(self) -> None:
        self._offset = None

    def epoch_meant(self, named: int, current: int) -> int:
        """What `set_epoch(named)` means, from any caller, while the position is in `current`."""
        if calling("lightning", "_FabricDataLoader") is None:
            self._offset = None
            return named
        if self._offset is None:
            self._offset = current - named
        return max(named + self._offset, 0)
