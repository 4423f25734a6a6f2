"""`evenfeed demo`: the main job, on the demo dataset."""

import itertools
import os
import time
from typing import Any

from evenfeed.cli import terminal
from evenfeed.cli.output import PICTURES, checked_file, save_picture
from evenfeed.demo import demo_dataset
from evenfeed.display import progress, wording
from evenfeed.labels.labels import Labels
from evenfeed.loading.loader import Loader
from evenfeed.recipes import RetinaNet
from evenfeed.report.picture import draw_batch
from evenfeed.sampling.strategies.repeat_factor import RepeatFactor

_SIZE = 256
_BATCH_SIZE = 16
_CODE = f"""\
import evenfeed as ef
data = ef.demo_dataset()
recipe, strategy = ef.recipes.RetinaNet({_SIZE}), ef.RepeatFactor(data, power=1.0)
for batch in ef.Loader(data, recipe, {_BATCH_SIZE}, strategy=strategy): ..."""
_CAPTION = "What the model gets. Dots: positive anchors. Boxes: their targets. Grey: padding."


def run(wanted: str | None, *, force: bool, as_json: bool) -> None:
    names = (f"evenfeed-demo{f'-{n}' if n > 1 else ''}.png" for n in itertools.count(1))
    default = next(name for name in names if force or not os.path.lexists(name))
    output = checked_file(wanted or default, PICTURES, force)

    with progress.status("Drawing the demo dataset (first run only)"):
        data = demo_dataset()
    strategy = RepeatFactor(data, power=1.0)
    loader = Loader(data, RetinaNet(_SIZE, flat=True), _BATCH_SIZE, strategy=strategy, world_size=1)
    with progress.status("Compiling the kernels (first run only)"):
        first_batch = loader.batch(epoch=0, step=0)

    started = time.perf_counter()
    for _ in progress.track(loader, len(loader), "Feeding an epoch"):
        pass
    seconds = time.perf_counter() - started
    save_picture(draw_batch(first_batch, data.classes, _CAPTION, _SIZE), output)

    before, after = Labels(data).instance_counts.tolist(), loader.stats.classes
    result = {
        "images": len(data),
        "epoch_images": loader.stats.images,
        "classes": [
            {"name": name, "before": count, "after": after[name]}
            for name, count in zip(data.classes, before, strict=True)
        ],
        "seconds": seconds,
        "images_per_second": loader.stats.images / seconds,
        "picture": str(output),
    }
    if as_json:
        terminal.print_json(result)
    else:
        _print(result)


def _print(result: dict[str, Any]) -> None:
    before, after = ([row[when] for row in result["classes"]] for when in ("before", "after"))
    rows = []
    for own in result["classes"]:
        cells: terminal.Row = [own["name"]]
        for when, style in ("before", "cyan"), ("after", "green"):
            cells += [f"{own[when]:,}", terminal.bar(own[when] / max(after), 20, style)]
        rows.append([*cells, f"{own['after'] / own['before']:.1f}x"])
    terminal.say(f"Objects per class in {result['images']} images, and in one balanced epoch:")
    terminal.print_table(["class", "before", "", "after", "", "gain"], rows)
    terminal.say(
        f"Commonest to rarest: {wording.ratio(max(before) / min(before))} before, "
        f"{wording.ratio(max(after) / min(after))} after.",
        f"Fed {result['epoch_images']:,} images with RetinaNet targets in {result['seconds']:.2f} "
        f"s: {result['images_per_second']:,.0f} images/s.",
        f"Drew the first batch in {result['picture']}.",
        "",
        "The same in Python:",
    )
    terminal.print_code(_CODE)
