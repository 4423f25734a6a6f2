"""`evenfeed split`: a stratified split, as files."""

from evenfeed.cli import sources, terminal
from evenfeed.cli.exports import Export
from evenfeed.cli.options import Source
from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.display import progress
from evenfeed.evaluation.splitting import split
from evenfeed.report.subject import Subject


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
    with progress.status("Splitting (the first run compiles the kernels)"):
        parts = split(subject.labels, fractions, groups=_repeats(subject), seed=seed)
    if empty := next((name for name, items in parts.items() if not len(items)), None):
        raise ArgumentError(
            f"{empty} would be empty: {fractions[empty]:g} of {len(subject.labels):,} items is "
            "less than one. Give it a larger share."
        )
    files = export.write(parts)

    classes, has = subject.labels.classes, subject.labels.counts > 0
    counts = {name: has[items].sum(axis=0).tolist() for name, items in parts.items()}
    if as_json:
        terminal.print_json(
            {
                "form": export.form,
                "files": list(map(str, files)),
                "parts": {name: len(items) for name, items in parts.items()},
                "classes": [
                    {"name": own} | {name: counts[name][label] for name in parts}
                    for label, own in enumerate(classes)
                ],
            }
        )
        return
    totals = [f"(all {subject.noun}s)", *(f"{len(items):,}" for items in parts.values())]
    rows = terminal.class_rows(
        subject.ranking, lambda n: [str(classes[n]), *(f"{own[n]:,}" for own in counts.values())]
    )
    terminal.say(f"The {subject.noun}s that have each class:", style="bold")
    terminal.print_table(["class", *parts], [totals, *rows])
    terminal.say(*export.summary(files))


def _repeats(subject: Subject) -> list[object] | None:
    """Groups that keep an item's repeats in one part, if there are any."""
    keys = subject.labels.keys if subject.dataset is None else subject.dataset.paths
    names: list[object] = [] if keys is None else list(keys)
    return names if None not in names and len(set(names)) < len(names) else None
