"""`discover`: which annotations a folder, a file or a glob stands for, or why there are none."""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError
from evenfeed.formats.discovery.answers import Absent, Answer, Found, PartsOf, choose_split
from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import (
    is_about_dataset,
    is_annotation_folder,
    is_split_name,
    splits_named,
)
from evenfeed.formats.discovery.siblings import (
    file_source,
    is_one_split,
    named_apart,
    parallel_folders,
)
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.labels.files.paths import files_matching, kind_of

_MAX_DEPTH = 3


def discover(
    listing: Listing,
    path: str,
    formats: Sequence[Evidence],
    *,
    split: str | None = None,
    format: str | None = None,
    parts_of: PartsOf | None = None,
) -> Answer:
    """Weighs the evidence of `formats`, or only that of the one called `format`.

    Raises:
        DataError: If the search itself fails, as on a network error or a broken data.yaml.
        ArgumentError: If `path` is a glob, and `split` or `format` contradicts it.
    """
    allowed = [each for each in formats if format in (None, each.format)]
    if storage.is_folder(path):
        return discover_in_folder(listing, path, allowed, split, parts_of)
    if not storage.is_file(path):
        other_suffixes = IMAGE_SUFFIXES.union(*(each.suffixes for each in formats))
        return _discover_shards(path, allowed, split, other_suffixes)
    if candidates := _sources_in_file(listing, path, allowed):
        return choose_split(candidates, path, split, parts_of)
    advice = _advice({storage.suffix_of(path)}) or "Export the annotations in one of those."
    return Absent(f"{path} is not in any of {_format_list(allowed)}. {advice}")


def discover_in_folder(
    listing: Listing,
    root: str,
    formats: Sequence[Evidence],
    split: str | None = None,
    parts_of: PartsOf | None = None,
) -> Answer:
    """The shallowest evidence of any format wins. Failing that come, in turn: class folders,
    guesses, and the subfolders that evenfeed has written."""

    def choose(groups: Iterator[list[Found]]) -> Answer | None:
        """A split that the best group lacks may be in a later one. But one dataset's splits are in
        one format, or else a val from an old export could overlap the train that lies above it."""
        if not (best := next(groups, None)):
            return None
        answer = choose_split(best, root, split, parts_of)
        if not isinstance(answer, Absent):
            return answer
        own = {each.format for each in best if is_one_split(each.source)}
        for group in groups:
            other = choose_split(group, root, split)
            if isinstance(other, Found) and own and other.format not in own:
                hint = f"For the one in {other.source.path}, pass format={other.format!r}."
                return Absent(f"{answer.reason} {hint}", answer.splits)
            if not isinstance(other, Absent):
                return other
        return answer

    firm = [each for each in formats if not each.objection]
    walk = _Walk(listing, root)
    if answer := choose(walk.groups(firm)):
        if split is None and not isinstance(answer, Absent):
            chosen = [answer] if isinstance(answer, Found) else answer.candidates
            _refuse_deeper_folders(listing, root, chosen, firm)
        return answer
    objection, has_sidecars = None, any(map(_has_sidecars, walk.searched))
    for evidence in formats:
        if evidence.objection and (found := _recognise(listing, listing.folder(root), [evidence])):
            # Whoever names the format has settled the matter.
            if firm and has_sidecars:
                continue
            tops = [each.source.path for each in found if firm and not each.source.is_guess]
            doubts = (evidence.objection(listing, root, top) for top in tops)
            if not (objection := next(filter(None, doubts), None)):
                return choose_split(found, root, split, parts_of)
    with_output = _Walk(listing, root, with_output=True)
    if answer := choose(iter(walk.guesses)) or choose(with_output.groups(firm)):
        return answer

    advice = _advice({suffix for folder in walk.searched for suffix in folder.by_suffix})
    if has_sidecars:
        advice = (
            "The files beside the images are of a kind that is not supported, unlike LabelMe's. "
            "Export them as COCO, or pass format='folder' to take the folders as classes."
        )
    elif objection:
        advice = (
            f"It does not seem to have a folder for each class, since {objection}. If it has, "
            f"pass format='folder'. For label maps, give their folder as masks=. {advice}"
        ).rstrip()
    return Absent(
        f"Found no annotations in {root} or {_MAX_DEPTH} levels below it, in "
        f"{_format_list(formats)}. {advice or 'Give the path of the annotation file itself.'}"
    )


def _refuse_deeper_folders(
    listing: Listing, root: str, chosen: Sequence[Found], formats: Sequence[Evidence]
) -> None:
    """A folder with a file for each image, and no split's name, may be only a part of the data."""
    if not all(each.source.is_folder and each.source.split == "all" for each in chosen):
        return
    own = [each for each in formats if each.format == chosen[0].format]
    read = tuple(f"{each.source.path}/" for each in chosen)
    # Ultralytics saves its predictions in runs/, in the form of labels.
    for _, folder in listing.tree(root, "runs".__eq__, is_lenient=True):
        for found in () if f"{folder.path}/".startswith(read) else _recognise(listing, folder, own):
            if found.source.is_folder and not found.source.is_guess:
                raise DataError(
                    f"{root} has annotations in {chosen[0].source.path}, and more in "
                    f"{found.source.path}. Give the path of one. For both, load each and join "
                    "them with ef.concat."
                )


def _sources_in_file(listing: Listing, file: str, formats: Sequence[Evidence]) -> list[Found]:
    """The user has chosen this file, so it is read without the others of its folder or series."""
    alone = Folder(storage.parent(file), [storage.name_of(file)], [])
    if groups := _ranked(_recognise(listing, alone, formats), formats):
        return [
            Found(each.format, each.source._replace(path=file, is_folder=False, is_series=False))
            for each in groups[0]
        ]
    likely = [each for each in formats if kind_of(file) in each.suffixes or len(formats) == 1]
    return [Found(each.format, Source(file, storage.stem_of(file))) for each in likely[:1]]


def _discover_shards(
    pattern: str, formats: Sequence[Evidence], split: str | None, other_suffixes: frozenset[str]
) -> Answer:
    """Shards may have any name, except for the `other_suffixes` of images and other formats."""
    shards = tuple(files_matching(pattern))
    if not shards:
        return Absent(
            f"{pattern} does not exist. Give an annotation file, a dataset's folder, or a glob "
            "that matches shards."
        )
    sharded = [each for each in formats if each.is_sharded]
    if not sharded or split is not None:
        raise ArgumentError(
            f"{pattern} is a glob, which chooses the shards itself. "
            "Leave split= and format= out, or give a folder."
        )
    # Shards that are all of one split number their classes as the other splits do.
    names = {"_".join(sorted(splits_named(file_source(shard).split))) for shard in shards}
    source = Source(shards[0], (len(names) == 1 and names.pop()) or "all", shards=shards)
    suffix = kind_of(shards[0])
    if own := [each for each in sharded if suffix in each.suffixes]:
        return Found(own[0].format, source)
    if suffix in other_suffixes:
        return Absent(
            f"{pattern} matches {shards[0]}, but a glob may only choose TFRecord, Parquet or "
            "tar shards. Give one annotation file, or the dataset's folder."
        )
    return Found(sharded[0].format, source)


class _Walk:
    """One pass through the folders under `root`. A level is listed only when it is reached.

    Attributes:
        searched: The folders under `root` that have been looked at.
        guesses: The groups of sources that only a name speaks for, which are set aside.
    """

    def __init__(self, listing: Listing, root: str, *, with_output: bool = False) -> None:
        self._listing, self._root, self._with_output = listing, root, with_output
        self.searched: list[Folder] = []
        self.guesses: list[list[Found]] = []

    def groups(self, formats: Sequence[Evidence]) -> Iterator[list[Found]]:
        """Groups of equally good sources, best first. Those in parallel folders come last."""
        listing, root = self._listing, self._root
        parallel = (
            (top, [each])
            for each in formats
            if each.parallel_folder
            for top in parallel_folders(listing, root, ["images"], [each.parallel_folder])
        )
        for top, own in itertools.chain([(root, formats)], parallel) if formats else ():
            for level in self._by_depth(top, own):
                for group in map(named_apart, map(_merge_siblings, _ranked(level, own))):
                    if group[0].source.is_guess:
                        self.guesses.append(group)
                    else:
                        yield _with_inner_folders(listing, group, own)

    def _by_depth(self, top: str, formats: Sequence[Evidence]) -> Iterator[list[Found]]:
        listing, paths, waiting = self._listing, [top], defaultdict[int, list[Found]](list)
        for depth in range(_MAX_DEPTH + 1):
            level = [*storage.each(listing.folder_or_empty, paths, is_remote=storage.is_url(top))]
            if depth and not self._with_output:
                level = [_without_output(listing, each, formats) for each in level]
            if top == self._root:
                self.searched += level
            for folder in level:
                for found in _recognise(listing, folder, formats):
                    waiting[depth + found.source.depth].append(found)
            yield waiting.pop(depth, [])
            paths = [path for folder in level for path in folder.subfolder_paths()]
        yield from (waiting[depth] for depth in sorted(waiting))


def _with_inner_folders(
    listing: Listing, group: list[Found], formats: Sequence[Evidence]
) -> list[Found]:
    """Label files beside a folder such as val/ are one more split, unless that has their copies."""
    format, source = group[0].format, group[0].source
    if len(group) > 1 or not source.is_folder or source.split != "all":
        return group
    own = [each for each in formats if each.format == format and each.rank != Rank.MAPS]
    top = listing.folder_or_empty(source.path)
    inner = [listing.folder_or_empty(top / n).own for n in filter(is_split_name, top.subfolders)]
    parts = [found.source for folder in inner for found in _recognise(listing, folder, own)]
    names = (name for folder in inner for name in folder.files if not is_about_dataset(name))
    if not parts or not set(top.files).isdisjoint(names):
        return group
    has_train = any("train" in each.split.lower() for each in parts)
    parts.append(source._replace(split="other" if has_train else "train"))
    return [Found(format, each._replace(peers=tuple(parts))) for each in parts]


def _without_output(listing: Listing, folder: Folder, formats: Sequence[Evidence]) -> Folder:
    """A file that was saved among the user's own images or annotations belongs with those."""
    own = folder.own
    return folder if own is folder or own.has_images or _recognise(listing, own, formats) else own


def _ranked(candidates: list[Found], formats: Sequence[Evidence]) -> list[list[Found]]:
    ranks, groups = {each.format: each.rank for each in formats}, defaultdict(list)
    for each in candidates:
        groups[each.source.is_guess, ranks[each.format], each.source.is_secondary].append(each)
    return [groups[key] for key in sorted(groups)]


def _recognise(listing: Listing, folder: Folder, formats: Sequence[Evidence]) -> list[Found]:
    return [Found(each.format, s) for each in formats for s in each.sources(folder, listing)]


def _merge_siblings(candidates: list[Found]) -> list[Found]:
    """Folders of one split that lie side by side, such as a folder per class, become one source."""
    groups = defaultdict(list)
    for number, found in enumerate(candidates):
        path = found.source.path
        is_whole = is_annotation_folder(path) or splits_named(storage.name_of(path))
        is_part = found.source.is_folder and not is_whole
        key = (found.format, found.source.split, storage.parent(path)) if is_part else number
        groups[key].append(found)
    return [
        Found(first.format, first.source._replace(path=storage.parent(first.source.path)))
        if siblings
        else first
        for first, *siblings in groups.values()
    ]


def _has_sidecars(folder: Folder) -> bool:
    """Whether most images have a file of their own name that may annotate them."""
    others = {storage.stem_of(file) for file in folder.paths(".json", ".xml", ".txt")}
    images = folder.images if others else []
    return 2 * sum(storage.stem_of(image) in others for image in images) > len(images)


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
