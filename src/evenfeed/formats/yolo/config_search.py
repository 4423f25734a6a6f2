"""Finding the data.yaml and the class names that apply to a YOLO source."""

from collections.abc import Iterable

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.yolo.config import Config, read_config, read_name_list
from evenfeed.formats.yolo.evidence import configs_in, is_name_list, is_yaml


def find_config(listing: Listing, source: str) -> Config | None:
    """The source itself if it is a YAML, or else the data.yaml that lies nearest to it."""
    if is_yaml(source):
        return read_config(source)
    configs = (config for folder in _folders_near(listing, source) for config in configs_in(folder))
    return next(configs, None)


def find_class_names(
    listing: Listing, source: str, config: Config | None, label_files: Iterable[str | None]
) -> tuple[Config | None, dict[int, str] | None]:
    """The YAML that applies, and the class names by id. `config` is the source's own YAML, if any.

    That YAML's names win. Otherwise the names that lie nearest to the label files do.
    """
    if config and config.names:
        return config, config.names
    holders = dict.fromkeys(file.rpartition("/")[0] for file in label_files if file)
    names = _listed_names(list(map(listing.folder_or_empty, holders)))
    for folder in _folders_near(listing, source):
        config = config or next(configs_in(folder), None)
        if names := names or (config and config.names) or _listed_names([folder]):
            break
    return config, names


def _folders_near(listing: Listing, source: str) -> list[Folder]:
    """Where the YAML and class names of a label folder or an image list may lie, nearest first."""
    if storage.is_folder(source):
        return listing.upwards(source, 2)
    return listing.upwards(storage.parent(source), 0)


def _listed_names(folders: list[Folder]) -> dict[int, str] | None:
    """Reads the lists of class names in these folders, which must all agree."""
    files = []
    for folder in folders:
        names = list(filter(is_name_list, folder.files))
        # Darknet comes with the lists of other datasets, and calls the user's own obj.names.
        files += [
            folder / name for name in [n for n in names if n.startswith("obj.names")] or names
        ]
    lists = {file: listed for file in files if (listed := read_name_list(file))}
    first = next(iter(lists), None)
    for file in lists:
        if first and lists[file] != lists[first]:
            raise DataError(
                f"{first} and {file} name the classes differently. Keep one, or write a data.yaml. "
                "If each folder numbers its own classes, load them apart and join them with concat."
            )
    return lists[first] if first else None
