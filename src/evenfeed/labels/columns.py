"""What the name of a column says about its contents, in any kind of table."""

import re
from collections.abc import Sequence
from functools import lru_cache

# These match names as `plain` leaves them. Of several in a tuple, the earliest pattern's wins.
LABEL = "(label|class|category|target|speaker|spk)(s|ids?|names?)?|classes?|categories"
BOX_LABEL = (*(f"(label|class|category){end}" for end in ("name", "s?", "id")), LABEL)
IMAGE = (
    "filename",
    "(file|image|img)(name|path|file|filename)|path|fname",
    "file|image|img",
    "(image|img)id",
)
ITEM = "|".join((*IMAGE, "fileid|(audio|wav|utt|utterance)(name|path|file(name|path)?|id)?|key"))
ID = "id(code)?"
INDEX = "id|index|indexlevel0|unnamed0|"
DETAIL = "name|duration|offset"
DURATION = ("duration", "(audio)?dur(ation)?(s|secs?|seconds|ms)?")
UNLIKELY = "text|sentence|caption|transcript(ion)?|k?fold|split"
SPEAKER = "(speaker|spk)(s|id|name)?"
LANGUAGE = "lang(uage)?(id)?"
CONFIDENCE = "confidence|conf"
CROWD = "(is)?crowd|isgroup|(is)?groupof"
IGNORED = "(is)?ignored?"
DIFFICULT = "(is)?difficult"
ANGLE = "angles?|rotations?|theta"
SPLIT = ("split", "subset|set|dataset|partition")
WHOLE_BOX = "(b|bounding)?box(es)?"

_BOX = "(?:b?box)?"
_LEFT, _TOP = f"{_BOX}(xmin|minx|xtl|left)", f"{_BOX}(ymin|miny|ytl|top)"
_SIDES = f"{_BOX}(w|width)", f"{_BOX}(h|height)"
_BOXES: list[tuple[Sequence[str], tuple[str, ...]]] = [
    ((_LEFT, _TOP, f"{_BOX}(xmax|maxx|xbr|right)", f"{_BOX}(ymax|maxy|ybr|bottom)"), ("xyxy",)),
    ([f"{_BOX}{name}" for name in ("x0", "y0", "x1", "y1")], ("xyxy",)),
    ([f"{_BOX}{name}" for name in ("x1", "y1", "x2", "y2")], ("xyxy",)),
    ((_LEFT, _TOP, *_SIDES), ("xywh",)),
    ([*(f"{_BOX}({a}c|c{a}|{a}cent(er|re)|cent(er|re){a})" for a in "xy"), *_SIDES], ("cxcywh",)),
    ((f"{_BOX}x", f"{_BOX}y", *_SIDES), ("xywh", "cxcywh")),
    ((WHOLE_BOX,), ("xywh", "xyxy", "cxcywh", "yxyx")),
]
GEOMETRY = "|".join(pattern for box, _ in _BOXES for pattern in box)
SIZES = "(image|img)?(height|width)"
_FLAGS = CROWD, IGNORED, DIFFICULT, CONFIDENCE
KNOWN = "|".join((LABEL, ITEM, ID, GEOMETRY, r"[xy]\d", SIZES, ANGLE, *SPLIT, *DURATION, *_FLAGS))
"""Every name that means something in a CSV table of boxes."""

_BOOKKEEPING = re.compile(
    r"(.*[_ ])?(id|idx|index|k?fold|split)|is[_ ](train|val|valid|test)|unnamed: 0", re.IGNORECASE
)


@lru_cache(2**14)
def plain(name: object) -> str:
    """In lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def is_named(name: object, *patterns: str) -> bool:
    return bool(re.fullmatch("|".join(patterns), plain(name)))


def matching(header: Sequence[object], *patterns: str) -> list[int]:
    return [at for at, name in enumerate(header) if is_named(name, *patterns)]


def preferred(header: Sequence[str], patterns: Sequence[str]) -> list[int]:
    """The columns that match the earliest pattern that any of them matches."""
    return next(filter(None, (matching(header, pattern) for pattern in patterns)), [])


def is_label_name(name: object) -> bool:
    return is_named(name, LABEL)


def is_heading(cell: str) -> bool:
    return is_named(cell, LABEL, ITEM, ID)


def is_bookkeeping(name: str) -> bool:
    """Whether it is a column such as `fold` or `patient_id`, whose numbers count no class."""
    return bool(_BOOKKEEPING.fullmatch(name))


def find_box(header: Sequence[str]) -> tuple[tuple[int, ...], tuple[str, ...]] | None:
    """A box's four columns, or its one, and the box formats that their names allow.

    Beside `w` or `bbox_width`, a plain `width` is the image's.
    """
    sizes = matching(header, "width|height")
    for patterns, box_formats in _BOXES:
        found = [matching(header, pattern) for pattern in patterns]
        if all(found):
            return tuple(min(each, key=sizes.__contains__) for each in found), box_formats
    return None
