"""What the YOLO and RT-DETR examples share: their arguments, and scoring their COCO results."""

import argparse
import json
from pathlib import Path

import torch
from retinanet import ap50_by_class

import evenfeed as ef


def parse_arguments(description, size, steps):
    parser = argparse.ArgumentParser(description=description.splitlines()[0])
    parser.add_argument("data", nargs="?")
    parser.add_argument("--size", type=int, default=size)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--results", type=Path, default="results.json")
    run = parser.parse_args()
    run.train, run.val = (
        ef.load_dataset(run.data, split=split) if run.data else ef.demo_dataset(split)
        for split in ("train", "val")
    )
    run.device = "cuda" if torch.cuda.is_available() else "cpu"
    return run


def report(run, results):
    run.results.write_text(json.dumps(results))
    scores = ap50_by_class(run.val, results)
    print(f"AP50 {scores[scores >= 0].mean():.3f}, from {len(results):,} results in {run.results}")
