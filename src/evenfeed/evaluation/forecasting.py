"""`forecast`: what a strategy, and a recipe after it, will give a model."""

from typing import TYPE_CHECKING, Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.data.dataset import Dataset
from evenfeed.sampling.forecasts import Forecast, forecast_of
from evenfeed.sampling.lengths import checked_lengths
from evenfeed.sampling.strategies.strategy import Strategy, check_strategy, labels_with_items

if TYPE_CHECKING:
    from evenfeed.recipes.base import Recipe


def forecast(
    strategy: Strategy,
    labels: Any,
    *,
    batch_size: int = 64,
    seed: int = 0,
    epoch: int = 0,
    recipe: "Recipe | None" = None,
    lengths: Any = None,
) -> Forecast:
    """Count what `strategy.plan(batch_size, seed=seed, epoch=epoch)` holds. No photo is decoded.

    Args:
        strategy: Any strategy, made for these items.
        labels: Anything that `Labels` takes. With a `recipe`, the Dataset.
        batch_size: The global batch size.
        seed: As for the sampler or Loader.
        epoch: The epoch to count.
        recipe: Count what is left after its augmentation. That is exactly what a Loader delivers
            for this seed, epoch and global batch size. With copy-paste, and for the pixels of
            `Segmentation`, it is an estimate. It takes `Pixels` and `Warp`, but refuses `Apply`.
        lengths: [items], such as seconds. The shares are then of the total length.

    Example:
        >>> y = ["cat"] * 90 + ["lynx"] * 10
        >>> epoch = ef.forecast(ef.Balanced(y), y, batch_size=20)
        >>> epoch.share.tolist(), epoch.max_repeats, epoch.unseen
        ([0.5, 0.5], 5, 40)
    """
    table = labels_with_items(labels)
    plan = check_strategy(strategy, len(table), "labels").plan(batch_size, seed=seed, epoch=epoch)
    if recipe is None:
        lengths = None if lengths is None else checked_lengths(lengths, len(table), table.keys)
        return forecast_of(plan, table, lengths=lengths)
    if lengths is not None:
        raise ArgumentError("A recipe counts objects or pixels, and not lengths. Give one of them.")
    # It is imported late, because it loads Numba.
    from evenfeed.evaluation.counting import Counter

    data = checks.instance("labels", labels, Dataset, "the recipe's Dataset")
    counter = Counter(data, recipe, with_background=True)
    counts, is_estimate = counter.count(plan, batch_size, seed, epoch)
    return forecast_of(plan, table, counts, is_estimate=is_estimate)
