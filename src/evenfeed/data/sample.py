"""One item of a dataset, as it is stored or as a transform has left it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.data.annotations import Annotations, MaskSource, checked_fields, checked_image
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64
from evenfeed.data.masks.patches import Patch
from evenfeed.data.masks.segmentations import IMAGE, WITH_IMAGE, rasterise
from evenfeed.display.wording import counted
from evenfeed.images.decoding import Depth, Picture, Reduction, Size, reduce_pixels, refuse_oversize
from evenfeed.images.stores import Stored


class Sample:
    """An image and its n objects, as `dataset[i]` gives them.

    The image is decoded, and the masks are drawn, when first read. Both belong to this sample;
    the other arrays are read-only views of the dataset. A transform gets copies that it may change.
    """

    def __init__(self, contents: Contents, item: int) -> None:
        self._contents = contents
        self._item = item
        self._rows = slice(*contents.objects.offsets[item : item + 2].tolist())
        # Not functools.cached_property: on Python 3.11 its lock would decode one image at a time.
        self._image: NDArray[np.uint8] | None = None
        self._masks: NDArray[np.uint8] | None = None
        self._fetched: Stored | None = None
        self._found_size: Size | None = None
        self._edits: Annotations | None = None

    def __repr__(self) -> str:
        return f"<Sample {self.id!r}: {counted(len(self.labels), 'object')}>"

    def _repr_html_(self) -> str:
        from evenfeed.data.notebook import sample_html

        return sample_html(self)

    @property
    def id(self) -> int | str:
        return self._contents.ids.item(self._item)

    @property
    def image(self) -> NDArray[np.uint8]:
        """uint8 [height, width, 3], RGB."""
        if self._image is None:
            self._image = self._picture(None).pixels
        return self._image

    @property
    def boxes(self) -> NDArray[np.float64]:
        """float64 [n, 4] of (x0, y0, x1, y1) in pixels."""
        if self._edits is not None:
            self._refuse_stale("boxes", self._edits.stale_boxes if len(self.labels) else "")
            return self._edits.boxes
        return self._contents.objects.in_pixels(self._rows, self._size)[0]

    @property
    def area(self) -> NDArray[np.float64]:
        """float64 [n] in square pixels."""
        if self._edits is not None:
            return self._edits.area
        return self._contents.objects.in_pixels(self._rows, self._size)[1]

    @property
    def labels(self) -> NDArray[np.int64]:
        """int64 [n], indices into the dataset's `classes`."""
        return self._edits.labels if self._edits else self._contents.objects.labels[self._rows]

    @property
    def is_crowd(self) -> NDArray[np.bool_]:
        return self._edits.is_crowd if self._edits else self._contents.objects.is_crowd[self._rows]

    @property
    def has_mask(self) -> NDArray[np.bool_]:
        if self._edits is not None:
            return np.array([mask is not None for mask in self._edits.masks], bool)
        offsets = self._contents.objects.masks.offsets
        return np.diff(offsets[self._rows.start : self._rows.stop + 1]) > 0

    @property
    def masks(self) -> NDArray[np.uint8]:
        """uint8 [n, height, width] of 0 and 1, equal to pycocotools'. Zeros without `has_mask`."""
        if self._masks is None:
            if not self.has_mask.any() and len(self.labels):
                require_masks(self._contents, f"The masks of {self._name}")
            size = self._size()
            refuse_oversize(size, self._name)
            masks = np.zeros((len(self.labels), *size), np.uint8)
            for number, mask in enumerate(masks):
                if (patch := self._patch(number)) is not None:
                    mask[patch.window] = patch.pixels
            self._masks = masks
        return self._masks

    def replace(
        self,
        *,
        image: Any = None,
        boxes: Any = None,
        labels: Any = None,
        masks: Any = None,
        keep: Any = None,
    ) -> "Sample":
        """A sample with these fields changed. This one stays as it is.

        Args:
            image: uint8 [height, width, 3]. If its size is new, give the boxes too, and the masks
                if they are used.
            boxes: [n, 4] of (x0, y0, x1, y1) in pixels.
            labels: [n] indices into the dataset's `classes`.
            masks: [n, height, width], nonzero inside.
            keep: The objects that stay, as indices or as n flags. It filters every per-object
                field; those given here may have all n objects, or only the kept ones. Without it,
                boxes and labels of another length are new objects, none of them a crowd.
        """
        pixels = self.image.copy() if image is None else checked_image(image)
        size = pixels.shape[0], pixels.shape[1]
        given = checked_fields(boxes, labels, masks, size, len(self._contents.classes))
        objects = self._objects().resized(size if size != self._size() else None)
        return self._with(pixels, objects.changed(given, keep, self._name))

    @property
    def _name(self) -> str:
        return self._contents.name(self._item)

    @property
    def _source_id(self) -> int:
        """The id as an int64, or -1 if it is text."""
        number = as_int64(self.id)
        return -1 if number is None else number

    def _stored(self) -> Stored:
        if self._fetched is None:
            self._fetched = self._contents.images.fetch(self._item)
        return self._fetched

    def _picture(self, reduction: Reduction | None, depth: Depth | None = None) -> Picture:
        """The image, reduced by the factor that `reduction` gives for its size."""
        if self._image is not None:
            return reduce_pixels(self._image, reduction)
        annotated = self._contents.annotated_size(self._item)
        picture = self._contents.images.picture(
            self._item, self._stored, annotated, reduction, depth
        )
        self._found_size = picture.size
        return picture

    def _size(self) -> Size:
        if self._image is not None:
            return self._image.shape[0], self._image.shape[1]
        if self._found_size is None:
            contents, item, fetched = self._contents, self._item, self._fetched
            self._found_size = contents.annotated_size(item) or (
                fetched.measure() if fetched else contents.images.measure(item)
            )
        return self._found_size

    def _mask_source(self, number: int) -> MaskSource:
        if self._edits is not None:
            self._refuse_stale("masks", self._edits.stale_masks)
            return self._edits.masks[number]
        source = self._contents.objects.masks[self._rows.start + number]
        if source.startswith(WITH_IMAGE):
            return IMAGE + self._stored().masks[int(source[1:])]
        return source or None

    def _patch(self, number: int) -> Patch | None:
        """One object's mask, or None if it has none. No other is drawn."""
        source = self._mask_source(number)
        if self._masks is not None and source is not None:  # which a transform may have changed
            return Patch.around(self._masks[number].astype(bool).view(np.uint8))
        if isinstance(source, bytes):
            return rasterise(source, self._size(), f"Object {number} of {self._name}")
        return source

    def _objects(self) -> Annotations:
        if self._edits is not None and self._masks is None:
            return self._edits
        source = self._mask_source if self._masks is None else self._patch
        masks = [source(number) for number in range(len(self.labels))]
        if self._edits is not None:
            return self._edits._replace(masks=masks)
        return Annotations(self.boxes, self.labels, self.is_crowd, self.area, masks)

    def _with(self, image: NDArray[np.uint8], objects: Annotations) -> "Sample":
        edited = Sample(self._contents, self._item)
        edited._image, edited._edits = image, objects
        return edited

    def _own_copy(self) -> "Sample":
        """With arrays that may be changed, and an image that is still decoded only if read."""
        own = Sample(self._contents, self._item)
        own._image = None if self._image is None else self._image.copy()
        own._edits = self._objects().changed({}, None, self._name)
        own._fetched = self._fetched
        return own

    def _refuse_stale(self, field: str, cause: str) -> None:
        if cause:
            raise ArgumentError(
                f"The {field} of {self._name} no longer fit it, because {cause}. Pass {field}= to "
                "the same call of replace, even if they stay where they are."
            )


def require_masks(contents: Contents, asked: str) -> None:
    if len(contents.objects.labels) and not contents.objects.masks.buffer:
        raise DataError(
            f"{asked} were asked for, but no object in {contents.origin} has a mask. Use the "
            "boxes, or export the annotations with their segmentations."
        )
