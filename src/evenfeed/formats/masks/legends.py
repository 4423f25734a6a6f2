"""The files that name the classes of label maps."""

import csv
import re
from itertools import filterfalse

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.ids import as_int64
from evenfeed.data.label_maps.coding import Code, Legend
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.yolo.config import Config
from evenfeed.images.maps import NO_CODE

_FILES = ("labelmap.txt", "_classes.csv", "class_dict.csv", "class_names.txt")
_LEVELS_UP = 2
_CVAT_LINE = re.compile(r"([^#].*?)\s*:\s*(?:(\d+)\s*,\s*(\d+)\s*,\s*(\d+))?\s*:[^:]*:[^:]*")
_NUMBERED_LINE = re.compile(r"([0-9]{1,9})[\s:,;=]+[\"']?(.+)")
_NO_NAME = re.compile(r"|#.*|sep=.?|__ignore__|.*:")
_COLUMNS = {
    "name": ("name", "class", "class name", "class_name", "class_names", "label"),
    "value": ("pixel value", "pixel_value", "value", "id", "index"),
    "red": ("r", "red"),
    "green": ("g", "green"),
    "blue": ("b", "blue"),
}
_CHANNELS = ("red", "green", "blue")
_VOID = 255
_NO_PIXEL = 2**16


def find_legend(listing: Listing, masks: str) -> Legend | None:
    """From the file that lies nearest to the maps."""
    for folder in listing.upwards(masks, _LEVELS_UP):
        by_name = {name.lower(): folder / name for name in folder.files}
        for name in (name for name in _FILES if name in by_name):
            file = by_name[name]
            lines = [line.strip() for line in storage.read_text(file).split("\n")]
            read = _from_table if name.endswith(".csv") else _from_lines
            return _checked(read(file, lines), file)
    return None


def _from_lines(file: str, lines: list[str]) -> list[tuple[str, Code]]:
    """CVAT's `name:r,g,b:parts:actions`, or a name on each line.

    Either counts from 0, unless every name has its value before it.
    """
    named = [line for line in lines if _CVAT_LINE.fullmatch(line) or not _NO_NAME.fullmatch(line)]
    if entries := list(filter(None, map(_CVAT_LINE.fullmatch, named))):
        for line in filterfalse(_CVAT_LINE.fullmatch, named[named.index(entries[0][0]) :]):
            raise DataError(f"{file} has the line {checks.show(line)}. Write it as name:r,g,b::.")
        return [
            (each[1], Code(n, _colour(file, [*each.groups()[1:]]) if each[2] else NO_CODE))
            for n, each in enumerate(entries)
            if each[1] != "ignored"
        ]
    names = list(filter(None, (line.strip("\"',;") for line in named)))
    numbered = list(filter(None, map(_NUMBERED_LINE.fullmatch, names)))
    if len(numbered) == len(names):
        return [(each[2], Code(int(each[1]))) for each in numbered]
    return [(name, Code(value)) for value, name in enumerate(names)]


def _from_table(file: str, lines: list[str]) -> list[tuple[str, Code]]:
    """The header is the first row that names the class, and its value or its colour."""
    for delimiter in ",;\t|":
        reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
        rows = [[cell.strip() for cell in row] for row in reader]
        for at, row in enumerate(rows):
            header = [cell.lower() for cell in row]
            known = {key: [n for n in names if n in header] for key, names in _COLUMNS.items()}
            places = {key: header.index(names[0]) for key, names in known.items() if names}
            if "name" in places and ("value" in places or places.keys() >= set(_CHANNELS)):
                body = [row + [""] * len(header) for row in rows[at + 1 :] if any(row)]
                records = [{key: row[place] for key, place in places.items()} for row in body]
                return [(own["name"], _code(file, own, n)) for n, own in enumerate(records)]
    raise DataError(f"{file} has no header. Begin it with `name,r,g,b` or `Pixel Value,Class`.")


def _code(file: str, record: dict[str, str], number: int) -> Code:
    has_colour = record.keys() >= set(_CHANNELS)
    colour = _colour(file, [record[channel] for channel in _CHANNELS]) if has_colour else NO_CODE
    return Code(_number(file, record["value"], 2**31) if "value" in record else number, colour)


def _colour(file: str, channels: list[str]) -> int:
    return int.from_bytes(bytes(_number(file, channel, 256) for channel in channels))


def _number(file: str, text: str, limit: int) -> int:
    whole = re.fullmatch(r"([0-9]{1,10})([.,]0*)?", text)
    if not whole or int(whole[1]) >= limit:
        raise DataError(f"{file} has {checks.show(text)} in place of a whole number below {limit}.")
    return int(whole[1])


def _checked(entries: list[tuple[str, Code]], file: str) -> Legend:
    owners: dict[tuple[str, object], str] = {}
    for name, (value, colour) in entries:
        for kind, own in ("name", name), ("value", value), ("colour", colour):
            if own != NO_CODE and (kind, own) in owners:
                raise DataError(
                    f"{file} gives {owners[kind, own]!r} and {name!r} the same {kind}. Correct "
                    "that, or name the classes with classes={'name': value, ...}."
                )
            owners[kind, own] = name
    if not entries:
        raise DataError(f"{file} names no class. Fill it in, or remove it.")
    return dict(entries)


def legend_in_yaml(config: Config) -> tuple[Legend | None, dict[str, str | None]]:
    """A legend has one value for a class. So each further value gets a class of its own, and the
    second result says into which class that is merged, or None if it is void."""
    names, written = config.names, config.label_mapping
    if not names:
        return None, {}
    if len(names) == 1:  # With one class, Ultralytics takes 0 for the background.
        names = {0: "background", 1: next(iter(names.values()))}
    if not isinstance(written, dict) or None in map(as_int64, written):
        raise DataError(
            f"{config.file} has label_mapping: {checks.show(written)}. Write a line for each "
            "value of the maps, as in `7: 0` or `0: ignore_label`."
        )
    number_of = {n: n for n in names} | {int(k): as_int64(v) for k, v in written.items()}
    # A class to which no value leads keeps its place, with a value that no pixel has.
    legend = {names[n]: Code(_NO_PIXEL + n) for n in sorted(names)}
    merged: dict[str, str | None] = {}
    for value, number in number_of.items():
        if number not in (None, _VOID, *names):
            raise DataError(f"{config.file} maps {value} to {number}, which has no name. Add one.")
        name = None if number is None else names.get(number)
        if name is None or legend[name].value < _NO_PIXEL:
            merged[f"value {value}"], name = name, f"value {value}"
        legend[name] = Code(value)
    return legend, merged
