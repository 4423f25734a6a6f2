"""A long run with faults. EVENFEED_SOAK sets the number of images, for a longer one."""

import gc
import hashlib
import itertools
import json
import os
import random
import threading
from pathlib import Path

import pytest

import evenfeed as ef
from evenfeed.data.sample import source_of
from tests.builders import leaves, random_dataset

BATCH = 8
STEPS = int(os.getenv("EVENFEED_SOAK", "4000")) // BATCH
RECIPE = ef.recipes.RetinaNet(128, anchors=ef.Anchors(3, 5))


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


@pytest.fixture
def data(tmp_path):
    """Files, of which one is damaged and one is missing."""
    source = random_dataset(60, broken=[7])
    paths = [tmp_path / f"{item}.jpg" for item in range(len(source))]
    for item in set(range(len(source))) - {11}:
        paths[item].write_bytes(source_of(source[item]).stored().content)
    boxes = [source.objects.boxes[a:b] for a, b in itertools.pairwise(source.objects.offsets)]
    return ef.Dataset.from_arrays(paths, labels=[s.labels for s in source], boxes=boxes)


@pytest.mark.skipif(not os.path.isdir("/proc/self"), reason="reads its usage from /proc")
@pytest.mark.filterwarnings("ignore:Using another item")
def test_the_stream_survives_every_fault_and_nothing_grows(data):
    def new_loader(workers):
        strategy = ef.RepeatFactor(data)
        return ef.Loader(
            data, RECIPE, BATCH, strategy=strategy, workers=workers, on_error="replace"
        )

    reference = new_loader(0).steps()
    rng, loader, kept, usages = random.Random(0), new_loader(2), [], []
    done = 0
    while done < STEPS:
        stream = loader.steps()
        for batch in itertools.islice(stream, rng.randint(1, max(STEPS // 40, 1))):
            assert digest(batch) == digest(next(reference)), f"step {done}"
            done += 1
            if rng.random() < 0.1:
                kept.append((batch, digest(batch)))
            while len(kept) > 3:
                assert digest(kept[0][0]) == kept.pop(0)[1]
        del stream  # abandoned, with batches in the making
        state = json.dumps(loader.state_dict())
        loader = new_loader(rng.choice([0, 1, 2, 5]))
        loader.load_state_dict(json.loads(state))
        usages.append(usage())

    megabytes, threads, files = zip(*usages, strict=True)
    third = len(usages) // 3
    assert max(megabytes[-third:]) < max(megabytes[:-third]) + 20
    assert len(set(threads)) == len(set(files)) == 1
