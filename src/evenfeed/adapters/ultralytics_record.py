"""What a run's folder says of its strategy and ops, so that the command can resume with them."""

import ast
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import msgspec

import evenfeed
from evenfeed.core.files import staged, writing

FILE = "evenfeed.json"


class Record(msgspec.Struct):
    """Each op is its `repr`.

    Attributes:
        strategy: Its name on the command line, or None for a function of the user's.
        ops: Those that follow the run's list, whether advised or the user's.
        augment: The user's list, if it replaces the run's.
        all_ops: All that the feed runs. It and `description` are only for people to read.
    """

    strategy: str | None
    description: str
    feed: bool
    ops: list[str]
    augment: list[str] | None
    all_ops: list[str]
    version: int = 1

    def write(self, folder: Path) -> None:
        with writing(folder / FILE), staged(folder / FILE) as draft:
            draft.write_bytes(msgspec.json.format(msgspec.json.encode(self)) + b"\n")


def parse_ops(calls: Iterable[str]) -> list[Any]:
    """The ops that these calls make, or a `ValueError`. Only ops and plain values are evaluated."""

    def value(node: ast.expr) -> Any:
        if not isinstance(node, ast.Call):
            return ast.literal_eval(node)
        name = ast.unparse(node.func).removeprefix("ef.ops.")
        kind = getattr(evenfeed.ops, name) if name in dir(evenfeed.ops) else evenfeed.Augment
        if kind.__name__ != name:
            raise ValueError(name)
        named = {str(each.arg): value(each.value) for each in node.keywords}
        return kind(*map(value, node.args), **named)

    ops = []
    for call in calls:
        try:
            ops.append(value(ast.parse(call, mode="eval").body))
        except (ValueError, TypeError, SyntaxError) as error:
            raise ValueError(f"{call} cannot be made from text") from error
    return ops
