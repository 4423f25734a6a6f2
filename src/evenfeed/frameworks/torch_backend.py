"""Operations on torch tensors. torch.compile(fullgraph=True) can trace those of fixed shapes."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from evenfeed.frameworks.backend import Backend, Index
from evenfeed.frameworks.conversion import to_numpy


class TorchBackend(Backend):
    name, xp = "torch", torch

    def is_traced(self, array: Any) -> bool:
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
            # Inside torch.func.grad a tensor has values, but no memory to share with NumPy.
            # `tolist` can read it too, but only in recent releases of torch.
            with torch._C._DisableFuncTorch():
                return to_numpy(array)

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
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
        places = tuple(torch.from_numpy(axis).to(array.device) for axis in index)
        rows = self._indexable(array.to_dense())[places]
        return rows if rows.dtype == array.dtype else rows.view(array.dtype)

    def new_store(self, like: Any, rows: int) -> Any:
        # A tensor that is made in inference mode can be written to only in that mode.
        with torch.inference_mode(False):
            return torch.zeros((rows, *like.shape[1:]), dtype=like.dtype, device=like.device)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        values = self.gather(array.detach(), rows).to(store.device)
        self._indexable(store)[torch.from_numpy(slots).to(store.device)] = self._indexable(values)
        return store

    def _indexable(self, array: Any) -> Any:
        """View wide unsigned integers as signed ones, since torch cannot scatter them."""
        if array.dtype in (torch.uint16, torch.uint32, torch.uint64):
            return array.view(getattr(torch, self.dtype_name(array).removeprefix("u")))
        return array

    def asarray(self, values: Any, like: Any) -> Any:
        if isinstance(values, torch.Tensor):
            return values.to(like.device)
        return torch.tensor(values.copy(), device=like.device)

    def kind(self, array: Any) -> str:
        if array.is_floating_point() or array.is_complex():
            return "f"
        return "b" if array.dtype == torch.bool else "i" if array.dtype.is_signed else "u"

    def as_integers(self, array: Any) -> Any:
        return array.long()

    def word(self, value: int, like: Any) -> Any:
        return torch.full((1,), value, dtype=torch.int64, device=like.device)

    def arange(self, count: Any, like: Any) -> Any:
        return torch.arange(count, device=like.device)

    def zeros(self, shape: Sequence[Any], like: Any) -> Any:
        return like.new_zeros(shape)

    def sort(self, rows: Any) -> Any:
        return rows.sort(dim=-1).values

    def count_below(self, ascending: Any, values: Any) -> Any:
        return torch.searchsorted(ascending.contiguous(), values.contiguous())

    def take(self, rows: Any, places: Any) -> Any:
        return rows.gather(-1, places)


BACKEND = TorchBackend()
