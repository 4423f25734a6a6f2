"""What `Aim` gains and costs, and how long a forecast of a recipe takes."""

import time
from contextlib import ExitStack, closing

import numpy as np

import evenfeed as ef
from benchmarks import work
from benchmarks.detectors import write_yolo
from benchmarks.feeds.ours_with_ops import RECIPES
from benchmarks.feeds.segmenters import VOID
from benchmarks.results import Ratio, divide, print_table
from benchmarks.runner import Runner
from benchmarks.throughput import take_turns

EPOCHS = 5
QUARTER = [ef.ops.ResizedCrop(area=(0.25, 0.25))]


def gain(name, data, size, augment, at_least=None):
    """With shuffling, by epoch. An object counts if a tenth of it is left."""
    counts = ef.Labels(data).instance_counts
    used = np.flatnonzero(counts)
    rarest = used[counts[used].argsort(kind="stable")][: round(len(used) / 3)]

    def rare(epoch, *more):
        recipe = ef.recipes.Detection(size, augment=[*augment, *more, ef.ops.Drop()])
        return ef.forecast(ef.Shuffle(data), data, epoch=epoch, recipe=recipe).counts[rarest].sum()

    gains = [rare(epoch, ef.ops.Aim()) / rare(epoch) for epoch in range(EPOCHS)]
    return Ratio(f"Rare objects with Aim / without: {name}", gains, at_least=at_least)


def aim_on_taco(longtail, cores, rounds):
    data = ef.load_dataset(longtail / "taco/annotations.json")
    return [gain("TACO, quarters", data, 640, QUARTER, 1.3)]


def aim_on_aquarium(aquarium, cores, rounds):
    data = ef.load_dataset(aquarium, split="train")
    return [
        gain("aquarium, Crop((1, 2)) at 128", data, 128, [ef.ops.Crop((1, 2))], 1.3),
        gain("aquarium, quarters", data, 640, QUARTER),
        gain("aquarium, YOLO's mosaic", data, 640, ef.ops.yolo()),
    ]


def cost_of_aiming(job, folder, cores, rounds):
    with ExitStack() as stack:
        runners = {
            name: stack.enter_context(closing(Runner("ours_with_ops", job, folder, cores, options)))
            for name, options in (("plain", {}), ("aimed", {"aims": True}))
        }
        rates = take_turns(f"Aim, {job}", runners, 2 * rounds)
    return Ratio(f"{job} with Aim / without", divide(rates["aimed"], rates["plain"]), at_least=0.97)


def forecast_times(name, data, recipe, rounds):
    strategy, times = ef.Shuffle(data), []
    for epoch in range(rounds + 1):
        loader, marks = (
            ef.Loader(data, recipe, work.BATCH, strategy=strategy, cache=None),
            [time.perf_counter()],
        )
        ef.forecast(strategy, data, batch_size=work.BATCH, epoch=epoch, recipe=recipe)
        marks.append(time.perf_counter())
        loader.set_epoch(epoch)
        sum(1 for _ in loader)
        times.append(np.diff([*marks, time.perf_counter()]))
    ours, loading = np.transpose(times[1:])
    row = [f"{1e3 * each:.0f}" for each in (times[0][0], np.median(ours), np.median(loading))]
    print_table(f"{name}, ms", ("first forecast", "a later one", "the Loader's epoch"), [row])
    return Ratio(f"Forecast / Loader: {name}", divide(ours, loading), at_most=0.05)


def aim_and_forecast(coco, cores, rounds):
    pasting = ef.recipes.Yolo(work.SIZE, augment=[*ef.ops.yolo(), ef.ops.CopyPaste(2)])
    recipes = {"Yolo": RECIPES["yolo"], "CopyPaste": pasting, "segment": RECIPES["yolo_segment"]}
    with write_yolo(coco) as folder:
        return [
            cost_of_aiming("yolo", folder, cores, rounds),
            *(
                forecast_times(name, ef.load_dataset(folder / recipe.task), recipe, min(rounds, 2))
                for name, recipe in recipes.items()
            ),
        ]


def aim_and_forecast_of_maps(camvid, cores, rounds):
    data = ef.load_dataset(camvid, split="train", void=VOID)
    return [
        forecast_times("Segmentation", data, RECIPES["segmentation"], rounds),
        cost_of_aiming("segmentation", camvid, cores, rounds),
    ]
