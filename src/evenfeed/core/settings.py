"""Refusing an assignment that looks as if it changed a setting, and would change nothing."""

import inspect
import sys
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any

from evenfeed.core.errors import EvenfeedError

_REMEDIES = {
    "epoch": "Call set_epoch(epoch) on the sampler or Loader.",
    "shares": "Call set_shares(shares) on the sampler or Loader.",
}
_UNKNOWN = object()


class DefaultInt(int):
    """A default value, which can be told apart from the same number passed by the caller."""


class FixedSettingError(EvenfeedError, AttributeError):
    """An assignment to a setting that only the constructor takes."""


class FixedSettings:
    """An object that reads its constructor's arguments once, so that assigning one is refused.

    Other attributes stay free. So does one that a user's subclass defines or sets in `__init__`,
    and one that only records the value in use.
    """

    _also_fixed: tuple[str, ...] = ()
    """Names that look like settings, besides the constructor's."""
    _given: Mapping[str, object] = MappingProxyType({})
    """The arguments in use, as far as they are kept."""

    def __setattr__(self, name: str, value: Any) -> None:
        kind: type = type(self)
        if name in _fixed_names(kind) and not _is_same(value, self._given.get(name, _UNKNOWN)):
            has_it = name in vars(self) or any(name in vars(each) for each in _users(kind))
            if not (_users(kind) and (has_it or sys._getframe(1).f_code.co_name == "__init__")):
                remedy = _REMEDIES.get(name, f"Make a new one with the {name} that you want.")
                raise FixedSettingError(
                    f"{name} cannot be assigned on a {kind.__name__}, which would not use it. "
                    f"{remedy}"
                )
        super().__setattr__(name, value)


def _is_same(value: object, given: object) -> bool:
    return value is given or (isinstance(value, int | float | str) and str(value) == str(given))


def _is_ours(kind: type) -> bool:
    return kind.__module__.startswith("evenfeed.")


def _users(kind: type) -> list[type]:
    """The subclasses that a user has put on top of ours."""
    first_of_ours = next(at for at, each in enumerate(kind.__mro__) if _is_ours(each))
    return list(kind.__mro__[:first_of_ours])


@cache
def _fixed_names(kind: Any) -> frozenset[str]:
    names = set(kind._also_fixed)
    for each in filter(_is_ours, kind.__mro__):
        if not inspect.isabstract(each):
            _, *arguments = inspect.signature(each.__init__).parameters.values()
            names.update(
                a.name for a in arguments if a.kind not in (a.VAR_KEYWORD, a.VAR_POSITIONAL)
            )
    return frozenset(names)
