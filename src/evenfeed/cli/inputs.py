"""The files of the data that a command reads. Not even --force replaces one of them."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from evenfeed.cli import sources
from evenfeed.cli.options import Source
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError
from evenfeed.data.contents import Contents
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.roles import is_role_name
from evenfeed.formats.splits import roles_of
from evenfeed.formats.yolo.evidence import find_config
from evenfeed.images.decoding import IMAGE_SUFFIXES

_LAYOUT_DEPTH = 3


class Inputs:
    """What was read, and the rest of the dataset, of which PATH may have named only a part.

    Attributes:
        config: The data.yaml of a YOLO dataset, or of the last of several.
    """

    def __init__(self, given: Sequence[Source], parts: Sequence[Contents]) -> None:
        """There are no `parts` if only labels were read."""
        self._parts, self.config = parts, None
        self._above_splits: set[Path] = set()
        self._files = [checks.location("PATH", source.path) for source in given]
        for source, found in ((s, f) for s in given if parts for f in sources.find(s)):
            self._files.append(found.source.path)
            if roles_of(found) and os.path.exists(found.source.path):
                holder = _folder_of(found.source.path)
                whole = checks.location("PATH", source.path)
                root = _folder_of(whole) if source.split else _root_of(holder)
                self._above_splits |= {holder, *holder.parents} - {*root.parents}
            if config := found.format == "yolo" and find_config(Listing(), found.source.path):
                here, entries = storage.parent(config.file), config.splits.values()
                bases = here, storage.join(here, config.root)
                lists = (storage.join(b, e) for e in itertools.chain(*entries) for b in bases)
                self._files += config.file, *lists
                self.config = config

    def refuse(self, path: Path, *, is_ours: bool = False) -> None:
        """`is_ours` says that evenfeed wrote the file, which then matters only if it was read."""
        if not os.path.exists(path):
            return
        is_picture = path.suffix.lower() in IMAGE_SUFFIXES
        read = self.images() if is_picture else self._files
        if any(os.path.exists(own) and os.path.samefile(own, path) for own in read):
            raise ArgumentError(
                f"{path} is the input, and is never overwritten. Choose another -o."
            )
        if not is_ours and self._is_in_layout(path.parent.resolve() / path.name, is_picture):
            raise ArgumentError(
                f"{path} is part of the dataset that is the input, and is never overwritten. "
                "Choose another -o, or delete the file yourself."
            )

    def refuse_folder(self, folder: Path) -> None:
        """New parts beside or above the dataset's own splits would be opened in their place."""
        if folder.resolve() in self._above_splits:
            raise ArgumentError(
                f"{folder} holds the input's own splits, and new ones there would be mistaken for "
                f"those. Choose a new folder, such as -o {folder / 'parts'}."
            )

    def images(self) -> Iterator[str]:
        stores = [part.images for part in self._parts]
        stores += [part.label_maps.files for part in self._parts if part.label_maps]
        return (path for store in stores for n in range(len(store)) if (path := store.path(n)))

    def _is_in_layout(self, path: Path, is_picture: bool) -> bool:
        """Whether it lies beside the annotations or images, or in a folder such as valid/."""
        holders = {Path(each).resolve() for each in set(map(os.path.dirname, self.images()))}
        folders = holders | set(map(_folder_of, filter(os.path.exists, self._files)))
        if path.parent in (holders if is_picture else folders):
            return True
        roots = {_root_of(folder) for folder in folders}
        ways = [path.parent.relative_to(root).parts for root in roots if root in path.parents]
        return any(any(map(_is_layout_name, way)) or not (way or is_picture) for way in ways)


def _folder_of(path: str) -> Path:
    place = Path(path).resolve()
    return place if place.is_dir() else place.parent


def _root_of(folder: Path) -> Path:
    """For d/valid/images or d/ImageSets/Main, it is d."""
    near = itertools.islice([folder, *folder.parents], _LAYOUT_DEPTH)
    return [folder, *(each.parent for each in near if _is_layout_name(each.name))][-1]


def _is_layout_name(name: str) -> bool:
    return is_role_name(name) or name.lower() == "imagesets"
