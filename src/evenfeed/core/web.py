"""fsspec's file system for HTTP, with retries, timeouts and the true cause of each failure."""

import time
from email.utils import mktime_tz, parsedate_tz
from functools import partial
from typing import Any

import aiohttp
from aiohttp_retry import ExponentialRetry, RetryClient
from fsspec.implementations.http import HTTPFileSystem

ATTEMPTS = 5
FIRST_PAUSE = 0.5
"""In seconds. Each further pause is twice as long."""
MAX_PAUSE = 60.0
"""The longest `Retry-After` that is obeyed, in seconds."""
TIMEOUT = 20.0
"""The seconds for which a server may be silent. A large file may take any time as a whole."""

_BUSY = {408, 429}
_FAULTS = {401: PermissionError, 403: PermissionError, 416: OSError}
_MISSING = (404, 410)


class WebFileSystem(HTTPFileSystem):  # type: ignore[misc]
    """It takes fsspec's settings for "http" and "https", such as headers."""

    get_client: Any

    def __init__(self, **settings: Any) -> None:
        super().__init__(**settings)
        self.get_client = partial(_retrying_client, self.get_client)

    async def _info(self, url: str, **options: Any) -> Any:
        try:
            info = await super()._info(url, **options)
        except FileNotFoundError as error:  # fsspec takes every failure for a missing file.
            cause = error.__cause__
            if isinstance(cause, aiohttp.ClientResponseError):
                raise _refusal(cause.status, cause.message, cause.headers) from None
            raise (cause or error) from None
        # A signature, ours or a redirect's, is a secret, and changes while the file does not.
        return info | dict.fromkeys(("name", "url"), url.partition("?")[0])

    def _raise_not_found_for_status(self, response: aiohttp.ClientResponse, url: str) -> None:
        if not response.ok:
            raise _refusal(response.status, response.reason, response.headers)


class _Retry(ExponentialRetry):
    def get_timeout(self, attempt: int, response: aiohttp.ClientResponse | None = None) -> float:
        asked = _asked_pause(response.headers) if response else 0
        return max(super().get_timeout(attempt), asked if asked <= MAX_PAUSE else 0)


def _asked_pause(headers: Any) -> float:
    """The seconds of `Retry-After`, which is a number or a date. Anything else counts as 0."""
    text = (headers or {}).get("Retry-After", "").strip()
    try:
        date = parsedate_tz(text)
        return max(0, mktime_tz(date) - time.time() if date else float(text))
    except (ValueError, OverflowError):
        return 0


def _refusal(status: int, reason: str | None, headers: Any) -> OSError:
    kind = FileNotFoundError if status in _MISSING else _FAULTS.get(status, ConnectionError)
    pause = f", and asks to wait {asked:,.0f} s" if (asked := _asked_pause(headers)) else ""
    return kind(f"the server answered {status} {reason or ''}".rstrip() + pause)


async def _retrying_client(make_session: Any, **settings: Any) -> RetryClient:
    settings.setdefault("timeout", aiohttp.ClientTimeout(sock_connect=TIMEOUT, sock_read=TIMEOUT))
    retries = _Retry(
        ATTEMPTS,
        FIRST_PAUSE / 2,  # The library doubles it before the first pause.
        statuses=_BUSY,
        exceptions={aiohttp.ClientConnectionError, aiohttp.ClientPayloadError, TimeoutError},
        evaluate_response_callback=_has_arrived,
    )
    return RetryClient(await make_session(**settings), retry_options=retries)


async def _has_arrived(response: aiohttp.ClientResponse) -> bool:
    """Reads a file's bytes within the attempt, so that a transfer which breaks off is retried."""
    if "Range" in response.request_info.headers:
        await response.read()
    return True
