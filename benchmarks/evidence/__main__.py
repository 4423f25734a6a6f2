"""Trains the runs that have no result yet, and prints the tables of those that have.

It can be stopped at any time. `make weights` fetches the pretrained ResNet.
"""

import argparse
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from pathlib import Path

from benchmarks.evidence.studies import SEEDS, STUDIES, train
from benchmarks.evidence.tables import file_of, print_study


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.evidence", description=__doc__)
    parser.add_argument("aquarium", type=Path, help="Roboflow's Aquarium dataset")
    parser.add_argument("camvid", type=Path, help="CamVid, in SegNet's form with 11 classes")
    parser.add_argument("--only", nargs="+", choices=STUDIES, default=list(STUDIES))
    parser.add_argument("--results", type=Path, default=Path(__file__).parent / "results")
    parser.add_argument("--cores", type=int, default=2, help="0 only prints the tables")
    parser.add_argument(
        "--check", action="store_true", help="time a few steps of each arm, and keep nothing"
    )
    given = parser.parse_args()
    folders = {"aquarium": given.aquarium, "camvid": given.camvid}

    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(HF_HUB_OFFLINE="1", NO_ALBUMENTATIONS_UPDATE="1", OMP_NUM_THREADS="1")
        os.environ.update(YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false")
        os.environ.update(YOLO_CONFIG_DIR=scratch)
        results = Path(scratch) if given.check else given.results
        jobs = [
            (file, name, arm, seed, folders, given.check)
            for name in given.only
            for seed in (SEEDS[:1] if given.check else SEEDS)
            for arm in STUDIES[name].arms
            if not (file := file_of(results, name, arm, seed)).exists()
        ]
        if jobs and given.cores:
            # A process for each run, so that no run depends on those before it.
            spawning, runs_each = multiprocessing.get_context("spawn"), None if given.check else 1
            with ProcessPoolExecutor(given.cores, spawning, max_tasks_per_child=runs_each) as pool:
                try:
                    for ended in as_completed([pool.submit(train, *job) for job in jobs]):
                        print(ended.result(), flush=True)
                finally:
                    pool.shutdown(cancel_futures=True)
    for name in () if given.check else given.only:
        print_study(name, given.results, folders)


if __name__ == "__main__":
    main()
