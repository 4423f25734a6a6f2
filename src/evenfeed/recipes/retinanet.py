"""Images with a class and box target for every anchor (Lin et al., "Focal Loss", 2017)."""

from dataclasses import dataclass
from typing import Any, Self

from evenfeed.core.errors import warn
from evenfeed.data.dataset import Dataset
from evenfeed.model_garden.arguments import shared_arguments
from evenfeed.recipes.anchored import AnchoredRecipe, Parts
from evenfeed.targets.anchor_targets import DenseTargets
from evenfeed.targets.base import Target
from evenfeed.targets.ground_truth import GroundTruth


@dataclass(frozen=True)
class RetinaNet(AnchoredRecipe):
    """Resized images and dense anchor targets. Boxes are (y0, x0, y1, x1).

    Every mode gives `image`, `image_info`, `source_id`, `flipped` and `anchor_boxes`. "train" adds
    `cls_targets` (the class; -1 for background, -2 for ignored), `box_targets` and
    `num_positives`. "eval" adds those and `groundtruths`.

    The arguments that are not listed here are as for `Detection`.

    Args:
        size: The output's side, or its (height, width). Images are padded further, to a multiple of
            the coarsest stride.
        anchors: The anchors' levels and shapes.
        thresholds: The IoU below which an anchor is background, and from which it is positive.
        max_instances: The length of `groundtruths`; by default the dataset's largest count.
            Anchors are always labelled with every object.
        skip_crowds: Never match a crowd box, and ignore the background anchors that lie at least
            half inside one. If False, crowds are ordinary objects.
        flat: Give per-anchor outputs as [anchors] and [anchors, 4], instead of dicts from level
            to [rows, columns, anchors per cell] and [rows, columns, 4 x anchors per cell].
        compat: Reproduce the Model Garden's clipping, contested anchors, handling of crowds
            and mask coordinates, and never filter a large photo before resizing it.

    Example:
        >>> recipe = ef.recipes.RetinaNet(128, flat=True)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["cls_targets"].shape, batch["box_targets"].shape
        ((4, 3069), (4, 3069, 4))
    """

    @classmethod
    def from_model_garden(
        cls,
        *,
        match_threshold: float = 0.5,
        unmatched_threshold: float = 0.5,
        use_autoaugment: bool = False,
        autoaugment_policy_name: str = "v0",
        **parser_arguments: Any,
    ) -> Self:
        """The recipe that gives the results of the Model Garden's legacy RetinaNet parser.

        It takes that parser's argument names and defaults, and sets `compat` and source class ids.
        """
        if use_autoaugment:
            warn(
                f"use_autoaugment ({autoaugment_policy_name!r}) does nothing, as in the reference."
            )
        shared = shared_arguments(parser_arguments)
        return cls(thresholds=(unmatched_threshold, match_threshold), **shared)

    def _targets(self, dataset: Dataset, parts: Parts) -> list[Target]:
        if self.mode == "predict":
            return []
        dense = DenseTargets(parts.rule, parts.classes)
        truth = GroundTruth(parts.slots, parts.classes, has_sizes=False)
        return [dense, truth] if self.mode == "eval" else [dense]
