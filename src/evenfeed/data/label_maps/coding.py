"""Which class each value or colour of a dataset's maps stands for."""

import numbers
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.label_maps.scan import Scan
from evenfeed.data.problems import ProblemLog
from evenfeed.display import wording
from evenfeed.images.maps import NO_CODE, colours_of, values_of

VOID, UNKNOWN = -1, -2
MAX_CLASSES = 2**15 - 1
_USUAL_VOID, _VOC_VOID = 255, 0xE0E0C0
_MOST_CLASSES_IN_A_MAP = 64
_WIDE_STEP = 8
_NAME_IT = (
    "If it means no class, pass void={0}. Else name it, as in classes={{'name': {0}, ...}}. If the "
    "maps were resized, do that again by nearest neighbour."
)


class Code(NamedTuple):
    """A value, a colour as 0xRRGGBB, or both."""

    value: int = NO_CODE
    colour: int = NO_CODE


Legend = dict[str, Code]
"""Each class's code by its name, in the order of the labels."""


class Coding(NamedTuple):
    """`codes` are sorted, and are all colours or all values. `labels` has the class of each."""

    codes: NDArray[np.int64]
    labels: NDArray[np.int16]
    is_by_colour: bool

    def labels_of(self, values: NDArray[np.int64], colours: NDArray[np.int64]) -> NDArray[np.int16]:
        codes = colours if self.is_by_colour else values
        at = self.codes.searchsorted(codes).clip(max=len(self.codes) - 1)
        return np.where(self.codes[at] == codes, self.labels[at], np.int16(UNKNOWN))


class Classes(NamedTuple):
    names: tuple[str, ...]
    ids: list[int | None]
    coding: Coding


def checked_code(name: str, code: object) -> Code:
    if isinstance(code, numbers.Integral):
        return Code(value=checks.integer(name, code, -(2**31), 2**31 - 1))
    channels = checks.sequence(name, code, "a value, or a colour (red, green, blue)")
    if len(channels) != 3:
        raise ArgumentError(
            f"{name} must be one value, or a colour (red, green, blue), got {checks.show(code)}. "
            "To make more classes void, drop them: data.remap({'name': None})."
        )
    red, green, blue = (checks.integer(name, channel, 0, 255) for channel in channels)
    return Code(colour=red << 16 | green << 8 | blue)


def checked_legend(classes: Mapping[object, object]) -> Legend:
    names = checks.class_names(list(classes))
    codes = [checked_code(f"classes[{name!r}]", classes[name]) for name in classes]
    if len(set(codes)) < len(codes):
        raise ArgumentError(
            f"classes gives two names one value or colour: {checks.show(classes)}. Name each once."
        )
    return dict(zip(names, codes, strict=True))


def find_classes(
    cells: NDArray[np.int64], legend: Legend | None, names: Sequence[str] | None, void: Code | None
) -> Classes:
    """`cells` are those of every map. Without a `legend`, `names` are for the values from 0 up."""
    values, colours = cells[:, 0], cells[:, 1]
    is_by_colour = _is_by_colour(values, colours, legend, names)
    found = np.unique(colours if is_by_colour else values).tolist()
    is_binary = found in ([0, 255], [255]) and len(legend or names or "01") == 2
    voids = set() if void is None else _codes_for(void, cells, is_by_colour)
    if void is None and is_by_colour:
        voids = {_VOC_VOID}
    elif void is None:
        voids = {code for code in found if NO_CODE < code < 0} | (
            set() if is_binary else {_USUAL_VOID}
        )

    if legend is not None:
        codes = {name: _code_in(code, is_by_colour) for name, code in legend.items()}
        if is_binary and void is None and not is_by_colour and [*codes.values()] == [0, 1]:
            codes = dict(zip(codes, (0, 255), strict=True))
        voids -= set(codes.values()) if void is None else set()
    elif names is not None and not is_by_colour:
        free = [value for value in range(len(names) + len(voids)) if value not in voids]
        codes = dict(zip(names, (0, 255) if is_binary and void is None else free, strict=False))
    else:
        codes = {f"#{c:06x}" if is_by_colour else str(c): c for c in found if c != NO_CODE}
    codes = {name: code for name, code in codes.items() if code not in voids}
    if len(codes) > MAX_CLASSES:
        raise DataError(f"Label maps may have {MAX_CLASSES:,} classes, got {len(codes):,}.")
    # One code that no pixel has keeps the list from being empty.
    label_of = dict.fromkeys([*voids, -NO_CODE], VOID) | {
        c: n for n, c in enumerate(codes.values())
    }
    ordered = sorted(label_of.keys() - {NO_CODE})
    labels = np.array([label_of[code] for code in ordered], np.int16)
    ids: list[int | None] = [*range(len(codes))] if is_by_colour else [*codes.values()]
    return Classes(tuple(codes), ids, Coding(np.array(ordered, np.int64), labels, is_by_colour))


def refuse_unknown(
    found: Scan, coding: Coding, name_of: Callable[[int], str], remedy: str = _NAME_IT
) -> None:
    """`remedy` may have a place for the code."""
    values, colours, counts = found.cells.T
    for row in np.flatnonzero(coding.labels_of(values, colours) == UNKNOWN)[:1].tolist():
        is_colour = colours[row] != NO_CODE if coding.is_by_colour else values[row] == NO_CODE
        codes, item = colours if is_colour else values, found.offsets.searchsorted(row, "right") - 1
        code = _channels(codes[row]) if is_colour else codes[row]
        same = codes == codes[row]
        raise DataError(
            f"{name_of(int(item))} has {counts[row]:,} pixel(s) of the "
            f"{'colour' if is_colour else 'value'} {code}, which no class has; in all there are "
            f"{counts[same].sum():,} in {same.sum():,} map(s). {remedy.format(code)}"
        )


def refuse_instance_ids(found: Scan, name_of: Callable[[int], str]) -> None:
    """For unnamed classes. Objects are numbered from 1 in each map, and classes are not."""
    values, starts, counts = found.cells[:, 0], found.offsets[:-1], np.diff(found.offsets)
    is_counted = (values > 0) & (values != _USUAL_VOID)
    numbers, largest = (
        np.add.reduceat(is_counted, starts),
        np.maximum.reduceat(values * is_counted, starts),
    )
    are_numbered = (
        (numbers == largest).all() and len(set(largest.tolist())) > 3 and largest.max() > 7
    )
    if counts.max() > _MOST_CLASSES_IN_A_MAP or are_numbered:
        raise DataError(
            f"{name_of(int(counts.argmax()))} has {counts.max():,} different values, which look "
            "like the ids of instances, or like smoothed edges, and not like classes. For "
            "instances, give their masks to Dataset.from_arrays(masks=). If they are classes, name "
            "them with classes=. If it is a photo in a folder of its class, pass format='folder'."
        )


def note_doubtful_void(cells: NDArray[np.int64], coding: Coding, log: ProblemLog) -> None:
    """For a dataset whose user has not said what is void.

    255 is more likely a class where it outweighs all but the background, where the other values
    were spread out to be seen, or where the maps are binary in two spellings.
    """
    values, colours, pixels = cells.T
    is_white = values == _USUAL_VOID
    if not (coding.labels_of(values, colours)[is_white] == VOID).any() or coding.is_by_colour:
        return
    found, white = np.unique(values).tolist(), pixels[is_white].sum()
    is_spread = len(found) > 2 and np.diff(found).min() > _WIDE_STEP
    # If no map has both 1 and 255, those are as many as the maps, and the maps all have 0.
    is_mixed = found == [0, 1, 255] and np.count_nonzero(values) <= np.count_nonzero(values == 0)
    if white > pixels[(values > 0) & ~is_white].sum() or is_spread or is_mixed:
        message = (
            f"the values are {wording.some(found, 8)}, and the {white:,} pixels of 255 are taken "
            "for void. If they are, pass void=255. If they are a class, pass void=-1. Binary maps "
            "must all have just 0 and 255."
        )
        log.add("doubtful_void", "the maps", message)


def _is_by_colour(
    values: NDArray[np.int64],
    colours: NDArray[np.int64],
    legend: Legend | None,
    names: Sequence[str] | None,
) -> bool:
    if legend is not None:
        own_values, own_colours = zip(*legend.values(), strict=True) if legend else ((), ())
        if any(value == NO_CODE for value in own_values):
            return True
        # A file that gives colours also numbers its classes, by which grey maps may go.
        is_known = np.isin(colours, [*own_colours, _VOC_VOID]).all()
        return NO_CODE not in own_colours and bool(is_known or NO_CODE in values)
    if names is not None:
        return False
    # Tools that optimise a PNG give each file a palette of its own.
    pairs = np.unique(np.stack([values, colours], axis=1), axis=0)
    own = pairs[values_of(pairs[:, 1]) != pairs[:, 0]]
    is_renumbered = all(len(np.unique(column)) < len(pairs) for column in pairs.T)
    return NO_CODE in values or is_renumbered or len(np.unique(own[:, 0])) < len(own)


def _code_in(code: Code, is_by_colour: bool) -> int:
    if not is_by_colour:
        return code.value
    return code.colour if code.colour != NO_CODE else colours_of(np.array(code.value)).item()


def _codes_for(void: Code, cells: NDArray[np.int64], is_by_colour: bool) -> set[int]:
    """In maps with a palette, void may be given by its index or by its colour."""
    given = int(void.value == NO_CODE)
    if given == is_by_colour:
        return {void[given]}
    return set(cells[cells[:, given] == void[given], int(is_by_colour)].tolist())


def _channels(colour: int) -> tuple[int, ...]:
    return tuple(int(colour).to_bytes(3))
