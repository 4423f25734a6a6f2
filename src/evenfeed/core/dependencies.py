"""A checksum of the modules that a module imports, which tells when its kernels are out of date.

Imports are read from compiled code, and modules are found on disk or in an archive. Nothing is
imported, so the checksum does not depend on what the process happens to have loaded.
"""

import dis
import sys
import zlib
from collections.abc import Iterator
from functools import cache
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import resolve_name
from types import CodeType
from typing import Any, NamedTuple

_IMPORT_NAME = dis.opmap["IMPORT_NAME"]


class _Module(NamedTuple):
    checksum: int
    imports: tuple[str, ...]


@cache
def dependency_checksum(name: str) -> int:
    """A CRC-32 of the modules that the module `name` imports, directly or through others.

    It covers evenfeed and the module's own package, but not the module itself. Imports inside
    functions are not followed, because they bind no global name that a kernel could use.
    """
    packages = {"evenfeed", name.partition(".")[0]}
    found: dict[str, _Module] = {}
    pending = [name]
    while pending:
        current = pending.pop()
        is_new = current not in found and current.partition(".")[0] in packages
        if is_new and (module := _read(current)):
            found[current] = module
            pending += module.imports
    checksums = sorted((each, module.checksum) for each, module in found.items() if each != name)
    return zlib.crc32(repr(checksums).encode())


@cache
def _read(name: str) -> _Module | None:
    """None if there is no such module, or if it has no file, as in a frozen application."""
    spec = _find(name)
    if spec is None or not spec.has_location:
        return None
    loader: Any = spec.loader
    try:
        contents, code = loader.get_data(spec.origin), loader.get_code(name)
    except (AttributeError, ImportError, OSError, SyntaxError):
        return None
    imports = tuple(_imported_names(code, spec.parent)) if code else ()
    return _Module(zlib.crc32(contents), imports)


@cache
def _find(name: str) -> ModuleSpec | None:
    """`importlib.util.find_spec` would import the packages above the module."""
    parent_name, _, _ = name.rpartition(".")
    if not parent_name:
        return getattr(sys.modules.get(name), "__spec__", None)
    parent = _find(parent_name)
    if parent is None or parent.submodule_search_locations is None:
        return None
    return PathFinder.find_spec(name, parent.submodule_search_locations)


def _imported_names(code: CodeType, package: str | None) -> Iterator[str]:
    """`from a import b` gives both "a" and "a.b", since b may be a module."""
    last_import = 2 * code.co_code[::2].rfind(_IMPORT_NAME)  # Each instruction has two bytes.
    operands: list[Any] = []
    for instruction in dis.get_instructions(code):
        if instruction.offset > last_import:
            return
        if instruction.opcode == _IMPORT_NAME:
            level, members = operands[-2:]
            module = resolve_name("." * level + instruction.argval, package)
            yield module
            yield from (f"{module}.{member}" for member in members or ())
        elif instruction.opcode != dis.EXTENDED_ARG:
            operands.append(instruction.argval)
