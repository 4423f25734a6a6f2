"""One item of a dataset."""

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.decoding import Size, refuse_oversize
from evenfeed.data.masks import rasterise


class Sample:
    """An image and its n objects, as `dataset[i]` gives them.

    The image is decoded, and the masks are drawn, when first read. Both belong to this sample;
    the other arrays are read-only views of the dataset.
    """

    def __init__(self, contents: Contents, item: int) -> None:
        self._contents = contents
        self._item = item
        self._rows = slice(*contents.objects.offsets[item : item + 2].tolist())
        # Not functools.cached_property: on Python 3.11 its lock would decode one image at a time.
        self._image: NDArray[np.uint8] | None = None
        self._masks: NDArray[np.uint8] | None = None

    def __repr__(self) -> str:
        return f"<Sample {self.id!r}: {len(self.labels)} objects>"

    @property
    def id(self) -> int | str:
        return self._contents.ids.item(self._item)

    @property
    def image(self) -> NDArray[np.uint8]:
        """uint8 [height, width, 3], RGB."""
        if self._image is None:
            annotated = self._contents.annotated_size(self._item)
            self._image = self._contents.images.read(self._item, annotated)
        return self._image

    @property
    def boxes(self) -> NDArray[np.float64]:
        """float64 [n, 4] of (x0, y0, x1, y1) in pixels."""
        return self._contents.objects.in_pixels(self._rows, self._size)[0]

    @property
    def area(self) -> NDArray[np.float64]:
        """float64 [n] in square pixels."""
        return self._contents.objects.in_pixels(self._rows, self._size)[1]

    @property
    def labels(self) -> NDArray[np.int64]:
        """int64 [n], indices into the dataset's `classes`."""
        return self._contents.objects.labels[self._rows]

    @property
    def is_crowd(self) -> NDArray[np.bool_]:
        return self._contents.objects.is_crowd[self._rows]

    @property
    def has_mask(self) -> NDArray[np.bool_]:
        offsets = self._contents.objects.masks.offsets
        return np.diff(offsets[self._rows.start : self._rows.stop + 1]) > 0

    @property
    def masks(self) -> NDArray[np.uint8]:
        """uint8 [n, height, width] of 0 and 1, equal to pycocotools'. Zeros without `has_mask`."""
        if self._masks is None:
            self._masks = self._draw_masks()
        return self._masks

    def _draw_masks(self) -> NDArray[np.uint8]:
        stored, name = self._contents.objects.masks, self._contents.name(self._item)
        if len(self.labels) and not stored.buffer:
            raise DataError(
                f"The masks of {name} were asked for, but no object in {self._contents.origin} "
                "has a mask. Use the boxes, or export the annotations with their segmentations."
            )
        size = self._size()
        refuse_oversize(size, name)
        masks = np.zeros((len(self.labels), *size), np.uint8)
        for number in np.flatnonzero(self.has_mask).tolist():
            segmentation = stored[self._rows.start + number]
            masks[number] = rasterise(segmentation, size, f"Object {number} of {name}")
        return masks

    def _size(self) -> Size:
        if self._image is not None:
            return self._image.shape[0], self._image.shape[1]
        annotated = self._contents.annotated_size(self._item)
        return annotated or self._contents.images.measure(self._item)
