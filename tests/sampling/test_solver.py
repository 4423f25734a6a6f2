import math
import os
import subprocess
import sys
import warnings

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import optimize

import evenfeed as ef
from tests.builders import by_sizes, refused_as_argument

tables = st.lists(
    st.tuples(*[st.sampled_from([0, 0, 0, 1, 1, 2, 30])] * 4), min_size=2, max_size=14
)


def imbalance(counts, weights):
    objects = (counts.T @ weights)[counts.sum(axis=0) > 0]
    return -np.log(objects / objects.mean()).mean()


def assert_within_limits(counts, weights, ess=0.7, bounds=(0.1, 20), keep_objects=True):
    objects = counts.sum(axis=1)
    assert weights.mean() == pytest.approx(1, abs=1e-9)
    assert bounds[0] <= weights.min() <= weights.max() <= bounds[1]
    assert 1 / (weights[objects > 0] ** 2).mean() >= ess * (1 - 1e-4)
    assert not keep_objects or objects @ weights >= objects.sum() * (1 - 1e-4)
    assert (weights[objects == 0] == 1).all()


def least_imbalance(counts, ess, bounds, keep_objects):
    """By another method, on one unknown per item."""
    objects = counts.sum(axis=1)
    limits = [
        {"type": "eq", "fun": lambda w: w.mean() - 1},
        {"type": "ineq", "fun": lambda w: 1 / ess - (w[objects > 0] ** 2).mean()},
        {"type": "ineq", "fun": lambda w: (objects @ w / objects.sum() - 1) * keep_objects + 1e-9},
    ]
    box = [(max(bounds[0], 1e-6), bounds[1]) if has else (1, 1) for has in objects]
    start = np.ones(len(counts))
    with warnings.catch_warnings():  # older SciPy's SLSQP warns of its own rounding
        warnings.filterwarnings("ignore", "Values in x were outside bounds")
        found = optimize.minimize(
            lambda w: imbalance(counts, w), start, bounds=box, constraints=limits, tol=1e-10
        )
    return found.fun if found.success else imbalance(counts, start)


@given(
    tables.filter(np.any),
    st.sampled_from([0.05, 0.5, 0.7, 0.99]),
    st.sampled_from([(0.1, 20), (0.8, 1.5), (0, math.inf)]),
    st.booleans(),
)
def test_the_weights_are_the_best_within_the_limits(rows, ess, bounds, keep_objects):
    counts, limits = np.array(rows), {"ess": ess, "bounds": bounds, "keep_objects": keep_objects}
    weights = ef.solve_weights(counts, **limits)
    assert_within_limits(counts, weights, **limits)
    assert imbalance(counts, weights) <= least_imbalance(counts, **limits) * 1.01 + 1e-7


def long_tail():
    rng = np.random.default_rng(0)
    counts = (rng.integers(0, 2**16, (500, 16)) < 2 ** np.arange(16, 0, -1)) * 1
    return counts * rng.integers(1, 9, counts.shape)


def test_items_without_a_class_do_not_loosen_the_guard():
    counts = long_tail()
    weights = ef.solve_weights(np.vstack([counts, np.zeros((2000, 16), int)]))
    assert weights.tolist() == ef.solve_weights(counts).tolist() + [1] * 2000


def test_another_processor_finds_the_same_bits(tmp_path):
    """The variables make BLAS and NumPy run their code for the oldest processors."""
    np.save(tmp_path / "counts.npy", long_tail())
    features = " ".join(np.show_config("dicts")["SIMD Extensions"].get("found", ()))
    older = os.environ | {"OPENBLAS_CORETYPE": "Nehalem", "NPY_DISABLE_CPU_FEATURES": features}
    code = (
        "import evenfeed as ef, numpy as np; np.save('w', ef.solve_weights(np.load('counts.npy')))"
    )
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=older, check=True)
    weights = ef.solve_weights(long_tail())
    assert np.load(tmp_path / "w.npy").tobytes() == weights.tobytes()


def test_mild_imbalance_is_removed_and_equal_items_get_equal_weights():
    labels = by_sizes([60, 40])
    assert ef.solve_weights(labels) == pytest.approx(np.where(labels, 1.25, 1 / 1.2), abs=1e-4)


@pytest.mark.parametrize(
    ("labels", "options"),
    [
        ([None, None], {}),
        (["a", "a", None], {}),
        (list("aab"), {"ess": 1}),
        (list("aab"), {"bounds": (1, 5)}),
        (list("aab"), {"bounds": (0.5, 1)}),
    ],
)
def test_without_room_every_weight_is_one(labels, options):
    assert ef.solve_weights(labels, **options).tolist() == [1] * len(labels)


def test_on_taco_they_beat_repeat_factors_at_the_same_sample_size(shared):
    with pytest.warns(ef.EvenfeedWarning):
        labels = ef.Labels(ef.load_dataset(shared / "longtail/taco/annotations.json"))
    factors = ef.RepeatFactor(labels, power=1, instance_aware=True).factors
    ess = factors.mean() ** 2 / (factors**2).mean()
    weights = ef.solve_weights(labels, ess=ess)
    assert_within_limits(labels.counts, weights, ess)
    assert imbalance(labels.counts, weights) < 0.8 * imbalance(labels.counts, factors)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"ess": 0}, "ess must be above 0"),
        ({"ess": 70}, "ess must be a finite number from 0 to 1"),
        ({"bounds": 5}, "bounds must be a pair"),
        ({"bounds": (2, 5)}, "least of bounds"),
        ({"bounds": (0.1, 0.5)}, "greatest of bounds"),
        ({"keep_objects": "no"}, "True or False"),
    ],
)
def test_a_bad_argument_is_named(options, message):
    with refused_as_argument(message):
        ef.solve_weights(list("aab"), **options)
