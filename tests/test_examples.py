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


@pytest.mark.framework
def test_the_pixel_embedding_learns():
    first, *_, last = figures("pixel_embedding", "train/loss")
    assert last < first - 0.3
