"""`evenfeed inspect`: the classes, the problems, each strategy's forecast, and what to do."""

import dataclasses
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from evenfeed.cli import sources, terminal
from evenfeed.cli.options import Source
from evenfeed.cli.output import checked_file
from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.files import staged, writing
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import Problem, by_kind, chained
from evenfeed.display import progress, wording
from evenfeed.formats.discovery.answers import Found
from evenfeed.formats.discovery.naming import split_words
from evenfeed.formats.discovery.siblings import is_one_split
from evenfeed.formats.splits import roles_of, without_aliases
from evenfeed.formats.yolo.config import read_config
from evenfeed.report.duplicates import MEANINGS, Split, duplicates_in, grouped, short_names
from evenfeed.report.label_maps import stray_classes
from evenfeed.report.mismatches import class_problems, classes_in_use, path_problems
from evenfeed.report.subject import Subject
from evenfeed.report.survey import check_images, name_shortener, record_of, survey
from evenfeed.report.tidying import tidying

_BAR = 10
_LONGEST_PROBLEM = 300


def run(
    source: Source,
    html: str | None,
    size: int,
    tile: int | None,
    epochs: int,
    *,
    checks_images: bool,
    force: bool,
    as_json: bool,
) -> None:
    page = None if html is None else checked_file(html, (".html", ".htm"), force)
    subject = sources.with_lengths(sources.load(source, warns=False, wants_images=True))
    data = subject.dataset
    problems = chained(data.problems, stray_classes(contents_of(data))) if data else chained()
    duplicates, splits = None, []
    if checks_images:
        if subject.dataset is None:
            raise ArgumentError(f"{subject.name} has only labels. Leave --check-images out.")
        problems += check_images(subject.dataset)
        sources.report_problems(source, problems, warns=False)
        splits = _every_split(source)
        duplicates = duplicates_in(contents_of(subject.dataset), splits)
    subject, mismatches = _with_mismatches(source, subject)
    problems += mismatches
    subject = dataclasses.replace(subject, epochs=epochs).in_tiles(tile)
    with progress.status("Trying the strategies"):
        found = survey(subject, problems)
    found |= {"images_checked": checks_images, "html": page and str(page), "duplicates": duplicates}
    if page:
        from evenfeed.report.page import render

        text = render(subject, found, problems, [split.contents for split in splits], size)
        with writing(page), staged(page) as draft:  # A name that is not UTF-8 keeps its bytes.
            draft.write_bytes(text.encode(errors="surrogateescape"))

    if as_json:
        terminal.print_json(found)
        return
    _print_heading(subject, found)
    if subject.ranking:
        _print_classes(subject, found)
    reasons, code = tidying(subject, problems)
    if reasons:
        terminal.say(*reasons)
        if code:
            terminal.print_code(code)
        terminal.say("")
    if subject.dataset is not None:
        _print_problems(subject.dataset, problems, checks_images)
    if duplicates is not None:
        _print_duplicates(duplicates)
    if len(found["strategies"]) > 1:
        _print_strategies(found, subject.batch_size)
    if page:
        terminal.say(f"Wrote the report to {page}.", "")
    if found["tiles"]:
        terminal.say("Recommended: tiles", style="bold green")
        terminal.say(found["tiles"]["reason"])
        terminal.print_code(found["tiles"]["code"])
        terminal.say("", "For whole images instead:")
    advice = found["recommendation"]
    terminal.say(f"Recommended: {advice['strategy']}", style="bold green")
    terminal.say(f"{advice['reason']} {advice['cost']}")
    terminal.print_code(advice["code"])


def _with_mismatches(source: Source, subject: Subject) -> tuple[Subject, list[Problem]]:
    """The subject with what the advice must allow for, and the problems that were found so."""
    if subject.dataset is None:
        return subject, []
    own, elsewhere, problems = classes_in_use(contents_of(subject.dataset)), set(), list[Problem]()
    with progress.status("Reading the other splits"):
        for found, contents in _other_splits(source, looks_above=bool(subject.unused)):
            elsewhere.update(other := classes_in_use(contents))
            problems += class_problems(own, other, contents.origin, found.source.split)
    subject = dataclasses.replace(subject, used_elsewhere=frozenset(elsewhere))
    if subject.yolo_config:
        stale = list(path_problems(config := read_config(subject.yolo_config)))
        problems += stale
        if stale or not any(split_words(name) == {"val"} for name in config.splits):
            subject = dataclasses.replace(subject, yolo_config=None)
    return subject, problems


def _other_splits(source: Source, *, looks_above: bool) -> Iterator[tuple[Found, Contents]]:
    """PATH may be one split's own folder or file. A split that cannot be read is passed over."""
    chosen, path = sources.find(source), checks.location("PATH", source.path)
    places = [found.source.path for found in chosen]
    levels = 3 if looks_above and is_one_split(chosen[0].source) else 1
    for level in range(levels):
        whole = dataclasses.replace(source, path=storage.join(path, "../" * level), split=None)
        every = []
        with suppress(ArgumentError, DataError):
            every = without_aliases(sources.find(whole))
        others = [
            f for f in every if f not in chosen and (not level or f.source.path not in places)
        ]
        if others and (not level or len(others) < len(every)):
            for found in others:
                with suppress(DataError):
                    yield from sources.load_splits(whole, [found])
            return


def _every_split(source: Source) -> list[Split]:
    """They are read to see which images they share. It is empty if there is only one."""
    whole = dataclasses.replace(source, split=None)
    try:
        with progress.status("Reading the other splits"):
            if len(every := sources.find(whole)) > 1:
                parts = sources.load_splits(whole, every)
                return [Split(found.source.split, roles_of(found), own) for found, own in parts]
    except DataError as error:
        warn(f"Did not look for duplicates across the splits. {error}")
    return []


def _print_duplicates(duplicates: list[dict[str, Any]]) -> None:
    if not duplicates:
        terminal.say("No duplicates among the images.", "")
        return
    terminal.say("Groups of duplicates, with the first of each kind:", style="bold yellow")
    for kind, (first, *others) in grouped(duplicates).items():
        terminal.say(f"  {kind} ({len(others) + 1:,})", style="yellow")
        terminal.say(f"    {wording.some(short_names(first), 3)}", f"    {MEANINGS[kind]}")
    terminal.say("--html FILE and --json list them.", "")


def _print_heading(subject: Subject, found: dict[str, Any]) -> None:
    terminal.say(f"{subject.name} ({subject.format})", style="bold")
    counts = [
        wording.counted(found["items"], subject.noun),
        wording.counted(found["objects"], subject.unit),
        f"{wording.counted(len(subject.ranking), 'class')} in use",
    ]
    lopsided = f" Commonest to rarest: {wording.ratio(found['ratio'])}." if found["ratio"] else ""
    terminal.say(f"{', '.join(counts)}.{lopsided}")
    if subject.lengths is not None:
        terminal.say("The items have lengths, so ratios and shares are of the total length.")
    if found["crowds"]:
        terminal.say(f"Not counted: {wording.counted(found['crowds'], 'crowd')}.")
    if subject.background:
        terminal.say(f"Without a class: {wording.counted(subject.background, subject.noun)}.")


def _print_classes(subject: Subject, found: dict[str, Any]) -> None:
    """Each class's share, as it is and as the recommended strategy makes it."""
    shares = {each["name"]: each["share"] for each in found["strategies"]}
    shown = list(dict.fromkeys(["shuffle", found["recommendation"]["strategy"]]))
    max_share = max(max(shares[name]) for name in shown)
    unit = "pixels" if subject.has_label_maps else "objects"
    counts = {unit: "objects"} if subject.is_multi_label else {}
    counts[f"{subject.noun}s"] = "items"

    def row(label: int) -> terminal.Row:
        own = found["classes"][label]
        cells: terminal.Row = [str(own["name"]), *(f"{own[key]:,}" for key in counts.values())]
        for name, style in zip(shown, ("cyan", "green"), strict=False):
            share = shares[name][label]
            cells += [wording.percent(share), terminal.bar(share / max_share, _BAR, style)]
        return cells

    rows = terminal.class_rows(subject.ranking, row)
    headings = ["class", *counts, "share", "", "advised", ""]
    terminal.print_table(headings[: len(rows[0])], rows)


def _print_problems(data: Dataset, problems: Sequence[Problem], is_checked: bool) -> None:
    hint = "Every image was checked." if is_checked else "--check-images decodes the images too."
    if not problems:
        terminal.say(f"No problems in the annotations. {hint}", "")
        return
    count = wording.counted(len(problems), "problem")
    terminal.say(f"{count}, with the first of each kind:", style="bold yellow")
    shortened = name_shortener(data)
    for kind, own in by_kind(problems).items():
        first = record_of(own[0])
        file = "/".join(first["file"].split("/")[-2:])
        text = f"{file}, {first['where']}: {first['message']}"
        terminal.say(f"  {kind} ({len(own):,})", style="yellow")
        about = [f"class {first['class']}"] * bool(first["class"])
        about += [f"in {shortened(first['image'])}"] if first["image"] else []
        if about:
            terminal.say(f"    {' '.join(about)}")
        terminal.say(f"    {text[:_LONGEST_PROBLEM]}{'...' * (len(text) > _LONGEST_PROBLEM)}")
    terminal.say(f"--html FILE and --json list them. {hint}", "")


def _print_strategies(found: dict[str, Any], batch_size: int) -> None:
    terminal.say(f"The first epoch of each strategy, in batches of {batch_size}:", style="bold")
    terminal.say("An imbalance of 0 is even. An effective sample size (ESS) of 1 wastes no data.")
    rows = [
        [
            each["name"],
            f"{each['epoch_size']:,}",
            wording.ratio(each["ratio"])
            if each["ratio"]
            else f"misses {wording.counted(each['missed_classes'], 'class')}",
            "-" if each["imbalance"] is None else f"{each['imbalance']:.2f}",
            f"{each['ess']:.2f}",
            f"{each['max_repeats']:,}",
            f"{each['unseen']:,}",
        ]
        for each in found["strategies"]
    ]
    headings = ["strategy", "items", "most:least", "imbalance", "ESS", "most repeats", "unseen"]
    terminal.print_table(headings, rows)
