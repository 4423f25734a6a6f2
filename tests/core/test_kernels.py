import os

import numba
import numpy as np
import pytest

from evenfeed.core import vectors
from tests.builders import run_python

PROGRAM = """
from evenfeed.data.masks.runs import paint_runs
print(paint_runs([1, 2, 3], (2, 3), "a mask").box)
"""


def test_compiling_is_announced_once_and_never_from_the_cache(tmp_path):
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    cold, warm = (run_python(PROGRAM, env=environment) for _ in range(2))
    assert cold.stdout == warm.stdout == "(0, 0, 2, 2)\n"
    assert (cold.stderr.count("evenfeed is compiling"), warm.stderr) == (1, "")


def test_workers_have_no_kernel_left_to_load(shared):
    done = run_python(f"""
        import threading
        from numba.core import dispatcher
        import evenfeed as ef

        def compile(self, signature, compile=dispatcher.Dispatcher.compile):
            print(threading.current_thread().name)
            return compile(self, signature)

        dispatcher.Dispatcher.compile = compile
        data = ef.load_dataset({str(shared / "coco")!r}, split="train2017")
        pasting = ef.recipes.RetinaNet(128, augment=ef.Augment(copy_paste=2, color=0.1))
        for recipe in pasting, ef.recipes.MaskRCNN(128), ef.recipes.Classification(32):
            ef.Loader(data, recipe, 32, workers=1).batch(0, 0)
    """)
    assert (done.returncode, set(done.stdout.split())) == (0, {"MainThread"})


@pytest.mark.kernel
@pytest.mark.parametrize("dtype", ["u1", "u2", "f4"])
def test_streaming_copies_any_length_to_any_address(dtype):
    @numba.njit
    def copy(target, source):
        vectors.stream(target, source)
        vectors.finish_streaming()

    source = np.arange(1, 201).astype(dtype)
    for start in range(65):
        for length in range(200):
            found, expected = np.zeros((2, 300), dtype)
            copy(found[start : start + length], source)
            expected[start : start + length] = source[:length]
            assert found.tobytes() == expected.tobytes()
