"""Keeping the image names that a file gives from leading out of its dataset."""

import posixpath
import re
from collections.abc import Sequence

from evenfeed.core import storage

_ANCHOR = re.compile(r"[a-zA-Z][\w+.:-]+://[^/]*|[a-zA-Z]:(?=/)")


def leaves_folder(name: str) -> bool:
    """Whether it is a URL or an absolute path, or goes up."""
    return name.startswith("/") or ".." in name.split("/") or bool(_ANCHOR.match(name))


def confined(name: str) -> str:
    """Without any host, drive or way up, so that it stays under whatever folder it is joined to."""
    if not leaves_folder(name):
        return name
    name = storage.split_query(name)[0]
    while anchor := _ANCHOR.match(name):
        name = name[anchor.end() :]
    inside = posixpath.normpath(f"/{name}").lstrip("/")
    return confined(inside)


def under_root(root: str, here: str, names: Sequence[str]) -> list[str]:
    """The names, which count from the folder `here`, as ones that count from `root`.

    One that leads out of `root` is confined instead.
    """
    start = storage.split_query(root)[0].rstrip("/") + "/"
    paths = (storage.split_query(storage.join(here, name))[0] for name in names)
    return [
        confined(path[len(start) :] if path.startswith(start) and ":/" not in name else name)
        for name, path in zip(names, paths, strict=True)
    ]
