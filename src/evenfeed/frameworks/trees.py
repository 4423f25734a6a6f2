"""Nested dicts, lists, tuples, named tuples and dataclasses, with arrays as their leaves.

The frameworks' own tree libraries take a dataclass only once it is registered with them.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

from evenfeed.core.checks import MAX_NESTING, set_frozen_fields
from evenfeed.core.errors import ArgumentError


def branches(node: Any) -> dict[Any, Any] | None:
    """A container's contents by key, position or field name; None for a leaf.

    None itself is an empty container, so that a field may be left unset.
    """
    if isinstance(node, Mapping):
        return dict(node.items())
    if isinstance(node, list | tuple):
        return dict(zip(getattr(node, "_fields", range(len(node))), node, strict=True))
    if dataclasses.is_dataclass(type(node)):
        return {field.name: getattr(node, field.name) for field in dataclasses.fields(node)}
    return {} if node is None else None


def has_named_fields(node: Any) -> bool:
    if isinstance(node, Mapping):
        return False
    return hasattr(node, "_fields") or dataclasses.is_dataclass(type(node))


def branch_name(name: str, node: Any, key: Any) -> str:
    """How the user would write that branch of `node`, which is called `name`."""
    return f"{name}.{key}" if has_named_fields(node) else f"{name}[{key!r}]"


def build(kind: type[Any], contents: dict[Any, Any]) -> Any:
    """A named tuple or dataclass. Its constructor, which may convert the fields, is not run."""
    if issubclass(kind, tuple):
        return tuple.__new__(kind, contents.values())
    node = object.__new__(kind)
    set_frozen_fields(node, **contents)
    return node


def map_leaves(
    function: Callable[[str, Any], Any],
    node: Any,
    name: str,
    is_leaf: Callable[[str, Any], bool] | None = None,
    depth: int = 0,
) -> Any:
    """Replace each leaf by function(name, leaf). Names look like "batch['obs'].rgb"."""
    contents = None if is_leaf and is_leaf(name, node) else branches(node)
    if contents is None:
        return function(name, node)
    if depth > MAX_NESTING:
        raise ArgumentError(f"{name[:60]}... is nested over {MAX_NESTING} levels, or holds itself.")
    for key, branch in contents.items():
        own_name = branch_name(name, node, key)
        contents[key] = map_leaves(function, branch, own_name, is_leaf, depth + 1)
    if node is None:
        return None
    if has_named_fields(node):
        return build(type(node), contents)
    if not isinstance(node, Mapping):
        return (list if isinstance(node, list) else tuple)(contents.values())
    if not isinstance(node, dict) or type(node) is dict:
        return contents
    # Copying keeps what a subclass of dict holds beside its items, such as a default factory.
    duplicate = copy.copy(node)
    for key, branch in contents.items():
        duplicate[key] = branch
    return duplicate


def map_arrays(function: Callable[[Any], Any], tree: Any) -> Any:
    """Like `map_leaves`, and faster, but only for plain dicts and lists."""
    if isinstance(tree, list):
        return [map_arrays(function, branch) for branch in tree]
    if isinstance(tree, dict):
        return {key: map_arrays(function, branch) for key, branch in tree.items()}
    return function(tree)


def named_leaves(tree: Any, name: str) -> dict[str, Any]:
    found: dict[str, Any] = {}
    map_leaves(found.__setitem__, tree, name)
    return found
