"""The folders and the splits that belong with a given one, and their names."""

import itertools
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.discovery.answers import Found
from evenfeed.formats.discovery.evidence import Evidence, Rule, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import (
    is_annotation_folder,
    is_split_name,
    split_of,
    splits_named,
    words,
)
from evenfeed.formats.discovery.roles import main_splits, split_role
from evenfeed.formats.discovery.sniffing import Signature

_NUMBERING = re.compile(r"[-_.]?(?:\d+-of-(\d+)(?:-[0-9a-f]{8,})?|\d+)$")
_FILE_ENDING = re.compile(r"(-\d+-of-\d+.*)?\.\w+$")


def follow(listing: Listing, base: str, parts: Sequence[str]) -> str | None:
    """The path under `base`, where names match in any letter case, and "val" matches "valid"."""
    for part in parts:
        folder = listing.folder_or_empty(base)
        alike = folder.by_words.get(tuple(words(part)), [])
        fits = [part] if part in alike else alike
        if len(fits) != 1:
            return None
        base = folder / fits[0]
    return base


def parallel_folders(
    listing: Listing, folder: str, old: Collection[str], new: Sequence[str]
) -> Iterator[str]:
    """The folders whose paths have one of the `new` words where this one's has an `old` one.

    For example, labels/train is parallel to images/train. The deepest word is replaced first.
    """
    holder, rest = folder, list[str]()
    while (above := storage.parent(holder)) != holder:
        name = storage.name_of(holder)
        for word in new if any(each in old for each in words(name)) else ():
            renamed = " ".join(word if each in old else each for each in words(name))
            if found := follow(listing, above, [renamed, *rest]):
                yield found
        holder, rest = above, [name, *rest]


def other_splits(listing: Listing, folder: str) -> list[str]:
    """The same folder in each of the other splits, such as val/xml for train/xml."""
    parts = [storage.name_of(storage.join(folder, "../" * level)) for level in (2, 1, 0)]
    parts = list(itertools.dropwhile(lambda part: not splits_named(part), parts))
    found = [storage.join(folder, "../" * len(parts))]
    for part in parts:
        found = [
            above / name
            for above in map(listing.folder_or_empty, found)
            for name in above.subfolders
            if name == part or _differs_only_in_split(name, part)
        ]
    return [path for path in found if path != folder]


def _differs_only_in_split(name: str, own: str) -> bool:
    """Whether the two names mention different splits, and agree in their other words."""
    a, b = splits_named(name), splits_named(own)
    return bool(a and b) and a != b and _other_words(name) == _other_words(own)


def _other_words(name: str) -> list[str]:
    return [word for word in words(name) if not (splits_named(word) or word.isdigit())]


def file_source(file: str) -> Source:
    """The file's name says which split it is, or else its folder's."""
    stem = storage.stem_of(file)
    return Source(file, stem if splits_named(stem) else split_of(storage.parent(file)))


def file_per_split(suffix: str, signature: Signature) -> Rule:
    """The rule that each file with this suffix and signature is a source."""
    return lambda folder, _: map(file_source, filter(signature.matches, folder.paths(suffix)))


def shard_series(folder: Folder, files: Iterable[str]) -> Iterator[Source]:
    """Those of the folder's files whose names differ only by a number are one split."""
    series = defaultdict(list)
    for file in files:
        stem = storage.stem_of(file).removesuffix(".tar")
        # Saving again in another number of shards leaves the earlier ones behind.
        total = (numbering := _NUMBERING.search(stem)) and numbering[1]
        series[_NUMBERING.sub("", stem), total, storage.suffix_of(file)].append(file)
    for (stem, total, _), shards in series.items():
        split = stem if splits_named(stem) else split_of(folder.path)
        shards.sort(key=lambda file: (len(file), file))
        # A file may be of that kind and no dataset, as embeddings.parquet is.
        is_guess = not total and split == "all"
        yield Source(shards[0], split, is_guess=is_guess, shards=tuple(shards), is_series=True)


def check_series(source: Source, log: ProblemLog) -> None:
    """Compare the shards with the 8 of train-00000-of-00008, unless the user chose them."""
    numbering = source.is_series and re.search(r"\d-of-(\d+)", storage.name_of(source.path))
    total, count = int(numbering[1]) if numbering else 0, len(source.shards)
    if count < total:
        log.add("missing_shard", "the shards", f"only {count} of {total} are there; read those.")
    if count > total > 0:
        raise DataError(
            f"{source.path} is one of {total} shards, but {count} are there. Remove those of the "
            "earlier version, or choose the shards with a glob."
        )


def is_one_split(source: Source) -> bool:
    """Whether its own name makes it a split. A project's name does not, nor does train_test."""
    is_in_file_name = not source.is_folder and splits_named(storage.stem_of(source.path))
    is_named = (split_role(source.split) or is_in_file_name) and len(splits_named(source.split)) < 2
    return bool(source.peers or is_named)


def sibling_sources(listing: Listing, source: Source, evidence: Evidence) -> Iterator[Source]:
    """The dataset's other splits, whose classes count too, so that all splits have the same."""
    yield from source.peers
    here, own = storage.parent(source.path), splits_named(source.split)
    for folder in (here, *other_splits(listing, here)) if own else ():
        for other in evidence.sources(listing.folder_or_empty(folder), listing):
            if splits_named(other.split) not in (set(), own) and other not in source.peers:
                yield other


def sibling_folders(listing: Listing, source: Source) -> list[str]:
    """The same for a source that is a folder. Any other has none."""
    if not (source.is_folder or source.photos):
        return []
    peers = (peer.path for peer in source.peers if peer.is_folder or peer.photos)
    return sorted({*other_splits(listing, source.path), *peers} - {source.path})


def training_folder(listing: Listing, source: Source) -> str | None:
    """For a split other than train, the folder whose order of classes it must follow."""
    folders = [] if "train" in splits_named(source.split) else sibling_folders(listing, source)
    *places, _ = storage.common_folder([f"{each}/" for each in (*folders, source.path)])[1]
    return next(itertools.compress(folders, ("train" in splits_named(p) for p in places)), None)


def named_apart(candidates: list[Found]) -> list[Found]:
    """Beside train, a split such as dev is not "all". It is called by its file or its folder."""
    known = [each for each in candidates if each.source.split != "all"]
    if not known:
        return candidates
    _, places = storage.common_folder([f"{each.source.path}/" for each in candidates])
    tops = [place.partition("/")[0] for place in places]
    if len(known) == len(candidates):
        return _with_main_splits(candidates, tops)

    def renamed(found: Found, place: str) -> Source:
        name, _, below = place.partition("/")
        # A folder is all of the others if it holds them, or if they are lists of its files.
        are_lists = found.source.is_folder and not (below or any(k.source.is_folder for k in known))
        holds = not name or any(k.source.path.startswith(f"{found.source.path}/") for k in known)
        if holds or found in known or (are_lists and is_annotation_folder(name)):
            return found.source
        is_file = not (below or found.source.is_folder or found.source.photos)
        return found.source._replace(split=_FILE_ENDING.sub("", name) if is_file else name)

    named = []
    for found, place, top in zip(candidates, places, tops, strict=True):
        # A subfolder that has several splits of its own is a dataset apart from those beside it.
        dataset = top if tops.count(top) > 1 and not splits_named(top) else ""
        named.append((found.format, dataset, renamed(found, place)))

    def with_peers(format: str, dataset: str, own: Source) -> Found:
        alike = (source for f, d, source in named if (f, d) == (format, dataset))
        peers = tuple(each for each in alike if each.split not in (own.split, "all"))
        return Found(format, own._replace(peers=peers))

    return list(itertools.starmap(with_peers, named))


def _with_main_splits(candidates: list[Found], tops: list[str]) -> list[Found]:
    """Gives the splits their peers, since names alone do not lead from val to train_aug."""
    main = {tops.index(top): splits_named(top) for top in main_splits(tops)}
    is_one_dataset = len(set(map(frozenset, main.values()))) == len(main)
    if not is_one_dataset or all(map(is_split_name, tops)):
        return candidates
    candidates = candidates.copy()
    for at in main:  # A lone file such as train_aug/result.json is called by its folder.
        found, top = candidates[at], tops[at]
        if tops.count(top) == 1 and not splits_named(found.source.split):
            candidates[at] = Found(found.format, found.source._replace(split=top))

    def with_peers(found: Found, top: str) -> Found:
        source, own = found.source, splits_named(top)
        is_file = not source.is_folder and storage.name_of(source.path) == top
        if not own or source.peers or is_file:  # Files in one folder find each other as it is.
            return found
        others = (candidates[at] for at in main if main[at] != own)
        peers = tuple(each.source for each in others if each.format == found.format)
        return Found(found.format, source._replace(peers=peers))

    return list(map(with_peers, candidates, tops))
