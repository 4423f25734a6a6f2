import itertools
from collections import Counter

import numpy as np
from scipy import stats

from evenfeed.core import keys


def test_the_bits_are_splitmix64():
    published = [0xE220A8397B1DCDAF, 0x6E789E6AA1B965F4, 0x06C45D188009454F]
    assert keys.random_bits(0, 3).tolist() == published
    assert [keys.uniform(0, n) for n in range(3)] == [(bits >> 40) / 2**24 for bits in published]


def test_seed_and_epoch_do_not_trade_places():
    derived = {keys.derive(*parts) for parts in itertools.product(range(30), repeat=3)}
    assert len(derived) == 30**3


def test_every_order_is_equally_likely():
    orders = Counter(tuple(keys.permutation(keys.derive(0, n), 4)) for n in range(12_000))
    assert len(orders) == 24
    assert stats.chisquare(list(orders.values())).pvalue > 0.001


def test_draws_are_uniform_and_unrelated():
    draws = np.array([[keys.uniform(keys.derive(1, n), c) for c in range(4)] for n in range(5000)])
    assert stats.kstest(draws.ravel(), "uniform").pvalue > 0.001
    assert np.abs(np.corrcoef(draws.T) - np.eye(4)).max() < 0.05
