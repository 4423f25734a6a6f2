"""From pixels to the bytes of a file that loses nothing."""

import io
from typing import Any

from numpy.typing import NDArray

from evenfeed.images.decoding import encode_png


def encode_image(pixels: NDArray[Any], *, as_pages: bool = False) -> tuple[bytes, str]:
    """[height, width, bands] as a file and its suffix, which bands="all" reads back the same.

    Ultralytics reads a TIFF's bands only `as_pages`, and geographic tools only without.
    """
    count = pixels.shape[2]
    plain = pixels[..., 0] if count == 1 else pixels
    if pixels.dtype == "uint8" and count in (1, 3):
        return encode_png(plain), ".png"
    import tifffile

    file = io.BytesIO()
    tifffile.imwrite(
        file,
        pixels.transpose(2, 0, 1) if as_pages else plain,
        photometric="minisblack",
        planarconfig="contig" if count > 1 and not as_pages else None,
        compression="zlib",
        compressionargs={"level": 1},
        metadata=None,
    )
    return file.getvalue(), ".tif"
