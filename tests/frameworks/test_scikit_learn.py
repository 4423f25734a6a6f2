import numpy as np
import pytest

import evenfeed as ef
from tests.evaluation.test_folds import TABLE

pytestmark = pytest.mark.framework

ITEMS, GROUPS = np.arange(400)[:, None], np.arange(400) // 4


def sum_of_items(estimator, items, y):
    """A score that tells which items were tested."""
    return items.sum()


@pytest.mark.parametrize("routing", [False, True])
@pytest.mark.parametrize("y", [TABLE, TABLE[:, 3] * 2 - 1], ids=["multi-label", "signs"])
def test_scikit_learn_scores_our_folds(y, routing):
    import sklearn
    from sklearn.model_selection import GridSearchCV, cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    folds, model = ef.KFold(4, seed=1), DecisionTreeClassifier()
    expected = [test.sum() for _, test in folds.split(ITEMS, y, GROUPS)]
    assert expected != [test.sum() for _, test in folds.split(ITEMS, y)]
    groups = {"params": {"groups": GROUPS}} if routing else {"groups": GROUPS}
    with sklearn.config_context(enable_metadata_routing=routing):
        scores = cross_val_score(model, ITEMS, y, cv=folds, scoring=sum_of_items, **groups)
        search = GridSearchCV(model, {"max_depth": [2]}, cv=folds, scoring=sum_of_items)
        results = sklearn.clone(search).fit(ITEMS, y, groups=GROUPS).cv_results_
    assert scores.tolist() == expected
    assert [results[f"split{n}_test_score"][0] for n in range(4)] == expected


def test_pandas_and_sparse_inputs_give_the_same_folds():
    import pandas as pd
    from scipy.sparse import csr_array

    def tested(*arguments):
        return [test.tolist() for _, test in ef.KFold().split(*arguments)]

    assert tested(csr_array(ITEMS), csr_array(TABLE)) == tested(ITEMS, TABLE)
    grades = ["low", "mid", "high", "low"] * 100
    ordered = pd.Series(pd.Categorical(grades, ["low", "mid", "high"], ordered=True))
    assert tested(pd.DataFrame(ITEMS), ordered, pd.Series(GROUPS)) == tested(ITEMS, grades, GROUPS)


def test_minus_one_is_a_class_in_every_kind_of_column():
    import pandas as pd
    import polars as pl
    import pyarrow as pa

    signs = np.repeat([-1, 1], [8, 32])
    expected = [test.tolist() for _, test in ef.KFold(4).split(signs, signs)]
    for y in pd.DataFrame(signs), pl.Series(signs), pl.DataFrame({"y": signs}), pa.array(signs):
        assert [test.tolist() for _, test in ef.KFold(4).split(signs, y)] == expected
