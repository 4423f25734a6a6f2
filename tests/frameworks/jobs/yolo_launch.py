"""Runs the files that Ultralytics writes to train on several GPUs, as one of two CPU ranks."""

import runpy
from pathlib import Path
from unittest import mock

from tests.frameworks.jobs.common import join_the_job, main

RECEIVED = {}


def record(host):
    """A callback, which travels in the launch file as a user's does."""

    def preprocess(batch, original=host.preprocess_batch):
        RECEIVED.setdefault(host.epoch, []).append([int(Path(n).stem) for n in batch["im_file"]])
        return original(batch)

    host.preprocess_batch = preprocess


def run(folder, files):
    from torch.nn.parallel import DistributedDataParallel
    from ultralytics.engine.trainer import BaseTrainer

    # This module runs as __main__, and the callback belongs to its imported twin.
    from tests.frameworks.jobs.yolo_launch import RECEIVED

    def train(host, original=BaseTrainer.train):
        host.world_size = 2
        original(host)

    def replicate(replica, model, device_ids, original=DistributedDataParallel.__init__, **named):
        original(replica, model, **named)

    join_the_job(folder)
    results = []
    # The group is set up already, and the last validation would ask for a GPU by its number.
    without_cuda = {"train": train, "_setup_ddp": mock.Mock(), "final_eval": mock.Mock()}
    with (
        mock.patch.multiple(BaseTrainer, **without_cuda),
        mock.patch.object(DistributedDataParallel, "__init__", replicate),
    ):
        for file in files:
            runpy.run_path(file, run_name="__main__")
            results.append(RECEIVED.copy())
            RECEIVED.clear()
    return results


if __name__ == "__main__":
    main(run)
