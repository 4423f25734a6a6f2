"""Measuring a few lines of Python in a new interpreter."""

import json
import subprocess
import sys

_TEMPLATE = """
import time
{setup}
started = time.perf_counter()
{timed}
seconds = time.perf_counter() - started
with open("/proc/self/status") as status:
    peak = next(int(line.split()[1]) for line in status if line.startswith("VmHWM"))
print([seconds, peak * 1024 / 1e6])
"""


def run(code, environment=None):
    """The JSON value on the last line that `code` prints."""
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=environment, stdout=subprocess.PIPE, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def measure(timed, setup="", environment=None):
    """The seconds that `timed` takes, and the process's peak resident megabytes."""
    return run(_TEMPLATE.format(setup=setup, timed=timed), environment)


def interleave(programs, rounds):
    """For each (timed, setup), its seconds and its megabytes by round, after a warm-up round."""
    results = [[measure(*program) for program in programs] for _ in range(rounds + 1)][1:]
    return [list(zip(*each, strict=True)) for each in zip(*results, strict=True)]
