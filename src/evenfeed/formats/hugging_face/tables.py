"""The rows of Arrow tables and of Parquet files. The images' bytes stay where they are."""

import bisect
import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import numpy as np

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, DataError, MissingPackageError
from evenfeed.core.packed import Packed
from evenfeed.data.problems import Place
from evenfeed.formats.hugging_face.rows import Path, Rows, value_at
from evenfeed.formats.hugging_face.stores import (
    ArrowImages,
    ParquetImages,
    RowGroup,
    arrow_errors,
    bytes_of,
    footer_digest,
)
from evenfeed.formats.request import Request
from evenfeed.images.stores import DecodeRule, ImageFiles, ImageSelection, ImageStore
from evenfeed.labels.arrow import class_names_in, fields_of
from evenfeed.labels.columns import plain

_BATCH_ROWS = 4096
_PHOTO = re.compile(r"image|img|photo|picture|pixelvalues|jpe?g|png")
_NAMELESS = "<a row without an image>"


def file_rows(request: Request, shards: Sequence[str]) -> Rows:
    try:
        import pyarrow.parquet  # noqa: F401
    except ImportError as error:
        raise MissingPackageError(
            f"{shards[0]} needs pyarrow, which did not import ({error}). Run "
            'pip install "evenfeed[arrow]".'
        ) from error
    if storage.suffix_of(shards[0]) != ".arrow":
        return _parquet_rows(request, shards)
    origin = shards[0] if len(shards) == 1 else storage.parent(shards[0])
    table = map_arrow_files(shards)
    with arrow_errors(origin):
        table.validate(full=True)
    rows, column = _rows(origin, table.schema, table.column, lambda n: Place(origin, f"row {n}"))
    if column is not None:
        locate = partial(_files_beside, request, shards[0])
        rows.images = _arrow_images(request, rows, column, partial(map_arrow_files, shards), locate)
    return rows


def dataset_rows(request: Request, dataset: Any) -> Rows:
    """`select`, `shuffle` and `filter` leave the table as it is, and keep a list of its rows."""
    origin, chosen = request.source.path, dataset._indices

    def load(name: str) -> Any:
        column = dataset.data.column(name)
        return column if chosen is None else column.take(chosen.column(0))

    def locate(names: list[str], rule: DecodeRule) -> ImageFiles:
        """The caller's own dataset may name any local file, as it does for `datasets` itself."""
        if request.images is not None:
            return ImageFiles.of(*request.locate_own_images(request.images, names), rule)
        if url := next(filter(storage.is_url, names), None):
            raise DataError(
                f"{origin} names the image {url}, and URLs in a dataset are not followed. Pass the "
                "folder of the images as images=."
            )
        return ImageFiles.of(checks.location("The working folder", "."), names, rule)

    schema = dataset.features.arrow_schema
    rows, column = _rows(origin, schema, load, lambda n: Place(origin, f"row {n}"))
    if column is None:
        names = [str(each or _NAMELESS) for each in rows.values(rows.file_column())]
        rows.images = locate(names, request.decode_rule("apply"))
        return rows
    rows.images = _arrow_images(
        request, rows, column, partial(getattr, dataset.data, "table"), locate
    )
    if chosen is not None:
        rows.images = ImageSelection(rows.images, np.array(chosen.column(0), np.int64))
    return rows


def map_arrow_files(shards: Sequence[str]) -> Any:
    import pyarrow as pa

    tables = []
    for file in shards:
        if storage.is_url(file):
            raise DataError(f"{file} is remote, and Arrow files must be local. Download it first.")
        with arrow_errors(file):
            is_stream = storage.read(file, 0, 6) != b"ARROW1"
            opener = pa.ipc.open_stream if is_stream else pa.ipc.open_file
            tables.append(opener(pa.memory_map(file)).read_all())
            _refuse_other_schema(file, tables[-1].schema, shards[0], tables[0].schema)
    return pa.concat_tables(tables)


def _rows(
    origin: str, schema: Any, load: Callable[[str], Any], place: Callable[[int], Place]
) -> tuple[Rows, str | None]:
    """The rows, and the column of their images if they embed any."""
    if len(set(schema.names)) < len(schema.names):
        raise DataError(f"{origin} has two columns of one name. Rename one.")
    pictures = [field.name for field in schema if _holds_bytes(field.type)]
    photos = [name for name in pictures if _PHOTO.fullmatch(plain(name))] or pictures
    if len(photos) > 1:
        raise DataError(f"{origin} has images in {photos}. Name the column of the photos `image`.")

    def values(path: Path) -> Iterator[Any]:
        with arrow_errors(origin):
            column = load(path[0])
            for start in range(0, len(column), _BATCH_ROWS):
                part = _narrowed(column.slice(start, _BATCH_ROWS), path[1:])
                yield from (value_at(value, part[1]) for value in part[0].to_pylist())

    try:
        names = class_names_in(schema)
    except ArgumentError as error:
        raise DataError(f"{origin}: {error} Save it again.") from error
    paths = [path for path in fields_of(schema) if path[0] not in pictures]
    return Rows(origin, paths, values, place, names), next(iter(photos), None)


def _narrowed(column: Any, path: Path) -> tuple[Any, Path]:
    """Takes fields out of structs, so that their neighbours do not become Python objects."""
    import pyarrow as pa

    while path and pa.types.is_struct(column.type):
        column, path = column.flatten()[column.type.get_field_index(path[0])], path[1:]
    return column, path


def _holds_bytes(kind: Any) -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
        return pa.types.is_null(kind) or "binary" in str(kind)
    return str(kind) in ("binary", "large_binary", "binary_view")


def _has_paths(schema: Any, column: str) -> bool:
    return (column, "path") in fields_of(schema)


def _arrow_images(
    request: Request,
    rows: Rows,
    column: str,
    open_table: Callable[[], Any],
    locate: Callable[[list[str], DecodeRule], ImageFiles],
) -> ImageStore:
    table, rule = open_table(), request.decode_rule("apply")
    contents, files, paths = bytes_of(table.column(column)), None, None
    if _has_paths(table.schema, column):
        paths = _paths_in(table.column(column))
        if contents.null_count:
            pairs = zip(paths, contents.is_null().to_pylist(), strict=True)
            files = locate([path if path and lacks else _NAMELESS for path, lacks in pairs], rule)
            if contents.null_count == len(table):
                return files
    return ArrowImages(column, rule, files, _packed(paths), rows.origin, len(table), open_table)


def _paths_in(column: Any) -> list[str]:
    return [str(path or "") for path in _narrowed(column, ("path",))[0].to_pylist()]


def _packed(paths: list[str] | None) -> Packed | None:
    return Packed.of([path.encode() for path in paths]) if paths and any(paths) else None


def _files_beside(request: Request, shard: str, names: list[str], rule: DecodeRule) -> ImageFiles:
    return ImageFiles.of(*request.locate_own_images(storage.parent(shard), names), rule)


def _parquet_rows(request: Request, shards: Sequence[str]) -> Rows:
    import pyarrow as pa
    import pyarrow.parquet as pq

    def each_shard(take: Callable[[Any], Any]) -> list[Any]:
        def one(file: str) -> Any:
            with storage.opened(file) as stream, arrow_errors(file):
                return take(pq.ParquetFile(stream))

        return list(storage.each(one, shards, is_remote=storage.is_url(shards[0])))

    def load(name: str) -> Any:
        parts = each_shard(lambda file: _validated(file.read([name], use_threads=False)))
        column = pa.concat_tables(parts).column(0)
        if len(column) != starts[-1]:
            raise DataError(f"{shards[0]} or a later shard is damaged. Copy them again.")
        return column

    def place(row: int) -> Place:
        number = bisect.bisect_right(starts, row) - 1
        return Place(shards[number], f"row {row - starts[number]}")

    schemas, footers = zip(*each_shard(lambda f: (f.schema_arrow, f.metadata)), strict=True)
    groups: list[RowGroup] = []
    starts = [0]
    for file, schema, footer in zip(shards, schemas, footers, strict=True):
        _refuse_other_schema(file, schema, shards[0], schemas[0])
        counts = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]
        digest, firsts = footer_digest(file), itertools.accumulate(counts, initial=0)
        groups += [RowGroup(file, digest, n, next(firsts), rows) for n, rows in enumerate(counts)]
        starts.append(starts[-1] + sum(counts))
    with arrow_errors(shards[0]):
        rows, column = _rows(shards[0], schemas[0], load, place)
    if column is not None:
        rule, files, paths = request.decode_rule("apply"), None, None
        with arrow_errors(shards[0]):
            lacking = _lacking_bytes(footers, column)
            if _has_paths(schemas[0], column):
                paths = _paths_in(load(f"{column}.path"))
        if lacking != 0 and paths is not None:
            files = _files_beside(request, shards[0], [path or _NAMELESS for path in paths], rule)
        embedded = ParquetImages(column, rule, files, _packed(paths), groups)
        rows.images = files if files is not None and lacking == starts[-1] else embedded
    return rows


def _validated(table: Any) -> Any:
    table.validate(full=True)
    return table


def _lacking_bytes(footers: Sequence[Any], column: str) -> int | None:
    """How many rows have no bytes of an image, or None if the footers do not say."""
    count = 0
    for footer in footers:
        paths = [footer.schema.column(n).path for n in range(footer.num_columns)]
        if f"{column}.bytes" not in paths:
            return None
        for number in range(footer.num_row_groups):
            found = footer.row_group(number).column(paths.index(f"{column}.bytes")).statistics
            if found is None or not found.has_null_count:
                return None
            count += found.null_count
    return count


def _refuse_other_schema(file: str, schema: Any, first: str, wanted: Any) -> None:
    try:
        is_alike = schema.equals(wanted) and class_names_in(schema) == class_names_in(wanted)
    except ArgumentError as error:
        raise DataError(f"{file}: {error} Save it again.") from error
    if not is_alike:
        raise DataError(
            f"{file} has other columns or classes than {first}. Load each alone, and join them "
            "with ef.concat."
        )
