"""The source of each release, taken from git, to be run in this environment."""

import os
import subprocess
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[2]
VERSIONS = {"0.1.0": "58d172e", "0.2.0": "3f0d2ce"}
RELEASES = tuple(VERSIONS.values())


def source_of(commit):
    """The folder that holds its package. It is kept, and with it the compiled kernels."""
    target = ROOT / "build" / "releases" / commit
    if not target.is_dir():
        target.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=target.parent) as scratch:
            archive = Path(scratch, "source.zip")
            subprocess.run(["git", "archive", "-o", archive, commit, "src"], cwd=ROOT, check=True)
            with zipfile.ZipFile(archive) as files:
                files.extractall(scratch)
            os.replace(Path(scratch, "src"), target)
    return target


def environment_for(source):
    """The variables under which Python imports evenfeed from that folder."""
    return os.environ | {"PYTHONPATH": os.pathsep.join([str(source), str(ROOT)])}
