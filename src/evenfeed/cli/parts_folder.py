"""The folder that a command writes a dataset's parts into. No two parts there share a photo."""

import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from evenfeed.cli.inputs import Inputs
from evenfeed.cli.output import refuse_to_overwrite
from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.files import writing
from evenfeed.core.staging import Staging, staging
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import contents_of
from evenfeed.evaluation.duplicates import find_copies
from evenfeed.formats.coco.writer import write_coco
from evenfeed.formats.load import load_quietly
from evenfeed.formats.save import image_paths
from evenfeed.formats.splits import ROLES
from evenfeed.formats.yolo.writer import write_yolo
from evenfeed.images.stores import ImageChain

YAML = "data.yaml"
_ROWS = {"detect": "boxes", "segment": "polygons", "obb": "oriented boxes", "pose": "keypoints"}


class PartsFolder:
    """It is written once, by one of its `write` methods.

    Attributes:
        files: The lists, JSON files or YAML that were written.
        task: What the rows are for, if YOLO's labels were written.
    """

    def __init__(self, path: Path, inputs: Inputs, force: bool) -> None:
        self.path, self._inputs, self._force = path, inputs, force
        self.files: list[Path] = []
        self.task: str | None = None
        self._usage = ""

    def write_yolo(self, parts: Mapping[str, Contents], task: str | None, copies: bool) -> None:
        with self._drafts([YAML], list(parts.values())) as drafts:
            self.task = write_yolo(parts, drafts, YAML, task, copy_images=copies)
        images = "copies of" if copies or not any(image_paths(parts.values())) else "links to"
        self._usage = f"It has {_ROWS[self.task]} and {images} the images."

    def write_coco(self, parts: Mapping[str, Contents], copies: bool) -> None:
        names = [f"{name}.json" for name in parts]
        with self._drafts(names, list(parts.values())) as drafts:
            for name, contents in zip(names, parts.values(), strict=True):
                # Repeated or merged items are bound to share their ids, so that needs no warning.
                written = write_coco(contents, drafts, name, copy_images=copies, warns_of_ids=False)
                if written and not (copies or contents.tiling):
                    warn(
                        f"{self.path / Path(name).stem}_images has the images that no file holds "
                        "upright and in RGB, as COCO's readers need them."
                    )
            self._refuse_leak(drafts, ".json", lambda file: _shares_photos(file, parts.values()))
        self._usage = f"Images are named by their paths from the folder {self.path}."

    def write_texts(self, texts: Mapping[str, str], parts: Sequence[Contents], usage: str) -> None:
        """Lists such as train.txt. With a YAML, they name the image files of `parts`."""

        def overlaps(file: Path) -> bool:
            lines = set(file.read_text("utf-8", "surrogateescape").splitlines())
            return any(lines.intersection(text.splitlines()) for text in texts.values())

        with self._drafts(list(texts), parts) as drafts:
            for name, text in texts.items():
                # A name that is not UTF-8 keeps its bytes.
                drafts.replace(name).write_bytes(text.encode(errors="surrogateescape"))
            self._refuse_leak(drafts, ".txt", overlaps)
        self._usage = usage

    def summary(self, roles: Sequence[str], *, is_resampled: bool = False) -> list[str]:
        """What was written, and how to use it."""
        lines = [f"Wrote {', '.join(map(str, self.files))}.", self._usage]
        if (config := self.path / YAML) in self.files and "train" in roles:
            remedy = (
                "Run evenfeed split on the input first, and resample its train."
                if is_resampled
                else f"Set some images aside first, with evenfeed split {config} --split train "
                "-o parts"
            )
            lines.append(
                f'Train with data={config}, or load that with split="train".'
                if "val" in roles
                else f"It has no val, which Ultralytics needs. {remedy}"
            )
        return list(filter(None, lines))

    @contextmanager
    def _drafts(self, names: list[str], parts: Sequence[Contents]) -> Iterator[Staging]:
        """What an earlier run wrote along with these files goes too, so no stale part stays."""
        with writing(self.path), staging(checks.path("--output", self.path)) as drafts:
            for name in dict.fromkeys([*names, *drafts.ledger.written_with(names)]):
                if os.path.isfile(path := self.path / name):
                    is_ours = drafts.ledger.is_unchanged(name)
                    if is_ours or name in names:
                        self._inputs.refuse(path, is_ours=is_ours)
            if parts:  # Lists of ids are no dataset, and belong in a folder such as ImageSets.
                self._inputs.refuse_folder(self.path)
            for name in names:
                refuse_to_overwrite(self.path / name, self._force)
            if kept := drafts.retire(
                names, itertools.chain(self._inputs.images(), image_paths(parts))
            ):
                warn(f"Left {', '.join(kept)} in {self.path}, as they have changed or are in use.")
            yield drafts
        self.files = [self.path / name for name in names]

    def _refuse_leak(self, drafts: Staging, suffix: str, overlaps: Callable[[Path], bool]) -> None:
        """Looks at the files that stay, which a reader would take for more parts of this data."""
        for other in (self.path / f"{role}{suffix}" for role in ROLES):
            if not drafts.is_free(other.name) and other.is_file() and overlaps(other):
                raise ArgumentError(
                    f"{other} has items that the new parts have too, so scores on it would be too "
                    "good. Delete or move it, or choose another -o."
                )


def _shares_photos(file: Path, parts: Iterable[Contents]) -> bool:
    try:
        other = contents_of(load_quietly(file, format="coco")).images
    except DataError:  # It is no part of any dataset, then.
        return False
    images = ImageChain([other, *(part.photos for part in parts)])
    groups = find_copies(images, similar=False, by_folder=False).groups
    return bool(len(other)) and bool((groups[len(other) :] <= groups[: len(other)].max()).any())
