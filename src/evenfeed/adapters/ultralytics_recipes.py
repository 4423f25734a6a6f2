"""The ops and the recipe that an Ultralytics run's settings stand for."""

from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms

from evenfeed import ops, recipes
from evenfeed.adapters.ultralytics_data import IGNORE
from evenfeed.core import checks
from evenfeed.ops.crops import MIN_AREA
from evenfeed.ops.lists import OpList
from evenfeed.ops.policies import FixedRandAugment
from evenfeed.ops.presets import MIN_VISIBLE, YOLO_DEFAULTS
from evenfeed.plan.op import Op
from evenfeed.recipes.base import ImageRecipe

TASKS = (*MIN_VISIBLE, "classify", "semantic")
_POLICIES = {"randaugment": "RandAugment", "autoaugment": "AutoAugment", "augmix": "AugMix"}
_AFTER_FILTERS = ops.HSV, ops.Flip, ops.SwapChannels, ops.Drop


class _Semantic(recipes.Segmentation):
    """As in Ultralytics, a MixUp has the map of its heavier image."""

    _refusals: ClassVar[dict[Any, str]] = {}  # type: ignore[misc]


def recipe_for(settings: Any, augment: OpList, *, stretches: bool = False) -> ImageRecipe:
    size = settings.imgsz
    if settings.task == "classify":
        return recipes.Classification(
            size, augment=augment, channels_first=True, mean=0, std=1, fill=0
        )
    if settings.task == "semantic":
        form: dict[str, Any] = {"dtype": "uint8", "channels_first": True, "fill": 114}
        return _Semantic(size, augment=augment, ignore=IGNORE, fit="cover", **form)
    return recipes.Yolo(
        size,
        task=settings.task,
        mask_ratio=settings.mask_ratio,
        overlap_mask=settings.overlap_mask,
        augment=augment,
        fit="stretch" if stretches else "center",
    )


def run_ops(host: Any, dataset: Any = None, until: int | None = None, **changes: float) -> OpList:
    """The run's list, with `changes` to its settings. Its `dataset` holds Albumentations' part."""
    settings, channels = host.args, host.data.get("channels", 3)
    if settings.task == "classify":
        return _classifier_ops(settings)
    given: dict[str, Any] = {name: getattr(settings, name) for name in YOLO_DEFAULTS} | changes
    if channels != 3:
        given |= dict.fromkeys(("hsv_h", "hsv_s", "hsv_v", "bgr"), 0)
    if settings.task == "semantic":
        listed = [op for op in ops.yolo(until=until, **given) if not isinstance(op, ops.Drop)]
    else:
        listed = ops.yolo(task=settings.task, until=until, **given)
    if channels in (1, 3) and (filters := _albumentations(dataset)):
        last = sum(not isinstance(op, _AFTER_FILTERS) for op in listed)
        listed.insert(last, ops.Albumentations(filters))
    return tuple(listed)


def _albumentations(dataset: Any) -> list[Any]:
    """The run's `augmentations` or else the host's defaults, if that package is installed."""
    for step in getattr(getattr(dataset, "transforms", None), "transforms", ()):
        if type(step).__name__ == "Albumentations" and step.transform is not None:
            for each in getattr(step, "topology_transforms", ()):
                each.set_deterministic(False)  # It would want the host's place for its draws.
            return [each for each in step.transform.transforms if each.p]
    return []


def _classifier_ops(settings: Any) -> OpList:
    colour: Op = ops.Photometric(
        settings.hsv_v, settings.hsv_v, settings.hsv_s, settings.hsv_h, p=1
    )
    if settings.auto_augment == "randaugment":
        colour = FixedRandAugment()
    elif settings.auto_augment:
        name = checks.choice("auto_augment", settings.auto_augment, _POLICIES)
        colour = ops.Pixels(_Policy(_POLICIES[name]))
    return (
        ops.ResizedCrop((max(1 - checks.number("scale", settings.scale, 0, 1), MIN_AREA), 1)),
        ops.Flip(settings.fliplr, settings.flipud),
        colour,
        ops.Erase(settings.erasing, (0.02, 0.33), noise=False),
    )


class _Policy:
    """One of torchvision's policies, as a function for `Pixels`."""

    def __init__(self, name: str) -> None:
        self.__name__ = name
        self._run = getattr(transforms, name)(interpolation=transforms.InterpolationMode.BILINEAR)

    def __call__(self, image: NDArray[np.uint8], rng: np.random.Generator) -> NDArray[np.uint8]:
        with _DrawingFrom(torch.Generator().manual_seed(int(rng.integers(2**62)))):
            return np.array(self._run(Image.fromarray(image)))


class _DrawingFrom(torch.overrides.TorchFunctionMode):  # type: ignore[misc]
    """In this thread only, torch's draws come from a row's own generator."""

    def __init__(self, generator: Any) -> None:
        super().__init__()
        self._generator = generator

    def __torch_function__(self, call: Any, _: Any, given: Any = (), named: Any = None) -> Any:
        draws = call in (torch.rand, torch.randint, torch._sample_dirichlet)
        return call(*given, **(named or {}), **{"generator": self._generator} if draws else {})
