"""`evenfeed split`: a stratified split, as files."""

import numpy as np

from evenfeed.cli import terminal
from evenfeed.cli.grouping import checked_pattern, group_items
from evenfeed.cli.options import Source
from evenfeed.cli.subsets import Subsets
from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.display import progress, wording
from evenfeed.evaluation.splitting import split_units


def run(
    source: Source,
    folder: str,
    val: float,
    test: float,
    seed: int,
    group: str | None,
    to: str | None,
    task: str | None,
    *,
    similar: bool,
    force: bool,
    as_json: bool,
) -> None:
    held = {"val": checks.number("--val", val, 0, 1), "test": checks.number("--test", test, 0, 1)}
    if not 0 < val + test < 1:
        raise ArgumentError(
            f"--val and --test must sum to above 0 and below 1, got {val:g} and {test:g}."
        )
    fractions = {"train": 1 - val - test} | {name: share for name, share in held.items() if share}
    pattern = checked_pattern(group)
    subsets = Subsets(source, folder, to, task, force)
    subject = subsets.subject
    groups, not_hashed = group_items(subject, pattern, similar=similar)
    sizes = np.bincount(groups)
    shared = sizes[sizes > 1]
    with progress.status("Splitting (the first run compiles the kernels)"):
        parts = split_units(subject.labels, fractions, groups, checks.seed(seed))
    if empty := next((name for name, items in parts.items() if not len(items)), None):
        raise ArgumentError(
            f"{empty} would be empty: {fractions[empty]:g} of {len(subject.labels):,} items is "
            "less than one. Give it a larger share."
        )
    summary = subsets.write(parts)

    classes, has = subject.labels.classes, subject.labels.counts > 0
    counts = {name: has[items].sum(axis=0).tolist() for name, items in parts.items()}
    if as_json:
        result = subsets.written() | {
            "parts": {name: len(items) for name, items in parts.items()},
            "classes": [
                {"name": own} | {name: counts[name][label] for name in parts}
                for label, own in enumerate(classes)
            ],
            "joined": int(shared.sum()),
            "groups": len(shared),
            "not_hashed": not_hashed,
        }
        terminal.print_json(result)
        return
    totals = [f"(all {subject.noun}s)", *(f"{len(items):,}" for items in parts.values())]
    rows = terminal.class_rows(
        subject.ranking, lambda n: [str(classes[n]), *(f"{own[n]:,}" for own in counts.values())]
    )
    terminal.say(f"The {subject.noun}s that have each class:", style="bold")
    terminal.print_table(["class", *parts], [totals, *rows])
    if len(shared):
        items = wording.counted(shared.sum(), subject.noun)
        count = wording.counted(len(shared), "group")
        terminal.say(f"Joined {items} into {count} of up to {shared.max():,}, each in one part.")
    elif subject.dataset is not None:
        hint = "" if similar else " --similar also finds resized, mirrored and turned copies."
        terminal.say(f"Joined 0 images: found no duplicates.{hint}")
    if subject.dataset is None and not_hashed:
        terminal.say(
            "The images do not lie beside the labels, so copies were found only by their names."
        )
    terminal.say(*summary)
