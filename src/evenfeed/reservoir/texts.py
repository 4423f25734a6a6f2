"""Fields of text, which a reservoir stores at any length and gives back in the form they had."""

from typing import Any

import numpy as np

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks import trees

_ANY_LENGTH = np.dtypes.StringDType()


class Texts:
    """The fields of a batch that are lists or tuples of strings, or NumPy arrays of them.

    An array of `StringDType` needs none of this.
    """

    def __init__(self, batch: Any) -> None:
        self._forms: dict[str, type] = {}
        trees.map_leaves(self._note, batch, "batch", lambda _, node: _is_text(node))

    def as_arrays(self, batch: Any) -> Any:
        if not self._forms:
            return batch
        return trees.map_leaves(self._as_array, batch, "batch", lambda name, _: name in self._forms)

    def as_given(self, leaves: dict[str, Any]) -> dict[str, Any]:
        for name, form in self._forms.items():
            rows, shape = leaves[name].tolist(), leaves[name].shape
            is_array = form is np.ndarray or not rows
            leaves[name] = np.array(rows, str).reshape(shape) if is_array else form(rows)
        return leaves

    def _note(self, name: str, leaf: Any) -> None:
        if _is_text(leaf):
            self._forms[name] = next(f for f in (list, tuple, np.ndarray) if isinstance(leaf, f))

    def _as_array(self, name: str, leaf: Any) -> Any:
        is_empty = isinstance(leaf, list | tuple) and not leaf
        is_text = name in self._forms and (is_empty or _is_text(leaf))
        try:
            return np.array(leaf, _ANY_LENGTH) if is_text else leaf
        except UnicodeError as error:
            raise ArgumentError(
                f"{name} has text that is not Unicode ({error}). Decode it with errors='replace'."
            ) from error


def _is_text(node: Any) -> bool:
    if isinstance(node, np.ndarray):
        kind = node.dtype.kind
        return kind == "U" or (kind == "O" and _is_text(node.ravel().tolist()))
    is_plain = type(node) in (list, tuple)
    return is_plain and bool(node) and all(isinstance(each, str) for each in node)
