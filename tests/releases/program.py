"""What users of a release did, in the style of its manual. Its folder's name is its version.

The release runs `store`, and then records what `reopened` and `manual` give. Today's code must
give the same from the same folder.
"""

import contextlib
import io
import itertools
import json
import sys
import tempfile
import warnings
from pathlib import Path
from unittest import mock

import numpy as np

import evenfeed as ef
from evenfeed.cli.main import main

Y = [0] * 14 + [1] * 7 + [2] * 3
LENGTHS = [1 + n * 7 % 6 for n in range(24)]
CLASSES = ["cat", "stop sign", "007"]


def has_second_release(folder):
    return folder.name != "0.1.0"


def dataset(count=12, *, masks=True):
    """Distinct images of one size. The last has no object."""
    images = [np.full((24, 32, 3), 9 * n, np.uint8) for n in range(count)]
    labels = [[n % 5 // 2, 0][: 1 + n % 2] for n in range(count - 1)] + [[]]
    boxes = [[[1 + n, 2, 14 + n, 13], [4, 9, 20, 21]][: len(own)] for n, own in enumerate(labels)]
    planes = [np.zeros((len(own), 24, 32), np.uint8) for own in labels]
    for own, corners in zip(planes, boxes, strict=True):
        for plane, (x0, y0, x1, y1) in zip(own, corners, strict=True):
            plane[y0:y1, x0:x1] = 1
            plane[y0 : y0 + 3, x0 : x0 + 3] = 0
    planes = planes if masks else None
    return ef.Dataset.from_arrays(images, labels=labels, boxes=boxes, masks=planes, classes=CLASSES)


def streams(folder):
    """By name, what makes each loader or sampler anew."""
    data, recipe = dataset(), ef.recipes.Detection(32)
    made = {
        "loader": lambda: ef.Loader(data, recipe, 2, strategy=ef.RepeatFactor(data), seed=3),
        "shuffled": lambda: ef.BatchSampler(ef.Shuffle(24), 4, seed=1, rank=1, world_size=2),
        "balanced": lambda: ef.BatchSampler(ef.Balanced(Y, strength=0.5), 4),
        "weighted": lambda: ef.BatchSampler(ef.Weighted(np.arange(1, 25) / 7), 4),
        "capped": lambda: ef.BatchSampler(ef.Capped(np.arange(24) % 6), 4),
        "indices": lambda: ef.IndexSampler(ef.RepeatFactor(Y), batch_size=1),
    }
    if has_second_release(folder):
        made["lengths"] = lambda: ef.LengthSampler(ef.Balanced(Y), LENGTHS, 12)
        made["shares"] = lambda: ef.BatchSampler(ef.Balanced(Y), 4, seed=5)
    return made


RESERVOIRS = {"uniform": lambda: ef.Reservoir(5), "balanced": lambda: ef.BalancedReservoir(6)}


def fill(reservoir, start):
    numbers = np.arange(start, start + 20)
    labels = [numbers % 7 // 3] if isinstance(reservoir, ef.BalancedReservoir) else []
    reservoir.add({"x": numbers}, *labels)


def store(folder):
    states = {}
    for name, make in streams(folder).items():
        stream = make()
        list(stream)
        if name == "shares":
            stream.set_shares({2: 0.5})
        list(itertools.islice(iter(stream), 2))
        states[name] = stream.state_dict()
    (folder / "states.json").write_text(json.dumps(states, indent=1))
    for name, make in RESERVOIRS.items():
        fill(reservoir := make(), 0)
        text = json.dumps(reservoir.state_dict(), default=_with_its_type)
        (folder / f"reservoir_{name}.json").write_text(text)
    pool = ef.Pool("signs", label="stop sign", balanced=True, n=4)
    ef.load_pool(pool, dataset()).save(folder / "pool.json")
    (folder / "coco").mkdir()
    dataset(4).save(folder / "coco/train.json")
    if has_second_release(folder):
        dataset(4).save(folder / "polygons/data.yaml")
        dataset(3, masks=False).save(folder / "boxes/mine.yaml")
    else:
        dataset(4).save(folder / "coco/named.yaml")


def _with_its_type(array):
    return {"array": array.tolist(), "dtype": array.dtype.name}


def _as_array(value):
    return np.array(value["array"], value["dtype"]) if value.keys() == {"array", "dtype"} else value


def _items(batch):
    return batch["index"].tolist() if isinstance(batch, dict) else batch


def reopened(folder):
    """What comes next from each stored state, and all that each stored file holds."""
    found, states = {}, json.loads((folder / "states.json").read_text())
    for name, make in streams(folder).items():
        (stream := make()).load_state_dict(states[name])
        found[f"state of {name}"] = [list(map(_items, stream)) for _ in range(2)]
    for name, make in RESERVOIRS.items():
        text = (folder / f"reservoir_{name}.json").read_text()
        (reservoir := make()).load_state_dict(json.loads(text, object_hook=_as_array))
        fill(reservoir, 20)
        found[f"reservoir {name}"] = outline([reservoir.items(), reservoir.sample(4)])
    pool = ef.restore_pool(folder / "pool.json", dataset())
    found["pool"] = outline([pool.ids, pool.labels, pool.provenance()])
    for file in sorted([*folder.glob("*/*.json"), *folder.glob("*/*.yaml")]):
        data = ef.load_dataset(file, format=None if has_second_release(folder) else "coco")
        samples = [(s.boxes, s.labels, s.area, s.image[0, 0]) for s in data]
        samples += [s.masks.sum((1, 2)) for s in data if s.has_mask.any()]
        name = file.relative_to(folder).as_posix()
        found[name] = outline([data.fingerprint, data.ids, data.classes, data.sizes, samples])
    return found


def outline(tree, values=True):
    """Keys, types and shapes, and the `values` of small arrays. Pixels are no part of a promise."""
    if isinstance(tree, dict):
        return {str(key): outline(each, values or key == "index") for key, each in tree.items()}
    if isinstance(tree, list | tuple):
        return [outline(each, values) for each in tree]
    if not isinstance(tree, np.ndarray | np.generic):
        return tree if values else type(tree).__name__
    # Without values, the draws of augmentation may decide even how long an array is.
    form = f"{tree.dtype}{list(tree.shape) if values else f' of {tree.ndim} axes'}"
    is_small = values and tree.size <= 48
    return [form, *np.round(tree.astype(float), 4).ravel().tolist()] if is_small else form


def recipes(folder):
    data, small, free = dataset(), {"size": 64}, {"min_size": 48, "max_size": 64, "masks": True}
    yield from ((data, name, small) for name in ("RetinaNet", "MaskRCNN", "ShapeMask"))
    yield from ((data, name, free) for name in ("Torchvision", "Detr"))
    yield data, "Detection", small | {"masks": True, "augment": ef.Augment(color=0.4)}
    images = [sample.image for sample in data]
    yield ef.Dataset.from_arrays(images, labels=Y[::2]), "Classification", small
    if has_second_release(folder):
        yield from ((data, "Yolo", small | {"task": task}) for task in ("detect", "segment"))
        yield data, "RTDetr", small
        yield data, "Detection", small | {"augment": [ef.ops.Mosaic(), ef.ops.Flip()]}
        maps = [sample.masks.sum(axis=0, dtype=int) for sample in data]
        yield ef.Dataset.from_arrays(images, label_maps=maps), "Segmentation", small


def command(*arguments):
    with (
        mock.patch.object(sys, "argv", ["evenfeed", *map(str, arguments), "--json"]),
        contextlib.redirect_stdout(io.StringIO()) as printed,
        contextlib.suppress(SystemExit),
    ):
        main()
    return json.loads(printed.getvalue())


def manual(folder):
    found, data = {}, dataset()
    for number, (own, name, arguments) in enumerate(recipes(folder)):
        for mode in "train", "eval":
            recipe = getattr(ef.recipes, name)(mode=mode, **arguments)
            strategy = ef.RepeatFactor(own) if mode == "train" else None
            batches = list(ef.Loader(own, recipe, 2, strategy=strategy, seed=1))
            found[f"{number} {name} {mode}"] = outline(batches[0], values=mode == "eval")
            found[f"{number} {name} {mode}: order"] = list(map(_items, batches))
    fractions, points = {"train": 0.7, "val": 0.3}, np.arange(60) % 7 // 2
    forecast = ef.forecast(ef.Balanced(Y), Y, batch_size=4)
    found |= {
        "split": outline(ef.split(Y, fractions, seed=2)),
        "split of a dataset": outline(ef.split(data, fractions)),
        "split by groups": outline(ef.split(Y, fractions, groups=np.arange(24) % 8)),
        "balanced indices": outline(ef.balanced_indices(Y)),
        "points": outline(ef.points.balanced(points, 9, seed=1)),
        "forecast": outline([forecast.classes, forecast.share, forecast.unseen]),
        "pool": outline(ef.load_pool(ef.Pool("a", label="007", n=5), data, seed=4).ids),
        "edits": outline(ef.concat([data, data.remap({"007": "cat"})]).subset([20, 4]).classes),
    }
    if has_second_release(folder):
        found["folds"] = outline(list(ef.KFold(3).split(Y, Y)))
    with tempfile.TemporaryDirectory() as scratch:
        data.save(file := Path(scratch, "all.json"))
        lines = {"inspect": [], "split": ["-o", f"{scratch}/a"], "resample": ["-o", f"{scratch}/b"]}
        if has_second_release(folder):
            lines["export"] = ["-o", f"{scratch}/c", "--to", "yolo"]
        for verb, options in lines.items():
            printed = command(verb, file, *options)
            found[f"evenfeed {verb}"] = {key: type(each).__name__ for key, each in printed.items()}
        found["evenfeed split: val"] = outline(ef.load_dataset(f"{scratch}/a", split="val").ids)
    return found


def results(folder, run):
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        return json.loads(json.dumps(run(folder)))


if __name__ == "__main__":
    target = Path(sys.argv[1])
    assert ef.__version__ == target.name
    store(target)
    for each in reopened, manual:
        lines = (f"{json.dumps(k)}: {json.dumps(v)}" for k, v in results(target, each).items())
        (target / f"{each.__name__}.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")
