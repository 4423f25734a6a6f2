"""`evenfeed bench`: how fast a Loader feeds this dataset, and where its time goes."""

import time
from collections import Counter
from collections.abc import Iterable
from itertools import chain, islice, repeat
from typing import Any

from evenfeed.cli import sources, terminal
from evenfeed.cli.options import Source
from evenfeed.cli.recipes import make_recipe
from evenfeed.core import checks
from evenfeed.display import progress, wording
from evenfeed.loading.loader import Loader, stream_of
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
    masks = None if subject.has_masks else False
    recipe, code = make_recipe(recipe_name, size, subject, masks=masks)
    workers = cores_per_rank(1) if workers is None else workers
    batch_size = min(batch_size, len(data))
    with progress.status("Warming up (the first run compiles the kernels)"):
        Loader(data, recipe, batch_size, workers=workers, world_size=1, cache=None).batch(0, 0)
    with Loader(data, recipe, batch_size, workers=workers, world_size=1) as loader:
        with progress.status(f"Feeding the first epoch for up to {seconds:g} s"):
            first = _timed(loader, loader, seconds)
        # A long epoch is not waited for. The batches that it got to stand for all that is cached.
        count, share = loader.stats.batches, stream_of(loader).context.cache.share_that_fits()
        with progress.status(f"Feeding from the cache for {seconds:g} s"):
            is_whole = count == len(loader)
            again = chain.from_iterable(_first_batches(loader, count) for _ in repeat(None))
            later = _timed(loader, loader.steps() if is_whole else again, seconds)
    if not is_whole:
        rates = later["images_per_second"], first["images_per_second"]
        later["images_per_second"] = 1 / (share / rates[0] + (1 - share) / rates[1])

    result = {"recipe": code, "batch_size": batch_size, "workers": workers, **first}
    result["later_epoch"] = later | {"cached_share": share}
    if as_json:
        terminal.print_json(result)
    else:
        _print(result, len(data))


def _first_batches(loader: Loader, count: int) -> Iterable[object]:
    loader.load_state_dict(loader.state_dict() | {"epoch": 0, "step": 0})
    return islice(loader, count)


def _timed(loader: Loader, batches: Iterable[object], seconds: float) -> dict[str, Any]:
    """The clock starts before the threads do, so that prefetched batches are timed too."""
    stats, started = loader.stats, time.perf_counter()
    earlier_images, earlier_seconds = stats.images, Counter(stats.seconds)
    for _ in batches:
        if (elapsed := time.perf_counter() - started) >= seconds:
            break
    images = stats.images - earlier_images
    return {
        "images": images,
        "seconds": elapsed,
        "images_per_second": images / elapsed,
        "stage_seconds": {name: own - earlier_seconds[name] for name, own in stats.seconds.items()},
    }


def _print(first: dict[str, Any], dataset_size: int) -> None:
    later = first["later_epoch"]
    rates = first["images_per_second"], later["images_per_second"]
    terminal.say(
        f"{rates[0]:,.0f} images/s in the first epoch, {rates[1]:,.0f} in later ones",
        style="bold green",
    )
    terminal.say(
        f"{first['recipe']} in batches of {first['batch_size']} on "
        f"{wording.counted(first['workers'], 'worker')}. An epoch of {dataset_size:,} takes "
        f"{dataset_size / rates[0]:,.1f} s, and then {dataset_size / rates[1]:,.1f} s, with "
        f"{later['cached_share']:.0%} of the images in the cache."
    )
    rows: list[terminal.Row] = [
        [name, *(f"{1e3 * e['stage_seconds'][name] / e['images']:.2f}" for e in (first, later))]
        for name in first["stage_seconds"]
    ]
    terminal.print_table(["ms an image", "first epoch", "later"], rows)
    terminal.say("Stages are summed over the workers, and decoding includes reading.")
