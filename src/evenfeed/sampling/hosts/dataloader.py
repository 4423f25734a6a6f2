"""Each worker of a torch DataLoader runs its own copy of an IterableDataset."""

from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.torch_data import iterable_dataset_worker
from evenfeed.sampling.ranks import Ranks


def refuse_repeating_workers(ranks: Ranks) -> None:
    worker, workers = iterable_dataset_worker() or (0, 1)
    if workers > 1 and not ranks.separates_workers(worker, workers):
        raise ArgumentError(
            f"Each of this DataLoader's {workers} workers would repeat the same batches. Use "
            "ef.adapters.torch.as_dataloader(loader), which needs no workers. Or make a Loader in "
            "each worker, with a rank= of its own and a world_size= that counts all workers."
        )
