"""What the Loader costs a training job: tensors, Ray, resuming, the GIL, and cores per image."""

import os
import time
from functools import partial
from itertools import cycle, islice
from statistics import median

import evenfeed as ef
from benchmarks import work
from benchmarks.feeds.ours import read
from benchmarks.results import Ratio, divide, print_table
from tests.builders import leaves
from tests.local_ray import local_ray

BATCHES_PER_TURN = 24
STEP_SECONDS, STEPS_PER_TURN = 0.1, 8


def retinanet_loader(coco, kind=ef.Loader, dtype="float32", cache=None, **options):
    recipe = ef.recipes.RetinaNet(work.SIZE, dtype=dtype)
    return kind(read(coco), recipe, work.BATCH, cache=cache, **options)


def in_turns(jobs, rounds):
    """Each job's results, after a warm-up round."""
    results = {name: [] for name in jobs}
    for number in range(rounds + 1):
        # Rotated, not reversed, or the first and last jobs alone would follow themselves, warm.
        for name in islice(cycle(jobs), number, number + len(jobs)):
            results[name].append(jobs[name]())
    return {name: each[1:] for name, each in results.items()}


def images_per_second(loader, clock=time.perf_counter):
    """From an empty pipeline to an empty one, so that no work falls outside the turn."""
    started = clock()
    images = sum(len(batch["index"]) for batch in loader.steps(BATCHES_PER_TURN))
    return images / (clock() - started)


def rates_of(title, loaders, rounds):
    rates = in_turns({name: partial(images_per_second, loaders[name]) for name in loaders}, rounds)
    print_table(title, ("", "images/s"), [(name, f"{median(rates[name]):.0f}") for name in rates])
    return rates


def frameworks(coco, cores, rounds):
    names = {"numpy": None, "torch": 0.95, "jax": None, "tensorflow": None}
    rates = rates_of("Frameworks", {n: retinanet_loader(coco, framework=n) for n in names}, rounds)
    return [
        Ratio(f"{name} / NumPy", divide(rates[name], rates["numpy"]), at_least=target)
        for name, target in islice(names.items(), 1, None)
    ]


def ray(coco, cores, rounds):
    with local_ray(cores):
        kinds = {"plain": ef.Loader, "Ray": ef.adapters.ray.Loader}
        loaders = {name: retinanet_loader(coco, kind, "uint8") for name, kind in kinds.items()}
        rates = rates_of("Ray", loaders, rounds)
    return [Ratio("Ray / plain Loader", divide(rates["Ray"], rates["plain"]), at_least=0.6)]


def resuming(coco, cores, rounds):
    """The images differ from step to step, so the items here are all one image."""
    data = read(coco).subset([0] * 100_000)
    strategy, recipe = ef.Balanced(data), ef.recipes.RetinaNet(work.SIZE)

    def seconds_to_first_batch(epoch, step):
        loader = ef.Loader(data, recipe, work.BATCH, strategy=strategy, cache=None)
        state = loader.state_dict() | {"epoch": epoch, "step": step}
        started = time.perf_counter()
        loader.load_state_dict(state)
        list(loader.steps(1))
        return time.perf_counter() - started

    places = {"early": (0, 1), "late": (10**6, 6000)}
    seconds = in_turns(
        {n: partial(seconds_to_first_batch, *at) for n, at in places.items()}, 4 * rounds
    )
    print_table("Resuming", ("", "ms"), [(n, f"{1e3 * median(seconds[n]):.0f}") for n in places])
    return [Ratio("Resuming late / early", divide(seconds["late"], seconds["early"]), at_most=1.1)]


def interference(coco, cores, rounds):
    """A step on one core, alone and beside a Loader whose thread has another."""
    import torch

    def python(count):  # never lets go of the GIL unasked
        return sum(number * number for number in range(count))

    def small_tensors(count, x=torch.ones(8)):  # noqa: B008
        return [x + x for _ in range(count)]  # lets go of it in each operation, as a model does

    loader, ratios, rows = retinanet_loader(coco, framework="torch", workers=1), [], []
    for kind, target in (python, 1.1), (small_tensors, 1.12):
        count = int(20_000 * STEP_SECONDS / min(_seconds(kind, 20_000) for _ in range(5)))
        turn = partial(_timed_steps, partial(kind, count))
        jobs = {"alone": lambda: turn(iter(int, 1)), "fed": lambda: turn(loader.steps())}  # noqa: B023
        results = in_turns(jobs, rounds)
        (alone, _), (beside, whole) = (zip(*results[name], strict=True) for name in jobs)
        rows.append((kind.__name__, *(f"{1e3 * median(s):.0f}" for s in (alone, beside, whole))))
        ratios += [
            Ratio(f"Step of {kind.__name__}, fed / alone", divide(beside, alone), at_most=target),
            Ratio("  with the wait for its batch", divide(whole, alone)),
        ]
    print_table("A step, in ms", ("", "alone", "beside the Loader", "with the wait"), rows)
    return ratios


def _timed_steps(step, batches):
    """The mean seconds of a step, without and with the wait for its batch."""
    cores = sorted(os.sched_getaffinity(0))
    os.sched_setaffinity(0, cores[1:])  # the Loader's threads inherit this
    next(batches)
    os.sched_setaffinity(0, cores[:1])
    step()
    started = time.perf_counter()
    stepping = sum(_seconds(step) for _ in islice(batches, STEPS_PER_TURN))
    whole = time.perf_counter() - started
    os.sched_setaffinity(0, cores)
    return stepping / STEPS_PER_TURN, whole / STEPS_PER_TURN


def _seconds(function, *arguments):
    started = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - started


def cost(coco, cores, rounds):
    """What docs/benchmarks.md sizes a job from."""
    loaders = {
        (dtype, cache): retinanet_loader(coco, dtype=dtype, cache=cache)
        for dtype in ("float32", "uint8")
        for cache in (None, "memory")
    }
    jobs = {key: partial(images_per_second, loaders[key], time.process_time) for key in loaders}
    rates, rows = in_turns(jobs, rounds), []
    for key, loader in loaders.items():
        arrays = [a for name, a in leaves(loader.batch(0, 0)).items() if "anchor_boxes" not in name]
        size = sum(array.nbytes for array in arrays) / work.BATCH
        rows.append((*key, f"{1e3 / median(rates[key]):.2f}", f"{size / 1e6:.2f}"))
    files = [os.path.getsize(path) for path in read(coco).paths]
    title = f"Per image, from {sum(files) / len(files) / 1e3:.0f} kB of JPEG"
    print_table(title, ("dtype", "cache", "CPU ms", "MB"), rows)
    return []
