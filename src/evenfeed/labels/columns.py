"""What the name of a column says about its contents."""

import re

LABEL = re.compile(r"(label|class|classe|category|target|speaker|spk)(s|id|name)?")
"""It matches names as `plain` leaves them."""

_LANGUAGE = re.compile(r"lang(uage)?(id)?")


def plain(name: object) -> str:
    """In lower case, with only its letters and digits."""
    return re.sub(r"[\W_]", "", str(name).casefold())


def is_label_name(name: object) -> bool:
    return bool(LABEL.fullmatch(plain(name)))


def is_language_name(name: object) -> bool:
    return bool(_LANGUAGE.fullmatch(plain(name)))
