"""`load_dataset`: from a path to a Dataset."""

import os
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.box_formats import BOX_FORMATS
from evenfeed.core.errors import ArgumentError
from evenfeed.core.storage import readable
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset
from evenfeed.data.keypoints import with_flip_order
from evenfeed.data.label_maps.coding import checked_code, checked_legend
from evenfeed.data.problems import announce, chained
from evenfeed.data.selection import take
from evenfeed.formats.coco.evidence import is_coco_named_yaml
from evenfeed.formats.discovery.answers import Absent, Answer, Found, choose_split, require_found
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.search import discover
from evenfeed.formats.discovery.siblings import is_one_split
from evenfeed.formats.doubts import doubts, refuse_nearly_empty
from evenfeed.formats.hugging_face.reader import chosen_splits, origin_of, read_dataset
from evenfeed.formats.masks.search import find_maps
from evenfeed.formats.registry import EVIDENCE, READERS
from evenfeed.formats.request import Request
from evenfeed.formats.splits import chosen_sources, every_source, inner_splits, read_joined
from evenfeed.images.bands import Conversion, ValueRange
from evenfeed.images.statistics import fit_range
from evenfeed.labels.hugging_face import is_hugging_face
from evenfeed.labels.inputs import checked_separator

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
    bands: Iterable[int] | str | None = None,
    value_range: ValueRange | str | None = None,
    dtype: str = "uint8",
    flip_order: Iterable[int] | None = None,
    ignore_as_crowd: bool = True,
    column: str | None = None,
    box_format: str | None = None,
    separator: str | None = None,
) -> Dataset:
    """Read a dataset's annotations. No photo is decoded until it is used.

    Args:
        path: An annotation file, a folder to search, or a glob or brace range of TFRecord, Parquet
            or tar shards; local, or an fsspec URL. In a folder the shallowest match wins. It may
            also be a Hugging Face `Dataset` or `DatasetDict`.
        split: Which split to take, if there are several. "train" finds "train2017", and
            "val", "valid" and "validation" mean the same. "all" joins every split.
        images: The image folder. By default it is looked for beside the annotations.
        format: "coco" (LVIS too), "yolo", "voc", "tfrecord", "folder" (a subfolder per class),
            "dota", "masks" (label maps), "labelme", "csv" (a row per box, or per image with its
            classes), "huggingface", "webdataset" (tar shards), "cvat", "labelstudio" or "kitti".
            By default it is detected.
        classes: Class names that fix the order of labels, such as `train.classes`. Objects of
            other classes are dropped and reported. For label maps whose files name no classes, a
            list names the values from 0 up, and a dict gives each name's value or colour.
        exif: "apply" or "ignore" an image's EXIF orientation, where its annotated size does not
            settle the matter. By default it follows the dataset's photos that are turned by a
            quarter. Without any, it is "apply" for YOLO, class folders, LabelMe, CVAT, Label Studio
            and Hugging Face, else "ignore".
        strict: Raise on the problems that would otherwise be repaired, and listed in `problems`.
        masks: The folder of the label maps, if it is not found.
        void: The value or colour of a label map's pixels that have no class. By default 255,
            unless the maps are binary.
        bands: "all", or a list of the bands to keep, counted from 0. By default images are RGB.
            With this or the next two, `.npy` files count as images.
        value_range: The (low, high) values that become 0 and 255, or 0 and 1 in float32; or a
            pair for each band. "auto" finds it from up to 64 images, and `data.value_range` then
            has it.
        dtype: "uint8", or "float32", which keeps the values unless there is a `value_range`.
        flip_order: For each keypoint, the one that takes its place in a mirror. By default it
            comes from the file's `flip_idx`, or from names with left and right.
        ignore_as_crowd: Make a crowd of each object that is marked to be ignored, as by COCO's
            `ignore` or KITTI's `DontCare`. A group, such as `iscrowd`, is a crowd in any case.
        column: The column of the classes in a table, in tar shards or in a Hugging Face dataset,
            if its name does not give it away.
        box_format: "xywh", "xyxy", "cxcywh" or "yxyx": what the four numbers of a box mean in
            those formats or in a COCO file, where neither names nor numbers settle it.
        separator: Divides a cell of classes into several, as " " does for `mould blight`.

    Raises:
        DataError: If the annotations cannot be found or read.

    Example:
        >>> ef.demo_dataset("val").save("shapes/val.json")
        >>> data = ef.load_dataset("shapes", split="val")
        >>> len(data), data.classes[:3]
        (150, ('circle', 'square', 'triangle'))
    """
    arguments = dict(locals())
    strict = checks.flag("strict", arguments.pop("strict"))
    data = load_quietly(**arguments)
    announce(data.problems, strict=strict)
    return data


def load_quietly(path: Path | Any, *, found: Found | None = None, **arguments: Any) -> Dataset:
    """`load_dataset` without its warning, for callers that report the `problems` themselves.

    `found` is one of the answers of `find_splits`, and takes the place of the search.
    """
    loading = _Loading(path, arguments)
    contents = loading.part(found) if found else loading.chosen()
    fit_range(contents.images, contents.origin)
    skeleton = with_flip_order(contents.skeleton, arguments.get("flip_order"), contents.origin)
    has_classes = "classes" in loading.given
    refuse_nearly_empty(loading.whole or contents, has_classes)
    problems = chained(doubts(contents, has_classes), contents.problems)
    return Dataset(replace(contents, skeleton=skeleton, problems=problems))


def find_splits(path: Path, **arguments: Any) -> list[Found]:
    """The sources that `load_dataset` would read or, without a split, those of all splits."""
    loading = _Loading(checks.location("path", path), arguments)
    split = loading.given.get("split")
    return chosen_sources(loading.find, split) if split else every_source(loading.find(None))


class _Loading:
    """One call's checked arguments, with what it has listed and read."""

    def __init__(self, path: Path | Any, arguments: dict[str, Any]) -> None:
        self.location = None if is_hugging_face(path) else checks.location("path", path)
        self.given = given = _checked(arguments)
        self.conversion = Conversion.checked(
            given.get("bands"), given.get("value_range"), given.get("dtype", "uint8")
        )
        for location in filter(None, [self.location, given.get("images"), given.get("masks")]):
            storage.forget_listings(location)
        self._listing = Listing(has_arrays=self.conversion is not None)
        self._read: dict[Found, Contents] = {}
        self.whole: Contents | None = None
        """The source that a split was taken from. The split has the problems of all of it."""
        self._path, self._datasets = path, {}
        if self.location is None:
            self._datasets = chosen_splits(path, given.get("split"), given.get("format"))

    def chosen(self) -> Contents:
        """The split that was asked for."""
        split = self.given.get("split")
        if self.location is None:
            sources = [Found("huggingface", Source(origin_of(n), n)) for n in self._datasets]
        else:
            sources = chosen_sources(self.find, split)
            if split is None:  # Several splits within the source are refused, as beside it.
                require_found(choose_split(self._parts(sources[0]) or sources, self.location, None))
        joined = read_joined(sources, self.part, is_all=split == "all")
        return replace(joined, format=sources[0].format)

    def find(self, split: str | None) -> Answer:
        path, listing = str(self.location), self._listing
        format, images, masks = map(self.given.get, ("format", "images", "masks"))
        format = format or ("coco" if is_coco_named_yaml(path) else None)
        if masks is None or format not in (None, "masks"):
            parts_of = None if split == "all" else self._readable_parts
            # Only a table has columns, so it is meant even where folders could be classes.
            is_table = "column" in self.given and format is None
            formats = [e for e in EVIDENCE if not (is_table and e.objection)]
            answer = discover(listing, path, formats, split=split, format=format, parts_of=parts_of)
            is_mask_folder = format == "masks" and images and storage.is_folder(path)
            if not (isinstance(answer, Absent) and not answer.splits and is_mask_folder):
                return answer
        return find_maps(listing, path, masks or path, images, split)

    def part(self, found: Found) -> Contents:
        if found.whole:
            whole = Found(found.format, found.whole)
            self.whole = self.part(whole)
            return take(self.whole, inner_splits(whole, self.whole)[found])
        if found not in self._read:
            _refuse_idle_arguments(self.given, found)
            passed = {name: self.given[name] for name in _FOR_READERS if name in self.given}
            root = self.location if self.location and storage.is_folder(self.location) else None
            request = Request(found.source, self._listing, self.conversion, root=root, **passed)
            if self.location is None:
                contents = read_dataset(request, self._datasets[found.source.split], self._path)
            else:
                contents = READERS[found.format](request)
            self._read[found] = replace(contents, format=found.format)
        return self._read[found]

    def _parts(self, found: Found) -> list[Found]:
        return [] if is_one_split(found.source) else list(inner_splits(found, self.part(found)))

    def _readable_parts(self, found: Found) -> list[Found]:
        """A file that cannot be read, such as a sample submission, must not hide deeper splits."""
        return next(readable(self._parts, [found]), [])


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
    "separator": lambda _, value: checked_separator(value),
    "images": _folder,
    "masks": _folder,
}
_ONLY_FOR = {
    "masks": ("masks",),
    "void": ("masks", "webdataset"),
    "legend": ("masks", "webdataset"),
    "column": ("csv", "huggingface", "webdataset"),
    "box_format": ("csv", "huggingface", "coco", "webdataset"),
    "separator": ("csv", "huggingface", "webdataset"),
}
_FOR_READERS = {"images", "classes", "exif", "ignore_as_crowd", *_ONLY_FOR} - {"masks"}


def _refuse_idle_arguments(given: dict[str, Any], found: Found) -> None:
    for name, formats in _ONLY_FOR.items():
        if name in given and found.format not in formats:
            argument = "A dict as classes" if name == "legend" else name
            raise ArgumentError(
                f"{argument} is for the format {' or '.join(map(repr, formats))}, and "
                f"{found.source.path} is read as {found.format!r}. Leave it out, or pass "
                "the format that you mean as format=."
            )
