"""How LabelMe's files are recognised."""

from evenfeed.formats.discovery.evidence import Evidence, FilePerImage, Rank
from evenfeed.formats.discovery.sniffing import Signature

# An embedded image may come first, and fill all that is looked at.
_KEYS = Signature(rb'"shapes"\s*:\s*\[|"image(Path|Data)"\s*:')

LABELME = Evidence("labelme", (FilePerImage(".json", _KEYS),), rank=Rank.TOOL)
