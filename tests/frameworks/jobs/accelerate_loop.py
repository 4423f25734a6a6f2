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

    def prepared(state=None, workers=0):
        sampler = ef.BatchSampler(strategy(), 4, world_size=1)
        if state:
            sampler.load_state_dict(state)
        plain = DataLoader(items, batch_sampler=sampler, num_workers=workers)
        return sampler, accelerator.prepare(plain)

    def taken(loader, count=None):
        return [batch.tolist() for batch in itertools.islice(loader, count)]

    sampler, loader = prepared()
    loader.set_epoch(1)
    taken(loader, 5)
    result["state in a pass"] = refusal(sampler.state_dict)
    result["broken off alone"] = refusal(lambda: taken(loader))
    sampler, loader = prepared()
    loader.set_epoch(1)
    taken(loader, 5)
    state = sampler.state_dict(steps_done=5 * accelerator.num_processes)
    later = prepared(state)[1]
    result["resumed"] = [taken(later), taken(later)]
    later = prepared(state)[1]
    result["resumed by skipping"] = [taken(accelerator.skip_first_batches(later, 5)), taken(later)]
    skipping = accelerator.skip_first_batches(prepared()[1], 5)
    result["skipping alone"] = refusal(lambda: taken(skipping))

    result["states near the end"] = []
    for workers in 0, 1:
        sampler, loader = prepared(workers=workers)
        refusals = [refusal(sampler.state_dict) for _ in loader]
        result["states near the end"] += [*refusals[-2:], refusal(sampler.state_dict)]

    (sampler, loader), result["broken off"] = prepared(workers=1), []
    for epoch in range(3):
        if accelerator.num_processes > 1:
            sampler.set_epoch(epoch)
        taken(loader, 1)
        result["broken off"].append(taken(loader, 2))

    if accelerator.num_processes == 1:
        own = numbers_loader(4)
        list(itertools.islice(accelerator.prepare(ef.adapters.torch.as_dataloader(own)), 3))
        result["a Loader's state"] = refusal(own.state_dict)
    else:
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
