"""Writing datasets as YOLO: a YAML, and for each split a folder under images and under labels."""

import itertools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError, warn
from evenfeed.core.staging import Staging
from evenfeed.data.contents import Contents
from evenfeed.data.keypoints import Skeleton
from evenfeed.data.source import Source
from evenfeed.display import progress
from evenfeed.display.wording import counted
from evenfeed.formats.discovery.naming import is_annotation_folder, is_image_folder
from evenfeed.formats.image_names import distinct_stems
from evenfeed.formats.yolo.evidence import is_label_file
from evenfeed.formats.yolo.label_text import LabelText
from evenfeed.images import jpeg
from evenfeed.images.decoding import depends_on_exif, measure_image, suffix_for
from evenfeed.images.encoding import encode_image

_NO_VAL = (
    "# Ultralytics also needs images to validate on. To set some aside, run:\n"
    "#   evenfeed split <this file> --split train -o parts\n"
    "# If it was resampled, split the original instead, or val would repeat images too.\n"
)
_FOLDER_NAME = re.compile(r"\w[\w-]*", re.ASCII)
_NOT_UNICODE = re.compile("[\ud800-\udfff]")
_SMALLEST_SIDE = 10
_TOPS = ("images", "labels")
_HEAD_BYTES = 2**16
_JPEG_END = b"\xff\xd9"
# By the suffix that a file's content asks for, those that its name may have.
_SUFFIXES = {
    ".jpg": (".jpg", ".jpeg"),
    ".png": (".png",),
    ".webp": (".webp",),
    ".bmp": (".bmp",),
    ".tiff": (".tiff", ".tif"),
    ".tif": (".tiff", ".tif"),
}


def write_yolo(
    parts: Mapping[str, Contents],
    drafts: Staging,
    name: str,
    task: str | None,
    *,
    copy_images: bool,
) -> str:
    """Draft the YAML `name` and its folders, and give the task that the rows are for.

    The parts are called train, val or test, and have the same classes.
    """
    first = next(iter(parts.values()))
    _refuse_unwritable(parts.values(), first)
    text, folders, tiny = LabelText(list(parts.values()), task), _folders(parts, drafts, name), 0
    for split, contents in parts.items():
        # Ultralytics would trust its old cache if the new files had the same sizes.
        if (drafts.folder / (cache := f"labels/{folders[split]}.cache")).is_file():
            drafts.remove(cache)
        images, labels = (drafts.replace(f"{top}/{folders[split]}") for top in _TOPS)
        images.mkdir()
        labels.mkdir()
        tiny += _write_images(contents, images, copy_images)
        _write_labels(contents, labels, text)
    places = {split: f"images/{folder}" for split, folder in folders.items()}
    drafts.replace(name).write_bytes(config_text(places, _settings(first, text.task)).encode())
    _warn_of_losses(name, text.losses(), first.skeleton, tiny)
    return text.task


def config_text(places: Mapping[str, str], settings: Mapping[str, Any]) -> str:
    """A data.yaml with each split's images. It has no `path`, so that the folder can move.

    The training images never stand in for val, since Ultralytics picks its best weights on that.
    """
    import yaml

    class Dumper(yaml.SafeDumper):
        """Quotes all names, so that no YAML version takes one for a number, a flag or a date."""

    Dumper.add_representer(Name, lambda d, s: d.represent_scalar("tag:yaml.org,2002:str", s, '"'))
    # Ultralytics asks for both keys even if it only scores a model.
    document = ({} if "train" in places else {"train": None, "val": None}) | {**places, **settings}
    text = yaml.dump(document, Dumper=Dumper, allow_unicode=True, sort_keys=False)
    return text if "val" in document else _NO_VAL + text


class Name(str):
    """Text that `config_text` quotes."""


def _refuse_unwritable(parts: Iterable[Contents], first: Contents) -> None:
    if first.label_maps:
        raise ArgumentError(
            f"{first.origin} has label maps, and YOLO's rows hold objects. Write it as COCO, where "
            "each class of a map becomes a mask."
        )
    if not first.classes or not all(len(part.ids) for part in parts):
        lacking = "items" if first.classes else "classes"
        raise ArgumentError(f"The dataset has no {lacking}, which YOLO needs. Write it as COCO.")
    if first.images.pixel_format().dtype != "uint8":
        raise ArgumentError(
            f"{first.origin} is loaded as floats, and Ultralytics reads only bytes. Load it with "
            "value_range= in place of dtype=, or write it as COCO."
        )
    for name in (*first.classes, *(first.skeleton.names if first.skeleton else ())):
        if not name or _NOT_UNICODE.search(name):
            raise DataError(f"YOLO cannot hold the name {name!r}. Rename it.")


def _folders(parts: Mapping[str, Contents], drafts: Staging, config: str) -> dict[str, str]:
    """Each split's folder, with a number if its name is in use.

    They are named after the YAML unless that is data.yaml, so that several can lie side by side.
    """

    def is_free(name: str) -> bool:
        return all(drafts.is_free(f"{top}/{name}") for top in _TOPS)

    stem = Path(config).stem
    is_role = stem == "data" or is_image_folder(stem) or is_annotation_folder(stem)
    folders = {}
    for split in parts:
        wish = split
        if _FOLDER_NAME.fullmatch(stem) and not is_role:
            wish = stem if len(parts) == 1 else f"{stem}-{split}"
        names = itertools.chain([wish], (f"{wish}-{number}" for number in itertools.count(2)))
        folders[split] = next(filter(is_free, names))
    return folders


def _stems(contents: Contents) -> Iterator[str]:
    """The labels of classes.jpg would be taken for the list of class names."""
    return distinct_stems(contents, lambda stem: is_label_file(f"{stem}.txt"))


def _write_images(contents: Contents, folder: Path, copies: bool) -> int:
    """Gives the number of images that are too small for Ultralytics."""

    def write(job: tuple[int, str]) -> bool:
        source = Source(contents, job[0])
        _place_image(source, folder, job[1], copies=copies)
        return min(source.size()) < _SMALLEST_SIDE

    jobs = enumerate(_stems(contents))
    results = storage.each(write, jobs, is_remote=contents.images.is_remote)
    return sum(progress.track(results, len(contents.ids), "Writing the images"))


def _write_labels(contents: Contents, folder: Path, text: LabelText) -> None:
    """An image without objects gets an empty file, which says that it is background."""
    stems = progress.track(_stems(contents), len(contents.ids), "Writing the labels")
    for item, stem in enumerate(stems):
        (folder / f"{stem}.txt").write_bytes(text.of(Source(contents, item)).encode())


def _settings(contents: Contents, task: str) -> dict[str, Any]:
    names = dict(enumerate(map(Name, contents.classes)))
    settings: dict[str, Any] = {"task": task, "names": names}
    if (bands := contents.images.pixel_format().bands) != 3:
        settings["channels"] = bands
    if task == "pose" and (skeleton := contents.skeleton):
        settings["kpt_shape"] = [len(skeleton.names), 3]
        if skeleton.flip_order:
            settings["flip_idx"] = list(skeleton.flip_order)
        if skeleton.names != Skeleton.of(len(skeleton.names)).names:
            settings["kpt_names"] = {n: [*map(Name, skeleton.names)] for n in names}
    return settings


def _warn_of_losses(name: str, losses: list[str], skeleton: Skeleton | None, tiny: int) -> None:
    if losses:
        warn(f"YOLO cannot hold everything. In {name}: {'; '.join(losses)}. COCO keeps all that.")
    if skeleton and not skeleton.names:
        warn(f"Left the keypoints out of {name}. {skeleton.fault}")
    if tiny:
        warn(
            f"{name} has {counted(tiny, 'image')} with a side under {_SMALLEST_SIDE} pixels. "
            "Ultralytics skips those."
        )


def _place_image(source: Source, folder: Path, stem: str, *, copies: bool) -> None:
    """Link to the item's file if that will do, and otherwise write one."""
    path = source.contents.images.path(source.item)
    linked = path if path and not copies and not storage.is_url(path) else None
    is_plain = linked and _is_plain_jpeg(source, linked)
    content, suffix = (None, ".jpg") if is_plain else _as_needed(source)
    if path and storage.suffix_of(path) in _SUFFIXES[suffix]:
        suffix = storage.suffix_of(path)
    target = folder / f"{stem}{suffix}"
    if linked and (content is None or content is source.stored().content):
        # Windows allows symbolic links only to some users, and some disks have no links at all.
        for link in os.symlink, os.link:
            with suppress(OSError):
                link(os.path.realpath(linked), target)
                return
    with target.open("xb") as file:  # It must never write through a link, into an original.
        file.write(content or _as_needed(source)[0])


def _is_plain_jpeg(source: Source, path: str) -> bool:
    """Whether its two ends show that it will do as it is, which spares reading most photos."""
    if source.contents.images.rule_of(source.item).conversion:
        return False
    try:
        with open(path, "rb", buffering=0) as file:
            head = file.read(_HEAD_BYTES)
            file.seek(-len(_JPEG_END), os.SEEK_END)
            is_whole = file.read() == _JPEG_END
    except (OSError, ValueError):  # Reading all of it then gives the usual error.
        return False
    return is_whole and jpeg.is_upright(head) and jpeg.plain_size(head) == source.size()


def _as_needed(source: Source) -> tuple[bytes, str]:
    """The file's content and suffix. A JPEG is never compressed again."""
    if source.contents.tiling:
        return encode_image(source.image(), as_pages=True)
    content, _, rule, _ = source.stored()
    if isinstance(content, bytes) and not rule.conversion:
        suffix = ".jpg" if jpeg.plain_size(content) else suffix_for(content)
        is_turned = suffix in _SUFFIXES and depends_on_exif(content, source.name, None)
        if suffix == ".jpg" and (mended := _jpeg_as_needed(source, content, is_turned)):
            return mended, suffix
        if suffix in _SUFFIXES and not is_turned and _has_its_size(source, content):
            return content, suffix
    # Decoding also refuses an image that is damaged, or is not of its annotated size.
    return encode_image(source.image(), as_pages=True)


def _jpeg_as_needed(source: Source, content: bytes, is_turned: bool) -> bytes | None:
    """Ultralytics always applies an EXIF orientation, and rewrites a file with a stray ending."""
    rule, name, size = source.stored().rule, source.name, source.size()
    is_ignored = is_turned and not rule.applies_to(content, name, size)
    needed: bytes | None = content
    if not _has_its_size(source, content) or (is_ignored and depends_on_exif(content, name, size)):
        needed = jpeg.without_tags(content)
    if needed is None or not _has_its_size(source, needed):
        return None
    if not needed.endswith(_JPEG_END):
        source.stored().decode(size)  # A file that was cut short is refused here.
        needed += _JPEG_END
    return needed


def _has_its_size(source: Source, content: bytes) -> bool:
    return measure_image(content, source.name, apply_exif=True) == source.size()
