"""Which item a `DataError` is about, when a row reads several."""

from evenfeed.core.errors import DataError
from evenfeed.data.source import Source


def blame(error: DataError, source: Source) -> None:
    """Mark the error as this source's, unless one that it borrowed from is already blamed."""
    vars(error).setdefault("_item", source.item)


def blamed_item(error: DataError, default: int) -> int:
    return int(vars(error).get("_item", default))
