"""What an arm changes in a training, and the strategies and ops that only the arms need."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

import evenfeed as ef

LATE, FADED = 0.8, 0.5
"""The share of the run after which late balancing starts, and fading has ended."""


class Arm(NamedTuple):
    """Both functions take the training data, or its labels, and the number of epochs."""

    strategy: Callable = lambda data, _: ef.Shuffle(data)
    ops: Callable = lambda *_: []
    loss_power: float = 0.0
    has_offsets: bool = False
    is_corrected: bool = False
    """Whether the trained model is also scored with the offsets subtracted."""
    is_baseline: bool = False
    """Whether it needs no evenfeed."""


class Recut(ef.Strategy):
    """A strategy's longer epochs, joined and cut again into epochs as long as the data."""

    def __init__(self, strategy, length):
        super().__init__(length)
        self._strategy, self._length = strategy, length

    def plan(self, batch_size, *, seed=0, epoch=0):
        first, start = divmod(epoch * self._length, len(self._strategy.plan(batch_size)))
        plans = [self._strategy.plan(batch_size, seed=seed, epoch=first + n) for n in (0, 1)]
        return np.concatenate(plans)[start : start + self._length]


class Faded(ef.Strategy):
    """Solved weights, to a power for each epoch. At 0 that is a shuffle."""

    def __init__(self, data, powers):
        super().__init__(data)
        self._weights, self._powers = ef.solve_weights(data), powers

    def plan(self, batch_size, *, seed=0, epoch=0):
        # A loader plans ahead, past the last epoch.
        weights = self._weights ** self._powers[min(epoch, len(self._powers) - 1)]
        return ef.Weighted(weights).plan(batch_size, seed=seed, epoch=epoch)


def _late(epochs):
    return (np.arange(epochs) >= round(LATE * epochs)).astype(float).tolist()


def _solved(data, _):
    return ef.Weighted(ef.solve_weights(data))


def _aim(*_):
    return [ef.ops.Aim()]


def _paste_and_aim(data, _):
    """`CopyPaste` takes objects, so a label map's pixels are pasted by a function."""
    pixels = ef.Labels(data).instance_counts
    rarest = np.argsort(pixels, kind="stable")[: round(len(pixels) / 3)]
    shown = np.array([np.isin(rarest, sample.label_map) for sample in data])

    def paste(sample, rng):
        rank = rng.choice(np.flatnonzero(shown.any(axis=0)))
        donor = data[rng.choice(np.flatnonzero(shown[:, rank]))]
        mask = donor.label_map == rarest[rank]
        return sample.replace(
            image=np.where(mask[..., None], donor.image, sample.image),
            label_map=np.where(mask, donor.label_map, sample.label_map),
        )

    return [ef.ops.Apply(paste, p=0.5), ef.ops.Aim()]


SHUFFLING = Arm(is_baseline=True)
CORRECTED = SHUFFLING._replace(is_corrected=True)
LOSS_WEIGHTS = Arm(loss_power=0.5, is_baseline=True)
SOLVED = {"solved": Arm(_solved)}
SOLVED_AND_AIM = {"solved-and-aim": Arm(_solved, _aim)}

CLASSIFIER = {
    "shuffling": CORRECTED,
    "balanced": Arm(lambda data, _: ef.Balanced(data)),
    "offsets": Arm(has_offsets=True),
    "balanced-late": Arm(lambda data, epochs: ef.Balanced(data, strength=_late(epochs))),
    "offsets-and-half": Arm(lambda data, _: ef.Balanced(data, strength=0.5), has_offsets=True),
}
SEGMENTER = {
    "shuffling": SHUFFLING,
    "loss-weights": LOSS_WEIGHTS,
    **SOLVED,
    "aim": Arm(ops=_aim),
    **SOLVED_AND_AIM,
}
SEGMENTER_TRIAL = SOLVED_AND_AIM | {"pasting": Arm(_solved, _paste_and_aim)}
DETECTOR = {
    "shuffling": SHUFFLING,
    "cls-pw": LOSS_WEIGHTS,
    "repeat-factor": Arm(lambda data, _: Recut(ef.RepeatFactor(data), len(data))),
}
DETECTOR_TRIAL = {
    "shuffling": CORRECTED,
    "fading": Arm(
        lambda data, epochs: Faded(data, (1 - np.arange(epochs) / (FADED * epochs)).clip(0)),
        lambda _, epochs: [ef.ops.Aim(until=round(FADED * epochs))],
    ),
    "late": Arm(
        lambda data, epochs: Faded(data, _late(epochs)),
        lambda _, epochs: [ef.ops.Aim(since=round(LATE * epochs))],
    ),
    "mild-aim": Arm(_solved, lambda *_: [ef.ops.Aim(p=0.5, power=0.5)]),
}
