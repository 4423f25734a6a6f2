"""`sample_batch` and `balanced_batch` inside each framework's compiled step."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.frameworks.conversion import to_numpy
from tests.builders import refused_as_argument

pytestmark = pytest.mark.framework

RNG = np.random.default_rng(0)
# One image has too many instances, one has too few, and one has none.
IDS = np.stack(
    [RNG.choice(some, (4, 5)) for some in ([-5, 0, 1, 2, 2**24 + 1, 2**31 - 1], [-1, 7, 9], [-1])]
).astype(np.int32)
X = RNG.random((3, 4, 5, 2), np.float32)


@dataclass
class Cloud:
    x: Any


def draw(ids, x, step):
    seed = (2**40 + 3, step)
    fields, kept = ef.points.sample_batch(ids, {"a": [Cloud(x)]}, 6, max_instances=3, seed=seed)
    valid = x[..., 0] > 0.2
    return fields["a"][0].x, kept, *ef.points.balanced_batch(ids, 7, seed=seed, valid=valid)


def assert_as_in_numpy(results, step, ids=IDS, x=X):
    for found, wanted in zip(results, draw(ids, x, step), strict=True):
        np.testing.assert_array_equal(to_numpy(found), wanted)


def assert_counts_the_draws(gradient, step):
    """The gradient of the sum is how often each value was drawn into a valid place."""
    drawn = draw(IDS, 1 + np.arange(X.size).reshape(X.shape), step)[0]
    counts = np.bincount(drawn.ravel(), minlength=1 + X.size)[1:]
    assert to_numpy(gradient).ravel().tolist() == counts.tolist()


def test_jax():
    jax = pytest.importorskip("jax")
    traces = []

    def loss(x, ids, step):
        traces.append(step)
        results = draw(ids, x, step)
        return results[0].sum(), results

    step_of = jax.jit(jax.grad(loss, has_aux=True))
    for step in (0, 2**31 - 1):
        arguments = jax.device_put((X, IDS, step))
        with jax.transfer_guard_device_to_host("disallow"):
            gradient, results = step_of(*arguments)
        assert_as_in_numpy(results, step)
        assert_counts_the_draws(gradient, step)
    assert len(traces) == 1
    assert "callback" not in str(jax.make_jaxpr(draw)(IDS, X, 0))
    assert_as_in_numpy(draw(jax.numpy.array(IDS), jax.numpy.array(X), 5), 5)

    stacked = np.stack([IDS, IDS[::-1] // 2**20])
    mapped = jax.jit(jax.vmap(draw, (0, None, 0)))(stacked, X, np.arange(2))
    for step, ids in enumerate(stacked):
        assert_as_in_numpy([each[step] for each in mapped], step, ids)


def test_jax_with_keys_and_wide_ids():
    jax = pytest.importorskip("jax")

    def drawn(ids, seed):
        return ef.points.balanced_batch(ids, 7, seed=seed)[0].tolist()

    wide, unsigned = IDS.astype(np.int64) << 32, IDS.astype(np.uint32)
    key = jax.random.key(3)
    assert drawn(wide, key) == drawn(IDS, jax.random.key_data(key).tolist())
    assert drawn(jax.numpy.array(unsigned), 1) == drawn(unsigned, 1)
    with refused_as_argument("fields holds .* which JAX's 32 bits cannot"):
        ef.points.sample_batch(IDS, wide, 2, max_instances=2, seed=key)
    with jax.enable_x64():
        assert drawn(jax.numpy.array(wide), jax.numpy.array(2**40)) == drawn(wide, 2**40)


def test_jax_on_long_rows_which_it_sorts_in_its_own_way():
    jax = pytest.importorskip("jax")
    rng = np.random.default_rng(1)
    clouds = [[-1, 0, 3, 254], [-3, 254, 255, 256, 2**16, 2**31 - 1], [-1]]
    ids = np.stack([rng.choice(some, (2, 4099)) for some in clouds]).astype(np.int32)

    def drawn(ids):
        places = np.tile(np.arange(4099), (2, 1))
        return ef.points.sample_batch(ids, places, 2, max_instances=4, seed=0)[0]

    np.testing.assert_array_equal(jax.jit(jax.vmap(drawn))(ids), list(map(drawn, ids)))


def test_torch():
    torch = pytest.importorskip("torch")
    compiled = torch.compile(draw, fullgraph=True, backend="aot_eager")
    ids, x = torch.tensor(IDS), torch.tensor(X, requires_grad=True)
    with torch._dynamo.config.patch(error_on_recompile=True):
        for function, step in [(compiled, 0), (compiled, 2**40), (draw, 5)]:
            results = function(ids, x, torch.tensor(step))
            assert_as_in_numpy(results, step)
            assert_counts_the_draws(torch.autograd.grad(results[0].sum(), x)[0], step)
    assert_as_in_numpy(draw(IDS, x, 5), 5)
    wide = IDS.astype(np.uint64)
    assert_as_in_numpy(draw(torch.from_numpy(wide), x, 5), 5, wide)
    # A meta tensor has no values that could be copied to the host.
    assert all(each.is_meta for each in draw(ids.to("meta"), x.to("meta"), torch.tensor(1)))


def test_torch_compiles_a_small_graph_for_any_shape():
    """Inductor takes minutes over the hundreds of operations that make the draws."""
    torch = pytest.importorskip("torch")
    sizes = []

    def backend(graph, _):
        sizes.append(len(graph.graph.nodes))
        return graph.forward

    def drawn(ids, x, seed):
        return ef.points.sample_batch(ids, x, 6, max_instances=3, seed=seed)[0]

    compiled = torch.compile(drawn, fullgraph=True, dynamic=True, backend=backend)
    for points in 9, 17:
        ids, x = (np.tile(each, (2, 1))[:, :points] for each in (IDS.ravel(), X.ravel()))
        found = compiled(torch.tensor(ids), torch.tensor(x), torch.tensor(points))
        np.testing.assert_array_equal(found, drawn(ids, x, points))
    assert len(sizes) == 1
    assert sizes[0] < 60


def test_tensorflow():
    tf = pytest.importorskip("tensorflow")

    def step_of(ids, x, step):
        with tf.GradientTape() as tape:
            tape.watch(x)
            results = draw(ids, x, step)
        return tf.convert_to_tensor(tape.gradient(results[0], x)), results

    unknown = [([None] * 3, tf.int32), ([None] * 3 + [2], tf.float32), ([], tf.int64)]
    general = tf.function(step_of, input_signature=[tf.TensorSpec(*each) for each in unknown])
    for function in (step_of, general):
        for step in (0, 2**40):
            gradient, results = function(
                tf.constant(IDS), tf.constant(X), tf.constant(step, "int64")
            )
            assert_as_in_numpy(results, step)
            assert_counts_the_draws(gradient, step)
    compiled = tf.function(draw, jit_compile=True, autograph=False)
    for step in (0, 2**40):
        assert_as_in_numpy(
            compiled(tf.constant(IDS), tf.constant(X), tf.constant(step, "int64")), step
        )
    assert compiled.experimental_get_tracing_count() == 1
    assert_as_in_numpy(general(IDS[:2, :3], X[:2, :3], 1)[1], 1, IDS[:2, :3], X[:2, :3])
    with pytest.raises(tf.errors.InvalidArgumentError):
        general(IDS[:, :3], X, 1)
    assert_as_in_numpy(draw(IDS, tf.Variable(X), tf.Variable(5)), 5)


def test_two_frameworks_are_refused():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    with refused_as_argument("ids is an array of torch, and fields one of jax"):
        ef.points.sample_batch(torch.tensor(IDS), jnp.array(X), 1, max_instances=1, seed=0)
