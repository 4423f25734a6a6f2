"""The reader of YOLO datasets: a text file for each image, with a row for each object."""

import itertools
import re
from collections.abc import Iterator, Sequence

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.problems import Place, ProblemLog, by_kind
from evenfeed.formats.discovery import siblings
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.image_search import ImageSearch
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import (
    IMAGE_WORDS,
    is_split_name,
    loose_name,
    splits_named,
    without_image_suffix,
)
from evenfeed.formats.gathering import Gatherer, ids_of_files, in_training_order, numbered_classes
from evenfeed.formats.request import Request, report_unannotated
from evenfeed.formats.yolo.config import Config, bases_of, parts_of, read_config, resolve, swapped
from evenfeed.formats.yolo.evidence import find_class_names, is_label_file, is_yaml
from evenfeed.formats.yolo.rows import Columns, add_rows
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ImageFiles
from evenfeed.labels.files.paths import numbered_lines

_LABEL_WORDS = ("labels", "label", "annotations")
_NEARLY_ALL = 0.9
_BACKGROUND = re.compile(r"(?i)background|negative|empty|(?<![a-z])(bg|neg|no)(?![a-z])")


class UnlabelledError(DataError):
    """A split has images, and no label file."""


class Pairing:
    """The images of a split, each with its label file or None.

    `chosen` is the user's image folder. The labels are still those that the annotations lead to.
    """

    def __init__(self, listing: Listing, split: str, chosen: str | None, log: ProblemLog) -> None:
        self.images: list[str] = []
        self.labels: list[str | None] = []
        self._listing, self._split, self._chosen, self._log = listing, split, chosen, log

    def add_config(self, config: Config) -> None:
        bases, entries = bases_of(self._listing, config), config.splits[self._split]
        # Keep the parts that tell the entries apart, since siteA/images is not siteB/images.
        levels = zip(*map(parts_of, entries), strict=False)
        shared = len([*itertools.takewhile(lambda parts: len(set(parts)) == 1, levels)])
        for entry in entries:
            min_parts, start = max(len(parts_of(entry)) - shared, 1), len(self.labels)
            path = resolve(self._listing, entry, bases, min_parts)
            labels = resolve(self._listing, swapped(entry, IMAGE_WORDS, "labels"), bases, min_parts)
            if path and storage.is_file(path):
                self.add_list(path, bases)
            elif self._chosen:
                self._add_images(self._own_part(self._chosen, entry), labels)
            elif path:
                self._add_images(path)
            elif labels:
                self.add_labels(labels)
            else:
                raise DataError(
                    f"{config.file} gives {entry!r} for {self._split}, which is neither there nor "
                    "beside that file. Correct the path, or give the images' folder as images=."
                )
            if not any(self.labels[start:]):
                message = f"found no label file for {entry!r}; its images are background."
                self._log.add("missing_annotations", self._split, message)

    def add_labels(self, folder: str) -> None:
        if self._chosen:
            self._add_images(self._own_part(self._chosen, folder), folder)
        elif top := next(_image_folders(self._listing, folder), None):
            self._add_images(top, folder)
        else:
            self._add_without_images(folder, swapped(folder, _LABEL_WORDS, "images"))

    def add_list(self, file: str, bases: Sequence[str] = ()) -> None:
        """A line may repeat on purpose, as in a list that was resampled."""
        listed = []
        for number, line in numbered_lines(storage.read_text(file)).items():
            line = line.strip("\"'")
            if storage.suffix_of(line) in IMAGE_SUFFIXES and "\0" not in line:
                listed.append(line.replace("\\", "/"))
            elif line and not line.startswith("#"):
                message = f"{line[:100]!r} is not an image's path; left it out."
                self._log.add("invalid_row", Place(file, f"line {number}"), message)
        bases, pairs, groups = [storage.parent(file), *bases], {}, _by_folder(listed)
        for holder, names in groups.items():
            folder = own = _listed_folder(self._listing, holder, bases, is_only=len(groups) == 1)
            if self._chosen:
                folder = resolve(self._listing, holder.lstrip("/"), [self._chosen]) or self._chosen
            chosen, source = self._chosen and folder, Source(file, self._split)
            files = ImageSearch(self._listing, source, bases[0], chosen).corrected(folder, names)
            parallel = resolve(self._listing, swapped(holder, IMAGE_WORDS, "labels"), bases)
            places = [*_label_folders(self._listing, own), *filter(None, [parallel]), folder]
            labels = _pair(self._listing, files, places, own)
            for name, image in zip(names, files, strict=True):
                pairs[holder, name] = f"{folder}/{image}", labels.get(image)
        for image, label in (pairs[line.rpartition("/")[::2]] for line in listed):
            self.images.append(image)
            self.labels.append(label)

    def _own_part(self, chosen: str, written: str) -> str:
        """The user's folder may hold the images of every split, and not only those of `written`."""
        listing, holder = self._listing, self._listing.folder(chosen)
        if not any(map(splits_named, holder.subfolders)):
            holder = listing.folder(holder.child("images") or chosen)
        splits = list(filter(splits_named, holder.subfolders))
        if not splits or (holder.has_images and len(splits) < 2) or self._split == "all":
            return chosen
        named = [part for part in parts_of(written)[-2:] if splits_named(part)]
        own = (siblings.follow(listing, holder.path, [n]) for n in (*named[::-1], self._split))
        if not (part := next(filter(None, own), None)) and not holder.has_images:
            raise DataError(
                f"images={chosen!r} has the folders {', '.join(splits)}, and none for the split "
                f"{self._split!r}. Give the folder of that split's images."
            )
        return (listing.folder(part).child("images") or part) if part else chosen

    def _add_images(self, top: str, parallel: str | None = None) -> None:
        """If it is given, `parallel` holds the label files, laid out as the images in `top`."""
        listing = self._listing
        names = (listing.walk_split if parallel else listing.walk)(top, IMAGE_SUFFIXES)
        label_folders = siblings.parallel_folders(listing, top, IMAGE_WORDS, _LABEL_WORDS)
        label_top = parallel or next(label_folders, None)
        if label_top and not names:
            self._add_without_images(label_top, top)
            return
        labels: dict[str, str] = {}
        for holder, files in _by_folder(names).items():
            folder = storage.join(top, holder)
            known = parallel and storage.join(parallel, holder)
            places = [known] if known else _label_folders(listing, folder)
            paired = _pair(listing, files, places, folder)
            prefix = f"{holder}/" if holder else ""
            labels |= {prefix + name: file for name, file in paired.items()}
        if parallel and len(labels) < len(names) and not siblings.other_splits(listing, top):
            names = self._own_images(top, names, labels, parallel)
        if parallel == top and self._split == "all" and labels:
            names = self._in_labelled_folders(top, names, labels)
        self.images += [f"{top}/{name}" for name in names]
        self.labels += map(labels.get, names)
        self._report_unpaired(label_top or top, set(labels.values()))

    def _own_images(
        self, top: str, names: list[str], labels: dict[str, str], label_folder: str
    ) -> list[str]:
        """If `top` holds the other splits' images too, only a label file makes one this split's."""
        folders = siblings.other_splits(self._listing, label_folder)
        stems = {_stem_of_label_file(n) for f in folders for n in self._listing.walk(f, {".txt"})}
        theirs = {name for name in names if loose_name(name) in stems} if stems else set()
        if len(theirs - labels.keys()) <= _NEARLY_ALL * len(theirs):
            return names
        report_unannotated(self._log, top, set(names).difference(labels, theirs), "label")
        return [name for name in names if name in labels]

    def _in_labelled_folders(self, top: str, names: list[str], labels: dict[str, str]) -> list[str]:
        """Nothing says that a subfolder without label files, such as todo/, is part of the data."""
        labelled = {name.partition("/")[0] for name in labels}
        others = (name for name in names if "/" in name and name.partition("/")[0] not in labelled)
        left = {name for name in others if not _BACKGROUND.search(name.partition("/")[0])}
        report_unannotated(self._log, top, left, "label")
        return [name for name in names if name not in left]

    def _add_without_images(self, labels: str, images: str) -> None:
        for name in self._listing.walk_split(labels, {".txt"}):
            if is_label_file(storage.name_of(name)):
                self.images.append(f"{images}/{without_image_suffix(name[:-4])}.jpg")
                self.labels.append(f"{labels}/{name}")

    def _report_unpaired(self, folder: str, used: set[str]) -> None:
        for name in self._listing.walk_split(folder, {".txt"}):
            file, own = f"{folder}/{name}", storage.name_of(name)
            if file not in used and is_label_file(own) and not is_split_name(own[:-4]):
                message = "no image has its name; dropped its objects."
                self._log.add("unknown_image", Place(file, "the file"), message)


def read(request: Request) -> Contents:
    source = request.source

    def place(item: int, line: int) -> Place:
        return Place(pairing.labels[item] or source.path, f"line {line}")

    gatherer = Gatherer(source.path, place, in_pixels=False)
    chosen, query = storage.split_query(request.images or "")
    pairing = Pairing(request.listing, source.split, chosen or None, gatherer.log)
    config = None
    if source.is_folder:
        pairing.add_labels(source.path)
    elif is_yaml(source.path):
        config = _checked_config(source, gatherer.log)
        pairing.add_config(config)
    else:
        pairing.add_list(source.path)

    config, names = find_class_names(request.listing, source.path, config, pairing.labels)
    forced = request.classes
    if not forced and (train := siblings.training_folder(request.listing, source)):
        first = find_class_names(request.listing, train, None, [f"{train}/"])[1] or {}
        names = names or first
        forced = in_training_order(*([each[n] for n in sorted(each)] for each in (first, names)))
    names = names or dict(enumerate(forced or ()))
    shape = _read_labels(pairing, gatherer, config.columns if config else None).keypoints
    skeleton = (config and config.skeleton) or (Skeleton.of(shape[0]) if shape else None)
    if not names:
        count = config.count if config else None
        if count is None:
            message = "no data.yaml or classes.txt names the classes; called each by its number."
            gatherer.log.add("missing_categories", "the dataset", message)
        names = {n: str(n) for n in range(count or max(gatherer.keys, default=-1) + 1)}
    top, files = storage.common_folder(pairing.images)
    images = ImageFiles.of(top + query, files, request.decode_rule("apply"))
    ids, classes = ids_of_files(files), numbered_classes(names)
    return gatherer.finish(ids, images, classes, forced, clips=True, skeleton=skeleton)


def _checked_config(source: Source, log: ProblemLog) -> Config:
    config = read_config(source.path)
    if source.split not in config.splits:
        raise DataError(
            f"{config.file} is not a YOLO data.yaml with a split. It needs `train:` or `val:` with "
            "the path of the images, and `names:` or `nc:`."
        )
    first = next(name for name, own in config.splits.items() if own == config.splits[source.split])
    if first != source.split:
        message = f"has the same images as {first}, so it cannot test a model; kept them."
        log.add("shared_images", source.split, message)
    return config


def _read_labels(pairing: Pairing, gatherer: Gatherer, columns: Columns | None) -> Columns:
    origin = gatherer.log.file
    labelled = {item: file for item, file in enumerate(pairing.labels) if file}
    if not pairing.images:
        raise DataError(
            f"{origin} leads to no image. Give the folder of the label files, or a data.yaml or "
            "list that names the images."
        )
    if not labelled:
        raise UnlabelledError(
            f"Found no label file for any of the {len(pairing.images):,} images of {origin}, such "
            f"as {pairing.images[0]}. Put a.txt beside a.jpg, or in a folder labels that mirrors "
            "images."
        )
    texts = storage.each(storage.read_text, labelled.values(), is_remote=storage.is_url(origin))
    columns = add_rows(gatherer, zip(labelled, texts, strict=True), columns)
    faults = by_kind(gatherer.log.problems).get("invalid_row")
    if faults and not gatherer.keys:
        raise DataError(
            f"No label file of {origin} has a YOLO row. {faults[0]} Write each object as "
            "`class x_centre y_centre width height`, in fractions of the image."
        )
    return columns


def _listed_folder(listing: Listing, holder: str, bases: Sequence[str], *, is_only: bool) -> str:
    found = resolve(listing, holder, bases) if holder else None
    if found is None and is_only:  # The list may call its own folder by a former name.
        here = listing.folder_or_empty(bases[0])
        found = here.path if here.has_images else None
        found = found or (None if holder else here.child("images"))
    return found or storage.join(bases[0], holder)


def _pair(listing: Listing, names: list[str], places: Sequence[str], beside: str) -> dict[str, str]:
    """Each image's label file is in the place that has the most of them, or else in `beside`."""
    best: dict[str, str] = {}
    for place in dict.fromkeys(places):
        best = max(best, _labels_in(listing.folder_or_empty(place), names), key=len)
        if len(best) == len(names):
            return best
    return _labels_in(listing.folder_or_empty(beside), names) | best


def _labels_in(folder: Folder, names: list[str]) -> dict[str, str]:
    files = set(folder.by_suffix.get(".txt", ()))
    labels = {n: own for n in names if (own := f"{n.rpartition('.')[0]}.txt") in files}
    if len(labels) < len(names) and len(labels) < len(files):
        spare = {_stem_of_label_file(f): f for f in sorted(files.difference(labels.values()))}
        others = {n: spare.get(loose_name(n)) for n in names if n not in labels}
        labels |= {name: file for name, file in others.items() if file}
    return {name: folder / file for name, file in labels.items()}


def _stem_of_label_file(name: str) -> str:
    """An editor that hides suffixes makes a.txt.txt."""
    return loose_name(name.lower().removesuffix(".txt").removesuffix(".txt"))


def _label_folders(listing: Listing, images: str) -> list[str]:
    near = (siblings.follow(listing, f, ["labels"]) for f in (images, storage.parent(images)))
    parallel = siblings.parallel_folders(listing, images, IMAGE_WORDS, _LABEL_WORDS)
    return [*parallel, images, *filter(None, near)]


def _image_folders(listing: Listing, labels: str) -> Iterator[str]:
    """The folders that may hold the images of a label folder, likeliest first."""
    if listing.folder_or_empty(labels).has_images:
        yield labels
    yield from siblings.parallel_folders(listing, labels, _LABEL_WORDS, sorted(IMAGE_WORDS))
    if listing.walk(labels, IMAGE_SUFFIXES):
        yield labels
    above = listing.folder_or_empty(storage.parent(labels))
    yield from filter(None, map(above.child, sorted(IMAGE_WORDS)))
    if above.has_images:
        yield above.path


def _by_folder(paths: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for holder, _, name in (path.rpartition("/") for path in dict.fromkeys(paths)):
        groups.setdefault(holder, []).append(name)
    return groups
