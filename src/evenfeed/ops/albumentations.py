"""Albumentations' transforms as an op. Nothing imports that package before one is made."""

import copy
import random
from collections.abc import Iterator
from typing import Any, ClassVar, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.data.contents import Contents
from evenfeed.data.edits import replaced
from evenfeed.data.masks.patches import Patch
from evenfeed.data.source import Source
from evenfeed.frameworks.conversion import needing
from evenfeed.ops.functions import Apply, Pixels, checked_pixels, naming, unchanged
from evenfeed.plan.draft import Draft
from evenfeed.plan.geometry import Floats
from evenfeed.plan.op import Needs, Op, Remaking, changed

_FORMATTERS = ("Normalize", "ToTensorV2", "ToFloat", "FromFloat")
_MIRRORS = ("HorizontalFlip", "VerticalFlip", "Transpose", "D4", "SquareSymmetry")
_BOX_FILTERS = ("min_area", "min_visibility", "min_width", "min_height", "max_accept_ratio")
_METHODS = {"boxes": "apply_to_bboxes", "keypoints": "apply_to_keypoints"}
# OpenCV's BORDER_REFLECT, BORDER_WRAP and BORDER_REFLECT_101 show an object more than once.
_REPEATING_BORDERS = (2, 3, 4)


def _package() -> Any:
    with needing("albumentations"):
        import albumentations
    return albumentations


class Albumentations(Op):
    """With the chance `p`, runs a list of Albumentations' transforms, or a `Compose`.

    A row that draws none of them costs nothing. Those that change only pixels cost what `Pixels`
    does. The others cost what `Apply` does, and move every label that the dataset has. Each row has
    its own seed. Of a `Compose`, only its transforms, its `p` and its limits for boxes count.
    """

    transforms: Any
    p: float = 1.0
    _listed: ClassVar[list[Any]]
    _chances: ClassVar[list[float]]
    """That of the whole op, and then that of each listed transform."""
    _span: ClassVar[range]
    """The listed transforms that this part runs."""
    _idle: ClassVar[dict[float, list[Any]]]
    """By `min_visible`, copies that no thread is using, since a transform holds its draws."""

    def _checked(self) -> dict[str, object]:
        own, package, given = super()._checked(), _package(), self.transforms
        is_compose = isinstance(given, package.Compose)
        listed = [*given] if is_compose or isinstance(given, list | tuple) else [given]
        for each in listed:
            if not isinstance(each, package.BasicTransform | package.BaseCompose):
                raise ArgumentTypeError(
                    f"Albumentations takes that package's transforms, got {checks.show(each)}. For "
                    "example, write ef.ops.Albumentations([A.Blur(p=0.1), A.CLAHE(p=0.1)])."
                )
        for each in _leaves(listed):
            if type(each).__name__ in _FORMATTERS:
                raise ArgumentError(
                    f"Leave {type(each).__name__} out of Albumentations. The recipe's mean, std, "
                    "dtype and channels_first do that, after all ops."
                )
        # The p of a OneOrOther chooses between its two transforms.
        chances = [1 if isinstance(each, package.OneOrOther) else each.p for each in listed]
        chances.insert(0, self.p * (given.p if is_compose else 1))
        plain = given if is_compose else tuple(listed)
        return own | {"transforms": plain, "_listed": listed, "_chances": chances}

    def _parts(self) -> list[Op]:
        """Filters before the first transform that moves, and after the last, need no labels."""
        count = len(self._listed)
        moving = [n for n, each in enumerate(self._listed) if _movers([each])]
        first, end = (moving[0], moving[-1] + 1) if moving else (count, count)
        spans = range(first), range(first, end), range(end, count)
        return [
            changed(self, _span=span, _needs=needs, _shares_draws=span.stop < count)
            for span, needs in zip(spans, (Needs.PIXELS, Needs.SAMPLE, Needs.PIXELS), strict=True)
            if span
        ]

    def _bind(self, contents: Contents) -> Self:
        return changed(self, _idle={})

    def _rehearsals(self) -> list[Op]:
        return [(Pixels if self._needs == Needs.PIXELS else Apply)(unchanged)]

    def _mirrors(self, contents: Contents) -> bool:
        return any(type(each).__name__ in _MIRRORS and each.p for each in _leaves(self._listed))

    def _chosen(self, draft: Draft) -> NDArray[np.bool_]:
        is_drawn = draft.draws(len(self._chances)) < self._chances
        return is_drawn[:, 0] & is_drawn[:, 1:][:, self._span].any(axis=1)

    def _run(self, key: int, min_visible: float = 0.0, **arrays: Any) -> dict[str, Any]:
        """Run the transforms that the row has drawn."""
        idle = self._idle.setdefault(min_visible, [])
        try:
            compose, own = idle.pop()
        except IndexError:
            compose, own = self._new_copy(min_visible)
        drawn = [keys.uniform(key, n + 1) < self._chances[n + 1] for n in self._span]
        compose.transforms = [each for each, is_drawn in zip(own, drawn, strict=True) if is_drawn]
        seed = keys.derive(key, self._span.start)
        compose.set_random_state(keys.generator(seed), random.Random(seed))
        results: dict[str, Any] = compose(**arrays)
        idle.append((compose, own))
        return results

    def _new_copy(self, min_visible: float) -> tuple[Any, list[Any]]:
        package, own = _package(), copy.deepcopy([self._listed[n] for n in self._span])
        for each in own:
            each.p = each.p if isinstance(each, package.OneOrOther) else 1.0
        if self._needs == Needs.PIXELS:
            return package.Compose(own), own
        for each in _leaves(own):
            if getattr(each, "fill_mask", None):  # Here 0 is void, and outside every object.
                each.fill_mask = 0
            # A distortion would lose or scramble the marks, so only what may mirror moves them.
            is_stock = type(each).__module__.startswith("albumentations.")
            if type(each).__name__ in (*_MIRRORS, "Affine", "Lambda") or not is_stock:
                each.add_targets({"marks": "keypoints"})
        given = getattr(self.transforms, "processors", {}).get("bboxes")
        limits = {name: getattr(given.params, name) for name in _BOX_FILTERS} if given else {}
        # Albumentations rounds even a whole box's share to just under 1.
        limits["min_visibility"] = max(limits.get("min_visibility", 0), min_visible - 1e-4)
        boxes = package.BboxParams("pascal_voc", clip=True, **limits)
        points = package.KeypointParams("xy", remove_invisible=False)
        unmoved = unmoved_by(self)
        kinds = [None if n in unmoved else p for n, p in (("boxes", boxes), ("keypoints", points))]
        masks = {"known": "mask", "inside": "mask"}
        return package.Compose(own, *kinds, masks, mask_interpolation=0), own

    def _paint(self, image: NDArray[Any], key: int, source: Source) -> NDArray[Any]:
        with naming(self, source):
            return checked_pixels(self._run(key, image=image)["image"], image, "Albumentations")

    def _remake(self, job: Remaking) -> Source:
        source, unmoved = job.source.own_copy(), unmoved_by(self)
        outdated = {**source.outdated, **{n: f"{by} cannot move them" for n, by in unmoved.items()}}
        with naming(self, source):
            results = self._run(job.key, job.min_visible, **_arrays_of(source, outdated))
            return _source_from(results, source, outdated)


def _leaves(transforms: Any) -> Iterator[Any]:
    for each in transforms:
        yield from _leaves(each) if isinstance(each, _package().BaseCompose) else [each]


def _movers(transforms: Any) -> list[Any]:
    only_pixels = _package().ImageOnlyTransform
    return [each for each in _leaves(transforms) if not isinstance(each, only_pixels)]


def _has_map(source: Source) -> bool:
    return bool(source.contents.label_maps) or source.own_map is not None


def _arrays_of(source: Source, outdated: dict[str, str]) -> dict[str, Any]:
    """Each box and point carries its number. `known` is 0 where a map is void."""
    (height, width), arrays = source.size(), {"image": source.image()}
    if "boxes" not in outdated:
        boxes = source.boxes().clip(0, (width, height) * 2)
        rows = np.flatnonzero((boxes[:, 2:] - boxes[:, :2]).min(axis=1) > 0.01)
        arrays["bboxes"] = np.column_stack([boxes[rows], rows])
    if "masks" not in outdated and source.has_mask.any():
        arrays["masks"] = source.whole_masks()
    # Some transforms look for what is not 0 in `mask`, so that has the classes as they are.
    if "label_map" not in outdated and _has_map(source):
        classes = source.label_map()
        arrays |= {"mask": classes.clip(min=0).view(np.uint16), "known": (classes >= 0).view("u1")}
    elif "masks" in arrays or source.contents.objects.masks.has_any:
        planes = arrays.get("masks", np.zeros((1, height, width), np.uint8))
        is_void = np.zeros((height, width), bool) if source.is_void is None else source.is_void
        arrays |= {"mask": planes.max(axis=0), "known": (~is_void).view("u1")}
    if "keypoints" not in outdated:
        own = source.keypoints()
        points = np.zeros((0, 2)) if own is None else own[..., :2].reshape(-1, 2)
        # Albumentations puts a pixel's centre at whole numbers.
        arrays["keypoints"] = np.column_stack([points - 0.5, np.arange(len(points))])
        if own is not None:  # A point that is cropped away may land on later padding.
            arrays["inside"] = np.ones((height, width), np.uint8)
            # Three points of (x, y, z, angle, scale) show whether the image has been mirrored.
            arrays["marks"] = np.pad([[0.0, 0], [9, 0], [0, 9]], ((0, 0), (0, 3)))
    return arrays


def _source_from(results: dict[str, Any], source: Source, outdated: dict[str, str]) -> Source:
    """An object that is gone keeps its class and gets an empty box. One may show several times."""
    objects, skeleton = source.objects(), source.contents.skeleton
    (height, width), count = results["image"].shape[:2], len(objects.labels)
    moved = np.reshape(results.get("bboxes", ()), (-1, 5))
    shown = np.rint(moved[:, 4]).astype(np.int64)
    rows = np.concatenate([shown, np.setdiff1d(np.arange(count), shown)])
    boxes = np.vstack([moved[:, :4], np.zeros((len(rows) - len(shown), 4))])
    masks = points = classes = None
    if "masks" in results:
        masks, planes = np.asarray(results["masks"])[rows], source.whole_masks()
        before = objects.boxes.clip(0, source.size()[::-1] * 2)
        for n in () if "outlines" in outdated else np.flatnonzero(source.has_mask[shown]):
            box = before[shown[n]]
            spans = _within(box, planes[shown[n]]).pixels.shape[::-1] / (box[2:] - box[:2])
            _fit_together(boxes[n], masks[n], spans, is_repeated=(shown == shown[n]).sum() > 1)
    if skeleton and objects.keypoints.size and "keypoints" not in outdated:
        places = np.full((objects.keypoints.size // 3, 2), np.nan)
        kept = np.reshape(results["keypoints"], (-1, 3))
        places[np.rint(kept[:, 2]).astype(int)] = kept[:, :2] + 0.5
        points = np.dstack([places.reshape(count, -1, 2), objects.keypoints[..., 2]])[rows]
        x, y = np.nan_to_num(points[..., :2]).clip(0, (width - 1, height - 1)).astype(int).T
        is_within = ((points[..., :2] >= 0) & (points[..., :2] <= (width, height))).all(axis=2)
        points[~is_within | (results["inside"][y, x].T == 0)] = 0
        (a, b), (c, d) = results["marks"][1:, :2] - results["marks"][0, :2]
        if a * d < b * c and skeleton.flip_order is None:
            outdated["keypoints"] = "it was mirrored, and load_dataset was given no flip_order="
        elif a * d < b * c:
            points = points[:, skeleton.flip_order]
    if "label_map" not in outdated and _has_map(source):
        classes = np.where(results["known"], results["mask"].astype(np.int64), -1)
    base = source.edited(source.image(), objects.take(rows, np.array([0, len(rows)], np.int64)))
    result = replaced(base, results["image"], boxes, None, masks, None, points, classes)
    result.outdated = {**result.outdated, **outdated}
    if "known" in results and classes is None:
        result.is_void = results["known"] == 0
    return result


def _within(box: Floats, mask: NDArray[np.uint8]) -> Patch:
    (x0, y0), (x1, y1) = np.floor(box[:2]).astype(int), np.ceil(box[2:]).astype(int)
    return Patch.around(mask[y0:y1, x0:x1], y0, x0)


def _fit_together(box: Floats, mask: NDArray[np.uint8], spans: Floats, is_repeated: bool) -> None:
    """Shrink the box to its mask, which first loses the object's other appearances.

    The mask had these `spans`, as shares of the box's sides. If it still has, to a pixel and in
    either order, the object is whole and upright, and keeps its annotated box.
    """
    inner = _within(box, mask)
    if is_repeated:
        x0, y0, x1, y1 = inner.box
        mask[:y0] = mask[y1:] = mask[:, :x0] = mask[:, x1:] = 0
    expected = np.array([spans, spans[::-1]]) * (box[2:] - box[:2])
    if np.abs(expected - inner.pixels.shape[::-1]).max(axis=1).min() >= 1:
        box[:] = np.clip(inner.box, [*box[:2]] * 2, [*box[2:]] * 2) if inner.pixels.size else 0


def unmoved_by(op: Albumentations) -> dict[str, str]:
    """For each kind of label that it cannot move, the name of a transform that is at fault."""
    base, faults = _package().DualTransform, {}
    for each in _movers(op._listed):
        for label, method in _METHODS.items():
            if getattr(type(each), method, None) in (None, getattr(base, method)):
                faults[label] = type(each).__name__
        if getattr(each, "border_mode", None) in _REPEATING_BORDERS:
            faults["keypoints"] = f"{type(each).__name__} with border_mode={each.border_mode}"
    return faults
