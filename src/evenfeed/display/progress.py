"""Showing that long work goes on. It appears only in a terminal, and leaves nothing behind."""

import functools
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from rich.console import Console

T = TypeVar("T")


def status(doing: str) -> AbstractContextManager[Any]:
    return _console().status(doing)


def track(results: Iterable[T], total: int, doing: str) -> Iterator[T]:
    if not _console().is_terminal:
        yield from results
        return
    from rich import progress

    columns = *progress.Progress.get_default_columns(), progress.MofNCompleteColumn()
    with progress.Progress(*columns, console=_console(), transient=True) as shown:
        yield from shown.track(results, total, description=doing)


@functools.cache
def _console() -> "Console":
    """There is one, so that a bar can appear inside a status."""
    from rich.console import Console

    return Console(stderr=True)
