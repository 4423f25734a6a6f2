"""`evenfeed evaluate`: the scores of result files, side by side."""

import math
from dataclasses import replace
from typing import Any

from evenfeed.cli import sources, terminal
from evenfeed.cli.options import Source
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.display import progress
from evenfeed.display.wording import counted
from evenfeed.evaluation.scoring.scorer import Scorer
from evenfeed.evaluation.scoring.scores import Scores, notes_of, text_table
from evenfeed.evaluation.scoring.support import Support
from evenfeed.report.subject import Subject


def run(
    source: Source,
    files: list[str],
    train: str | None,
    kind: str,
    *,
    max_detections: int | None = None,
    as_json: bool,
) -> None:
    for name, path in ("--train", train), *(("RESULTS", file) for file in files):
        if path == "":
            raise ArgumentError(f"{name} is empty. Give a path.")
    subject, data = sources.load_images(source, "evaluate")
    training = None if train is None else _training_data(source, train)
    with progress.status("Scoring"):
        scorer = Scorer(
            data, training and (training.dataset or training.labels), kind, max_detections
        )
        runs = [scorer.score(file) for file in files]
    scorer.support.warn_of_too_few()

    if as_json:
        terminal.print_json(
            {
                "source": subject.name,
                "train": training and training.name,
                "kind": kind,
                "images": len(data),
                **_support(scorer.support, data.classes),
                "results": [_figures(*each) for each in zip(files, runs, strict=True)],
                "notes": list(notes_of(runs)),
            }
        )
        return
    terminal.say(f"The {kind} of {subject.name} ({counted(len(data), 'image')})", style="bold")
    if training:
        terminal.say(f"Thirds by the objects of {training.name}")
    for number, file in enumerate(files, 1):
        terminal.say(f"#{number} is {file}" if len(files) > 1 else f"Results from {file}")
    print(f"\n{text_table(runs)}")
    if notes := list(notes_of(runs)):
        terminal.say("", *notes)


def _training_data(source: Source, path: str) -> Subject:
    """The split `train` of the path if it has one, and else all that it holds."""
    whole = Source(path, classes=source.classes, ignore_as_crowd=source.ignore_as_crowd)
    if path == source.path:
        whole = replace(source, split=None, images=None)
    try:
        return sources.load(replace(whole, split="train"), warns=False)
    except (ArgumentError, DataError):
        try:
            return sources.load(whole, warns=False)
        except DataError as error:
            # The library's remedy would become --split, which is for PATH alone.
            own = "Give the training split's own file or folder."
            raise DataError(f"--train: {error}".replace("Choose one with split=.", own)) from error


def _support(support: Support, classes: tuple[str, ...]) -> dict[str, Any]:
    def behind(labels: Any) -> dict[str, Any]:
        objects = int(support.objects[labels].sum())
        return {"objects": objects, "too_few": support.has_too_few(labels)}

    means, trained = support.means(), support.train_objects
    third_of = support.third_by_label()
    return {
        **behind(means["all"]),
        "groups": {name: behind(means[name]) for name in support.thirds},
        "classes": [
            {
                "name": name,
                "group": third_of.get(label),
                "train_objects": None if trained is None else int(trained[label]),
                **behind([label]),
            }
            for label, name in enumerate(classes)
        ],
    }


def _figures(file: str, scores: Scores) -> dict[str, Any]:
    def known(figure: float) -> float | None:
        return None if math.isnan(figure) else figure

    return {
        "file": file,
        "ap": known(scores.ap),
        "ap50": known(scores.ap50),
        "groups": {name: known(figure) for name, figure in scores.groups.items()},
        "class_ap": list(map(known, scores.class_ap.tolist())),
        "class_ap50": list(map(known, scores.class_ap50.tolist())),
    }
