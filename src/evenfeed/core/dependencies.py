"""A checksum of the modules that a module imports, which tells when its kernels are out of date.

Imports are read from the source, on disk or in an archive. So the checksum does not depend on what
the process happens to have loaded. Without source, Numba caches nothing anyway.
"""

import pkgutil
import re
import zlib
from contextlib import suppress
from functools import cache
from importlib.util import resolve_name

# Parsing each module whole would delay every start of a job.
_IMPORT = re.compile(r"^(?:from ([\w.]+) import (\([^)]*\)|.*)|import ([\w.]+))", re.MULTILINE)


@cache
def dependency_checksum(name: str) -> int:
    """A CRC-32 of the modules that the module `name` imports, directly or through others.

    It covers evenfeed and the module's own package, but not the module itself. Indented imports are
    not followed, since those in functions bind no global name that a kernel could use.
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
