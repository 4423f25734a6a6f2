"""Strategies, and the Loader, inside the Hugging Face Trainer."""

import math
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, EvenfeedError
from evenfeed.frameworks.conversion import needing
from evenfeed.labels.labels import Labels
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.sampling.hosts.passes import Passes
from evenfeed.sampling.length_sampler import LengthSampler
from evenfeed.sampling.ranks import Place
from evenfeed.sampling.revisions import Revisable
from evenfeed.sampling.samplers import BatchSampler, passes_of
from evenfeed.sampling.schedule import Step
from evenfeed.sampling.strategies.strategy import Revision, Strategy, check_strategy
from evenfeed.sampling.strategies.uniform import Shuffle

with needing("transformers"):
    import transformers
with needing("accelerate"):
    import accelerate  # noqa: F401
    from torch.nn.functional import cross_entropy
    from torch.utils.data import DataLoader, IterableDataset

    from evenfeed.adapters.torch import as_dataloader
    from evenfeed.adapters.transformers_batches import SHARES, Evaluation, ModelInputs

__all__ = ["trainer"]

_Choice = Strategy | LengthSampler | Callable[[Labels], Strategy] | None

_STATE_KEY = "evenfeed"
_LABEL_COLUMNS = ("labels", "label")
_LOADER_SETTINGS = (
    "collate_fn",
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "worker_init_fn",
)


def trainer(strategy: _Choice = None, *, base: type | None = None) -> type:
    """A `transformers.Trainer` class whose training batches follow a strategy.

    The batches are divided among the processes once, and a resumed run gets those of the unbroken
    one, without loading any that it skips. The run's `data_seed`, or else its `seed`, keys the
    order.

    `train_dataset` is any dataset that can be indexed, or an `ef.Loader`. A Loader brings its own
    strategy, seed and batch size, and its batches go to the model without a collator, under the
    names that the model takes. `eval_dataset`, `evaluate` and `predict` take a Loader too.

    Args:
        strategy: A strategy for the training set, or a function from its Labels to one, such as
            `ef.Balanced`. By default, a shuffle. To batch by length, a `LengthSampler` with
            `steps` and `world_size="auto"`, which then has its own seed.
        base: The class to extend, such as `Seq2SeqTrainer`. By default, `Trainer`.
    """
    if not (isinstance(strategy, Strategy | LengthSampler | None) or callable(strategy)):
        raise ArgumentTypeError(
            "strategy must be a strategy, such as ef.Balanced(labels), or a function from Labels "
            f"to one, got {checks.show(strategy)}."
        )
    parent: Any = transformers.Trainer if base is None else base
    if not (isinstance(parent, type) and issubclass(parent, transformers.Trainer)):
        raise ArgumentTypeError(f"base must be a subclass of Trainer, got {checks.show(base)}.")
    if not hasattr(parent, "get_resumed_dataloader"):
        raise EvenfeedError(
            f"The Trainer of transformers {transformers.__version__} has no way to resume a "
            'loader in place. Run `pip install "transformers>=5.25"`.'
        )

    class EvenfeedTrainer(parent):  # type: ignore[misc]
        _feed: "_Feed | None" = None

        def get_train_dataloader(self) -> Any:
            if isinstance(self.train_dataset, Loader):
                self._feed = _feed_of_loader(self, self.train_dataset, strategy)
            else:
                self._feed = _feed_of_dataset(self, super().get_train_dataloader, strategy)
            return self._feed

        def _get_dataloader(self, dataset: Any, *given: Any, **named: Any) -> Any:
            if not isinstance(dataset, Loader):
                return super()._get_dataloader(dataset, *given, **named)
            _check_place("Loader", stream_of(dataset).passes, _data_parallel_place(self))
            return Evaluation(self, dataset)

        def get_test_dataloader(self, test_dataset: Any) -> Any:
            batches = super().get_test_dataloader(test_dataset)
            if isinstance(batches, Evaluation) and batches.is_shuffled:
                raise ArgumentError(
                    "This Loader shuffles, as that of a function does by default, so predictions "
                    "would not be in the order of the items. Give it strategy=ef.Sequential(data)."
                )
            return batches

        def compute_loss(self, model: Any, inputs: Any, *given: Any, **named: Any) -> Any:
            if (shares := inputs.pop(SHARES, None)) is None:
                return super().compute_loss(model, inputs, *given, **named)
            if parent.compute_loss is not transformers.Trainer.compute_loss:
                raise ArgumentError(
                    f"{parent.__name__} has its own compute_loss, which the recipe's soft labels "
                    "would pass by. Give the Trainer a compute_loss_func that takes them, or leave "
                    "MixUp, CutMix and smoothing out of the recipe."
                )
            outputs, smoothing = model(**inputs), self.args.label_smoothing_factor
            loss = cross_entropy(outputs["logits"], shares, label_smoothing=smoothing)
            wants_outputs = given[0] if given else named.get("return_outputs")
            return (loss, outputs) if wants_outputs else loss

        def get_resumed_dataloader(self, dataloader: Any, num_batches: int) -> Any:
            if not isinstance(dataloader, _Feed):
                raise ArgumentError(
                    f"The training batches were wrapped in a {type(dataloader).__name__}, which "
                    "cannot resume within an epoch. Resume from the end of one."
                )
            dataloader.skip(num_batches)
            return dataloader

        def _save_checkpoint(self, *given: Any, **named: Any) -> Any:
            if self._feed is not None:
                self.state.stateful_callbacks[_STATE_KEY] = self._feed.trainer_state()
            return super()._save_checkpoint(*given, **named)

    return EvenfeedTrainer


@dataclass(eq=False, repr=False)
class _Feed(Revisable):
    """One rank's training batches. Accelerate never sees it, and so does not divide it again.

    The Trainer's count of steps says where a run stands. The position that is saved with a
    checkpoint brings back the shares, and shows whether the stream is still the same.
    """

    _host: Any
    _passes: Passes
    _batches: Any
    dataset: Any
    _finish: Callable[[Any], Any] | None = None
    _skipped: int = 0
    _has_begun: bool = False

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Any]:
        self._begin()  # A wrapper around this may not pass `set_epoch` on.
        return map(self._finish, self._batches) if self._finish else iter(self._batches)

    def _revise(self, revision: Revision) -> None:
        """For a callback, which is given this object as `train_dataloader`."""
        self._begin()
        self._passes.revise(revision)

    def skip(self, batches: int) -> None:
        """Have the next `set_epoch` start this far into its epoch."""
        self._skipped = batches

    def set_epoch(self, epoch: int) -> None:
        self._begin()
        self._passes.jump_to(Step(epoch, self._skipped))
        self._skipped = 0
        if hasattr(self.dataset, "set_epoch"):
            self.dataset.set_epoch(epoch)

    def trainer_state(self) -> dict[str, Any]:
        return self._passes.position.state_dict(self._trainer_step())

    def _trainer_step(self) -> Step:
        """Where the Trainer would resume from a checkpoint that it saved now."""
        accumulated = self._host.args.gradient_accumulation_steps
        parts = self._host.get_sp_size()  # Sequence parallelism makes several steps of a batch.
        per_epoch = math.ceil(len(self) * parts / accumulated)
        epoch, updates = divmod(self._host.state.global_step, per_epoch)
        return Step(epoch, updates * accumulated // parts)

    def _begin(self) -> None:
        """Follow the checkpoint, if there is one. The Trainer reads it after it has made this."""
        if self._has_begun:
            return
        self._has_begun, step = True, self._trainer_step()
        saved = self._host.state.stateful_callbacks.get(_STATE_KEY)
        if saved is not None and saved.get("strategy") == self.trainer_state()["strategy"]:
            self._passes.position.schedule.use_saved_shares(saved.get("shares", []))
        if self._host.args.ignore_data_skip:
            step = Step(step.epoch, 0)
        elif saved is not None:
            _refuse_other_stream(saved, self.trainer_state())
        self._passes.jump_to(step)


def _refuse_other_stream(saved: Mapping[str, Any], ours: Mapping[str, Any]) -> None:
    differences = [
        f"{name} was {saved.get(name)!r} and is {value!r}"
        for name, value in ours.items()
        if name not in ("version", "shares") and saved.get(name) != value
    ]
    if differences:
        raise ArgumentError(
            f"This run cannot go on where the checkpoint stopped: {'; '.join(differences)}. Keep "
            "the data, strategy, seed, gradient_accumulation_steps, and batch size x processes. "
            "Or pass ignore_data_skip=True, to start at the beginning of an epoch."
        )


def _feed_of_loader(host: Any, loader: Loader, strategy: _Choice) -> _Feed:
    if strategy is not None:
        raise ArgumentError(
            "train_dataset is a Loader, which has its own strategy. Pass strategy= to the Loader, "
            "and none to trainer()."
        )
    stream = stream_of(loader)
    _check_place("Loader", stream.passes, _data_parallel_place(host))
    rows = range(stream.context.schedule.epoch_items)  # The Trainer counts its examples by this.
    return _Feed(host, stream.passes, as_dataloader(loader), rows, ModelInputs(host, loader))


def _feed_of_dataset(host: Any, make_stock: Callable[[], Any], strategy: _Choice) -> _Feed:
    """The Trainer's own DataLoader, made again with our sampler."""
    dataset, args = host.train_dataset, host.args
    if isinstance(dataset, IterableDataset) or not hasattr(dataset, "__getitem__"):
        raise ArgumentTypeError(
            "train_dataset must be an ef.Loader or a dataset that can be indexed, got "
            f"{checks.show(dataset)}. A strategy cannot choose from a stream."
        )
    if args.train_sampling_strategy != "random":
        raise ArgumentError(
            f"train_sampling_strategy={args.train_sampling_strategy!r} and evenfeed both choose "
            "the order. Leave it out. To batch by length, pass an ef.LengthSampler as strategy."
        )
    stock, place = make_stock(), _data_parallel_place(host)
    if isinstance(strategy, LengthSampler):
        sampler: LengthSampler | BatchSampler = strategy
        _check_place("LengthSampler", passes_of(sampler), place)
        if getattr(passes_of(sampler).position.schedule, "fixed_steps", None) is None:
            raise ArgumentError(
                "The Trainer needs equally many batches in every epoch. Give the LengthSampler "
                f"steps=, such as steps={len(sampler)}, which this epoch has."
            )
    else:
        if not isinstance(strategy, Strategy):
            strategy = Shuffle(len(dataset)) if strategy is None else strategy(_labels_of(dataset))
        parts = place.world_size if host.accelerator.split_batches else 1
        sampler = BatchSampler(
            strategy,
            host._train_batch_size // parts,
            seed=args.seed if args.data_seed is None else args.data_seed,
            rank=place.rank,
            world_size=place.world_size,
            drop_last=args.dataloader_drop_last,
        )
    check_strategy(passes_of(sampler).position.schedule.strategy, len(dataset), "train_dataset")
    settings = {name: getattr(stock, name) for name in _LOADER_SETTINGS if hasattr(stock, name)}
    batches = DataLoader(stock.dataset, batch_sampler=sampler, **settings)
    return _Feed(host, passes_of(sampler), batches, stock.dataset)


def _data_parallel_place(host: Any) -> Place:
    """How Accelerate would divide a DataLoader, which allows for tensor and context parallelism."""
    accelerator = host.accelerator
    probe = accelerator.prepare(DataLoader(range(1), batch_size=accelerator.num_processes))
    divider = accelerator if accelerator.dispatch_batches else probe.batch_sampler
    return Place(getattr(divider, "process_index", 0), getattr(divider, "num_processes", 1))


def _check_place(name: str, passes: Passes, needed: Place) -> None:
    found = passes.position.schedule.ranks.confirm()
    if found != needed:
        raise ArgumentError(
            f"The {name} is rank {found.rank} of {found.world_size}, but the Trainer needs this "
            f"process to be rank {needed.rank} of {needed.world_size}, and divides nothing itself. "
            f"Pass rank={needed.rank}, world_size={needed.world_size}."
        )


def _labels_of(dataset: Any) -> Labels:
    """No item is loaded, so a list of rows is the only dataset whose rows are read."""
    try:
        if isinstance(dataset, list | tuple) and dataset and isinstance(dataset[0], Mapping):
            for name in _LABEL_COLUMNS:
                if name in dataset[0]:
                    return Labels([row[name] for row in dataset])
        return Labels(dataset)
    except EvenfeedError as error:
        raise ArgumentError(
            f"The labels of train_dataset could not be read. {error} You can also make the "
            "strategy yourself: trainer(ef.Balanced(labels))."
        ) from error
