"""`evenfeed evaluate`: the scores of results side by side, or a comparison of arms."""

import glob
import itertools
import os
from dataclasses import replace
from typing import Any

import msgspec

from evenfeed.cli import output, sources, terminal
from evenfeed.cli.options import Source
from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.display import progress, wording
from evenfeed.evaluation.scoring.comparison import Comparison, table_of
from evenfeed.evaluation.scoring.scorer import Scorer
from evenfeed.evaluation.scoring.scores import Scores, cells_of, notes_of
from evenfeed.evaluation.scoring.support import Support
from evenfeed.report.subject import Subject


def run(
    source: Source,
    files: list[str],
    train: str | None,
    kind: str | None,
    *,
    max_detections: int | None = None,
    picture: str | None = None,
    force: bool = False,
    as_json: bool,
) -> None:
    for name, path in ("--train", train), *(("RESULTS", file) for file in files):
        if path == "":
            raise ArgumentError(f"{name} is empty. Give a path.")
    if arms := _arms(files):
        files = [file for own in arms.values() for file in own]
    elif picture is not None:
        raise ArgumentError("--output draws a comparison of arms. Write each as NAME=GLOB.")
    target = None if picture is None else output.checked_file(picture, output.PICTURES, force)
    is_json = files[0].endswith(".json")
    subject = sources.load_images(source, "evaluate")[0] if is_json else sources.load(source)
    training = None if train is None else _training_data(source, train)
    data, trained = (each and (each.dataset or each.labels) for each in (subject, training))
    scorer, rows = Scorer(data, trained, kind, max_detections), {}
    with progress.status("Scoring"):
        if arms:
            comparison = Comparison(arms, scorer)
            runs, rows = [run for own in comparison.runs.values() for run in own], comparison.rows
            cells, notes = table_of(comparison)
            if target:
                output.save_picture(comparison.picture(), target)
        else:
            runs = [Scores(scorer.tally(file, "RESULTS"), scorer.task.support) for file in files]
            cells, notes = cells_of(runs), list(notes_of(runs))
            scorer.task.support.warn_of_too_few()

    if as_json:
        found = {
            "source": subject.name,
            "train": training and training.name,
            "kind": scorer.kind,
            "metric": runs[0].metric,
            "images": len(subject.labels),
            **_support(scorer.task.support),
            "results": [_figures(*each) for each in zip(files, runs, strict=True)],
            "arms": [
                {"name": arm, "files": arms[arm]} | {k: row._asdict() for k, row in own.items()}
                for arm, own in rows.items()
            ],
            "notes": notes,
        }
        terminal.print_json(msgspec.json.decode(msgspec.json.encode(found)))  # NaN becomes null.
        return
    size = wording.counted(len(subject.labels), subject.noun)
    scored = {"oriented": "oriented boxes", "label_maps": "label maps"}.get(str(scorer.kind))
    terminal.say(f"The {scored or scorer.kind} of {subject.name} ({size})", style="bold")
    if training:
        terminal.say(f"Thirds by the {training.unit}s of {training.name}")
    for arm, own in arms.items():
        terminal.say(f"{arm} is {wording.some(own, 5)}")
    for number, file in enumerate(() if arms else files, 1):
        terminal.say(f"#{number} is {file}" if len(files) > 1 else f"Results from {file}")
    print(f"\n{wording.table(cells)}")
    if notes:
        terminal.say("", *notes)


def _arms(given: list[str]) -> dict[str, list[str]]:
    """The files of each NAME=GLOB. A path that exists is no arm, even if it has an equals sign."""
    plain = [each for each in given if "=" not in each.split("://")[0] or os.path.exists(each)]
    if 0 < len(plain) < len(given):
        raise ArgumentError(f"{plain[0]} is in no arm. Write each as 'NAME=GLOB', in quotes.")
    arms: dict[str, list[str]] = {}
    for name, _, pattern in (each.partition("=") for each in given if not plain):
        if storage.is_url(pattern := os.path.expanduser(pattern)):
            files = storage.matching(pattern)
        else:
            files = [pattern] if os.path.exists(pattern) else glob.glob(pattern, recursive=True)
        if not files:
            raise ArgumentError(f"No file matches {pattern!r}, of the arm {name}. Check the path.")
        for other in (arm for arm in arms if arm != name):
            for file in sorted(set(files) & set(arms[other]))[:1]:
                raise ArgumentError(f"{file} is in both {other} and {name}. Narrow their patterns.")
        arms[name] = sorted({*arms.get(name, ()), *files})
    return arms


def _training_data(source: Source, path: str) -> Subject:
    """Its split `train`, or else all that it holds. PATH's options apply where they suit it."""
    readings = [replace(source, path=path, images=None)]
    if path != source.path:
        plain = Source(path, classes=source.classes, ignore_as_crowd=source.ignore_as_crowd)
        readings = [replace(readings[0], masks=None), plain]
    for reading, split in itertools.product(readings, ("train", None)):
        try:
            return sources.load(replace(reading, split=split), warns=False)
        except (ArgumentError, DataError) as error:
            refusal = error
    # The library's remedy would become --split, which is for PATH alone.
    own = "Give the training split's own file or folder."
    raise DataError(f"--train: {refusal}".replace("Choose one with split=.", own)) from refusal


def _support(support: Support) -> dict[str, Any]:
    def behind(labels: Any) -> dict[str, Any]:
        objects = int(support.objects[labels].sum())
        return {"objects": objects, "too_few": support.has_too_few(labels)}

    trained, third_of = support.train_objects, support.third_by_label()
    return {
        **behind(support.members()["all"]),
        "groups": {name: behind(own) for name, own in support.thirds.items()},
        "classes": [
            {
                "name": name,
                "group": third_of.get(label),
                "train_objects": None if trained is None else int(trained[label]),
                **behind([label]),
            }
            for label, name in enumerate(support.classes)
        ],
    }


def _figures(file: str, scores: Scores) -> dict[str, Any]:
    means, lists = ("score", "accuracy", "ap", "ap50", "groups"), ("scores", "ap", "ap50")
    return {
        "file": file,
        **{name: getattr(scores, name) for name in means},
        **{f"class_{name}": getattr(scores, f"class_{name}").tolist() for name in lists},
    }
