"""A cached kernel is renewed exactly when something that it could depend on has changed."""

import compileall
import errno
import importlib
import shutil
import sys

import numba
import pytest

from evenfeed.core import kernel_cache, kernels

MODULES = {
    "__init__": "",
    "top": """
from evenfeed.core.kernels import kernel
from toy.parts import (
    middle as middle,  # The members may span lines.
)

@kernel
def compute(x):
    return middle.scale(x) + 1

def describe():
    from toy import late
""",
    "parts/__init__": "",
    "parts/middle": """
from evenfeed.core.kernels import subkernel
from ..constants import FACTOR

@subkernel
def scale(x):
    return x * FACTOR
""",
    "constants": "from toy.base import BASE\nFACTOR = BASE * 2\n",
    "base": "BASE = 5\n",
    "parts/unrelated": "VALUE = 1\n",
    "late": "VALUE = 1\n",
}


def forget_the_package():
    for name in [name for name in sys.modules if name.partition(".")[0] == "toy"]:
        del sys.modules[name]
    for function in kernel_cache.dependency_checksum, kernel_cache._read:
        function.cache_clear()
    importlib.invalidate_caches()


def run(*also_imported):
    """The kernel's result after a fresh import, and whether it came from the cache."""
    forget_the_package()
    for name in also_imported:
        importlib.import_module(name)
    compute = importlib.import_module("toy.top").compute
    return compute(3), bool(compute.stats.cache_hits)


@pytest.fixture
def package(tmp_path, monkeypatch):
    folder = tmp_path / "source" / "toy"
    (folder / "parts").mkdir(parents=True)
    for name, text in MODULES.items():
        (folder / f"{name}.py").write_text(text)
    monkeypatch.syspath_prepend(folder.parent)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)  # A .pyc can miss a quick edit.
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))  # Numba uses it for archives.
    yield folder
    forget_the_package()


def edit(package, name, old, new):
    (package / f"{name}.py").write_text(MODULES[name].replace(old, new))


@pytest.mark.parametrize(
    ("name", "old", "new", "result"),
    [
        ("top", "+ 1", "+ 10", 40),
        ("parts/middle", "x * FACTOR", "x + FACTOR", 14),
        ("constants", "* 2", "* 3", 46),
        ("base", "5", "7", 43),
    ],
)
def test_a_change_to_a_dependency_renews_the_cache(package, name, old, new, result):
    assert [run(), run()] == [(31, False), (31, True)]
    edit(package, name, old, new)
    assert [run(), run()] == [(result, False), (result, True)]


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
@pytest.mark.parametrize("length", [0, 5, 100])
def test_a_truncated_cache_is_made_again(package, tmp_path, suffix, length):
    run()
    (file,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    file.write_bytes(file.read_bytes()[:length])
    assert [run(), run()] == [(31, False), (31, True)]


def test_a_full_disk_costs_only_the_cache(package, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(numba.core.caching.IndexDataCacheFile, "_open_for_write", refuse)
    assert [run(), run()] == [(31, False), (31, False)]


def test_other_modules_may_change_or_be_imported(package):
    run()
    for name in "parts/unrelated", "late":
        edit(package, name, "1", "2")
    assert run() == run("toy.parts.unrelated", "toy.late") == (31, True)


def test_a_change_to_the_options_renews_the_cache(package, monkeypatch):
    run()
    monkeypatch.setitem(kernels._OPTIONS, "error_model", "python")
    assert run() == (31, False)
    monkeypatch.setattr(numba.config, "BOUNDSCHECK", not numba.config.BOUNDSCHECK)
    assert run() == (31, False)


def test_evenfeeds_own_modules_count_for_any_package(package, monkeypatch):
    edit(package, "base", "BASE", "import evenfeed.core.vectors\nBASE")
    read, names = kernel_cache._read, []
    importlib.import_module("toy")
    with monkeypatch.context() as patch:
        patch.setattr(kernel_cache, "_read", lambda name: names.append(name) or read(name))
        kernel_cache.dependency_checksum("toy.top")
    assert {"evenfeed.core.vectors", "evenfeed.core.kernels"} <= set(names)


@pytest.mark.parametrize("is_zipped", [False, True])
@pytest.mark.parametrize("has_source", [False, True])
def test_any_kind_of_install_runs_its_own_code(package, monkeypatch, is_zipped, has_source):
    for base in 5, 7:
        edit(package, "base", "5", str(base))
        install = package.parents[1] / f"install{base}"
        shutil.copytree(package.parent, install)
        if not has_source:
            compileall.compile_dir(install, legacy=True, quiet=1)
            for source in list(install.rglob("*.py")):
                source.unlink()
        monkeypatch.syspath_prepend(
            shutil.make_archive(install, "zip", install) if is_zipped else install
        )
        assert run() == (6 * base + 1, False)
        assert sys.modules["toy"].__file__.startswith(str(install))
