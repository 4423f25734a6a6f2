"""The functions of `ef.points` that have fixed shapes, and so work inside a compiled step."""

from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.arrays import find_backend, graph_ops_for
from evenfeed.frameworks.backend import Backend
from evenfeed.frameworks.trees import map_leaves, named_leaves
from evenfeed.points.fixed_draws import balanced_points, instance_points

# Twice this must fit an int32.
_MAX_POINTS = 2**30 - 1


def sample_batch(
    ids: Any, fields: Any, n: int, *, max_instances: int, seed: Any
) -> tuple[Any, Any]:
    """`n` random points of each instance, for each cloud or image of a batch by itself.

    It works under `jax.jit`, `vmap`, `tf.function` and `torch.compile(fullgraph=True)`, and draws
    the same points there and in every framework. An instance gives all its points before it repeats
    one. Instances are in the order of ascending id.

    Args:
        ids: [B, ...] integers, each point's instance. Negative ids are skipped. Equal ids in two
            rows are two instances.
        fields: An array, or nested dicts, lists, tuples, named tuples and dataclasses of them. The
            shape of each begins with `ids.shape`, or with [B, the points of a row].
        n: The points to draw from each instance.
        max_instances: The instances to keep of each row. Of more, a uniform choice is kept.
        seed: An int, an integer array or JAX key, which may be traced, or a tuple of them, such as
            (seed, step). Equal numbers give equal points.

    Returns:
        `fields`, with each array as [B, max_instances, n, ...]; and bool [B, max_instances], which
        is false for the places after a row's last instance. Those hold zeros. Gradients flow back
        to the fields.
    """
    n, slots = _count("n", n), _count("max_instances", max_instances)
    if n * slots > _MAX_POINTS:
        raise ArgumentError(f"n x max_instances is {n * slots:,}, and must be below 2^30.")
    ops, like = graph_ops_for({"ids": ids} | named_leaves(fields, "fields") | _seed_arrays(seed))
    rows = _rows_of(ops, "ids", ids, like)
    batch = ops.shape(rows)[0]
    points, is_valid = ops.run(instance_points, (n, slots), rows, _seed_words(ops, seed, rows))

    def gathered(name: str, given: Any) -> Any:
        if isinstance(given, np.ndarray) and ops.name == "jax":
            ops.refuse_overflow(name, given, "Turn on jax_enable_x64, or number its values from 0.")
        field = ops.asarray(given, rows) if isinstance(given, np.ndarray) else given
        field = _by_point(ops, name, field, ids)
        channels = ops.shape(field)[2:]
        if field.shape[1] == 0:
            return ops.zeros([batch, slots, n, *channels], field)
        taken = ops.take_points(field, ops.asarray(points, field))
        is_real = ops.reshape(ops.asarray(is_valid, field), [batch, slots, 1] + [1] * len(channels))
        return ops.where(
            is_real, ops.reshape(taken, [batch, slots, n, *channels]), ops.zeros([], field)
        )

    return map_leaves(gathered, fields, "fields"), is_valid


def balanced_batch(labels: Any, n: int, *, seed: Any, valid: Any = None) -> tuple[Any, Any]:
    """`n` random points of each cloud or image of a batch, in random order, with even classes.

    Each class that a row has gives floor or ceil of n / classes, and all its points before it
    repeats one. It works wherever `sample_batch` does.

    Args:
        labels: [B, ...] integers or bools, each point's class. Negative ones are skipped.
        n: The points to draw from each row.
        seed: As in `sample_batch`.
        valid: A bool or an integer per point. Points where it is false, or below 1, are skipped.

    Returns:
        Integers [B, n], indices into each row's flattened labels; and bool [B], which is false for
        a row in which no point has a class. Its indices are 0.
    """
    n, flags = _count("n", n), {} if valid is None else {"valid": valid}
    ops, like = graph_ops_for({"labels": labels} | flags | _seed_arrays(seed))
    rows = _rows_of(ops, "labels", labels, like)
    if valid is not None:
        valid = _by_point(ops, "valid", ops.asarray(valid, rows), labels)
        if len(valid.shape) != 2 or ops.kind(valid) not in "biu":
            raise ArgumentError(
                "valid must have one bool or integer per point. For weights, pass `weights > 0`."
            )
        valid = None if valid.shape[1] == 0 else valid
    return ops.run(balanced_points, (n,), rows, _seed_words(ops, seed, rows), valid)


def _count(name: str, value: Any) -> int:
    if find_backend(value):
        raise ArgumentTypeError(
            f"{name} decides the result's shape, so it must be a Python int, and not an array. "
            "Under jit, make it a static argument."
        )
    return checks.integer(name, value, 1, _MAX_POINTS)


def _rows_of(ops: Backend, name: str, ids: Any, like: Any) -> Any:
    """The ids as [B, N]. If N is 0, each row gains a point that is skipped."""
    own, _ = graph_ops_for({name: ids})
    if len(ids.shape) < 2:
        raise ArgumentError(
            f"{name} must have the shape [batch, points] or [batch, height, width], got "
            f"{list(ids.shape)}. For one cloud, pass {name}[None]."
        )
    if own.kind(ids) not in "biu":
        raise ArgumentTypeError(
            f"{name} must hold integers, but its dtype is {ids.dtype}. Keep ids as integers "
            "throughout: float32 merges those over 2^24."
        )
    if own is not ops and ops.name == "jax":
        # JAX would cut NumPy's ids to 32 bits, and so merge some.
        ids = np.where(ids < 0, -1, np.unique(ids, return_inverse=True)[1].reshape(ids.shape))
    ids = ids if own is ops else ops.asarray(ids, like)
    rows = ops.reshape(ids, _flat_shape(ops.shape(ids)))
    if rows.shape[1] == 0:
        return ops.zeros([ops.shape(rows)[0], 1], ops.as_integers(rows)) - 1
    if rows.shape[1] is not None and rows.shape[1] > _MAX_POINTS:
        raise ArgumentError(f"{name} has {rows.shape[1]:,} points a row, and must have under 2^30.")
    return rows


def _flat_shape(shape: list[Any]) -> list[Any]:
    points = 1
    for size in shape[1:]:
        points = points * size
    return [shape[0], points]


def _by_point(ops: Backend, name: str, field: Any, ids: Any) -> Any:
    """The field as [B, N, ...]. Inside a `tf.function`, a size may be None."""
    shape, wanted = list(field.shape), list(ids.shape)
    flat = [wanted[0], None] if None in wanted else _flat_shape(wanted)
    for leading in (wanted, flat):
        if len(shape) >= len(leading) and all(
            a is None or b is None or a == b for a, b in zip(shape, leading, strict=False)
        ):
            # The ids give the sizes, so that a misfit that shows only at run time fails there.
            sizes = _flat_shape(ops.shape(ids))
            return ops.reshape(field, sizes + ops.shape(field)[len(leading) :])
    alternative = f" or with {flat}" if len(wanted) > 2 else ""
    raise ArgumentError(
        f"{name} has the shape {shape}, which must begin with {wanted}{alternative}. Give a value "
        "for each point, with any channels last."
    )


def _seed_parts(seed: Any) -> list[Any]:
    return list(seed) if isinstance(seed, (tuple, list)) else [seed]


def _seed_arrays(seed: Any) -> dict[str, Any]:
    return {f"seed[{at}]": part for at, part in enumerate(_seed_parts(seed)) if find_backend(part)}


def _seed_words(ops: Backend, seed: Any, like: Any) -> Any:
    """The low and the high word of each number, so that its dtype makes no difference."""
    words = []
    for part in _seed_parts(seed):
        backend = find_backend(part)
        if backend is None or (backend.name == "numpy" and ops.name != "torch"):
            for each in [part] if backend is None else part.ravel().tolist():
                # `checks.seed` would make torch.compile treat the number as a constant.
                number = each if type(each) is int and 0 <= each < 2**63 else checks.seed(each)
                words += [ops.word(number % 2**32, like), ops.word(number // 2**32, like)]
            continue
        numbers = ops.reshape(ops.seed_numbers(ops.asarray(part, like)), [-1])
        if len(part.shape) > 1 or ops.kind(numbers) not in "iu":
            raise ArgumentTypeError(
                f"seed must be integers or a tuple of them, got an array of {part.dtype} with the "
                f"shape {list(part.shape)}."
            )
        low, high = ops.halves(numbers)
        for at in range(numbers.shape[0]):
            words += [low[at : at + 1], high[at : at + 1]]
    if not words:
        raise ArgumentError("seed must be an int, or a tuple such as (seed, step), got no number.")
    return ops.concat(words)
