"""Labels in a Parquet file. Of most columns, only the first rows are read."""

from typing import Any

from evenfeed.core import storage
from evenfeed.core.errors import ArgumentError, DataError, MissingPackageError
from evenfeed.labels.arrow import ArrowTable
from evenfeed.labels.chooser import read_table
from evenfeed.labels.counts import ClassName, CountTable


def read(
    file: str, ignore: ClassName | None, column: str | list[str] | None, separator: str | None
) -> CountTable:
    try:
        import pyarrow as pa
        import pyarrow.parquet as pq
    except ImportError as error:
        raise MissingPackageError(
            f"{file} needs pyarrow, which did not import ({error}). Run `pip install pyarrow`."
        ) from error

    def load(name: str, count: int | None) -> Any:
        first = next(parquet.iter_batches(count, columns=[name]), None) if count else None
        return (parquet.read([name]) if first is None else first).column(name)

    with storage.opened(file) as stream:
        try:
            parquet = pq.ParquetFile(stream)
            table = ArrowTable(parquet.schema_arrow, load, has_features=True)
            table.file = file
            return read_table(table, ignore, column, separator)
        except ArgumentError as error:
            raise DataError(f"{file}: {error}") from error
        except (pa.ArrowException, OSError) as error:
            raise DataError(
                f"{file} is damaged, or is not a Parquet file ({error}). Copy it again."
            ) from error
