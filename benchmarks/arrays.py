"""Labels from Arrow beside NumPy, and `sample_batch` under `jax.jit` beside one-hot sampling."""

from functools import partial

import numpy as np

import evenfeed as ef
from benchmarks.results import Ratio, divide, print_table
from benchmarks.samplers import long_tail, race

ROWS, CLASSES, CHUNK = 10_000_000, 1000, 1000
CLOUDS, POINTS, INSTANCES, EACH, CHANNELS = 8, 100_000, 64, 32, 16


def arrow_labels(longtail, cores, rounds):
    import datasets
    import pyarrow as pa

    codes = long_tail(ROWS, CLASSES)
    names = [f"class {number:04}" for number in range(CLASSES)]
    # Hugging Face writes its tables in chunks of this size.
    chunked = pa.chunked_array(np.split(codes, ROWS // CHUNK))
    features = datasets.Features(label=datasets.ClassLabel(names=names))
    dataset = datasets.Dataset(pa.table({"label": chunked}, features.arrow_schema), fingerprint="0")
    inputs = {
        "NumPy": codes,
        "Arrow integers": pa.array(codes),
        "Arrow integers in chunks": chunked,
        "Arrow integers with nulls": pa.array(codes, mask=codes == CLASSES - 1),
        "Arrow strings": pa.array(names).take(codes),
        "Hugging Face dataset": dataset,
        "Hugging Face column": dataset["label"],
    }
    for x in inputs.values():
        assert (ef.Labels(x).item_counts[: CLASSES - 1] == np.bincount(codes)[:-1]).all()
    jobs = {name: partial(ef.Labels, x) for name, x in inputs.items()}
    took = race(f"Labels of {ROWS:,} rows", jobs, rounds)
    plain = took.pop("NumPy")
    # Strings have to be hashed, which NumPy's integers do not, so their ratio only informs.
    return [
        Ratio(f"{name} / NumPy", divide(seconds, plain), at_most=None if "strings" in name else 2)
        for name, seconds in took.items()
    ]


def _ours(ids, fields, seed):
    return ef.points.sample_batch(ids, fields, EACH, max_instances=INSTANCES, seed=seed)[0]


def _gathered(fields, points):
    return fields[np.arange(len(fields))[:, None, None], points]


def by_cumulative_sum(ids, fields, seed):
    """A row of chances per instance, and a multinomial draw from each. Points may repeat."""
    import jax

    reach = jax.nn.one_hot(ids, INSTANCES, axis=1).cumsum(axis=-1)
    draws = jax.random.uniform(jax.random.key(seed), (len(ids), INSTANCES, EACH)) * reach[..., -1:]
    search = partial(jax.numpy.searchsorted, side="right")
    return _gathered(fields, jax.vmap(jax.vmap(search))(reach, draws))


def by_top_k(ids, fields, seed):
    """Each instance's points with the highest noise. The fastest one-hot way that we know."""
    import jax

    noise = 1 + jax.random.uniform(jax.random.key(seed), ids.shape)
    scores = jax.nn.one_hot(ids, INSTANCES, axis=1) * noise[:, None]
    return _gathered(fields, jax.lax.top_k(scores, EACH)[1])


def _scratch_megabytes(way, points):
    import jax

    ids = jax.ShapeDtypeStruct((CLOUDS, points), "int32")
    fields = jax.ShapeDtypeStruct((CLOUDS, points, CHANNELS), "float32")
    return jax.jit(way).lower(ids, fields, 0).compile().memory_analysis().temp_size_in_bytes / 1e6


def compiled_points(longtail, cores, rounds):
    import jax

    rng = np.random.default_rng(0)
    ids = jax.numpy.array([rng.permutation(long_tail(POINTS, INSTANCES)) for _ in range(CLOUDS)])
    fields = ids[..., None] * jax.numpy.ones(CHANNELS)
    ways = {"cumulative sum": by_cumulative_sum, "top k": by_top_k, "sample_batch": _ours}

    def job(step):
        return lambda: step(ids, fields, 0).block_until_ready()

    jobs = {name: job(jax.jit(way)) for name, way in ways.items()}
    for each in jobs.values():
        assert (each() == np.arange(INSTANCES)[:, None, None]).all()
    took = race(f"{CLOUDS} clouds of {POINTS:,} points in {INSTANCES} instances", jobs, rounds)
    ours = took.pop("sample_batch")
    memory = {name: _scratch_megabytes(way, POINTS) for name, way in ways.items()}
    print_table("Scratch memory", ("job", "MB"), [(n, f"{mb:,.1f}") for n, mb in memory.items()])
    growth = _scratch_megabytes(_ours, 4 * POINTS) / memory["sample_batch"] / 4
    return [
        *(
            Ratio(f"one-hot by {name} / sample_batch", divide(seconds, ours), at_least=5)
            for name, seconds in took.items()
        ),
        Ratio("sample_batch: memory per point, 400,000 / 100,000", [growth], at_most=1.1),
    ]
