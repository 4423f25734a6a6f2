"""Label maps that a data.yaml names, as Ultralytics has them for semantic segmentation."""

from dataclasses import replace

from evenfeed.core import checks, storage
from evenfeed.core.errors import DataError
from evenfeed.data.concatenation import concat
from evenfeed.data.contents import Contents
from evenfeed.data.dataset import Dataset, contents_of
from evenfeed.data.ids import as_int64
from evenfeed.data.label_maps.coding import Code, Legend
from evenfeed.data.selection import remap
from evenfeed.formats.discovery.evidence import Source
from evenfeed.formats.discovery.naming import IMAGE_WORDS
from evenfeed.formats.masks import reader
from evenfeed.formats.request import Request
from evenfeed.formats.yolo.config import Config, bases_of, read_config, resolve, swapped
from evenfeed.formats.yolo.evidence import is_yaml, maps_folder

_VOID = 255
_NO_PIXEL = 2**16


def read(request: Request) -> Contents:
    """Any other source of label maps goes straight to their reader."""
    if not is_yaml(request.source.path):
        return reader.read(request)
    config = read_config(request.source.path)
    legend, merged = (request.legend, {}) if request.legend else _legend(config)
    classes = request.classes
    if classes:
        merged = {name: own for name, own in merged.items() if own is None or own in classes}
        classes = (*classes, *merged)
    parts = [
        reader.read(replace(request, source=source, legend=legend, classes=classes))
        for source in _sources(request, config)
    ]
    contents = parts[0] if len(parts) == 1 else contents_of(concat(map(Dataset, parts)))
    return remap(contents, {name: merged[name] for name in contents.classes if name in merged})


def _sources(request: Request, config: Config) -> list[Source]:
    listing, split, sources = request.listing, request.source.split, []
    bases, name = bases_of(listing, config), maps_folder(listing, config) or "masks"
    for entry in config.splits.get(split) or ["images"]:
        item_list = resolve(listing, entry, bases) if entry.endswith(".txt") else None
        photos = "images" if item_list else entry
        places = photos, swapped(photos, IMAGE_WORDS, name)
        top, maps = (resolve(listing, place, bases) for place in places)
        if not maps or maps == top or not (top or request.images):
            raise DataError(
                f"{config.file} gives {entry!r} for {split}, so its images should be in "
                f"{storage.join(bases[0], places[0])} and their maps in the same path with "
                f"{name!r} in place of 'images'. Correct the YAML, or move the folders."
            )
        sources.append(Source(maps, split, photos=(top,) if top else (), item_list=item_list))
    return sources


def _legend(config: Config) -> tuple[Legend | None, dict[str, str | None]]:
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
