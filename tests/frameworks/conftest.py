import json
import os
import socket
from concurrent.futures import ThreadPoolExecutor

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


@pytest.fixture
def on_two_processes():
    """The valid items that each rank gets, when `start` joins them in a job on this machine."""

    def run(start, finish):
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        loopback = socket.if_nameindex()[0][1]
        environment = os.environ | {"GLOO_SOCKET_IFNAME": loopback, "JAX_PLATFORMS": "cpu"}

        def one(rank):
            program = PROGRAM.format(rank=rank, port=port, start=start, finish=finish)
            done = run_python(program, env=environment)
            assert done.returncode == 0, done.stderr
            return json.loads(done.stdout.splitlines()[-1])

        with ThreadPoolExecutor(2) as pool:
            return list(pool.map(one, range(2)))

    return run
