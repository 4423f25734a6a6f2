"""The working tree gives the same results as each release, bit for bit.

One program runs on both, in this environment. `make test-releases` runs the long form, which has
more settings and adds the real data.
"""

import json
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from itertools import zip_longest
from pathlib import Path

import pytest

from tests.conftest import SHARED
from tests.releases.checkouts import RELEASES, ROOT, environment_for, has_commit, source_of
from tests.releases.inputs import write_inputs

IS_LONG = bool(os.getenv("EVENFEED_LONG"))
HAS_REAL_DATA = IS_LONG and SHARED.is_dir()
ROUNDS = 330 if IS_LONG else 44

# By release, the results that were wrong there and have been corrected on purpose. Each is a
# pattern for "case: line" and the reason, which also belongs in the upgrade notes.
CORRECTIONS = {
    "58d172e": {
        "'augment': '(paste|all)'.*'dataset': 'broken_": (
            "An unreadable image that copy-paste borrowed from was blamed on the row's own."
        ),
        r"^Detr.*/labels(/\d+)?/boxes": "The boxes were fractions of the padded size.",
        "Warning: Augmentation has given a row more than": "Objects were cut off without a word.",
        "^saving.*Warning: Some items share an id": "It did not say that to_coco will not match.",
    }
}
# Those that only the real data shows.
REAL_CORRECTIONS = {
    "58d172e": {
        "^loading .*/coco_labels[/ ]": "Annotations without any boxes were all dropped.",
        "^loading .*/pose/.*the row has keypoints; left that out": "Keypoints were not read.",
        "^loading .*/(camvid|voc_labelme|tiff|stardist_nuclei|stardist_nuclei/tests) None": (
            "Folders of label maps passed for class folders."
        ),
    }
}


def run(source, inputs):
    shared = SHARED if HAS_REAL_DATA else ""
    command = [sys.executable, "-m", "tests.releases.program", inputs, shared, str(ROUNDS)]
    done = subprocess.run(command, env=environment_for(source), capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    printed = json.loads(done.stdout)
    assert Path(printed["package"]).is_relative_to(source)
    return printed["results"]


def differences(released, ours, corrections):
    """The first uncorrected difference of each case, and each correction that explains none."""
    found, unused = [], set(corrections)
    for case in released | ours:
        faults = []
        for before, now in zip_longest(released.get(case, ()), ours.get(case, ())):
            if before != now:
                fitting = {p for p in corrections if re.search(p, f"{case}: {before or now}")}
                unused -= fitting
                faults += [] if fitting else [f"{case}\n  was {before}\n  now {now}"]
        found += faults[:1]
    return found + [f"The correction {pattern!r} changes nothing." for pattern in sorted(unused)]


@pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")
@pytest.mark.parametrize("commit", RELEASES)
def test_results_equal_those_of_the_release(commit, tmp_path):
    if not has_commit(commit):
        pytest.skip(f"needs a clone that has the commit {commit}")
    write_inputs(tmp_path)
    with ThreadPoolExecutor() as pool:
        released, ours = pool.map(run, [source_of(commit), ROOT / "src"], [tmp_path] * 2)
    with_batches = [lines for lines in released.values() if "/batches: list" in lines]
    assert len(with_batches) > 5 * ROUNDS  # so that the cases are not merely equal in failing
    for case, lines in [*released.items()]:
        # The real data is in many formats. One that a release refused may have gained a reader.
        if case.startswith(f"loading {SHARED}/") and lines[0].startswith("DataError"):
            del released[case], ours[case]
    corrections = CORRECTIONS[commit] | (REAL_CORRECTIONS[commit] if HAS_REAL_DATA else {})
    found = differences(released, ours, corrections)
    assert not found, f"{len(found)} of {len(released)} cases differ:\n" + "\n".join(found[:20])


def test_only_a_listed_difference_is_allowed():
    released = {"Detr": ["/boxes: 1", "/image: 2"], "RetinaNet": ["/boxes: 3"]}
    ours = released | {"Detr": ["/boxes: 4", "/image: 2"]}
    assert differences(released, ours, {"Detr.*/boxes": "A reason"}) == []
    assert differences(released, ours, {"RetinaNet": "A reason"}) == [
        "Detr\n  was /boxes: 1\n  now /boxes: 4",
        "The correction 'RetinaNet' changes nothing.",
    ]
