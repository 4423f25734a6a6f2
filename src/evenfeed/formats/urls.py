"""Keeping the secrets in web addresses out of the files that are written."""

import re

_URL = re.compile(r'(https?://)(?:[^"\\/?@ ]*:[^"\\/?@ ]*@)?([^"\\?]*)(\?[^"\\ ]*)?')
# It has a name that stores use for a secret, or a value that is long enough to be one.
_SIGNED = re.compile(r"(?i)(sig|token|key|auth|cred|secret|pass|expire|policy)[\w-]*=|[^?&=]{16}")


def without_secrets(text: str) -> str:
    """The text, which may be JSON, without its URLs' passwords and signed queries.

    A query such as ?id=7 is part of the address, and stays.
    """

    def cleaned(url: re.Match[str]) -> str:
        scheme, place, query = url.groups("")
        return scheme + place + ("" if _SIGNED.search(query) else query)

    return _URL.sub(cleaned, text)
