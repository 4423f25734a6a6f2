"""How Label Studio's JSON is recognised: a list of tasks, in full or as JSON-MIN."""

from collections.abc import Iterator

from evenfeed.formats.discovery.evidence import Evidence, Rank, Source
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.siblings import file_source
from evenfeed.formats.discovery.sniffing import Signature

_TASKS = Signature(
    rb"\A[^\[{]*\[",
    rb'"(from_name|completed_by|original_width|lead_time|total_annotations)"\s*:',
    within=2**16,
)


def _json_files(folder: Folder, listing: Listing) -> Iterator[Source]:
    return map(file_source, filter(_TASKS.matches, folder.paths(".json")))


LABEL_STUDIO = Evidence("labelstudio", (_json_files,), rank=Rank.TOOL)
