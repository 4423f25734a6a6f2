import pickle
import threading

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.core import storage
from tests import exports
from tests.builders import leaves, loader_threads, run_python, shapes_dataset
from tests.s3_server import S3Server

SHAPES = shapes_dataset(8)


def as_coco(data, root):
    data.save(root / "instances.json")


def as_folders(data, root):
    exports.write(root, {f"train/{item % 2} é/{item}.jpg": None for item in range(len(data))})


@pytest.fixture(scope="module")
def server():
    with pytest.MonkeyPatch.context() as patch, S3Server(patch.setenv) as server:
        yield server


@pytest.fixture
def remote(server, tmp_path):
    """The shapes, as COCO on S3."""
    as_coco(SHAPES, tmp_path)
    yield ef.load_dataset(server.upload(tmp_path))
    server.before = None


@pytest.mark.parametrize(
    "export", [as_coco, exports.as_yolo, exports.as_voc, exports.as_tfrecord, as_folders]
)
def test_every_format_gives_the_batches_that_it_gives_locally(server, tmp_path, export):
    export(SHAPES, tmp_path)
    url = server.upload(tmp_path)
    there, here = pickle.loads(pickle.dumps(ef.load_dataset(url))), ef.load_dataset(tmp_path)
    assert there.fingerprint == here.fingerprint
    assert np.array_equal(there.sizes, here.sizes)
    assert all(path is None or path.startswith(f"{url}/") for path in there.paths)
    recipe = ef.recipes.Detr(32, 48, masks=here[0].has_mask.any())
    for ours, theirs in zip(ef.Loader(there, recipe, 3), ef.Loader(here, recipe, 3), strict=True):
        ours, theirs = leaves(ours), leaves(theirs)
        assert all(np.array_equal(ours[name], theirs[name]) for name in theirs)
    assert not loader_threads()


def test_globs_label_files_and_new_uploads(server, tmp_path):
    exports.as_tfrecord(SHAPES, tmp_path)
    url = server.upload(exports.write(tmp_path, {"y.csv": "id,label\na,cat\n"}))
    assert len(ef.load_dataset(f"{url}/*.tfrecord")) == 8
    assert ef.load_labels(f"{url}/y.csv").classes == ("cat",)
    (tmp_path / "more.tfrecord").write_bytes((tmp_path / "all.tfrecord").read_bytes())
    assert len(ef.load_dataset(f"{server.upload(tmp_path)}/*.tfrecord")) == 16


def test_reads_overlap_even_with_one_worker(server, remote):
    together = threading.Barrier(8, timeout=30)
    server.before = lambda: together.wait() and None
    ef.Loader(remote, ef.recipes.Detection(32), 8, workers=1).batch(0, 0)
    assert not together.broken


def test_there_is_a_connection_for_each_read_in_flight(remote):
    system, _ = storage._remote(remote.paths[0])
    assert system.s3.meta.config.max_pool_connections == storage.REMOTE_READERS


def test_a_passing_error_is_retried(server, remote):
    answers = ["500 Internal Server Error", "503 Slow Down"]
    server.before = lambda: answers.pop() if answers else None
    assert np.array_equal(remote[0].image, SHAPES[0].image)
    assert not answers


def test_a_lasting_error_names_the_url(server, remote):
    with pytest.raises(ef.DataError, match="s3://data/nothing does not exist"):
        ef.load_dataset("s3://data/nothing")
    server.before = lambda: "403 Forbidden"
    with pytest.raises(ef.DataError, match=f"Cannot read {remote.paths[0]}: .* credentials"):
        next(iter(ef.Loader(remote, ef.recipes.Detection(32, mode="eval"), 2)))
    with pytest.raises(ef.DataError, match="Cannot read s3://data/other: .* credentials"):
        ef.load_dataset("s3://data/other")


def test_a_saved_copy_reads_remote_images_only_when_told_to(remote, tmp_path):
    remote.save(tmp_path / "copy" / "a.json")
    with pytest.raises(ef.DataError, match="images="):
        _ = ef.load_dataset(tmp_path / "copy")[0].image
    assert ef.load_dataset(tmp_path / "copy", images="s3://data").paths == remote.paths


def test_a_missing_extra_says_what_to_install():
    code = "import sys, evenfeed; sys.modules['s3fs'] = None; evenfeed.load_dataset('s3://data/a')"
    assert 'pip install "evenfeed[s3]"' in run_python(code).stderr.splitlines()[-1]
