"""Data on its way out: the peak memory of saving, and finding duplicates."""

import io
import json
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from PIL import Image
from scipy.fft import idctn

import evenfeed as ef
from benchmarks import fresh, work
from benchmarks.results import Ratio, divide, print_table
from benchmarks.samplers import race
from evenfeed.core import storage
from evenfeed.evaluation.similarity import group_similar
from evenfeed.images.thumbnails import SIDE

ALLOWANCE_MB = 100
# The file, the boxes, and whether they have their polygons.
SAVES = (
    ("a.json", 300_000, False),
    ("a.json", 3_000_000, False),
    ("a.json", 300_000, True),
    ("data.yaml", 300_000, False),
)
FEW_HASHES, MANY_HASHES = 100_000, 1_000_000
CHANGES = {
    "halved": (lambda image: image.resize((image.width // 2, image.height // 2)), 75),
    "recompressed": (lambda image: image, 30),
    "mirrored": (lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT), 75),
    "turned": (lambda image: image.transpose(Image.Transpose.ROTATE_90), 75),
}

# Freed memory is given back first, so that saving cannot hide in what building left behind.
SAVE = """
import ctypes, gc, time, warnings
import numpy as np
import evenfeed as ef

def megabytes(name):
    with open("/proc/self/status") as status:
        return next(int(line.split()[1]) for line in status if line.startswith(name)) * 1024 / 1e6

warnings.simplefilter("ignore", ef.EvenfeedWarning)
real = ef.load_dataset({source!r}, images={images!r})
data = real.subset(np.tile(np.arange(len(real)), -(-{boxes} // len(real.objects))))
gc.collect()
ctypes.CDLL(None).malloc_trim(0)
with open("/proc/self/clear_refs", "w") as peak:
    peak.write("5")
before, started = megabytes("VmRSS"), time.perf_counter()
data.save({target!r})
print([time.perf_counter() - started, before, megabytes("VmHWM") - before])
"""


def save_memory(coco, cores, rounds):
    """COCO's real annotations, repeated. The peak is the same in every run, so there is one."""
    rows, ratios = [], []
    for name, boxes, has_masks in SAVES:
        with tempfile.TemporaryDirectory() as folder:
            file = json.loads((coco / "annotations/instances_train2017.json").read_text())
            for record in () if has_masks else file["annotations"]:
                del record["segmentation"]
            Path(folder, "in.json").write_text(json.dumps(file))
            places = {"source": f"{folder}/in.json", "target": f"{folder}/out/{name}"}
            program = SAVE.format(images=str(coco / "train2017"), boxes=boxes, **places)
            seconds, before, more = fresh.run(program)
        format = "YOLO" if name.endswith(".yaml") else "COCO"
        case = f"{format}, {boxes:,} {'polygons' if has_masks else 'boxes'}"
        rows.append((case, f"{seconds:.1f}", f"{before:.0f}", f"{more:.1f}"))
        ratios.append(Ratio(f"Saving {case}: MB over the Dataset", [more], at_most=ALLOWANCE_MB))
    print_table("Saving", ("", "seconds", "MB before", "peak MB over that"), rows)
    return ratios


def changed(path, change, quality):
    file = io.BytesIO()
    change(Image.open(path).convert("RGB")).save(file, "JPEG", quality=quality)
    return file.getvalue()


def duplicates(coco, cores, rounds):
    paths = [item.path for item in work.read_items(coco)]
    data = ef.Dataset.from_arrays(paths, labels=[0] * len(paths))

    def decode_whole():
        sizes = storage.each(
            lambda item: data[item].image.size,
            range(len(data)),
            is_remote=False,
            local_threads=cores,
        )
        return sum(sizes)

    jobs = {
        "find_duplicates": partial(ef.find_duplicates, data, similar=True),
        "decoding": decode_whole,
    }
    ours, whole = race(f"{len(paths)} photos, on {cores} threads", jobs, rounds).values()
    ratios = [
        Ratio("Decoding whole / find_duplicates(similar=True)", divide(whole, ours), at_least=1)
    ]

    images = paths + [changed(path, *way) for way in CHANGES.values() for path in paths]
    groups = ef.find_duplicates(
        ef.Dataset.from_arrays(images, labels=[0] * len(images)), similar=True
    )
    originals, *copies = groups.reshape(-1, len(paths))
    for name, own in zip(CHANGES, copies, strict=True):
        ratios.append(Ratio(f"Share found: {name}", [np.mean(own == originals)], at_least=0.98))
    apart = len(set(originals.tolist())) / len(paths)
    return [*ratios, Ratio("Share of different photos kept apart", [apart], at_least=1)]


def random_thumbnails(count):
    """Pictures whose detail fades as a photo's does. The last tenth are noisy, turned copies."""
    rng, steps = np.random.default_rng(0), np.arange(SIDE, dtype=np.float32)
    strength = 300 / np.hypot(steps[:, None], steps).clip(1) ** 1.5
    thumbnails, copies = np.empty((count, SIDE, SIDE), np.uint8), count // 10
    for part in np.array_split(thumbnails, 100):
        waves = rng.standard_normal(part.shape, np.float32) * strength
        part[:] = (128 + idctn(waves, axes=(1, 2), norm="ortho")).clip(0, 255)
    noise = rng.integers(-1, 2, (copies, SIDE, SIDE), np.int16)
    thumbnails[-copies:] = (np.rot90(thumbnails[:copies], axes=(1, 2)) + noise).clip(0, 255)
    return thumbnails


def duplicate_scale(coco, cores, rounds):
    groups, jobs = {}, {}
    for count in FEW_HASHES, MANY_HASHES:
        thumbnails = random_thumbnails(count)
        jobs[f"{count:,}"] = lambda own=thumbnails: groups.update({len(own): group_similar(own)})
    few, many = race("Hashing and grouping thumbnails", jobs, min(rounds, 3)).values()
    found, copies = groups[MANY_HASHES], MANY_HASHES // 10
    per_item = divide(many, [seconds * MANY_HASHES / FEW_HASHES for seconds in few])
    apart = len(np.unique(found[:-copies])) / (MANY_HASHES - copies)
    return [
        Ratio("Grouping: time per hash, 1M / 0.1M", per_item, at_most=2),
        Ratio(
            "Grouping 1M: share found", [np.mean(found[:copies] == found[-copies:])], at_least=0.98
        ),
        Ratio("Grouping 1M: share kept apart", [apart], at_least=0.999),
    ]
