"""What is compared. It runs on every release, so it may use only names that the first one has."""

import itertools
import pickle
import random
import tempfile
from functools import cache, partial
from pathlib import Path

import numpy as np

import evenfeed as ef
from tests.releases.inputs import picture

ANCHORS = ef.Anchors(3, 5, 2)
FILES = ("coco", "photos", "yolo", "voc", "tfrecord", "class_folders", "broken_coco", "broken_yolo")
DATASETS = (*FILES, "arrays", "joined")


def turn(sample, rng):
    """A transform that changes the image's size, and drops an object."""
    width, keep = sample.image.shape[1], rng.random(len(sample.labels)) < 0.8
    x0, y0, x1, y1 = sample.boxes.T
    return sample.replace(
        image=np.rot90(sample.image),
        boxes=np.stack([y0, width - x1, y1, width - x0], axis=1),
        masks=np.rot90(sample.masks, axes=(1, 2)) if sample.has_mask.any() else None,
        keep=keep,
    )


def scribble(sample, rng):
    """A transform that writes into its copies."""
    sample.image[::3] = rng.integers(256)
    sample.boxes[:, 2:] += 1.5
    sample.labels[:1] = 0
    if sample.has_mask.any():
        sample.masks[0, ::2] = 0
    return sample


def halve(sample, rng):
    """A transform that leaves the masks behind, which is an error only where they are used."""
    return sample.replace(image=sample.image[::2, ::2], boxes=sample.boxes / 2)


def function(sample, rng):
    return {"corner": sample.image[0, 0], "more": {"n": len(sample.boxes), "draw": rng.random(2)}}


AUGMENTS = {
    "default": ef.Augment(),
    "none": None,
    "flip": ef.Augment(1, (1, 1)),
    "wide": ef.Augment(0.3, (0.1, 2.5)),
    "small": ef.Augment(scale=(0.3, 0.9)),
    "color": ef.Augment(color=0.6),
    "paste": ef.Augment(copy_paste=2.5),
    "turn": ef.Augment(transform=turn),
    "scribble": ef.Augment(transform=scribble),
    "halve": ef.Augment(transform=halve),
    "all": ef.Augment(0.5, (0.5, 1.5), 0.3, 1.5, turn),
}
MODES = {"mode": ["train"] * 4 + ["eval", "predict"], "augment": list(AUGMENTS)}
PIXELS = {
    "size": [64, (56, 90), 21],
    "dtype": ["float32", "bfloat16", "float16", "uint8"],
    "channels_first": [False, True],
}
PADDED = PIXELS | {
    "class_ids": ["dense", "from_one", "source"],
    "max_instances": [None, None, 3, 30],
    "skip_crowds": [True, False],
}
ANCHORED = PADDED | {
    "anchors": [ANCHORS, ef.Anchors(2, 4, 1, (1.0, 2.0), 3.0)],
    "thresholds": [(0.5, 0.5), (0.3, 0.6)],
    "flat": [False, True],
    "compat": [False, True],
}
FREE_SIZE = {"min_size": [48, 33], "max_size": [80, 51], "masks": [False, True]}
RECIPES = {
    "RetinaNet": ANCHORED,
    "MaskRCNN": ANCHORED
    | {
        "masks": [True, True, False],
        "mask_crop_size": [28, 1, 7],
        "rpn_batch_size_per_im": [256, 8, 5000],
        "rpn_fg_fraction": [0.5, 0.1],
    },
    "ShapeMask": ANCHORED
    | {
        "use_category": [True, False],
        "outer_box_scale": [1.0, 1.25],
        "box_jitter_scale": [0.025, 0.3, 0],
        "num_sampled_masks": [8, 1, 20],
        "mask_crop_size": [8, 5],
        "upsample_factor": [4, 0],
        "mask_train_class": ["all", "voc", "nonvoc"],
    },
    "Detection": PADDED | {"masks": [False, True]},
    "Torchvision": FREE_SIZE,
    "Detr": FREE_SIZE,
    "Classification": PIXELS,
}
LOADER = {
    "dataset": DATASETS,
    "batch_size": [4, 1, 5],
    "workers": [0, 2],
    "cache": [None, None, "memory", "folder"],
    "ranks": [(0, 1), (0, 1), (2, 3)],
    "pad_last": [False, True],
    "on_error": ["replace", "replace", "replace", "raise"],
    "seed": [0, 2**64 - 1, 7],
}


def all_cases(inputs, shared, rounds):
    """By name, functions that give a tree of results. Each recipe gets `rounds` settings."""
    load, cases = cache(partial(dataset, inputs)), {}
    for kind, choices in RECIPES.items():
        settings = zip(
            combinations(MODES | choices, kind), combinations(LOADER, kind), strict=False
        )
        for number, (arguments, options) in enumerate(itertools.islice(settings, rounds)):
            make = partial(recipe, kind, arguments)
            name = f"{kind} {number} {arguments}"
            cases[f"{name} {options}"] = partial(epochs, load, make, **options)
            cases[f"{name} on one sample"] = partial(one_sample, load, make, options["dataset"])
    for name, options in zip(DATASETS, combinations(LOADER, "function"), strict=False):
        options["dataset"] = name
        cases[f"function on {name}"] = partial(epochs, load, lambda: function, **options)
        cases[f"samples of {name}"] = partial(samples, load, name)
        cases[f"saving {name}"] = partial(saved, load, name, inputs)
    for path in (*(inputs / name for name in FILES), *(places_in(shared) if shared else ())):
        for split in None, "train", "val":
            cases[f"loading {path} {split}"] = partial(loaded, path, split)
    for kind, mode in itertools.product(RECIPES if shared else (), ("train", "eval")):
        cases[f"{kind} {mode} on COCO"] = partial(on_coco, shared, kind, mode)
    return cases


def combinations(choices, seed):
    """Endless settings, in which each choice comes equally often, beside others at random."""

    def deck(name):
        shuffler = random.Random(f"{seed} {name}")
        while True:
            yield from shuffler.sample(choices[name], len(choices[name]))

    return (dict(zip(choices, row, strict=True)) for row in zip(*map(deck, choices), strict=True))


def recipe(kind, arguments):
    return getattr(ef.recipes, kind)(**arguments | {"augment": AUGMENTS[arguments["augment"]]})


def dataset(inputs, name):
    if name == "arrays":
        rng = np.random.default_rng(1)
        images = [picture(rng, *rng.integers(20, 300, 2)) for _ in range(6)]
        masks = [np.moveaxis(image > 150, 2, 0)[: n % 4] for n, image in enumerate(images)]
        labels, images[1] = [list(range(len(planes))) for planes in masks], images[1][..., 0]
        return ef.Dataset.from_arrays(images, labels=labels, masks=masks)
    if name == "joined":
        parts = [dataset(inputs, each) for each in ("coco", "yolo", "tfrecord", "voc", "arrays")]
        joined = ef.concat(parts).remap({"car": "person", "0": None})
        return pickle.loads(pickle.dumps(joined.subset(slice(None, None, -3))))
    # A default would warn once in a dataset's life, and so in whichever case came first.
    return ef.load_dataset(inputs / name, exif="ignore" if name == "photos" else "apply")


def epochs(load, make, *, dataset, ranks, cache, **options):
    """Two, so that the second is read from any cache."""
    with tempfile.TemporaryDirectory() as folder:
        options |= {"rank": ranks[0], "world_size": ranks[1]}
        cache = folder if cache == "folder" else cache
        loader = ef.Loader(load(dataset), make(), cache=cache, **options)
        batches = [batch for _ in range(2) for batch in loader]
    stats = loader.stats
    counts = stats.images, stats.classes, stats.overflow, stats.errors, list(stats.seconds)
    return {"batches": batches, "stats": repr(counts), "state": repr(loader.state_dict())}


def one_sample(load, make, name):
    data, unbound = load(name), make()
    bound = pickle.loads(pickle.dumps(unbound.bind(data).bind(data)))
    results = {"max_instances": getattr(bound, "max_instances", None)}
    results |= {"bound": bound(data[0], seed=5), "unbound": unbound(data[len(data) - 1])}
    return results | {"edited": bound(turn(data[0], np.random.default_rng(0)), seed=6)}


def samples(load, name):
    data = load(name)
    fields = ("id", "boxes", "labels", "area", "is_crowd", "has_mask", "image", "masks")
    results = [{field: attempt(getattr, sample, field) for field in fields} for sample in data]
    return results, attempt(lambda: list(ef.ground_truth(data, masks=True)))


def attempt(function, *arguments):
    try:
        return function(*arguments)
    except ef.EvenfeedError as error:
        return f"{type(error).__name__}: {error}"


def saved(load, name, inputs):
    with tempfile.TemporaryDirectory(dir=inputs) as folder:
        load(name).save(Path(folder, "saved.json"))
        return Path(folder, "saved.json").read_bytes()


def places_in(shared):
    """Every folder, and in each the first file of each kind that may hold annotations."""
    for folder in sorted(path for path in shared.rglob("*") if path.is_dir()):
        yield folder
        for suffix in ".json", ".yaml", ".txt", ".xml", ".csv", ".tfrecord":
            yield from sorted(folder.glob(f"*{suffix}"))[:1]


def loaded(path, split):
    data = ef.load_dataset(path, split=split)
    parts = "fingerprint", "paths", "classes", "problems"
    return {name: repr(getattr(data, name)) for name in parts}


def on_coco(shared, kind, mode):
    data = ef.load_dataset(shared / "coco", split="train2017")
    loader = ef.Loader(
        data, getattr(ef.recipes, kind)(mode=mode), 8, strategy=ef.RepeatFactor(data)
    )
    return (batch for batch in loader)
