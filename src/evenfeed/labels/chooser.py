"""Which columns of a table hold the labels and the items' names, whatever its container."""

import re
from collections import Counter
from collections.abc import Callable, Sequence
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, warn
from evenfeed.core.files import is_file_name
from evenfeed.labels import columns
from evenfeed.labels.cells import is_denial, is_set, number_of, truth_of
from evenfeed.labels.columns import is_bookkeeping, is_named, matching, plain, preferred
from evenfeed.labels.counts import ClassName, CountTable
from evenfeed.labels.encoding import Coded
from evenfeed.labels.matrices import from_matrix
from evenfeed.labels.plausibility import check_names, check_plausible
from evenfeed.labels.table import Table
from evenfeed.labels.words import count_words

_FOUR_NUMBERS = re.compile(r"\d[,;\s]+.*\d[,;\s]+.*\d[,;\s]+.*\d")


def read_table(
    table: Table,
    ignore: ClassName | None,
    column: str | list[str] | None = None,
    separator: str | None = None,
) -> CountTable:
    """`column` names the label column, or lists the multi-hot ones."""
    chooser = _Chooser(table, ignore, [column] if isinstance(column, str) else column or [])
    table.check_rows(chooser.key)
    chosen = chooser.choose() if column is None else chooser.wanted
    guess = None
    if isinstance(column, list) or len(chosen) > 1:
        counts = chooser.by_multi_hot(chosen)
    else:
        counts = chooser.by_label(chosen[0], separator)
        is_evident = table.has_header and chosen[0] in chooser.known
        if column is None and not is_evident and (table.file or len(table.paths) > 1):
            guess = (
                f"The labels were taken from column {chosen[0] + 1} of {len(table.paths)}. "
                f"{table.how.format(chooser.names[chosen[0]])} if that is right."
            )
            if len(table.paths) == 1:
                guess += " Columns must be separated by commas, and named in a header."
    if table.file or (len(chosen) == 1 and chosen[0] not in chooser.known):
        check_plausible(table.file, counts, ignore, guess)
    return counts


class _Chooser:
    """The roles of a table's columns.

    Attributes:
        wanted: The columns that the user has named.
        known: Those whose name or type says that they hold labels.
        key: The one that names the items, if there is one.
    """

    def __init__(self, table: Table, ignore: ClassName | None, wanted: list[str]) -> None:
        self._table, self._ignore = table, ignore
        self._head, self._words = cache(table.head), cache(table.words)
        self._tops = [path[0] for path in table.paths]
        self.names = [".".join(path) for path in table.paths]
        self.wanted = list(map(self._named, wanted))
        named = matching([path[-1] for path in table.paths], columns.LABEL)
        self.known = sorted({*named, *table.declared})

        # A key, an image and a name are classes too, where their columns are multi-hot.
        self._items = [at for at in matching(self._tops, columns.ITEM) if self._fault([at])]
        free = [at for at in range(len(self.names)) if at not in (self.wanted or self.known)]
        self._files = [at for at in free if self._has_files(at)]
        namers = (*self._files, *self._items, *matching(self._tops, columns.ID))
        self.key = next((at for at in namers if at in free and self._head(at) is not None), None)
        details = (n for n in matching(self._tops, columns.DETAIL) if named or self._fault([n]))
        excluded = {self.key, *self._items, *details, *matching(self._tops, columns.INDEX)}
        self._others = [at for at in range(len(self.names)) if at not in excluded]

    def _named(self, name: str) -> int:
        exact = [at for at, each in enumerate(self.names) if each == name]
        found = exact or matching(self.names, re.escape(plain(name)))
        if len(found) != 1:
            raise self._table.refusal(
                f"It has {'several columns' if found else 'no column'} {name!r}. Its columns are "
                f"{self._listed(range(len(self.names)))}. Pass one of them as column=."
            )
        return found[0]

    def _listed(self, places: Sequence[int]) -> str:
        return ", ".join(checks.show(self.names[at]) for at in places[:40])

    def _has_files(self, column: int) -> bool:
        head = self._head(column) or []
        return 2 * sum(map(is_file_name, head)) > len(head)

    @cached_property
    def _geometry(self) -> list[int]:
        """The columns that describe a box, if the table has one."""
        places, _ = columns.find_box(self._tops) or (matching(self._tops, "xmin"), ())
        if not places:
            return []
        if plain(self._tops[places[0]]) == "box":
            head = self._head(places[0])
            if head is not None and not any(map(_FOUR_NUMBERS.search, head)):
                return []
        flags = columns.CROWD, columns.IGNORED, columns.DIFFICULT
        return matching(self._tops, columns.GEOMETRY, r"[xy]\d", *flags)

    def choose(self) -> list[int]:
        """The label column, or several multi-hot ones."""
        table, known, others = self._table, self.known, self._others
        if not self.names:
            raise table.refusal("The table has no columns. It needs one of labels.")
        if len(self.names) == 1:
            return [0]
        unread = {*self._geometry, *matching(self._tops, columns.CONFIDENCE)}
        fault, rest = self._fault(others), [at for at in others if at not in unread]
        if len(others) > 1 and not fault and not table.declared:
            # Among flags, `speaker` is a loudspeaker. Beside files, `label` may be a class too.
            known = [at for at in known if plain(self.names[at]) != "speaker"]
            if not known and not any(is_bookkeeping(self.names[at]) for at in others):
                return others
            options = [] if self._files else self._usual(known)
        elif known:
            options = self._usual(known) or known
        else:
            options = [] if all(is_named(self.names[at], columns.UNLIKELY) for at in rest) else rest
        if len(options) == 1:
            self._tell_of_languages(options[0])
            return options
        shown = known if len(known) > 1 else range(len(self.names))
        advice = table.how.format(self.names[known[0] if known else (rest or others or [0])[-1]])
        raise table.refusal(
            f"Which column holds the labels? {advice}, or another of {self._listed(shown)}. "
            f"{fault and f'Not all are multi-hot: {fault}. '}{table.how_for_several}"
        )

    def _usual(self, known: list[int]) -> list[int]:
        """Those that win over the others by their names, unless another declares the classes.

        `label` wins over `class_name` and `speaker_id`. Beside `category`, either could be meant.
        """
        patterns = columns.BOX_LABEL if self._geometry else ["labels?"]
        usual = [known[at] for at in preferred([self.names[at] for at in known], patterns)]
        if declared := self._table.declared:
            return [at for at in usual if at in declared]
        rivals = (self.names[at] for at in known if at not in usual)
        return usual if self._geometry or all(is_named(r, ".*(id|name)") for r in rivals) else []

    def _tell_of_languages(self, chosen: int) -> None:
        taken, how = self.names[chosen], self._table.how
        rivals = matching(self.names, columns.LANGUAGE) if is_named(taken, columns.SPEAKER) else []
        for at in rivals:
            if self._head(at) is not None and len({*self._words(at).distinct} - {""}) > 1:
                warn(
                    f"{self._table.file or 'labels'}: the labels are taken from {taken!r}. "
                    f"{how.format(self.names[at])} for the languages, or name {taken!r} in that "
                    "way to keep these."
                )

    def _truth(self, word: str) -> bool | None:
        """A negative `ignore` marks a cell that is unknown."""
        return False if self._ignore == number_of(word) < 0 else truth_of(word)

    def _fault(self, places: list[int]) -> str:
        """Describe the first cell that is not 0 or 1. The text is empty if there is none."""
        for at in places:
            name, head = checks.show(self.names[at]), self._head(at)
            if head is None:
                return f"{name} does not hold single numbers"
            # A column of names fails in its first rows, and is too large to be read whole for that.
            fails_early = None in map(self._truth, head)
            words = Coded(head, np.arange(len(head))) if fails_early else self._words(at)
            for code, word in enumerate(words.distinct):
                if self._truth(word) is None:
                    place = self._table.place(words.first(code))
                    return f"{place} has {checks.show(word)} under {name}"
        return ""

    def _where(self, column: int, test: Callable[[str], object]) -> NDArray[np.bool_]:
        words, codes = self._words(column)
        return np.array(list(map(test, words)), bool)[codes]

    def _with_keys(self, counts: CountTable) -> CountTable:
        return counts if self.key is None else counts._replace(keys=self._table.keys(self.key))

    def by_multi_hot(self, places: list[int]) -> CountTable:
        if fault := self._fault(places):
            raise self._table.refusal(f"{fault}. A multi-hot column holds only 0 and 1.")
        classes = [self.names[at] for at in places]
        name, count = Counter(classes).most_common(1)[0]
        if count > 1:
            raise self._table.refusal(f"It has {count} columns {name!r}. Name each class once.")
        marked = np.stack([self._where(at, self._truth) for at in places], axis=1)
        return self._with_keys(from_matrix(marked, classes, self._ignore))

    def by_label(self, column: int, separator: str | None) -> CountTable:
        table, counts = self._table, self._rows(column, separator)
        plain_columns = [at for at in self._others if at != column and self._head(at) is not None]
        verdicts = [at for at in plain_columns if is_named(self.names[at], columns.CONFIDENCE)]
        left_out = [self._where(at, is_denial) for at in verdicts]
        crowds = matching(self._tops, columns.CROWD, columns.IGNORED) if self._geometry else []
        left_out += [self._where(at, is_set) for at in crowds if at in plain_columns]
        if left_out:
            counts = counts.with_cells(~np.any(left_out, axis=0)[counts.cell_items()])

        is_by_object = self._geometry or (verdicts and not self._fault(verdicts))
        if table.rows_are_items or not is_by_object:
            return self._with_keys(counts)
        if self.key is not None and self.key in (*self._files, *self._items):
            return _joined_by_file(counts, self._words(self.key))
        rest = {*plain_columns, *matching(self._tops, columns.ID)} - {*self._geometry, *verdicts}
        if self._geometry and rest and not self._items:
            raise table.refusal(
                "It has boxes, but no column of files. Name the column of the images `file`. If "
                f"each row is an item, remove the columns {self._listed(self._geometry)}."
            )
        return self._with_keys(counts)

    def _rows(self, column: int, separator: str | None) -> CountTable:
        """The classes in each row."""
        table, name = self._table, self.names[column]
        is_text = column not in table.declared and self._head(column) is not None
        if separator is not None and is_text:
            words = self._words(column)
            return count_words(table.file, words, table.place, self._ignore, separator)
        try:
            counts = table.labels(column, self._ignore)
        except (ArgumentError, ArgumentTypeError) as error:
            if not table.file:
                raise
            fault = re.sub(r"^labels\[(\d+)\]", lambda row: table.place(int(row[1])), str(error))
            fault = fault.replace("ef.Labels(labels,", "ef.load_labels(path,")
            raise table.refusal(f"under {name!r}: {fault}") from error
        if table.file and is_text:
            # A box has one class, whatever its name.
            check_names(table.file, counts, table.place, may_list=not self._geometry)
        return counts


def _joined_by_file(rows: CountTable, files: Coded) -> CountTable:
    """Each row is an object, so those of one file make one item, however they spell its path."""
    paths = [name.replace("\\", "/").removeprefix("./") for name in files.distinct]
    used, firsts = np.unique(files.codes, return_index=True)
    item_of: dict[str, int] = {}
    items = np.zeros(len(paths), np.int64)
    for code in used[np.argsort(firsts)].tolist():
        items[code] = item_of.setdefault(paths[code], len(item_of))
    return rows.regrouped(items[files.codes], len(item_of)).with_keys(list(item_of))
