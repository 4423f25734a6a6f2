"""Minimising within bounds, with the same result on every processor.

SciPy's L-BFGS-B goes through BLAS, which adds in another order on another processor, and its
results then differ from the fifth digit on. Here there is only elementwise arithmetic, which IEEE
754 fixes, and NumPy's own sum, whose order is fixed too.
"""

from collections import deque
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import NDArray

Vector = NDArray[np.float64]

_MAX_STEPS, _MAX_HALVINGS, _MEMORY = 1000, 60, 5


def dot(first: Vector, second: Vector) -> float:
    return float((first * second).sum())


def minimise(
    gradient_at: Callable[[Vector], Vector], x: Vector, low: Vector, high: Vector, tolerance: float
) -> Vector:
    """Projected L-BFGS from `x`, until the gradient within the bounds is shorter than `tolerance`.

    It needs no values of the function, whose logarithms would differ between processors.
    """
    gradient = gradient_at(x)
    history: deque[tuple[Vector, Vector, float]] = deque(maxlen=_MEMORY)
    for _ in range(_MAX_STEPS):
        is_free = np.where(gradient > 0, x > low, x < high)
        slope = gradient * is_free
        if dot(slope, slope) <= tolerance * tolerance:
            break
        direction = _newton_step(slope, history) * is_free
        for _ in range(_MAX_HALVINGS):
            moved = np.clip(x - direction, low, high)
            step, new_gradient = moved - x, gradient_at(moved)
            before, after = dot(gradient, step), dot(new_gradient, step)
            # The mean of the slopes at the step's two ends estimates what it gained.
            if before < 0 and after <= -0.8 * before:
                break
            direction /= 2
        else:
            break
        if after > before:
            history.append((step, (new_gradient - gradient) * (step != 0), after - before))
        x, gradient = moved, new_gradient
    return x


def _newton_step(slope: Vector, history: Sequence[tuple[Vector, Vector, float]]) -> Vector:
    """L-BFGS's two loops, over the latest (step, change of gradient, their dot product)."""
    direction, factors = slope.copy(), []
    for step, change, product in reversed(history):
        factors.append(dot(step, direction) / product)
        direction -= factors[-1] * change
    if history:
        _, change, product = history[-1]
        direction *= product / dot(change, change)
    for step, change, product in history:
        direction += (factors.pop() - dot(change, direction) / product) * step
    return direction
