"""Draw each item in proportion to its latest loss, so that training dwells on hard examples.

Run `python examples/hard_examples.py`. It needs only evenfeed, and generates its data.
"""

import numpy as np

import evenfeed as ef

ITEMS, FEATURES, BATCH_SIZE, EPOCHS = 4000, 20, 32, 6

rng = np.random.default_rng(0)
direction = rng.normal(size=FEATURES)


def items(count):
    """Most lie far from the boundary between the two classes, and teach little."""
    x = rng.normal(size=(count, FEATURES))
    y, is_easy = x @ direction > 0, rng.random(count) < 0.9
    x[is_easy] += np.outer(np.where(y[is_easy], 1, -1), direction)
    return x, y.astype(float)


def errors(x, y, weights):
    return 1 / (1 + np.exp(-x @ weights)) - y


def losses(x, y, weights):
    return -np.log1p(-abs(errors(x, y, weights)))


def train(mines):
    """A linear classifier's mean loss on new items."""
    weights = np.zeros(FEATURES)
    sampler = ef.BatchSampler(ef.Weighted(np.ones(ITEMS)), BATCH_SIZE)
    for _ in range(EPOCHS):
        for batch in sampler:
            weights -= 0.05 * x[batch].T @ errors(x[batch], y[batch], weights) / len(batch)
        if mines:
            # The floor keeps easy items in play. With several ranks, gather the losses first.
            sampler.set_weights(losses(x, y, weights) + 0.02)
    return losses(x_val, y_val, weights).mean()


(x, y), (x_val, y_val) = items(ITEMS), items(50_000)
for name, mines in ("Equal weights", False), ("Weights by loss", True):
    print(f"{name}: validation loss {train(mines):.4f}")
