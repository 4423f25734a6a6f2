"""A dataset's rows without their images, from whichever kind of file, and the columns' roles."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import plain_id
from evenfeed.data.problems import Place
from evenfeed.formats.documents import parse_json
from evenfeed.images.stores import ImageStore
from evenfeed.labels.columns import is_label_name, plain
from evenfeed.labels.files.csv_files import read_sheet, width_of
from evenfeed.labels.files.text import numbered_lines

Path = tuple[str, ...]
"""A column, and the fields within it. Lists add nothing to a path."""

_BOX = re.compile(r"(b|bounding)?box(es)?")
_LABEL = re.compile(r"categories|classes|(category|label|class)(ids|names)")
_FILE = re.compile(r"filename|(image|img)(filename|path|file|name)?|(file)?path|file")


@dataclass
class Rows:
    """All that the reader needs, whatever holds the dataset."""

    origin: str
    paths: list[Path]
    """Every field of the rows, other than embedded images."""
    values: Callable[[Path], Iterator[Any]]
    """Gives a field's value for each row: a list, if the field is within one."""
    place: Callable[[int], Place]
    class_names: Mapping[Path, list[str]] = field(default_factory=dict)
    images: ImageStore | None = None
    """None if the rows only name their files."""

    def find(self, pattern: re.Pattern[str] | str, within: Path = ()) -> Path | None:
        """The first field directly `within` whose name matches, as `plain` leaves it."""
        inside = (path for path in self.paths if path[:-1] == within)
        return next((path for path in inside if re.fullmatch(pattern, plain(path[-1]))), None)

    def file_column(self) -> Path:
        if found := self.find("filename") or self.find(_FILE):
            return found
        raise DataError(
            f"{self.origin} has no column of images, and no `file_name`; its columns are "
            f"{_listed(self.paths)}. For labels without images, use ef.load_labels or ef.Labels."
        )

    def box_and_label(self, column: str | None) -> tuple[Path | None, Path]:
        """The field of the classes, and that of their boxes if they have any."""
        boxes = [path for path in self.paths if _BOX.fullmatch(plain(path[-1]))]
        if column is not None:
            options = [p for p in self.paths if plain(".".join(p)) == plain(column)]
            options = options or [p for p in self.paths if plain(p[-1]) == plain(column)]
        else:
            near = [p for p in self.paths if not boxes or any(p[:-1] == b[:-1] for b in boxes)]
            declared = [path for path in near if path in self.class_names]
            named = [p for p in near if is_label_name(p[-1]) or _LABEL.fullmatch(plain(p[-1]))]
            usual = [p for p in declared or named if p[-1] in ("label", "labels", "category")]
            options = usual if len(usual) == 1 else declared or named
        if not self.paths:
            raise DataError(
                f"{self.origin} has only images. Add a column `label` or `objects`; columns of "
                "label maps are not supported."
            )
        if len(options) != 1:
            raise DataError(
                f"{self.origin}: which column holds the classes? Pass column= with one of "
                f"{_listed(options or self.paths)}."
            )
        own = [box for box in boxes if box[:-1] == options[0][:-1]]
        if len(own) > 1:
            raise DataError(f"{self.origin} has boxes in {_listed(own)}. Remove all but one.")
        return next(iter(own), None), options[0]


def _listed(paths: Sequence[Path]) -> str:
    return ", ".join(checks.show(".".join(path)) for path in paths[:40]) or "none"


def value_at(value: Any, path: Path) -> Any:
    """Objects may be a dict of lists or a list of dicts, and both give a list."""
    if not path:
        return value
    if isinstance(value, list):
        return [value_at(each, path) if isinstance(each, dict) else None for each in value]
    return value_at(value.get(path[0]), path[1:]) if isinstance(value, dict) else None


def metadata_rows(file: str) -> Rows:
    """The rows of a metadata.jsonl or a metadata.csv."""
    text = storage.read_text(file)
    records: list[dict[str, Any]]
    if storage.suffix_of(file) == ".csv":
        (header, *cells), (_, *lines), _ = read_sheet(file, text, lambda c: plain(c) == "filename")
        names = [name.strip() for name in header]
        for row, line in zip(cells, lines, strict=True):
            if width_of(row) > width_of(header):
                raise DataError(
                    f"{file}, line {line}: {checks.show(list(row))} has more cells than the "
                    "header. Quote any that has a separator."
                )
        records = [
            {name: plain_id(cell.strip()) for name, cell in zip(names, row, strict=False) if name}
            for row in cells
        ]
    else:
        numbered = numbered_lines(text)
        lines = list(numbered)
        records = [
            parse_json(line, f"{file}: line {number}", dict[str, Any], "a JSON object")
            for number, line in numbered.items()
        ]
    paths: dict[Path, None] = {}
    for record in records:
        for name, value in record.items():
            inner = next(iter(value), None) if isinstance(value, list) else value
            fields = [(name, each) for each in inner] if isinstance(inner, dict) else [(name,)]
            paths.update(dict.fromkeys(fields))
    # A row without objects may have null or [] in their place.
    holders = {path[:1] for path in paths if len(path) > 1}
    return Rows(
        file,
        [path for path in paths if path not in holders],
        lambda path: (value_at(record, path) for record in records),
        lambda row: Place(file, f"line {lines[row]}"),
    )
