"""Tar shards, as the webdataset package writes them: a shuffled epoch, and their index."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import median

from benchmarks import fresh, work
from benchmarks.results import Ratio, divide, print_table

EPOCH_IMAGES, INDEXED_IMAGES, PER_SHARD, CLASSES = 2000, 10_000, 500, 10

# Each times its second epoch. Neither keeps a decoded image.
OURS = """
import evenfeed as ef

recipe = ef.recipes.Classification(224)
loader = ef.Loader(ef.load_dataset({path!r}), recipe, 64, cache=None)
epoch = lambda: sum(len(batch["index"]) for batch in loader)
"""
THEIRS = """
import glob, torch, webdataset
from torchvision import transforms as t

normalise = t.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
steps = t.Compose([t.RandomResizedCrop(224), t.RandomHorizontalFlip(), t.ToTensor(), normalise])
samples = webdataset.WebDataset(glob.glob({path!r} + "/*.tar"), shardshuffle=100).shuffle(500)
samples = samples.decode("pil").to_tuple("jpg", "cls").map_tuple(steps, int).batched(64)
loader = torch.utils.data.DataLoader(samples, None, num_workers={cores}, persistent_workers=True)
epoch = lambda: sum(len(labels) for _, labels in loader)
"""
RATE = """
import time
epoch()
started = time.perf_counter()
print(epoch() / (time.perf_counter() - started))
"""


def write_shards(coco, folder, count, loose=None):
    """`loose` gets the same images, in a folder for each class."""
    from webdataset import ShardWriter

    photos = [Path(item.path).read_bytes() for item in work.read_items(coco)]
    folder.mkdir()
    with ShardWriter(f"{folder}/train-%04d.tar", maxcount=PER_SHARD, verbose=0) as writer:
        for n in range(count):
            writer.write({"__key__": f"{n:07}", "jpg": photos[n % len(photos)], "cls": n % CLASSES})
            if loose:
                (loose / str(n % CLASSES)).mkdir(parents=True, exist_ok=True)
                (loose / f"{n % CLASSES}/{n:07}.jpg").write_bytes(photos[n % len(photos)])


def shard_epochs(coco, cores, rounds):
    with tempfile.TemporaryDirectory() as name:
        shards, loose = Path(name, "shards"), Path(name, "files")
        write_shards(coco, shards, EPOCH_IMAGES, loose)
        programs = {
            "shards": OURS.format(path=str(shards)),
            "loose files": OURS.format(path=str(loose)),
            "WebDataset": THEIRS.format(path=str(shards), cores=cores),
        }
        rates = {kind: [] for kind in programs}
        for _ in range(min(rounds, 3)):
            for kind, program in programs.items():
                rates[kind].append(fresh.run(program + RATE))
    rows = [(kind, f"{median(each):.0f}") for kind, each in rates.items()]
    print_table("Classification(224), shuffled", ("", "images/s"), rows)
    return [
        Ratio(f"Shards / {kind}", divide(rates["shards"], rates[kind]), at_least=target)
        for kind, target in (("loose files", 0.9), ("WebDataset", 1.5))
    ]


def shard_indexing(coco, cores, rounds):
    """The shards are in the system's cache for both. `tar` lists each with its sizes."""
    from evenfeed.labels.files.tar_shards import Shards

    def seconds(job):
        started = time.perf_counter()
        job()
        return time.perf_counter() - started

    def list_with_tar():
        for file in files:
            subprocess.run(["tar", "-tvf", file], stdout=subprocess.DEVNULL, check=True)

    with tempfile.TemporaryDirectory() as name:
        write_shards(coco, Path(name, "shards"), INDEXED_IMAGES)
        files, cache = sorted(map(str, Path(name).glob("shards/*"))), Path(name, "cache")
        usual, os.environ["EVENFEED_CACHE"] = os.environ.copy(), str(cache)
        jobs, results = (list_with_tar, lambda: Shards(files), lambda: Shards(files)), []
        for _ in range(rounds + 1):
            shutil.rmtree(cache, ignore_errors=True)
            results.append(list(map(seconds, jobs)))
        del os.environ["EVENFEED_CACHE"]
        os.environ.update(usual)
    tar, first, again = zip(*results[1:], strict=True)
    row = (f"{1000 * median(each):.1f}" for each in (tar, first, again))
    print_table(f"Indexing {INDEXED_IMAGES:,} samples, in ms", ("tar", "first", "again"), [row])
    return [
        Ratio("Indexing shards / tar", divide(first, tar), at_most=1),
        Ratio("The same again / tar", divide(again, tar), at_most=0.05),
    ]
