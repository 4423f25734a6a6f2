"""Returns the batches that a loop receives from a loader that Accelerate has prepared."""

import itertools
from functools import partial

from accelerate import Accelerator
from torch.utils.data import DataLoader

import evenfeed as ef
from tests.frameworks.jobs.common import (
    LABELS,
    join_the_job,
    length_sampler,
    main,
    numbers_loader,
    refusal,
    strategy,
)


def loop(folder):
    join_the_job(folder)
    accelerator, items, result = Accelerator(cpu=True), range(len(LABELS)), {}
    samplers = {
        "batches": {"batch_sampler": ef.BatchSampler(strategy(), 4, world_size=1)},
        "indices": {
            "sampler": ef.IndexSampler(strategy(), batch_size=4, world_size=1),
            "batch_size": 4,
        },
    }
    samplers["lengths"] = {"batch_sampler": length_sampler(world_size=1)}
    for name, options in samplers.items():
        loader = accelerator.prepare(DataLoader(items, **options))
        result[name] = [[batch.tolist() for batch in loader] for _ in range(2)]
        loader.set_epoch(7)
        result[name].append([batch.tolist() for batch in loader])

    sampler, resumed = (ef.BatchSampler(strategy(), 4, world_size=1) for _ in range(2))
    loader, later = accelerator.prepare(
        *(DataLoader(items, batch_sampler=s) for s in (sampler, resumed))
    )
    loader.set_epoch(1)
    list(itertools.islice(loader, 5))
    resumed.load_state_dict(sampler.state_dict(steps_done=5 * accelerator.num_processes))
    later.set_epoch(resumed.epoch)
    result["resumed"] = [batch.tolist() for batch in later]

    if accelerator.num_processes > 1:
        divided = DataLoader(items, batch_sampler=length_sampler(world_size="auto"))
        result["divided twice"] = [
            refusal(partial(list, accelerator.prepare(each)))
            for each in (divided, ef.adapters.torch.as_dataloader(numbers_loader(4)))
            if each is divided or accelerator.is_main_process  # Only it reads an iterable dataset.
        ]

    try:
        ef.BatchSampler(strategy(), 4)
    except ef.EvenfeedError as error:
        result["refusal"] = str(error)
    return result


if __name__ == "__main__":
    main(loop)
