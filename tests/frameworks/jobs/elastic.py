"""Trains and validates, recording each step's rows. It resumes from the folder's checkpoint."""

import hashlib
import itertools
import json
import os
import signal

import numpy as np

import evenfeed as ef
from tests.builders import leaves, random_dataset
from tests.frameworks.jobs.common import join_the_job, main

DATA, GLOBAL_BATCH, EPOCHS = random_dataset(37), 8, 2


def training_loader(world_size, **options):
    recipe = ef.recipes.RetinaNet(64, augment=ef.Augment(color=0.3, copy_paste=0.5))
    rows, strategy = GLOBAL_BATCH // world_size, ef.RepeatFactor(DATA)
    return ef.Loader(DATA, recipe, rows, strategy=strategy, pad_last=True, **options)


def digests(batch):
    """One for each valid row, of all its outputs."""
    flat = {name: np.asarray(a) for name, a in leaves(batch).items() if "anchor_boxes" not in name}
    return [
        hashlib.sha256(b"".join(flat[name][row].tobytes() for name in sorted(flat))).hexdigest()
        for row in np.flatnonzero(flat["/valid"])
    ]


def train(folder, loader, rank, take_step, killed_at):
    """`take_step` gives this rank's rows, and returns once every rank has called it."""
    checkpoint = folder / "checkpoint.json"
    if checkpoint.exists():
        loader.load_state_dict(json.loads(checkpoint.read_text()))
    while loader.epoch < EPOCHS:
        for batch in loader:
            state = loader.state_dict()
            step = state["epoch"] * len(loader) + state["step"]
            rows = take_step(batch)
            if step == killed_at:  # with this step unsaved, and later ones prefetched
                os.kill(os.getpid(), signal.SIGKILL)
            (folder / f"step {step:03} rank {rank}").write_text(json.dumps(digests(rows)))
            take_step(batch)
            if rank == 0:
                checkpoint.write_text(json.dumps(state))


def with_torch(folder, killed_at):
    import torch
    import torch.distributed as dist

    join_the_job(folder)
    rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])

    def summed(tensor):
        if size > 1:
            dist.all_reduce(tensor)
        return tensor

    def take_step(batch):
        summed(batch["image"].sum())
        return batch

    loader = training_loader(size, framework="torch", cache=folder / "cache")
    train(folder, loader, rank, take_step, killed_at if rank == 0 else None)
    seen = torch.zeros(len(DATA), dtype=torch.int64)
    for batch in ef.Loader(DATA, ef.recipes.RetinaNet(64, mode="eval"), 3, framework="torch"):
        seen += summed(batch["index"][batch["valid"]].bincount(minlength=len(DATA)))
    return seen.tolist()


def with_jax(folder, killed_at, port):
    import jax
    from jax._src.distributed import global_state

    rank, size = int(os.environ["JAX_RANK"]), int(os.environ["JAX_SIZE"])
    address, barriers = f"127.0.0.1:{port}", map(str, itertools.count())
    jax.config.update("jax_cpu_collectives_implementation", None)  # it would open a port to all
    jax.distributed.initialize(address, size, rank, coordinator_bind_address=address)
    mesh = jax.sharding.Mesh(jax.devices(), ["data"])
    options = {"framework": "jax", "device": jax.NamedSharding(mesh, jax.P("data"))}

    def own(array):
        return array.addressable_data(0) if isinstance(array, jax.Array) else array

    def take_step(batch):
        assert len(batch["image"]) == GLOBAL_BATCH
        assert (batch["image"].addressable_shards[0].index[0].start or 0) == rank * 8 // size
        global_state.client.wait_at_barrier(next(barriers), 60_000)
        return jax.tree.map(own, batch)

    train(folder, training_loader(size, **options), rank, take_step, killed_at)
    loader = ef.Loader(DATA, ef.recipes.Detection(32, mode="eval"), 3, **options)
    found = [loader.to_coco(b, b["boxes"], b["classes"], b["classes"]) for b in loader]
    (folder / f"found by {rank}").write_text(json.dumps([r["image_id"] for f in found for r in f]))


if __name__ == "__main__":
    main(lambda folder, job, **options: globals()[job](folder, **options))
