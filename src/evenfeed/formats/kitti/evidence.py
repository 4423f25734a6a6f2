"""How KITTI's label files are recognised."""

from evenfeed.formats.discovery.evidence import Evidence, FilePerImage, Rank
from evenfeed.formats.discovery.sniffing import Signature

# A name, and 14 numbers or 15. A line of calibration has a colon after its name.
_ROW = Signature(
    rb"(?:\A|[\r\n\xbf\xfe\xff])[ \t]*[A-Za-z][\w -]{0,60}?(?:[ \t]+-?\d[\d.,e+-]{0,30}){14,15}"
    rb"[ \t]*(?:[\r\n]|\Z)"
)

KITTI = Evidence("kitti", (FilePerImage(".txt", _ROW),), rank=Rank.TOOL)
