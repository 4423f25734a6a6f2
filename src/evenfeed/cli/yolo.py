"""`evenfeed yolo`: Ultralytics' own command, with evenfeed's trainer."""

import warnings
from pathlib import Path
from typing import Any
from unittest import mock

import msgspec

from evenfeed.adapters.ultralytics import trainer
from evenfeed.adapters.ultralytics_record import FILE, Record, parse_ops
from evenfeed.core.errors import ArgumentError, EvenfeedError


def run(arguments: list[str], strategy: str | None, *, feed: bool) -> None:
    from ultralytics import cfg, utils
    from ultralytics.engine.model import Model

    if not {"train", "mode=train"} & set(arguments):
        raise ArgumentError(
            "This command only trains, as in `evenfeed yolo train data=data.yaml "
            "model=yolo26n.pt`. For the other modes, use `yolo` itself."
        )
    own_train, models = Model.train, []
    # Given only resume=PATH, it would download its default model, and train that one's task.
    resumed = [each for each in cfg.merge_equals_args(arguments) if each.startswith("resume=")]
    default = [each.replace("resume", "model", 1) for each in resumed if each.endswith(".pt")]

    def train(model: Any, /, **settings: Any) -> Any:
        models.append(model)
        choices: dict[str, Any] = {"strategy": strategy or "advised", "feed": feed}
        if resume := settings.get("resume"):
            checkpoint = Path(str(model.ckpt_path if resume is True else resume))
            choices = _recorded(checkpoint.absolute().parent.parent / FILE, strategy, feed)
        return own_train(model, trainer(**choices), **settings)

    # Its command takes no trainer or list of arguments. A run is long, so warnings cannot wait.
    with (
        mock.patch.object(Model, "train", train),
        mock.patch.object(cfg, "ARGV", ["yolo", *default, *arguments]),
        mock.patch.object(warnings, "showwarning", lambda text, *_: utils.LOGGER.warning(text)),
    ):
        try:
            cfg.entrypoint()
        except (SyntaxError, FileNotFoundError, ValueError, TypeError, RuntimeError) as error:
            if models and models[0].trainer:
                raise
            # What is raised before there is a trainer is a mistake in the arguments.
            raise EvenfeedError(utils.remove_colorstr(str(error)).strip().split("\n")[0]) from error


def _recorded(file: Path, strategy: str | None, feed: bool) -> dict[str, Any]:
    """The trainer's arguments for a resumed run. Options that are given win over the record."""
    if strategy and not file.exists():
        return {"strategy": strategy, "feed": feed}
    try:
        record = msgspec.json.decode(file.read_bytes(), type=Record)
    except (OSError, msgspec.DecodeError) as error:
        raise ArgumentError(
            f"{file} must say how the run began, and cannot be read ({error}). Put it back, or "
            "go on without it and with a --strategy. A run of `yolo` itself had shuffle."
        ) from error
    strategy, feed = strategy or record.strategy, feed and record.feed
    try:
        if not strategy:
            raise ValueError("its strategy is a function")
        augment = parse_ops(record.augment) if feed and record.augment is not None else None
        ops = parse_ops(record.ops if feed else [])
    except ValueError as error:
        raise ArgumentError(
            f"The run of {file} began in Python, and {error}. Resume it there, with its trainer."
        ) from error
    return {"strategy": strategy, "feed": feed, "ops": ops, "augment": augment}
