"""The commands and their options. Each imports its work late, so that --help is quick."""

import io
import logging
import re
import sys
import warnings
from typing import Annotated, Any

import typer

import evenfeed
from evenfeed.cli import options
from evenfeed.cli.options import AsJson, Folder, Force, Seed, Size, Source, Task, reads_data
from evenfeed.core.errors import EvenfeedError, EvenfeedWarning, printable
from evenfeed.report import USUAL_EPOCHS

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False)

# Typer does not export the class of all mistakes in a command line.
_UsageError: Any = typer.BadParameter.__base__
_KEYWORD = re.compile(
    r"(?<= )(?:to load_dataset (as ))?(split|images|format|classes|exif|column|ignore|masks|void"
    r"|kind|train|task|separator|bands|value_range|box_format|dtype)"
    r"=(?:'(\w+)'|(-?\d+)|\(([\w, ]+)\)|(?=[ .,;]|$))"
)
_MAX_WARNINGS = 10


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"evenfeed {evenfeed.__version__}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, help="Print the version.")
    ] = False,
) -> None:
    """Turn annotated data into balanced, model-ready batches."""


@app.command()
def demo(
    output: Annotated[
        str | None,
        typer.Option(
            "--output",
            "-o",
            metavar="FILE",
            help="The picture to write. By default evenfeed-demo.png, numbered if that exists.",
        ),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Balance a long-tailed dataset of shapes, feed an epoch of it, and draw a batch."""
    from evenfeed.cli.demo import run

    run(output, force=force, as_json=as_json)


@app.command()
@reads_data
def inspect(
    source: Source,
    html: Annotated[
        str | None, typer.Option(metavar="FILE", help="Also write a report, as one HTML file.")
    ] = None,
    check_images: Annotated[
        bool, typer.Option("--check-images", help="Decode every image and mask; find duplicates.")
    ] = False,
    size: Annotated[
        int, options.whole("The input's side, for the report's anchors.", 16, 4096)
    ] = 640,
    tile: options.Tile = None,
    epochs: Annotated[
        int, options.whole("How long you will train, for the advice.", 1)
    ] = USUAL_EPOCHS,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Show how lopsided the classes are, what is broken, and which strategy to use."""
    from evenfeed.cli.inspection import run

    run(source, html, size, tile, epochs, checks_images=check_images, force=force, as_json=as_json)


@app.command()
@reads_data
def preview(
    source: Source,
    output: Annotated[
        str, typer.Option("--output", "-o", metavar="FILE", help="The picture to write.")
    ],
    recipe: Annotated[str | None, options.one_of(options.RECIPES, "one that shows it all")] = None,
    strategy: Annotated[str | None, options.one_of(options.STRATEGIES, "inspect's choice")] = None,
    size: Size = None,
    count: Annotated[int, options.whole("How many images.", 1, 64)] = 12,
    tile: options.Tile = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Draw a batch as the model gets it: images, boxes, masks and positive anchors."""
    from evenfeed.cli.preview import run

    run(source, output, recipe, strategy, size, count, tile, seed, force=force, as_json=as_json)


@app.command()
@reads_data
def bench(
    source: Source,
    recipe: Annotated[
        str | None, options.one_of(options.RECIPES, "retinanet, if there are boxes")
    ] = None,
    size: Size = None,
    batch_size: Annotated[int, options.whole("Images in a batch.", 1, 4096)] = 16,
    workers: Annotated[
        int | None, options.whole("Threads. By default one a core.", 0, 1024)
    ] = None,
    seconds: Annotated[float, typer.Option(metavar="S", help="How long to measure.")] = 5,
    as_json: AsJson = False,
) -> None:
    """Measure the images per second, and where the time goes."""
    from evenfeed.cli.bench import run

    run(source, recipe, size, batch_size, workers, seconds, as_json=as_json)


@app.command()
@reads_data
def split(
    source: Source,
    output: Folder,
    val: Annotated[float, typer.Option(metavar="SHARE", help="The share to validate on.")] = 0.2,
    test: Annotated[float, typer.Option(metavar="SHARE", help="The share to test on.")] = 0,
    group: Annotated[
        str | None,
        typer.Option(metavar="REGEX", help="Keep together the names in which it finds the same."),
    ] = None,
    similar: Annotated[
        bool, typer.Option("--similar", help="Keep resized, mirrored or turned copies together.")
    ] = False,
    to: Annotated[
        str | None, options.one_of(options.FORMATS_OUT, "a form like the input's")
    ] = None,
    task: Task = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write a split that divides every class by the shares, and keeps duplicates together."""
    from evenfeed.cli.split import run

    flags = {"similar": similar, "force": force, "as_json": as_json}
    run(source, output, val, test, seed, group, to, task, **flags)


@app.command()
@reads_data
def export(
    sources: list[Source],
    output: Folder,
    to: Annotated[str, options.one_of(options.FORMATS_OUT, None)],
    task: Task = None,
    copy: Annotated[
        bool, typer.Option("--copy", help="Copy the images, so that the folder stands alone.")
    ] = False,
    tile: options.Tile = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Merge datasets by their class names, and write them as YOLO or COCO."""
    from evenfeed.cli.export import run

    run(sources, output, to, task, copies=copy, tile=tile, force=force, as_json=as_json)


@app.command()
@reads_data
def resample(
    source: Source,
    output: Folder,
    # What `capped` promises is about batches, which a file does not keep.
    strategy: Annotated[
        str, options.one_of(options.STRATEGIES[:-1], "repeat-factor, which leaves no item out")
    ] = "repeat-factor",
    task: Task = None,
    seed: Seed = 0,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Write one balanced epoch, for trainers that take no sampler. No image is copied."""
    from evenfeed.cli.resample import run

    run(source, output, strategy, task, seed, force=force, as_json=as_json)


@app.command()
@reads_data
def evaluate(
    source: Source,
    results: Annotated[
        list[str],
        typer.Argument(
            metavar="RESULTS",
            help="JSON files of COCO results, CSV files of classes or folders of maps. To compare "
            "arms of several runs each, write NAME=GLOB.",
        ),
    ],
    train: Annotated[
        str | None,
        typer.Option(metavar="PATH", help="The training data, which says what classes are rare."),
    ] = None,
    kind: Annotated[
        str | None,
        options.one_of(
            ("boxes", "masks", "keypoints", "oriented", "label_maps", "classes"),
            "what the results are",
        ),
    ] = None,
    max_detections: Annotated[
        int | None, options.whole("How many detections of a class count in an image.", 1)
    ] = None,
    output: Annotated[
        str | None,
        typer.Option("--output", "-o", metavar="FILE", help="Draw each class's gain in the arms."),
    ] = None,
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Score results side by side, for each class and for the rare ones, or compare arms."""
    from evenfeed.cli.evaluate import run

    flags = {"force": force, "as_json": as_json}
    run(source, results, train, kind, max_detections=max_detections, picture=output, **flags)


@app.command()
def yolo(
    arguments: Annotated[
        list[str],
        typer.Argument(metavar="ARGUMENTS", help="Those of `yolo`: train data=... model=..."),
    ],
    strategy: Annotated[
        str | None,
        options.one_of(("advised", *options.STRATEGIES), "advised, or a resumed run's own"),
    ] = None,
    no_feed: Annotated[
        bool, typer.Option("--no-feed", help="Only choose the images. Ultralytics loads them.")
    ] = False,
) -> None:
    """Train with Ultralytics, on balanced batches that evenfeed makes."""
    from evenfeed.cli.yolo import run

    run(arguments, strategy, feed=not no_feed)


def main() -> None:
    """A mistake prints one line, and exits with 2. Warnings wait for success, and come last."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # The logger's only message is that kernels are compiling, which matters only in a terminal.
    logging.getLogger("evenfeed").disabled = not sys.stderr.isatty()
    try:
        with warnings.catch_warnings(
            record=True, action="always", category=EvenfeedWarning
        ) as caught:
            status = app(sys.argv[1:] or ["--help"], prog_name="evenfeed", standalone_mode=False)
    except _UsageError as error:
        command = error.ctx.command_path if error.ctx else "evenfeed"
        _tell(f"{error.format_message()} ({command} --help lists the options.)")
        sys.exit(2)
    except EvenfeedError as error:
        _tell(str(error))
        sys.exit(2)
    messages = list(dict.fromkeys(str(each.message) for each in caught))
    for message in messages[:_MAX_WARNINGS]:
        _tell(f"warning: {message}")
    if len(messages) > _MAX_WARNINGS:
        _tell(f"warning: and {len(messages) - _MAX_WARNINGS:,} more.")
    sys.exit(status or 0)


def _tell(message: str) -> None:
    """The library's remedies name keywords, such as split=, which are options here."""
    message = message.replace("ef.load_labels reads their labels", "name one to read its labels")
    print(f"evenfeed: {printable(_KEYWORD.sub(_as_option, message))}", file=sys.stderr)


def _as_option(keyword: re.Match[str]) -> str:
    value = (keyword[3] or keyword[4] or keyword[5] or "").replace(" ", "")
    return f"{keyword[1] or ''}--{keyword[2].replace('_', '-')} {value}".rstrip()
