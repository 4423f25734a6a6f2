"""Records a release: `python -m tests.releases.record 0.2.0`. Never record one a second time."""

import subprocess
import sys
from pathlib import Path

from tests.releases.checkouts import VERSIONS, environment_for, source_of

if __name__ == "__main__":
    folder = Path(__file__).with_name("stored") / sys.argv[1]
    folder.mkdir(parents=True)
    command = [sys.executable, "-m", "tests.releases.program", folder]
    subprocess.run(command, env=environment_for(source_of(VERSIONS[sys.argv[1]])), check=True)
