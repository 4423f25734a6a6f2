"""Finding the items that are copies of one photo, which a split must keep on one side."""

import hashlib
import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError, UnavailableError, warn
from evenfeed.core.grouping import numbered
from evenfeed.data.dataset import Dataset, check_dataset
from evenfeed.data.tiles import TILE_ENDING
from evenfeed.display import progress, wording
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ImageStore
from evenfeed.images.thumbnails import SIDE, thumbnail
from evenfeed.labels.labels import Labels, images_of
from evenfeed.sampling.ranks import cores_per_rank

R = TypeVar("R")
Groups = NDArray[np.int64]

# Roboflow calls each augmented copy of cat.jpg by a name such as cat_jpg.rf.<its own hash>.jpg.
# Saved tiles have their image's name, and then their window.
_TILE = re.compile(TILE_ENDING.replace("{}", r"\d+"))
_PHOTO = re.compile(rf"(.+?)(?:\.rf\.[0-9A-Za-z]+|{_TILE.pattern})")
_BATCH = 32
_PROBE_BYTES = 256


class Copies(NamedTuple):
    """Groups are numbered from 0 in the order of their first items.

    Attributes:
        groups: Each item's group, by all the evidence.
        identical: Each item's group of those with the same path or the same bytes.
        remote: The items whose images were not fetched.
        absent: The items whose images could not be read.
        undecoded: The items whose images were read, but could not be decoded to be compared.
    """

    groups: Groups
    identical: Groups
    remote: list[int]
    absent: list[int]
    undecoded: list[int]


def find_duplicates(data: Dataset, *, similar: bool = False) -> Groups:
    """Group the items that are copies of one photo.

    Identical files are joined, as are the tiles of an image, and Roboflow's augmented copies, by
    their names. Absent and remote images are judged by their names alone, with a warning. `split`
    does all that itself, so give it these `groups` only for `similar`.

    Args:
        similar: Also join images that were resized, recompressed, mirrored or turned by quarters.
            It decodes each image at a small size. Crops and changes of colour are not found.

    Returns:
        int64 [items]: each item's group, numbered from 0 in the order of their first items.

    Example:
        >>> ef.find_duplicates(ef.demo_dataset().subset([0, 1, 0, 2])).tolist()
        [0, 1, 0, 2]
    """
    labels = Labels(check_dataset("data", data))
    return copies_among(labels, similar=checks.flag("similar", similar))[0]


def copies_among(labels: Labels, *, similar: bool = False) -> tuple[Groups, int]:
    """Each item's group of copies, and how many of the images were judged only by their names."""
    if not (known := images_of(labels)):
        if labels.keys is None:
            return np.arange(len(labels)), 0
        names = list(map(str, labels.keys.tolist()))
        unread = sum(storage.suffix_of(name) in IMAGE_SUFFIXES for name in names)
        return numbered(_photo_name(name, by_folder=False) or name for name in names), unread
    images, by_folder = known
    copies = find_copies(images, similar=similar, by_folder=by_folder)
    by_name = "not hashed, so copies among them are found only by their names"
    for items, kind, outcome in (
        (copies.remote, "remote", f"{by_name}. Download them to compare their contents"),
        (copies.absent, "absent or unreadable", f"{by_name}. Check the images' folder"),
        (copies.undecoded, "undecodable", "not compared by their pixels. Replace or remove them"),
    ):
        if items:
            first = storage.split_query(images.name(items[0]) or f"item {items[0]}")[0]
            warn(f"{wording.counted(len(items), f'{kind} image')}, such as {first}: {outcome}.")
    return copies.groups, len(copies.remote) + len(copies.absent)


def find_copies(images: ImageStore, *, similar: bool, by_folder: bool) -> Copies:
    """`by_folder` is for class folders, where cat/1.jpg and dog/1.jpg were different photos."""
    count = len(images)
    paths = list(map(images.path, range(count)))
    by_place = numbered(p or _url(images, n) or images.whole(n)[:2] for n, p in enumerate(paths))
    items = _firsts(by_place).tolist()
    remote = [n for n in items if storage.is_url(images.name(n) or "")] if images.is_remote else []
    local = sorted(set(items).difference(remote))
    by_content, absent = _by_content(images, paths, local)
    identical = merged(by_place, by_content)

    names = (path or images.original_name(item) for item, path in enumerate(paths))
    by_name = numbered(_photo_name(name, by_folder) or item for item, name in enumerate(names))
    groups, undecoded = merged(identical, by_name), list[int]()
    if similar:
        readable = np.setdiff1d(_firsts(identical), remote + absent).tolist()
        by_look, undecoded = _by_look(images, readable)
        groups = merged(groups, by_look)
    return Copies(groups, identical, remote, absent, undecoded)


def merged(first: Groups, second: Groups) -> Groups:
    """The finest groups that divide none of either. Both are as `numbered` gives them."""
    count = len(first)
    if second.max(initial=-1) == count - 1:  # It joins nothing, as is usual.
        return first
    from scipy.sparse import coo_array, csgraph

    links = coo_array((np.ones(count, bool), (first, second + count)), (2 * count, 2 * count))
    return numbered(csgraph.connected_components(links, directed=False)[1][first].tolist())


def _firsts(groups: Groups) -> NDArray[np.int64]:
    return np.unique(groups, return_index=True)[1]


def _url(images: ImageStore, item: int) -> str | None:
    """Any other name, such as "row 3", may be that of different images."""
    name = images.name(item)
    return name if name and storage.is_url(name) else None


def _photo_name(path: str | None, by_folder: bool) -> tuple[str, str] | None:
    is_marked = path and (".rf." in path or "_tile_" in path)
    if not (path and is_marked and (match := _PHOTO.match(storage.name_of(path)))):
        return None
    return storage.name_of(storage.parent(path)) if by_folder else "", match[1]


def _by_content(
    images: ImageStore, paths: list[str | None], items: list[int]
) -> tuple[Groups, list[int]]:
    """Groups of equal bytes, and the unreadable items.

    Files are told apart by their sizes, then by a few bytes from their middles, and only then by
    their hashes. Among many photos most sizes occur twice, so sizes alone would spare few reads.
    """

    def probe(item: int) -> Hashable:
        size = sizes[item]
        return size, storage.read(str(paths[item]), size // 2, _PROBE_BYTES)

    def digest(item: int) -> Hashable:
        content = images.fetch(item).content
        if isinstance(content, bytes):
            return hashlib.sha256(content).digest()
        if isinstance(content, np.ndarray):
            return content.shape, hashlib.sha256(np.ascontiguousarray(content).data).digest()
        parts = [content.encoded] if isinstance(content.encoded, bytes) else content.encoded
        return content.region, hashlib.sha256(b"".join(parts)).digest()

    def is_flat(item: int) -> bool:
        values = images.fetch(item).all_values().array
        return bool((values == values[0, 0]).all())

    sizes = {item: _file_size(path) for item in items if (path := paths[item])}
    others = [item for item in items if item not in sizes]
    files = [item for item, size in sizes.items() if size]
    probes: dict[int, Hashable] = {}
    if not others:  # An image that is no file has no size to compare, and may equal any file.
        suspects = _with_equal({item: sizes[item] for item in files})
        probes = dict(_read_each(probe, suspects, "Comparing the files", threads=1))
        files = _with_equal(probes)
    digests = dict(_read_each(digest, others + files, "Hashing the images"))
    absent = [item for item, found in {**sizes, **probes, **digests}.items() if not found]
    # A blank tile may equal one of any other photo. One of each set of equal tiles is looked at.
    names = {item: storage.name_of(paths[item] or "") for item in _with_equal(digests)}
    tiles = {digests[item]: item for item, name in names.items() if _TILE.search(name)}
    blanks = {digests[n] for n, flat in _read_each(is_flat, [*tiles.values()], "Looking") if flat}
    digests = {item: found for item, found in digests.items() if found not in blanks}
    return numbered(digests.get(item) or item for item in range(len(images))), sorted(absent)


def _with_equal(values: Mapping[int, Hashable]) -> list[int]:
    """The items whose value another has too."""
    counts = Counter(values.values())
    return [item for item, value in values.items() if counts[value] > 1]


def _file_size(path: str) -> int:
    """An absent file counts as empty. Neither is an image."""
    try:
        return os.path.getsize(path)
    except (OSError, ValueError):
        return 0


def _by_look(images: ImageStore, items: list[int]) -> tuple[Groups, list[int]]:
    """Groups of similar pictures, and the items that cannot be decoded."""
    from evenfeed.evaluation.similarity import group_similar

    # The other items stay blank, and a blank joins nothing.
    thumbnails, undecoded = np.zeros((len(images), SIDE, SIDE), np.uint8), []
    for item, small in _read_each(lambda n: thumbnail(images.fetch(n)), items, "Comparing images"):
        if small is None:
            undecoded.append(item)
        else:
            thumbnails[item] = small
    return numbered(group_similar(thumbnails).tolist()), undecoded


def _read_each(
    read: Callable[[int], R], items: list[int], doing: str, threads: int | None = None
) -> Iterator[tuple[int, R | None]]:
    """Each item with its result, which is None if the image is at fault. It runs on threads."""

    def attempt(item: int) -> R | None:
        try:
            return read(item)
        except UnavailableError:  # The groups must not depend on the disk's luck.
            raise
        except DataError:
            return None

    def read_batch(start: int) -> list[R | None]:
        return [attempt(item) for item in items[start : start + _BATCH]]

    starts, threads = range(0, len(items), _BATCH), threads or cores_per_rank(1)
    batches = storage.each(read_batch, starts, is_remote=False, local_threads=threads)
    results = (result for batch in batches for result in batch)
    return zip(items, progress.track(results, len(items), doing), strict=True)
