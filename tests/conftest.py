import gc
import json
import logging
import os
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

import evenfeed as ef
from evenfeed.cli.main import main
from evenfeed.display import progress
from tests import builders

SHARED = Path(os.getenv("EVENFEED_TEST_DATA") or Path(__file__).parents[2] / "shared" / "data")
OFFLINE = {
    "YOLO_OFFLINE": "true",
    "YOLO_AUTOINSTALL": "false",
    "HF_HUB_OFFLINE": "1",
    "NO_ALBUMENTATIONS_UPDATE": "1",
    "NO_GCE_CHECK": "true",
    "AWS_EC2_METADATA_DISABLED": "true",
    # Ray reads these when it is imported, which another test may do before `local_ray` can.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
# Left alone, idle threads of OpenMP and OpenBLAS spin on the cores that other tests need.
SLEEP_WHEN_IDLE = {"OMP_WAIT_POLICY": "PASSIVE", "OPENBLAS_THREAD_TIMEOUT": "4"}

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--fail-on-skip", action="store_true", help="count a skipped test as failed")


def pytest_configure():
    os.environ.update(SLEEP_WHEN_IDLE | os.environ)


def pytest_collection_finish():
    """Spare each `gc.collect()` in a test from walking through all the imported modules."""
    gc.collect()
    gc.freeze()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    lacks_data = "shared" in item.fixturenames and not SHARED.is_dir()
    if report.skipped and item.config.getoption("--fail-on-skip") and not lacks_data:
        report.outcome, report.longrepr = "failed", f"Must not be skipped: {report.longrepr[-1]}"
    return report


@pytest.fixture(scope="session", autouse=True)
def isolated_environment(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("EVENFEED_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("YOLO_CONFIG_DIR", str(tmp_path_factory.mktemp("yolo")))
        for name, value in OFFLINE.items():
            patch.setenv(name, value)
        for name in list(os.environ):
            if name.endswith(("RANK", "WORLD_SIZE", "LOCAL_SIZE", "NTASKS_PER_NODE")):
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("needs the real data in $EVENFEED_TEST_DATA or ../shared/data")
    return SHARED


@pytest.fixture(scope="session")
def small():
    """21 noisy images of different sizes, with a long tail of 4 classes."""
    data = builders.random_dataset(21, seed=3)
    assert len(ef.RepeatFactor(data).plan(1)) == 25  # so that epochs end in a short batch
    return data


@pytest.fixture
def load(tmp_path):
    """Write a COCO file, with its images, and load it."""
    return lambda file, **options: ef.load_dataset(builders.write_coco(tmp_path, file), **options)


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run `evenfeed` in the test's folder. Gives its status and its two outputs."""

    def run(*arguments, columns=80):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setenv("COLUMNS", str(columns))
        monkeypatch.setattr(sys, "argv", ["evenfeed", *map(str, arguments)])
        monkeypatch.setattr(logging.getLogger("evenfeed"), "disabled", False)  # to restore it
        progress._console.cache_clear()  # Each command would be a new process.
        capsys.readouterr()
        with pytest.raises(SystemExit) as ending:
            main()
        return ending.value.code, *capsys.readouterr()

    return run


@pytest.fixture
def result(command):
    """The JSON of a command that must succeed. Nothing else may be on standard output."""

    def run(*arguments):
        status, out, error = command(*arguments, "--json")
        assert status == 0, error
        return json.loads(out, parse_constant=pytest.fail)

    return run
