"""The id tables of a COCO file: its images and its categories."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64, plain_id, positions_of
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.coco.schema import Id


class IdTable:
    """The ids that one of the file's lists declares, and the look-up of references to them.

    Attributes:
        records: The rows of the list that are kept: the first with each id.
        ids: Their ids, with 7.0 and "7" read as 7.
        names: Their names. Two records may share an id only if they share the name too.
        quoted: Whether the file writes all of them as numbers in quotes.
    """

    def __init__(
        self, table: str, written: Sequence[Id], names: Sequence[object], log: ProblemLog
    ) -> None:
        self._log = log
        self.records: list[int] = []
        self._position: dict[Id, int] = {}
        respelled = []
        for row, spelling in enumerate(written):
            value = spelling if type(spelling) is int else plain_id(spelling)
            if value in self._position:
                first = self.records[self._position[value]]
                if names[row] != names[first]:
                    raise DataError(
                        f"{log.file}: {table}[{first}] ({names[first]!r}) and {table}[{row}] "
                        f"({names[row]!r}) both have the id {value!r}, so an annotation may mean "
                        "either. Give each its own id. If the file was joined from several, load "
                        "those and join them with ef.concat."
                    )
                message = f"repeats {table}[{first}], with the id {value!r}; kept it once."
                log.add("duplicate_id", f"{table}[{row}]", message)
                continue
            if type(value) is not type(spelling):
                respelled.append(row)
            self._position[value] = len(self.records)
            self.records.append(row)
        self.ids, self.names = list(self._position), [names[row] for row in self.records]
        self.quoted = bool(self.ids) and all(
            isinstance(written[row], str) and isinstance(value, int)
            for row, value in zip(self.records, self.ids, strict=True)
        )
        log.add_many("id_spelling", table, respelled, "the id is not a JSON integer; read as one.")

    def look_up(self, field: str, references: Sequence[Id]) -> NDArray[np.int64]:
        """Each annotation's position in `ids`, or -1 if its `field` names none of them."""
        found = map(self._position.get, references, itertools.repeat(-1))
        positions = np.fromiter(found, np.int64, len(references))
        missed = np.flatnonzero(positions < 0).tolist()
        if missed:
            by_number = positions_of(map(as_int64, self.ids))
            positions[missed] = [by_number.get(as_int64(references[row]), -1) for row in missed]
            self._log.add_many(
                "id_spelling",
                "annotations",
                [row for row in missed if positions[row] >= 0],
                f"the {field} is not written as a JSON integer; matched it by its value.",
            )
        return positions
