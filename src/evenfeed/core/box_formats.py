"""The four ways of writing a box. The functions take and give its numbers as separate arrays."""

from collections.abc import Iterable
from typing import Any

BOX_FORMATS = {
    "yxyx": "top, left, bottom, right",
    "xyxy": "left, top, right, bottom",
    "xywh": "left, top, width, height",
    "cxcywh": "centre, width, height",
}
Parts = tuple[Any, Any, Any, Any]


def to_corners(parts: Iterable[Any], box_format: str) -> Parts:
    """(y0, x0, y1, x1)."""
    a, b, c, d = parts
    if box_format == "yxyx":
        return a, b, c, d
    if box_format == "xyxy":
        return b, a, d, c
    if box_format == "xywh":
        return b, a, b + d, a + c
    return b - d / 2, a - c / 2, b + d / 2, a + c / 2


def from_corners(corners: Iterable[Any], box_format: str) -> Parts:
    y0, x0, y1, x1 = corners
    if box_format == "yxyx":
        return y0, x0, y1, x1
    if box_format == "xyxy":
        return x0, y0, x1, y1
    if box_format == "xywh":
        return x0, y0, x1 - x0, y1 - y0
    return (x0 + x1) / 2, (y0 + y1) / 2, x1 - x0, y1 - y0
