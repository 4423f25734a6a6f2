"""Finding the files that belong to a Pascal VOC source."""

from collections.abc import Sequence

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.data.problems import ProblemLog
from evenfeed.formats.discovery.image_index import loose_name, without_image_suffix
from evenfeed.formats.discovery.image_search import Spelling
from evenfeed.formats.discovery.siblings import sibling_folders
from evenfeed.formats.request import Request
from evenfeed.formats.voc.evidence import root_of_lists


class VocFiles:
    """The XML files of one split, and the way from them to the dataset's other files.

    Attributes:
        folder: The folder of the XML files.
        names: The split's XML files, relative to `folder`. Each is one item.
    """

    def __init__(self, request: Request, log: ProblemLog) -> None:
        self._request, self._listing = request, request.listing
        path, holder = request.source.path, storage.parent(request.source.path)
        if request.source.is_folder:
            self.folder = path
            self.names = self._all_names = self._listing.walk_split(path, {".xml"})
        elif storage.suffix_of(path) == ".txt":
            root = root_of_lists(holder) or holder
            self.folder = self._listing.folder(root).child("annotations") or root
            self._all_names = self._listing.walk(self.folder, {".xml"})
            self.names = _names_in_list(path, self._all_names, log)
        else:
            self.folder = holder
            self.names = self._all_names = [storage.name_of(path)]

    def path(self, name: str) -> str:
        return f"{self.folder}/{name}"

    def of_other_splits(self) -> list[str]:
        """The paths of the dataset's other XML files, sorted."""
        paths = list(map(self.path, set(self._all_names).difference(self.names)))
        for other in sibling_folders(self._listing, self._request.source):
            paths += [f"{other}/{name}" for name in self._listing.walk(other, {".xml"})]
        return sorted(paths)

    def label_map(self) -> str | None:
        """CVAT's labelmap.txt, which lies beside the XML files or one folder up."""
        near = self._listing.upwards(self.folder, 1)
        return next((each / "labelmap.txt" for each in near if "labelmap.txt" in each.files), None)

    def locate_images(self, written: Sequence[str]) -> tuple[str, list[str]]:
        """The image folder and each item's name under it, given each item's <filename>."""

        def named_as_xml(item: int) -> str:
            """People rename an image and its XML together, and leave <filename> as it was."""
            suffix = written[item][len(without_image_suffix(written[item])) :]
            return without_image_suffix(self.names[item][: -len(".xml")]) + (suffix or ".jpg")

        spellings: list[Spelling] = [named_as_xml, written.__getitem__]
        return self._request.locate_images(self.folder, spellings, len(self.names))


def _names_in_list(file: str, xml_names: list[str], log: ProblemLog) -> list[str]:
    """The XML files that a list means. A line may leave out an image's folder and its suffix."""
    by_name: dict[str, set[str]] = {}
    for name in xml_names:
        stem = loose_name(name[: -len(".xml")])
        for key in stem, storage.name_of(stem):
            by_name.setdefault(key, set()).add(name)
    exact = set(xml_names)
    files: dict[str, None] = {}
    for number, line in enumerate(map(str.strip, storage.read_text(file).split("\n")), start=1):
        key = loose_name(line.replace("\\", "/").lower().removesuffix(".xml"))
        alike = by_name.get(key) or {
            n for n in by_name.get(storage.name_of(key), ()) if "/" not in n
        }
        fits = {f"{line}.xml"} & exact or alike
        if len(fits) > 1:
            listed = " or ".join(sorted(fits)[:2])
            raise DataError(f"{file}: line {number}: {line!r} could be {listed}. Write it in full.")
        for name in fits:
            if name in files:
                log.add("duplicate_id", f"line {number}", f"lists {line!r} again; kept it once.")
            files[name] = None
        if line and not fits and not line.startswith("#"):
            log.add(
                "missing_annotations", f"line {number}", f"no XML file for {line!r}; left it out."
            )
    if not files:
        raise DataError(
            f"No line of {file} names an XML file in Annotations. Images without annotations are "
            "not supported in VOC lists: write one annotated image's name on each line."
        )
    return list(files)
