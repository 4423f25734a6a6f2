"""`evaluate` equals scikit-learn for classes and label maps, and hotcoco for oriented boxes."""

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import noise
from tests.evaluation.detections import evaluate, oriented

pytestmark = [pytest.mark.framework, pytest.mark.filterwarnings("ignore:y_pred contains")]


@pytest.fixture
def metrics():
    return pytest.importorskip("sklearn.metrics")


@pytest.mark.parametrize("seed", range(3))
def test_classes(metrics, seed):
    rng = np.random.default_rng(seed)
    y = rng.choice([0, 1, 2, 4, 5], 300, p=[0.6, 0.2, 0.1, 0.07, 0.03])
    logits = rng.normal(size=(300, 6)) + 1.5 * np.eye(6)[y]
    found = logits.argmax(axis=1)
    for scores in evaluate(logits, y), evaluate(found, y):
        recalls = metrics.recall_score(y, found, labels=scores.classes, average=None)
        np.testing.assert_allclose(scores.class_scores, recalls, atol=1e-12)
        assert scores.score == pytest.approx(metrics.balanced_accuracy_score(y, found), abs=1e-12)
        assert scores.accuracy == metrics.accuracy_score(y, found)


@pytest.mark.parametrize("seed", range(3))
def test_several_classes_an_item_with_ties(metrics, seed):
    rng = np.random.default_rng(seed)
    tags = rng.random((300, 5)) < [0.5, 0.3, 0.1, 0.05, 0.03]
    logits = (rng.normal(size=tags.shape) + tags).round(1)
    expected = metrics.average_precision_score(tags, logits, average=None)
    np.testing.assert_allclose(evaluate(logits, tags).class_scores, expected, atol=1e-12)


def test_label_maps(metrics):
    rng = np.random.default_rng(0)
    truth = [rng.choice(np.uint8([0, 0, 1, 2, 255]), (9 + n, 14)) for n in range(25)]
    found = [np.where(rng.random(m.shape) < 0.6, m % 4, rng.integers(0, 4, m.shape)) for m in truth]
    images = [noise(*each.shape) for each in truth]
    scores = evaluate(
        found, ef.Dataset.from_arrays(images, label_maps=truth, classes=list("abcde"))
    )
    true, called = (np.concatenate([each.ravel() for each in maps]) for maps in (truth, found))
    pair = true[true != 255], called[true != 255]
    ious = [*metrics.jaccard_score(*pair, average=None), np.nan]
    np.testing.assert_allclose(scores.class_scores, ious, atol=1e-12)
    assert scores.score == pytest.approx(metrics.jaccard_score(*pair, average="macro"), abs=1e-12)
    assert scores.accuracy == metrics.accuracy_score(*pair)


@pytest.mark.parametrize("seed", range(3))
def test_oriented_boxes(load, seed):
    hotcoco = pytest.importorskip("hotcoco")
    file, results = oriented(seed)
    scores, truth = evaluate(results, load(file)), hotcoco.COCO(file)
    reference = hotcoco.COCOeval(truth, truth.loadRes(results), "obb")
    reference.evaluate()
    reference.accumulate()
    precision = np.array(reference.eval["precision"])[..., 0, -1]
    assert 0.1 < scores.ap < 0.9
    np.testing.assert_allclose(scores.class_ap, precision.mean(axis=(0, 1)), atol=1e-9)
    np.testing.assert_allclose(scores.class_ap50, precision[0].mean(axis=0), atol=1e-9)


def test_results_whose_index_names_the_items_may_be_in_any_order(tmp_path):
    pd = pytest.importorskip("pandas")
    y = pd.Series([0] * 30 + [1] * 30, pd.Index([f"u{n}" for n in range(60)], name="id"))
    y.rename("label").to_csv(tmp_path / "y.csv")
    labels, called = ef.load_labels(tmp_path / "y.csv"), y.sample(frac=1, random_state=0)
    for results in called, pd.DataFrame(np.eye(2)[called], called.index):
        assert evaluate(results, labels).score == 1
