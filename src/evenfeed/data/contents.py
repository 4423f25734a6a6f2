"""What a reader produces and a Dataset wraps."""

import threading
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.carried import CarriedFields
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.label_maps.store import LabelMaps
from evenfeed.data.objects import ObjectTable, ReadOnlyColumns
from evenfeed.data.problems import Problem
from evenfeed.images.cache import ImageCache
from evenfeed.images.stores import ImageSelection, ImageStore


class LatestWholes:
    """The photo and the map that tiles were last cut from, where no Loader's cache serves.

    Going through the tiles in order then decodes each file once. A copy starts empty.
    """

    def __init__(self) -> None:
        self._lock, self._arrays = threading.Lock(), dict[Hashable, NDArray[Any]]()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def whole(
        self, files: ImageStore, item: int, make: Callable[[], NDArray[Any]], coding: bytes = b""
    ) -> NDArray[Any]:
        """As `ImageCache.whole`."""
        key = files, item, coding, files.stamp(item)
        with self._lock:
            array = self._arrays.pop(key, None)
            self._arrays = dict([*self._arrays.items()][-1:])
            self._arrays[key] = make() if array is None else array
            return self._arrays[key]


@dataclass(frozen=True, eq=False)
class Tiling(ReadOnlyColumns):
    """The whole images that a dataset's items are cut from, and where each item lies in them."""

    images: ImageStore
    ids: NDArray[Any]
    """As results for the whole images have them."""
    sizes: NDArray[np.int64]
    windows: NDArray[np.int64]
    """[items, 5] of the whole image's number, x0, y0, x1 and y1."""
    latest: LatestWholes = field(default_factory=LatestWholes)

    @classmethod
    def of_whole(cls, contents: "Contents", sizes: NDArray[np.int64]) -> Self:
        """With each item as its own one tile."""
        ids = contents.written_ids
        windows = np.column_stack([np.arange(len(ids)), 0 * sizes, sizes[:, ::-1]])
        return cls(contents.images, ids, sizes, windows)


@dataclass(frozen=True, eq=False)
class Contents(ReadOnlyColumns):
    """The checked columns of a dataset."""

    origin: str
    """The annotation file, or whatever else messages should call the source."""
    ids: NDArray[Any]
    images: ImageStore
    sizes: NDArray[np.int64]
    """[items, 2] of annotated (height, width); -1 where the image itself must say."""
    classes: tuple[str, ...]
    class_ids: NDArray[np.int64]
    objects: ObjectTable
    problems: Sequence[Problem] = ()
    sources: NDArray[np.int64] | None = None
    quoted_ids: bool = False
    quoted_class_ids: bool = False
    """Whether the file writes its numeric ids as text, as results for it must then do."""
    format: str | None = None
    """The format that `load_dataset` found."""
    file_ids: NDArray[np.int64] | None = None
    """The numbers that a saved file has in place of text ids, and that results for it need."""
    training_ids: NDArray[np.int64] | None = None
    """By label, the ids in the training split's file, where there is one beside this split's."""
    carried: CarriedFields | None = None
    checked_absent: Any = None
    """For LVIS, a boolean SciPy CSR [items, classes]: where a class was looked for in vain."""
    not_exhaustive: Any = None
    """It comes with `checked_absent`: where only some of a class's objects are annotated."""
    skeleton: Skeleton | None = None
    label_maps: LabelMaps | None = None
    """A dataset that has them has no objects."""
    masks_are_label_maps: bool = False
    """Whether the masks were saved from label maps, so that what they leave uncovered is void."""
    splits: tuple[str, ...] | None = None
    """Each item's split, where one file marks several. Only `load_dataset` sees it."""
    tiling: Tiling | None = None
    cache: ImageCache | None = None
    """That of the Loader whose own copy this is."""

    def __post_init__(self) -> None:
        # A part of a dataset must not keep all of the whole's masks alive.
        self.objects.masks = self.objects.masks.compacted()
        for rule in self.images.rules():
            rule.dataset = rule.dataset or (self.images, self.sizes)
        super().__post_init__()

    @property
    def written_ids(self) -> NDArray[Any]:
        """As its file has them, and so as results for it must."""
        return self.ids if self.file_ids is None else self.file_ids

    @property
    def source_class_ids(self) -> NDArray[np.int64]:
        """The ids that a model learns, where it learns those of the file."""
        return self.class_ids if self.training_ids is None else self.training_ids

    @property
    def photos(self) -> ImageStore:
        """Each item's image, which for a tile is the whole that it is cut from."""
        tiling = self.tiling
        return ImageSelection(tiling.images, tiling.windows[:, 0]) if tiling else self.images

    @property
    def wholes(self) -> ImageCache | LatestWholes:
        """What holds the decoded images from which its tiles are cut."""
        assert self.tiling
        return self.cache or self.tiling.latest

    def annotated_size(self, item: int) -> tuple[int, int] | None:
        height, width = self.sizes[item].tolist()
        return (height, width) if height > 0 else None

    def name(self, item: int) -> str:
        """The item as messages call it."""
        return self.images.name(item) or f"item {item}"
