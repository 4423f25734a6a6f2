"""`evenfeed split`: a stratified split, as files."""

import numpy as np

from evenfeed.cli import sources, terminal
from evenfeed.cli.exports import Export
from evenfeed.cli.options import Source
from evenfeed.core import checks, display
from evenfeed.core.errors import ArgumentError
from evenfeed.evaluation.splitting import split
from evenfeed.report.subject import Subject

_MOST_CLASSES = 14


def run(
    source: Source, folder: str, val: float, test: float, seed: int, *, force: bool, as_json: bool
) -> None:
    held = {"val": checks.number("--val", val, 0, 1), "test": checks.number("--test", test, 0, 1)}
    if not 0 < val + test < 1:
        raise ArgumentError(
            f"--val and --test must sum to above 0 and below 1, got {val:g} and {test:g}."
        )
    fractions = {"train": 1 - val - test} | {name: share for name, share in held.items() if share}
    subject = sources.load(source)
    export = Export(source, subject, folder, force)
    with terminal.status("Splitting (the first run compiles the kernels)"):
        parts = split(subject.labels, fractions, groups=_repeats(subject), seed=seed)
    for name in (name for name, items in parts.items() if not len(items)):
        raise ArgumentError(
            f"{name} would be empty: {fractions[name]:g} of {len(subject.labels):,} items is "
            "less than one. Give it a larger share."
        )
    files = export.write(parts)

    cells, owners = subject.labels._cells, subject.labels._cell_items()
    counts = {
        name: np.bincount(cells.labels[np.isin(owners, items)], minlength=len(cells.classes))
        for name, items in parts.items()
    }
    if as_json:
        terminal.print_json(
            {
                "form": export.form,
                "files": list(map(str, files)),
                "parts": {name: len(items) for name, items in parts.items()},
                "classes": [
                    {"name": own} | {name: int(counts[name][label]) for name in parts}
                    for label, own in enumerate(cells.classes)
                ],
            }
        )
        return
    rows = [[f"(all {subject.noun}s)", *(f"{len(items):,}" for items in parts.values())]]
    for rank in display.ends(len(subject.ranking), _MOST_CLASSES):
        if rank is None:
            rows.append([f"({len(subject.ranking) - _MOST_CLASSES:,} more)"])
        else:
            label = subject.ranking[rank]
            rows.append([str(cells.classes[label]), *(f"{counts[n][label]:,}" for n in parts)])
    terminal.say(f"The {subject.noun}s that have each class:", style="bold")
    terminal.print_table(["class", *parts], rows)
    terminal.say(f"Wrote {', '.join(map(str, files))}.", export.usage(files))


def _repeats(subject: Subject) -> list[object] | None:
    """Groups that keep an item's repeats in one part, if there are any."""
    keys = subject.labels.keys if subject.dataset is None else subject.dataset.paths
    names: list[object] = [] if keys is None else list(keys)
    return names if None not in names and len(set(names)) < len(names) else None
