"""Keras and Lightning peek: they take the first batches of a pass, and then drop the iterator.

Keras does so to learn the shapes of a DataLoader's batches, and Lightning in its sanity check of
the validation data. Users do the same with `next(iter(loader))`, often on one rank only. A peek
must not cost the next pass any batches, so a pass that is abandoned is rewound.
"""

from evenfeed.core.errors import warn
from evenfeed.sampling.position import Position


class PeekRewinder:
    """Remembers where the current pass began, so that the next one can begin there too.

    Attributes:
        start: The step at which a new pass begins. The position is ahead of it, in the same epoch,
            while a pass is unfinished.
    """

    def __init__(self, position: Position) -> None:
        self._position = position
        self.start = position.current

    @property
    def unfinished_steps(self) -> int:
        """How many batches have been delivered by a pass that has not ended."""
        return self._position.step - self.start.number

    def commit(self) -> None:
        """Let the next pass begin at the current position."""
        self.start = self._position.current

    def rewind(self, peek: int) -> None:
        """Undo an unfinished pass. Warn if it delivered more than `peek` batches."""
        repeated = self.unfinished_steps
        self._position.move_to(self.start)
        if repeated > peek:
            warn(
                f"The last pass over epoch {self.start.epoch} stopped after {repeated} batches, "
                "and this one repeats them. To move to a new epoch, call set_epoch. To go on "
                "from where you stop, keep the iterator, or use a Loader's steps(n)."
            )
