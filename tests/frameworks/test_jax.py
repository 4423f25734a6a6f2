import json
import os

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import run_python
from tests.frameworks.conftest import LOCAL, free_port, on_ranks

pytestmark = pytest.mark.framework


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    return pytest.importorskip("jax")


def test_the_way_back_runs_under_jit(jax, small):
    batch = ef.Loader(small, ef.recipes.RetinaNet(64, flat=True), 4).batch(0, 0)

    def way_back(deltas):
        boxes = ef.decode_boxes(deltas, batch["anchor_boxes"])
        return ef.to_original(boxes, batch["image_info"], batch["flipped"], box_format="yxyx")

    result = jax.jit(way_back)(batch["box_targets"])
    assert isinstance(result, jax.Array)
    np.testing.assert_allclose(result, way_back(batch["box_targets"]), atol=1e-3)


def test_ranks_come_from_jax(jax, on_two_processes):
    program = """
import jax
jax.config.update("jax_cpu_collectives_implementation", None)  # it would open a port to all
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
"""
    assert on_two_processes(program, "jax.distributed.shutdown()") == [[0, 1, 4, 5], [2, 3, 6]]


def test_processes_that_hold_the_same_part_of_a_sharding_get_the_same_rows(jax):
    """Each of two processes has two devices, and the mesh's first axis runs across processes."""
    program = """
import json, jax, numpy as np, evenfeed as ef
from tests.builders import random_dataset, refused_as_argument
jax.config.update("jax_cpu_collectives_implementation", None)  # it would open a port to all
jax.distributed.initialize(address, 2, rank, coordinator_bind_address=address)
mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ["across", "within"])

def loader(*spec, **options):
    device = jax.NamedSharding(mesh, jax.P(*spec))
    recipe = lambda sample, rng: {"id": np.int32(sample.id)}
    options |= {"strategy": ef.Sequential(8), "framework": "jax", "device": device}
    return ef.Loader(random_dataset(8), recipe, 4, **options)

found = {}
for name, spec in {"replicated": (), "within": ("within",), "across": ("across",)}.items():
    found[name] = [[len(batch["id"]), batch["index"].tolist()] for batch in loader(*spec)]
with refused_as_argument("world_size=2, but device divides the batch into 1 part"):
    len(loader("within", rank=rank, world_size=2))
jax.distributed.shutdown()
print(json.dumps(found))
"""
    port, variables = free_port(), os.environ | LOCAL | {"JAX_NUM_CPU_DEVICES": "2"}

    def run(rank):
        done = run_python(f"rank, address = {rank}, '127.0.0.1:{port}'{program}", env=variables)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    halves = [[0, 1, 2, 3], [4, 5, 6, 7]]
    for rank, found in enumerate(on_ranks(2, run)):
        assert found["replicated"] == found["within"] == [[4, half] for half in halves]
        assert found["across"] == [[8, halves[rank]]]
