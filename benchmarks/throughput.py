"""Images per second, beside the peers."""

import tempfile
from contextlib import ExitStack, closing
from statistics import median

from benchmarks.results import Ratio, divide, print_table
from benchmarks.runner import Runner

PEERS = ("model_garden", "torchvision_v2", "dali")
SECONDS_PER_TURN = 1.5


def retinanet(coco, cores, rounds):
    rates = race("retinanet", coco, cores, rounds)
    floor = Ratio("RetinaNet / floor", divide(rates["ours"], rates["floor"]), at_least=0.8)
    return [*against_rivals("RetinaNet", rates, peer_target=5, diy_target=2), floor]


def detection(coco, cores, rounds):
    rates = race("detection", coco, cores, rounds)
    return against_rivals("Detection", rates, peer_target=2.5, diy_target=1)


def masks(coco, cores, rounds):
    jobs = {"mask_rcnn": 12, "shapemask": 10}
    return [duel(job, "model_garden", target, coco, cores, rounds) for job, target in jobs.items()]


def other_models(coco, cores, rounds):
    jobs = {"torchvision": 2, "detr": 2, "classification": 1.25}
    return [duel(job, "torch_hosts", target, coco, cores, rounds) for job, target in jobs.items()]


def duel(job, peer, target, coco, cores, rounds, ours="ours"):
    with ExitStack() as stack:
        runners = start(stack, (ours, peer), job, coco, cores)
        rates = take_turns(job, runners, rounds)
    return Ratio(f"{job} / {peer}", divide(rates[ours], rates[peer]), at_least=target)


def scaling(coco, cores, rounds):
    with ExitStack() as stack:
        runners = {
            n: stack.enter_context(
                closing(Runner("ours", "retinanet", coco, cores, {"workers": n}))
            )
            for n in (1, 2)
        }
        rates = take_turns("Workers", runners, 2 * rounds)
    return [Ratio("Two workers / one", divide(rates[2], rates[1]), at_least=1.8)]


def cached(coco, cores, rounds):
    with ExitStack() as stack:
        runners = start(stack, ("ours", *PEERS), "retinanet", coco, cores)
        for cache in "memory", stack.enter_context(tempfile.TemporaryDirectory()):
            runner = Runner("ours", "retinanet", coco, cores, {"cache": cache})
            runners["memory" if cache == "memory" else "disk"] = stack.enter_context(
                closing(runner)
            )
        rates = take_turns("Caches", runners, rounds)
    fastest_peer = max((rates[peer] for peer in PEERS), key=median)
    return [
        Ratio("Memory cache / fastest peer", divide(rates["memory"], fastest_peer), at_least=10),
        Ratio("Memory cache / none", divide(rates["memory"], rates["ours"])),
        Ratio("Disk cache / none", divide(rates["disk"], rates["ours"])),
    ]


def against_rivals(recipe, rates, *, peer_target, diy_target):
    ours, fastest_peer = rates["ours"], max((rates[peer] for peer in PEERS), key=median)
    return [
        Ratio(f"{recipe} / fastest peer", divide(ours, fastest_peer), at_least=peer_target),
        Ratio(f"{recipe} / do-it-yourself", divide(ours, rates["diy"]), at_least=diy_target),
        Ratio(f"{recipe} / do-it-yourself, ring", divide(ours, rates["diy, ring"])),
    ]


def race(job, coco, cores, rounds):
    with ExitStack() as stack:
        runners = start(stack, ("floor", "ours", "diy", *PEERS), job, coco, cores)
        ring = Runner("diy", job, coco, cores, runners["diy"].options | {"reuse": True})
        runners["diy, ring"] = stack.enter_context(closing(ring))
        return take_turns(job, runners, rounds)


def start(stack, feeds, job, coco, cores):
    runners = {f: stack.enter_context(closing(at_its_best(f, job, coco, cores))) for f in feeds}
    ours = next(runner for name, runner in runners.items() if name.startswith("ours"))
    for name in runners.keys() - {"floor"}:
        share = runners[name].objects_per_image / ours.objects_per_image
        assert 0.8 < share < 1.25, f"{name} gives {share:.2f} times our positives"
    return runners


def at_its_best(feed, job, coco, cores):
    """A runner with the settings that win a short race among the feed's own."""
    first = Runner(feed, job, coco, cores)
    if len(first.settings) == 1:
        return first
    runners = [first, *(Runner(feed, job, coco, cores, options) for options in first.settings[1:])]
    heats = [[runner.images_per_second(1.0) for runner in runners] for _ in range(3)]
    rates = [median(rates) for rates in zip(*heats, strict=True)]
    best = runners.pop(rates.index(max(rates)))
    for runner in runners:
        runner.close()
    return best


def take_turns(title, runners, rounds):
    rates = {name: [] for name in runners}
    for number in range(rounds):
        for name in list(runners)[:: -1 if number % 2 else 1]:
            rates[name].append(runners[name].images_per_second(SECONDS_PER_TURN))
    rows = [
        (name, f"{median(rates[name]):.0f}", f"{runner.objects_per_image:.1f}", runner.options)
        for name, runner in runners.items()
    ]
    print_table(title, ("", "images/s", "positives/image", "settings"), rows)
    return rates
