"""The unpacked copies of Parquet files never change what is read."""

import traceback

import numpy as np
import pytest

import evenfeed as ef
from tests.formats.test_hugging_face import assert_rows, shards  # noqa: F401  (a fixture)
from tests.formats.test_web import server  # noqa: F401  (a fixture)

pytestmark = pytest.mark.framework


@pytest.fixture
def root(shards):  # noqa: F811
    return shards()


def replacing(data):
    return ef.Loader(data, ef.recipes.Detection(16, mode="eval"), 12, on_error="replace", workers=0)


def test_nothing_is_replaced_because_the_cache_cannot_be_written(root, tmp_path):
    data = ef.load_dataset(root, box_format="xywh")
    (tmp_path / "cache").touch()
    loader = replacing(data)
    with pytest.raises(ef.DataError, match="Cannot unpack.*Set EVENFEED_CACHE"):
        next(iter(loader))
    (tmp_path / "cache").unlink()
    assert next(iter(loader))["index"].tolist() == list(range(12))


@pytest.mark.parametrize("place", [0, 200, -24, -16, -9, -8])
def test_a_copy_with_a_changed_byte_is_made_again(root, tmp_path, place):
    data = ef.load_dataset(root)
    assert_rows(data, range(12))
    copies = {copy: copy.read_bytes() for copy in (tmp_path / "cache/parquet").iterdir()}
    for reader in lambda: data, lambda: ef.load_dataset(root):
        for copy, content in copies.items():
            damaged = np.frombuffer(content, np.uint8).copy()
            damaged[place] ^= 0x55
            copy.write_bytes(damaged)
        assert_rows(reader(), range(12))
    assert {copy: copy.read_bytes() for copy in copies} == copies


def test_a_copy_of_zeros_is_made_again(root, tmp_path):
    assert_rows(ef.load_dataset(root), range(12))
    for copy in (tmp_path / "cache/parquet").iterdir():
        copy.write_bytes(bytes(copy.stat().st_size))
    assert_rows(ef.load_dataset(root), range(12))


def test_new_signatures_share_one_copy_and_are_never_shown(root, server, tmp_path):  # noqa: F811
    file = "/set/data/train-00000-of-00002.parquet"
    (tmp_path / "a.parquet").write_bytes((tmp_path / file[1:]).read_bytes())
    turns = iter(range(10**6))
    server.fault = lambda path: f"{file}?sig=SECRET{next(turns)}" if "/a." in path else None
    for load in range(3):
        assert_rows(ef.load_dataset(f"{server.url}/a.parquet?sig=SECRET{load}"), range(7))
        assert len(list((tmp_path / "cache/parquet").iterdir())) == 3
    for path in (tmp_path / "cache").rglob("*"):
        assert "SECRET" not in path.name
        assert path.is_dir() or b"SECRET" not in path.read_bytes()

    data = ef.load_dataset(f"{server.url}/a.parquet?sig=SECRET", box_format="xywh")
    server.fault = lambda _: 403
    with pytest.raises(ef.DataError, match="answered 403") as caught:
        next(iter(replacing(data)))
    assert "SECRET" not in "".join(traceback.format_exception(caught.value))
