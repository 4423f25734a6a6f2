"""The options that several commands have. Nothing here is slow to import."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Annotated, Any

import typer

STRATEGIES = ("shuffle", "repeat-factor", "square-root", "balanced", "solved", "capped")
FORMATS_OUT = ("yolo", "coco")
TASKS = ("detect", "segment", "obb", "pose")
RECIPES = (
    "yolo", "rtdetr", "retinanet", "maskrcnn", "shapemask", "detection", "torchvision", "detr",
    "classification", "segmentation",
)  # fmt: skip


def _reading(help: str, metavar: str | None = None, *names: str) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, rich_help_panel="Reading the data")


@dataclasses.dataclass(frozen=True)
class Source:
    """The arguments of `load_dataset` and `load_labels`, as the user typed them."""

    path: Annotated[
        str,
        typer.Argument(
            metavar="PATH", help="A dataset's folder, annotation file or URL, or a file of labels."
        ),
    ]
    split: Annotated[str | None, _reading("Which of several splits, or all.", "NAME")] = None
    images: Annotated[str | None, _reading("The image folder, if it is not found.", "FOLDER")] = (
        None
    )
    format: Annotated[
        str | None,
        _reading(
            "coco, yolo, voc, tfrecord, folder, dota, masks, labelme, csv, huggingface, cvat, "
            "labelstudio, kitti or webdataset.",
            "NAME",
        ),
    ] = None
    classes: Annotated[str | None, _reading("The classes to keep, in order.", "A,B,...")] = None
    exif: Annotated[str | None, _reading("apply or ignore EXIF orientations.", "RULE")] = None
    masks: Annotated[str | None, _reading("The label maps, if they are not found.", "FOLDER")] = (
        None
    )
    void: Annotated[str | None, _reading("A map's value, or R,G,B, for no class.", "VALUE")] = None
    bands: Annotated[
        str | None, _reading("The bands to keep, counted from 0, or all.", "A,B,...")
    ] = None
    value_range: Annotated[
        str | None, _reading("The values for black and white, or auto.", "LOW,HIGH")
    ] = None
    dtype: Annotated[str | None, _reading("uint8, or float32 to round nothing.", "NAME")] = None
    flip_order: Annotated[str | None, _reading("Each keypoint's twin in a mirror.", "A,B,...")] = (
        None
    )
    ignore_as_crowd: Annotated[
        bool | None,
        _reading(
            "Whether objects that are marked to be ignored are crowds. By default they are.",
            None,
            "--ignore-as-crowd/--no-ignore-as-crowd",
        ),
    ] = None
    box_format: Annotated[
        str | None, _reading("xywh, xyxy, cxcywh or yxyx, if the file does not say.", "NAME")
    ] = None
    strict: Annotated[bool, _reading("Fail on problems; repair none.", None, "--strict")] = False
    column: Annotated[
        list[str] | None, _reading("A table's label column. Repeat it for multi-hot ones.", "NAME")
    ] = None
    ignore: Annotated[str | None, _reading("A label that means no class.", "LABEL")] = None
    separator: Annotated[str | None, _reading("What parts the classes in a cell.", "TEXT")] = None


_Paths = Annotated[
    list[str],
    typer.Argument(metavar="PATH", help="Datasets' folders, annotation files or URLs."),
]


def reads_data(command: Callable[..., None]) -> Callable[..., None]:
    """Typer then offers the fields of `Source` in place of the command's first parameter.

    If that is a list of them, it takes several PATHs, and the options hold for each.
    """
    shared = dict(inspect.signature(Source).parameters)
    first, *own = inspect.signature(command).parameters.values()
    if takes_several := first.annotation == list[Source]:
        shared["path"] = shared["path"].replace(annotation=_Paths)
    parameters = [each.replace(kind=each.KEYWORD_ONLY) for each in (*shared.values(), *own)]

    @functools.wraps(command)
    def gathering(**given: Any) -> None:
        fields = {name: given.pop(name) for name in shared}
        if takes_several:
            command([Source(**fields | {"path": path}) for path in fields["path"]], **given)
        else:
            command(Source(**fields), **given)

    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def one_of(names: tuple[str, ...], default: str | None) -> Any:
    """An option that also takes the names as Python spells them: MaskRCNN, repeat_factor."""

    def plain(name: str) -> str:
        return name.lower().replace("-", "").replace("_", "")

    def choose(given: str | None) -> str | None:
        found = [name for name in names if given is not None and plain(name) == plain(given)]
        if given is not None and not found:
            raise typer.BadParameter(f"{given!r} is not one of {', '.join(names)}.")
        return found[0] if found else None

    help = f"{', '.join(names)}." + (f" By default {default}." if default else "")
    return typer.Option(callback=choose, metavar="NAME", help=help, show_default=False)


def whole(help: str, min_value: int, max_value: int | None = None) -> Any:
    return typer.Option(min=min_value, max=max_value, metavar="N", help=help)


AsJson = Annotated[bool, typer.Option("--json", help="Print the result as JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Overwrite the output if it exists.")]
Seed = Annotated[int, whole("Another seed gives another draw.", 0)]
Size = Annotated[int | None, whole("The input's side. By default the recipe's.", 16, 4096)]
Tile = Annotated[int | None, whole("Cut the images into overlapping tiles of this side.", 1)]
Task = Annotated[str | None, one_of(TASKS, "what the annotations are")]
Folder = Annotated[
    str, typer.Option("--output", "-o", metavar="FOLDER", help="The folder to write into.")
]
