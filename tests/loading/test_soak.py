"""Long runs with faults. EVENFEED_SOAK sets the number of rows in each, for longer ones."""

import gc
import hashlib
import itertools
import json
import os
import random
import threading
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.data.sample import source_of
from tests.builders import encoded, leaves, random_dataset, shapes_dataset

BATCH = 8
MIXING = [ef.ops.CopyPaste(0.2), *ef.ops.yolo(mosaic=0.5, mixup=0.2)]
NEWER = [
    *ef.ops.yolo(mosaic=0.5, cutmix=0.3, copy_paste=0.3, perspective=0.0005),
    ef.ops.OneOf(ef.ops.RandAugment(), ef.ops.Gray(1)),
    ef.ops.Erase(),
]
CACHES = [{}, {}, {"cache_bytes": 2**18}, {"cache": None}]


def digest(batch):
    whole = hashlib.sha1()
    for array in leaves(batch).values():
        whole.update(array.tobytes())
    return whole.digest()


def usage():
    gc.collect()
    megabytes = (
        int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6
    )
    return megabytes, threading.active_count(), len(os.listdir("/proc/self/fd"))


def as_files(folder, contents):
    """Of these files, one is damaged and one is missing."""
    paths = [folder / f"{item}.jpg" for item in range(len(contents))]
    for item in set(range(len(contents))) - {11}:
        paths[item].write_bytes(b"no image" if item == 7 else contents[item])
    return paths


def with_anchors(folder):
    source = random_dataset(60)
    paths = as_files(folder, [source_of(sample).stored().content for sample in source])
    boxes = [source.objects.boxes[a:b] for a, b in itertools.pairwise(source.objects.offsets)]
    data = ef.Dataset.from_arrays(paths, labels=[s.labels for s in source], boxes=boxes)
    return data, ef.recipes.RetinaNet(128, anchors=ef.Anchors(3, 5))


def with_mixing(folder):
    """An epoch has enough steps for the window of decoded images to drop some."""
    source = list(shapes_dataset(120))
    paths = as_files(folder, [encoded(sample.image[::2, ::2]) for sample in source])
    masks = [np.asarray(sample.masks)[:, ::2, ::2] for sample in source]
    data = ef.Dataset.from_arrays(paths, labels=[s.labels for s in source], masks=masks)
    return data, ef.recipes.Detection(48, augment=MIXING, max_instances=48)


def with_tiles(folder):
    """Tiles of the damaged and the missing file cannot be read."""
    source = list(shapes_dataset(40))
    paths = as_files(folder, [encoded(sample.image) for sample in source])
    fields = {name: [getattr(s, name) for s in source] for name in ("labels", "masks")}
    data = ef.Dataset.from_arrays(paths, sizes=[s.image.shape[:2] for s in source], **fields)
    tiles = data.tiles(max(source[0].image.shape) * 3 // 4)
    return tiles, ef.recipes.Detection(32, masks=True, augment=NEWER, max_instances=96)


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="reads its usage from /proc")
@pytest.mark.filterwarnings("ignore:Using another item")
@pytest.mark.parametrize(
    ("make", "rows"), [(with_anchors, 2400), (with_mixing, 1000), (with_tiles, 600)]
)
def test_the_stream_survives_every_fault_and_nothing_grows(tmp_path, make, rows):
    (data, recipe), steps = make(tmp_path), int(os.getenv("EVENFEED_SOAK", rows)) // BATCH

    def new_loader(workers, **options):
        options |= {"strategy": ef.RepeatFactor(data), "workers": workers, "on_error": "replace"}
        return ef.Loader(data, recipe, BATCH, **options)

    unbroken = new_loader(0, cache=None)
    reference = unbroken.steps()
    rng, loader, kept, usages = random.Random(0), new_loader(2), [], []
    done = 0
    while done < steps:
        stream = loader.steps()
        for batch in itertools.islice(stream, rng.randint(1, max(steps // 40, 1))):
            assert digest(batch) == digest(next(reference)), f"step {done}"
            done += 1
            if rng.random() < 0.1:
                kept.append((batch, digest(batch)))
            while len(kept) > 3:
                assert digest(kept[0][0]) == kept.pop(0)[1]
        del stream  # abandoned, with batches in the making
        state = json.dumps(loader.state_dict())
        if rng.random() < 0.5:  # Otherwise it goes on with what it has cached.
            options = {"window_bytes": rng.choice([0, 2**16, None]), **rng.choice(CACHES)}
            loader = new_loader(rng.choice([0, 1, 2, 5]), **options)
        loader.load_state_dict(json.loads(state))
        usages.append(usage())

    assert {Path(file).name.split()[0] for file in unbroken.stats.errors} == {"11.jpg", "7.jpg"}
    megabytes, threads, files = zip(*usages, strict=True)
    third = len(usages) // 3
    print(f"{done * BATCH:,} rows; MB:", *(f"{each:.0f}" for each in megabytes))
    assert max(megabytes[-third:]) < max(megabytes[:-third]) + 20
    assert len(set(threads)) == len(set(files)) == 1
