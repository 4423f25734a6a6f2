"""The time for an epoch of indices, beside the samplers that people use today."""

import json
import statistics
import tempfile
import time
from collections import deque
from functools import partial
from pathlib import Path

import numpy as np
from scipy import sparse

import evenfeed as ef
from benchmarks import fresh
from benchmarks.results import Ratio, divide, print_table

ITEMS, MANY_ITEMS, BATCH_SIZE = 1_000_000, 20_000_000, 64


def long_tail(items, classes=1000):
    """Class c has a share in proportion to 1 / (c + 1), and the items are in no order."""
    ends = np.cumsum(1 / np.arange(1, classes + 1))
    sizes = np.diff(np.rint(ends / ends[-1] * items).astype(int), prepend=0)
    labels = np.repeat(np.arange(classes), sizes)
    np.random.default_rng(0).shuffle(labels)
    return labels


def like_lvis(info_file, items=100_000):
    """Each class has LVIS's numbers of images and of objects, on images drawn at random."""
    rng, rows, columns = np.random.default_rng(0), [], []
    classes = json.loads(info_file.read_text())
    for label, info in enumerate(classes):
        images = rng.choice(items, info["image_count"], replace=False)
        rows += [images, rng.choice(images, info["instance_count"] - len(images))]
        columns.append(np.full(info["instance_count"], label))
    cells = np.concatenate(rows), np.concatenate(columns)
    return sparse.coo_array((np.ones(len(cells[0])), cells), shape=(items, len(classes)))


def drain(batches):
    """Take each list and drop it, as a DataLoader does."""
    return lambda: deque(batches, maxlen=0)


def race(title, jobs, rounds):
    """Each job's seconds by round, after a warm-up round."""
    seconds = {name: [] for name in jobs}
    for _ in range(rounds + 1):
        for name, job in jobs.items():
            started = time.perf_counter()
            job()
            seconds[name].append(time.perf_counter() - started)
    seconds = {name: each[1:] for name, each in seconds.items()}
    rows = [(name, f"{statistics.median(each) * 1e3:,.1f}") for name, each in seconds.items()]
    print_table(title, ("job", "ms"), rows)
    return seconds


def samplers(longtail, cores, rounds):
    from pytorch_metric_learning.samplers import MPerClassSampler
    from torch.utils.data import BatchSampler, WeightedRandomSampler

    def ours(strategy):
        return ef.BatchSampler(strategy, BATCH_SIZE)

    labels = long_tail(ITEMS)
    weights = 1 / np.bincount(labels)[labels]
    weighted = BatchSampler(WeightedRandomSampler(weights, ITEMS), BATCH_SIZE, drop_last=False)
    m_per_class = MPerClassSampler(labels, 4, BATCH_SIZE, length_before_new_iter=ITEMS)
    balanced, lvis = (
        ours(ef.Balanced(labels)),
        like_lvis(longtail / "lvis/lvis_v1_train_cat_info.json"),
    )
    jobs = {
        "torch": drain(weighted),
        "Balanced": drain(balanced),
        "Weighted": drain(ours(ef.Weighted(weights))),
        "torch, lists kept": lambda: list(weighted),
        "Balanced, lists kept": lambda: list(balanced),
        "MPerClassSampler": drain(BatchSampler(m_per_class, BATCH_SIZE, drop_last=False)),
        "per_class=4": drain(ours(ef.Balanced(labels, per_class=4))),
        "solve_weights": lambda: ef.solve_weights(lvis),
    }
    took = race(f"An epoch of {ITEMS:,} items in 1,000 classes", jobs, rounds)

    def ratio(slow, fast, **target):
        return Ratio(f"{slow} / {fast}", divide(took[slow], took[fast]), **target)

    return [
        ratio("torch", "Balanced", at_least=5),
        ratio("torch", "Weighted", at_least=5),
        ratio("torch, lists kept", "Balanced, lists kept"),
        ratio("MPerClassSampler", "per_class=4", at_least=80),
        ratio("solve_weights", "torch", at_most=15),
        *_capped(rounds),
    ]


def _capped(rounds, speakers=6000):
    from espnet2.samplers.category_balanced_sampler import CategoryBalancedSampler

    # About the sizes in VoxCeleb2: from some tens of utterances to 500.
    sizes = np.random.default_rng(0).gamma(2, 85, speakers).clip(20, 500).astype(int)
    lines = (f"s{s} " + " ".join(f"s{s}-u{u}" for u in range(n)) for s, n in enumerate(sizes))
    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder, "category2utt")
        file.write_text("\n".join(lines))
        strategy, batch_counts = ef.Capped(ef.load_labels(file)), []
        indices = ef.BatchSampler(strategy, BATCH_SIZE)

        def espnet():  # it makes a new sampler for each epoch
            options = {"category2utt_file": str(file), "epoch": len(batch_counts)}
            batch_counts.append(len(CategoryBalancedSampler(BATCH_SIZE, **options)))

        jobs = {
            "ESPnet": espnet,
            "Capped": drain(indices),
            "Capped, keys": drain(ef.BatchSampler(strategy, BATCH_SIZE, keys=True)),
        }
        took = race(
            f"An epoch of {sizes.sum():,} utterances by {speakers:,} speakers", jobs, rounds
        )
    return [
        Ratio("ESPnet / Capped", divide(took["ESPnet"], took["Capped"]), at_least=25),
        Ratio("ESPnet / Capped, keys", divide(took["ESPnet"], took["Capped, keys"])),
        Ratio("Batches, Capped / ESPnet", [len(indices) / max(batch_counts)], at_least=1),
    ]


def make(name, labels):
    if name == "Capped":  # a cap that lets the long tail use every item
        return ef.Capped(labels, cap=BATCH_SIZE)
    return getattr(ef, name)(labels)  # as weights, the labels are numbers like any others


def sampler_scale(longtail, cores, rounds):
    ratios = []
    for name in ("Balanced", "Weighted", "Capped"):
        few, many = (make(name, long_tail(n)) for n in (ITEMS, MANY_ITEMS))
        jobs = {
            "1M, epoch 0": partial(_take_epoch, few, 0),
            "1M, epoch 10^9": partial(_take_epoch, few, 10**9),
            "20M, epoch 0": partial(_take_epoch, many, 0),
        }
        first, late, big = race(name, jobs, rounds).values()
        per_item = divide(big, [seconds * MANY_ITEMS / ITEMS for seconds in first])
        ratios += [
            Ratio(f"{name}: time per item, 20M / 1M", per_item, at_most=2),
            Ratio(f"{name}: epoch 10^9 / epoch 0", divide(late, first), at_most=1.1),
            Ratio(f"{name}: peak bytes per item, 20M", [_peak_bytes(name)], at_most=40),
        ]
    return ratios


def _take_epoch(strategy, epoch):
    sampler = ef.BatchSampler(strategy, BATCH_SIZE)  # a new one, since a sampler keeps its plan
    sampler.set_epoch(epoch)
    drain(sampler)()


def _peak_bytes(name):
    """Making the strategy and taking two epochs, beyond a process that only holds the labels."""
    maker = f"make({name!r}, labels)"
    setup = (
        "import evenfeed as ef\nfrom benchmarks.samplers import drain, long_tail, make\n"
        f"labels = long_tail(50_000)\n{maker}.plan({BATCH_SIZE})\nlabels = long_tail({MANY_ITEMS})"
    )
    job = f"epoch = drain(ef.BatchSampler({maker}, {BATCH_SIZE}))\nepoch()\nepoch()"
    return (fresh.measure(job, setup)[1] - fresh.measure("", setup)[1]) * 1e6 / MANY_ITEMS
