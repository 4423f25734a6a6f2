"""Reading from local paths and fsspec URLs alike.

A location is text with forward slashes: an absolute path, or a URL. `pathlib` would turn
s3://bucket into s3:/bucket, and is slow for a million names. A web address may end
in a query, such as a signature, which stays at the end of the locations that are made from it.
"""

import errno
import glob
import io
import json
import os
import posixpath
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from itertools import chain, islice
from typing import Any, BinaryIO, TypeVar

from evenfeed.core.errors import (
    ArgumentError,
    DataError,
    MissingPackageError,
    UnavailableError,
    redacted,
)

T = TypeVar("T")
R = TypeVar("R")

REMOTE_READERS = 32
"""Requests in flight at once: enough to hide 50 ms of latency at 600 files a second."""

_URL = re.compile(r"[a-zA-Z][\w+.:-]+://[^/]*")
# Reading this many needless bytes takes about as long as another request.
_LOCAL_GAP, _REMOTE_GAP = 2**14, 2**18
_MAX_READ = 2**31
_READ_ONLY = os.O_RDONLY | getattr(os, "O_BINARY", 0)
_CHECK_PATH = "Check the path and its permissions."
_CHECK_ADDRESS = "Check the address, the connection and the credentials."
_CLEAR_ALREADY = (DataError, MissingPackageError, MemoryError, Warning)
# These say nothing about the file: a network disk has failed, or the system is short of something.
_PASSING = {errno.EIO, errno.ESTALE, errno.ETIMEDOUT, errno.ENOTCONN, errno.EHOSTDOWN}
_PASSING |= {errno.EAGAIN, errno.EBUSY, errno.EMFILE, errno.ENFILE, errno.ENOMEM}
_NO_FAULT_OF_THE_RANGE = (FileNotFoundError, PermissionError, TimeoutError, ConnectionError)
_EXTRAS = {"s3": "s3", "s3a": "s3", "http": "http", "https": "http"}


def is_url(location: str) -> bool:
    return "://" in location and bool(_URL.match(location))


def is_web(location: str) -> bool:
    return location.startswith(("http://", "https://"))


def split_query(location: str) -> tuple[str, str]:
    """The location without its query, and the query with its "?". Only the web has queries."""
    at = location.find("?")
    return (location[:at], location[at:]) if at >= 0 and is_web(location) else (location, "")


def join(folder: str, name: str) -> str:
    """An absolute `name` stands alone beside a local folder, and cannot leave a remote host."""
    if not is_url(folder):
        return os.path.normpath(os.path.join(folder, name)).replace(os.sep, "/")
    folder, query = split_query(folder)
    if is_web(folder):
        name, mark, own_query = name.replace("#", "%23").partition("?")
        query = mark + own_query or query
    scheme, _, rest = folder.partition("://")
    host, _, path = rest.partition("/")
    inside = f"{path}/{name}".lstrip("/")
    return f"{scheme}://{host}" + posixpath.normpath(f"/{inside}").rstrip("/") + query


def inside(folder: str, name: str) -> str:
    """The name as one that is relative to `folder`, even if it is absolute or on another drive."""
    name = name.removeprefix(f"{split_query(folder)[0].rstrip('/')}/")
    return os.path.splitdrive(name)[1].lstrip("/")


def common_folder(files: Sequence[str]) -> tuple[str, list[str]]:
    """The deepest folder that holds all the files, and their names under it."""
    holders = {file.rpartition("/")[0] + "/" for file in files}
    if len({os.path.splitdrive(holder)[0] for holder in holders}) > 1:
        return parent(files[0]), list(files)
    # `commonpath` would break the two slashes of a URL.
    top = os.path.commonprefix([*holders]).rpartition("/")[0]  # noqa: RUF071
    return join(f"{top}/", ""), [file[len(top) :].lstrip("/") for file in files]


def parent(location: str) -> str:
    return join(location, "..")


def name_of(location: str) -> str:
    return split_query(location)[0].rstrip("/").rpartition("/")[2]


def stem_of(location: str) -> str:
    return posixpath.splitext(name_of(location))[0]


def suffix_of(name: str) -> str:
    """In lower case, with its dot."""
    if "?" in name:
        name = split_query(name)[0]
    at = name.rfind(".")
    return name[at:].lower() if at > name.rfind("/") + 1 else ""


def is_file(location: str) -> bool:
    return _kind(location) == "file" if is_url(location) else os.path.isfile(location)


def is_folder(location: str) -> bool:
    return _kind(location) == "directory" if is_url(location) else os.path.isdir(location)


def entries(folder: str) -> tuple[list[str], list[str]]:
    """The names of the files and of the subfolders; none if there is no such folder."""
    if split_query(folder)[1]:
        return [], []
    # Most web servers serve files, and refuse to list them.
    refusals = [PermissionError] if is_web(folder) else []
    kinds = []
    with _explained(folder), suppress(FileNotFoundError, NotADirectoryError, *refusals):
        if is_url(folder):
            system, path = _remote(folder)
            # An object store may mark a folder with an empty object of its name and a slash.
            kinds = [
                (name_of(each["name"]), each["type"] == "directory")
                for each in system.ls(path, detail=True)
                if each["name"].rstrip("/") != path.rstrip("/")
            ]
        else:
            # A broken link counts as a file, so that reading it fails aloud. A pipe does not.
            kinds = [
                (entry.name, entry.is_dir())
                for entry in os.scandir(folder)
                if entry.is_file() or entry.is_dir() or entry.is_symlink()
            ]
    return [n for n, is_dir in kinds if not is_dir], [n for n, is_dir in kinds if is_dir]


def matching(pattern: str) -> list[str]:
    if not is_url(pattern):
        return sorted(join("/", path) for path in glob.glob(pattern, recursive=True))
    if split_query(pattern)[1]:
        return []
    with _explained(pattern):
        system, path = _remote(pattern)
        return sorted(map(system.unstrip_protocol, system.glob(path)))


def forget_listings(location: str) -> None:
    """fsspec remembers what a folder held, which would hide files that were added since."""
    if is_url(location):
        with _explained(location):
            _remote(location)[0].invalidate_cache()


@contextmanager
def opened(location: str) -> Iterator[BinaryIO]:
    with _explained(location):
        if is_url(location):
            system, path = _remote(location)
            file = system.open(path, "rb")
        else:
            file = open(location, "rb")  # noqa: SIM115
        with file:
            yield file


def read(
    location: str, start: int = 0, count: int | None = None, *, remedy: str = _CHECK_PATH
) -> bytes:
    """The whole file, or up to `count` bytes from `start`, in one request."""
    try:  # A context manager here would cost a loader several calls for each image.
        if "://" in location and is_url(location):
            return _read_remote(location, start, count)
        # `open` and its `read` let go of the GIL seven times, and this four times. Each time that
        # a loader takes it back, a training step may have to wait.
        descriptor, parts = os.open(location, _READ_ONLY), []
        try:
            if count is not None:
                if start:
                    os.lseek(descriptor, start, os.SEEK_SET)
                return os.read(descriptor, count)
            size = os.fstat(descriptor).st_size
            parts.append(os.read(descriptor, size + 1))
            if len(parts[0]) != size:
                while parts[-1]:
                    parts.append(os.read(descriptor, 2**20))
            return b"".join(parts)
        finally:
            os.close(descriptor)
    except Exception:
        with _explained(location, remedy):
            raise


def read_ranges(location: str, starts: Sequence[int], counts: Sequence[int]) -> list[bytes]:
    """Several parts of a file. Those that lie close together take one request."""
    gap, parts = _REMOTE_GAP if is_url(location) else _LOCAL_GAP, [b""] * len(starts)
    runs: list[list[int]] = []
    for n in sorted(filter(counts.__getitem__, range(len(starts))), key=starts.__getitem__):
        if not runs or starts[n] > starts[runs[-1][-1]] + counts[runs[-1][-1]] + gap:
            runs.append([])
        runs[-1].append(n)
    for run in runs:
        start, end = starts[run[0]], max(starts[n] + counts[n] for n in run)
        is_sane = start >= 0 and 0 < end - start < _MAX_READ
        if not is_sane or len(data := read(location, start, end - start)) < end - start:
            raise DataError(f"{location} ends before byte {end:,}. Copy the whole file again.")
        for n in run:
            parts[n] = data[starts[n] - start : starts[n] - start + counts[n]]
    return parts


class RangeReader(io.RawIOBase):
    """A file of which each read is one call of `read`, so that no more is fetched than is asked."""

    def __init__(self, location: str, remedy: str = _CHECK_PATH) -> None:
        self._location, self._at = location, 0
        with _explained(location, remedy):
            system, path = _remote(location) if is_url(location) else (None, location)
            self._size = int(system.size(path) if system else os.path.getsize(path))

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._at = offset + (0, self._at, self._size)[whence]
        return self._at

    def readinto(self, buffer: Any) -> int:
        # Only an exact count shows whether a server has ignored the range.
        count = min(len(buffer), self._size - self._at)
        data = read(self._location, self._at, count) if count > 0 else b""
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)


def _read_remote(url: str, start: int, count: int | None) -> bytes:
    system, path = _remote(url)
    try:  # Given a start, s3fs does not first ask for the size.
        data = system.cat_file(path, start=start, end=count and start + count)
    except OSError as error:
        if isinstance(error, _NO_FAULT_OF_THE_RANGE) or system.size(path) > start:
            raise
        return b""  # Servers refuse any range of an empty file.
    # A plain web server ignores the range, and sends the whole file.
    return data[start : start + count] if count and len(data) > count else data


def read_text(location: str) -> str:
    return as_text(location, read(location))


def as_text(location: str, data: bytes) -> str:
    """A file's contents, with "\\n" for every kind of line end."""
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeError as error:
        raise DataError(
            f"{location} is not Unicode text ({error}). Save it as text, in UTF-8."
        ) from error
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def size_of(location: str) -> int:
    with opened(location) as file:
        return file.seek(0, os.SEEK_END)


def local_stamp(location: str) -> str:
    """Text that changes when the file does. It is empty for a URL, and for a missing file."""
    try:  # A context manager would take longer than the call.
        status = os.stat(location)
    except (OSError, ValueError):
        return ""
    return f"{status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def stamp(location: str) -> str:
    """`local_stamp`, or what a server says of the file. It reads none of the file."""
    if found := local_stamp(location):
        return found
    with _explained(location):
        system, path = _remote(location)
        return repr(sorted(system.info(path).items()))


def each(
    function: Callable[[T], R], items: Iterable[T], *, is_remote: bool, local_threads: int = 1
) -> Iterator[R]:
    """`map`, with the requests overlapping if they are remote."""
    threads, items = REMOTE_READERS if is_remote else local_threads, iter(items)
    if threads == 1:
        yield from map(function, items)
        return
    pool = ThreadPoolExecutor(threads, "evenfeed-reader")
    try:
        while some := list(islice(items, 4096)):  # `map` would hold a future for every item.
            yield from pool.map(function, some)
    finally:
        pool.shutdown(cancel_futures=True)


def readable(read: Callable[[T], R], items: Iterable[T], *, is_remote: bool = False) -> Iterator[R]:
    """`each`, without the items that are faulty. Those are refused when they are used themselves.

    A failure of the network is raised, since no result may depend on that.
    """

    def attempt(item: T) -> list[R]:
        try:
            return [read(item)]
        except UnavailableError:
            raise
        except (ArgumentError, DataError):
            return []

    return chain.from_iterable(each(attempt, items, is_remote=is_remote))


def _kind(url: str) -> str | None:
    with _explained(url):
        system, path = _remote(url)
        with suppress(FileNotFoundError):
            return system.info(path)["type"]
    return None


def _remote(url: str) -> tuple[Any, str]:
    """fsspec reuses its file systems, which have their own retries and settings."""
    import fsspec

    extra = _EXTRAS.get(url.partition("://")[0])
    try:
        if extra == "http":
            from evenfeed.core.web import WebFileSystem

            return WebFileSystem(), url
        if extra == "s3":
            own = fsspec.config.conf.get("s3", {}).get("config_kwargs", {})
            settings = {"max_pool_connections": REMOTE_READERS} | own
            return fsspec.url_to_fs(url, config_kwargs=settings)
        return fsspec.url_to_fs(url)
    except ImportError as error:
        advice = f'Run pip install "evenfeed[{extra}]".' if extra else f"{error}."
        raise MissingPackageError(f"{url} needs another package. {advice}") from error


@contextmanager
def _explained(location: str, remedy: str = _CHECK_PATH) -> Iterator[None]:
    """Turns a failure to read into a `DataError`, or an `UnavailableError` if it may pass."""
    try:
        yield
    except _CLEAR_ALREADY:
        raise
    except Exception as error:
        # ValueError is a NUL in a name. Each remote client has exceptions of its own.
        if not (is_url(location) or isinstance(error, OSError | ValueError)):
            raise
        reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
        kind: type[DataError] = DataError
        if isinstance(error, FileNotFoundError):
            reason = "No such file"
        elif is_url(location):
            kind, remedy = UnavailableError, _CHECK_ADDRESS
        elif getattr(error, "errno", None) in _PASSING:
            kind, remedy = UnavailableError, "Check the disk and the system's limits."
        cause = error
        if redacted(location) != location:  # A traceback would show the client's own message.
            cause = next(k() for k in (*_NO_FAULT_OF_THE_RANGE, Exception) if isinstance(error, k))
        raise kind(f"Cannot read {location}: {reason}. {remedy}") from cause
