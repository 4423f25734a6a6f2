"""Runs a module in a new process, without waiting for torch to be imported once more.

Importing torch and the libraries around it takes longer than most jobs do. So one server imports
them, and each job is a fork of that server.
"""

import multiprocessing
import os
import runpy
import sys
import tempfile

# Neither evenfeed nor a trainer may be listed. Each process imports those itself, because trainers
# read their rank and their settings from the environment when they are imported.
PRELOADED = ["pytest", "torch", "torch._dynamo", "torchmetrics", "torchvision"]
TIMEOUT_SECONDS = 120

_context = multiprocessing.get_context("forkserver")
_context.set_forkserver_preload(PRELOADED)


def run_module(name, arguments, environment):
    """Like `python -m name *arguments`. Fails with all that it printed, unless it succeeds."""
    with tempfile.NamedTemporaryFile("r", errors="replace") as log:
        process = _context.Process(target=_run, args=(name, arguments, environment, log.name))
        process.start()
        process.join(TIMEOUT_SECONDS)
        status = process.exitcode
        if status is None:
            status = f"still running after {TIMEOUT_SECONDS} s"
            process.kill()
            process.join()
        assert status == 0, f"{name}: {status}\n{log.read()}"


def _run(name, arguments, environment, log):
    with open(log, "a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    os.environ.clear()
    os.environ.update(environment)
    # A DataLoader in the job must start its workers in the platform's usual way.
    multiprocessing.set_start_method(None, force=True)
    sys.argv[1:] = arguments
    runpy.run_module(name, run_name="__main__")
