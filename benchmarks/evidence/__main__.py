"""Trains with each method and three seeds, and prints the two tables.

Each run's result is kept as it ends, so a stopped benchmark goes on where it was. `make weights`
fetches the pretrained ResNet.
"""

import argparse
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

from benchmarks.evidence import runs
from benchmarks.results import print_table

SEEDS = range(3)
TABLES = {
    "aquarium": ("AP50", list(runs.METHODS)),
    "camvid": ("IoU", [method for method in runs.METHODS if "CopyPaste" not in method]),
}


def summary(by_seed):
    percent = 100 * by_seed
    return f"{percent.mean():.1f} ({percent.min():.1f} to {percent.max():.1f})"


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("aquarium", type=Path, help="Roboflow's Aquarium dataset")
    parser.add_argument("camvid", type=Path, help="CamVid, in SegNet's form with 11 classes")
    parser.add_argument("--results", type=Path, default=Path("build/evidence"))
    parser.add_argument("--cores", type=int, default=2)
    given = parser.parse_args()
    given.results.mkdir(parents=True, exist_ok=True)
    os.environ["HF_HUB_OFFLINE"] = "1"

    with ProcessPoolExecutor(given.cores, multiprocessing.get_context("spawn")) as pool:
        jobs = {}
        for seed in SEEDS:
            for name, (_, methods) in TABLES.items():
                for method in methods:
                    file, folder = (
                        given.results / f"{name}, {method}, {seed}.json",
                        vars(given)[name],
                    )
                    jobs[name, method, seed] = pool.submit(
                        runs.run, file, name, folder, method, seed
                    )
    for name, (figure, methods) in TABLES.items():
        rows = []
        for method in methods:
            scores = np.array([jobs[name, method, seed].result() for seed in SEEDS])
            rare = scores[:, : round(scores.shape[1] / 3)]
            rows.append((method, summary(rare.mean(axis=1)), summary(scores.mean(axis=1))))
        print_table(f"{name}: {figure} in %, over seeds", ("", "rarest third", "all classes"), rows)


if __name__ == "__main__":
    main()
