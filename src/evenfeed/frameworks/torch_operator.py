"""Each `graph_function` as one operator, which torch.compile calls and does not look into.

Inductor writes the whole chain of hashes into each of its uses, and so takes minutes to compile
the draws. They are small integer arrays without gradients, which gain little from being fused.
Importing this module registers the operator.
"""

from collections.abc import Callable
from typing import Any

import torch

from evenfeed.frameworks.backend import GRAPH_FUNCTIONS
from evenfeed.frameworks.torch_backend import BACKEND, TorchBackend


def _run(
    name: str, sizes: list[int], ids: torch.Tensor, seed: torch.Tensor, valid: torch.Tensor | None
) -> tuple[torch.Tensor, torch.Tensor]:
    arrays = (ids, seed) if valid is None else (ids, seed, valid)
    points, is_valid = GRAPH_FUNCTIONS[name](BACKEND, *sizes, *arrays)
    return points.contiguous(), is_valid.contiguous()


operator = torch.library.custom_op("evenfeed::run", _run, mutates_args=())
# The functions read no values, so they also give their results' shapes from tensors without any.
operator.register_fake(_run)


class _CompilingBackend(TorchBackend):
    def run(self, function: Callable[..., Any], sizes: tuple[int, ...], *arrays: Any) -> Any:
        return operator(function.__name__, list(sizes), *(*arrays, None)[:3])


COMPILING = _CompilingBackend()
