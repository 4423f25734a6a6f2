import numpy as np
import pytest

import evenfeed as ef

pytestmark = pytest.mark.framework


@pytest.fixture
def jax(monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    return pytest.importorskip("jax")


def test_the_way_back_runs_under_jit(jax, small):
    batch = ef.Loader(small, ef.recipes.RetinaNet(64, flat=True), 4).batch(0, 0)

    def way_back(deltas):
        boxes = ef.decode_boxes(deltas, batch["anchor_boxes"])
        return ef.to_original(boxes, batch["image_info"], batch["flipped"])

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
