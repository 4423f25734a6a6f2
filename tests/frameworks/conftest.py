import json
import os
import socket
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from tests.builders import run_python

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


def on_processes(count, program_for, variables_for=lambda rank: {}):
    """Each rank's output."""

    def one(rank):
        done = run_python(program_for(rank), env=os.environ | LOCAL | variables_for(rank))
        assert done.returncode == 0, done.stderr
        return done.stdout

    with ThreadPoolExecutor(count) as pool:
        return list(pool.map(one, range(count)))


@pytest.fixture
def on_two_processes():
    """The valid items that each rank gets, when `start` joins them in a job on this machine."""

    def run(start, finish):
        parts = {"port": free_port(), "start": start, "finish": finish}
        outputs = on_processes(2, lambda rank: PROGRAM.format(rank=rank, **parts))
        return [json.loads(output.splitlines()[-1]) for output in outputs]

    return run


@pytest.fixture
def run_job(tmp_path):
    """Each rank's result, from a module of `jobs` that is started as torchrun would."""

    def run(name, processes, **options):
        folder = tempfile.mkdtemp(dir=tmp_path)
        program = f"""
            import runpy, sys
            sys.argv[1:] = {[folder, json.dumps(options)]!r}
            runpy.run_module("tests.frameworks.jobs.{name}", run_name="__main__")
        """

        def variables(rank):
            place = {"RANK": rank, "LOCAL_RANK": rank, "WORLD_SIZE": processes}
            place |= {"LOCAL_WORLD_SIZE": processes, "MASTER_ADDR": "127.0.0.1", "MASTER_PORT": 0}
            return {name: str(value) for name, value in place.items() if processes > 1}

        on_processes(processes, lambda rank: program, variables)
        return [json.loads(Path(folder, f"{rank}.json").read_text()) for rank in range(processes)]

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
