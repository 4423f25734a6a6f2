"""Which class each value or colour of a dataset's maps stands for."""

import numbers
import re
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.label_maps.scan import Scan
from evenfeed.data.problems import ProblemLog
from evenfeed.images.maps import NO_CODE, colours_of, values_of

VOID, UNKNOWN = -1, -2
MAX_CLASSES = 2**15 - 1
WHITE, VOC_VOID = 255, 0xE0E0C0
_VOC_CAR = (7, 0x808080)
_SPECK_PIXELS, _SPECK_SHARE = 8, 1e-3
_DEFAULT_NAME = re.compile(r"#[0-9a-f]{6}|0|[1-9][0-9]{0,8}")
_NAME_IT = (
    "If it means no class, pass void={0}. Else name it, as in classes={{'name': {0}, ...}}. If the "
    "maps were resized, do that again by nearest neighbour."
)
_NAME_COLOURS = (
    "Maps in colour, or with palettes that disagree, are read by colour. Name each, as in "
    "classes={{'name': {0}, ...}}, or pass void={0}."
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

    def relabelled(self, label_of: NDArray[np.int64]) -> "Coding":
        """`label_of` has each class's new label, or -1 to make it void."""
        return self._replace(labels=np.append(label_of, VOID).astype(np.int16)[self.labels])


class Classes(NamedTuple):
    names: tuple[str, ...]
    ids: list[int | None]
    coding: Coding
    strays: tuple[str, ...] = ()
    """Unnamed values or colours that were made void, because they are only a few lone pixels."""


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
    cells: NDArray[np.int64],
    legend: Legend | None,
    names: Sequence[str] | None,
    void: Code | None,
    is_soft: bool,
) -> Classes:
    """`cells` are those of every map. Without a `legend`, `names` are for the values from 0 up.

    `is_soft` says that all greys between black and white are only edges or stray pixels.
    """
    if names and not legend and all(map(_DEFAULT_NAME.fullmatch, names)):
        # The classes of another split's unnamed maps are called by their values or colours.
        spelled = {n: Code(colour=int(n[1:], 16)) if n[0] == "#" else Code(int(n)) for n in names}
        unnamed = find_classes(cells, None, None, void, is_soft).names
        legend = spelled if {*unnamed} <= {*names} and void not in spelled.values() else None
    named = [code.value for code in legend.values()] if legend else range(len(names or ()))
    if _stand_for_greys(cells, {*named, void.value} if void and named else {*named}):
        greys = np.column_stack([values_of(cells[:, 1]), cells[:, 1:]])
        classes = find_classes(greys, legend, names, void, is_soft)
        own = classes.coding
        colours = own.codes if own.is_by_colour else colours_of(own.codes)
        label_of = dict(zip(colours.tolist(), own.labels.tolist(), strict=True))
        return classes._replace(coding=_coding(label_of, is_by_colour=True))

    values, colours, pixels = cells.T
    is_by_colour = _is_by_colour(values, colours, legend, names)
    found = np.unique(colours if is_by_colour else values).tolist()
    # Where most other pixels are 1, that is the second class, and 255 may be void.
    between = pixels[(values > 0) & (values < WHITE)].sum()
    are_edges = is_soft and bool(legend or names) and 2 * pixels[values == 1].sum() < between
    is_binary = len(legend or names or "01") == 2 and (
        found in ([0, WHITE], [WHITE]) or (are_edges and WHITE in found)
    )
    given = set() if void is None else _codes_for(void, cells, is_by_colour)
    voids = given | {code for code in found if NO_CODE < code < 0}
    is_numbered_on = not legend and (len(names or ()) > WHITE or {254, 256} <= {*found})
    if void is None and (is_by_colour or not (is_binary or is_numbered_on)):
        voids.add(VOC_VOID if is_by_colour else WHITE)

    strays: dict[str, int] = {}
    if legend is not None:
        codes = {name: _code_in(code, is_by_colour) for name, code in legend.items()}
        if is_binary and void is None and not is_by_colour and [*codes.values()] == [0, 1]:
            codes = dict(zip(codes, (0, WHITE), strict=True))
        voids -= set(codes.values()) - given
    elif names is not None:
        free = [value for value in range(len(names) + len(voids)) if value not in voids]
        meant = (0, WHITE) if is_binary and void is None else free
        codes = {n: _code_in(Code(v), is_by_colour) for n, v in zip(names, meant, strict=False)}
    else:
        codes = {f"#{c:06x}" if is_by_colour else str(c): c for c in found if c != NO_CODE}
        specks = _strays(colours if is_by_colour else values, pixels, voids)
        strays = {name: code for name, code in codes.items() if code in specks}
        voids |= specks
    codes = {name: code for name, code in codes.items() if code not in voids}
    if len(codes) > MAX_CLASSES:
        raise DataError(f"Label maps may have {MAX_CLASSES:,} classes, got {len(codes):,}.")
    label_of = dict.fromkeys(voids, VOID) | {code: n for n, code in enumerate(codes.values())}
    ramp = [_code_in(Code(grey), is_by_colour) for grey in range(WHITE + 1)]
    if is_soft and {*codes.values()} == {ramp[0], ramp[WHITE]}:
        nearest = (label_of[ramp[WHITE if 2 * grey > WHITE else 0]] for grey in range(WHITE + 1))
        label_of = dict(zip(ramp, nearest, strict=True)) | label_of
    ids: list[int | None] = [*range(len(codes))] if is_by_colour else [*codes.values()]
    return Classes(tuple(codes), ids, _coding(label_of, is_by_colour), tuple(strays))


def _strays(codes: NDArray[np.int64], pixels: NDArray[np.int64], voids: set[int]) -> set[int]:
    """The codes that are too few in every map to make a region, where the classes do make them.

    One that carries on the classes' numbers is a rare class. So are all of them in maps that mark
    points, where only the background is a region.
    """
    listed, places = np.unique(codes, return_inverse=True)
    is_speck = np.bincount(places, pixels) <= _SPECK_SHARE * pixels.sum()
    is_speck[places[pixels > _SPECK_PIXELS]] = False
    regions, specks = (set(listed[which].tolist()) - voids for which in (~is_speck, is_speck))
    if len(regions) < 2:
        return set()
    if max(regions) - min(regions) >= 2 * len(regions):  # The classes are not numbered in a row.
        return specks
    last = max(regions)
    while last + 1 in specks:
        last += 1
    return {code for code in specks if code > last}


def report_strays(classes: Classes, log: ProblemLog) -> None:
    message = "occurs only as lone pixels; made them void. If it is a class, name it in classes=."
    for name in classes.strays:
        log.add("stray_value", f"the value {name}", message)


def _coding(label_of: dict[int, int], is_by_colour: bool) -> Coding:
    # One code that no pixel has keeps the list from being empty.
    ordered = sorted({*label_of, -NO_CODE} - {NO_CODE})
    labels = np.array([label_of.get(code, VOID) for code in ordered], np.int16)
    return Coding(np.array(ordered, np.int64), labels, is_by_colour)


def refuse_unknown(
    found: Scan, coding: Coding, name_of: Callable[[int], str], remedy: str = _NAME_IT
) -> None:
    """`remedy` is for a value. It may have a place for it."""
    values, colours, counts = found.cells.T
    for row in np.flatnonzero(coding.labels_of(values, colours) == UNKNOWN)[:1].tolist():
        is_colour = colours[row] != NO_CODE if coding.is_by_colour else values[row] == NO_CODE
        codes, item = colours if is_colour else values, found.offsets.searchsorted(row, "right") - 1
        code = tuple(codes.item(row).to_bytes(3)) if is_colour else codes[row]
        same = codes == codes[row]
        if is_colour and values_of(colours)[row] == NO_CODE:
            remedy = _NAME_COLOURS
        raise DataError(
            f"{name_of(int(item))} has {counts[row]:,} pixel(s) of the "
            f"{'colour' if is_colour else 'value'} {code}, which no class has; in all there are "
            f"{counts[same].sum():,} in {same.sum():,} map(s). {remedy.format(code)}"
        )


def _stand_for_greys(cells: NDArray[np.int64], named: set[int]) -> bool:
    """Whether there are palettes of greys, which an optimiser makes of grey files.

    One that all maps share is only for show if the `named` values fit its indices, and not it.
    """
    pairs = np.unique(cells[:, :2], axis=0)
    indices, greys = pairs[:, 0], values_of(pairs[:, 1])
    moved = [tuple(pair) for pair in pairs[indices != greys].tolist()]
    if NO_CODE in greys or moved in ([], [_VOC_CAR]):
        return False
    if len(set(indices)) < len(pairs):
        return True
    is_for_show = named >= {*indices} and not named >= {*greys} - {WHITE}
    is_blank = np.count_nonzero(greys == 0) > 1
    return not (is_for_show or is_blank)


def _is_by_colour(
    values: NDArray[np.int64],
    colours: NDArray[np.int64],
    legend: Legend | None,
    names: Sequence[str] | None,
) -> bool:
    pairs = np.unique(np.stack([values, colours], axis=1)[values != NO_CODE], axis=0)
    if legend:
        own_values, own_colours = zip(*legend.values(), strict=True)
        # A file that gives colours also numbers its classes, by which grey maps may go.
        # So do palettes that are filled up with black, in which void has a class's colour.
        hides_void = {*map(tuple, pairs.tolist())} - {*legend.values()} == {(WHITE, 0)}
        is_known = np.isin(colours, [*own_colours, VOC_VOID]).all() and not hides_void
        is_known |= NO_CODE in values
        if NO_CODE in own_values or (NO_CODE not in own_colours and is_known):
            return True
    # Tools that optimise a PNG give each file a palette of its own.
    own = pairs[values_of(pairs[:, 1]) != pairs[:, 0]]
    is_renumbered = all(len(np.unique(column)) < len(pairs) for column in pairs.T)
    disagree = is_renumbered or len(np.unique(own[:, 0])) < len(own)
    return disagree or (legend is None and names is None and NO_CODE in values)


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
