"""`Dataset.save`: the path's suffix chooses the writer."""

from evenfeed.core import checks
from evenfeed.core.files import writing
from evenfeed.core.staging import staging
from evenfeed.data.contents import Contents
from evenfeed.formats.coco.writer import write_coco
from evenfeed.formats.yolo.writer import write_yolo


def save(
    contents: Contents, path: object, parts: object, task: object, copies: object, overwrite: object
) -> None:
    target, copy_images = checks.path("path", path), checks.flag("copy_images", copies)
    with writing(target), staging(target.parent) as drafts:
        if target.suffix.lower() in (".yaml", ".yml"):
            write_yolo({"train": contents}, drafts, target.name, copy_images=copy_images)
        else:
            write_coco(contents, drafts, target.name, copy_images=copy_images)
