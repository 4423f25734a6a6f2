import os

from tests.builders import run_python

PROGRAM = """
from evenfeed.data.runs import paint_runs
print(paint_runs([1, 2, 3], (2, 3), "a mask").box)
"""


def test_compiling_is_announced_once_and_never_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold, warm = (run_python(PROGRAM, env=environment) for _ in range(2))
    assert cold.stdout == warm.stdout == "(0, 0, 2, 2)\n"
    assert (cold.stderr.count("evenfeed is compiling"), warm.stderr) == (1, "")
