"""`evenfeed bench`: how fast a Loader feeds this dataset, and where its time goes."""

import time
from typing import Any

from evenfeed.cli import sources, terminal
from evenfeed.cli.options import Source
from evenfeed.cli.recipes import make_recipe
from evenfeed.core import checks
from evenfeed.display import progress, wording
from evenfeed.loading.loader import Loader
from evenfeed.sampling.ranks import cores_per_rank


def run(
    source: Source,
    recipe_name: str | None,
    size: int | None,
    batch_size: int,
    workers: int | None,
    seconds: float,
    *,
    as_json: bool,
) -> None:
    checks.positive("--seconds", seconds, 86_400)
    subject, data = sources.load_images(source, "bench")
    without_boxes = "segmentation" if subject.has_label_maps else "classification"
    recipe_name = recipe_name or ("retinanet" if subject.has_boxes else without_boxes)
    recipe, code = make_recipe(recipe_name, size, masks=None if subject.has_masks else False)
    workers = cores_per_rank(1) if workers is None else workers
    batch_size = min(batch_size, len(data))
    with Loader(data, recipe, batch_size, workers=workers, world_size=1) as loader:
        with progress.status("Warming up (the first run compiles the kernels)"):
            loader.batch(epoch=0, step=0)
        with progress.status(f"Feeding for {seconds:g} s"):
            # The clock starts before the threads do, so that prefetched batches are timed too.
            started, elapsed, batches = time.perf_counter(), 0.0, loader.steps()
            while elapsed < seconds:
                next(batches)
                elapsed = time.perf_counter() - started

    stats = loader.stats
    result = {
        "recipe": code,
        "batch_size": batch_size,
        "workers": workers,
        "images": stats.images,
        "seconds": elapsed,
        "images_per_second": stats.images / elapsed,
        "stage_seconds": stats.seconds,
    }
    if as_json:
        terminal.print_json(result)
    else:
        _print(result, len(data))


def _print(result: dict[str, Any], dataset_size: int) -> None:
    rate, images, stages = result["images_per_second"], result["images"], result["stage_seconds"]
    terminal.say(f"{rate:,.0f} images/s", style="bold green")
    terminal.say(
        f"{result['recipe']} in batches of {result['batch_size']} on "
        f"{wording.counted(result['workers'], 'worker')}: {images:,} images in "
        f"{result['seconds']:.1f} s. An epoch of {dataset_size:,} takes "
        f"{dataset_size / rate:,.1f} s."
    )
    total = sum(stages.values())
    rows: list[terminal.Row] = [
        [name, f"{1000 * own / images:.2f}", f"{own / total:.0%}", terminal.bar(own / total, 30)]
        for name, own in stages.items()
    ]
    terminal.print_table(["stage", "ms an image", "share", ""], rows)
    cached = " Files that were read again came from the system's cache." * (images > dataset_size)
    terminal.say(f"Stages are summed over the workers, and decoding includes reading.{cached}")
