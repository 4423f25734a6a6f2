"""`evenfeed resample`: one balanced epoch, as files."""

from evenfeed.cli import terminal
from evenfeed.cli.options import Source
from evenfeed.cli.subsets import Subsets
from evenfeed.core.errors import DataError, warn
from evenfeed.display import progress, wording
from evenfeed.report.advice import cost_of, try_strategy
from evenfeed.report.survey import describe


def run(
    source: Source,
    folder: str,
    name: str,
    task: str | None,
    seed: int,
    *,
    force: bool,
    as_json: bool,
) -> None:
    subsets = Subsets(source, folder, None, task, force)
    subject = subsets.subject
    if not subject.ranking:
        raise DataError(f"No item of {subject.name} has a class, so there is nothing to balance.")
    with progress.status("Planning the epoch"):
        # With batches of one, the epoch is not rounded up.
        trial = try_strategy(name, subject, batch_size=1, seed=seed)
        items = trial.strategy.plan(1, seed=seed)
    summary = subsets.write({"train": items}, is_resampled=True)
    if unseen := trial.forecast.unseen:
        warn(
            f"The file is one epoch, so a trainer never sees the "
            f"{wording.counted(unseen, subject.noun)} that it leaves out. "
            "--strategy repeat-factor keeps every one."
        )

    if as_json:
        result = {"classes": subject.labels.classes, "strategy": describe(trial, subject)}
        terminal.print_json(subsets.written() | result)
        return
    counts = subject.labels.instance_counts[subject.ranking]
    after = wording.ratio(trial.ratio) if trial.ratio else f"{trial.missed:,} missed"
    terminal.say(
        f"Commonest to rarest class: {wording.ratio(counts[0] / counts[-1])} before, {after} with "
        f"{name}.",
        style="bold",
    )
    terminal.say(cost_of(trial, subject), "", *summary)
