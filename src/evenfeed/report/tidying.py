"""Advice on classes that should be dropped or merged, with the code that does it."""

from collections.abc import Sequence
from typing import NamedTuple

from evenfeed.data.problems import Problem, by_kind, culprit_of
from evenfeed.display import wording
from evenfeed.labels.plausibility import spelled_alike
from evenfeed.report.advice import literal
from evenfeed.report.mismatches import twins_of
from evenfeed.report.subject import Subject

_MAX_NAMES = 5
_LINE = 80


class Tidying(NamedTuple):
    """Both are empty if the classes are fine. Labels alone have no `remap`, and so no code."""

    reasons: list[str]
    code: str


def tidying(subject: Subject, problems: Sequence[Problem]) -> Tidying:
    changes: dict[str, str | None] = dict(_respellings(subject, problems))
    # Dropping a class that only another split has would delete its objects there.
    unused = [n for n in subject.unused if n not in changes and n not in subject.used_elsewhere]
    reasons = []
    if unused:
        names = wording.some(unused, _MAX_NAMES)
        reasons.append(f"{wording.counted(len(unused), 'unused class')}: {names}.")
        if subject.dataset is None or not subject.ranking:
            return Tidying([f"{reasons[0]} Strategies leave such classes out."], "")
        reasons[0] += (
            " A model would get an output for such a class, and no example to learn it from. "
            "Drop it, unless the model must keep this list of classes."
        )
    if changes:
        pairs = wording.some([f"{a!r} and {b!r}" for a, b in changes.items()], _MAX_NAMES)
        reasons.append(
            f"Spelled almost alike: {pairs}. If two names mean one thing, merge them, or the model "
            "will be punished for not telling them apart."
        )
    if stray := [culprit_of(each).class_name for each in by_kind(problems).get("stray_pixels", ())]:
        changes |= dict.fromkeys(stray)
        reasons.append(
            f"Only stray pixels: {wording.some(stray, _MAX_NAMES)}. Strategies would repeat those "
            "images for nothing. Dropping such a class makes its pixels void."
        )
    if not reasons:
        return Tidying([], "")
    reasons.append(
        "The code below does that. It renumbers the classes, so make the same changes to every "
        "split."
    )
    if subject.yolo_config:
        reasons[-1] += " Ultralytics reads files, so also save the result."
    return Tidying(reasons, _code(subject, unused, changes))


def _respellings(subject: Subject, problems: Sequence[Problem]) -> dict[str, str]:
    """From each rarer spelling of a name to its commonest."""
    used = [str(subject.labels.classes[n]) for n in subject.ranking]
    others = [str(name) for name in subject.unused if name in subject.used_elsewhere]
    groups = spelled_alike(tuple(used)) if "similar_classes" in by_kind(problems) else []
    rarer = {name: commonest for commonest, *names in groups for name in names}
    return rarer | twins_of(others, [name for name in used if name not in rarer])


def _code(subject: Subject, unused: list[str | int], changes: dict[str, str | None]) -> str:
    lines, sign = ["import evenfeed as ef", f"data = {subject.code}"], "="
    if len(unused) > _MAX_NAMES and unused == subject.unused:
        lines += [
            "counts = zip(data.classes, ef.Labels(data).instance_counts)",
            "changes = {name: None for name, count in counts if count == 0}",
        ]
        sign = "|="
    else:
        changes = dict.fromkeys(map(str, unused)) | changes
    if entries := [f"{literal(old)}: {literal(new)}" for old, new in changes.items()]:
        line = f"changes {sign} {{{', '.join(entries)}}}"
        listed = "".join(f"    {entry},\n" for entry in entries)
        lines.append(line if len(line) <= _LINE else f"changes {sign} {{\n{listed}}}")
    return "\n".join([*lines, "data = data.remap(changes)"])
