"""Lightning Fabric calls `set_epoch` before each pass, with its own count of passes.

That count starts at 0 in every run, and Fabric has no public way to set it. So it is read as a
count from wherever the user last put the position.
"""

from evenfeed.sampling.hosts.callers import calling


class FabricCount:
    """Turns Fabric's count of passes into the epoch that it stands for."""

    def __init__(self) -> None:
        self._offset: int | None = 0
        self._is_first_pass = False

    def on_load(self) -> None:
        self._offset = None

    def epoch_meant(self, named: int, current: int, was_peek: bool) -> int:
        """What `set_epoch(named)` means, from any caller, while the position is in `current`.

        Fabric counts a peek as a pass. One that follows a load must not cost the rest of the epoch.
        """
        if calling("lightning", "_FabricDataLoader") is None:
            self._offset = None
            return named
        follows_first_pass, self._is_first_pass = self._is_first_pass, self._offset is None
        if self._offset is None or (follows_first_pass and was_peek):
            self._offset = current - named
        return max(named + self._offset, 0)
