import numpy as np
import pytest

from tests.builders import quiet_split
from tests.conftest import SHARED
from tests.evaluation.test_split import REAL, real_labels

pytestmark = pytest.mark.framework


@pytest.mark.parametrize("fraction", [0.1, 0.2])
def test_no_more_classes_are_left_out_than_by_iterative_stratification(fraction):
    from iterstrat.ml_stratifiers import MultilabelStratifiedShuffleSplit

    # The real sets are added where they are present, because no test here may be skipped.
    tables = [np.random.RandomState(0).rand(1000, 60) < 0.5 / np.arange(1, 61) ** 1.4]
    tables += [real_labels(SHARED, name).counts.toarray() > 0 for name in REAL if SHARED.is_dir()]
    for table in tables:
        peer = MultilabelStratifiedShuffleSplit(3, test_size=fraction, random_state=0)
        most = max(table[val].any(axis=0).sum() for _, val in peer.split(table, table))
        for seed in range(10):
            val = quiet_split(table, {"train": 1 - fraction, "val": fraction}, seed=seed)["val"]
            assert table[val].any(axis=0).sum() >= most
