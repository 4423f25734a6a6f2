"""`load_dataset`: from a path to a Dataset."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.box_formats import BOX_FORMATS
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.keypoints import with_flip_order
from evenfeed.data.label_maps.coding import checked_code, checked_legend
from evenfeed.data.problems import announce
from evenfeed.formats.coco.evidence import is_coco_named_yaml
from evenfeed.formats.discovery.answers import Absent, Answer, Found
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.search import discover
from evenfeed.formats.hugging_face import reader as hugging_face
from evenfeed.formats.hugging_face.splits import chosen_splits, origin_of
from evenfeed.formats.masks.search import find_maps
from evenfeed.formats.plausibility import doubts
from evenfeed.formats.registry import EVIDENCE, READERS
from evenfeed.formats.request import Request
from evenfeed.formats.splits import chosen_sources, every_source, read_joined
from evenfeed.images.bands import Conversion
from evenfeed.images.stores import fit_range
from evenfeed.labels.hugging_face import is_hugging_face

Path = str | os.PathLike[str]
Colour = tuple[int, int, int]


def load_dataset(
    path: Path | Any,
    *,
    split: str | None = None,
    images: Path | None = None,
    format: str | None = None,
    classes: Iterable[str] | Mapping[str, int | Colour] | None = None,
    exif: str | None = None,
    strict: bool = False,
    masks: Path | None = None,
    void: int | Colour | None = None,
    bands: tuple[int, int, int] | None = None,
    value_range: tuple[float, float] | str | None = None,
    flip_order: Iterable[int] | None = None,
    ignore_as_crowd: bool = True,
    column: str | None = None,
    box_format: str | None = None,
) -> Dataset:
    """Read a dataset's annotations. No photo is decoded until it is used.

    Args:
        path: An annotation file, a folder to search, or a glob of TFRecord or Parquet shards;
            local, or an fsspec URL. In a folder the shallowest match wins. It may also be a
            Hugging Face `Dataset` or `DatasetDict`.
        split: Which split to take, if there are several. "train" finds "train2017", and
            "val", "valid" and "validation" mean the same. "all" joins every split.
        images: The image folder. By default it is looked for beside the annotations.
        format: "coco" (LVIS too), "yolo", "voc", "tfrecord", "folder" (a subfolder per class),
            "dota", "masks" (label maps), "labelme", "csv" (a row per box), "huggingface", "cvat",
            "labelstudio" or "kitti". By default it is detected.
        classes: Class names that fix the order of labels, such as `train.classes`. Objects of
            other classes are dropped and reported. For label maps whose files name no classes, a
            list names the values from 0 up, and a dict gives each name's value or colour.
        exif: "apply" or "ignore" an image's EXIF orientation, where its annotated size does not
            settle the matter. The default is "apply" for YOLO, class folders, LabelMe, CVAT, Label
            Studio and Hugging Face, else "ignore".
        strict: Raise on the problems that would otherwise be repaired, and listed in `problems`.
        masks: The folder of the label maps, if it is not found.
        void: The value or colour of a label map's pixels that have no class. By default 255,
            unless the maps are binary.
        bands: The bands that become red, green and blue, counted from 0.
        value_range: The pixel values that become 0 and 255. "auto" finds one range for the
            dataset from up to 64 of its images, and `data.value_range` then has it.
        flip_order: For each keypoint, the one that takes its place in a mirror. By default it
            comes from the file's `flip_idx`, or from names with left and right.
        ignore_as_crowd: Make a crowd of each object that is marked as one to ignore or as a
            group: COCO's `ignore` and `isgroup`, VOC's `iscrowd`, TFRecord's `group_of` and
            KITTI's `DontCare`.
        column: The column of the classes in a box table or a Hugging Face dataset, if its name
            does not give it away.
        box_format: "xywh", "xyxy", "cxcywh" or "yxyx": what the four numbers of a box mean in
            those two formats or in a COCO file, where neither names nor numbers settle it.

    Raises:
        DataError: If the annotations cannot be found or read.

    Example:
        >>> ef.demo_dataset("val").save("shapes/val.json")
        >>> data = ef.load_dataset("shapes", split="val")
        >>> len(data), data.classes[:3]
        (150, ('circle', 'square', 'triangle'))
    """
    strict = checks.flag("strict", strict)
    data = load_quietly(
        path,
        split=split,
        images=images,
        format=format,
        classes=classes,
        exif=exif,
        masks=masks,
        void=void,
        bands=bands,
        value_range=value_range,
        flip_order=flip_order,
        ignore_as_crowd=ignore_as_crowd,
        column=column,
        box_format=box_format,
    )
    announce(data.problems, strict=strict)
    return data


def load_quietly(path: Path | Any, *, found: Found | None = None, **arguments: Any) -> Dataset:
    """`load_dataset` without its warning, for callers that report the `problems` themselves.

    `found` is one of the answers of `find_splits`, and takes the place of the search.
    """
    location = None if is_hugging_face(path) else checks.location("path", path)
    given = _checked(arguments)
    conversion = Conversion.checked(given.get("bands"), given.get("value_range"))
    listing = Listing.refreshed(location, given.get("images"), given.get("masks"))
    passed = {name: given[name] for name in _FOR_READERS if name in given}
    if location is None:
        datasets = chosen_splits(path, given.get("split"), given.get("format"))
        sources = [Found("huggingface", Source(origin_of(split), split)) for split in datasets]
    else:
        find = partial(_find, listing, location, given)
        sources = [found] if found else chosen_sources(find, given.get("split"))
        passed["root"] = location if storage.is_folder(location) else None
    _refuse_idle_arguments(given, found := sources[0])

    def read(each: Found) -> Contents:
        request = Request(each.source, listing, conversion, **passed)
        if location is None:
            return hugging_face.read_dataset(request, datasets[each.source.split])
        return READERS[each.format](request)

    contents = read_joined(sources, read)
    if conversion and conversion.is_auto:
        fit_range(conversion, contents.images, contents.origin)
    skeleton = with_flip_order(contents.skeleton, given.get("flip_order"), contents.origin)
    contents = replace(contents, format=found.format, skeleton=skeleton)
    problems = (*doubts(contents, "classes" in given), *contents.problems)
    return Dataset(replace(contents, problems=problems))


def find_splits(path: Path, **arguments: Any) -> list[Found]:
    """The sources that `load_dataset` would read or, without a split, those of all splits."""
    location, given = checks.location("path", path), _checked(arguments)
    listing = Listing.refreshed(location, given.get("images"), given.get("masks"))
    find = partial(_find, listing, location, given)
    return chosen_sources(find, given["split"]) if "split" in given else every_source(find(None))


def _checked(arguments: dict[str, Any]) -> dict[str, Any]:
    given = {name: value for name, value in arguments.items() if value is not None}
    if isinstance(given.get("classes"), Mapping):
        given["legend"] = given.pop("classes")
    return given | {n: check(n, given[n]) for n, check in _CHECKS.items() if n in given}


def _folder(name: str, value: object) -> str:
    folder = checks.location(name, value)
    if not (storage.is_web(folder) or storage.is_folder(folder)):
        raise ArgumentError(f"{name} must be an existing folder, got {folder!r}.")
    return folder


_CHECKS: dict[str, Callable[[str, Any], Any]] = {
    "split": lambda name, value: checks.instance(name, value, str, "a name such as 'train'"),
    "format": lambda name, value: checks.choice(name, value, READERS),
    "classes": lambda _, value: checks.class_names(value),
    "legend": lambda _, value: checked_legend(value),
    "exif": lambda name, value: checks.choice(name, value, ("apply", "ignore")),
    "void": checked_code,
    "ignore_as_crowd": checks.flag,
    "column": lambda name, value: checks.instance(name, value, str, "a column's name"),
    "box_format": lambda name, value: checks.choice(name, value, BOX_FORMATS),
    "images": _folder,
    "masks": _folder,
}
_ONLY_FOR = {
    "masks": ("masks",),
    "void": ("masks",),
    "legend": ("masks",),
    "column": ("csv", "huggingface"),
    "box_format": ("csv", "huggingface", "coco"),
}
_FOR_READERS = {"images", "classes", "exif", "ignore_as_crowd", *_ONLY_FOR} - {"masks"}


def _find(listing: Listing, path: str, given: dict[str, Any], split: str | None) -> Answer:
    format, images, masks = map(given.get, ("format", "images", "masks"))
    format = format or ("coco" if is_coco_named_yaml(path) else None)
    if masks is None or format not in (None, "masks"):
        answer = discover(listing, path, EVIDENCE, split=split, format=format)
        is_mask_folder = format == "masks" and images and storage.is_folder(path)
        if not (isinstance(answer, Absent) and not answer.splits and is_mask_folder):
            return answer
    return find_maps(listing, path, masks or path, images, split)


def _refuse_idle_arguments(given: dict[str, Any], found: Found) -> None:
    for name, formats in _ONLY_FOR.items():
        if name in given and found.format not in formats:
            argument = "A dict as classes" if name == "legend" else name
            raise ArgumentError(
                f"{argument} is for the format {' or '.join(map(repr, formats))}, and "
                f"{found.source.path} is read as {found.format!r}. Leave it out, or pass "
                f"format={formats[0]!r}."
            )
