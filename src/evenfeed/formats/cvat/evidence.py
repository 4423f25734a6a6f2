"""How CVAT's XML is recognised."""

from collections.abc import Iterator

from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.siblings import file_source
from evenfeed.formats.discovery.sniffing import Signature

_ROOT = Signature(rb"(?i)<annotations[\s>]", rb"(?i)<(meta|image|track|version)[\s/>]")


def _xml_files(folder: Folder, listing: Listing) -> Iterator[Source]:
    return map(file_source, filter(_ROOT.matches, folder.paths(".xml")))


CVAT = Evidence("cvat", (_xml_files,), rank=Rank.TOOL)
