"""Columns of any container, as the chooser of labels sees them."""

from abc import ABC, abstractmethod
from collections.abc import Collection

import numpy as np

from evenfeed.core.errors import ArgumentError, DataError, EvenfeedError
from evenfeed.labels.counts import ClassName, CountTable, Keys
from evenfeed.labels.encoding import Coded

HEAD_ROWS = 20


class Table(ABC):
    """A CSV or Parquet file, a manifest, a DataFrame, an Arrow table or a Hugging Face dataset.

    A column is given by its place, and is read only when it is needed.

    Attributes:
        paths: Each column's name, followed by those of the fields within it, if it has any.
        file: It is empty for a table in memory.
        how: Tells the user how to choose a column, with a place for its name.
        how_for_several: Tells how to say that several columns are classes.
        declared: The columns that the container itself marks as classes.
        has_header: If not, the reader has made the names up.
        rows_are_items: Its owner takes items by row, so the rows of one image are never joined.
    """

    paths: list[tuple[str, ...]]
    file = ""
    how = "Pass column={!r}"
    how_for_several = "A list names multi-hot ones."
    declared: Collection[int] = ()
    has_header = True
    rows_are_items = False

    @abstractmethod
    def head(self, column: int) -> list[str] | None:
        """The first HEAD_ROWS cells as text. It is None if they are lists, images or the like."""

    @abstractmethod
    def words(self, column: int) -> Coded:
        """All cells as stripped text, for a column that has a `head`."""

    @abstractmethod
    def labels(self, column: int, ignore: ClassName | None) -> CountTable:
        """The classes in each row."""

    def keys(self, column: int) -> Keys:
        """The cells of a column that names the items."""
        words, codes = self.words(column)
        return np.array(words, np.dtypes.StringDType())[codes]

    def place(self, row: int) -> str:
        return f"row {row}"

    def check_rows(self, key: int | None) -> None:  # noqa: B027
        """Refuse rows that are no items, given the column that names the items."""

    def refusal(self, message: str) -> EvenfeedError:
        return DataError(f"{self.file}: {message}") if self.file else ArgumentError(message)
