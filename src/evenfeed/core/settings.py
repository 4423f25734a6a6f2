"""Refusing an assignment that looks as if it changed a setting, and would change nothing."""

import inspect
from collections.abc import Mapping
from functools import cache
from types import MappingProxyType
from typing import Any

from evenfeed.core.errors import EvenfeedError

_REMEDIES = {
    "epoch": "Call set_epoch(epoch) on the sampler or Loader.",
    "shares": "Call set_shares(shares) on the sampler or Loader.",
    "weights": "Call set_weights(weights) on the sampler or Loader.",
}
_UNKNOWN = object()


class DefaultInt(int):
    """A default value, which can be told apart from the same number passed by the caller."""


class FixedSettingError(EvenfeedError, AttributeError):
    """An assignment to a setting that only the constructor takes."""


class FixedSettings:
    """An object that reads its constructor's arguments once, so that assigning one is refused.

    Other attributes stay free, and so does one that only records the value in use. A user's
    subclass may keep settings of its own under any name, but not contradict a value in use.
    """

    _also_fixed: tuple[str, ...] = ()
    """Names that look like settings, besides the constructor's."""
    _given: Mapping[str, object] = MappingProxyType({})
    """The arguments in use, as far as they are kept."""

    def __setattr__(self, name: str, value: Any) -> None:
        kind: type = type(self)
        if kind.__module__.startswith("evenfeed."):
            is_fixed = name in self._also_fixed or name in _argument_names(kind)
        else:
            is_fixed = name in self._given and name not in vars(self) and not hasattr(kind, name)
        if is_fixed and not _is_same(value, self._given.get(name, _UNKNOWN)):
            remedy = _REMEDIES.get(name, f"Make a new one with the {name} that you want.")
            raise FixedSettingError(
                f"{name} cannot be assigned on a {kind.__name__}, which would not use it. {remedy}"
            )
        super().__setattr__(name, value)


def _is_same(value: object, given: object) -> bool:
    return value is given or (isinstance(value, int | float | str) and str(value) == str(given))


@cache
def _argument_names(kind: type) -> frozenset[str]:
    """A subclass may pass arguments on without naming them, so those of its bases count too."""
    bases = [each for each in kind.__mro__ if issubclass(each, FixedSettings)]
    signatures = [inspect.signature(each) for each in bases if not inspect.isabstract(each)]
    return frozenset(name for each in signatures for name in each.parameters)
