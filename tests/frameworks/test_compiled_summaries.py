"""Summaries under JAX's and TensorFlow's transformations."""

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import refused_as_argument

pytestmark = pytest.mark.framework


def loss(x):
    ef.summary.scalar("double", lambda: 2 * x, step=3)
    return x * x


@pytest.mark.parametrize("sink", [None, print])
@pytest.mark.parametrize("is_recording", [False, True])
def test_a_compiled_step_is_refused_whether_or_not_its_first_run_records(sink, is_recording):
    jax, tf = map(pytest.importorskip, ("jax", "tensorflow"))
    steps = jax.jit(loss), jax.jit(jax.grad(loss)), jax.grad(jax.checkpoint(loss))
    for step in *steps, tf.function(loss, autograph=False):
        with (
            ef.summary.writing_to(sink),
            ef.summary.record_if(is_recording),
            refused_as_argument("'double' is traced.*Return its value"),
        ):
            step(1.5)


def test_jax_grad_logs_as_an_eager_step_does():
    jax, log = pytest.importorskip("jax"), []

    def pooled(x):
        with ef.summary.record_if(x > 1):
            ef.summary.mean("pooled", {"a": x, "b": 3 * x})
        return loss(x)

    with ef.summary.writing_to(lambda *row: log.append(row)):
        assert [float(jax.grad(pooled)(x)) for x in (0.5, 2.0)] == [1, 4]
    assert log == [("double", 1, 3), ("pooled", 4, None), ("double", 4, 3)]


def test_a_keras_layer_logs_in_an_eager_run_though_it_is_traced_for_its_shapes():
    keras, log = pytest.importorskip("keras"), []

    class Logging(keras.Layer):
        def call(self, x):
            ef.summary.mean("x", x)
            return x

    model = keras.Sequential([keras.Input([1]), Logging()])
    with ef.summary.writing_to(lambda *row: log.append(row)):
        model.compile(run_eagerly=True)
        model.predict_on_batch(np.float32([[1], [3]]))
        model.compile()
        with pytest.raises(Exception, match="'x' is traced"):  # Keras raises a type of its own.
            model.predict_on_batch(np.float32([[5]]))
    assert log == [("x", 2, None)]
