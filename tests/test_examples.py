import re

import pytest

from tests.builders import run_python


def figures(example, name):
    """The numbers that an example prints after `name`."""
    done = run_python(f"import runpy; runpy.run_path('examples/{example}.py', run_name='__main__')")
    assert done.returncode == 0, done.stderr
    return [float(figure) for figure in re.findall(rf"{name} (\S+)", done.stdout)]


def test_balanced_replay_beats_uniform_replay():
    uniform, balanced = figures("replay", "accuracy")
    assert balanced > uniform + 0.1


def test_the_heat_map_has_a_peak_for_each_object():
    peaks, objects = (figures("centernet", name) for name in (r"\):", "peaks for"))
    assert len(peaks) == 3
    assert peaks == pytest.approx(objects, abs=2)  # Two centres may share a cell.


@pytest.mark.framework
def test_the_pixel_embedding_learns():
    first, *_, last = figures("pixel_embedding", "train/loss")
    assert last < first - 0.3


def test_mining_hard_examples_lowers_the_loss():
    equal, mined = figures("hard_examples", "validation loss")
    assert mined < 0.8 * equal
