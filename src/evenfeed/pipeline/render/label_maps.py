"""Label maps under any geometry. Each output pixel takes the class under its centre."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.core.kernels import kernel, subkernel
from evenfeed.core.vectors import finish_streaming, stream
from evenfeed.pipeline.blame import blame
from evenfeed.pipeline.geometry import Floats, span
from evenfeed.pipeline.plan import Plan

# A centre that lies on the line between two pixels, give or take rounding, takes the second.
_NUDGE = 1e-6


def write_label_map(
    target: NDArray[np.int64], plan: Plan, row: int, ignore: int, background: int | None = None
) -> NDArray[np.int64]:
    """Overwrite `target` [height, width], with `ignore` for void and padding. Returns its classes.

    `background` is as for `Source.label_map`, and is not among those classes. One layer's map is
    held at a time.
    """
    if not (target.flags.c_contiguous and target.ndim == 2):
        raise ValueError(f"{target.shape} is not a label map")
    warps, is_first = plan.placements.warps(), True
    is_seen = np.zeros(len(plan.sources[0].contents.classes) + 2, bool)
    for layer in filter(warps.is_shown.__getitem__, plan.layers_of[row]):
        try:
            classes = plan.sources[layer].label_map(background)
        except DataError as error:
            blame(error, plan.sources[layer])
            raise
        geometry = warps.borders[layer], warps.inverses[layer]
        _sample(target, is_seen, classes, *geometry, ignore, is_first)
        is_first = False
    if is_first:
        target.fill(ignore)
    return is_seen[1:-1].nonzero()[0]


@kernel
def _sample(
    target: NDArray[np.int64],
    is_seen: NDArray[np.bool_],
    classes: NDArray[np.int16],
    borders: Floats,
    inverse: Floats,
    ignore: int,
    is_first: bool,
) -> None:
    """`is_seen` runs from void to background. The first layer also writes the padding around it."""
    width, columns = target.shape[1], np.empty(target.shape[1], np.uint32)
    for x in range(width):
        columns[x] = _pixel(inverse[1, 1] * (x + 0.5) + inverse[1, 2], classes.shape[1])
    is_level = inverse[0, 1] == 0 and inverse[1, 0] == 0
    line, held = np.empty(width, np.int64), (-1, 0, 0)
    for y in range(len(target)):
        start, end = span(borders, y + 0.5, 0.5, width)
        row = int(_pixel(inverse[0, 0] * (y + 0.5) + inverse[0, 2], len(classes)))
        # An enlarged map gives the same line several times.
        if not is_level or held != (row, start, end):
            held = row, start, end
            line[:start], line[end:] = ignore, ignore
            if is_level:
                _level_line(line[start:end], is_seen, classes[row], columns[start:end], ignore)
            else:
                _slanted_line(line, is_seen, classes, inverse, (y, start, end), ignore)
        first, last = (0, width) if is_first else (start, end)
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
def _slanted_line(
    line: NDArray[np.int64],
    is_seen: NDArray[np.bool_],
    classes: NDArray[np.int16],
    inverse: Floats,
    place: tuple[int, int, int],
    ignore: int,
) -> None:
    y, start, end = place
    down, across = (
        inverse[0, 0] * (y + 0.5) + inverse[0, 2],
        inverse[1, 0] * (y + 0.5) + inverse[1, 2],
    )
    for x in range(start, end):
        row = _pixel(down + inverse[0, 1] * (x + 0.5), classes.shape[0])
        column = _pixel(across + inverse[1, 1] * (x + 0.5), classes.shape[1])
        line[x] = _marked(classes[row, column], is_seen, ignore)


@subkernel
def _marked(label: np.int16, is_seen: NDArray[np.bool_], ignore: int) -> int:
    is_seen[min(np.uint32(label + 1), np.uint32(len(is_seen) - 1))] = True
    return ignore if label < 0 else int(label)


@subkernel
def _pixel(point: float, size: int) -> np.uint32:
    return np.uint32(min(max(point + _NUDGE, 0.0), size - 1.0))
