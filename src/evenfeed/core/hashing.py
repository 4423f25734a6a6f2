"""Short hashes by which a saved state recognises its strategy."""

import hashlib
from typing import Any

from numpy.typing import NDArray

_CHUNK = 2**16


def digest(*columns: NDArray[Any]) -> str:
    """The same for equal 1-D columns on every machine, whatever width their numbers have."""
    running = hashlib.sha256()
    for column in columns:
        dtype = "<f8" if column.dtype.kind == "f" else "<i8"
        for start in range(0, len(column), _CHUNK):
            running.update(column[start : start + _CHUNK].astype(dtype).tobytes())
    return running.hexdigest()[:16]
