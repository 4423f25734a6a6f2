"""Argument checks. Each returns a plain value, or raises with the value and what is allowed."""

import math
import numbers
import os
import reprlib
from collections.abc import Collection, Iterable, Mapping, Set
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, redacted

MAX_PIXELS = 2**28
MAX_EPOCH_ITEMS = 2**31
MAX_NESTING = 200

T = TypeVar("T")


class _Brief(reprlib.Repr):
    def repr_str(self, x: str, level: int) -> str:
        """A secret goes first, since it could not be recognised once the text is shortened."""
        return super().repr_str(redacted(x), level)


_brief = _Brief()
_brief.maxstring = _brief.maxother = 100


def show(value: object) -> str:
    """A repr that is short enough for a message."""
    return _brief.repr(value.item() if isinstance(value, np.generic) else value)


def integer(name: str, value: object, low: int = 0, high: int = 2**63 - 1) -> int:
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise ArgumentTypeError(f"{name} must be an integer, got {show(value)}.")
    whole = int(value)
    if whole < low:
        raise ArgumentError(f"{name} must be at least {low}, got {whole}.")
    if whole > high:
        raise ArgumentError(f"{name} must be at most {high}, got {whole}.")
    return whole


def seed(value: object) -> int:
    return integer("seed", value, 0, 2**64 - 1)


def number(name: str, value: object, low: float = 0, high: float = math.inf) -> float:
    """A finite number in [low, high]."""
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise ArgumentTypeError(f"{name} must be a number, got {show(value)}.")
    real = math.inf if isinstance(value, int) and value.bit_length() > 1023 else float(value)
    if not (math.isfinite(real) and low <= real <= high):
        allowed = f"from {low:g} to {high:g}" if high < math.inf else f"of at least {low:g}"
        raise ArgumentError(f"{name} must be a finite number {allowed}, got {show(value)}.")
    return real


def positive(name: str, value: object, high: float = math.inf) -> float:
    """A finite number in (0, high]."""
    real = number(name, value, 0, high)
    if real == 0:
        raise ArgumentError(f"{name} must be above 0, got {show(value)}.")
    return real


def flag(name: str, value: object) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ArgumentTypeError(f"{name} must be True or False, got {show(value)}.")
    return bool(value)


def choice(name: str, value: object, allowed: Collection[str]) -> str:
    if not isinstance(value, str) or value not in allowed:
        options = ", ".join(map(repr, allowed))
        raise ArgumentError(f"{name} must be one of {options}, got {show(value)}.")
    return value


def instance(name: str, value: object, kind: type[T], wanted: str) -> T:
    """`wanted` describes `kind` to the user, with an example."""
    if not isinstance(value, kind):
        raise ArgumentTypeError(f"{name} must be {wanted}, got {show(value)}.")
    return value


def location(name: str, value: object) -> str:
    """A URL, or an absolute path. Links stay: images lie beside a link, not beside its target."""
    if not isinstance(value, str | os.PathLike):
        raise ArgumentTypeError(f"{name} must be a path, got {show(value)}.")
    text = os.fsdecode(value).removeprefix("file://")
    if "\0" in text:
        raise ArgumentError(f"{name} cannot hold a NUL character, got {show(value)}.")
    if storage.is_url(text):
        address, query = storage.split_query(text)
        return address.rstrip("/") + query
    return Path(os.path.abspath(os.path.expanduser(text))).as_posix()


def path(name: str, value: object) -> Path:
    if storage.is_url(text := location(name, value)):
        raise ArgumentError(f"{name} must be a local path, got {show(value)}.")
    return Path(text)


def sequence(name: str, value: object, wanted: str) -> list[Any]:
    """The items of an ordered collection. Text is one value, not a collection."""
    if isinstance(value, Iterable) and not isinstance(value, str | bytes | Mapping | Set):
        try:
            items = iter(value)
        except TypeError:  # Arrays and tensors without axes cannot be iterated.
            pass
        else:
            return list(items)
    raise ArgumentTypeError(f"{name} must be {wanted}, got {show(value)}.")


def pair(name: str, value: object, meaning: str) -> tuple[Any, Any]:
    items = sequence(name, value, f"a pair {meaning}")
    if len(items) != 2:
        raise ArgumentError(f"{name} must be a pair {meaning}, got {show(value)}.")
    return items[0], items[1]


def class_names(value: object) -> tuple[str, ...]:
    """The `classes` argument: distinct names, in order."""
    names = sequence("classes", value, "a list of class names")
    seen: set[str] = set()
    for name in names:
        if instance("each of classes", name, str, "a name") in seen:
            raise ArgumentError(f"classes lists {show(name)} twice. Name each class once.")
        seen.add(name)
    return tuple(map(str.__str__, names))  # str() would give an enum member's name.


def format_version(what: str, found: object, known: int) -> None:
    if found != known:
        raise ArgumentError(
            f"{what} has format version {show(found)}, and this evenfeed reads version {known}. "
            "Upgrade evenfeed."
        )


def set_frozen_fields(frozen: object, **fields: object) -> None:
    """Store checked values on a frozen dataclass that is still being built."""
    for name, value in fields.items():
        object.__setattr__(frozen, name, value)
