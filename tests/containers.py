"""One table in each kind of file and container, written without evenfeed."""

import csv

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.imports import json_lines

FILE_KINDS = ("csv", "jsonl", "parquet")
OTHER_CONTAINERS = [
    "jsonl",
    "parquet",
    "pyarrow",
    *(pytest.param(name, marks=pytest.mark.framework) for name in ("pandas", "polars")),
]


def held_in(container, columns, folder):
    """The file's path, or the table in memory."""
    file, rows = folder / f"metadata.{container}", list(zip(*columns.values(), strict=True))
    if container == "csv":
        with open(file, "w", newline="", encoding="utf-8") as stream:
            csv.writer(stream).writerows([columns, *rows])
    elif container == "jsonl":
        file.write_text(json_lines(*(dict(zip(columns, row, strict=True)) for row in rows)))
    elif container == "parquet":
        pq.write_table(pa.table(columns), file, row_group_size=3)
    elif container == "pyarrow":
        return pa.table(columns)
    elif container == "datasets":
        return pytest.importorskip(container).Dataset.from_dict(columns)
    else:
        return pytest.importorskip(container).DataFrame(columns)
    return file
