"""The augmentation that suits each kind of data, and what `Aim` and `CopyPaste` add to it."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from evenfeed.core.errors import DataError
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.images.bands import RGB
from evenfeed.report.subject import Subject
from evenfeed.sampling.forecasts import imbalance
from evenfeed.sampling.strategies.strategy import Strategy

if TYPE_CHECKING:
    from evenfeed.plan.op import Op

AIM, COPY_PASTE = "ef.ops.Aim()", "ef.ops.CopyPaste(2)"
_MAX_ROWS = 2048
_NOMINAL_SIDE = 640


class Feed(NamedTuple):
    """A recipe as Python.

    Attributes:
        call: With {} for the list of ops.
        ops: Those that it usually has.
    """

    call: str
    ops: tuple[str, ...]

    def code(self, more: tuple[str, ...] = ()) -> str:
        return f"ef.recipes.{self.call.format(', '.join([*self.ops, *more]))}"


class OpsTrial(NamedTuple):
    """What a model gets with some more ops.

    Attributes:
        rare: The objects or pixels that the rarest third of the classes has in a row, on average.
        rare_share: Their share of all.
    """

    ops: tuple[str, ...]
    rare: float
    rare_share: float
    imbalance: float


def feed_for(subject: Subject) -> Feed | None:
    """None for labels, and for images that have no objects."""
    if subject.dataset is None or not (subject.has_boxes or subject.has_label_maps):
        return None
    is_rgb = _is_rgb(subject.dataset)
    auto = "" if is_rgb else 'mean="auto", std="auto", '
    if subject.has_label_maps:
        ignore = "ignore=-1, " * (len(subject.labels.classes) > 255)
        usual = "ef.ops.Crop((0.5, 2))", "ef.ops.Flip()", *["ef.ops.Photometric()"] * is_rgb
        return Feed(f"Segmentation(512, {ignore}{auto}augment=[{{}}])", usual)
    is_still = subject.has_keypoints and subject.dataset.flip_order is None
    still = ", ".join(["fliplr=0"] * is_still + ["hsv_h=0, hsv_s=0, hsv_v=0"] * (not is_rgb))
    if _is_for_yolo(subject.dataset):
        task = "" if subject.yolo_task == "detect" else f'task="{subject.yolo_task}"'
        preset = f"*ef.ops.yolo({', '.join(filter(None, [task, still]))})"
        return Feed(f"Yolo(640, {task and f'{task}, '}augment=[{{}}])", (preset,))
    if subject.is_oriented:
        usual = "ef.ops.Crop()", "ef.ops.Rotate90()", "ef.ops.Drop(0.5)"
        return Feed(f"Detection(640, oriented=True, {auto}augment=[{{}}])", usual)
    points = "keypoints=True, " * subject.has_keypoints
    return Feed(f"Detection(640, {points}{auto}augment=[{{}}])", (f"*ef.ops.yolo({still})",))


def try_ops(subject: Subject, strategy: Strategy) -> list[OpsTrial]:
    """The usual ops alone, and with each addition, on the first rows of the strategy's epoch.

    Objects are judged by their boxes. It is empty if the data has no feed, or no known sizes.
    """
    if subject.dataset is None or feed_for(subject) is None:
        return []
    # These are imported late, because they load Numba.
    from evenfeed import ops
    from evenfeed.evaluation.counting import Counter

    data, used, batch_size = _with_sizes(subject.dataset), subject.ranking, subject.batch_size
    items, rarest = strategy.plan(batch_size)[:_MAX_ROWS], used[-round(len(used) / 3) :]
    additions: dict[tuple[str, ...], list[Op]] = {(): [], (AIM,): [ops.Aim()]}
    if not subject.has_label_maps:
        additions[COPY_PASTE,] = [ops.CopyPaste(2)]
        additions[AIM, COPY_PASTE] = [ops.Aim(), ops.CopyPaste(2)]
    trials = []
    for names, more in additions.items():
        try:
            counter = Counter(data, _recipe(subject, data, more), by_boxes=True)
            counts, _ = counter.count(items, batch_size, 0, 0)
        except DataError:  # An image is missing, which --check-images reports.
            return []
        rare, shares = counts[rarest].sum(), counts / max(counts.sum(), 1)
        trials.append(
            OpsTrial(names, rare / len(items), shares[rarest].sum(), imbalance(shares[used]))
        )
    return trials


def _recipe(subject: Subject, data: Dataset, more: list["Op"]) -> object:
    """One with the geometry of `feed_for`."""
    from evenfeed import ops, recipes

    if subject.has_label_maps:
        return recipes.Segmentation(512, ignore=-1, augment=[ops.Crop((0.5, 2)), *more])
    kind: Any = recipes.Yolo if _is_rgb(data) else recipes.Detection
    if subject.is_oriented and not _is_for_yolo(data):
        return kind(640, augment=[ops.Crop(), ops.Drop(0.5), *more])
    usual = ops.yolo() if _is_rgb(data) else ops.yolo(hsv_h=0, hsv_s=0, hsv_v=0)
    return kind(640, augment=[*usual, *more])


def _is_for_yolo(data: Dataset) -> bool:
    """That recipe gives only bytes."""
    contents = contents_of(data)
    return contents.format == "yolo" and contents.images.pixel_format().dtype == RGB.dtype


def _is_rgb(data: Dataset) -> bool:
    return contents_of(data).images.pixel_format() == RGB


def _with_sizes(data: Dataset) -> Dataset:
    """Boxes in fractions fare alike in an image of any size, so no image is opened for them."""
    contents = contents_of(data)
    if not contents.objects.fractional.all() or contents.label_maps:
        return data
    return Dataset(
        replace(contents, sizes=np.where(contents.sizes < 0, _NOMINAL_SIDE, contents.sizes))
    )
