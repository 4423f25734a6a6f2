"""The strategies that the commands know by name, and which of them to recommend."""

import json
import warnings
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from evenfeed.core import kernels
from evenfeed.core.errors import ArgumentError, EvenfeedWarning
from evenfeed.display import wording
from evenfeed.labels.labels import Labels
from evenfeed.report import feeds
from evenfeed.report.feeds import OpsTrial
from evenfeed.report.subject import EVEN_ENOUGH, Subject
from evenfeed.sampling.forecasts import Forecast, forecast_of
from evenfeed.sampling.strategies.balanced import Balanced
from evenfeed.sampling.strategies.capped import Capped
from evenfeed.sampling.strategies.repeat_factor import RepeatFactor
from evenfeed.sampling.strategies.strategy import Strategy, plan_length
from evenfeed.sampling.strategies.uniform import Shuffle
from evenfeed.sampling.strategies.weighted import Weighted

_QUICK_IN_PYTHON = 40_000
_MIN_ESS = 0.3  # `Balanced` still trained the best models just above this.
# Balancing helped a detector with 6 images of a class for 100 epochs, and not one with 32.
_ENOUGH_VIEWS, _ENOUGH_IMAGES = 1_500, 15
_WORTH_A_CHANGE = 0.9
_WORTH_AN_OP = 1.2
_STRENGTHS = {"square-root": 0.5, "balanced": 1.0}
_YOLO_MODELS = {"detect": "", "segment": "-seg", "pose": "-pose", "obb": "-obb"}


class Choice(NamedTuple):
    make: Callable[[Labels], Strategy]
    code: str
    """With {0} for the labels."""
    does: str


def _solved(labels: Labels) -> Strategy:
    from evenfeed.sampling.strategies.solver import solve_weights  # SciPy is slow to import.

    return Weighted(solve_weights(labels))


STRATEGIES = {
    "shuffle": Choice(Shuffle, "ef.Shuffle({0})", "takes every item once"),
    "repeat-factor": Choice(
        RepeatFactor,
        "ef.RepeatFactor({0})",
        "keeps every item in every epoch, and repeats those with rare classes",
    ),
    "square-root": Choice(
        lambda labels: Balanced(labels, strength=0.5),
        "ef.Balanced({0}, strength=0.5)",
        "picks each class by the square root of its size",
    ),
    "balanced": Choice(Balanced, "ef.Balanced({0})", "picks every class equally often"),
    "solved": Choice(
        _solved,
        "ef.Weighted(ef.solve_weights({0}))",
        "weights the items, allowing for the common classes that come with each rare one",
    ),
    "capped": Choice(Capped, "ef.Capped({0})", "repeats nothing, and limits each class in a batch"),
}


class Trial(NamedTuple):
    """A strategy, and its first epoch."""

    name: str
    strategy: Strategy
    forecast: Forecast
    epoch_size: int

    @property
    def missed(self) -> int:
        """The classes in use that the epoch does not hold."""
        return int(np.count_nonzero((self.forecast.share == 0) & (self.forecast.natural_share > 0)))

    @property
    def ratio(self) -> float | None:
        """The commonest class's objects divided by the rarest's, or None if that has none."""
        shares = self.forecast.share[self.forecast.natural_share > 0]
        return None if self.missed or not len(shares) else float(shares.max() / shares.min())


class Advice(NamedTuple):
    trial: Trial
    reason: str
    ops: tuple[str, ...]
    """Those that it adds to the usual augmentation, as Python."""
    weights_loss: bool
    """Whether loss weights take the place of resampling."""
    ops_trials: list[OpsTrial]


def strategy_code(name: str, subject: Subject) -> str:
    by_length = subject.lengths is not None and name in _STRENGTHS
    return STRATEGIES[name].code.format(
        "labels, lengths=lengths" if by_length else subject.variable
    )


def try_strategy(name: str, subject: Subject, batch_size: int, seed: int = 0) -> Trial:
    labels, lengths = subject.labels, subject.lengths
    if lengths is not None and name in _STRENGTHS:
        strategy: Strategy = Balanced(labels, strength=_STRENGTHS[name], lengths=lengths)
    else:
        strategy = STRATEGIES[name].make(labels)
    with kernels.raised_compile_threshold(20 if len(labels) < _QUICK_IN_PYTHON else 1):
        first = forecast_of(strategy.plan(batch_size, seed=seed), labels, lengths=lengths)
    return Trial(name, strategy, first, plan_length(strategy, batch_size))


def try_all(subject: Subject) -> dict[str, Trial]:
    """Each strategy that the labels allow."""
    names = list(STRATEGIES) if len(subject.ranking) > 1 else ["shuffle"]
    batch_size = subject.batch_size
    trials = {name: try_strategy(name, subject, batch_size) for name in names if name != "capped"}
    if "capped" in names:
        # Capped needs one class per item, and enough classes. Its forecast shows what it warns of.
        with (
            suppress(ArgumentError),
            warnings.catch_warnings(action="ignore", category=EvenfeedWarning),
        ):
            trials["capped"] = try_strategy("capped", subject, batch_size)
    return trials


def best_strategy(subject: Subject, trials: dict[str, Trial]) -> Trial:
    """Goes from the gentlest strategy to the strongest. One replaces the choice so far if it is a
    tenth more even, and keeps enough of the effective sample size."""
    best, names = trials["shuffle"], ["repeat-factor", "square-root"]
    if _why_not_to_balance(subject):
        return best
    if subject.is_multi_label:
        names.append("solved")
    # A classifier learns its rare items by heart under `Balanced`. Offsets do the rest for it.
    if not subject.is_for_classifier:
        names.append("balanced")
    for trial in (trials[name] for name in names):
        is_better = trial.forecast.imbalance < _WORTH_A_CHANGE * best.forecast.imbalance
        if is_better and trial.forecast.ess >= _MIN_ESS:
            best = trial
    return best


def _why_not_to_balance(subject: Subject) -> str | None:
    if len(subject.ranking) < 2:
        return "With fewer than two classes in use, there is nothing to balance."
    if not subject.is_lopsided:
        return f"The classes are within {EVEN_ENOUGH}:1 of each other, and need no balancing."
    fewest = int(subject.labels.item_counts[subject.ranking].min())
    if not subject.has_boxes or fewest < _ENOUGH_IMAGES or fewest * subject.epochs < _ENOUGH_VIEWS:
        return None
    reason = (
        f"Every class is in {wording.counted(fewest, subject.noun)} or more, which is enough to "
        f"learn it in {wording.counted(subject.epochs, 'epoch')}. Balancing would gain the "
        "rare classes little, and cost the common ones."
    )
    shorter = (_ENOUGH_VIEWS - 1) // fewest
    return f"{reason} Balance with --epochs {shorter} or fewer." if shorter else reason


def _best_ops(trials: list[OpsTrial], may_paste: bool) -> tuple[str, ...]:
    """More ops must give the rarest classes a fifth more of what the model sees."""
    best = None
    for trial in (each for each in trials if may_paste or feeds.COPY_PASTE not in each.ops):
        if best is None or trial.rare_share > _WORTH_AN_OP * best.rare_share:
            best = trial
    return best.ops if best else ()


def recommend(subject: Subject, trials: dict[str, Trial]) -> Advice:
    best, natural = best_strategy(subject, trials), trials["shuffle"]
    if reason := _why_not_to_balance(subject):
        return Advice(best, reason, (), False, [])
    reason = (
        "Resampling would cost more here than it evens out, so correct the loss instead."
        if best is natural
        else f"It {STRATEGIES[best.name].does}. The imbalance falls from "
        f"{natural.forecast.imbalance:.2f} to {best.forecast.imbalance:.2f}."
    )
    if subject.is_for_classifier:
        reason += " The offsets take out the bias that is left. In a long run they matter most."
    elif subject.has_boxes and best is not natural:
        reason += " Expect the commonest classes to lose a few points."
    ops_trials = feeds.try_ops(subject, best.strategy)
    ops = _best_ops(ops_trials, subject.has_all_masks)
    if with_paste := _best_ops(ops_trials, may_paste=True):
        usual, *others = (wording.percent(each.rare_share) for each in ops_trials)
        shares = map("{} with {}".format, others, ("Aim", "CopyPaste", "both"))
        reason += (
            f" After augmentation the rarest third has {usual} of the {subject.unit}s, or "
            f"{', '.join(shares)}."
        )
    if with_paste != ops:
        reason += (
            " The code leaves CopyPaste out: without masks it pastes whole boxes, with their "
            "background."
        )
    return Advice(best, reason, ops, best is natural and not subject.is_for_classifier, ops_trials)


def cost_of(trial: Trial, subject: Subject) -> str:
    first, noun = trial.forecast, subject.noun
    if (first.max_repeats, first.unseen) == (1, 0):
        return f"Every {noun} occurs once an epoch: no repeats, and an effective sample size of 1."
    unseen = f", and {first.unseen:,} not at all" if first.unseen else ""
    return (
        f"An epoch has {wording.counted(trial.epoch_size, noun)}. With repeats, one occurs up to "
        f"{wording.counted(first.max_repeats, 'time')}{unseen}. The effective sample size is "
        f"{first.ess:.0%} of the data."
    )


def literal(value: object) -> str:
    """The value as Python that is safe to print and to paste."""
    if isinstance(value, list):
        return f"[{', '.join(map(literal, value))}]"
    if isinstance(value, str) and value.isprintable():
        return json.dumps(value, ensure_ascii=False)
    return repr(value)


def code_for(subject: Subject, name: str, ops: tuple[str, ...], weights_loss: bool = False) -> str:
    """A whole program that feeds the subject with the named strategy, and these further ops."""
    # Ultralytics' trainer takes no loss weights of ours.
    if subject.yolo_config is not None and not weights_loss:
        return "\n".join(_trainer_code(subject, name, ops))
    return "\n".join(_code(subject, name, ops, weights_loss))


def _code(subject: Subject, name: str, ops: tuple[str, ...], weights_loss: bool) -> list[str]:
    lines = [
        "import evenfeed as ef",
        f"{subject.variable} = {subject.code}",
        *([] if subject.lengths is None else [f"lengths = {subject.lengths_code}"]),
        f"strategy = {strategy_code(name, subject)}",
    ]
    if weights_loss:
        table = "labels" if subject.dataset is None else "ef.Labels(data)"
        lines.append(f"loss_weights = {table}.class_weights(power=0.5)")
    elif subject.is_for_classifier and subject.is_lopsided:
        arguments = f"strategy, {subject.variable}, batch_size={subject.batch_size}"
        lines += [
            "# Train on cross_entropy(logits + torch.tensor(offsets), y). Predict without them.",
            f"offsets = ef.forecast({arguments}).logit_offsets",
        ]
    if subject.lengths is not None:
        budget = np.ceil(max(subject.lengths.max(), subject.batch_size * subject.lengths.mean()))
        return [*lines, f"sampler = ef.LengthSampler(strategy, lengths, budget={budget:.0f})"]
    if subject.dataset is None:
        return [*lines, f"sampler = ef.BatchSampler(strategy, {subject.batch_size})"]
    feed = feeds.feed_for(subject)
    return [
        *lines,
        f"recipe = {feed.code(ops) if feed else 'ef.recipes.Classification(224)'}",
        f"loader = ef.Loader(data, recipe, {subject.batch_size}, strategy=strategy)",
    ]


def _trainer_code(subject: Subject, name: str, ops: tuple[str, ...]) -> list[str]:
    config, argument = literal(subject.yolo_config), ", ops=ops" if ops else ""
    run = f"data={config}, epochs={subject.epochs}, batch={subject.batch_size}"
    return [
        "import evenfeed as ef",
        "from ultralytics import YOLO",
        f"strategy = lambda labels: {STRATEGIES[name].code.format('labels')}",
        *([f"ops = [{', '.join(ops)}]"] if ops else []),
        f"trainer = ef.adapters.ultralytics.trainer(strategy, feed=True{argument})",
        f'model = YOLO("yolo11n{_YOLO_MODELS[subject.yolo_task]}.pt")',
        f"model.train({run}, trainer=trainer)",
    ]
