"""Finding YOLO's data.yaml, its lists of images or of class names, and its label files."""

import itertools
import re
from collections.abc import Iterable, Iterator

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.formats.discovery.evidence import Evidence, Source, sampled_heads
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.naming import is_about_dataset, split_of, split_words
from evenfeed.formats.discovery.siblings import parallel_folders
from evenfeed.formats.discovery.sniffing import DOTA_ROW, Signature
from evenfeed.formats.yolo.config import Config, places_of, read_config, read_name_list

# The bytes \xbf, \xfe and \xff are the ends of byte-order marks.
_YAML_KEY = rb"(?im)(?:^|[\r{,\xbf\xfe\xff])\s{0,8}[\"']?(?:%s)[\"']?\s*:"
_DATA_YAML = Signature(
    _YAML_KEY % b"names|nc", _YAML_KEY % b"(?:train|val|test)[a-z0-9]*", within=2**20
)
_IMAGE_LIST = Signature(rb"(?i)\.(?:jpe?g|png|bmp|webp|tiff?)[\"' \t]*(?:[\r\n]|\Z)")
_ROW = re.compile(rb"(?:\A|[\r\n\xbf\xfe])[ \t]*\d+(?:\.0*)?(?:[ \t,;]+-?\.?\d[\d.eE+-]*){4}")
_DOUBLED = re.compile(r"(.*\.(names|ya?ml)|(classes|labels)\.txt)\.txt", re.IGNORECASE)
_SUFFIXES = (".yaml", ".yml", ".txt")
_SAMPLES = 50


def _yaml_splits(folder: Folder, listing: Listing) -> Iterator[Source]:
    for config in configs_in(folder):
        is_guess = bool(maps_folder(listing, config))
        yield from (Source(config.file, split, is_guess=is_guess) for split in config.splits)


def _image_lists(folder: Folder, listing: Listing) -> Iterator[Source]:
    """A list such as train.txt counts only beside a folder of labels or a list of class names."""
    if folder.child("labels") or any(map(is_name_list, folder.files)):
        for name in _text_files(folder):
            if len(name) < 20 and split_words(name) and _IMAGE_LIST.matches(folder / name):
                yield Source(folder / name, storage.stem_of(name), is_secondary=True)


def _label_files(folder: Folder, listing: Listing) -> Iterator[Source]:
    texts = _text_files(folder)
    filled = sampled_heads(folder, texts, _SAMPLES)
    if first := next(filled, None):
        starts = (text for text in itertools.chain([first], filled) if _ROW.search(text))
        has_labels = any(not DOTA_ROW.is_in(text) for text in starts)
    else:  # Files that are all empty are the labels of background images, if there are images.
        images = parallel_folders(listing, folder.path, ["labels"], ["images"])
        has_labels = bool(texts) and any(images)
    if has_labels:
        yield Source(folder.path, split_of(folder.path), is_folder=True)


YOLO = Evidence(
    "yolo",
    (_yaml_splits, _image_lists, _label_files),
    suffixes=_SUFFIXES,
    parallel_folder="labels",
)


def configs_in(folder: Folder) -> Iterator[Config]:
    return map(read_config, filter(_DATA_YAML.matches, filter(is_yaml, folder.paths(*_SUFFIXES))))


def maps_folder(listing: Listing, config: Config) -> str:
    """The name of the folder of label maps, if the YAML is for those. It need not name "masks"."""
    here = listing.folder_or_empty(storage.parent(config.file))
    if config.masks or not {"images", "masks"} <= set(here.subfolders) or here.child("labels"):
        return config.masks
    return "" if listing.walk(here / "images", {".txt"}) else "masks"


def is_yaml(file: str) -> bool:
    return _as_meant(storage.name_of(file)).endswith((".yaml", ".yml"))


def is_name_list(name: str) -> bool:
    name = _as_meant(name)
    return name in ("classes.txt", "labels.txt") or name.endswith((".names", ".labels"))


def is_label_file(name: str) -> bool:
    """Whether a text file may hold labels, judged by its name alone."""
    return not (is_about_dataset(name) or _DOUBLED.fullmatch(name))


def _as_meant(name: str) -> str:
    """In lower case, and without the .txt that an editor has added to a name such as obj.names."""
    return (name[:-4] if _DOUBLED.fullmatch(name) else name).lower()


def _text_files(folder: Folder) -> list[str]:
    return list(filter(is_label_file, folder.by_suffix.get(".txt", ())))


def find_config(listing: Listing, source: str) -> Config | None:
    """The source itself if it is a YAML, or else the data.yaml that lies nearest to it."""
    if is_yaml(source):
        return read_config(source)
    configs = (_config_for(listing, source, folder) for folder in _folders_near(listing, source))
    return next(filter(None, configs), None)


def _config_for(listing: Listing, source: str, folder: Folder) -> Config | None:
    """Of several YAMLs, those that lead to the source count. None does if their names differ."""
    configs = list(configs_in(folder))
    if len(configs) > 1:
        own = [c for c in configs if any(source in places_of(listing, c, s) for s in c.splits)]
        configs = own or configs
    return configs[0] if configs and all(c.names == configs[0].names for c in configs) else None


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
        config = config or _config_for(listing, source, folder)
        if names := names or (config and config.names) or _listed_names([folder]):
            break
    return config, names


def _folders_near(listing: Listing, source: str) -> list[Folder]:
    """Where the YAML and class names of a label folder or an image list may lie, nearest first."""
    start, levels = (source, 2) if storage.is_folder(source) else (storage.parent(source), 0)
    return listing.upwards(start, levels)


def _listed_names(folders: list[Folder]) -> dict[int, str] | None:
    """Reads the lists of class names in these folders, which must all agree."""
    files = []
    for folder in folders:
        names = list(filter(is_name_list, folder.files))
        # Darknet comes with the lists of other datasets, and calls the user's own obj.names.
        own = [name for name in names if name.startswith("obj.names")]
        files += [folder / name for name in own or names]
    lists = {file: listed for file in files if (listed := read_name_list(file))}
    for first, file in itertools.pairwise(lists):
        if lists[file] != lists[first]:
            raise DataError(
                f"{first} and {file} name the classes differently. Keep one, or write a data.yaml. "
                "If each folder numbers its own classes, load them apart and join them with concat."
            )
    return next(iter(lists.values()), None)
