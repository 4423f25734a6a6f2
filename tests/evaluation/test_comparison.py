"""`compare` finds real differences, and rarely calls chance one."""

from xml.etree import ElementTree

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.evaluation.scoring.scorer import Scorer
from evenfeed.evaluation.scoring.tallies import folds_of
from tests import exports
from tests.builders import refused_as_argument
from tests.evaluation.detections import detections, evaluate, perfect, scenes

Y = np.repeat(range(9), [60, 50, 40, 20, 15, 10, 4, 3, 2])


def arm(rng, runs, skill=0.0, by_seed=0.0, by_item=0.0, y=Y):
    """Runs that vary as wholes by `by_seed`, and share a part `by_item` of their luck on items."""
    luck = by_item * rng.normal(size=len(y)) + (1 - by_item) * rng.normal(size=(runs, len(y)))
    is_right = luck + skill + rng.normal(0, by_seed, (runs, 1)) > 0
    return list(np.where(is_right, y, (y + rng.integers(1, 9, luck.shape)) % 9))


def is_called_real(comparison):
    rows = (row for own in comparison.rows.values() for row in own.values())
    return any(row.verdict in ("better", "worse") for row in rows)


@pytest.mark.parametrize(
    ("runs", "noise"),
    [
        ((3, 3), {}),
        ((3, 3), {"by_seed": 0.5}),
        ((3, 3), {"by_item": 1}),
        ((2, 4, 3), {"by_seed": 0.2, "by_item": 0.7}),
    ],
)
def test_at_most_one_comparison_in_ten_calls_chance_real(runs, noise):
    """Any verdict counts: on all classes or on a third, and for any arm."""
    rng, labels, alarms = np.random.default_rng(0), ef.Labels(Y), 0
    for _ in range(150):
        arms = {str(n): arm(rng, count, **noise) for n, count in enumerate(runs)}
        alarms += is_called_real(ef.compare(arms, labels, train=labels))
    assert alarms <= 15


def test_real_differences_are_found():
    rng, y = np.random.default_rng(0), Y.repeat(20)
    skills = {"base": 0, "up": np.where(y > 5, 1, 0), "down": -0.3}
    arms = {name: arm(rng, 3, skill, y=y) for name, skill in skills.items()}
    comparison = ef.compare(arms, y, train=y)
    up, down = comparison.rows["up"], comparison.rows["down"]
    assert [row.verdict for row in up.values()] == ["better"] * 2 + ["within noise"] * 2
    assert down["all"].verdict == "worse"
    own, base = ([ef.evaluate(run, y).score for run in arms[name]] for name in ("up", "base"))
    expected = np.mean(own), min(own), max(own), np.mean(own) - np.mean(base)
    assert up["all"][:4] == pytest.approx(expected)
    assert comparison.class_gains["up"].mean() == pytest.approx(up["all"].difference)
    single = ef.compare({name: runs[:1] for name, runs in arms.items()}, y)
    assert single.rows["up"]["all"].verdict == "needs seeds"
    assert "Add seeds to base, up, down" in repr(single)


def test_equal_arms_and_a_single_item_show_nothing():
    assert ef.compare({"a": [Y, Y], "b": [Y, Y]}, Y).rows["b"]["all"][3:] == (0, 0, "within noise")
    y = [0] * 9 + [1] * 5 + [2]
    comparison = ef.compare({"a": [[*y[:-1], 0]] * 3, "b": [y] * 3}, y, train=y)
    assert not is_called_real(comparison)


def test_a_fold_that_is_left_out_scores_as_the_rest_of_the_images(load):
    file = scenes({"a": 40, "b": 20})
    data, results = load(file), detections(file)
    tally = Scorer(data, None, None, None).tally(results, "results")
    for fold in 0, 7:
        rest = data.subset(folds_of(len(data)) != fold)
        scores = evaluate([each for each in results if each["image_id"] in rest.ids], rest)
        np.testing.assert_equal(tally.without(fold)["AP"], scores.class_ap)


def test_detections_with_odd_names_are_shown_and_drawn(load):
    file = scenes(dict.fromkeys(exports.ODD_NAMES, 20) | {"unused": 0})
    runs = [detections(file, seed=seed) for seed in range(2)]
    comparison = ef.compare({"<b>": runs, "[red]": [perfect(file)] * 2}, load(file))
    assert repr(comparison).splitlines()[2].split()[:4] == ["[red]", "all", "2", "1.000"]
    shown = ElementTree.fromstring(f"<div>{comparison._repr_html_()}</div>")
    assert (len(shown.findall(".//img")), shown.findall(".//b")) == (1, [])
    assert len(comparison.picture().getcolors(9999)) > 3


def test_unfit_arms():
    for message, arms in [
        ("a dict from a name", [[Y], [Y]]),
        ("two arms", {"a": [Y]}),
        (r"arms\['b'\] has no runs", {"a": [Y], "b": []}),
        (r"arms\['b'\] must be a list of runs", {"a": [Y], "b": "b.csv"}),
    ]:
        with refused_as_argument(message):
            ef.compare(arms, Y)
    with pytest.raises(ef.DataError, match=r"arms\['b'\]\[1\] has the shape"):
        ef.compare({"a": [Y], "b": [Y, Y[1:]]}, Y)
