"""Label maps under any geometry. Each output pixel takes the class under its centre."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import finish_streaming, stream
from evenfeed.plan.geometry import Floats, is_level, mapped, span
from evenfeed.plan.layers import Views
from evenfeed.render.covers import find_shown, is_covered

# A centre that lies on the line between two pixels, give or take rounding, takes the second.
_NUDGE = 1e-6


@kernel
def warp_map_into(
    target: NDArray[np.int64],
    is_seen: NDArray[np.bool_],
    classes: NDArray[np.int16],
    views: Views,
    layer: int,
    ignore: int,
    pads: bool,
) -> None:
    """Write the map of one layer of the `views` into the contiguous `target` [height, width].

    `classes` has -1 for void. That becomes `ignore`, as does the padding if it `pads`. `is_seen` is
    set for each class that shows: void comes first, and the last entry is for all classes beyond.
    """
    borders, inverse, covers = views.borders[layer], views.inverses[layer], views.covers
    width, columns = target.shape[1], np.empty(target.shape[1], np.uint32)
    for x in range(width):
        columns[x] = _pixel(inverse[0, 0] * (x + 0.5) + inverse[0, 2], classes.shape[1])
    line, held = np.empty(width, np.int64), (-1, 0, 0)
    shows, is_whole = np.ones(width, np.uint8), not is_covered(covers, layer)
    for y in range(len(target)):
        start, end = span(borders, y + 0.5, 0.5, width)
        row = int(_pixel(inverse[1, 1] * (y + 0.5) + inverse[1, 2], len(classes)))
        if not is_whole:
            find_shown(shows[start:end], covers, layer, (start + 0.5, y + 0.5, 1.0))
            if pads:
                target[y] = ignore
            _any_line(target[y], is_seen, classes, inverse, (y, start, end), shows, ignore)
            continue
        # An enlarged map gives the same line several times.
        if not is_level(inverse) or held != (row, start, end):
            held = row, start, end
            line[:start], line[end:] = ignore, ignore
            if is_level(inverse):
                _level_line(line[start:end], is_seen, classes[row], columns[start:end], ignore)
            else:
                _any_line(line, is_seen, classes, inverse, (y, start, end), shows, ignore)
        first, last = (0, width) if pads else (start, end)
        stream(target[y, first:last], line[first:last])
    finish_streaming()


@subkernel
def _level_line(
    line: NDArray[np.int64],
    is_seen: NDArray[np.bool_],
    source: NDArray[np.int16],
    columns: NDArray[np.uint32],
    ignore: int,
) -> None:
    for x in range(len(line)):
        line[x] = _marked(source[columns[x]], is_seen, ignore)


@subkernel
def _any_line(
    line: NDArray[np.int64],
    is_seen: NDArray[np.bool_],
    classes: NDArray[np.int16],
    inverse: Floats,
    place: tuple[int, int, int],
    shows: NDArray[np.uint8],
    ignore: int,
) -> None:
    y, start, end = place
    for x in range(start, end):
        if shows[x]:
            across, down = mapped(inverse, x + 0.5, y + 0.5)
            label = classes[_pixel(down, classes.shape[0]), _pixel(across, classes.shape[1])]
            line[x] = _marked(label, is_seen, ignore)


@subkernel
def _marked(label: np.int16, is_seen: NDArray[np.bool_], ignore: int) -> int:
    is_seen[min(np.uint32(label + 1), np.uint32(len(is_seen) - 1))] = True
    return ignore if label < 0 else int(label)


@subkernel
def _pixel(point: float, size: int) -> np.uint32:
    return np.uint32(min(point + _NUDGE, size - 1.0) if point > 0 else 0.0)
