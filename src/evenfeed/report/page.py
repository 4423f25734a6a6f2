"""The HTML report: one file, with its data, pictures, style and script inside."""

from collections.abc import Sequence
from itertools import chain
from typing import Any

import jinja2
import numpy as np

import evenfeed
from evenfeed.core.errors import printable
from evenfeed.core.grouping import rows_by_key
from evenfeed.data.contents import Contents
from evenfeed.data.problems import MAX_SHOWN, Problem, by_kind
from evenfeed.display import wording
from evenfeed.labels.labels import count_table_of
from evenfeed.report import anchor_fit, findings
from evenfeed.report.advice import STRATEGIES, code_for
from evenfeed.report.crops import Crops, example_crops
from evenfeed.report.duplicates import MEANINGS, as_records, short_names
from evenfeed.report.spreadsheet import packed_csv
from evenfeed.report.subject import Subject
from evenfeed.report.survey import name_shortener, record_of
from evenfeed.report.tidying import tidying

_MATRIX_CLASSES = 14
_MAX_PAIRS = 12
_BINS_PER_OCTAVE = 2


def render(
    subject: Subject,
    found: dict[str, Any],
    problems: Sequence[Problem],
    splits: Sequence[Contents],
    size: int,
) -> str:
    """`found` is the `survey` of the subject and its `problems`.

    Its duplicates may name images of other `splits`. Anchors are tried on an input of `size`.
    """
    rows = [
        row | {"name": printable(row["name"]), "label": label}
        for label, row in enumerate(found["classes"])
    ]
    crops, sizes, shortened = Crops({}, []), None, name_shortener(subject.dataset)
    if subject.dataset is not None:
        crops = example_crops(subject.dataset, has_boxes=subject.unit != "label")
        if subject.has_boxes:
            sizes = _sizes(anchor_fit.fit_anchors(subject.dataset, size), rows)
    for label, examples in crops.by_label.items():
        rows[label]["crops"] = [(url, printable(shortened(name))) for url, name in examples]
    together = _together(subject, rows)
    advice, natural = found["recommendation"], found["strategies"][0]["share"]
    ranking = sorted(subject.ranking, key=lambda label: -natural[label])
    strategies = [
        each
        | {
            "does": STRATEGIES[each["name"]].does,
            "program": advice["code"]
            if each["name"] == advice["strategy"]
            else code_for(subject, each["name"], tuple(advice["ops"])),
            "share": [float(f"{s:.6g}") for s in each["share"]],
        }
        for each in found["strategies"]
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("evenfeed.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters.update(
        text=printable,
        short_names=short_names,
        within_dataset=shortened,
        counted=wording.counted,
        percent=wording.percent,
        ratio=wording.ratio,
        number="{:,}".format,
    )
    return environment.get_template("report.html").render(
        found=found,
        subject=subject,
        tidying=tidying(subject, problems),
        extremes=[rows[label]["name"] for label in ranking[:1] + ranking[-1:]],
        crops=crops,
        sizes=sizes,
        size=size,
        threshold=anchor_fit.THRESHOLD,
        together=together,
        problems=findings.problem_lists(subject, problems),
        counts={kind: len(own) for kind, own in by_kind(problems).items()},
        duplicates=findings.duplicate_lists(subject, found["duplicates"] or [], splits),
        meanings=MEANINGS,
        max_listed=MAX_SHOWN,
        version=evenfeed.__version__,
        script_data={
            "classes": rows,
            "strategies": strategies,
            "recommended": advice["strategy"],
            "csv": packed_csv(
                chain(map(record_of, problems), as_records(found["duplicates"] or []))
            ),
            "bins": sizes["bins"] if sizes else [],
            "noun": subject.noun,
            "unit": subject.unit,
        },
    )


def _sizes(fit: anchor_fit.Fit, rows: list[dict[str, Any]]) -> dict[str, Any]:
    """The histogram of sizes. Each class's row gets its median `side` and its `unmatched` share."""
    for label, own in rows_by_key(fit.labels).items():
        side, misses = round(float(np.median(fit.sides[own]))), int(fit.is_unmatched[own].sum())
        rows[label] |= {"side": side, "misses": misses, "unmatched": misses / len(own)}
    steps = (np.log2(fit.sides.clip(min=1)) * _BINS_PER_OCTAVE).astype(int)
    objects, unmatched = np.bincount(steps), np.bincount(steps, fit.is_unmatched)
    bins = [
        {
            "from": 2 ** (step / _BINS_PER_OCTAVE) if step else 0,
            "to": 2 ** ((step + 1) / _BINS_PER_OCTAVE),
            "objects": int(objects[step]),
            "unmatched": int(unmatched[step]),
        }
        for step in range(steps.min(initial=len(objects)), len(objects))
    ]
    worst = sorted((row for row in rows if row.get("misses")), key=lambda row: -row["misses"])
    return {
        "bins": bins,
        "unmatched": float(fit.is_unmatched.mean()) if bins else 0,
        "median": float(np.median(fit.sides)) if bins else 0,
        "worst": worst[:10],
        "unmeasured": fit.unmeasured,
    }


def _together(subject: Subject, rows: list[dict[str, Any]]) -> dict[str, Any] | None:
    """Which classes share items, or None if none do. Each row gets its commonest `partner`."""
    if count_table_of(subject.labels).classes_per_item().max(initial=0) < 2:
        return None
    has = (subject.labels.counts > 0).astype(np.int64)
    shared = (has.T @ has).tocsr()
    top = subject.ranking[:_MATRIX_CLASSES]
    matrix = shared[top][:, top].toarray()
    cells = shared.tocoo()
    order = np.lexsort((cells.col, cells.row, -cells.data))
    first, second, counts = (column[order] for column in (cells.row, cells.col, cells.data))
    others = np.flatnonzero(first != second)
    for at in others[np.unique(first[others], return_index=True)[1]]:
        rows[first[at]]["partner"] = rows[second[at]]["name"]
    return {
        "names": [rows[label]["name"] for label in top],
        "shares": (matrix / matrix.diagonal()[:, None]).tolist(),
        "pairs": [
            (rows[first[at]]["name"], rows[second[at]]["name"], int(counts[at]))
            for at in np.flatnonzero(first < second)[:_MAX_PAIRS]
        ],
    }
