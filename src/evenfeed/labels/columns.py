"""Which columns of a table hold the names, the labels and the boxes, whatever its container."""

import re
from collections.abc import Callable, Collection, Sequence
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import warn
from evenfeed.core.files import is_file_name
from evenfeed.labels.arrow_column import listed
from evenfeed.labels.counts import ClassName
from evenfeed.labels.encoding import Coded
from evenfeed.labels.table import Path, Table
from evenfeed.labels.words import number_of, truth_of

# These match names as `plain` leaves them. Of several in a tuple, the earliest pattern's wins.
LABEL = "(label|class|category|target|speaker|spk)(s|ids?|names?)?|classes?|categories"
BOX_LABEL = (*(f"(label|class|category){end}" for end in ("name", "s?", "id")), LABEL)
IMAGE = (
    "filename",
    "(file|image|img)(name|path|file|filename)|path|fname",
    "file|image|img",
    "(image|img)id",
)
ITEM = "|".join((*IMAGE, "fileid|(audio|wav|utt|utterance)(name|path|file(name|path)?|id)?|key"))
ID = "id(code)?"
INDEX = "id|index|indexlevel0|unnamed0|"
DETAIL = "name|duration|offset"
DURATION = ("duration", "(audio)?dur(ation)?(s|secs?|seconds|ms)?")
UNLIKELY = "text|sentence|caption|transcript(ion)?|k?fold|split"
SPEAKER = "(speaker|spk)(s|id|name)?"
LANGUAGE = "lang(uage)?(id)?"
CONFIDENCE = "confidence|conf"
CROWD = "(is)?crowd|isgroup|(is)?groupof"
IGNORED = "(is)?ignored?"
DIFFICULT = "(is)?difficult"
ANGLE = "angles?|rotations?|theta"
SPLIT = ("split", "subset|set|dataset|partition")
WHOLE_BOX = "(b|bounding)?box(es)?"

_BOX = "(?:b?box)?"
_LEFT, _TOP = f"{_BOX}(xmin|minx|xtl|left)", f"{_BOX}(ymin|miny|ytl|top)"
_SIDES = f"{_BOX}(w|width)", f"{_BOX}(h|height)"
_BOXES: list[tuple[Sequence[str], tuple[str, ...]]] = [
    ((_LEFT, _TOP, f"{_BOX}(xmax|maxx|xbr|right)", f"{_BOX}(ymax|maxy|ybr|bottom)"), ("xyxy",)),
    ([f"{_BOX}{name}" for name in ("x0", "y0", "x1", "y1")], ("xyxy",)),
    ([f"{_BOX}{name}" for name in ("x1", "y1", "x2", "y2")], ("xyxy",)),
    ((_LEFT, _TOP, *_SIDES), ("xywh",)),
    ([*(f"{_BOX}({a}c|c{a}|{a}cent(er|re)|cent(er|re){a})" for a in "xy"), *_SIDES], ("cxcywh",)),
    ((f"{_BOX}x", f"{_BOX}y", *_SIDES), ("xywh", "cxcywh")),
    ((WHOLE_BOX,), ("xywh", "xyxy", "cxcywh", "yxyx")),
]
GEOMETRY = "|".join(pattern for box, _ in _BOXES for pattern in box)
SIZES = "(image|img)?(height|width)"
_BOX_PARTS = "|".join((GEOMETRY, r"[xy]\d", CROWD, IGNORED, DIFFICULT))
KNOWN = "|".join((LABEL, ITEM, ID, _BOX_PARTS, SIZES, ANGLE, *SPLIT, *DURATION, CONFIDENCE))
"""Every name that means something in a CSV table of boxes."""

_FOUR_NUMBERS = re.compile(r"\d[^,;\s]*([,;\s]+[^,;\s]+){3}")
_VIDEO = re.compile(r"\.(mp4|avi|mov|mkv|webm)\s*$", re.IGNORECASE)
_BOOKKEEPING = re.compile(
    r"(.*[_ ])?(id|idx|index|k?fold|split)|is[_ ](train|val|valid|test)|unnamed: 0", re.IGNORECASE
)


@lru_cache(2**14)
def plain(name: object) -> str:
    """In lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def is_named(name: object, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), plain(name)))


def matching(header: Sequence[object], *patterns: str) -> list[int]:
    return [at for at, name in enumerate(header) if is_named(name, *patterns)]


def preferred(header: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The columns that match the earliest pattern that any of them matches."""
    return next(filter(None, (matching(header, pattern) for pattern in patterns)), [])


def is_label_name(name: object) -> bool:
    return is_named(name, LABEL)


def is_heading(cell: str) -> bool:
    return is_named(cell, LABEL, ITEM, ID)


def is_bookkeeping(name: str) -> bool:
    """Whether it is a column such as `fold` or `patient_id`, whose numbers count no class."""
    return bool(_BOOKKEEPING.fullmatch(name))


class Box(NamedTuple):
    columns: tuple[int, ...]
    """Four, or one whose cells list all four numbers."""
    formats: tuple[str, ...]
    """The box formats that their names allow."""


def find_box(header: Sequence[str]) -> Box | None:
    """Beside `w` or `bbox_width`, a plain `width` is the image's."""
    sizes = matching(header, "width|height")
    for patterns, box_formats in _BOXES:
        found = [matching(header, pattern) for pattern in patterns]
        if all(found):
            return Box(tuple(min(each, key=sizes.__contains__) for each in found), box_formats)
    return None


class Chooser:
    """The roles of a table's columns.

    Args:
        table: Its columns are given by their places.
        column: The name of the label column, or a list of the multi-hot ones.
        ignore: If it is a negative number, it marks an unknown cell in a multi-hot column.
        classes: They list the multi-hot columns too, if each is a column.

    Attributes:
        wanted: The label columns that the user or the kind of file has named.
        is_listed: Whether the user has listed them as multi-hot.
        known: The columns whose name or type says that they hold labels.
        files: Those that hold the names of files, with any `namers` first.
        namers: Those whose own names say that they name the items.
        key: The one that names the items, if there is one.
        others: All that are neither such names nor details of an item.
        geometry: Those that describe a box.
    """

    def __init__(
        self,
        table: Table,
        column: str | list[str] | None = None,
        ignore: ClassName | None = None,
        classes: Collection[ClassName] = (),
    ) -> None:
        are_columns = len(classes) > 1 and {(name,) for name in classes} <= {*table.paths}
        column = column or table.label_column or (list(map(str, classes)) if are_columns else None)
        self.table, self.ignore, self.is_listed = table, ignore, isinstance(column, list)
        self.head, self.words = cache(table.head), cache(table.words)
        self.names = [".".join(path) for path in table.paths]
        self._leaves = [path[-1] for path in table.paths]
        self.wanted = list(map(self._named, listed(column)))
        self._declared = [at for at, path in enumerate(table.paths) if path in table.class_names]
        named = matching(self._leaves, LABEL)
        self.known = sorted({*named, *self._declared})

        parents = dict.fromkeys(path[:-1] for path in table.paths)
        boxed = [each for each in parents if self.box(each) or self.find("xmin", within=each)]
        self.geometry = [at for each in boxed for at in self.find(_BOX_PARTS, within=each)]

        tops = [path[0] for path in table.paths]
        # A key, an image and a name are classes too, where their columns are multi-hot.
        self.namers = [at for at in matching(tops, ITEM) if self.fault([at])]
        free = [at for at in range(len(tops)) if at not in (self.wanted or self.known)]
        self.files = sorted(filter(self._has_files, free), key=lambda at: at not in self.namers)
        # A box lies in one frame, so the name of its video does not name its image.
        files = (at for at in self.files if not (boxed and self._has_files(at, _VIDEO.search)))
        keys = (*files, *self.namers, *matching(tops, ID))
        self.key = next((at for at in keys if at in free and self.head(at) is not None), None)
        details = (at for at in matching(tops, DETAIL) if named or self.fault([at]))
        excluded = {self.key, *self.namers, *details, *matching(tops, INDEX)}
        self.others = [at for at in range(len(tops)) if at not in excluded]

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

    def _has_files(self, column: int, fits: Callable[[str], object] = is_file_name) -> bool:
        head = self.head(column) or []
        return 2 * len([*filter(fits, head)]) > len(head)

    def _fields(self, within: Path) -> list[str]:
        """The name of each column that lies directly `within`, and "" for any other."""
        return [path[-1] if path[:-1] == within else "" for path in self.table.paths]

    def find(self, *patterns: str, within: Path = ()) -> list[int]:
        """The columns directly `within` that match the earliest pattern that any matches."""
        return preferred(self._fields(within), patterns)

    def box(self, within: Path) -> Box | None:
        if (box := find_box(self._fields(within))) is None:
            return None
        # A column `box` may also number or name the boxes in which things were found.
        head = self.head(box.columns[0]) if len(box.columns) == 1 else None
        return None if head and any(head) and not any(map(_FOUR_NUMBERS.search, head)) else box

    def images(self) -> list[int]:
        """The columns that fit best as the names of the images' files."""
        fields = ["" if self.head(at) is None else name for at, name in enumerate(self._fields(()))]
        return preferred(fields, IMAGE) or self.files

    def labels(self, *, may_guess: bool = True) -> list[int]:
        """The label column, or several multi-hot ones.

        Unless it `may_guess`, it is one column, whose name or type says that it holds labels.
        """
        table, known, others = self.table, self.known, self.others
        if not self.names:
            raise table.refusal("The table has no columns. It needs one of labels.")
        if self.wanted or (may_guess and len(self.names) == 1):
            return self.wanted or [0]
        unread = {*self.geometry, *self.find(CONFIDENCE)}
        fault, rest = self.fault(others), [at for at in others if at not in unread]
        likely = [at for at in rest if not is_named(self.names[at], UNLIKELY)]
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
        if may_guess or not fault:
            message += f" {fault and f'Not all are multi-hot: {fault}. '}{table.how_for_several}"
        if may_guess and table.is_text:
            message += " If those are not names, add a header."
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
        patterns = BOX_LABEL[0 if () in parents else 1 :] if boxed else ["labels?"]
        usual = [known[at] for at in preferred([self._leaves[at] for at in known], patterns)]
        if declared := [at for at in known if at in self._declared]:
            both = [at for at in usual if at in declared]
            return both or (declared if boxed or not usual else [])
        rivals = (self._leaves[at] for at in known if at not in usual)
        is_clear = boxed or all(is_named(rival, ".*(id|name)s?") for rival in rivals)
        return usual if usual and is_clear else known

    def _tell_of_languages(self, chosen: int) -> None:
        taken, how = self.names[chosen], self.table.how
        for at in self.find(LANGUAGE) if is_named(taken, SPEAKER) else []:
            if at not in self.table.nested and len({*self.words(at).distinct} - {""}) > 1:
                warn(
                    f"{self.table.file or 'labels'}: the labels are taken from {taken!r}. "
                    f"{how.format(self.names[at])} for the languages, or name {taken!r} in that "
                    "way to keep these."
                )

    def truth(self, word: str) -> bool | None:
        """What a multi-hot cell says. It is None for text that no such cell has."""
        return False if self.ignore == number_of(word) < 0 else truth_of(word)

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
