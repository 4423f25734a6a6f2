"""Label Studio's brush masks: RGBA bytes, in runs that are packed into bits."""

import io

import numpy as np
from numpy.typing import NDArray

from evenfeed.images.decoding import Size

_CHANNELS, _HALF = 4, 128


def decode_brush(packed: list[int], size: Size) -> NDArray[np.bool_] | None:
    """[height, width], or None if the runs are damaged or do not fill an image of this size.

    The header has the count of values, the bits of one, and four widths for a run's length. A run
    says whether it repeats one value, which width it uses, its length, and then its values.
    """
    try:
        bits = io.StringIO("".join(f"{byte:08b}" for byte in bytes(packed)))

        def take(width: int) -> int:
            return int(bits.read(width), 2)

        count, value_width = take(32), take(5) + 1
        length_widths = [take(4) + 1 for _ in range(4)]
        if count != _CHANNELS * size[0] * size[1]:
            return None
        values = bytearray()
        while len(values) < count:
            repeats, length = take(1), take(length_widths[take(2)]) + 1
            own = bytes(take(value_width) for _ in range(1 if repeats else length))
            values += own * length if repeats else own
    except ValueError:
        return None
    return np.frombuffer(values, np.uint8, count).reshape(*size, _CHANNELS)[..., 3] >= _HALF
