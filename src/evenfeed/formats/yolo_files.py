"""Finding a YOLO split's images, and the label file of each, wherever the dataset has moved to."""

import posixpath
from collections.abc import Iterator, Sequence
from functools import cache

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.decoding import IMAGE_SUFFIXES
from evenfeed.data.problems import Place, ProblemLog
from evenfeed.formats.folders import Folder, walk
from evenfeed.formats.image_index import bare, folded, mend_names
from evenfeed.formats.naming import IMAGE_WORDS, is_split_name, split_words, words
from evenfeed.formats.yolo_config import Config, is_name_list

_LABEL_WORDS = ("labels", "annotations")


def is_label_file(name: str) -> bool:
    is_other = is_name_list(name) or name.lower().startswith(("readme", "license"))
    return storage.suffix_of(name) == ".txt" and not is_other


class Pairing:
    """The images of a split, each with its label file or None.

    An image is known by its folder and its name, since there are few folders and many names.
    """

    def __init__(self, split: str, log: ProblemLog) -> None:
        self.images: list[str] = []
        self.labels: list[str | None] = []
        self._split, self._log = split, log
        self._look_into = cache(Folder.look_into)

    def resolve(self, written: str, bases: Sequence[str]) -> str | None:
        """The file or folder that a path means: as written, else by its tail under one of `bases`.

        A tail keeps the split's name, so that train/images never becomes images.
        """
        written = written.replace("\\", "/")
        parts = [part for part in written.split("/") if part not in ("", ".", "..")]
        named = [n for n, part in enumerate(parts) if split_words(part)]
        tails = [parts[start:] for start in range(named[-1] + 1 if named else len(parts))]
        for base in bases:
            path = storage.join(base, written)
            if storage.is_folder(path) or storage.is_file(path):
                return path
        found = (self._follow(base, tail) for tail in tails for base in bases)
        return next(filter(None, found), None)

    def bases_of(self, config: Config) -> list[str]:
        here = storage.parent(config.file)
        return list(dict.fromkeys([self.resolve(config.root, [here]) or here, here]))

    def add_entry(self, written: str, bases: Sequence[str], origin: str) -> None:
        """One of a data.yaml's paths: a folder of images, or a list of them."""
        path = self.resolve(written, bases)
        if path is not None and storage.is_file(path):
            self.add_list(path, bases)
        elif path is not None:
            self.add_images(path)
        elif labels := self.resolve(_swapped(written, IMAGE_WORDS, "labels"), bases):
            self.add_labels(labels, None)
        else:
            raise DataError(
                f"{origin} gives {written!r} for {self._split}, which is neither there nor beside "
                "that file. Correct the path, or give the images' folder as images=."
            )

    def add_images(self, top: str, labels: str | None = None) -> None:
        """`labels` is the folder that mirrors `top`, if that is known."""
        names = walk(top, IMAGE_SUFFIXES, is_split_name if labels else lambda _: False)
        if not names and (labels := labels or next(self._twins(top, _LABEL_WORDS), None)):
            self._add_without_images(labels, top)
            return
        start, found = len(self.labels), {}
        for holder, files in _by_folder(names).items():
            folder = storage.join(top, holder)
            mirrors = [storage.join(labels, holder)] if labels else self._label_folders(folder)
            found[holder] = self._pair(folder, files, mirrors)
        for holder, _, name in (name.rpartition("/") for name in names):
            self.labels.append(found[holder][1].get(name))
        self.images += [f"{top}/{name}" for name in names]
        used = set(self.labels[start:])
        for folder in dict.fromkeys(each[0] for each in found.values() if each[0]):
            self._report_orphans(self._look_into(folder), used)

    def add_labels(self, folder: str, images: str | None) -> None:
        beside = self._look_into(folder).by_suffix.keys() & IMAGE_SUFFIXES
        twins = [folder] if beside else self._twins(folder, sorted(IMAGE_WORDS), _LABEL_WORDS)
        if top := images or next(iter(twins), None):
            self.add_images(top, folder)
        elif walk(folder, IMAGE_SUFFIXES):
            self.add_images(folder, folder)
        else:
            self._add_without_images(folder, _swapped(folder, _LABEL_WORDS, "images"))

    def add_list(self, file: str, bases: Sequence[str]) -> None:
        lines = [line.strip().strip("\"'") for line in storage.read_text(file).split("\n")]
        listed: dict[str, None] = {}
        for number, line in enumerate(lines, start=1):
            if storage.suffix_of(line) in IMAGE_SUFFIXES:
                listed[line.replace("\\", "/")] = None
            elif line and not line.startswith("#"):
                message = f"{line[:100]!r} is not an image's path; left it out."
                self._log.add("invalid_row", Place(file, f"line {number}"), message)
        bases, pairs = [storage.parent(file), *bases], {}
        for holder, names in _by_folder(list(listed)).items():
            folder = self.resolve(holder, bases) or storage.join(bases[0], holder)
            if not holder and (images := self._look_into(folder).child("images")):
                folder = images
            files = mend_names(folder, names, self._split, file)
            labels = self._pair(folder, files, self._label_folders(folder))[1]
            for name, own in zip(names, files, strict=True):
                pairs[holder, name] = f"{folder}/{own}", labels.get(own)
        # A line may repeat on purpose, as in a list that was resampled.
        for line in (line.replace("\\", "/") for line in lines):
            if line in listed:
                image, label = pairs[line.rpartition("/")[::2]]
                self.images.append(image)
                self.labels.append(label)

    def _add_without_images(self, labels: str, images: str) -> None:
        for name in filter(lambda n: is_label_file(storage.name_of(n)), walk(labels, {".txt"})):
            self.images.append(f"{images}/{bare(name[:-4])}.jpg")
            self.labels.append(f"{labels}/{name}")

    def _pair(
        self, images: str, names: list[str], folders: Sequence[str]
    ) -> tuple[str | None, dict[str, str]]:
        """The folder that has the most of these images' label files, and those files."""
        best: tuple[str | None, dict[str, str]] = None, {}
        for folder in map(self._look_into, folders):
            files = set(filter(is_label_file, folder.by_suffix.get(".txt", ())))
            labels = {n: own for n in names if (own := f"{n.rpartition('.')[0]}.txt") in files}
            if len(labels) < len(names):
                spare = {folded(bare(f[:-4])): f for f in sorted(files.difference(labels.values()))}
                others = {n: spare.get(folded(bare(n))) for n in names if n not in labels}
                labels |= {name: file for name, file in others.items() if file}
            if len(labels) > len(best[1]):
                best = folder.path, {name: folder / file for name, file in labels.items()}
            if len(labels) == len(names):
                break
        return best

    def _label_folders(self, images: str) -> list[str]:
        near = (self._follow(f, ["labels"]) for f in (images, storage.parent(images)))
        # The last serves a list whose images are not there.
        absent = _swapped(images, IMAGE_WORDS, "labels")
        return [*self._twins(images, _LABEL_WORDS), images, *filter(None, near), absent]

    def _twins(
        self, folder: str, new: Sequence[str], old: Sequence[str] = tuple(IMAGE_WORDS)
    ) -> Iterator[str]:
        """The folders that have one of `new` in place of one of `old`, from the deepest."""
        holder, rest = folder, ""
        while (above := storage.parent(holder)) != holder:
            name = storage.name_of(holder)
            for word in new if set(words(name)) & set(old) else ():
                twin = [word if each in old else each for each in words(name)]
                if found := self._follow(above, [" ".join(twin), *filter(None, rest.split("/"))]):
                    yield found
            holder, rest = above, f"{name}/{rest}"

    def _follow(self, base: str, parts: Sequence[str]) -> str | None:
        """Each part matches in any letter case, and "val" matches "valid"."""
        for part in parts:
            folder = self._look_into(base)
            names = folder.subfolders + (folder.by_suffix.get(".txt", []) if "." in part else [])
            fits = [part] if part in names else [n for n in names if words(n) == words(part)]
            if len(fits) != 1:
                return None
            base = folder / fits[0]
        return base

    def _report_orphans(self, folder: Folder, used: set[str | None]) -> None:
        for name in filter(is_label_file, folder.by_suffix.get(".txt", ())):
            if folder / name not in used and not is_split_name(name[:-4]):
                message = "no image has its name; dropped its objects."
                self._log.add("unknown_image", Place(folder / name, "the file"), message)


def _swapped(path: str, old: Sequence[str] | set[str], new: str) -> str:
    """The path with its last part that is in `old` replaced."""
    parts = path.replace("\\", "/").split("/")
    for n in [n for n, part in enumerate(parts) if part.lower() in old][-1:]:
        parts[n] = new
    return "/".join(parts)


def _by_folder(paths: list[str]) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for holder, _, name in (path.rpartition("/") for path in paths):
        groups.setdefault(holder, []).append(name)
    return groups


def common_folder(paths: Sequence[str]) -> str:
    return posixpath.commonprefix(list(paths)).rpartition("/")[0] or "/"
