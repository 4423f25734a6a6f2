"""Moving arrays between NumPy and the frameworks, which are imported only when asked for."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import show
from evenfeed.core.errors import ArgumentError, MissingPackageError


@contextmanager
def needing(package: str) -> Iterator[None]:
    """Wrap an adapter's imports, so that a missing package says how to install it."""
    try:
        yield
    except ImportError as error:
        raise MissingPackageError(
            f"This adapter needs {package}, which did not import ({error}). "
            f"Run `pip install {package}`."
        ) from error


def to_numpy(value: Any) -> NDArray[Any]:
    """A NumPy array from a list or from any framework's array, on any device."""
    if hasattr(value, "detach"):
        value = value.detach().cpu().to_dense()
        if str(value.dtype) == "torch.bfloat16":
            value = value.float()
        return value.numpy()
    return np.asarray(value)


def in_one_namespace(reference: Any, *others: Any) -> tuple[Any, ...]:
    """The array namespace of `reference`, followed by all the arguments as its arrays.

    They are moved to the device of `reference`.
    """
    from array_api_compat import array_namespace, is_array_api_obj, to_device
    from array_api_compat import device as device_of

    if not is_array_api_obj(reference):
        try:
            reference = np.asarray(reference, np.float64)
        except (ValueError, TypeError) as error:
            raise ArgumentError(
                f"Expected one array of numbers, got {show(reference)}. Pad a list of arrays to "
                "one shape, or make a call for each."
            ) from error
    xp, device = array_namespace(reference), device_of(reference)

    def moved(other: Any) -> Any:
        if is_array_api_obj(other) and xp is array_namespace(other):
            return other if device is None else to_device(other, device)
        return xp.asarray(to_numpy(other).copy(), device=device)

    return xp, reference, *map(moved, others)
