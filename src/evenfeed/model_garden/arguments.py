"""The arguments that the parsers share, as those of a recipe."""

import inspect
from collections.abc import Sequence
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentTypeError
from evenfeed.ops.augment import Augment
from evenfeed.targets.anchors import Anchors

_MODES = {"train": "train", "eval": "eval", "predict_with_gt": "eval", "predict": "predict"}


def shared_arguments(given: dict[str, Any]) -> dict[str, Any]:
    """A recipe's arguments, from a parser's."""
    signature = inspect.signature(_translate)
    try:
        signature.bind(**given)
    except TypeError as error:
        names = ", ".join(signature.parameters)
        raise ArgumentTypeError(
            f"from_model_garden: {error}. Besides those of its own family, it takes {names}."
        ) from None
    return _translate(**given)


def _translate(
    *,
    output_size: Sequence[int],
    min_level: int,
    max_level: int,
    num_scales: int,
    aspect_ratios: Sequence[float],
    anchor_size: float,
    mode: str | None = None,
    aug_rand_hflip: bool = False,
    aug_scale_min: float = 1.0,
    aug_scale_max: float = 1.0,
    skip_crowd_during_training: bool = True,
    max_num_instances: int = 100,
    use_bfloat16: bool = True,
) -> dict[str, Any]:
    """The names and defaults here are the reference's."""
    flip = 0.5 if checks.flag("aug_rand_hflip", aug_rand_hflip) else 0.0
    ratios = checks.sequence("aspect_ratios", aspect_ratios, "a list of numbers")
    return {
        "size": output_size,
        "mode": _MODES[checks.choice("mode", mode, _MODES)],
        "anchors": Anchors(min_level, max_level, num_scales, tuple(ratios), anchor_size),
        "augment": Augment(flip, (aug_scale_min, aug_scale_max)),
        "class_ids": "source",
        "max_instances": max_num_instances,
        "skip_crowds": skip_crowd_during_training,
        "dtype": "bfloat16" if checks.flag("use_bfloat16", use_bfloat16) else "float32",
        "compat": True,
    }
