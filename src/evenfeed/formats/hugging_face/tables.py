"""Hugging Face's files as tables, and the images in those, whose bytes stay where they are."""

import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.core.packed import Packed
from evenfeed.formats.documents import refuse_deep_json
from evenfeed.formats.hugging_face.stores import (
    ArrowImages,
    ParquetImages,
    RowGroup,
    bytes_of,
    footer_digest,
)
from evenfeed.formats.request import Request
from evenfeed.images.stores import ImageFiles, ImageSelection, ImageStore
from evenfeed.labels.arrow_column import field_of
from evenfeed.labels.columns import is_named
from evenfeed.labels.files.csv_tables import CsvTable
from evenfeed.labels.files.json_lines import RecordTable, read_records
from evenfeed.labels.files.parquet import PARQUET_SUFFIXES, ParquetTable, refuse_other_schema
from evenfeed.labels.table import ArrowTable, Table, arrow_errors, class_names_in, table_of_arrow

_PHOTO = "image|img|photo|picture|pixelvalues|jpe?g|png"
_NAMELESS = "<a row without an image>"


def open_table(shards: Sequence[str]) -> Table:
    file, suffix = shards[0], storage.suffix_of(shards[0])
    if suffix in PARQUET_SUFFIXES:
        return ParquetTable(shards)
    if suffix == ".csv":
        return CsvTable(file, [storage.read_text(file)], ["file_name"])
    if suffix != ".arrow":
        text = storage.read_text(file)
        refuse_deep_json(text.encode(), file)
        return RecordTable(file, *read_records(file, text))
    origin, mapped = file if len(shards) == 1 else storage.parent(file), map_arrow_files(shards)
    with arrow_errors(origin):
        mapped.validate(full=True)
        table = table_of_arrow(mapped, origin)
    table.class_names = class_names_in(mapped.schema, origin)
    return table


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
            refuse_other_schema(file, tables[-1].schema, shards[0], tables[0].schema)
    return pa.concat_tables(tables)


def image_column(table: Table) -> str | None:
    """The column in which the rows embed their photos, if they do."""
    if not isinstance(table, ArrowTable):
        return None
    pictures = [field.name for field in table.schema if _holds_bytes(field.type)]
    photos = [name for name in pictures if is_named(name, _PHOTO)] or pictures
    if len(photos) > 1:
        raise DataError(
            f"{table.file} has images in {photos}. Name the column of the photos `image`."
        )
    if len(pictures) == len(table.schema):
        raise DataError(
            f"{table.file} has only images. Add a column `label` or `objects`; columns of label "
            "maps are not supported."
        )
    return next(iter(photos), None)


def _holds_bytes(kind: Any) -> bool:
    import pyarrow as pa

    if pa.types.is_struct(kind) and kind.get_field_index("bytes") >= 0:
        kind = kind.field("bytes").type
        return pa.types.is_null(kind) or "binary" in str(kind)
    return str(kind) in ("binary", "large_binary", "binary_view")


def named_images(request: Request, dataset: Any, names: list[str]) -> ImageFiles:
    """A `dataset` in memory may name any local file, as it does for `datasets` itself."""
    rule, origin = request.decode_rule("apply"), request.source.path
    if dataset is None or request.images is not None:
        here = storage.parent(origin) if dataset is None else str(request.images)
        return ImageFiles.of(*request.locate_own_images(here, names), rule)
    if url := next(filter(storage.is_url, names), None):
        raise DataError(
            f"{origin} names the image {url}, and URLs in a dataset are not followed. Pass the "
            "folder of the images as images=."
        )
    return ImageFiles.of(checks.location("The working folder", "."), names, rule)


def embedded_images(request: Request, dataset: Any, table: Table, column: str) -> ImageStore:
    """Those of the request's shards, or of a `dataset` in memory."""
    if isinstance(table, ParquetTable):
        return _parquet_images(request, table, column)
    if dataset is None:
        opener = partial(map_arrow_files, request.source.shards or (request.source.path,))
        return _arrow_images(request, None, table, column, opener)
    images = _arrow_images(request, dataset, table, column, partial(getattr, dataset.data, "table"))
    # `select`, `shuffle` and `filter` leave the table as it is, and keep a list of its rows.
    chosen = dataset._indices
    return (
        images if chosen is None else ImageSelection(images, np.array(chosen.column(0), np.int64))
    )


def _arrow_images(
    request: Request, dataset: Any, table: Table, column: str, opener: Callable[[], Any]
) -> ImageStore:
    cells, files, paths = opener().column(column), None, None
    contents = bytes_of(cells)
    if (column, "path") in table.paths:
        paths = _paths_in(cells)
        if contents.null_count:
            pairs = zip(paths, contents.is_null().to_pylist(), strict=True)
            names = [path if path and lacks else _NAMELESS for path, lacks in pairs]
            files = named_images(request, dataset, names)
            if contents.null_count == len(cells):
                return files
    rule = request.decode_rule("apply")
    return ArrowImages(column, rule, files, _packed(paths), table.file, len(cells), opener)


def _paths_in(column: Any) -> list[str]:
    return [str(path or "") for path in field_of(column, ["path"]).to_pylist()]


def _packed(paths: list[str] | None) -> Packed | None:
    return Packed.of([path.encode() for path in paths]) if paths and any(paths) else None


def _parquet_images(request: Request, table: ParquetTable, column: str) -> ImageStore:
    groups: list[RowGroup] = []
    for file, footer in zip(table.shards, table.footers, strict=True):
        counts = [footer.row_group(n).num_rows for n in range(footer.num_row_groups)]
        digest, firsts = footer_digest(file), itertools.accumulate(counts, initial=0)
        groups += [RowGroup(file, digest, n, next(firsts), rows) for n, rows in enumerate(counts)]
    with arrow_errors(table.file):
        lacking, files = _lacking_bytes(table.footers, column), None
        has_paths = (column, "path") in table.paths
        paths = _paths_in(table.read([f"{column}.path"])[0]) if has_paths else None
    if lacking != 0 and paths is not None:
        files = named_images(request, None, [path or _NAMELESS for path in paths])
        if lacking == table.starts[-1]:
            return files
    return ParquetImages(column, request.decode_rule("apply"), files, _packed(paths), groups)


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
