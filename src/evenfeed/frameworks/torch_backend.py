"""Operations on torch tensors. torch is imported only when one is used."""

import sys
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from evenfeed.frameworks.backend import Backend, Index
from evenfeed.frameworks.conversion import to_numpy

F = TypeVar("F", bound=Callable[..., Any])


class TorchBackend(Backend):
    name = "torch"

    def is_traced(self, array: Any) -> bool:
        import torch

        return (
            array.is_meta or torch.jit.is_tracing() or torch._C._functorch.is_batchedtensor(array)
        )

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def device_of(self, array: Any) -> Any:
        return array.device

    def to_host(self, array: Any) -> NDArray[Any]:
        try:
            return to_numpy(array)
        except RuntimeError:
            import torch

            # Inside torch.func.grad a tensor has values, but no memory to share with NumPy.
            # `tolist` can read it too, but only in recent releases of torch.
            with torch._C._DisableFuncTorch():
                return to_numpy(array)

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        import torch

        if values.dtype.kind in "OSTU":  # torch has no tensors of text.
            return values
        if values.dtype.name == "bfloat16":
            tensor = torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(values)
        return tensor if device is None else tensor.to(device)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def gather(self, array: Any, *index: Index) -> Any:
        import torch

        places = tuple(torch.from_numpy(axis).to(array.device) for axis in index)
        rows = self._indexable(array.to_dense())[places]
        return rows if rows.dtype == array.dtype else rows.view(array.dtype)

    def new_store(self, like: Any, rows: int) -> Any:
        import torch

        # A tensor that is made in inference mode can be written to only in that mode.
        with torch.inference_mode(False):
            return torch.zeros((rows, *like.shape[1:]), dtype=like.dtype, device=like.device)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        import torch

        values = self.gather(array.detach(), rows).to(store.device)
        self._indexable(store)[torch.from_numpy(slots).to(store.device)] = self._indexable(values)
        return store

    def _indexable(self, array: Any) -> Any:
        """View wide unsigned integers as signed ones.

        torch cannot scatter them, and its older releases cannot gather them either.
        """
        import torch

        if array.dtype in (torch.uint16, torch.uint32, torch.uint64):
            return array.view(getattr(torch, self.dtype_name(array).removeprefix("u")))
        return array


def outside_torch_compile(function: F) -> F:
    """Keep torch.compile out of a function, whose NumPy code and kernels it would trace."""
    disabled: list[Callable[..., Any]] = []

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **options)

    return cast(F, call)
