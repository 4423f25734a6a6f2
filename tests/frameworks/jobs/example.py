"""Runs an example unchanged, but has its processes meet through a file instead of an open port."""

import runpy
import sys

import torch.distributed as dist

from tests.frameworks.jobs.common import join_the_job, main


def run(folder, name, arguments):
    join_the_job(folder)
    dist.init_process_group = lambda backend: None
    sys.argv[1:] = arguments
    runpy.run_path(f"examples/{name}.py", run_name="__main__")


if __name__ == "__main__":
    main(run)
