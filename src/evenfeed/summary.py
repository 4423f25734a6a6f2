"""Scalars for a log, under nested names and conditions.

The sink, the scopes and the conditions are all local to the thread. While nothing is recorded, no
value is read, so no device is waited for.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.arrays import (
    is_building_graph,
    is_inferring_shapes,
    on_host,
    outside_torch_compile,
    without_jax_gradient,
)
from evenfeed.frameworks.trees import named_leaves

__all__ = ["mean", "record_if", "scalar", "scope", "writing_to"]

_T = TypeVar("_T")
_Write = Callable[[str, float, int | None], object]

_sink: ContextVar[_Write | None] = ContextVar("sink", default=None)
_scopes: ContextVar[tuple[str, ...]] = ContextVar("scopes", default=())
_conditions: ContextVar[tuple[Any, ...]] = ContextVar("conditions", default=())


@contextmanager
def writing_to(sink: Any) -> Iterator[None]:
    """Send the block's summaries to `sink`, in place of any outer one.

    A sink has `add_scalar`, as TensorBoard's SummaryWriter does, or is a function of (name, value,
    step). None records nothing, which suits all ranks but the first.
    """
    write = getattr(sink, "add_scalar", sink)
    if not (sink is None or callable(write)):
        raise ArgumentTypeError(
            "sink must have an add_scalar method, or be a function of (name, value, step), "
            f"got {checks.show(sink)}."
        )
    with _setting(_sink, write):
        yield


@contextmanager
def scope(name: str) -> Iterator[None]:
    """Put `name` and a slash before the names of the block's summaries."""
    with _setting(_scopes, (*_scopes.get(), _checked_name(name))):
        yield


@contextmanager
def record_if(condition: Any) -> Iterator[None]:
    """Record the block's summaries only if `condition`, and every outer one, is true.

    It is a bool, an array of one, or a function that gives either. It is read for each summary,
    and only if there is a sink and the outer conditions are true.
    """
    with _setting(_conditions, (*_conditions.get(), condition)):
        yield


@outside_torch_compile
def scalar(name: str, value: Any, step: Any = None) -> None:
    """Write one number.

    Args:
        name: Its name within the scopes.
        value: A number or an array of one; or a function that gives it, run only when recording.
        step: An integer, or an array of one. The sink gets an int, or None.
    """
    if write := _recorder(name):
        write(float(_single(f"The value of {name!r}", value)), step)


@outside_torch_compile
def mean(name: str, value: Any, step: Any = None) -> None:
    """Write the mean of all of an array's numbers, in float64. An empty array writes nothing.

    `value` may also be nested arrays, whose numbers are pooled. Otherwise it is like `scalar`.
    """
    if write := _recorder(name):
        tree, what = value() if callable(value) else value, f"The value of {name!r}"
        leaves = {what: None} if tree is None else named_leaves(tree, what)
        arrays = [_numbers(*leaf) for leaf in leaves.items()]
        if count := sum(array.size for array in arrays):
            with np.errstate(all="ignore"):  # A value that has diverged is logged as it is.
                total = sum(float(array.sum(dtype=np.float64)) for array in arrays)
            write(total / count, step)


@contextmanager
def _setting(variable: ContextVar[_T], value: _T) -> Iterator[None]:
    token = variable.set(value)
    try:
        yield
    finally:
        variable.reset(token)


def _recorder(name: str) -> Callable[[float, Any], None] | None:
    """A function of the value and the step, or None while nothing is recorded."""
    path, sink = (*_scopes.get(), _checked_name(name)), _sink.get()
    if is_inferring_shapes():
        return None
    # Even if nothing is recorded now, since a compiled step would never ask again.
    if is_building_graph():
        raise ArgumentError(
            f"The summary {'/'.join(path)!r} is traced by jax.jit, tf.function or the like, so it "
            "would run once and not at each step. Return its value from the compiled function, "
            "and call ef.summary outside."
        )
    if sink is None or not all(_single("condition", each) for each in _conditions.get()):
        return None

    def write(value: float, step: Any) -> None:
        whole = None if step is None else checks.integer("step", _single("step", step), -(2**63))
        sink("/".join(path), value, whole)

    return write


def _checked_name(name: object) -> str:
    text = checks.instance("name", name, str, "text, such as 'loss'").strip("/")
    if not text:
        raise ArgumentError(f"name must be text, such as 'loss', got {checks.show(name)}.")
    return text


def _single(name: str, value: Any) -> Any:
    array = _numbers(name, value() if callable(value) else value)
    if array.size != 1:
        raise ArgumentError(
            f"{name} must be one number, got an array of shape {list(array.shape)}. "
            "Reduce it first; ef.summary.mean takes a value of any shape."
        )
    return array.item()


def _numbers(name: str, value: Any) -> NDArray[Any]:
    array = on_host(name, without_jax_gradient(value))
    if not np.can_cast(array.dtype, np.float64, "same_kind"):
        raise ArgumentTypeError(f"{name} must hold real numbers, got {checks.show(value)}.")
    return array
