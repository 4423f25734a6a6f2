"""`evenfeed export`: one or more datasets, merged and written as YOLO or COCO."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from evenfeed.cli import sources, terminal
from evenfeed.cli.inputs import Inputs
from evenfeed.cli.options import Source
from evenfeed.cli.output import checked_folder
from evenfeed.cli.parts_folder import PartsFolder
from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.data.concatenation import concat
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import distinct
from evenfeed.display import progress, wording
from evenfeed.evaluation.duplicates import find_duplicates
from evenfeed.formats.discovery.answers import Found
from evenfeed.formats.discovery.naming import is_split_name
from evenfeed.formats.gathering import WHOLE_IMAGE
from evenfeed.formats.splits import ROLES, roles_of, without_aliases, without_repeats
from evenfeed.labels.plausibility import spelled_alike


def run(
    given: Sequence[Source],
    folder: str,
    form: str,
    task: str | None,
    *,
    tile: int | None = None,
    copies: bool,
    force: bool,
    as_json: bool,
) -> None:
    if task and form != "yolo":
        raise ArgumentError("--task is for YOLO's rows. Leave it out.")
    path = checked_folder(folder)
    with progress.status("Reading the annotations"):
        pieces = [(source, *piece) for source in given for piece in _pieces(source)]
    whole = concat([data for _, _, data in pieces]) if len(pieces) > 1 else pieces[0][2]
    sources.report_problems(given[0], distinct(whole.problems))
    _warn_of_doubts(pieces, whole, form)
    owners = np.repeat(np.arange(len(pieces)), [len(data) for _, _, data in pieces])
    wished = np.array([ROLES.index(role) for _, role, _ in pieces])[owners]
    roles = _without_leaks(whole, wished)
    output = PartsFolder(path, Inputs(given, [contents_of(whole)]), force)
    moved, noun = int((roles != wished).sum()), "tile" if tile else "image"
    if tile:
        whole = whole.tiles(tile)
        assert whole.windows is not None
        owners, roles = owners[whole.windows[:, 0]], roles[whole.windows[:, 0]]
    items = {role: np.flatnonzero(roles == n) for n, role in enumerate(ROLES) if n in roles}
    parts = {role: contents_of(whole.subset(own)) for role, own in items.items()}
    if form == "yolo":
        output.write_yolo(parts, task, copies)
    else:
        output.write_coco(parts, copies)

    if as_json:
        sizes = {name: len(own) for name, own in items.items()}
        result = {"form": form, "files": list(map(str, output.files)), "parts": sizes}
        terminal.print_json(
            result | {"classes": whole.classes, "task": output.task, "moved": moved}
        )
        return
    counts = wording.counted(len(whole), noun), wording.counted(len(whole.classes), "class")
    terminal.say("Exported {} with {}.".format(*counts), style="bold")
    objects, rows = np.diff(whole.objects.offsets), list[terminal.Row]()
    for piece, role in np.unique(np.stack([owners, roles], axis=1), axis=0).tolist():
        own = objects[(owners == piece) & (roles == role)]
        name = storage.name_of(pieces[piece][0].path)
        rows.append([name, ROLES[role], f"{len(own):,}", f"{own.sum():,}"])
    terminal.print_table(["from", "as", f"{noun}s", "objects"], rows)
    if moved:
        terminal.say(
            f"Moved {wording.counted(moved, 'image')} to the first of train and val that has a "
            "copy of the same photo, so that no two parts share one."
        )
    terminal.say(*output.summary(list(parts)))


def _without_leaks(data: Dataset, roles: NDArray[np.int64]) -> NDArray[np.int64]:
    """The copies of a photo all go to the first of their parts, which keeps the later ones fair."""
    if not np.ptp(roles):
        return roles
    groups, first = find_duplicates(data), np.full(len(data), len(ROLES))
    np.minimum.at(first, groups, roles)
    return first[groups]


def _warn_of_doubts(pieces: list[tuple[Source, str, Dataset]], whole: Dataset, form: str) -> None:
    for names in spelled_alike(whole.classes):
        if not any(set(names) <= set(data.classes) for _, _, data in pieces):
            warn(
                f"{' and '.join(map(repr, names))} stay different classes. If they are one, spell "
                "them alike, or join them with remap."
            )
    for source, _, data in pieces if form == "yolo" else ():
        table = contents_of(data).objects
        if len(table.labels) and table.fractional.all() and (table.boxes == WHOLE_IMAGE).all():
            warn(f"{source.path} has classes of whole images. Each became a box around its image.")


def _pieces(source: Source) -> list[tuple[str, Dataset]]:
    """The splits of one PATH, each with the part that it becomes."""
    splits = sources.load_splits(source, without_aliases(sources.find(source)))
    if source.split is None and len(splits) > 1 and not all(roles_of(f) for f, _ in splits):
        names = ", ".join(repr(found.source.split) for found, _ in splits)
        raise DataError(
            f"{source.path} has the splits {names}, which are not all for training, validation or "
            "testing. Choose one with split=, or join them with split='all'."
        )
    if not any(len(contents.ids) for _, contents in splits):
        raise DataError(f"{source.path} has no items. Check the path and the split.")
    parts = without_repeats(splits)
    return [(_role(found, source, len(parts)), Dataset(contents)) for found, contents in parts]


def _role(found: Found, source: Source, splits: int) -> str:
    """A lone file such as my_test_project.json says nothing of its purpose."""
    is_named = splits > 1 or source.split is not None or is_split_name(found.source.split)
    roles = roles_of(found) if is_named and source.split != "all" else ()
    return next((role for role in ROLES if role in roles), "train")
