"""Jobs that are killed in the middle of an epoch, and resumed on another number of processes."""

import json
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.builders import run_python
from tests.frameworks.conftest import LOCAL, free_port, torchrun
from tests.frameworks.jobs import elastic

pytestmark = pytest.mark.framework

KILLED_AT = 4


def recorded(folder):
    return [row for file in sorted(folder.glob("step *")) for row in json.loads(file.read_text())]


def kill_and_resume(tmp_path, launch):
    """Yields (processes, folder) for each resumed job, once its batches are found right."""
    loader, killed = elastic.training_loader(1), tmp_path / "killed"
    whole = [row for _ in range(elastic.EPOCHS) for b in loader for row in elastic.digests(b)]
    killed.mkdir()
    assert all(done.returncode for done in launch(2, killed, KILLED_AT))
    assert json.loads((killed / "checkpoint.json").read_text())["step"] == KILLED_AT - 1
    for unsaved in killed.glob(f"step {KILLED_AT:03} *"):
        unsaved.unlink()
    for processes in 1, 4:
        folder = shutil.copytree(killed, tmp_path / str(processes))
        for done in launch(processes, folder, None):
            assert done.returncode == 0, done.stderr
        assert recorded(folder) == whole
        assert not (folder / f"step {KILLED_AT - 1:03} rank 2").exists()  # nothing was redone
        yield processes, folder


def test_torchrun(tmp_path):
    pytest.importorskip("torch")

    def launch(processes, folder, killed_at):
        return [torchrun(processes, "elastic", folder, job="with_torch", killed_at=killed_at)]

    for _, folder in kill_and_resume(tmp_path, launch):
        assert json.loads((folder / "0.json").read_text()) == [1] * len(elastic.DATA)


def test_jax(tmp_path):
    pytest.importorskip("jax")

    def launch(processes, folder, killed_at):
        options = json.dumps({"job": "with_jax", "killed_at": killed_at, "port": free_port()})
        program = f"""
            import runpy, sys
            sys.argv[1:] = {[str(folder), options]}
            runpy.run_module("tests.frameworks.jobs.elastic", run_name="__main__")
        """
        places = [{"JAX_RANK": str(rank), "JAX_SIZE": str(processes)} for rank in range(processes)]
        with ThreadPoolExecutor(processes) as pool:
            return list(pool.map(lambda p: run_python(program, env=os.environ | LOCAL | p), places))

    for _, folder in kill_and_resume(tmp_path, launch):
        found = [id_ for file in folder.glob("found by *") for id_ in json.loads(file.read_text())]
        assert sorted(found) == [item.id for item in elastic.DATA for _ in item.labels]
