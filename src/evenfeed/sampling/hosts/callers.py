"""Finding out which host is calling. A host wraps a sampler without telling it."""

import sys
from types import FrameType
from typing import Any


def calling(package: str | tuple[str, ...], *names: str) -> Any:
    """The nearest caller that is a method of one of these classes, or a function of such a name.

    Returns its `self`, or True if it has none, or None if there is no such caller. Only code under
    `package` counts. It walks the stack, so call it once a pass and not once a batch.
    """
    frame: FrameType | None = sys._getframe(1)
    # Beyond `_bootstrap`, a forked worker has the frames of its parent, which do not call it.
    while frame is not None and frame.f_code.co_name != "_bootstrap":
        is_ours = frame.f_globals.get("__name__", "").startswith(package)
        if is_ours and not set(names).isdisjoint(frame.f_code.co_qualname.split(".")):
            return frame.f_locals.get("self", True)
        frame = frame.f_back
    return None
