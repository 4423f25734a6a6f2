"""The working tree beside the latest release, which is taken from git and runs in this environment.

The programs here run on both versions, so they use only public names.
"""

import subprocess
import sys
import tempfile
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from statistics import median

from benchmarks import fresh, work
from benchmarks.feeds.ours import JOBS
from benchmarks.reading import write_large_file
from benchmarks.results import Ratio, divide, print_table
from benchmarks.startup import EMPTY_CACHE, FIRST_BATCH
from benchmarks.training import in_turns
from tests.releases.checkouts import RELEASES, ROOT, environment_for, source_of

RELEASE = RELEASES[-1]
SECONDS_PER_TURN, FEWEST_BATCHES = 0.4, 6
AS_FAST = 0.97

CHECK_SOURCE = """
from importlib.util import find_spec
assert find_spec("evenfeed").origin.startswith({source!r}), "another evenfeed is in the way"
"""
# For each number on its input, it prints the seconds that so many batches take. A turn runs from
# an empty pipeline to an empty one, so that no work falls into the other version's turn.
TURNS = """
import sys, time
from benchmarks.feeds.ours import make_loader

loader = make_loader({job!r}, {coco!r}, cache={cache!r})
for batch in loader:  # a whole epoch, which fills the cache
    pass
for line in sys.stdin:
    started = time.perf_counter()
    for batch in loader.steps(int(line)):
        pass
    print(time.perf_counter() - started, flush=True)
"""
COUNT_CALLS = """
import sys
import evenfeed as ef

data = ef.load_dataset({coco!r}, split="train2017")
recipe, strategy = ef.recipes.RetinaNet(640), ef.RepeatFactor(data)
loader = ef.Loader(data, recipe, {batch}, strategy=strategy, workers=0, **{options})
calls = images = 0

def count(frame, event, argument):
    global calls
    calls += event == "call"

for batch in loader:
    pass
sys.setprofile(count)
for epoch in range(3):
    for batch in loader:
        images += len(batch["index"])
sys.setprofile(None)
print(calls / images)
"""


def versions():
    """For each version, the code that a program starts with, and the variables that it needs."""
    sources = {"ours": ROOT / "src", RELEASE: source_of(RELEASE)}
    return {
        name: (CHECK_SOURCE.format(source=str(source)), environment_for(source))
        for name, source in sources.items()
    }


def release_recipes(coco, cores, rounds):
    return every_recipe("Recipes", coco, None, rounds)


def release_cached(coco, cores, rounds):
    return every_recipe("Recipes, from the memory cache", coco, "memory", rounds)


def every_recipe(title, coco, cache, rounds):
    ratios, rows = [], []
    for job in JOBS:
        rates = rates_in_turns(TURNS.format(job=job, coco=str(coco), cache=cache), rounds)
        rows.append((job, *(f"{median(each):.0f}" for each in rates.values())))
        name = f"{job}{', cached' if cache else ''} / {RELEASE}"
        ratios.append(Ratio(name, divide(rates["ours"], rates[RELEASE]), at_least=AS_FAST))
    print_table(f"{title}, in images/s", ("", "ours", RELEASE), rows)
    return ratios


def rates_in_turns(program, rounds):
    """Each version's images per second, by round. In a round both make the very same batches."""
    with ExitStack() as stack:
        turns = {
            name: stack.enter_context(turns_of(check + program, environment))
            for name, (check, environment) in versions().items()
        }
        for turn in turns.values():  # waits until both have started
            turn(1)
        trial = min(turn(FEWEST_BATCHES) for turn in turns.values())
        batches = round(FEWEST_BATCHES * max(1, SECONDS_PER_TURN / trial))
        seconds = in_turns({name: partial(turns[name], batches) for name in turns}, rounds)
    return {name: [batches * work.BATCH / each for each in seconds[name]] for name in seconds}


@contextmanager
def turns_of(program, environment):
    """Start a `TURNS` program, and give a function that times a number of its batches."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program], env=environment, **pipes) as process:

        def turn(batches):
            print(batches, file=process.stdin, flush=True)
            if not (answer := process.stdout.readline()):
                raise subprocess.CalledProcessError(process.wait(), "a Loader's process")
            return float(answer)

        yield turn


def release_reading(coco, cores, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "instances_large.json")
        write_large_file(coco, path)
        title = f"Reading {path.stat().st_size / 1e6:.0f} MB of COCO JSON"
        program = f"data = load_dataset({str(path)!r})", "from evenfeed import load_dataset"
        ours, theirs = seconds_in_new_processes(title, *program, rounds)
    return [Ratio(f"Reading speed / {RELEASE}", divide(theirs, ours), at_least=AS_FAST)]


def release_first_run(coco, cores, rounds):
    title = "First batch, with an empty kernel cache"
    program = FIRST_BATCH.format(coco=str(coco), batch=work.BATCH), EMPTY_CACHE
    ours, theirs = seconds_in_new_processes(title, *program, min(rounds, 4))
    return [Ratio(f"First run / {RELEASE}'s", divide(ours, theirs), at_most=1.5)]


def seconds_in_new_processes(title, timed, setup, rounds):
    """Our seconds by round, and the release's."""
    jobs = {
        name: partial(fresh.measure, timed, check + setup, environment)
        for name, (check, environment) in versions().items()
    }
    results = {name: list(zip(*each, strict=True)) for name, each in in_turns(jobs, rounds).items()}
    rows = [(name, f"{median(s):.2f}", f"{median(mb):.0f}") for name, (s, mb) in results.items()]
    print_table(title, ("", "seconds", "peak MB"), rows)
    return [seconds for seconds, _ in results.values()]


def python_calls(coco, cores, rounds):
    """A count, which needs neither rounds nor an idle machine. Resuming a generator is a call."""

    def calls(version, **options):
        check, environment = versions()[version]
        program = COUNT_CALLS.format(coco=str(coco), batch=work.BATCH, options=options)
        return [fresh.run(check + program, environment)]

    return [
        Ratio("Python calls per image of RetinaNet, in later epochs", calls("ours"), at_most=30),
        Ratio("  without a cache", calls("ours", cache=None)),
        Ratio(f"  in {RELEASE}, without a cache", calls(RELEASE)),
    ]
