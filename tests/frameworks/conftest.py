import json
import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.builders import run_python
from tests.frameworks.forks import run_module

PROGRAM = """
import evenfeed as ef
from tests.builders import random_dataset
rank, address = {rank}, "127.0.0.1:{port}"
loader = ef.Loader(random_dataset(7), ef.recipes.Detection(16, mode="eval"), 2)
{start}
print([int(item) for batch in loader for item in batch["index"][batch["valid"]]])
{finish}
"""


LOCAL = {"GLOO_SOCKET_IFNAME": socket.if_nameindex()[0][1], "JAX_PLATFORMS": "cpu"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


def on_ranks(count, run_rank):
    """Each rank's result. The ranks wait for one another, so they must run at the same time."""
    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(run_rank, range(count)))


@pytest.fixture
def on_two_processes():
    """The valid items that each rank gets, when `start` joins them in a job on this machine."""

    def run(start, finish):
        parts = {"port": free_port(), "start": start, "finish": finish}

        def run_rank(rank):
            done = run_python(PROGRAM.format(rank=rank, **parts), env=os.environ | LOCAL)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout.splitlines()[-1])

        return on_ranks(2, run_rank)

    return run


@pytest.fixture
def run_job(tmp_path):
    """Each rank's result, from a module of `jobs` that has the variables that torchrun sets."""

    def run(name, processes, **options):
        folder = tempfile.mkdtemp(dir=tmp_path)
        module, arguments = f"tests.frameworks.jobs.{name}", [folder, json.dumps(options)]

        def run_rank(rank):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": processes}
            place |= {"LOCAL_WORLD_SIZE": processes, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
            variables = {name: str(value) for name, value in place.items() if processes > 1}
            run_module(module, arguments, os.environ | LOCAL | variables)
            return json.loads(Path(folder, f"{rank}.json").read_text())

        return on_ranks(processes, run_rank)

    return run


def torchrun(processes, name, folder, /, **options):
    """Run a module of `jobs` under the real launcher, whose agents meet through a file too."""
    for stale in folder.glob("rendezvous*"):
        stale.unlink()
    arguments = [
        *("--nproc-per-node", str(processes), "--local-addr", "127.0.0.1"),
        *("--rdzv-backend", "c10d", "--rdzv-conf", "store_type=file"),
        *("--rdzv-endpoint", str(folder / "rendezvous_of_agents")),
        *("-m", f"tests.frameworks.jobs.{name}", str(folder), json.dumps(options)),
    ]
    return run_python(
        f"from torch.distributed.run import main; main({arguments})",
        env=os.environ | LOCAL | {"TORCH_DISABLE_SHARE_RDZV_TCP_STORE": "1"},
    )
