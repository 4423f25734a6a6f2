"""What to tell the user when no format recognises anything."""

from collections.abc import Iterable, Sequence

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence
from evenfeed.formats.discovery.listing import Folder
from evenfeed.images.decoding import IMAGE_SUFFIXES

SIDECARS = "its images have files of their own names beside them"
_SIDECAR_ADVICE = (
    "The files beside the images are of a kind that is not supported, unlike LabelMe's. "
    "Export them as COCO, or pass format='folder' to take the folders as classes."
)


def reason_for_file(file: str, formats: Sequence[Evidence]) -> str:
    advice = _advice({storage.suffix_of(file)}) or "Export the annotations in one of those."
    return f"{file} is not in any of {_format_list(formats)}. {advice}"


def reason_for_folder(
    root: str,
    depth: int,
    formats: Sequence[Evidence],
    searched: Sequence[Folder],
    objection: str | None,
) -> str:
    """The advice depends on what the `searched` folders hold instead of annotations, or on the
    `objection` to taking them for classes."""
    if has_sidecars(searched):
        advice = _SIDECAR_ADVICE
    else:
        advice = _advice({suffix for folder in searched for suffix in folder.by_suffix})
        if objection:
            advice = (
                f"It does not seem to have a folder for each class, since {objection}. If it has, "
                f"pass format='folder'. For label maps, give their folder as masks=. {advice}"
            ).rstrip()
    return (
        f"Found no annotations in {root} or {depth} levels below it, in {_format_list(formats)}. "
        + (advice or "Give the path of the annotation file itself.")
    )


def has_sidecars(folders: Iterable[Folder]) -> bool:
    """Whether, in any folder, most images have a file of their own name that may annotate them."""
    for folder in folders:
        others = {storage.stem_of(file) for file in folder.paths(".json", ".xml", ".txt")}
        images = folder.paths(*IMAGE_SUFFIXES) if others else []
        if 2 * sum(storage.stem_of(image) in others for image in images) > len(images):
            return True
    return False


def _format_list(formats: Sequence[Evidence]) -> str:
    names = ", ".join(repr(each.format) for each in formats)
    return f"the formats {names}" if len(formats) > 1 else f"the format {names}"


def _advice(suffixes: set[str]) -> str:
    if suffixes & {".csv", ".tsv"}:
        return (
            "For a CSV table of images and their classes, give its own path. ef.load_labels reads "
            "labels without images."
        )
    if suffixes & {".zip", ".tar", ".tgz", ".7z", ".rar"}:
        return "Unpack its archives or, if they are WebDataset shards, give a glob such as *.tar."
    if suffixes & IMAGE_SUFFIXES and not suffixes & {".json", ".xml"}:
        return (
            "If the annotations lie elsewhere, give their path. For images without any, make a "
            "subfolder for each class."
        )
    return ""
