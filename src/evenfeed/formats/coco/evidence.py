"""Recognising a COCO or LVIS file."""

import re
from collections.abc import Iterator

from evenfeed.core import storage
from evenfeed.formats.discovery.evidence import Evidence, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_annotation_folder, is_split_name, split_words
from evenfeed.formats.discovery.sniffing import Signature, head_and_tail

# The group matches the kinds of file that are secondary to the instances.
_KIND_PREFIX = re.compile(
    r"(?:instances|panoptic|(captions|person_keypoints|stuff|labels|images?_info))[_-](?=.)", re.I
)
_USUAL_NAME = re.compile(r"instances|_?annotations(\.coco)?$", re.I)
_COCO_KEYS = re.compile(rb'"(images|annotations)"\s*:\s*\[\s*[{\]]|"(image_id|coco_url)"\s*:')
# A file that is a bare list holds a model's results.
_LIST_AT_TOP = re.compile(rb"[^\[{]*\[")
# Hugging Face describes a dataset's columns in these, and one column may be called image_id.
_NEVER_COCO = ("dataset_info", "dataset_infos")
_SAVED = Signature(rb"\A\s*\{", rb'"images"\s*:\s*\[\s*[{\]]')
_SNIFFED_BYTES = 2**16


def _json_files(folder: Folder, listing: Listing) -> Iterator[Source]:
    """Judges a file by its name and its two ends, since it may be too large to parse on a guess."""
    holder = storage.parent(folder.path) if is_annotation_folder(folder.path) else folder.path
    around = [name for name in map(storage.name_of, (folder.path, holder)) if is_split_name(name)]
    for file in folder.paths(".json"):
        stem, ends = storage.stem_of(file), head_and_tail(file, _SNIFFED_BYTES)
        # A usual name is enough, so that a damaged file gets the reader's error.
        is_likely = _USUAL_NAME.match(stem) or _COCO_KEYS.search(ends)
        if is_likely and not _LIST_AT_TOP.match(ends) and stem not in _NEVER_COCO:
            prefix = _KIND_PREFIX.match(stem)
            split = stem[prefix.end() :] if prefix else stem
            is_secondary = bool(prefix and prefix[1]) or b"segments_info" in ends
            split = around[0] if around and not split_words(split) else split
            yield Source(file, split, is_secondary=is_secondary)


def is_coco_named_yaml(path: str) -> bool:
    """`Dataset.save` once wrote JSON whatever the suffix was."""
    is_yaml = storage.suffix_of(path) in (".yaml", ".yml") and storage.is_file(path)
    return is_yaml and _SAVED.matches(path)


COCO = Evidence("coco", (_json_files,), suffixes=(".json",))
