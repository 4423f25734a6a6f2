"""Labels in a Parquet file. Only the columns of the labels and of the items' names are read."""

from typing import Any

import numpy as np

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError, MissingPackageError
from evenfeed.labels.arrow import Columns, is_name_type
from evenfeed.labels.columns import ID, ITEM, box_columns, plain
from evenfeed.labels.counts import ClassName, CountTable, count_objects
from evenfeed.labels.files.words import about_file
from evenfeed.labels.plausibility import check_plausible


def read(file: str, column: str | list[str] | None, ignore: ClassName | None) -> CountTable:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise MissingPackageError(
            f"{file} needs pyarrow, which did not import ({error}). Run `pip install pyarrow`."
        ) from error

    with storage.opened(file) as stream:
        try:
            return _read(file, pq.ParquetFile(stream), column, ignore)
        except (ArgumentError, ArgumentTypeError) as error:
            raise DataError(f"{file}: {about_file(error, lambda row: f'row {row}')}") from error
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{file} is damaged, or is not a Parquet file ({error}). Copy it again."
            ) from error


def _read(
    file: str, parquet: Any, column: str | list[str] | None, ignore: ClassName | None
) -> CountTable:
    schema = parquet.schema_arrow
    columns = Columns(
        schema,
        lambda name: parquet.read([name]).column(name),
        "Pass column={!r}",
        has_features=True,
    )
    chosen = columns.choose() if column is None else columns.named(column)
    table = columns.read(chosen, ignore)

    used = chosen if isinstance(chosen, list) else [chosen]
    others = [each.name for each in schema if is_name_type(each.type) and each.name not in used]
    named = [name for pattern in (ITEM, ID) for name in others if pattern.fullmatch(plain(name))]
    if named:
        keys = columns.load(named[0]).cast("large_string").fill_null("").to_pylist()
        is_by_object = box_columns(schema.names) and ITEM.fullmatch(plain(named[0]))
        table = _joined_by_key(table, keys) if is_by_object else table.with_keys(keys)

    is_guess = column is None and columns.is_guess(chosen)
    guess = f"If the labels are in {chosen!r}, pass that as column=."
    check_plausible(file, table, ignore, guess if is_guess else None)
    return table


def _joined_by_key(table: CountTable, keys: list[str]) -> CountTable:
    """Each row is an object, so the rows of one file make one item."""
    item_of = {key: item for item, key in enumerate(dict.fromkeys(keys))}
    items = np.array([item_of[key] for key in keys], np.int64)[table.cell_items()]
    objects = np.repeat(items, table.counts), np.repeat(table.labels, table.counts)
    return count_objects(table.classes, len(item_of), *objects).with_keys(list(item_of))
