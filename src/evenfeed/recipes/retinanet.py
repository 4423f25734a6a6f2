"""Images with a class and box target for every anchor (Lin et al., "Focal Loss", 2017)."""

from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self

from evenfeed.core.errors import warn
from evenfeed.data.dataset import Dataset
from evenfeed.pipeline.frame import Frame
from evenfeed.pipeline.outputs import Target
from evenfeed.pipeline.pipeline import Pipeline
from evenfeed.pipeline.placement import Pair
from evenfeed.pipeline.render.pixels import MEAN, STD, Color
from evenfeed.recipes import model_garden
from evenfeed.recipes.arguments import as_pair
from evenfeed.recipes.base import ImageRecipe
from evenfeed.recipes.binding import (
    bind_classes,
    bind_ops,
    bind_padding,
    geometry_target,
    image_format,
)
from evenfeed.targets.anchor_targets import AnchorBoxes, DenseTargets
from evenfeed.targets.anchors import Anchors, anchor_grid
from evenfeed.targets.encoding import AnchorRule
from evenfeed.targets.ground_truth import GroundTruth


@dataclass(frozen=True)
class RetinaNet(ImageRecipe):
    """Resized images and dense anchor targets. Boxes are (y0, x0, y1, x1).

    Every mode gives `image`, `image_info`, `source_id`, `flipped` and `anchor_boxes`. "train" adds
    `cls_targets` (the class; -1 for background, -2 for ignored), `box_targets` and
    `num_positives`. "eval" adds those and `groundtruths`.

    Args:
        size: The output's side, or its (height, width). Images are padded further, to a multiple of
            the coarsest stride.
        mode: "train", "eval" or "predict". Only "train" augments.
        anchors: The anchors' levels and shapes.
        augment: An `ef.Augment`, a list from `ef.ops`, or None for no augmentation.
        thresholds: The IoU below which an anchor is background, and from which it is positive.
        class_ids: "dense" writes 0..C-1, "from_one" 1..C, and "source" the file's ids.
        max_instances: The length of `groundtruths`; by default the dataset's largest count.
            Anchors are always labelled with every object.
        skip_crowds: Never match a crowd box, and ignore the background anchors that lie at least
            half inside one. If False, crowds are ordinary objects.
        dtype: "float32", "bfloat16" or "float16", normalised by `mean` and `std`; or "uint8",
            not normalised.
        channels_first: Give images as [3, height, width]. Targets keep their layout.
        flat: Give per-anchor outputs as [anchors] and [anchors, 4], instead of dicts from level
            to [rows, columns, anchors per cell] and [rows, columns, 4 x anchors per cell].
        compat: Reproduce the Model Garden's clipping, contested anchors, handling of crowds
            and mask coordinates, and never reduce a large photo before resizing it.
        mean: Subtracted from each channel, on the scale from 0 to 1. By default, ImageNet's.
        std: What each channel is then divided by.
        fill: The padding's colour, from 0 to 255. By default, padding is zeros in the output.
        fit: Where an image lies: in the top left "corner" or in the "center", with its aspect
            ratio kept, or over the whole output ("stretch").

    Example:
        >>> recipe = ef.recipes.RetinaNet(128, flat=True)
        >>> batch = ef.Loader(ef.demo_dataset(), recipe, 4).batch(epoch=0, step=0)
        >>> batch["cls_targets"].shape, batch["box_targets"].shape
        ((4, 3069), (4, 3069, 4))
    """

    size: int | Pair = 640
    _: KW_ONLY
    class_ids: str = "dense"
    max_instances: int | None = None
    skip_crowds: bool = True
    dtype: str = "float32"
    channels_first: bool = False
    anchors: Anchors = field(default_factory=Anchors)
    thresholds: tuple[float, float] = (0.5, 0.5)
    flat: bool = False
    compat: bool = False
    mean: float | Color = MEAN
    std: float | Color = STD
    fill: float | Color | None = None
    fit: str = "corner"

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
        shared = model_garden.shared_arguments(parser_arguments)
        return cls(thresholds=(unmatched_threshold, match_threshold), **shared)

    def _build(self, dataset: Dataset) -> Pipeline:
        size = as_pair(self.size)
        ops = bind_ops(self, dataset, [Frame(size, self.fit)])
        padding = bind_padding(self, dataset, self.max_instances, self.mode == "eval")
        classes = bind_classes(dataset, self.class_ids)
        rule = AnchorRule(anchor_grid(self.anchors, size), self.thresholds, self.compat, self.flat)
        targets: list[Target] = [geometry_target(self), AnchorBoxes(rule)]
        if self.mode != "predict":
            targets.append(DenseTargets(rule, classes))
        if self.mode == "eval":
            targets.append(GroundTruth(padding.slots, classes, has_sizes=False))
        return Pipeline(
            ops,
            image_format(self, rule.grid.canvas, may_reduce=not self.compat),
            targets,
            boxes=model_garden.box_rule(self.mode, self.skip_crowds, self.compat),
            class_of_label=classes,
            padding=padding,
        )
