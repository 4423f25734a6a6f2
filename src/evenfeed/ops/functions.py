"""The ops that run a function of the user's."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, add_note
from evenfeed.data.edits import replaced, require_finite
from evenfeed.data.sample import Sample, source_of
from evenfeed.data.source import Source
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.ops.arguments import require_function
from evenfeed.plan.draft import Draft, scaling
from evenfeed.plan.op import Motion, Needs, Op, Remaking

# A corner that is nearer to the horizon counts as on it.
_DEGENERATE = 1e-9
_MAX_STRETCH = 1e5


class _Function(Op):
    function: Callable[[Any, np.random.Generator], Any]
    p: float = 1.0
    _signature: ClassVar[str]

    def _checked(self) -> dict[str, object]:
        require_function(self.function, f"{type(self).__name__} takes a function {self._signature}")
        return super()._checked()

    def _rehearsals(self) -> list[Op]:
        return [type(self)(unchanged)]


@contextmanager
def naming(op: Op, source: Source) -> Iterator[None]:
    """Any error in the block names the op and the image."""
    try:
        yield
    except Exception as error:
        add_note(error, f"In {op!r}, on {source.name}.")
        raise


class Pixels(_Function):
    """With the chance `p`, runs your own `function(image, rng) -> image` on the canvas so far.

    The image is [height, width, bands] of the dataset's type, and may be changed. The result has
    the same shape and type. Labels stay where they are. A canvas that the later ops shrink by half
    or more is reduced first. The function gets a keyed `numpy.random.Generator`, and runs on
    several threads.

    Example:
        >>> invert = ef.ops.Pixels(lambda image, rng: 255 - image, p=0.1)
        >>> recipe = ef.recipes.Yolo(640, augment=[*ef.ops.yolo(), invert])
    """

    _signature = "(image, rng) -> image"
    _needs = Needs.PIXELS

    def _paint(self, image: NDArray[Any], key: int, source: Source) -> NDArray[Any]:
        with naming(self, source):
            result = self.function(image, keys.generator(key))
            return checked_pixels(result, image, "The function of Pixels")


def checked_pixels(result: Any, image: NDArray[Any], maker: str) -> NDArray[Any]:
    pixels = to_numpy(result)
    if (*pixels.shape, 1) == image.shape:  # OpenCV drops the axis of a single band.
        pixels = pixels[..., None]
    if pixels.dtype != image.dtype or pixels.shape != image.shape:
        got = "None" if result is None else f"{pixels.dtype} {list(pixels.shape)}"
        raise ArgumentError(
            f"{maker} must return {image.dtype} {list(image.shape)}, as it was given, got {got}. "
            "To move or resize the image, use ef.ops.Warp or ef.ops.Apply."
        )
    require_finite(pixels, f"{maker} returned an image that")
    # An array of the function's own may serve its next call, perhaps on another thread.
    return pixels if pixels is image else np.array(pixels, order="C")


class Warp(_Function):
    """With the chance `p`, moves the canvas by your own `function((height, width), rng) -> matrix`.

    The matrix is 3 x 3, and may have perspective. It takes (x, y, 1) on the canvas to the same
    canvas, on which pixel edges lie at whole numbers. All labels follow, and no pixel is touched
    before the row is rendered.

    Example:
        >>> def shift(size, rng):
        ...     return [[1, 0, rng.uniform(-0.1, 0.1) * size[1]], [0, 1, 0], [0, 0, 1]]
        >>> recipe = ef.recipes.Detection(640, augment=[ef.ops.Warp(shift)])
    """

    _signature = "((height, width), rng) -> 3 x 3 matrix"
    _motion = Motion.PROJECTIVE
    _keeps_canvas = True

    def _rehearsals(self) -> list[Op]:
        return [Warp(_tilt)]

    def _edit(self, draft: Draft) -> None:
        matrices = scaling(len(draft.keys))
        for row in self._chosen(draft).nonzero()[0].tolist():
            width, height = size = draft.canvas[row].tolist()
            key = keys.derive(draft.keys.item(row), draft.purpose)
            own = draft.sources[draft.layers.image[draft.layers.offsets[row]]]
            with naming(self, own):
                result = self.function((height, width), keys.generator(key))
                matrices[row] = _checked_matrix(size, result)
        draft.move(matrices)
        draft.cut()


def _checked_matrix(size: list[int], result: Any) -> NDArray[np.float64]:
    """It is scaled so that its last row is 1 at (0, 0), and so positive all over the canvas."""
    try:
        matrix = np.array(to_numpy(result), np.float64)
    except (TypeError, ValueError):
        matrix = np.zeros(0)
    if matrix.shape != (3, 3):
        raise ArgumentError(
            f"The function of Warp must return a 3 x 3 matrix, got {checks.show(result)}. Under an "
            "affine one of 2 x 3, put the row [0, 0, 1]."
        )
    (width, height), (a, b, c) = size, matrix[2].tolist()
    depths = [a * x + b * y + c for x in (0, width) for y in (0, height)]
    if not np.isfinite(matrix).all():
        fault = "is not finite"
    elif any(depths) and not (c and min(each / c for each in depths) > _DEGENERATE):
        fault = "folds the canvas over: its last row must give all four corners the same sign"
    elif not (c and _is_regular(matrix / c)):
        fault = "is singular: it flattens the canvas to a line or a point, or nearly so"
    else:
        return matrix / c
    raise ArgumentError(f"The function of Warp returned {matrix.tolist()}, which {fault}.")


def _is_regular(matrix: NDArray[np.float64]) -> bool:
    """Whether it neither shrinks nor stretches any direction at (0, 0) beyond use."""
    scales = np.linalg.svd(matrix[:2, :2] - matrix[:2, 2:] * matrix[2, :2], compute_uv=False)
    return bool(1 / _MAX_STRETCH < scales[1] <= scales[0] < _MAX_STRETCH)


class Apply(_Function):
    """With the chance `p`, runs your own `function(sample, rng) -> sample.replace(...)` on the row.

    It gets copies that it may change, and a keyed `numpy.random.Generator`. It runs on several
    threads. For the rows that draw it, the ops before it are rendered, with all their labels, and
    their padding is from then on a part of the image. `Pixels` and `Warp` cost far less.
    """

    _signature = "(sample, rng) -> sample"
    _needs = Needs.SAMPLE

    def _remake(self, job: Remaking) -> Source:
        source = job.source
        with naming(self, source):
            sample = self.function(Sample(source.own_copy()), keys.generator(job.key))
            result = _checked_sample(sample)
        left: list[str] = []
        if not _boxes(result) <= _boxes(source):
            left += [] if "masks" in result.given or not result.has_mask.any() else ["outlines"]
            # Points that were changed in place count as given.
            if "keypoints" not in result.given and _points(result) <= _points(source):
                left.append("keypoints")
        result.outdated = dict.fromkeys(left, "its boxes have moved") | dict(result.outdated)
        return result


def _checked_sample(sample: Any) -> Source:
    """Boxes and labels are checked again, since they may have been changed in place."""
    wanted = "a Sample: return sample.replace(image=..., boxes=...)"
    source = source_of(checks.instance("What the function returns", sample, Sample, wanted))
    boxes = None if "boxes" in source.outdated else source.boxes()
    classes = None if "label_map" in source.outdated else source.own_map
    return replaced(source, source.image(), boxes, source.labels, label_map=classes)


def _points(source: Source) -> set[bytes]:
    return {row.tobytes() for row in source.table.keypoints_in_pixels(source.rows, source.size)}


def _boxes(source: Source) -> set[tuple[float, ...]]:
    return set() if "boxes" in source.outdated else {*map(tuple, source.boxes().tolist())}


def unchanged(value: Any, rng: np.random.Generator) -> Any:
    return value


def _tilt(size: tuple[int, int], rng: np.random.Generator) -> list[list[float]]:
    return [[1, 0, 0], [0, 1, 0], [0, 0.1 / size[0], 1]]
