"""How DOTA's text files are recognised."""

from evenfeed.formats.discovery.evidence import Evidence, FilePerImage
from evenfeed.formats.discovery.sniffing import DOTA_ROW

DOTA = Evidence("dota", (FilePerImage(".txt", DOTA_ROW),))
