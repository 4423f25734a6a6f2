"""Learn a long-tailed stream one class after another, replaying from a small memory.

Run `python examples/replay.py`. It needs only evenfeed, and generates its data.
"""

import numpy as np

import evenfeed as ef

CLASS_SIZES = [5000, 40, 1500, 20, 3000, 100, 10, 600, 30, 2000]
FEATURES, CAPACITY, BATCH_SIZE, SEEDS = 20, 100, 10, 5


def accuracy_after_stream(memory, seed):
    """Of a linear classifier, on a test set with equally many items of each class."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(len(CLASS_SIZES), FEATURES))

    def items(y):
        return {"x": centres[y] + rng.normal(size=(len(y), FEATURES)), "y": y}

    weights = np.zeros((FEATURES, len(CLASS_SIZES)))

    def learn(batch):
        chances = np.exp(batch["x"] @ weights)
        chances /= chances.sum(axis=1, keepdims=True)
        chances[np.arange(len(chances)), batch["y"]] -= 1
        weights[:] -= 0.05 * (batch["x"].T @ chances / len(chances) + 0.1 * weights)

    for labels in np.repeat(np.arange(len(CLASS_SIZES)), CLASS_SIZES).reshape(-1, BATCH_SIZE):
        batch = items(labels)
        learn(batch)
        if isinstance(memory, ef.BalancedReservoir):
            memory.add(batch, labels)
        else:
            memory.add(batch)
        learn(memory.sample(BATCH_SIZE))

    test = items(np.repeat(np.arange(len(CLASS_SIZES)), 200))
    return np.mean((test["x"] @ weights).argmax(axis=1) == test["y"])


def main():
    for kind in ef.Reservoir, ef.BalancedReservoir:
        memories = [kind(CAPACITY, seed=seed) for seed in range(SEEDS)]
        accuracy = np.mean([accuracy_after_stream(each, n) for n, each in enumerate(memories)])
        held = np.bincount(memories[0].items()["y"], minlength=len(CLASS_SIZES))
        print(f"{kind.__name__:17}  accuracy {accuracy:.3f}  items by class {held.tolist()}")


if __name__ == "__main__":
    main()
