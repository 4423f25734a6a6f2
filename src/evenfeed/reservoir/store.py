"""Preallocated rows for each array of a nested batch, and the checks that later batches fit."""

import collections
import dataclasses
import json
import sys
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from evenfeed.core.checks import show
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks import trees
from evenfeed.frameworks.arrays import backend_of, find_backend, in_backend
from evenfeed.frameworks.backend import Backend, Index

_REMEDY = "Every batch must be like the first; the reservoir is unchanged."
_ANY_LENGTH = np.dtypes.StringDType()


class Store:
    """Room for `capacity` items like those of `batch`, on its devices.

    Attributes:
        structure: The batch's containers, with each array replaced by its name.
    """

    def __init__(self, batch: Any, capacity: int) -> None:
        fields: dict[str, _Field] = {}

        def named(name: str, leaf: Any) -> str:
            fields[name] = _Field(name, leaf, capacity)
            return name

        self.structure = trees.map_leaves(named, batch, "batch", lambda _, node: _is_text(node))
        if not fields:
            raise ArgumentError("batch holds no array. Give arrays with a row per item.")
        self._layout, self._fields = _layout("batch", self.structure, fields), [*fields.values()]

    def arrays_of(self, batch: Any, any_framework: bool = False) -> list[Any]:
        """A batch's arrays in the order of the fields. Raises unless the batch fits."""
        arrays: list[Any] = []
        self._layout.collect(batch, arrays, any_framework)
        count = arrays[0].shape[0]
        for field, array in zip(self._fields, arrays, strict=True):
            if array.shape[0] != count:
                raise ArgumentError(
                    f"{field.name} has {array.shape[0]} rows, but {self._fields[0].name} has "
                    f"{count}. Give each array a row per item."
                )
        return arrays

    def write(self, slots: Index, arrays: list[Any], rows: Index) -> None:
        """Copy these rows to these slots, which are distinct."""
        for at, field in enumerate(self._fields):
            field.rows = field.backend.put(field.rows, slots, arrays[at], rows)

    def read(self, slots: Index) -> Any:
        """A batch of copies."""
        leaves = self.leaves(slots)
        return trees.map_leaves(lambda _, name: leaves[name], self.structure, "")

    def leaves(self, slots: Index) -> dict[str, Any]:
        """Copies of these rows of each field, by its name."""
        return {field.name: field.read(slots) for field in self._fields}

    def fill(self, batch: Any) -> Self:
        """Copy a whole batch, which may be of other frameworks, to the first slots."""
        arrays = self.arrays_of(batch, any_framework=True)
        if count := arrays[0].shape[0]:
            pairs = zip(self._fields, arrays, strict=True)
            moved = [in_backend(f.name, array, f.backend, f.dtype_name) for f, array in pairs]
            self.write(np.arange(count), moved, np.arange(count))
        return self


class _Field:
    """One array of a batch, and the `rows` that the reservoir holds of it.

    Text in a list, a tuple or an array is held at any length, and given back in the form it had.
    """

    def __init__(self, name: str, leaf: Any, capacity: int) -> None:
        self.name, self._text_form = name, type(leaf) if _is_text(leaf) else None
        array = self._as_array(leaf) if self._text_form else leaf
        self.backend, self.dtype_name, self._row_shape = _described(name, array)
        self._kind, self._dtype = type(array), array.dtype
        self._holds_text = self._kind is np.ndarray and array.dtype.kind == "T"
        self.rows = self.backend.new_store(array, capacity)

    def collect(self, leaf: Any, arrays: list[Any], any_framework: bool) -> None:
        array = self._as_array(leaf) if self._holds_text else leaf
        is_plain = type(array) is self._kind and not self.backend.is_traced(array)
        shape = array.shape if is_plain and array.dtype == self._dtype else ()
        if not len(shape) or shape[1:] != self._row_shape:
            self._compare(array, any_framework)
        arrays.append(array)

    def read(self, slots: Index) -> Any:
        rows, form = self.backend.gather(self.rows, slots), self._text_form
        if form in (list, tuple) and len(rows):
            return form(rows.tolist())
        return np.array(rows.tolist(), str).reshape(rows.shape) if form else rows

    def _as_array(self, leaf: Any) -> Any:
        is_empty = isinstance(leaf, list | tuple) and not leaf
        try:
            return np.array(leaf, _ANY_LENGTH) if is_empty or _is_text(leaf) else leaf
        except UnicodeError as error:
            raise ArgumentError(
                f"{self.name} has text that is not Unicode ({error}). Decode it with "
                "errors='replace'."
            ) from error

    def _compare(self, array: Any, any_framework: bool) -> None:
        backend, dtype_name, row_shape = _described(self.name, array)
        for what, found, wanted in (
            ("the framework", (self.backend if any_framework else backend).name, self.backend.name),
            ("the dtype", dtype_name, self.dtype_name),
            ("rows of the shape", list(row_shape), list(self._row_shape)),
        ):
            if found != wanted:
                raise ArgumentError(
                    f"{self.name} has {what} {found}, but the reservoir's has {wanted}. {_REMEDY}"
                )


def _described(name: str, array: Any) -> tuple[Backend, str, tuple[int, ...]]:
    """Its backend, the name of its dtype, and the shape of a row."""
    backend = backend_of(name, array)
    if not len(array.shape):
        raise ArgumentError(
            f"{name} has no axes. Give each array a row per item, even for one item."
        )
    if (dtype_name := backend.dtype_name(array)) == "object":
        raise ArgumentTypeError(
            f"{name} holds Python objects, which cannot be copied or saved as an array. "
            "Use numbers, or strings alone."
        )
    return backend, dtype_name, tuple(array.shape[1:])


def _is_text(node: Any) -> bool:
    if isinstance(node, np.ndarray):
        kind = node.dtype.kind
        return kind == "U" or (kind == "O" and _is_text(node.ravel().tolist()))
    is_plain = type(node) in (list, tuple)
    return is_plain and bool(node) and all(isinstance(each, str) for each in node)


class _Container:
    """A dict, list, tuple, named tuple or dataclass of a batch, or a None."""

    def __init__(self, name: str, node: Any, fields: dict[str, _Field]) -> None:
        self.name, self.kind, self.container_kind = name, type(node), _container_kind(node)
        self.parts = {
            key: _layout(trees.branch_name(name, node, key), branch, fields)
            for key, branch in (trees.branches(node) or {}).items()
        }

    def collect(self, node: Any, arrays: list[Any], any_framework: bool) -> None:
        """Append the arrays of `node` in this layout's order, or raise at the first difference."""
        if type(node) is not self.kind and _container_kind(node) != self.container_kind:
            raise ArgumentError(
                f"{self.name} is {_container_kind(node)}, but the reservoir's is "
                f"{self.container_kind}. {_REMEDY}"
            )
        contents = node if type(node) is dict else trees.branches(node) or {}
        if contents.keys() != self.parts.keys():
            missing = [part.name for key, part in self.parts.items() if key not in contents]
            new = [trees.branch_name(self.name, node, k) for k in contents if k not in self.parts]
            faults = [f"{name} is missing" for name in missing] + [f"{n} is new" for n in new]
            raise ArgumentError(f"{', and '.join(faults[:5])}. {_REMEDY}")
        for key, part in self.parts.items():
            part.collect(contents[key], arrays, any_framework)


def _layout(name: str, structure: Any, fields: dict[str, _Field]) -> _Field | _Container:
    return fields[name] if isinstance(structure, str) else _Container(name, structure, fields)


def _container_kind(node: Any) -> str:
    if trees.branches(node) is None:
        return "an array" if find_backend(node) else show(node)
    if trees.has_named_fields(node):
        return "a named tuple" if isinstance(node, tuple) else "a dataclass"
    if isinstance(node, list | tuple):
        return "a list" if isinstance(node, list) else "a tuple"
    return "None" if node is None else "a dict"


def to_json(structure: Any) -> Any:
    """Describe nested containers as JSON values. Their leaves are the fields' names."""
    contents = trees.branches(structure)
    if contents is None or structure is None:
        return structure
    described = {
        "kind": _container_kind(structure).removeprefix("a "),
        "keys": list(map(_json_key, contents)),
        "values": list(map(to_json, contents.values())),
    }
    if trees.has_named_fields(structure):
        described["class"] = [type(structure).__module__, type(structure).__qualname__]
    return described


def _json_key(key: Any) -> Any:
    plain = key.item() if hasattr(key, "item") else key
    if not isinstance(plain, str | int):
        raise ArgumentTypeError(
            f"The batches have the key {show(key)}, which a state cannot hold. "
            "Use text or integers as keys."
        )
    return json.loads(json.dumps(plain))  # This turns an enum member into its value.


def from_json(described: Any, arrays: Mapping[str, Any]) -> Any:
    """Rebuild the containers that `to_json` described, with `arrays` as their leaves."""
    if described is None or isinstance(described, str):
        return None if described is None else arrays[described]
    values = [from_json(value, arrays) for value in described["values"]]
    contents, kind = dict(zip(described["keys"], values, strict=True)), described["kind"]
    if kind in ("named tuple", "dataclass"):
        return trees.build(_class_for(kind, list(contents), *described["class"]), contents)
    return {"dict": contents, "list": values, "tuple": tuple(values)}[kind]


def _class_for(kind: str, fields: list[str], module: str, name: str) -> type[Any]:
    """The class itself if the program has it, else a stand-in. A state never causes an import."""
    found: Any = sys.modules.get(module)
    for part in name.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    make: Any
    if kind == "named tuple":
        make, its_fields = collections.namedtuple, list(getattr(found, "_fields", ()))
    else:
        declared = dataclasses.fields(found) if dataclasses.is_dataclass(found) else ()
        make, its_fields = dataclasses.make_dataclass, [field.name for field in declared]
    if isinstance(found, type) and its_fields and its_fields == fields:
        return found
    stand_in = make(part, fields)
    stand_in.__module__, stand_in.__qualname__ = module, name
    return stand_in
