"""A dataset's splits: those that lie within one source, and reading several as one.

One source has several if it is a table that lists train/a.jpg and test/b.jpg, class folders that
each hold train and test, or a file with a field for the split.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.concatenation import concat
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.problems import Problem, chained, distinct
from evenfeed.data.selection import take
from evenfeed.display.wording import counted
from evenfeed.formats.discovery.answers import Ambiguous, Answer, Found, require_found
from evenfeed.formats.discovery.image_search import is_there
from evenfeed.formats.discovery.listing import Listing, is_saved
from evenfeed.formats.discovery.naming import is_annotation_folder, split_words, splits_named
from evenfeed.formats.discovery.roles import split_order, split_role
from evenfeed.formats.discovery.siblings import is_one_split
from evenfeed.formats.yolo.config import places_of, read_config
from evenfeed.formats.yolo.evidence import is_yaml
from evenfeed.formats.yolo.reader import UnlabelledError
from evenfeed.images.stores import ImageFiles

ROLES = ("train", "val", "test")

Find = Callable[[str | None], Answer]
"""Discovery's answer for a split's name."""
_HELD_OUT = b"val", b"test", b"dev", b"holdout"


def chosen_sources(find: Find, split: str | None) -> list[Found]:
    """The one source of `split`. For "all", if no source has that name, it is every split's."""
    answer = find(split)
    if split == "all":
        every = find(None)
        if not (isinstance(answer, Found) and _is_all(answer, every)):
            return without_aliases(every_source(every))
    if split is None and isinstance(answer, Ambiguous):
        sources = without_aliases(answer.candidates)
        answer = sources[0] if len(sources) == 1 else answer
    return [require_found(answer)]


def _is_all(found: Found, every: Answer) -> bool:
    """Below the splits, only a folder such as VOC's Annotations is the whole of them."""
    splits = every.candidates if isinstance(every, Ambiguous) else [require_found(every)]
    path, top = found.source.path, storage.parent(found.source.path)
    return found in splits or (
        is_annotation_folder(path) and all(each.source.path.startswith(top) for each in splits)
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
        key = (path, *read_config(path).splits.get(split, ())) if _is_in_yaml(found) else found
        places.setdefault(key, found)
    return list(places.values())


def _is_in_yaml(found: Found) -> bool:
    source = found.source
    return found.format in ("yolo", "masks") and not source.is_folder and is_yaml(source.path)


def read_each(
    sources: Sequence[Found], read: Callable[[Found], Contents]
) -> list[tuple[Found, Contents]]:
    """A YAML may name a split that was never exported, or a test set without labels.

    That is a problem of the first other split. A lone source that has splits within it gives those.
    """
    if len(sources) == 1:
        contents = read(sources[0])
        inner = inner_splits(sources[0], contents).items()
        return [(part, take(contents, items)) for part, items in inner] or [(sources[0], contents)]
    parts, problems = [], []
    for found in sources:
        try:
            parts.append((found, read(found)))
        except DataError as error:
            path, split = found.source[:2]
            exists = not _is_in_yaml(found) or places_of(Listing(), read_config(path), split)
            is_unlabelled = isinstance(error, UnlabelledError) and roles_of(found) == {"test"}
            if (exists and not is_unlabelled) or (found is sources[-1] and not parts):
                raise
            lacking = "labels" if exists else "images and labels"
            message = f"its {lacking} are not there; left the split out."
            problems.append(Problem("missing_split", path, split, message))
    if problems:
        found, first = parts[0]
        parts[0] = found, replace(first, problems=chained(problems, first.problems))
    return parts


def without_repeats(parts: Sequence[tuple[Found, Contents]]) -> list[tuple[Found, Contents]]:
    """An image file that an earlier split has too stays only there."""
    seen: set[str | None] = set()
    kept, earlier_roles = list[tuple[Found, Contents]](), set[str]()
    for found, contents in parts:
        paths = [contents.images.path(item) for item in range(len(contents.ids))]
        repeats = [item for item, path in enumerate(paths) if path and path in seen]
        if repeats and not _are_namesakes(contents, repeats, [each for _, each in kept]):
            contents = take(contents, np.delete(np.arange(len(paths)), repeats))
            # A list such as trainval repeats the others by definition.
            if not (len(roles_of(found)) > 1 and roles_of(found) <= earlier_roles):
                message = (
                    f"has {counted(len(repeats), 'image')} that an earlier split has too; kept "
                    "only that split's annotations of them."
                )
                problem = Problem("shared_images", *found.source[:2], message)
                contents = replace(contents, problems=chained(contents.problems, [problem]))
        seen.update(paths)
        earlier_roles |= roles_of(found)
        kept.append((found, contents))
    return kept


def _are_namesakes(contents: Contents, items: list[int], earlier: list[Contents]) -> bool:
    """The paths of images that were not found are guesses, so their objects must agree too."""

    def key(part: Contents, item: int) -> tuple[object, ...]:
        rows = slice(*part.objects.offsets[item : item + 2])
        names = (part.classes[label] for label in part.objects.labels[rows])
        return part.images.path(item), part.objects.boxes[rows].tobytes(), *names

    if is_there(str(contents.images.path(items[0]))):
        return False
    known = {key(part, item) for part in earlier for item in range(len(part.ids))}
    return any(key(contents, item) not in known for item in items)


def _refuse_unrelated(parts: Sequence[tuple[Found, Contents]]) -> None:
    """Subfolders that are each split in their own way, and share no class, are datasets."""
    root, places = storage.common_folder([f"{found.source.path}/" for found, _ in parts])
    splits, classes = defaultdict[str, set[object]](set), defaultdict[str, set[str]](set)
    for place, (found, contents) in zip(places, parts, strict=True):
        splits[top := place.partition("/")[0]].add(roles_of(found))
        classes[top].update(contents.classes)
    for a, b in itertools.permutations(splits, 2):
        if len(splits[a]) > 1 and splits[a] != splits[b] and classes[a].isdisjoint(classes[b]):
            raise DataError(
                f"{root} holds several datasets, such as {a} and {b}, which share no class. Give "
                "the folder of one. To join them all the same, load each and use ef.concat."
            )


def read_joined(
    sources: Sequence[Found], read: Callable[[Found], Contents], *, is_all: bool
) -> Contents:
    """The splits in turn, as `concat` joins them. Those within a source keep its order."""
    if len(sources) == 1:
        contents = read(sources[0])
        inner = inner_splits(sources[0], contents) if is_all else {}
        numbers = np.zeros(len(contents.ids), np.int64)
        for number, items in enumerate(inner.values()):
            numbers[items] = number
        return replace(contents, splits=None, sources=numbers if inner else contents.sources)
    parts = without_repeats(read_each(sources, read))
    _refuse_unrelated(parts)
    joined = contents_of(concat([Dataset(contents) for _, contents in parts]))
    return replace(joined, problems=distinct(joined.problems))


def inner_splits(found: Found, contents: Contents) -> dict[Found, NDArray[np.int64]]:
    """The items of each split: train, val, test, and then any others. It may be empty.

    A source that is itself a split may draw on any folders, as LVIS's val does.
    """
    if found.whole or is_one_split(found.source):
        return {}
    marks: Sequence[str] = contents.splits or ()
    # A field that holds some items out is about splits, whatever it calls the rest.
    named = {frozenset(splits_named(mark)) for mark in set(marks)}
    marks = marks if len(named) > 1 and any(n - {"train"} for n in named) else _folders(contents)
    # A saved dataset is what its maker joined on purpose.
    if not marks or (not found.source.is_folder and is_saved(found.source.path)):
        return {}
    groups: dict[str, list[str]] = {}
    for mark in sorted(set(marks), key=split_order):
        groups.setdefault(split_role(mark) or mark, []).append(mark)
    parts, column = {}, np.array(marks)
    for role, own in groups.items():
        source = found.source._replace(split=(own[0] if len(own) == 1 else role) or "other")
        parts[Found(found.format, source, found.source)] = np.flatnonzero(np.isin(column, own))
    return parts


def _folders(contents: Contents) -> Sequence[str]:
    """Each item's folder at the first level of the images' paths that is named for splits."""
    images = contents.images
    if isinstance(images, ImageFiles) and not any(
        map(images.names.buffer.lower().count, _HELD_OUT)
    ):
        return ()  # This spares most datasets a path for each item.
    paths = map(images.path, range(len(contents.ids)))
    holders = [storage.split_query(path or "")[0].rpartition("/")[0] for path in paths]
    counts = Counter(holders)
    parts = {holder: holder.split("/") for holder in counts}
    for level in range(max(map(len, parts.values()), default=0)):
        names = {holder: "".join(own[level : level + 1]) for holder, own in parts.items()}
        sizes = Counter[str]()
        for holder, name in names.items():
            sizes[name] += counts[holder]
        if _are_splits(sizes) and not sizes.keys() <= {"", *contents.classes}:
            return [names[holder] for holder in holders]
    return ()


def _are_splits(sizes: Counter[str]) -> bool:
    """They are if two splits or more have most of the items."""
    named = [name for name in sizes if split_role(name)]
    return len(set(map(split_role, named))) > 1 and 2 * sum(sizes[n] for n in named) > sizes.total()
