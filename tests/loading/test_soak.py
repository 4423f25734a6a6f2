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


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="reads its usage from /proc")
@pytest.mark.filterwarnings("ignore:Using another item")
@pytest.mark.parametrize(("make", "rows"), [(with_anchors, 4000), (with_mixing, 1200)])
def test_the_stream_survives_every_fault_and_nothing_grows(tmp_path, make, rows):
    (data, recipe), steps = make(tmp_path), int(os.getenv("EVENFEED_SOAK", rows)) // BATCH

    def new_loader(workers, **options):
        options |= {"strategy": ef.RepeatFactor(data), "workers": workers, "on_error": "replace"}
        return ef.Loader(data, recipe, BATCH, **options)

    unbroken = new_loader(0)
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
        loader = new_loader(rng.choice([0, 1, 2, 5]), window_bytes=rng.choice([0, 2**16, 2**29]))
        loader.load_state_dict(json.loads(state))
        usages.append(usage())

    assert sorted(Path(file).name for file in unbroken.stats.errors) == ["11.jpg", "7.jpg"]
    megabytes, threads, files = zip(*usages, strict=True)
    third = len(usages) // 3
    print(f"{done * BATCH:,} rows; MB:", *(f"{each:.0f}" for each in megabytes))
    assert max(megabytes[-third:]) < max(megabytes[:-third]) + 20
    assert len(set(threads)) == len(set(files)) == 1
