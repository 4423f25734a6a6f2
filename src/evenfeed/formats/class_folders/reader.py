"""The reader of folders that have a subfolder of images for each class."""

from evenfeed.core.errors import DataError
from evenfeed.data.contents import Contents
from evenfeed.data.ids import id_array
from evenfeed.data.problems import Place
from evenfeed.formats.class_folders.evidence import class_names, classes_of_other_splits
from evenfeed.formats.gathering import WHOLE_IMAGE, Gatherer, named_classes
from evenfeed.formats.request import Request
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.stores import ImageFiles


def read(request: Request) -> Contents:
    top, listing = request.source.path, request.listing
    if not request.source.is_folder or request.images is not None:
        raise DataError(
            f"{top} cannot be read as class folders. Give the folder that holds them, and leave "
            "images= out."
        )
    names = listing.walk(top, IMAGE_SUFFIXES)
    gatherer = Gatherer(top, lambda item, _: Place(top, names[item]), in_pixels=False)
    for item, name in enumerate(names):
        label, is_inside, _ = name.partition("/")
        if is_inside:
            gatherer.add(item, 0, label, WHOLE_IMAGE)
        else:
            gatherer.note("missing_class", item, 0, "is in no class's folder; kept it without one.")
    own = class_names(listing, top)
    for name in listing.without_output(listing.folder(top)).subfolders:
        if name not in own and not request.classes:
            message = "has files, but no images; left it out. classes= can make it a class."
            gatherer.log.add("not_a_class", Place(top, name), message)
    others = [] if request.classes else classes_of_other_splits(listing, top)
    others += [name for peer in request.source.peers for name in class_names(listing, peer.path)]
    classes = named_classes([*own, *others])
    images = ImageFiles.of(top, names, request.decode_rule(None))
    return gatherer.finish(id_array(names), images, classes, request.classes)
