"""`discover`: which annotations a folder, a file or a glob stands for."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError
from evenfeed.formats.discovery import unrecognised
from evenfeed.formats.discovery.answers import Absent, Answer, Found
from evenfeed.formats.discovery.choice import choose_split
from evenfeed.formats.discovery.evidence import Evidence, Source, Stage
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_annotation_folder, split_words
from evenfeed.formats.discovery.related_folders import parallel_folders
from evenfeed.formats.discovery.siblings import named_apart
from evenfeed.images.decoding import IMAGE_SUFFIXES

_MAX_DEPTH = 3


def discover(
    listing: Listing,
    path: str,
    formats: Sequence[Evidence],
    *,
    split: str | None = None,
    format: str | None = None,
) -> Answer:
    """Weighs the evidence of `formats`, or only that of the one called `format`.

    Raises:
        DataError: If the search itself fails, as on a network error or a broken data.yaml.
        ArgumentError: If `path` is a glob, and `split` or `format` contradicts it.
    """
    allowed = [each for each in formats if format in (None, each.format)]
    if storage.is_folder(path):
        return discover_in_folder(listing, path, allowed, split)
    if storage.is_file(path):
        return _discover_in_file(listing, path, allowed, split)
    other_suffixes = IMAGE_SUFFIXES.union(*(each.suffixes for each in formats))
    return _discover_shards(path, allowed, split, other_suffixes)


def discover_in_folder(
    listing: Listing, root: str, formats: Sequence[Evidence], split: str | None = None
) -> Answer:
    """The first group of sources in which something fits `split` decides the answer.

    In each stage, the groups are those under `root` from the shallowest down, and then those in the
    folders that are parallel to it.
    """
    searched: list[Folder] = []
    objection: str | None = None
    for stage in Stage:
        own = [each for each in formats if each.stage is stage]
        groups: Iterable[list[Found]] = _groups(listing, root, own, searched)
        if stage is Stage.NAMED_FOLDER:
            groups = [found := _recognise(listing, [listing.folder(root)], own)]
            # Whoever names the format has settled the matter.
            if len(formats) > 1 and (objection := _objection(listing, root, own, found, searched)):
                continue
        if stage in (Stage.LAST, Stage.IMPORTED):
            groups = map(named_apart, groups)
        missing_split: Absent | None = None
        for candidates in filter(None, groups):
            answer = choose_split(candidates, root, split)
            if not isinstance(answer, Absent):
                return answer
            missing_split = missing_split or answer
        if missing_split:
            return missing_split
    return Absent(unrecognised.reason_for_folder(root, _MAX_DEPTH, formats, searched, objection))


def _objection(
    listing: Listing,
    root: str,
    formats: Sequence[Evidence],
    candidates: list[Found],
    searched: list[Folder],
) -> str | None:
    if candidates and unrecognised.has_sidecars(searched):
        return unrecognised.SIDECARS
    asked = {each.format: each.objection for each in formats if each.objection}
    objections = (
        asked[f.format](listing, root, f.source.path) for f in candidates if f.format in asked
    )
    return next(filter(None, objections), None)


def _discover_in_file(
    listing: Listing, file: str, formats: Sequence[Evidence], split: str | None
) -> Answer:
    """The user has chosen this file, so it is read without the others of its folder or series."""
    alone = Folder(storage.parent(file), [storage.name_of(file)], [])
    candidates = [
        Found(each.format, each.source._replace(path=file, is_folder=False, is_series=False))
        for each in _recognise(listing, [alone], formats)
    ]
    imported = {each.format for each in formats if each.stage is Stage.IMPORTED}
    candidates = [each for each in candidates if each.format not in imported] or candidates
    if not candidates:
        suffix = storage.suffix_of(file)
        likely = [each for each in formats if suffix in each.suffixes or len(formats) == 1]
        if not likely:
            return Absent(unrecognised.reason_for_file(file, formats))
        candidates = [Found(likely[0].format, Source(file, storage.stem_of(file)))]
    return choose_split(candidates, file, split)


def _discover_shards(
    pattern: str, formats: Sequence[Evidence], split: str | None, other_suffixes: frozenset[str]
) -> Answer:
    """Shards may have any name, except for the `other_suffixes` of images and other formats."""
    shards = tuple(filter(storage.is_file, storage.matching(pattern)))
    if not shards:
        return Absent(
            f"{pattern} does not exist. Give an annotation file, a dataset's folder, or a glob "
            "that matches TFRecord shards."
        )
    sharded = [each for each in formats if each.is_sharded]
    if not sharded or split is not None:
        raise ArgumentError(
            f"{pattern} is a glob, which chooses TFRecord shards itself. "
            "Leave split= and format= out, or give a folder."
        )
    suffix = storage.suffix_of(shards[0])
    if own := [each for each in sharded if suffix in each.suffixes]:
        return Found(own[0].format, Source(shards[0], "all", shards=shards))
    if suffix in other_suffixes:
        return Absent(
            f"{pattern} matches {shards[0]}, but a glob may only choose TFRecord shards. Give one "
            "annotation file, or the dataset's folder."
        )
    return Found(sharded[0].format, Source(shards[0], "all", shards=shards))


def _groups(
    listing: Listing, root: str, formats: Sequence[Evidence], searched: list[Folder]
) -> Iterator[list[Found]]:
    """Groups of equally good sources, best first. The folders under `root` join `searched`."""
    for level in _levels(listing, root) if formats else ():
        searched += level
        yield from _groups_in_level(listing, level, formats)
    for evidence in formats:
        if word := evidence.parallel_folder:
            for top in parallel_folders(listing, root, ["images"], [word]):
                for level in _levels(listing, top):
                    yield from _groups_in_level(listing, level, [evidence])


def _levels(listing: Listing, top: str) -> Iterator[list[Folder]]:
    """The folders at each depth. A level is listed only when the search gets to it."""
    paths = [top]
    for _ in range(_MAX_DEPTH + 1):
        level = list(storage.each(listing.folder_or_empty, paths, is_remote=storage.is_url(top)))
        yield level
        paths = [path for folder in level for path in folder.subfolder_paths()]


def _groups_in_level(
    listing: Listing, level: Sequence[Folder], formats: Sequence[Evidence]
) -> Iterator[list[Found]]:
    candidates = _merge_siblings(_recognise(listing, level, formats))
    yield [each for each in candidates if not each.source.is_secondary]
    yield [each for each in candidates if each.source.is_secondary]


def _recognise(
    listing: Listing, folders: Sequence[Folder], formats: Sequence[Evidence]
) -> list[Found]:
    return [
        Found(evidence.format, source)
        for folder in folders
        for evidence in formats
        for rule in evidence.rules
        for source in rule(folder, listing)
    ]


def _merge_siblings(candidates: list[Found]) -> list[Found]:
    """Folders of one split that lie side by side, such as a folder per class, become one source."""
    groups = defaultdict(list)
    for number, found in enumerate(candidates):
        path = found.source.path
        is_whole = is_annotation_folder(path) or split_words(storage.name_of(path))
        is_part = found.source.is_folder and not is_whole
        key = (found.format, found.source.split, storage.parent(path)) if is_part else number
        groups[key].append(found)
    return [
        Found(first.format, first.source._replace(path=storage.parent(first.source.path)))
        if siblings
        else first
        for first, *siblings in groups.values()
    ]
