"""A tiny grey picture of an image, which resizing and recompressing hardly change."""

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from evenfeed.images import jpeg
from evenfeed.images.bands import displayable
from evenfeed.images.decoding import refuse_oversize
from evenfeed.images.stored import Stored
from evenfeed.images.values import Window

SIDE = 16
# With fewer pixels than this, the decoder's blocks would show in the thumbnail.
_MIN_DECODED_SIDE = 2 * SIDE


def thumbnail(stored: Stored) -> NDArray[np.uint8]:
    """uint8 [SIDE, SIDE] of the whole image, stretched. EXIF is ignored. Raises `DataError`."""
    content, name, rule, _ = stored
    if isinstance(content, bytes) and not rule.conversion and (size := jpeg.plain_size(content)):
        refuse_oversize(size, name)
        # The decoder leaves out the colours, and most of the detail.
        factor = next((n for n in (8, 4, 2) if min(size) >= n * _MIN_DECODED_SIDE), 1)
        small = jpeg.decode_reduced(content, size, factor, jpeg.read_header(content), None, "GRAY")
        if small is not None:
            # The last row and column are partly padding, which would shift a mirrored copy.
            return _resized(Image.fromarray(small[..., 0]), size[1] / factor, size[0] / factor)
    pixels, _ = stored.decode(None) if isinstance(content, Window) else stored.scaled()
    grey = Image.fromarray(displayable(pixels)).convert("L")
    return _resized(grey, *grey.size)


def _resized(grey: Image.Image, width: float, height: float) -> NDArray[np.uint8]:
    return np.asarray(grey.resize((SIDE, SIDE), Image.Resampling.BILINEAR, (0, 0, width, height)))
