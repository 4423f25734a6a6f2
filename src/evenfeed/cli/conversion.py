"""Writing the parts of a dataset in the format that `--to` names."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from evenfeed.cli.output import checked_folder, refuse_input, refuse_to_overwrite
from evenfeed.core import checks
from evenfeed.core.errors import warn
from evenfeed.core.files import writing
from evenfeed.core.staging import Staging, staging
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.formats.coco.writer import write_coco
from evenfeed.formats.splits import ROLES
from evenfeed.formats.yolo.writer import write_yolo

Parts = Mapping[str, NDArray[np.int64]]

YAML = "data.yaml"
_ROWS = {"detect": "boxes", "segment": "polygons", "obb": "oriented boxes", "pose": "keypoints"}


class Conversion:
    """One folder that gets data.yaml with its images and labels, or a JSON file for each part."""

    def __init__(self, folder: str, form: str, force: bool, *, copies: bool = False) -> None:
        self._folder, self._form = checked_folder(folder), form
        self._force, self._copies = force, copies

    def write(
        self, data: Dataset, parts: Parts, inputs: Sequence[str], *, warns_of_others: bool = True
    ) -> tuple[list[Path], str | None]:
        """Gives the YAML or the JSON files, and for YOLO the task. The `inputs` stay whole."""
        names = [YAML] if self._form == "yolo" else [f"{name}.json" for name in parts]
        files, task = [self._folder / name for name in names], None
        for file in files:
            refuse_input(file, inputs)
            refuse_to_overwrite(file, self._force)
        each = {name: contents_of(data.subset(items)) for name, items in parts.items()}
        with writing(self._folder), staging(checks.path("--output", self._folder)) as drafts:
            if self._form == "yolo":
                task = write_yolo(each, drafts, YAML, copy_images=self._copies)
            else:
                for name, contents in zip(names, each.values(), strict=True):
                    self._write_coco(contents, drafts, name)
        if self._form == "coco" and warns_of_others:
            warn_of_stale_parts(files)
        return files, task

    def summary(self, files: list[Path], task: str | None) -> tuple[str, str]:
        """What was written, and how to use it."""
        wrote = f"Wrote {', '.join(map(str, files))}"
        if task is None:
            return f"{wrote}.", f"Images are named by their paths from the folder {self._folder}."
        images = "copies of" if self._copies else "links to"
        return (
            f"{wrote}, with {_ROWS[task]} and {images} the images.",
            f'Train with data={files[0]}, or load that with split="train".',
        )

    def _write_coco(self, contents: Contents, drafts: Staging, name: str) -> None:
        # Repeated or merged items are bound to share their ids, so that is not worth a warning.
        copies = self._copies
        written = write_coco(contents, drafts, name, copy_images=copies, warns_of_ids=False)
        if written and not copies:
            folder = self._folder / f"{Path(name).stem}_images"
            if all(map(contents.images.path, range(len(contents.ids)))):
                warn(
                    f"COCO cannot turn an image by its EXIF tag or choose its bands, so {folder} "
                    "has upright copies of those, in RGB."
                )
            else:
                warn(f"COCO needs a file for each image, so {folder} has those that had none.")


def warn_of_stale_parts(files: Sequence[Path]) -> None:
    others = {files[0].with_stem(name) for name in ROLES}.difference(files)
    for path in sorted(filter(os.path.lexists, others)):
        warn(f"{path} is not part of this split. If an earlier one wrote it, the two overlap.")
