"""The splits of a folder of label maps that the user has named, and the folders of their photos."""

from evenfeed.core import storage
from evenfeed.formats.discovery import roles
from evenfeed.formats.discovery.answers import Answer, Found, choose_split
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.masks.evidence import photo_folders, sources_in


def find_maps(
    listing: Listing, path: str, masks: str, images: str | None, split: str | None
) -> Answer:
    """The photos are in `images`, or else in or below `path`."""
    root = listing.folder(path)
    photos = (images or path,) if images or root.has_images else _photos(listing, root, masks)
    sources = sources_in(listing, root, masks, photos or (path,))
    found = [Found("masks", source._replace(is_folder=photos == (masks,))) for source in sources]
    return choose_split(found, masks, split)


def _photos(listing: Listing, root: Folder, masks: str) -> tuple[str, ...]:
    """A folder whose subfolders mirror those of the maps wins over one that is named for photos."""
    name = storage.name_of(masks)
    named = tuple(folder for folder in photo_folders(listing, root, name) if folder != masks)
    wanted = {prefix for prefix, folder in listing.tree(masks) if prefix and folder.has_images}
    if not wanted:
        return named
    tree = dict(listing.tree(root.path, roles.is_mask_name, is_lenient=True))
    tree = {at: own for at, own in tree.items() if not f"{own.path}/".startswith(f"{masks}/")}
    filled = {prefix for prefix, folder in tree.items() if folder.has_images}

    def rank(prefix: str) -> tuple[int, bool, bool]:
        path, mirrored = tree[prefix].path, sum(prefix + below in filled for below in wanted)
        return mirrored, path in named, storage.name_of(path) == name

    ranks = {folder.path: rank(prefix) for prefix, folder in tree.items() if folder.subfolders}
    best = max(ranks.values(), default=(0,))
    return tuple(sorted(path for path in ranks if ranks[path] == best)) if best[0] else named
