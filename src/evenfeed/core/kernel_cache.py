"""Numba's cache on disk: when a kernel in it is out of date, and what a miss tells the user."""

import logging
import pkgutil
import re
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name
from typing import Any

from numba.core import event
from numba.core.caching import FunctionCache

# Parsing each module whole would delay every start of a job.
_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


class KernelCache(FunctionCache):  # type: ignore[misc]
    """It only saves time, so a folder that is damaged or full means compiling again."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # A damaged file can make the reader raise nearly anything.
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            super().save_overload(signature, compiled)


class _Announcer(event.Listener):  # type: ignore[misc]
    """Tells the user, once, why they wait. Numba sends the event only on a cache miss."""

    has_warned = False

    def on_start(self, started: Any) -> None:
        module = started.data["dispatcher"].py_func.__module__ or ""
        if module.startswith("evenfeed.") and not self.has_warned:
            self.has_warned = True
            logging.getLogger("evenfeed").warning(
                "evenfeed is compiling its kernels. This takes some seconds, the first time."
            )

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Announcer())


@cache
def dependency_checksum(name: str) -> int:
    """A CRC-32 of the modules that the module `name` imports, directly or through others.

    It covers evenfeed and the module's own package, but not the module itself. Indented imports are
    not followed, since those in functions bind no global name that a kernel could use. Imports are
    read from the source, so the checksum does not depend on what the process has loaded.
    """
    packages = {"evenfeed", name.partition(".")[0]}
    checksums: dict[str, int] = {}
    pending = [name]
    while pending:
        current = pending.pop()
        is_new = current not in checksums and current.partition(".")[0] in packages
        if is_new and (module := _read(current)):
            checksums[current], imports = module
            pending += imports
    checksums.pop(name, None)
    return zlib.crc32(repr(sorted(checksums.items())).encode())


@cache
def _read(name: str) -> tuple[int, list[str]] | None:
    """The checksum of a module's source, and its imports. None if the name has no source."""
    top, *parts = name.split(".")
    path = "/".join(parts)
    for file, package in (f"{path}.py", name.rpartition(".")[0]), (f"{path}/__init__.py", name):
        with suppress(OSError, ValueError):  # A script's `__main__` has no spec to be found by.
            if source := pkgutil.get_data(top, file.lstrip("/")):
                return zlib.crc32(source), _imports(source.decode(errors="replace"), package)
    return None


def _imports(source: str, package: str) -> list[str]:
    """`from a import b` gives both "a" and "a.b", since b may be a module."""
    names = []
    for parent, members, plain in _IMPORT.findall(source):
        module = resolve_name(parent or plain, package)
        names += [module, *(f"{module}.{member}" for member in re.findall(r"\w+", members))]
    return names
