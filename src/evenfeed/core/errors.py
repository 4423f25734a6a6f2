"""The exceptions and the warning that evenfeed raises."""

import os
import re
import sys
import warnings
from types import FrameType

_PACKAGE_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
# Control characters, those that reverse or break a line, and bytes that were never Unicode.
_UNSAFE = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
# A file's name may have spaces. A query has none, and leaves the sentence's punctuation behind.
# No match has a double quote or ends in a backslash, so JSON stays valid.
_QUERY = re.compile(r"""(\bhttps?://[^?"<>\n]{0,2048})(\?[^\s"<>]*[^\s"'<>.,:;)\]\\])""")
_PASSWORD = re.compile(r'(?<=://)[^\s/?@"]+:[^\s/?@"]+@')
# It has a name that stores use for a secret, or a value that is long enough to be one.
_SIGNED = re.compile(r"(?i)(sig|token|key|auth|cred|secret|pass|expire|policy)[\w-]*=|[^?&=]{16}")


def redacted(text: str, *, usable: bool = False) -> str:
    """The text with "..." for each URL's query and password, either of which may be a secret.

    A saved file needs `usable` addresses. They get no dots, and keep a query such as ?id=7.
    """

    def cleaned(url: re.Match[str]) -> str:
        return url[1] + ("?..." if not usable else "" if _SIGNED.search(url[2]) else url[2])

    if "://" not in text:
        return text
    return _PASSWORD.sub("" if usable else "...@", _QUERY.sub(cleaned, text))


def printable(value: object) -> str:
    """The value as `redacted` text, with what would steer a terminal spelled out: \\x1b."""
    return _UNSAFE.sub(lambda match: ascii(match[0])[1:-1], redacted(str(value)))


class EvenfeedError(Exception):
    """The base of every error that evenfeed raises on purpose. Its message is one safe line."""

    def __init__(self, *arguments: object) -> None:
        super().__init__(*(printable(a) if isinstance(a, str) else a for a in arguments))


class DataError(EvenfeedError):
    """A file or record that cannot be used. The message names it, and the remedy."""


class UnavailableError(DataError):
    """A file that may be sound, but that the network or the system did not deliver this time.

    Nothing stands in for it, since the same run would then give other batches on another day.
    """


class ArgumentError(EvenfeedError, ValueError):
    """An argument with a value that is not allowed."""


class ArgumentTypeError(EvenfeedError, TypeError):
    """An argument of the wrong kind."""


class ItemIndexError(EvenfeedError, IndexError):
    """An item number outside the dataset."""


class MissingPackageError(EvenfeedError, ImportError):
    """An optional package that did not import."""


class EvenfeedWarning(UserWarning):
    """Something was repaired, replaced or left out, or a setting has no effect."""


def add_note(error: BaseException, note: str) -> None:
    """Say where an error of the user's own arose."""
    error.add_note(printable(note))


def warn(message: str) -> None:
    """Issue an `EvenfeedWarning` that points at the user's line, not at ours."""
    level = 1
    frame: FrameType | None = sys._getframe()
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_FOLDER):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable(message), EvenfeedWarning, stacklevel=level)
