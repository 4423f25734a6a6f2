"""Returns two passes under Lightning Fabric, from each of several positions."""

import itertools
import os
import warnings

from lightning import Fabric
from lightning.fabric.plugins.environments import TorchElasticEnvironment
from torch.distributed.device_mesh import init_device_mesh
from torch.utils.data import DataLoader

import evenfeed as ef
from tests.frameworks.jobs.common import (
    LABELS,
    join_the_job,
    length_sampler,
    main,
    numbers_loader,
    refusal,
    strategy,
)

STARTS = {
    "fresh": None,
    "within": {"epoch": 3, "step": 5},
    "first epoch": {"epoch": 0, "step": 5},
    "between": {"epoch": 1, "step": 0},
    "named": 6,
    "cut short": {"epoch": 3, "step": 5},
    "peeked": {"epoch": 3, "step": 5},
}


def loop(folder):
    join_the_job(folder)
    warnings.simplefilter("error", ef.EvenfeedWarning)
    size, items = int(os.getenv("WORLD_SIZE", "1")), range(len(LABELS))
    plugins = [TorchElasticEnvironment()] if size > 1 else []
    fabric = Fabric(accelerator="cpu", devices=size, plugins=plugins)
    fabric.launch()

    def make(kind):
        if kind == "batches":
            sampler = ef.BatchSampler(strategy(), 8 // size, world_size="auto")
            return sampler, DataLoader(items, batch_sampler=sampler)
        if kind == "indices":
            sampler = ef.IndexSampler(strategy(), batch_size=8 // size, world_size="auto")
            return sampler, DataLoader(items, 8 // size, sampler=sampler)
        loader = numbers_loader(8 // size)
        return loader, ef.adapters.torch.as_dataloader(loader)

    def two_passes(kind, name):
        (source, loader), start = make(kind), STARTS[name]
        if isinstance(start, dict):
            source.load_state_dict(source.state_dict() | start)
        elif start:
            source.set_epoch(start)
        loader = fabric.setup_dataloaders(loader, use_distributed_sampler=False)
        if name == "peeked" and fabric.global_rank == 0:
            next(iter(loader))

        def one_pass():
            batches = itertools.islice(loader, 3 if name == "cut short" else None)
            return [(batch["index"] if kind == "loader" else batch).tolist() for batch in batches]

        first = one_pass()
        if name == "cut short" and size > 1:
            broken_off.append(refusal(one_pass))
            source.set_epoch(4)
        return [first, one_pass()]

    kinds, broken_off = ("batches", "indices", "loader"), []
    result = {kind: {name: two_passes(kind, name) for name in STARTS} for kind in kinds}
    result["broken off"] = broken_off
    by_length = length_sampler(world_size="auto")
    by_length.load_state_dict(by_length.state_dict() | {"epoch": 3, "step": 4})
    loader = DataLoader(items, batch_sampler=by_length)
    loader = fabric.setup_dataloaders(loader, use_distributed_sampler=False)
    result["lengths"] = [[batch.tolist() for batch in loader] for _ in range(2)]
    if size > 1:
        result["refusal"] = refusal(lambda: list(fabric.setup_dataloaders(make("indices")[1])))
        # As in docs/resuming.md: both processes hold parts of one model.
        group = init_device_mesh("cpu", (1, 2), mesh_dim_names=("data", "model"))["data"]
        loader = numbers_loader(8, rank=group.get_local_rank(), world_size=group.size())
        result["data parallel"] = [batch["index"].tolist() for batch in loader]
    return result


if __name__ == "__main__":
    main(loop)
