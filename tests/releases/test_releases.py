"""What users stored with each release still opens, and the programs of its manual still run."""

import json
from pathlib import Path

import pytest

import evenfeed as ef
from tests.builders import refused_as_argument
from tests.releases import program
from tests.releases.checkouts import VERSIONS

STORED = Path(__file__).with_name("stored")

pytestmark = pytest.mark.parametrize("version", VERSIONS)


def differences(released, ours, path=""):
    """A dict may gain keys, and a number may differ by its rounding."""
    if isinstance(released, dict) and isinstance(ours, dict):
        for key, branch in released.items():
            yield from differences(branch, ours.get(key, "missing"), f"{path}/{key}")
    elif isinstance(released, list) and isinstance(ours, list) and len(released) == len(ours):
        for number, pair in enumerate(zip(released, ours, strict=True)):
            yield from differences(*pair, f"{path}/{number}")
    elif ours != (pytest.approx(released, abs=2e-4) if isinstance(released, float) else released):
        yield f"{path}: was {released}, is {ours}"


@pytest.mark.parametrize("run", [program.reopened, program.manual])
def test_today_gives_what_the_release_gave(version, run):
    released = json.loads((STORED / version / f"{run.__name__}.json").read_text())
    ours = program.results(STORED / version, run)
    assert ours.keys() == released.keys()
    assert list(differences(released, ours)) == []


def state_of(version, name):
    return json.loads((STORED / version / "states.json").read_text())[name]


def test_a_state_is_written_again_as_version_3(version):
    for name, make in program.streams(STORED / version).items():
        (first := make()).load_state_dict(state_of(version, name))
        state = json.loads(json.dumps(first.state_dict()))
        (second := make()).load_state_dict(state)
        assert (state["version"], second.state_dict()) == (3, state)
        assert state["step"] == state_of(version, name)["step"]


@pytest.mark.parametrize("count", [11, 3])
def test_with_rescale_a_state_loads_on_corrected_data(version, count):
    data, state = program.dataset(count), state_of(version, "loader")
    loader = ef.Loader(data, ef.recipes.Detection(32), 2, strategy=ef.RepeatFactor(data), seed=3)
    both = f"dataset is '{state['dataset']}' in the state and '{data.fingerprint}' here"
    with refused_as_argument(f"{both}.*An earlier release.*rescale=True"):
        loader.load_state_dict(state)
    with pytest.warns(ef.EvenfeedWarning, match=both):
        loader.load_state_dict(state, rescale=True)
    # Three items make an epoch that is over by that step.
    assert (loader.epoch, loader.state_dict()["step"]) == ((1, 2) if count == 11 else (2, 0))
    with refused_as_argument("another stream"):
        loader.load_state_dict(state | {"version": 3, "shares": []}, rescale=True)


def test_rescale_allows_corrected_labels_but_no_other_settings(version):
    state, labels = state_of(version, "balanced"), [*program.Y, 2]
    sampler = ef.BatchSampler(same := ef.Balanced(labels, strength=0.5), 4)
    with pytest.warns(ef.EvenfeedWarning, match="strategy is .* in the state and .* here"):
        sampler.load_state_dict(state, rescale=True)
    assert len(list(sampler)) == len(sampler) - state["step"]
    for strategy, seed in (ef.Balanced(labels), 0), (ef.Shuffle(25), 0), (same, 1):
        with refused_as_argument("another stream"):
            ef.BatchSampler(strategy, 4, seed=seed).load_state_dict(state, rescale=True)
