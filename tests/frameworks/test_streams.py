"""Points, reservoirs, summaries and pools on each framework's arrays."""

import os
from types import SimpleNamespace

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.frameworks.conversion import to_numpy
from tests.builders import refused_as_argument, run_python

pytestmark = pytest.mark.framework

IDS = np.array([[5, 5, -1, 2**24], [5, 0, 0, 5]], np.int32)


def _torch():
    torch = pytest.importorskip("torch")

    def gradient(function, x):
        x = torch.tensor(x, requires_grad=True)
        return torch.autograd.grad(function(x).sum(), x)[0]

    return SimpleNamespace(
        kind=torch.Tensor,
        array=torch.tensor,
        bfloat16=lambda x: torch.tensor(x).bfloat16(),
        gradient=gradient,
        traced=lambda function, x: torch.vmap(function)(x[None]),
    )


def _jax():
    jax = pytest.importorskip("jax")
    return SimpleNamespace(
        kind=jax.Array,
        array=jax.numpy.array,
        bfloat16=lambda x: jax.numpy.array(x, "bfloat16"),
        gradient=lambda function, x: jax.grad(lambda x: function(x).sum())(jax.numpy.array(x)),
        traced=lambda function, x: jax.jit(function)(x),
    )


def _tensorflow():
    tf = pytest.importorskip("tensorflow")

    def gradient(function, x):
        x = tf.Variable(x)
        with tf.GradientTape() as tape:
            y = function(x)
        return tf.convert_to_tensor(tape.gradient(y, x))

    return SimpleNamespace(
        kind=tf.Tensor,
        array=tf.constant,
        bfloat16=lambda x: tf.cast(x, tf.bfloat16),
        gradient=gradient,
        traced=lambda function, x: tf.function(function, autograph=False)(x),
    )


@pytest.fixture(params=["torch", "jax", "tensorflow"])
def host(request, monkeypatch):
    monkeypatch.setenv("JAX_PLATFORMS", "cpu")
    host = {"torch": _torch, "jax": _jax, "tensorflow": _tensorflow}[request.param]()
    host.name = request.param
    return host


def assert_same(host, theirs, ours):
    assert isinstance(theirs, host.kind)
    assert tuple(theirs.shape) == ours.shape
    np.testing.assert_array_equal(to_numpy(theirs).astype(ours.dtype), ours)


@pytest.mark.parametrize("ids", [IDS, -np.ones_like(IDS)], ids=["some", "none"])
def test_points_equal_numpys(host, ids):
    fields = {"grid": np.arange(24, dtype="f4").reshape(2, 4, 3), "flat": np.arange(8) > 2}

    def results(array):
        given = {name: array(field) for name, field in fields.items()}
        dense, gathered = ef.points.sample_instances(array(ids), given, 3, seed=(1, array(2)))
        table = ef.points.per_instance(array(ids), 3, seed=1)
        chosen = ef.points.balanced(array(ids), 5, seed=1, valid=array(ids != 0))
        return ef.points.relabel(array(ids)), table, chosen, dense, *gathered.values()

    for theirs, ours in zip(results(host.array), results(np.array), strict=True):
        assert_same(host, theirs, ours)


@pytest.mark.parametrize("shape", [(2, 4, 1), (8, 1)])
def test_gradients_count_each_points_draws(host, shape):
    ids = host.array(IDS)
    found = host.gradient(
        lambda x: ef.points.sample_instances(ids, [x], 3, seed=0)[1][0], np.ones(shape, "f4")
    )
    draws = np.bincount(ef.points.per_instance(IDS, 3, seed=0).ravel(), minlength=8)
    assert_same(host, found, draws.reshape(shape))


def test_traced_values_and_float_ids_are_refused(host):
    reservoir, ids = ef.Reservoir(4), host.array(IDS)
    reservoir.add(ids)
    for call in ef.points.relabel, reservoir.add, lambda x: ef.summary.mean("x", x):
        with ef.summary.writing_to(print), refused_as_argument("is traced"):
            host.traced(call, ids)
    assert reservoir.seen == 2
    with refused_as_argument("ids must hold integers.*bfloat16"):
        ef.points.relabel(host.bfloat16(IDS))


def stream(reservoir, array, sizes, bfloat16=None):
    for size in sizes:
        t = np.arange(reservoir.seen, reservoir.seen + size, dtype=np.int32)
        batch = {
            "t": array(t),
            "rest": (array(t % 2 == 0), array(np.stack([t, t], 1).astype("u2"))),
        }
        batch |= {"half": bfloat16(t)} if bfloat16 else {}
        reservoir.add(batch, *([array(t % 7 // 5)] if hasattr(reservoir, "counts") else []))
    return reservoir


@pytest.mark.parametrize("kind", [ef.Reservoir, ef.BalancedReservoir])
def test_reservoirs_equal_numpys_through_a_saved_state(host, kind):
    theirs, ours = kind(10), stream(kind(10), np.array, [200])
    theirs.load_state_dict(stream(kind(10), host.array, [0, 4, 40], host.bfloat16).state_dict())
    early = theirs.items()
    stream(theirs, host.array, [40, 0, 116], host.bfloat16)
    assert_same(host, early["t"], stream(kind(10), np.array, [44]).items()["t"])
    for take in kind.items, lambda reservoir: reservoir.sample(6):
        found, expected = take(theirs), take(ours)
        assert "bfloat16" in str(found["half"].dtype)
        for pair in zip(
            [found["t"], found["half"], *found["rest"]],
            [expected["t"], expected["t"], *expected["rest"]],
            strict=True,
        ):
            assert_same(host, *pair)
    with refused_as_argument(rf"batch\['t'\] has the framework numpy, but .* has {host.name}"):
        stream(theirs, np.array, [1], host.bfloat16)


def test_a_state_of_numpy_arrays_moves_to_the_next_batchs_framework(host):
    ours, theirs = stream(ef.Reservoir(10), np.array, [30], host.bfloat16), ef.Reservoir(10)
    theirs.load_state_dict(ours.state_dict())
    stream(theirs, host.array, [5], host.bfloat16), stream(ours, np.array, [5], host.bfloat16)
    assert_same(host, theirs.items()["t"], ours.items()["t"])


def test_torch_batches_are_detached_and_states_load_with_weights_only(tmp_path):
    torch = pytest.importorskip("torch")
    reservoir, resumed = ef.BalancedReservoir(4), ef.BalancedReservoir(4)
    with torch.inference_mode():
        reservoir.add(torch.zeros(2, 3), ["a", "a"])
    reservoir.add(torch.ones(9, 3, requires_grad=True) * 2, ["b"] * 9)
    assert not reservoir.sample(2).requires_grad
    torch.save(reservoir.state_dict(), tmp_path / "state.pt")
    resumed.load_state_dict(torch.load(tmp_path / "state.pt", weights_only=True))
    assert (resumed.counts, resumed.items()[:, 0].tolist()) == ({"a": 2, "b": 2}, [0, 0, 2, 2])


def test_calls_work_inside_torch_func_and_torch_compile():
    torch = pytest.importorskip("torch")
    ids, x = torch.tensor(IDS), torch.arange(8.0)

    def total(x):
        return ef.points.sample_instances(ids, x, 3, seed=0)[1].sum()

    assert torch.func.grad(total)(x).sum() == 9

    def step(x, reservoir, number):
        reservoir.add(x * 2, ids.ravel())
        points = ef.points.sample_instances(ids, x, 3, seed=(0, number))[1]
        ef.summary.mean("points", points, step=number)
        return points.sum() + reservoir.sample(2).sum()

    def run(step):
        reservoir, log = ef.BalancedReservoir(5), []
        with ef.summary.writing_to(lambda *row: log.append(row)):
            return [step(x, reservoir, number).item() for number in range(3)], log

    assert run(torch.compile(step, backend="eager")) == run(step)


def test_jax_results_stay_on_their_devices():
    done = run_python(
        """
        import jax, numpy as np, evenfeed as ef
        rows = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        for place in jax.devices()[1], rows:
            x, reservoir = jax.device_put(np.arange(8) // 3, place), ef.Reservoir(5)
            reservoir.add(x), reservoir.add(x)
            results = reservoir.sample(3), *ef.points.sample_instances(x, x, 1, seed=0)
            print({each.devices() == x.devices() for each in results}, results[2])
        """,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "2"},
    )
    assert done.stdout.splitlines() == ["{True} [0 1 2]"] * 2, done.stderr


def test_summaries_reach_tensorboard(host, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
    from torch.utils.tensorboard import SummaryWriter

    values = [[0.25, 0.75], [9.0], [], [9.0], [2.0]]
    with SummaryWriter(tmp_path) as writer, ef.summary.writing_to(writer):
        for step, iou in enumerate(values):
            with ef.summary.scope("loss"), ef.summary.record_if(host.array(step % 2 == 0)):
                ef.summary.mean("iou", host.bfloat16(np.float32(iou)), step=host.array(step))
                ef.summary.scalar("count", host.array(len(iou)), step=step)
    events = EventAccumulator(str(tmp_path)).Reload()
    read = {
        tag: [(e.step, e.value) for e in events.Scalars(tag)] for tag in events.Tags()["scalars"]
    }
    assert read == {"loss/iou": [(0, 0.5), (4, 2)], "loss/count": [(0, 2), (2, 0), (4, 1)]}


@pytest.mark.parametrize("preload", [False, True])
def test_pools_give_the_frameworks_images(host, small, preload):
    pool, options = ef.Pool("b", label="b", n=2), {"size": 16, "preload": preload}
    theirs = ef.load_pool(pool, small, framework=host.name, device="cpu", **options)
    for pair in zip(theirs, ef.load_pool(pool, small, **options), strict=True):
        assert_same(host, *pair)
    with refused_as_argument("device='abacus' cannot be used"):
        ef.load_pool(pool, small, framework=host.name, device="abacus")


def test_split_takes_tensors(host):
    labels, groups, halves = np.arange(24) % 2, np.arange(24) // 4, {"a": 0.5, "b": 0.5}
    theirs = ef.split(host.array(labels), halves, groups=list(host.array(groups)))
    assert theirs["a"].tolist() == ef.split(labels, halves, groups=groups)["a"].tolist()
