"""`Dataset.save`: the path's suffix chooses the writer."""

from pathlib import Path

from evenfeed.core.files import writing
from evenfeed.core.staging import staging
from evenfeed.data.contents import Contents
from evenfeed.formats.coco.writer import write_coco
from evenfeed.formats.yolo.writer import write_yolo


def save(contents: Contents, target: Path, copy_images: bool) -> None:
    with writing(target), staging(target.parent) as drafts:
        if target.suffix.lower() in (".yaml", ".yml"):
            write_yolo({"train": contents}, drafts, target.name, copy_images=copy_images)
        else:
            write_coco(contents, drafts, target.name, copy_images=copy_images)
