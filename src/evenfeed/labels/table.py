"""The one table of columns that every kind of file and every container becomes."""

from collections.abc import Callable, Collection, Iterator, Mapping
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError, EvenfeedError
from evenfeed.labels.arrow_column import flattened, is_plain_type, plain_or_coded
from evenfeed.labels.cells import as_words, text_of
from evenfeed.labels.counts import Keys
from evenfeed.labels.encoding import Coded

HEAD_ROWS = 20
_BATCH_ROWS = 4096

Path = tuple[str, ...]
"""A column's name, followed by those of the fields within it. Lists add nothing to a path."""


class Table:
    """Arrow columns, which are given by their places and are loaded only when they are needed.

    Each field of a struct is a column of its own, as in "objects.category".

    Args:
        paths: The path of each column.
        load: Gives a column as a ChunkedArray: that many of its first rows, or all for None.
        place: Says where a row stands.

    Attributes:
        file: It is empty for a table in memory.
        class_names: The classes of each column that the container itself marks as labels.
        nested: The columns that are known, without loading them, not to hold single values.
        is_text: The file has no types, so a cell's spelling says whether it is a number.
        has_header: If not, the reader has made the names up.
        rows_are_items: Its owner takes items by row, so the rows of one image are never joined.
        label_column: The one that the kind of file makes the default.
        how: Tells the user how to choose a column, with a place for its name.
        how_for_several: Tells how to say that several columns are classes.
    """

    file = ""
    class_names: Mapping[Path, list[str]] = {}
    nested: Collection[int] = ()
    is_text = False
    has_header = True
    rows_are_items = False
    label_column: str | None = None
    how = "Pass column={!r}"
    how_for_several = "A list names multi-hot ones."

    def __init__(
        self,
        paths: list[Path],
        load: Callable[[int, int | None], Any],
        place: Callable[[int], str] = "row {}".format,
    ) -> None:
        self.paths, self._load, self._place = paths, cache(load), place

    def column(self, column: int) -> Any:
        return self._load(column, None)

    def head(self, column: int) -> list[str] | None:
        """The first cells as text. It is None if they are lists, images or the like."""
        if column in self.nested or not is_plain_type(self._load(column, HEAD_ROWS).type):
            return None
        return list(map(text_of, self._load(column, HEAD_ROWS).to_pylist()))

    def words(self, column: int) -> Coded:
        """Each cell, or each entry of its lists, as stripped text."""
        return as_words(plain_or_coded(flattened(self.column(column))[1]))

    def values(self, column: int) -> Iterator[Any]:
        """Each cell as Python's own objects. It is None if the cell is empty."""
        whole = self.column(column)
        for start in range(0, len(whole), _BATCH_ROWS):
            yield from whole.slice(start, _BATCH_ROWS).to_pylist()

    def keys(self, column: int | None) -> Keys | None:
        """The items' names, given the column that has them."""
        return None if column is None else partial(stripped_texts, self.column(column))

    def place(self, row: int) -> str:
        return self._place(row)

    def file_of(self, row: int) -> str:
        return self.file

    def release(self) -> None:
        """Free the columns. Only the rows' places can be asked for afterwards."""
        self._load.cache_clear()

    def check_rows(self, key: int | None) -> None:
        """Refuse rows that are no items, given the column that names the items."""

    def refusal(self, message: str) -> EvenfeedError:
        return DataError(f"{self.file}: {message}") if self.file else ArgumentError(message)


def stripped_texts(column: Any) -> NDArray[Any]:
    """Only one chunk at a time becomes Python's objects."""
    import pyarrow.compute as pc

    texts, start = np.empty(len(column), np.dtypes.StringDType()), 0
    for chunk in column.chunks:
        stripped = pc.utf8_trim_whitespace(chunk.cast("large_string").fill_null(""))
        texts[start : start + len(chunk)] = stripped.to_numpy(zero_copy_only=False)
        start += len(chunk)
    return texts
