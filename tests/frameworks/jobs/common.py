"""What the jobs in this folder share. The `run_job` fixture starts each in its own processes."""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np

import evenfeed as ef
from tests.builders import by_sizes

LABELS = by_sizes([70, 14, 8, 4])
LENGTHS = 1 + np.arange(len(LABELS)) % 9


def strategy():
    return ef.Balanced(LABELS, strength=0.5, per_class=2)


def join_the_job(folder):
    """Through a file, since torch's own rendezvous listens on every interface."""
    import torch.distributed as dist

    if (size := int(os.getenv("WORLD_SIZE", "1"))) > 1:
        address = Path(folder, "rendezvous").as_uri()
        dist.init_process_group("gloo", address, rank=int(os.environ["RANK"]), world_size=size)


def main(job):
    """Call `job(folder, **options)`, and leave its result in the folder."""
    sys.addaudithook(_stay_on_this_machine)
    folder, options = Path(sys.argv[1]), json.loads(sys.argv[2])
    result = job(folder, **options)
    (folder / f"{os.getenv('RANK', '0')}.json").write_text(json.dumps(result))
    if (dist := sys.modules.get("torch.distributed")) and dist.is_initialized():
        dist.barrier()
        dist.destroy_process_group()


def _stay_on_this_machine(event, arguments):
    if event == "socket.getaddrinfo" and arguments[0] != "127.0.0.1":
        sys.exit(f"The job tried to reach {arguments[0]}.")


def refusal(action):
    """The message with which evenfeed refuses, or warns of, what `action` does."""
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("error", ef.EvenfeedWarning)
            action()
    except (ef.EvenfeedError, ef.EvenfeedWarning) as error:
        return str(error)
    return "Nothing was refused."


def numbers_loader(batch_size, **options):
    """A Loader over `LABELS`, whose recipe gives each item's number as `item`."""
    data = ef.Dataset.from_arrays([np.zeros((2, 2, 3), np.uint8)] * len(LABELS), labels=LABELS)
    return ef.Loader(data, _number, batch_size, strategy=strategy(), **options)


def _number(sample, rng):
    return {"item": sample.id}


def length_sampler(**options):
    return ef.LengthSampler(ef.Balanced(LABELS, lengths=LENGTHS), LENGTHS, 40, **options)
