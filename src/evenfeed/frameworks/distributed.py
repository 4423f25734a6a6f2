"""The rank and world size of a running torch or JAX job. No framework is imported or started."""

import sys


def torch_rank_and_size() -> tuple[int, int] | None:
    """None unless torch.distributed has a process group."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return distributed.get_rank(), distributed.get_world_size()


def jax_rank_and_size() -> tuple[int, int] | None:
    """None unless `jax.distributed` has been initialised. Older releases of JAX cannot tell."""
    jax = sys.modules.get("jax")
    if jax is None or not getattr(jax.distributed, "is_initialized", bool)():
        return None
    return jax.process_index(), jax.process_count()
