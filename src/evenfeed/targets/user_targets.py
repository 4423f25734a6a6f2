"""The targets that a user's function makes of each finished row."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, add_note
from evenfeed.data.objects import read_only
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.pipeline.outputs import RAGGED, Buffers, Fields, Target
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.plan import Plan

RowFunction = Callable[[dict[str, Any]], Mapping[str, Any]]

_FORMS = "the forms of the targets"
_LOADERS_OWN = ("index", "valid")


@dataclass(frozen=True)
class UserTargets(Target):
    """It is the last target.

    Each output goes straight into a buffer of the batch, which the first row to have that name,
    shape and dtype takes. The rows are compared afterwards, so that the threads' timing does not
    decide which image an error names.
    """

    function: RowFunction
    _first: dict[str, str] = field(default_factory=dict, compare=False)
    """The form of the first row that was presented, and that row's image."""

    def fields(self, canvas: Pair | None) -> Fields:
        return {_FORMS: RAGGED}

    def write_row(self, plan: Plan, row: int, buffers: Buffers) -> None:
        at, image = plan.rows.start + row, plan.sources[plan.layers_of[row][0]].name
        own = [name for name in buffers if name != _FORMS]
        try:
            values = {name: read_only(buffers[name][at, ...])[()] for name in own}
            outputs = _checked(self.function(values), own)
        except Exception as error:
            add_note(error, f"In Detection's targets, on {image}.")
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
                    f"Detection's targets gave {first['form']} for {first['image']}, but {form} "
                    f"for {image}. Give every row the same keys, shapes and dtypes: pad them."
                )
        batch.update(rows[0][1])


def _checked(outputs: object, taken: list[str]) -> dict[str, Any]:
    if not isinstance(outputs, Mapping):
        raise ArgumentTypeError(
            f"targets must return a dict of arrays, got {checks.show(outputs)}."
        )
    arrays = {name: to_numpy(value) for name, value in outputs.items()}
    for name, array in arrays.items():
        if name in taken or name in _LOADERS_OWN:
            raise ArgumentError(
                f"targets returns {name!r}, which the batch has already. Rename it."
            )
        if array.dtype.kind in "OSTU":
            raise ArgumentTypeError(
                f"targets must return numbers, got {checks.show(outputs[name])} as {name!r}."
            )
    return arrays


def _form(arrays: dict[str, Any]) -> str:
    parts = (f"{name!r}: {array.dtype} {list(array.shape[1:])}" for name, array in arrays.items())
    return f"{{{', '.join(sorted(parts))}}}"
