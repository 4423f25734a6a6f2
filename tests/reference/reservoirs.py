"""The items that each reservoir holds after a whole stream, with no batches and no heaps."""

from evenfeed.core import keys


def uniform(count, capacity, seed, speed):
    """In the order of the slots."""
    key, held = keys.derive(seed, keys.Purpose.ADMISSION), list(range(min(count, capacity)))
    leads = keys.random_bits(keys.derive(key, 1), count).astype("<u8").tobytes()
    rests = keys.fractions(key, count)
    for item in range(capacity, count):
        place = (leads[item] + rests[item]) / 256 * max((item + 1) / speed, capacity)
        if place < capacity:
            held[int(place)] = item
    return held


def balanced(labels, capacity, seed):
    """Sorted."""
    priorities = keys.random_bits(keys.derive(seed, keys.Purpose.ADMISSION), len(labels)).tolist()

    def rank_and_priority(item):
        rivals = [p for p, label in zip(priorities, labels, strict=True) if label == labels[item]]
        return sorted(rivals).index(priorities[item]), priorities[item]

    return sorted(sorted(range(len(labels)), key=rank_and_priority)[:capacity])
