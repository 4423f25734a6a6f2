"""A Loader's batches as the models of Transformers take them, and as its Trainer evaluates them."""

from collections.abc import Iterator, Mapping
from itertools import compress
from operator import itemgetter
from typing import Any

import torch
from accelerate.data_loader import DataLoaderStateMixin
from accelerate.utils import gather_object, send_to_device

from evenfeed.adapters.torch import as_dataloader
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.frameworks.delivery import Batch
from evenfeed.labels.labels import Labels, count_table_of
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.recipes import Classification, Segmentation
from evenfeed.recipes.base import ImageRecipe
from evenfeed.sampling.schedule import Step
from evenfeed.sampling.strategies.uniform import Shuffle

SHARES = "label_shares"
"""The key of soft labels. Given as `labels`, a model would take them for several classes."""
_NO_CLASS = -100


class ModelInputs:
    """Renames a batch's keys for the Trainer's model, and leaves out those that it does not take.

    A model of the user's own that names the recipe's keys gets them as they are.
    """

    def __init__(self, host: Any, loader: Loader) -> None:
        context = stream_of(loader).context
        self._recipe = context.recipe
        self._keep = host._get_collator_with_removed_columns(itemgetter(0), "Loader")
        host._set_signature_columns_if_needed()
        self._names = set(host._signature_columns)
        problem = getattr(getattr(host.model, "config", None), "problem_type", None)
        self._has_own_loss = bool(host.compute_loss_func) or problem == "multi_label_classification"
        self._has_one_class = isinstance(self._recipe, Classification) and (
            count_table_of(Labels(Dataset(context.contents))).classes_per_item().max() <= 1
        )

    def __call__(self, batch: Batch) -> Batch:
        recipe = self._recipe
        if isinstance(recipe, Classification | Segmentation) and "pixel_values" in self._names:
            images = batch.pop("image")
            batch["pixel_values"] = images if recipe.channels_first else images.movedim(3, 1)
            for name in batch.keys() & {"label", "label_map"}:
                batch["labels"] = batch.pop(name)
        if "mask_labels" in self._names and "labels" in batch:
            batch |= self._masks_and_classes(batch.pop("labels"))
        inputs: Batch = self._keep([batch])
        if self._has_one_class and "labels" in inputs and not self._has_own_loss:
            if inputs["labels"].ndim == 1:
                inputs["labels"] = inputs["labels"].where(inputs["labels"] >= 0, _NO_CLASS)
            elif recipe.mode == "train":
                inputs[SHARES] = inputs.pop("labels")
            else:
                share, label = inputs["labels"].max(dim=1)
                inputs["labels"] = label.where(share > 0, _NO_CLASS)
        return inputs

    def _masks_and_classes(self, labels: Any) -> Batch:
        """For the MaskFormer family: a mask for each class of a label map, or for each object."""
        if isinstance(self._recipe, Segmentation):
            classes = [each[each != self._recipe.ignore].unique() for each in labels]
            masks = [each == own[:, None, None] for each, own in zip(labels, classes, strict=True)]
        elif isinstance(labels, list) and "masks" in labels[0]:
            classes, masks = ([each[name] for each in labels] for name in ("class_labels", "masks"))
        else:
            raise ArgumentError(
                "This model learns from masks. Use ef.recipes.Segmentation for classes, or "
                "ef.recipes.Detr(masks=True) for objects."
            )
        return {"mask_labels": [each.float() for each in masks], "class_labels": classes}


class Evaluation(DataLoaderStateMixin):  # type: ignore[misc]
    """One rank's batches. The metrics get each item once, in order, on any number of ranks.

    Accelerate's own gathering would cut each image's boxes in the last batch as if they were rows.
    """

    def __init__(self, host: Any, loader: Loader) -> None:
        self._stream = stream_of(loader)
        recipe = self._stream.context.recipe
        if isinstance(recipe, ImageRecipe) and recipe.mode == "train":
            raise ArgumentError(
                "The Loader to evaluate on has a recipe with mode='train', which augments and "
                "shuffles. Give the recipe mode='eval'."
            )
        self.dataset = range(self._stream.context.schedule.epoch_items)
        self.is_shuffled = type(self._stream.context.schedule.strategy) is Shuffle
        self.gradient_state = host.accelerator.gradient_state
        self._host, self._batches = host, as_dataloader(loader)
        self._inputs = ModelInputs(host, loader)

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[Batch]:
        self._stream.passes.jump_to(Step(0, 0))
        self._host.gather_function = self._gather  # The Trainer sets it back after the pass.
        self.begin()
        try:
            for step, batch in enumerate(self._batches, 1):
                self._valid, self.end_of_dataloader = batch["valid"].tolist(), step == len(self)
                inputs = self._inputs(batch)
                self._has_lists = any(isinstance(each, list) for each in inputs.values())
                yield inputs
        finally:
            self.end()

    def _gather(self, value: Any) -> Any:
        args = self._host.args
        if isinstance(value, torch.Tensor) and value.ndim == 1:
            if len(value) != len(self._valid):  # It is the loss, repeated for another batch size.
                value = value[:1].expand(len(self._valid))
        elif self._has_lists and args.eval_do_concat_batches and not args.batch_eval_metrics:
            raise ArgumentError(
                "The Trainer would join the objects of different images. Set "
                "eval_do_concat_batches=False, which gives the metrics a list of batches."
            )
        if args.world_size == 1:
            return _joined([value], self._valid)
        parts, valid = zip(
            *gather_object([(send_to_device(value, "cpu"), self._valid)]), strict=True
        )
        return _joined([*parts], [row for own in valid for row in own])


def _joined(parts: list[Any], valid: list[bool]) -> Any:
    """The ranks' valid rows. Of what has no row for each image, the first rank's is kept."""
    first = parts[0]
    if isinstance(first, Mapping):
        return {key: _joined([part[key] for part in parts], valid) for key in first}
    if isinstance(first, tuple):
        return tuple(_joined([*each], valid) for each in zip(*parts, strict=True))
    if isinstance(first, list) and len(first) * len(parts) == len(valid):
        return [*compress((row for part in parts for row in part), valid)]
    if isinstance(first, torch.Tensor) and first.shape[:1] == (len(valid) // len(parts),):
        return torch.cat(parts)[valid]
    return first
