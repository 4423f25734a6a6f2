"""Timing the stages of a piece of work."""

from time import perf_counter


class Stopwatch:
    """Adds the time since the previous lap to a named stage. For use by one thread."""

    def __init__(self) -> None:
        self.seconds: dict[str, float] = {}
        self._last = perf_counter()

    def lap(self, stage: str) -> None:
        now = perf_counter()
        self.seconds[stage] = self.seconds.get(stage, 0.0) + now - self._last
        self._last = now
