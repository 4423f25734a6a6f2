"""A Loader in place of the one that makes an Ultralytics trainer's training batches."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.core.files import cache_folder
from evenfeed.core.packed import offsets_from
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.keypoints import Skeleton, clear_hidden, no_keypoints
from evenfeed.data.masks.store import MaskKind, Masks
from evenfeed.data.objects import ObjectTable
from evenfeed.images.stores import DecodeRule, ImageFiles
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.ops import presets
from evenfeed.ops.lists import OpList
from evenfeed.recipes import Yolo
from evenfeed.sampling.ranks import cores_per_rank
from evenfeed.sampling.strategies.strategy import Strategy

_OLDEST_TESTED, _NEWEST_TESTED = (8, 4, 0), (8, 4, 190)
_PLAIN_DATASETS = ("YOLODataset", "RTDETRDataset")
_MEMORY = {"ram": "memory", "true": "memory"}
_REMEDIES = presets.YOLO_REMEDIES | {
    "copy_paste": "Set it to 0. Another method, which pastes rare objects from other images, is "
    "trainer(..., feed=True, ops=[ef.ops.CopyPaste(2)]).",
    "rect": "It fixes which images share a batch. Train with rect=False.",
    "augmentations": "Leave it out, and call them from trainer(..., ops=[ef.ops.Apply(function)]).",
}


def version_numbers(version: str) -> tuple[int, ...]:
    return tuple(int(part) for part in version.split(".")[:3] if part.isdigit())


def check_version(version: str) -> None:
    if not _OLDEST_TESTED <= version_numbers(version) <= _NEWEST_TESTED:
        oldest, newest = (".".join(map(str, each)) for each in (_OLDEST_TESTED, _NEWEST_TESTED))
        warn(
            f"feed=True is tested with Ultralytics {oldest} to {newest}, and this is {version}. "
            f"Its batches or settings may differ. Look at train_batch0.jpg, or install {newest}."
        )


def check_run(host: Any, ops: OpList) -> None:
    """Refuse, by name, each of the run's settings that the feed cannot honour."""
    if host.args.task not in presets.MIN_VISIBLE:
        tasks = ", ".join(presets.MIN_VISIBLE)
        raise ArgumentError(
            f"feed=True makes batches for {tasks}, not for task={host.args.task!r}. Leave it out: "
            "the strategy then still chooses the images."
        )
    faults = [
        f"{name}={checks.show(value)}. {remedy}"
        for name, remedy in _REMEDIES.items()
        if (value := getattr(host.args, name, None))
    ]
    if (channels := host.data.get("channels", 3)) != 3:
        faults.append(f"channels={channels}. Its images are RGB, so leave feed out.")
    if faults:
        raise ArgumentError(" ".join(f"feed=True cannot honour {fault}" for fault in faults))
    _recipe(host.args, ops, None, "center")


class Feed:
    """All that the trainer asks of its training loader.

    Attributes:
        dataset: The trainer's own. Only its list of images and labels is used, so the run's
            `classes`, `single_cls` and `fraction` hold.
    """

    def __init__(
        self,
        host: Any,
        dataset: Any,
        batch_size: int,
        world_size: int,
        strategy: Strategy,
        ops: OpList,
    ) -> None:
        kind = type(dataset).__name__
        if kind not in _PLAIN_DATASETS:
            raise ArgumentError(
                f"feed=True reads only the labels of {kind}, so the batches would lack whatever "
                "else it gives them. Leave feed out: the strategy then still chooses the images."
            )
        self.dataset, self.batch_size, self._strategy = dataset, batch_size, strategy
        self.num_workers = min(host.args.workers, cores_per_rank(world_size))
        self._host, self._ops, self._world_size, self._epoch = host, ops, world_size, 0
        self._fit = "stretch" if kind == "RTDETRDataset" else "center"
        self._data = _dataset(dataset.labels, host.data, str(host.args.data), host.args.task)
        self._may_flip = host.args.task != "pose" or self._data.flip_order is not None
        if not self._may_flip and (host.args.fliplr or host.args.flipud):
            warn(f"{host.args.data} has no usable flip_idx, so images are not mirrored.")
        self.drop_last = self._is_mosaic_over = False
        self._open(self._mosaic_end())
        # A compiled model needs batches of one size.
        if getattr(host.args, "compile", False) and len(self._loader) > 1:
            self.drop_last = True
            self._open(self._until)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[dict[str, Any]]:
        epoch, until = getattr(self._host, "epoch", self._epoch), self._mosaic_end()
        if until is not None and self._until is not None:
            # With `time=`, the trainer keeps changing its number of epochs. A mosaic that has ended
            # never starts again.
            self._is_mosaic_over |= epoch >= until
            if self._is_mosaic_over != (epoch >= self._until):
                self.close()
                self._open(epoch if self._is_mosaic_over else until)
        self._loader.set_epoch(epoch)
        for batch in self._loader:
            batch["im_file"] = [self.dataset.labels[n]["im_file"] for n in batch["index"].tolist()]
            yield batch
            del batch  # Its memory can then serve the next.

    @property
    def sampler(self) -> "_Sampler":
        return _Sampler(self)

    def reset(self) -> None:
        """Do nothing, because the list of ops already says when the mosaic ends."""

    def close(self) -> None:
        self._loader.close()

    def _mosaic_end(self) -> int | None:
        last = self._host.args.close_mosaic
        return max(self._host.epochs - last, 0) if last else None

    def _open(self, until: int | None) -> None:
        settings, self._until = self._host.args, until
        cache = str(settings.cache).lower()
        self._loader = Loader(
            self._data,
            _recipe(settings, self._ops, self._until, self._fit, self._may_flip),
            self.batch_size,
            strategy=self._strategy,
            seed=settings.seed,
            workers=self.num_workers,
            world_size=1 if self._world_size == 1 else None,
            drop_last=self.drop_last,
            framework="torch",
            cache=cache_folder() / "images" if cache == "disk" else _MEMORY.get(cache),
        )


class _Sampler:
    def __init__(self, feed: Feed) -> None:
        self._feed = feed

    def __len__(self) -> int:
        return stream_of(self._feed._loader).context.schedule.rows_per_rank

    def set_epoch(self, epoch: int) -> None:
        self._feed._epoch = epoch


def _recipe(settings: Any, ops: OpList, until: int | None, fit: str, may_flip: bool = True) -> Yolo:
    given = {name: getattr(settings, name) for name in presets.YOLO_DEFAULTS}
    given |= {} if may_flip else {"fliplr": 0, "flipud": 0}
    return Yolo(
        settings.imgsz,
        task=settings.task,
        mask_ratio=settings.mask_ratio,
        overlap_mask=settings.overlap_mask,
        augment=[*presets.yolo(task=settings.task, until=until, **given), *ops],
        fit=fit,
    )


def _dataset(
    records: list[dict[str, Any]], config: dict[str, Any], origin: str, task: str
) -> Dataset:
    """From Ultralytics' checked labels, whose boxes are centres and sizes as fractions."""
    labels = np.concatenate([record["cls"].reshape(-1) for record in records]).astype(np.int64)
    boxes = np.concatenate([record["bboxes"].reshape(-1, 4) for record in records], dtype=float)
    centres, sides = np.hsplit(boxes, 2)
    polygons = [
        np.asarray(polygon, np.float64).tobytes()
        for record in records
        for polygon in (record["segments"] or [()] * len(record["cls"]))
    ]
    names, keypoints, skeleton = config["names"], no_keypoints(len(labels)), None
    if task == "pose":
        skeleton = Skeleton.of(config["kpt_shape"][0], order=config.get("flip_idx"))
        own = [record["keypoints"] for record in records if len(record["cls"])]
        keypoints = clear_hidden(np.concatenate([no_keypoints(0, len(skeleton.names)), *own]))
    objects = ObjectTable(
        offsets=offsets_from([len(record["cls"]) for record in records]),
        labels=labels,
        boxes=np.hstack([centres - sides / 2, centres + sides / 2]),
        area=sides.prod(axis=1),
        is_crowd=np.zeros(len(labels), bool),
        difficult=np.zeros(len(labels), bool),
        fractional=np.ones(len(labels), bool),
        masks=Masks.of(polygons, MaskKind.FRACTIONS),
        keypoints=keypoints,
    )
    files = [checks.location("im_file", record["im_file"]) for record in records]
    numbers = np.arange(max(len(names), labels.max(initial=0) + 1))
    contents = Contents(
        origin,
        np.arange(len(records)),
        ImageFiles.of("/", files, DecodeRule(applies_exif=True)),
        np.array([record["shape"] for record in records], np.int64),
        tuple(str(names.get(number, number)) for number in numbers.tolist()),
        numbers,
        objects,
        skeleton=skeleton,
    )
    return Dataset(contents)
