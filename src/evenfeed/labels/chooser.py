"""Which columns of a table hold the names, the labels and the boxes, whatever its container."""

import re
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import warn
from evenfeed.core.files import is_file_name
from evenfeed.labels import columns
from evenfeed.labels.columns import is_bookkeeping, is_named, matching, plain, preferred
from evenfeed.labels.counts import ClassName
from evenfeed.labels.encoding import Coded
from evenfeed.labels.table import Path, Table
from evenfeed.labels.words import number_of, truth_of

_FOUR_NUMBERS = re.compile(r"\d[^,;\s]*([,;\s]+[^,;\s]+){3}")
_FLAGS = (columns.CROWD, columns.IGNORED, columns.DIFFICULT)


class Box(NamedTuple):
    columns: tuple[int, ...]
    """Four, or one whose cells list all four numbers."""
    formats: tuple[str, ...]
    """The box formats that their names allow."""


class Chooser:
    """The roles of a table's columns.

    Args:
        table: Its columns are given by their places.
        wanted: The names of the label columns, if the user has given any.
        ignore: If it is a negative number, it marks an unknown cell in a multi-hot column.

    Attributes:
        known: The columns whose name or type says that they hold labels.
        files: Those that hold the names of files.
        namers: Those whose own names say that they name the items.
        key: The one that names the items, if there is one.
        others: All that are neither such names nor details of an item.
        geometry: Those that describe a box.
    """

    def __init__(
        self, table: Table, wanted: Sequence[str] = (), ignore: ClassName | None = None
    ) -> None:
        self.table, self._ignore = table, ignore
        self.head, self.words = cache(table.head), cache(table.words)
        self.names = [".".join(path) for path in table.paths]
        self._leaves = [path[-1] for path in table.paths]
        self._wanted = list(map(self._named, wanted))
        self._declared = [at for at, path in enumerate(table.paths) if path in table.class_names]
        named = matching(self._leaves, columns.LABEL)
        self.known = sorted({*named, *self._declared})

        tops = [path[0] for path in table.paths]
        # A key, an image and a name are classes too, where their columns are multi-hot.
        self.namers = [at for at in matching(tops, columns.ITEM) if self.fault([at])]
        free = [at for at in range(len(tops)) if at not in (self._wanted or self.known)]
        self.files = [at for at in free if self._has_files(at)]
        keys = (*self.files, *self.namers, *matching(tops, columns.ID))
        self.key = next((at for at in keys if at in free and self.head(at) is not None), None)
        details = (at for at in matching(tops, columns.DETAIL) if named or self.fault([at]))
        excluded = {self.key, *self.namers, *details, *matching(tops, columns.INDEX)}
        self.others = [at for at in range(len(tops)) if at not in excluded]

        parents = dict.fromkeys(path[:-1] for path in table.paths)
        boxed = [each for each in parents if self.box(each) or self.find("xmin", within=each)]
        parts = "|".join((columns.GEOMETRY, r"[xy]\d", *_FLAGS))
        self.geometry = [at for each in boxed for at in self.find(parts, within=each)]

    def listed(self, places: Sequence[int] | None = None) -> str:
        """The names of these columns, or of all, for a message."""
        names = self.names if places is None else [self.names[at] for at in places]
        return ", ".join(map(checks.show, names[:40]))

    def _named(self, name: str) -> int:
        exact = [at for at, own in enumerate(self.names) if own == name]
        pattern = re.escape(plain(name))
        found = exact or matching(self.names, pattern) or matching(self._leaves, pattern)
        if len(found) != 1:
            raise self.table.refusal(
                f"It has {'several columns' if found else 'no column'} {name!r}. Its columns are "
                f"{self.listed()}. Pass one of them as column=."
            )
        return found[0]

    def _has_files(self, column: int) -> bool:
        head = self.head(column) or []
        return 2 * sum(map(is_file_name, head)) > len(head)

    def _fields(self, within: Path) -> list[str]:
        """The name of each column that lies directly `within`, and "" for any other."""
        return [path[-1] if path[:-1] == within else "" for path in self.table.paths]

    def find(self, *patterns: str, within: Path = ()) -> list[int]:
        """The columns directly `within` that match the earliest pattern that any matches."""
        return preferred(self._fields(within), patterns)

    def box(self, within: Path) -> Box | None:
        if (found := columns.find_box(self._fields(within))) is None:
            return None
        box = Box(*found)
        # A column `box` may also number or name the boxes in which things were found.
        head = self.head(box.columns[0]) if len(box.columns) == 1 else None
        return None if head and any(head) and not any(map(_FOUR_NUMBERS.search, head)) else box

    def images(self) -> list[int]:
        """The columns that fit best as the names of the images' files."""
        fields = ["" if self.head(at) is None else name for at, name in enumerate(self._fields(()))]
        return preferred(fields, columns.IMAGE) or self.files

    def labels(self, *, may_guess: bool = True) -> list[int]:
        """The label column, or several multi-hot ones.

        Unless it `may_guess`, it is one column, whose name or type says that it holds labels.
        """
        table, known, others = self.table, self.known, self.others
        if not self.names:
            raise table.refusal("The table has no columns. It needs one of labels.")
        if self._wanted or (may_guess and len(self.names) == 1):
            return self._wanted or [0]
        unread = {*self.geometry, *self.find(columns.CONFIDENCE)}
        fault, rest = self.fault(others), [at for at in others if at not in unread]
        likely = [at for at in rest if not is_named(self.names[at], columns.UNLIKELY)]
        if may_guess and len(others) > 1 and not fault and not self._declared:
            # Among flags, `speaker` is a loudspeaker. Beside files, `label` may be a class too.
            known = [at for at in known if plain(self.names[at]) != "speaker"]
            if not known and not any(is_bookkeeping(self.names[at]) for at in others):
                return others
            options = [] if self.files else self._usual(known)
        elif known:
            options = self._usual(known)
        else:
            options = rest if likely and may_guess else []
        if len(options) == 1:
            self._tell_of_languages(options[0])
            return options
        if candidates := known or likely[::-1]:
            advice = table.how.format(self.names[candidates[0]])
            advice += f", or another of {self.listed(known if len(known) > 1 else None)}."
        else:
            advice = f"None of {self.listed()} seems to. {table.how.format('...')} if one does."
        message = f"Which column holds the labels? {advice}"
        if may_guess:
            message += f" {fault and f'Not all are multi-hot: {fault}. '}{table.how_for_several}"
        raise table.refusal(message)

    def _usual(self, known: list[int]) -> list[int]:
        """Those that win over the others: beside boxes, or else outside structs, then by name.

        `label` wins over `class_name` and `speaker_id`. Beside `category`, either could be meant.
        """
        paths = self.table.paths
        parents = {paths[at][:-1] for at in self.geometry}
        boxed = [at for at in known if paths[at][:-1] in parents]
        outer = [at for at in known if len(paths[at]) == 1 or at in self._declared]
        known = boxed or outer or known
        # A table's `class_name` spells out its `class`, whereas Hugging Face's objects number it.
        patterns = columns.BOX_LABEL[0 if () in parents else 1 :] if boxed else ["labels?"]
        usual = [known[at] for at in preferred([self._leaves[at] for at in known], patterns)]
        if declared := [at for at in known if at in self._declared]:
            return [at for at in usual if at in declared] or (
                declared if boxed or not usual else []
            )
        rivals = (self._leaves[at] for at in known if at not in usual)
        is_clear = boxed or all(is_named(rival, ".*(id|name)s?") for rival in rivals)
        return usual if usual and is_clear else known

    def _tell_of_languages(self, chosen: int) -> None:
        taken, how = self.names[chosen], self.table.how
        for at in self.find(columns.LANGUAGE) if is_named(taken, columns.SPEAKER) else []:
            if at not in self.table.nested and len({*self.words(at).distinct} - {""}) > 1:
                warn(
                    f"{self.table.file or 'labels'}: the labels are taken from {taken!r}. "
                    f"{how.format(self.names[at])} for the languages, or name {taken!r} in that "
                    "way to keep these."
                )

    def truth(self, word: str) -> bool | None:
        """What a multi-hot cell says. It is None for text that no such cell has."""
        return False if self._ignore == number_of(word) < 0 else truth_of(word)

    def fault(self, places: list[int]) -> str:
        """Describe the first cell that is not 0 or 1. The text is empty if there is none."""
        for at in places:
            name, head = checks.show(self.names[at]), self.head(at)
            if head is None:
                return f"{name} does not hold single numbers"
            # A column of names fails in its first rows, and is too large to be read whole for that.
            fails_early = None in map(self.truth, head)
            words = Coded(head, np.arange(len(head))) if fails_early else self.words(at)
            for code, word in enumerate(words.distinct):
                if self.truth(word) is None:
                    place = self.table.place(words.first(code))
                    return f"{place} has {checks.show(word)} under {name}"
        return ""

    def where(self, column: int, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """Whether each cell, or each entry of its lists, passes the test."""
        words, codes = self.words(column)
        return np.array(list(map(test, words)), bool)[codes]


def by_file(files: Coded) -> tuple[list[str], NDArray[Any]]:
    """The files in the order of their first rows, however those spell a path, and each row's."""
    paths = [name.replace("\\", "/").removeprefix("./") for name in files.distinct]
    item_of: dict[str, int] = {}
    items = np.zeros(len(paths), np.int32)
    starts = np.r_[True, files.codes[1:] != files.codes[:-1]][: len(files.codes)]
    for code in dict.fromkeys(files.codes[starts].tolist()):
        items[code] = item_of.setdefault(paths[code], len(item_of))
    return list(item_of), items[files.codes]
