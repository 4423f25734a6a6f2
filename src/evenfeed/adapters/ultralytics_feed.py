"""A Loader that makes an Ultralytics trainer's batches, with the ops of the run's settings."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image
from torchvision import transforms

from evenfeed import ops, recipes
from evenfeed.adapters.ultralytics_data import IGNORE, TrainingSet
from evenfeed.adapters.ultralytics_sampler import RECT_REFUSAL, EpochSampler
from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, EvenfeedError, warn
from evenfeed.core.files import cache_folder
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.ops.crops import MIN_AREA
from evenfeed.ops.lists import OpList
from evenfeed.ops.policies import FixedRandAugment
from evenfeed.ops.presets import MIN_VISIBLE, YOLO_DEFAULTS
from evenfeed.plan.op import Op
from evenfeed.recipes.base import ImageRecipe
from evenfeed.sampling.ranks import cores_per_rank
from evenfeed.sampling.schedule import Schedule, Step

_NAMES = {"image": "img", "label": "cls", "label_map": "semantic_mask"}
_TASKS = (*MIN_VISIBLE, "classify", "semantic")
_POLICIES = {"randaugment": "RandAugment", "autoaugment": "AutoAugment", "augmix": "AugMix"}
_AFTER_FILTERS = ops.HSV, ops.Flip, ops.SwapChannels, ops.Drop


@contextmanager
def _as_the_feeds() -> Iterator[None]:
    """Adds the way round it to any refusal."""
    try:
        yield
    except EvenfeedError as error:
        remedy = "The run works without feed=True, which for the command is --no-feed."
        error.args = (f"{error} {remedy}",)
        raise


@_as_the_feeds()
def check_run(host: Any, augment: OpList | None, more: OpList) -> None:
    """Refuse, before the data is read, a setting that the feed cannot honour."""
    settings = host.args
    if settings.task not in _TASKS:
        raise ArgumentError(f"The feed serves {', '.join(_TASKS)}, and not task={settings.task!r}.")
    if settings.rect and settings.task != "classify":
        raise ArgumentError(RECT_REFUSAL)
    _recipe_for(settings, (*(_run_ops(host) if augment is None else augment), *more))


class Feed:
    """All that the trainer asks of its training loader.

    Attributes:
        dataset: The trainer's own, for its plots and counts.
        ops: All that the batches go through.
    """

    @_as_the_feeds()
    def __init__(
        self,
        training: TrainingSet,
        schedule: Schedule,
        workers: int,
        augment: OpList | None,
        more: OpList,
    ) -> None:
        self._training, self._host, self._schedule = training, training.host, schedule
        self.dataset, self.sampler = training.dataset, EpochSampler(schedule, self._host)
        self.batch_size, self.drop_last = schedule.batch_size, schedule.drop_last
        self.num_workers = min(workers, cores_per_rank(training.world_size))
        self._augment, self._more, self._changes, settings = augment, more, {}, self._host.args
        if settings.task == "pose" and augment is None and training.data.flip_order is None:
            self._changes = {"fliplr": 0, "flipud": 0}
            if settings.fliplr or settings.flipud:
                warn(f"{settings.data} has no usable flip_idx, so images are not mirrored.")
        classes = training.map_classes()
        self._classes = torch.from_numpy(classes) if (classes != np.arange(256)).any() else None
        self._is_mosaic_over = False
        self._open(self._mosaic_end())

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, until = getattr(self._host, "epoch", 0), self._mosaic_end()
        if until is not None and self._until is not None:
            # With `time=`, the trainer keeps changing its number of epochs. A mosaic that has ended
            # never starts again.
            self._is_mosaic_over |= epoch >= until
            if self._is_mosaic_over != (epoch >= self._until):
                self.close()
                self._open(epoch if self._is_mosaic_over else until)
        stream = stream_of(self._loader)
        stream.passes.jump_to(Step(epoch, 0))
        batches = iter(self._loader)
        with _as_the_feeds():
            for step in range(len(self)):
                # To read the batch's own `index` would be to wait for the GPU.
                items = stream.context.schedule.rows(Step(epoch, step)).items
                yield self._as_the_hosts(next(batches), items.tolist())

    def reset(self) -> None:
        """Do nothing, because the list of ops already says when the mosaic ends."""

    def close(self) -> None:
        self._loader.close()

    def _as_the_hosts(self, batch: dict[str, Any], items: list[int]) -> dict[str, Any]:
        batch = {_NAMES.get(name, name): value for name, value in batch.items()}
        if self._host.args.task != "classify":
            batch["im_file"] = [self.dataset.labels[item]["im_file"] for item in items]
        if self._classes is not None:
            self._classes = self._classes.to(batch["semantic_mask"].device)
            batch["semantic_mask"] = self._classes[batch["semantic_mask"]]
        return batch

    def _mosaic_end(self) -> int | None:
        last = self._host.args.close_mosaic
        return max(self._host.epochs - last, 0) if last else None

    def _open(self, until: int | None) -> None:
        host, listed, self._until = self._host, self._augment, until
        if listed is None:
            listed = _run_ops(host, self.dataset, until, **self._changes)
        self.ops = (*listed, *self._more)
        caches = {"disk": cache_folder() / "images", "ram": "memory", "true": "memory"}
        self._loader = Loader(
            self._training.data,
            _recipe_for(host.args, self.ops, stretches=self._training.kind == "RTDETRDataset"),
            self.batch_size,
            strategy=self._schedule.strategy,
            seed=host.args.seed,
            workers=self.num_workers,
            world_size=1 if self._training.world_size == 1 else None,
            drop_last=self.drop_last,
            framework="torch",
            # The host's own copy would not tell the pool when a pinned block is free again.
            device=host.device if host.device.type == "cuda" else None,
            cache=caches.get(str(host.args.cache).lower(), "auto"),  # type: ignore[arg-type]
        )


class _Semantic(recipes.Segmentation):
    """As in Ultralytics, a MixUp has the map of its heavier image."""

    _refusals: ClassVar[dict[Any, str]] = {}  # type: ignore[misc]


def _recipe_for(settings: Any, augment: OpList, *, stretches: bool = False) -> ImageRecipe:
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


def _run_ops(host: Any, dataset: Any = None, until: int | None = None, **changes: float) -> OpList:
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
