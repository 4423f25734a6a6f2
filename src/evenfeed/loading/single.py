"""A recipe that is called on one sample makes a batch of one row."""

from typing import Any

import numpy as np

from evenfeed.core import keys
from evenfeed.data.contents import Contents
from evenfeed.data.source import Source
from evenfeed.loading.batches import BatchRows
from evenfeed.loading.job import open_batch
from evenfeed.plan.drafting import Inputs
from evenfeed.recipes.base import Recipe, pipeline_of
from evenfeed.sampling.partners import partner_positions


def single_row(recipe: Recipe, source: Source, contents: Contents, seed: int) -> dict[str, Any]:
    """The outputs of a bound recipe, without a batch axis. Partners come from `contents`."""
    pipeline, key, partners = pipeline_of(recipe), keys.derive(seed, keys.Purpose.ITEM), None
    if pipeline.augmentation.borrows(0):
        count, partner_key = len(contents.ids), keys.derive(key, keys.Purpose.PARTNERS)
        partners = partner_positions(np.array([source.item]), partner_key, count, count)
    rows = BatchRows([source], Inputs(np.array([key], np.uint64), 0, (key, 0), partners))
    global_batch = rows if pipeline.image.pads_to_largest else None
    batch = open_batch(recipe, contents, rows, global_batch, lambda _, *form: np.empty(*form))
    batch.make(0, source, [], {})
    outputs = batch.outputs().items()
    row = {name: part if name in pipeline.joined else _first_row(part) for name, part in outputs}
    return row | pipeline.shared()


def _first_row(batch: Any) -> Any:
    if isinstance(batch, dict):
        return {name: _first_row(branch) for name, branch in batch.items()}
    return batch[0]
