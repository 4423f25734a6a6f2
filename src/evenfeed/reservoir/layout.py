"""The structure, row shapes and dtypes that all of a reservoir's batches share."""

import collections
import dataclasses
import json
import sys
from collections.abc import Mapping
from typing import Any

from evenfeed.core.checks import show
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks import trees
from evenfeed.frameworks.arrays import backend_of, find_backend

_REMEDY = "Every batch must be like the first; the reservoir is unchanged."


class Field:
    """One array of a batch."""

    def __init__(self, name: str, array: Any) -> None:
        self.name, self.backend = name, backend_of(name, array)
        if not len(array.shape):
            raise ArgumentError(
                f"{name} has no axes. Give each array a row per item, even for one item."
            )
        self.dtype_name = self.backend.dtype_name(array)
        if self.dtype_name == "object":
            raise ArgumentTypeError(
                f"{name} holds Python objects, which cannot be copied or saved as an array. "
                "Use numbers, or strings alone."
            )
        self.kind, self.dtype, self.row_shape = type(array), array.dtype, tuple(array.shape[1:])

    def collect(self, array: Any, arrays: list[Any], any_framework: bool) -> None:
        is_plain = type(array) is self.kind and not self.backend.is_traced(array)
        shape = array.shape if is_plain and array.dtype == self.dtype else ()
        if not len(shape) or shape[1:] != self.row_shape:
            self._compare(Field(self.name, array), any_framework)
        arrays.append(array)

    def _compare(self, new: "Field", any_framework: bool) -> None:
        framework = self.backend.name if any_framework else new.backend.name
        for what, found, wanted in (
            ("the framework", framework, self.backend.name),
            ("the dtype", new.dtype_name, self.dtype_name),
            ("rows of the shape", list(new.row_shape), list(self.row_shape)),
        ):
            if found != wanted:
                raise ArgumentError(
                    f"{self.name} has {what} {found}, but the reservoir's has {wanted}. {_REMEDY}"
                )


class Container:
    """A dict, list, tuple, named tuple or dataclass of a batch, or a None."""

    def __init__(self, name: str, node: Any, contents: dict[Any, Any]) -> None:
        self.name, self.kind, self.container_kind = name, type(node), _container_kind(node)
        self.names = {key: trees.branch_name(name, node, key) for key in contents}
        self.parts = {key: layout_of(self.names[key], contents[key]) for key in contents}

    def collect(self, node: Any, arrays: list[Any], any_framework: bool) -> None:
        """Append the arrays of `node` in this layout's order, or raise at the first difference."""
        if type(node) is not self.kind and _container_kind(node) != self.container_kind:
            raise ArgumentError(
                f"{self.name} is {_container_kind(node)}, but the reservoir's is "
                f"{self.container_kind}. {_REMEDY}"
            )
        contents = node if type(node) is dict else trees.branches(node) or {}
        if contents.keys() != self.parts.keys():
            missing = [name for key, name in self.names.items() if key not in contents]
            new = [trees.branch_name(self.name, node, k) for k in contents if k not in self.parts]
            faults = [f"{name} is missing" for name in missing] + [f"{n} is new" for n in new]
            raise ArgumentError(f"{', and '.join(faults[:5])}. {_REMEDY}")
        for key, part in self.parts.items():
            part.collect(contents[key], arrays, any_framework)


def layout_of(name: str, node: Any) -> Field | Container:
    contents = trees.branches(node)
    return Field(name, node) if contents is None else Container(name, node, contents)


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
