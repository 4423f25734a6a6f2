"""Finding a YOLO split's images, and the label file of each."""

import re
from collections.abc import Iterator, Sequence

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.discovery.folders import Folder, follow, twins, walk, walk_split
from evenfeed.formats.discovery.image_index import bare, folded, mend_names
from evenfeed.formats.discovery.naming import IMAGE_WORDS, is_split_name
from evenfeed.formats.yolo.config import Config
from evenfeed.formats.yolo.paths import parts_of, resolve, shared_parts, swapped
from evenfeed.images.decoding import IMAGE_SUFFIXES

_LABEL_WORDS = ("labels", "label", "annotations")
_NO_LABEL_FILE = re.compile(r"(classes|labels|licen[cs]e|readme(\..*)?)\.txt", re.IGNORECASE)


def is_label_file(name: str) -> bool:
    """Of a text file that has no image to speak for it."""
    return not _NO_LABEL_FILE.fullmatch(name)


class Pairing:
    """The images of a split, each with its label file or None.

    `chosen` is the user's image folder. The labels are still those that the annotations lead to.
    """

    def __init__(self, split: str, chosen: str | None, log: ProblemLog) -> None:
        self.images: list[str] = []
        self.labels: list[str | None] = []
        self._split, self._chosen, self._log = split, chosen, log

    def add_config(self, config: Config) -> None:
        here, entries = storage.parent(config.file), config.splits[self._split]
        bases = list(dict.fromkeys([resolve(config.root, [here]) or here, here]))
        # What tells the entries apart is never left off: siteA/images is not siteB/images.
        shared = len(shared_parts(map(parts_of, entries)))
        for entry in entries:
            least, start = max(len(parts_of(entry)) - shared, 1), len(self.labels)
            path = resolve(entry, bases, least)
            labels = resolve(swapped(entry, IMAGE_WORDS, "labels"), bases, least)
            if path and storage.is_file(path):
                self.add_list(path, bases)
            elif self._chosen:
                self._add_images(self._chosen, labels)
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
        if top := self._chosen or next(_image_folders(folder), None):
            self._add_images(top, folder)
        else:
            self._add_without_images(folder, swapped(folder, _LABEL_WORDS, "images"))

    def add_list(self, file: str, bases: Sequence[str] = ()) -> None:
        """A line may repeat on purpose, as in a list that was resampled."""
        listed = []
        for number, line in enumerate(storage.read_text(file).split("\n"), start=1):
            line = line.strip().strip("\"'")
            if storage.suffix_of(line) in IMAGE_SUFFIXES and "\0" not in line:
                listed.append(line.replace("\\", "/"))
            elif line and not line.startswith("#"):
                message = f"{line[:100]!r} is not an image's path; left it out."
                self._log.add("invalid_row", Place(file, f"line {number}"), message)
        bases, pairs, groups = [storage.parent(file), *bases], {}, _by_folder(listed)
        for holder, names in groups.items():
            own = _listed_folder(holder, bases, is_only=len(groups) == 1)
            folder = own
            if self._chosen:
                folder = resolve(holder.lstrip("/"), [self._chosen]) or self._chosen
            files = mend_names(folder, names, self._split, file, is_chosen=bool(self._chosen))
            mirror = resolve(swapped(holder, IMAGE_WORDS, "labels"), bases)
            places = [*_label_folders(own), *filter(None, [mirror]), folder]
            labels = _pair(files, places, own)
            for name, image in zip(names, files, strict=True):
                pairs[holder, name] = f"{folder}/{image}", labels.get(image)
        for image, label in (pairs[line.rpartition("/")[::2]] for line in listed):
            self.images.append(image)
            self.labels.append(label)

    def _add_images(self, top: str, mirror: str | None = None) -> None:
        """`mirror` has the label files in the layout of `top`, if that is known."""
        names = walk_split(top, IMAGE_SUFFIXES) if mirror else walk(top, IMAGE_SUFFIXES)
        twin = mirror or next(twins(top, IMAGE_WORDS, _LABEL_WORDS), None)
        if twin and not names:
            self._add_without_images(twin, top)
            return
        labels: dict[str, str] = {}
        for holder, files in _by_folder(names).items():
            folder = storage.join(top, holder)
            places = [storage.join(mirror, holder)] if mirror else _label_folders(folder)
            prefix = f"{holder}/" if holder else ""
            labels |= {prefix + n: file for n, file in _pair(files, places, folder).items()}
        self.images += [f"{top}/{name}" for name in names]
        self.labels += map(labels.get, names)
        self._report_orphans(twin or top, set(labels.values()))

    def _add_without_images(self, labels: str, images: str) -> None:
        for name in walk_split(labels, {".txt"}):
            if is_label_file(storage.name_of(name)):
                self.images.append(f"{images}/{bare(name[:-4])}.jpg")
                self.labels.append(f"{labels}/{name}")

    def _report_orphans(self, folder: str, used: set[str]) -> None:
        for name in walk_split(folder, {".txt"}):
            file, own = f"{folder}/{name}", storage.name_of(name)
            if file not in used and is_label_file(own) and not is_split_name(own[:-4]):
                message = "no image has its name; dropped its objects."
                self._log.add("unknown_image", Place(file, "the file"), message)


def _listed_folder(holder: str, bases: Sequence[str], *, is_only: bool) -> str:
    found = resolve(holder, bases) if holder else None
    if found is None and is_only:  # the list's own folder, by the name that it had elsewhere
        here = Folder.look_into(bases[0])
        found = here.path if here.has_images else None
        found = found or (None if holder else here.child("images"))
    return found or storage.join(bases[0], holder)


def _pair(names: list[str], places: Sequence[str], beside: str) -> dict[str, str]:
    """Label files by image: from the place that has the most, and else from `beside` them."""
    best: dict[str, str] = {}
    for place in dict.fromkeys(places):
        best = max(best, _labels_in(place, names), key=len)
        if len(best) == len(names):
            return best
    return _labels_in(beside, names) | best


def _labels_in(path: str, names: list[str]) -> dict[str, str]:
    folder = Folder.look_into(path)
    files = set(folder.by_suffix.get(".txt", ()))
    labels = {n: own for n in names if (own := f"{n.rpartition('.')[0]}.txt") in files}
    if len(labels) < len(names) and len(labels) < len(files):
        spare = {folded(bare(f[:-4])): f for f in sorted(files.difference(labels.values()))}
        others = {n: spare.get(folded(bare(n))) for n in names if n not in labels}
        labels |= {name: file for name, file in others.items() if file}
    return {name: folder / file for name, file in labels.items()}


def _label_folders(images: str) -> list[str]:
    near = (follow(f, ["labels"]) for f in (images, storage.parent(images)))
    return [*twins(images, IMAGE_WORDS, _LABEL_WORDS), images, *filter(None, near)]


def _image_folders(labels: str) -> Iterator[str]:
    """Likeliest first."""
    if Folder.look_into(labels).has_images:
        yield labels
    yield from twins(labels, _LABEL_WORDS, sorted(IMAGE_WORDS))
    if walk(labels, IMAGE_SUFFIXES):
        yield labels
    above = Folder.look_into(storage.parent(labels))
    yield from filter(None, map(above.child, sorted(IMAGE_WORDS)))
    if above.has_images:
        yield above.path


def _by_folder(paths: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for holder, _, name in (path.rpartition("/") for path in dict.fromkeys(paths)):
        groups.setdefault(holder, []).append(name)
    return groups
