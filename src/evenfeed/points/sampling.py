"""The functions of `ef.points`."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, keys
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.arrays import as_array_like, backend_of, on_host, outside_torch_compile
from evenfeed.frameworks.trees import map_leaves
from evenfeed.points.grouping import Grouping, Int64, shuffled

Seed = int | tuple[int, ...]

# Counts of points must fit an int32, with room to spare.
_MAX_POINTS = 2**30


@outside_torch_compile
def relabel(ids: Any) -> Any:
    """Ids of 0 or more become their rank 0..n-1 among the distinct ids, and negative ones -1.

    The result is int64, of the same shape and kind of array, on the same device.
    """
    values = _checked_ids("ids", ids)
    ranks = Grouping.of(values.ravel(), None, False).numbers()
    return as_array_like(ids, ranks.reshape(values.shape))


@outside_torch_compile
def per_instance(ids: Any, n: int, *, seed: Seed, include_ignored: bool = False) -> Any:
    """`n` random points of each instance, as int64 [n, instances] indices into the flattened ids.

    Columns are in the order of ascending id. An instance gives all its points before it repeats
    one. The result is of the same kind of array as `ids`, on the same device.

    Args:
        ids: Each point's instance, as integers of any shape and size. Negative ids are skipped.
        n: The points to draw from each instance.
        seed: An int, or a tuple such as (seed, step). Equal seeds give equal points.
        include_ignored: Give the points with negative ids, if there are any, a first column.

    Example:
        >>> ids = np.array([0, 0, 0, 0, 1, 1, -1])
        >>> ids[ef.points.per_instance(ids, 2, seed=0)].tolist()
        [[0, 1], [0, 1]]
    """
    keep_ignored = checks.flag("include_ignored", include_ignored)
    return as_array_like(ids, _per_instance(_checked_ids("ids", ids), n, seed, keep_ignored)[1])


@outside_torch_compile
def sample_instances(ids: Any, fields: Any, n: int, *, seed: Seed) -> tuple[Any, Any]:
    """The dense ids and the fields at `per_instance(ids, n, seed=seed).ravel()`.

    Args:
        ids: As in `per_instance`.
        fields: An array, or nested dicts, lists, tuples, named tuples and dataclasses of them. The
            shape of each begins with `ids.shape` or with `ids.size`.
        n: The points to draw from each instance.
        seed: As in `per_instance`.

    Returns:
        int64 [n * instances], the points' ids as `relabel` gives them; and `fields`, with each
        array as [n * instances, ...] on its own device. Gradients flow back to the fields.
    """
    values = _checked_ids("ids", ids)
    instances, table = _per_instance(values, n, seed, False)
    points = table.ravel()
    # A field is indexed in its own shape, because flattening a permuted one would copy it.
    coordinates = tuple(map(np.ascontiguousarray, np.unravel_index(points, values.shape)))

    def gathered(name: str, field: Any) -> Any:
        backend, shape = backend_of(name, field, may_be_traced=True), tuple(field.shape)
        if shape[: values.ndim] == values.shape:
            return backend.gather(field, *coordinates)
        if shape[:1] == (values.size,):
            return backend.gather(field, points)
        flat = f" or with their size, {values.size}" if values.ndim > 1 else ""
        raise ArgumentError(
            f"{name} has the shape {list(shape)}, which must begin with the shape of ids, "
            f"{list(values.shape)}{flat}. Give a value for each point, with any channels last."
        )

    return as_array_like(ids, instances), map_leaves(gathered, fields, "fields")


@outside_torch_compile
def balanced(labels: Any, n: int, *, seed: Seed, valid: Any = None) -> Any:
    """`n` random points, as int64 [n] indices into the flattened labels, in random order.

    Each class that is present gives floor or ceil of n / classes, and all its points before it
    repeats one. If no point has a class, the result is empty. It is of the same kind of array as
    `labels`, on the same device.

    Args:
        labels: Each point's class, as integers or bools of any shape. Negative ones are skipped.
        n: The points to draw in all.
        seed: An int, or a tuple such as (seed, step). Equal seeds give equal points.
        valid: A flag per point. Points where it is false are skipped.

    Example:
        >>> labels = np.repeat([0, 1], [990, 10])
        >>> np.bincount(labels[ef.points.balanced(labels, 16, seed=0)]).tolist()
        [8, 8]
    """
    values, key = _checked_ids("labels", labels), _key(seed)
    n = checks.integer("n", n, 0, _MAX_POINTS)
    flags = None if valid is None else _checked_flags(valid, values.shape)
    grouping = Grouping.of(values.ravel(), flags, False)
    order = shuffled(np.arange(grouping.group_count), keys.derive(key, 1))
    classes = shuffled(np.resize(order, n if len(order) else 0), keys.derive(key, 2))
    return as_array_like(labels, grouping.draw(classes, key))


def _per_instance(ids: NDArray[Any], n: int, seed: Seed, keep_ignored: bool) -> tuple[Int64, Int64]:
    """The instance of each point drawn, flat, and those points as [n, instances]."""
    n, key = checks.integer("n", n, 0, _MAX_POINTS), _key(seed)
    grouping = Grouping.of(ids.ravel(), None, keep_ignored)
    if n * grouping.group_count > _MAX_POINTS:
        raise ArgumentError(
            f"n={n:,} points from each of {grouping.group_count:,} instances is over the limit "
            "of 2^30. Lower n, and check that ids holds instance ids."
        )
    instances = np.tile(np.arange(grouping.group_count), n)
    return instances, grouping.draw(instances, key).reshape(n, grouping.group_count)


def _key(seed: object) -> int:
    parts = list(seed) if isinstance(seed, tuple | list) else [seed]
    if not parts:
        raise ArgumentError("seed must be an int, or a tuple such as (seed, step), got no number.")
    # A step counter is often an array without axes.
    first, *rest = (checks.seed(on_host("seed", part)[()]) for part in parts)
    return keys.derive(first, keys.Purpose.POINTS, *rest)


def _checked_ids(name: str, ids: Any) -> NDArray[Any]:
    values = on_host(name, ids)
    if values.ndim == 0:
        raise ArgumentTypeError(
            f"{name} must be an array with an integer per point, got {checks.show(ids)}."
        )
    if values.size > _MAX_POINTS:
        raise ArgumentError(f"{name} has {values.size:,} points, over the limit of 2^30.")
    if values.dtype.kind not in "biu" and values.size:
        raise ArgumentTypeError(
            f"{name} must hold integers, but its dtype is {getattr(ids, 'dtype', values.dtype)}. "
            "Convert it to int64. Keep ids as integers throughout: float32 merges those over 2^24."
        )
    return values if values.size else np.empty(values.shape, np.int64)


def _checked_flags(valid: Any, shape: tuple[int, ...]) -> NDArray[np.bool_]:
    flags = on_host("valid", valid)
    if flags.shape not in (shape, (math.prod(shape),)):
        raise ArgumentError(
            f"valid has the shape {list(flags.shape)}, but labels has {list(shape)}. "
            "Give one flag per point."
        )
    if flags.dtype != bool and not ((flags == 0) | (flags == 1)).all():
        raise ArgumentError(
            "valid must hold bools, or only 0 and 1. For weights, pass `weights > 0`."
        )
    return flags.ravel().astype(bool, copy=False)
