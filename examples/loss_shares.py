"""Draw each class in proportion to its validation loss, so that the hardest gets most practice.

Run `python examples/loss_shares.py`. It needs only evenfeed, and generates its data.
"""

import numpy as np

import evenfeed as ef

CLASS_SIZES = [3000, 600, 300, 100]
SPREADS = np.array([0.5, 0.5, 2.5, 1.0])  # The third class is the hard one.
FEATURES, BATCH_SIZE, EPOCHS = 6, 32, 8

rng = np.random.default_rng(0)
centres = rng.normal(size=(len(CLASS_SIZES), FEATURES))


def items(sizes):
    """Features that end in a constant, and classes."""
    y = np.repeat(np.arange(len(sizes)), sizes)
    x = centres[y] + SPREADS[y, None] * rng.normal(size=(len(y), FEATURES))
    return np.column_stack([x, np.ones(len(y))]), y


def chances(x, weights):
    odds = np.exp(x @ weights)
    return odds / odds.sum(axis=1, keepdims=True)


def train(follows_loss):
    """A linear classifier's validation loss in each class."""
    weights, smoothed = np.zeros((FEATURES + 1, len(CLASS_SIZES))), 1.0
    sampler = ef.BatchSampler(ef.Balanced(y), BATCH_SIZE)
    for _ in range(EPOCHS):
        for batch in sampler:
            error = chances(x[batch], weights)
            error[np.arange(len(batch)), y[batch]] -= 1
            weights -= 0.05 * x[batch].T @ error / len(batch)
        losses = -np.log(chances(x_val, weights)[np.arange(len(y_val)), y_val])
        by_class = np.bincount(y_val, losses) / np.bincount(y_val)
        if follows_loss:
            # Smoothing keeps the shares from swinging. With several ranks, reduce the losses first.
            smoothed = 0.5 * smoothed + 0.5 * by_class
            sampler.set_shares(dict(enumerate(smoothed)))
    return by_class


(x, y), (x_val, y_val) = items(CLASS_SIZES), items([500] * len(CLASS_SIZES))
for name, follows_loss in ("Equal shares", False), ("Shares by loss", True):
    losses = train(follows_loss)
    print(f"{name}: worst class's loss {losses.max():.3f}  mean {losses.mean():.3f}")
