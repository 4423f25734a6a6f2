"""`evenfeed export`: one or more datasets, merged and written as YOLO or COCO."""

import shlex
from collections.abc import Sequence

import numpy as np

from evenfeed.cli import sources, terminal
from evenfeed.cli.conversion import Conversion
from evenfeed.cli.options import Source
from evenfeed.core import storage
from evenfeed.core.errors import DataError, warn
from evenfeed.data.concatenation import concat
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.display import progress, wording
from evenfeed.formats.discovery.answers import Found
from evenfeed.formats.discovery.naming import is_split_name
from evenfeed.formats.gathering import WHOLE_IMAGE
from evenfeed.formats.plausibility import spelled_alike
from evenfeed.formats.splits import ROLES, roles_of, without_aliases, without_repeats


def run(
    given: Sequence[Source], folder: str, form: str, *, copies: bool, force: bool, as_json: bool
) -> None:
    conversion = Conversion(folder, form, force, copies=copies)
    with progress.status("Reading the annotations"):
        pieces = [(source, *piece) for source in given for piece in _pieces(source)]
    whole = concat([data for _, _, data in pieces]) if len(pieces) > 1 else pieces[0][2]
    sources.report_problems(given[0], list(dict.fromkeys(whole.problems)))
    _warn_of_doubts(pieces, whole, form)
    roles = np.repeat([role for _, role, _ in pieces], [len(data) for _, _, data in pieces])
    parts = {role: np.flatnonzero(roles == role) for role in ROLES if role in roles}
    inputs = [file for source in given for file in sources.input_files(source)]
    files, task = conversion.write(whole, parts, inputs)

    if as_json:
        sizes = {name: len(items) for name, items in parts.items()}
        result = {"form": form, "files": list(map(str, files)), "parts": sizes}
        terminal.print_json(result | {"classes": whole.classes, "task": task})
        return
    counts = wording.counted(len(whole), "image"), wording.counted(len(whole.classes), "class")
    terminal.say("Exported {} with {}.".format(*counts), style="bold")
    rows: list[terminal.Row] = [
        [storage.name_of(source.path), role, f"{len(data):,}", f"{len(data.objects):,}"]
        for source, role, data in pieces
        if len(data)
    ]
    terminal.print_table(["from", "as", "images", "objects"], rows)
    terminal.say(*conversion.summary(files, task))
    if task and not {"train", "val"} <= set(parts):
        terminal.say(
            "Its train and val are the same images. Make real ones before you trust a score:"
        )
        terminal.print_code(
            shlex.join(["evenfeed", "split", folder, "--split", "train", "-o", "parts"])
        )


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
