"""What the name of a column says about its contents."""

import re
from collections.abc import Sequence

# These match names as `plain` leaves them.
LABEL = re.compile(r"(label|class|classe|category|target|speaker|spk)(s|id|name)?")
ITEM = re.compile(r"(file|image|img|audio|wav|utt|utterance)(name|path|file|id)?|path|key|fname")
ID = re.compile(r"id")
OTHER_ID = re.compile(r"name|index|indexlevel0|unnamed0|")
TEXT = re.compile(r"text|sentence|caption|transcript(ion)?")
_SPEAKER = re.compile(r"(speaker|spk)(s|id|name)?")
_LANGUAGE = re.compile(r"lang(uage)?(id)?")
_GEOMETRY = re.compile(r"bbox|(bbox)?([xy](min|max|center|[0-2])?|w|h|width|height)")


def plain(name: object) -> str:
    """In lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def is_label_name(name: object) -> bool:
    return bool(LABEL.fullmatch(plain(name)))


def is_language_name(name: object) -> bool:
    return bool(_LANGUAGE.fullmatch(plain(name)))


def rival_languages(chosen: str, header: Sequence[str]) -> list[str]:
    """A table that has speakers and languages could be meant for either."""
    return list(filter(is_language_name, header)) if _SPEAKER.fullmatch(plain(chosen)) else []


def box_columns(header: Sequence[str]) -> list[int]:
    """The columns that hold a box, if there are enough of them for one."""
    columns = [at for at, name in enumerate(header) if _GEOMETRY.fullmatch(plain(name))]
    names = {plain(header[at]) for at in columns}
    is_box = names & {"bbox", "xmin"} or (len(columns) >= 4 and names - {"x0", "x1", "x2"})
    return columns if is_box else []
