from pathlib import Path

import pytest

import evenfeed as ef
from tests.builders import run_python


def test_the_public_surface_is_as_listed():
    """After an addition, run `python -m tests.surface > tests/surface.txt`."""
    done = run_python("from tests import surface; surface.main()")
    listed = Path(__file__).with_name("surface.txt").read_text()
    assert done.stdout.splitlines() == listed.splitlines(), done.stderr


def test_every_public_name_has_a_docstring():
    for module in ef, ef.recipes, ef.points, ef.summary:
        assert all(getattr(module, name).__doc__ for name in module.__all__)


@pytest.mark.parametrize("arguments", [[], ["--help"], ["inspect", "--help"]])
def test_help_loads_nothing_heavy(arguments):
    done = run_python(f"""
        import atexit, sys
        from evenfeed.cli.main import main
        atexit.register(lambda: print(sorted({{"numpy", "numba", "scipy"}} & set(sys.modules))))
        sys.argv[1:] = {arguments}
        main()
    """)
    assert (done.returncode, done.stdout.splitlines()[-1]) == (0, "[]"), done.stderr
    assert "inspect" in done.stdout


def test_heavy_libraries_load_only_when_needed():
    done = run_python("""
        import sys
        def heavy():
            print(sorted({"numpy", "numba", "scipy", "torch", "ml_dtypes"} & set(sys.modules)))
        import evenfeed as ef
        import evenfeed.cli.main
        heavy()
        ef.RepeatFactor(ef.Dataset.from_arrays([b""] * 3, labels=[0, 0, 1])).plan(2)
        labels = [item % 7 for item in range(1000)]
        for strategy in ef.Balanced(labels), ef.Capped(labels), ef.Weighted(labels):
            list(ef.BatchSampler(strategy, 4)), ef.forecast(strategy, labels)
        ef.adapters, ef.load_labels, ef.summary, ef.Reservoir(2), ef.balanced_indices(labels)
        ef.load_dataset, ef.Anchors(), ef.Augment(), ef.decode_boxes, ef.to_original
        heavy()
    """)
    assert done.stdout.splitlines() == ["[]", "['numpy']"], done.stderr


@pytest.mark.parametrize("host", ef.adapters.__all__)
def test_an_adapter_without_its_host_says_what_to_install(host):
    done = run_python(f"""
        import sys
        sys.modules.update(espnet2=None, {host}=None)
        import evenfeed as ef
        ef.adapters.{host}
    """)
    assert f"Run `pip install {host}`" in done.stderr


def test_kernels_run_where_no_cache_can_be_written():
    done = run_python(
        """
        from numba.core import caching
        def refuse(self):
            raise PermissionError
        caching._CacheLocator.ensure_cache_path = refuse
        import numpy as np
        from evenfeed.plan import draws
        drawn = draws.uniforms(np.array([5], np.uint64), 4, 3)
        print(drawn[0, 2], type(draws._fill._cache).__name__)
        """,
    )
    assert done.stdout.split() == ["0.8464590311050415", "NullCache"], done.stderr
