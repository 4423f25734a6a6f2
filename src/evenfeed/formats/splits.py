"""Reading several splits of one dataset as one, for split="all"."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError, warn
from evenfeed.data.concatenation import concat
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import Problem
from evenfeed.data.selection import take
from evenfeed.display.wording import counted
from evenfeed.formats.discovery.answers import Ambiguous, Answer, Found, require_found
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.naming import IMAGE_WORDS, split_words, words
from evenfeed.formats.yolo.config import read_config
from evenfeed.formats.yolo.evidence import is_yaml
from evenfeed.formats.yolo.paths import resolve, swapped

ROLES = ("train", "val", "test")

Find = Callable[[str | None], Answer]
"""Discovery's answer for a split's name."""


def chosen_sources(find: Find, split: str | None) -> list[Found]:
    """The one source of `split`. For "all", if no source has that name, it is every split's."""
    answer = find(split)
    if split == "all" and not isinstance(answer, Found):
        return without_aliases(every_source(find(None)))
    if split == "all" and isinstance(answer, Found):
        _warn_of_other_splits(answer, find(None))
    if split is None and isinstance(answer, Ambiguous):
        sources = without_aliases(answer.candidates)
        answer = sources[0] if len(sources) == 1 else answer
    return [require_found(answer)]


def _warn_of_other_splits(found: Found, every: Answer) -> None:
    """A folder such as labels/dev has no split's name, and so is called "all" like a lone one."""
    path = found.source.path
    is_named_all = _is_in_yaml(found) or "all" in words(storage.name_of(path))
    if isinstance(every, Ambiguous) and found in every.candidates and not is_named_all:
        others = [each.source.split for each in every.candidates if each != found]
        warn(
            f"split='all' reads only {path}, and not {checks.show(others)}, because that source "
            "has no usual name of a split. Rename it to train, val or test to join them all, or "
            "give its own path to read it alone."
        )


def every_source(answer: Answer) -> list[Found]:
    """From the answer for no split in particular: train, val and test, and then any others."""
    if not isinstance(answer, Ambiguous) or len({each.format for each in answer.candidates}) > 1:
        return [require_found(answer)]
    ranks = {frozenset([role]): rank for rank, role in enumerate(ROLES)}
    return sorted(answer.candidates, key=lambda each: ranks.get(roles_of(each), len(ROLES)))


def roles_of(found: Found) -> frozenset[str]:
    """Which of train, val and test the split's name mentions. VOC's trainval is two of them."""
    words = split_words(found.source.split)
    return frozenset(words - {"trainval"} | ({"train", "val"} if "trainval" in words else set()))


def without_aliases(candidates: Sequence[Found]) -> list[Found]:
    """Ultralytics insists on val, so a YAML often gives its only split a second name."""
    places: dict[object, Found] = {}
    for found in candidates:
        path, split = found.source[:2]
        key = (path, *read_config(path).splits[split]) if _is_in_yaml(found) else found
        places.setdefault(key, found)
    return list(places.values())


def _is_in_yaml(found: Found) -> bool:
    return found.format == "yolo" and not found.source.is_folder and is_yaml(found.source.path)


def read_each(
    sources: Sequence[Found], read: Callable[[Found], Contents]
) -> list[tuple[Found, Contents]]:
    """A YAML may name a split that was never exported. That is a problem of the first other one."""
    parts, problems = [], []
    for found in sources:
        try:
            parts.append((found, read(found)))
        except DataError:
            if not _is_only_named(found) or (found is sources[-1] and not parts):
                raise
            message = "its images and labels are not there; left the split out."
            problems.append(Problem("missing_split", *found.source[:2], message))
    if problems:
        found, first = parts[0]
        parts[0] = found, replace(first, problems=(*problems, *first.problems))
    return parts


def _is_only_named(found: Found) -> bool:
    if not _is_in_yaml(found):
        return False
    config, here, listing = (
        read_config(found.source.path),
        storage.parent(found.source.path),
        Listing(),
    )
    bases = [resolve(listing, config.root, [here]) or here, here]
    entries = config.splits.get(found.source.split, [])
    places = [*entries, *(swapped(entry, IMAGE_WORDS, "labels") for entry in entries)]
    return bool(places) and not any(resolve(listing, place, bases) for place in places)


def without_repeats(parts: Sequence[tuple[Found, Contents]]) -> list[tuple[Found, Contents]]:
    """An image file that an earlier split has too stays only there."""
    seen: set[str | None] = set()
    kept, earlier_roles = [], set[str]()
    for found, contents in parts:
        paths = [contents.images.path(item) for item in range(len(contents.ids))]
        items = np.flatnonzero([path is None or path not in seen for path in paths])
        if repeats := len(paths) - len(items):
            contents = take(contents, items)
            # A list such as trainval repeats the others by definition.
            if not (len(roles_of(found)) > 1 and roles_of(found) <= earlier_roles):
                message = (
                    f"has {counted(repeats, 'image')} that an earlier split has too; kept only "
                    "that split's annotations of them."
                )
                problem = Problem("shared_images", *found.source[:2], message)
                contents = replace(contents, problems=(*contents.problems, problem))
        seen.update(paths)
        earlier_roles |= roles_of(found)
        kept.append((found, contents))
    return kept


def read_joined(sources: Sequence[Found], read: Callable[[Found], Contents]) -> Contents:
    """The splits one after another, as `concat` joins them."""
    if len(sources) == 1:
        return read(sources[0])
    parts = without_repeats(read_each(sources, read))
    joined = contents_of(concat([Dataset(contents) for _, contents in parts]))
    return replace(joined, problems=tuple(dict.fromkeys(joined.problems)))
