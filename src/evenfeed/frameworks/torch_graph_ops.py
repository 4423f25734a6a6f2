"""`GraphOps` for torch. All of it can be traced by torch.compile(fullgraph=True)."""

from collections.abc import Sequence
from typing import Any

import torch

from evenfeed.frameworks.graph_ops import GraphOps


class TorchGraphOps(GraphOps):
    name = "torch"

    def asarray(self, values: Any, like: Any) -> Any:
        if isinstance(values, torch.Tensor):
            return values.to(like.device)
        return torch.tensor(values.copy(), device=like.device)

    def kind(self, array: Any) -> str:
        if array.is_floating_point() or array.is_complex():
            return "f"
        return "b" if array.dtype == torch.bool else "i" if array.dtype.is_signed else "u"

    def is_wide_unsigned(self, array: Any) -> bool:
        return bool(array.dtype == torch.uint64)

    def as_integers(self, array: Any) -> Any:
        return array.long()

    def word(self, value: int, like: Any) -> Any:
        return torch.full((1,), value, dtype=torch.int64, device=like.device)

    def arange(self, count: Any, like: Any) -> Any:
        return torch.arange(count, device=like.device)

    def zeros(self, shape: Sequence[Any], like: Any) -> Any:
        return like.new_zeros(shape)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        return torch.where(condition, chosen, other)

    def concat(self, arrays: Sequence[Any]) -> Any:
        return torch.cat(list(arrays), dim=-1)

    def cumsum(self, rows: Any) -> Any:
        return rows.cumsum(-1)

    def sort(self, rows: Any) -> Any:
        return rows.sort(dim=-1).values

    def argsort(self, rows: Any) -> Any:
        return rows.sort(dim=-1, stable=True).indices

    def count_below(self, ascending: Any, values: Any) -> Any:
        return torch.searchsorted(ascending.contiguous(), values.contiguous())

    def take(self, rows: Any, places: Any) -> Any:
        return rows.gather(-1, places)


TORCH_OPS = TorchGraphOps()
