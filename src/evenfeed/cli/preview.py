"""`evenfeed preview`: a picture of one batch."""

from evenfeed.cli import sources, terminal
from evenfeed.cli.inputs import Inputs
from evenfeed.cli.options import Source
from evenfeed.cli.output import PICTURES, checked_file, save_picture
from evenfeed.cli.recipes import make_recipe
from evenfeed.data.dataset import contents_of
from evenfeed.display import progress, wording
from evenfeed.loading.loader import Loader
from evenfeed.report.advice import STRATEGIES, best_strategy, try_all
from evenfeed.report.picture import draw_batch
from evenfeed.report.subject import Subject

_TILE = 400
_NEED_ALL_MASKS = ("yolo", "torchvision", "detr")


def run(
    source: Source,
    output: str,
    recipe_name: str | None,
    strategy_name: str | None,
    size: int | None,
    count: int,
    tile: int | None,
    seed: int,
    *,
    force: bool,
    as_json: bool,
) -> None:
    path = checked_file(output, PICTURES, force)
    subject, data = sources.load_images(source, "preview")
    Inputs([source], [contents_of(data)]).refuse(path)
    subject = subject.in_tiles(tile)
    data = subject.dataset or data
    recipe_name = recipe_name or _default_recipe(subject)
    size = size or (tile if recipe_name == "segmentation" else None)  # Its crops keep their scale.
    masks = subject.has_all_masks if recipe_name in _NEED_ALL_MASKS else subject.has_masks
    recipe, code = make_recipe(recipe_name, size, subject, masks=masks, is_shown=True)
    with progress.status("Making a batch (the first run compiles the kernels)"):
        strategy_name = strategy_name or best_strategy(subject, try_all(subject)).name
        strategy = STRATEGIES[strategy_name].make(subject.labels)
        loader = Loader(
            data, recipe, min(count, len(data)), strategy=strategy, seed=seed, world_size=1
        )
        batch = loader.batch(epoch=0, step=0)
        caption = f"What the model gets from {code} and {strategy_name}, augmented for training."
        if "anchor_boxes" in batch:
            caption += "\nDots: positive anchors. Boxes and masks: the targets. Grey: padding."
        elif "label_map" in batch:
            caption += "\nEach colour is a class. The loss ignores what has none: void and padding."
        side = min(_TILE, batch["image"].shape[1]) if recipe_name == "classification" else _TILE
        classes = data.classes if subject.has_label_maps else (*data.classes, "background")
        save_picture(draw_batch(batch, classes, caption, max(side, 128)), path)

    ids = data.ids[batch["index"]].tolist()
    if as_json:
        result = {"picture": str(path), "recipe": code, "strategy": strategy_name, "ids": ids}
        terminal.print_json(result)
    else:
        images = wording.counted(len(ids), "image")
        terminal.say(f"Drew {images} from {code} and {strategy_name} in {path}.")


def _default_recipe(subject: Subject) -> str:
    if not subject.has_boxes:
        return "segmentation" if subject.has_label_maps else "classification"
    if subject.has_keypoints or subject.is_oriented:
        return "detection"
    return "maskrcnn" if subject.has_masks else "retinanet"
