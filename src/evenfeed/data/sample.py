"""The user's view of one item, as it is stored or as a transform has left it."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.data.edits import replaced
from evenfeed.data.source import Source
from evenfeed.display.markup import html_heading
from evenfeed.display.wording import counted


class Sample:
    """An image and its n objects, as `dataset[i]` gives them.

    The image is decoded, and the masks are drawn, when first read. Both belong to this sample;
    the other arrays are read-only views of the dataset. A transform gets copies that it may change.
    """

    def __init__(self, source: Source) -> None:
        self._source = source

    def __repr__(self) -> str:
        if self._source.contents.label_maps:
            return f"<Sample {self.id!r}: a label map>"
        return f"<Sample {self.id!r}: {counted(len(self.labels), 'object')}>"

    def _repr_html_(self) -> str:
        from evenfeed.data.notebook import source_html

        return html_heading(self) + source_html(self._source)

    @property
    def id(self) -> int | str:
        return self._source.contents.ids.item(self._source.item)

    @property
    def image(self) -> NDArray[Any]:
        """uint8 RGB [height, width, 3], unless the dataset has other `bands` or another `dtype`."""
        return self._source.image()

    @property
    def boxes(self) -> NDArray[np.float64]:
        """float64 [n, 4] of (x0, y0, x1, y1) in pixels."""
        return self._source.boxes()

    @property
    def area(self) -> NDArray[np.float64]:
        """float64 [n] in square pixels."""
        return self._source.table.in_pixels(self._source.rows, self._source.size)[1]

    @property
    def labels(self) -> NDArray[np.int64]:
        """int64 [n], indices into the dataset's `classes`."""
        return self._source.labels

    @property
    def is_crowd(self) -> NDArray[np.bool_]:
        return self._source.table.is_crowd[self._source.rows]

    @property
    def has_mask(self) -> NDArray[np.bool_]:
        return self._source.has_mask

    @property
    def masks(self) -> NDArray[np.uint8]:
        """uint8 [n, height, width] of 0 and 1, equal to pycocotools'. Zeros without `has_mask`."""
        return self._source.whole_masks()

    @property
    def keypoints(self) -> NDArray[np.float64] | None:
        """float64 [n, K, 3] of (x, y, visibility) in pixels, or None if the dataset has none."""
        return self._source.keypoints()

    @property
    def label_map(self) -> NDArray[np.int16]:
        """int16 [height, width] of dense classes, and -1 for void.

        From instance masks, the smaller object lies on top, and all that no mask covers is void.
        """
        source = self._source
        if source.contents.label_maps:
            source.own_map = source.label_map()
        return source.label_map()

    def replace(
        self,
        *,
        image: Any = None,
        boxes: Any = None,
        labels: Any = None,
        masks: Any = None,
        keep: Any = None,
        keypoints: Any = None,
        label_map: Any = None,
    ) -> "Sample":
        """A sample with these fields changed. This one stays as it is.

        Args:
            image: Of the same bands and type. If its size is new, give the boxes too, and the masks
                if they are used.
            boxes: [n, 4] of (x0, y0, x1, y1) in pixels.
            labels: [n] indices into the dataset's `classes`.
            masks: [n, height, width], nonzero inside.
            keep: The objects that stay, as indices or as n flags. It filters every per-object
                field; those given here may have all n objects, or only the kept ones. Without it,
                boxes and labels of another length are new objects, none of them a crowd.
            keypoints: [n, K, 3] of (x, y, visibility). Give them whenever the boxes move, if the
                recipe outputs them.
            label_map: [height, width] of dense classes, and -1 for void.
        """
        given = image, boxes, labels, masks, keep, keypoints, label_map
        return Sample(replaced(self._source, *given))


def source_of(sample: Sample) -> Source:
    """What a Sample shows, for evenfeed's other packages."""
    return sample._source
