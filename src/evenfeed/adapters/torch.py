"""A Loader for trainers that insist on a torch DataLoader."""

from collections.abc import Iterator, Mapping
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import needing
from evenfeed.frameworks.delivery import Batch, delivery_for
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.sampling.revisions import Revisable
from evenfeed.sampling.strategies.strategy import Revision

with needing("torch"):
    from torch.utils.data import DataLoader, IterableDataset, get_worker_info

__all__ = ["as_dataloader"]


def as_dataloader(loader: Loader) -> Any:
    """A `DataLoader` of the loader's batches, as tensors, with no process or prefetch of its own.

    It has the loader's `len`, `epoch`, `set_epoch`, `set_shares`, `set_weights`, `state_dict` and
    `load_state_dict`, and moves the loader's position. The loader has divided the batches among the
    ranks, so the trainer must not. Lightning knows this. Leave it out of Accelerate's `prepare`.
    """
    return _DataLoader(_Batches(loader), batch_size=None)


class _Batches(IterableDataset):  # type: ignore[misc]
    """Iterable, so that no trainer gives it a distributed sampler."""

    def __init__(self, loader: Loader) -> None:
        self.loader = checks.instance("loader", loader, Loader, "an ef.Loader")
        self._delivery = stream_of(loader).delivery
        if self._delivery.framework != "torch":
            self._delivery = delivery_for("torch", None)

    def __iter__(self) -> Iterator[Batch]:
        if get_worker_info() is not None:
            raise ArgumentError(
                "Each of a DataLoader's workers would repeat all of the Loader's batches. Leave "
                "num_workers at 0, and set the Loader's workers."
            )
        return stream_of(self.loader).one_pass(self._delivery)

    def set_epoch(self, epoch: int) -> None:
        self.loader.set_epoch(epoch)


class _DataLoader(DataLoader, Revisable):  # type: ignore[misc]
    """It keeps the constructor's signature, since Lightning makes it again to predict."""

    def __len__(self) -> int:
        stream_of(self.dataset.loader).passes.follow_lightning(self.dataset)
        return len(self.dataset.loader)

    def __iter__(self) -> Iterator[Batch]:
        return iter(self.dataset)

    @property
    def sampler(self) -> _Batches:
        """Where trainers look for `set_epoch`."""
        return self.dataset

    @sampler.setter
    def sampler(self, _placeholder: object) -> None:
        pass

    @property
    def epoch(self) -> int:
        return self.dataset.loader.epoch

    def set_epoch(self, epoch: int) -> None:
        self.dataset.set_epoch(epoch)

    def _revise(self, revision: Revision) -> None:
        stream_of(self.dataset.loader).passes.revise(revision)

    def state_dict(self) -> dict[str, Any]:
        return self.dataset.loader.state_dict()

    def load_state_dict(self, state: Mapping[str, Any], *, rescale: bool = False) -> None:
        self.dataset.loader.load_state_dict(state, rescale=rescale)
