"""Runs a page's script as `torchrun` would, but on forks, which need not import torch again.

tests/frameworks/test_elastic.py resumes a job under the real launcher.
"""

import multiprocessing
import os
import runpy
import socket
import sys
import tempfile
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path

import evenfeed as ef
from tests.builders import shapes_dataset


def launch(count, arguments):
    """What the ranks print, one after another."""
    import torch._dynamo  # noqa: F401  (each rank's optimiser would import it)

    # The forks inherit Numba, ready for use. This batch starts no thread.
    ef.Loader(shapes_dataset(2), ef.recipes.Classification(32), 2, workers=0).batch(0, 0)

    with tempfile.TemporaryDirectory() as folder:
        start = partial(multiprocessing.get_context("fork").Process, target=_run, daemon=True)
        ranks = [start(args=(rank, count, arguments, Path(folder))) for rank in range(count)]
        for process in ranks:
            process.start()
        for process in ranks:
            process.join()
            assert process.exitcode == 0
        return "".join(Path(folder, str(rank)).read_text() for rank in range(count))


def _run(rank, count, arguments, folder):
    import torch.distributed as dist

    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE=str(count))
    # The ranks meet through a file and the loopback, since torch would listen on every interface.
    os.environ["GLOO_SOCKET_IFNAME"] = socket.if_nameindex()[0][1]
    place = {"init_method": (folder / "rendezvous").as_uri(), "rank": rank, "world_size": count}
    dist.init_process_group = partial(dist.init_process_group, **place)
    sys.argv = arguments
    with (folder / str(rank)).open("w") as log, redirect_stdout(log):
        runpy.run_path(arguments[0], run_name="__main__")
