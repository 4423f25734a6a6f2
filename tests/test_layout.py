"""What import-linter cannot see: that no package reads another's private members."""

import ast
from collections import defaultdict
from pathlib import Path

import evenfeed

ROOT = Path(evenfeed.__file__).parent


def is_private(name):
    return name.startswith("_") and not name.endswith("__")


def defined_and_used(tree):
    defined, used = set(), set()
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.ClassDef):
            defined.add(node.name)
        elif isinstance(node, ast.Name) and isinstance(node.ctx, ast.Store):
            defined.add(node.id)
        elif isinstance(node, ast.Attribute):
            is_own = isinstance(node.value, ast.Name) and node.value.id == "self"
            (defined if is_own and isinstance(node.ctx, ast.Store) else used).add(node.attr)
        elif isinstance(node, ast.ImportFrom):
            used.update(alias.name for alias in node.names)
    return set(filter(is_private, defined)), set(filter(is_private, used))


def foreign_reads(sources):
    """The private names that a package uses, and that only other packages define."""
    owners, uses = defaultdict(set), []
    for path, text in sources.items():
        defined, used = defined_and_used(ast.parse(text))
        for name in defined:
            owners[name].add(path.parts[0])
        uses += [(path, name) for name in sorted(used)]
    return [f"{p}: {name}" for p, name in uses if name in owners and p.parts[0] not in owners[name]]


def test_no_package_reads_anothers_private_members():
    sources = {path.relative_to(ROOT): path.read_text("utf-8") for path in ROOT.rglob("*.py")}
    assert len(sources) > 100
    assert foreign_reads(sources) == []


def test_such_a_read_is_found():
    owner, reader = "class A:\n def __init__(self): self._x = 1", "print(a._x)"
    sources = {Path("a/a.py"): owner, Path("a/b.py"): reader, Path("c/c.py"): reader}
    assert foreign_reads(sources) == [f"{Path('c/c.py')}: _x"]
