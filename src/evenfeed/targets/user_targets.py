"""The targets that a user's function makes of each finished row."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, add_note
from evenfeed.data.objects import read_only
from evenfeed.data.sources import Sources
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.frameworks.delivery import is_text
from evenfeed.images.decoding import Size
from evenfeed.plan.plan import Plan
from evenfeed.targets.base import RAGGED, Buffers, Fields, Target

RowFunction = Callable[[dict[str, Any]], Mapping[str, Any]]

_FORMS = "the forms of the targets"


@dataclass(frozen=True)
class UserTargets(Target):
    """It is the last target.

    Each output goes straight into a buffer of the batch, which the first row to have that name,
    shape and dtype takes. The rows are compared afterwards, so that the threads' timing does not
    decide which image an error names.
    """

    function: RowFunction
    recipe: str
    """The name of the recipe's class."""
    others: Sequence[Target]
    _first: dict[str, str] = field(default_factory=dict, compare=False)
    """The form of the first row that was presented, and that row's image."""

    @cached_property
    def _shared(self) -> dict[str, Any]:
        return {name: value for target in self.others for name, value in target.shared().items()}

    def fields(self, canvas: Size | None) -> Fields:
        return {_FORMS: RAGGED}

    def write_row(self, plan: Plan, row: int, sources: Sources, buffers: Buffers) -> None:
        at, image = plan.rows.start + row, sources[plan.own_images()[row]].name
        batch = {name: array for name, array in buffers.items() if name != _FORMS}
        for target in self.others:
            # A joined field still has an entry for each row, which is what the function needs.
            if not target.joined:
                target.present(batch)
        given = _row_of(batch, at) | _row_of(self._shared, ...)
        taken = ["index", "valid", *given, *(name for t in self.others for name in t.joined)]
        try:
            outputs = _checked(self.function(given), taken)
        except Exception as error:
            add_note(error, f"In {self.recipe}'s targets, on {image}.")
            raise
        arrays = {}
        for name, value in outputs.items():
            key, shape = (name, value.shape, value.dtype), (len(buffers.labels), *value.shape)
            if key not in buffers.extras:
                array = buffers.empty(f"target {name}", shape, value.dtype)
                buffers.extras.setdefault(key, array)
            arrays[name] = buffers.extras[key]
            arrays[name][at] = value
        buffers[_FORMS][at] = image, arrays

    def present(self, batch: dict[str, Any]) -> None:
        rows, first = batch.pop(_FORMS), self._first
        for image, arrays in rows:
            form = _form(arrays)
            first.setdefault("image", image)
            if form != first.setdefault("form", form):
                raise ArgumentError(
                    f"{self.recipe}'s targets gave {first['form']} for {first['image']}, but "
                    f"{form} for {image}. Give every row the same keys, shapes and dtypes: pad "
                    "them."
                )
        batch.update(rows[0][1])


def _row_of(batch: Any, at: Any) -> Any:
    """Read-only views of that part of each array, in the same nest of dicts."""
    if isinstance(batch, dict):
        return {name: _row_of(branch, at) for name, branch in batch.items()}
    if isinstance(batch, list):
        return _row_of(batch[at], ...)
    row = batch[at]
    return read_only(row) if isinstance(row, np.ndarray) else row


def _checked(outputs: object, taken: list[str]) -> dict[str, Any]:
    if not isinstance(outputs, Mapping):
        raise ArgumentTypeError(
            f"targets must return a dict of arrays, got {checks.show(outputs)}."
        )
    arrays = {name: to_numpy(value) for name, value in outputs.items()}
    for name, array in arrays.items():
        if name in taken:
            raise ArgumentError(
                f"targets returns {name!r}, which the batch has already. Rename it."
            )
        if is_text(array):
            raise ArgumentTypeError(
                f"targets must return numbers, got {checks.show(outputs[name])} as {name!r}."
            )
    return arrays


def _form(arrays: dict[str, Any]) -> str:
    parts = (f"{name!r}: {array.dtype} {list(array.shape[1:])}" for name, array in arrays.items())
    return f"{{{', '.join(sorted(parts))}}}"
