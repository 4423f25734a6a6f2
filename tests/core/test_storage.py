import errno
import ntpath
import os
from types import SimpleNamespace

import pytest

import evenfeed as ef
from evenfeed.core import storage
from evenfeed.formats.discovery.listing import Folder, Listing
from evenfeed.formats.discovery.siblings import other_splits, parallel_folders
from tests.builders import encoded, noise

ROOTS = ["C:/", "//server/share/"]


@pytest.fixture
def windows(monkeypatch):
    monkeypatch.setattr(storage, "os", SimpleNamespace(path=ntpath, sep="\\"))


@pytest.mark.parametrize("root", ROOTS)
def test_windows_paths_end_at_their_drive(windows, root):
    assert storage.parent(f"{root}data/images") == f"{root}data"
    assert storage.parent(f"{root}data") == storage.parent(root) == root
    assert storage.join(f"{root}data", "..\\..\\..\\a.jpg") == f"{root}a.jpg"
    assert storage.join(f"{root}data", "D:/other/a.jpg") == "D:/other/a.jpg"
    assert storage.inside(f"{root}data", f"{root}data/x/a.jpg") == "x/a.jpg"
    assert storage.inside(f"{root}data", "D:/other/a.jpg") == "other/a.jpg"


@pytest.mark.parametrize("root", ROOTS)
def test_related_folders_are_found_on_windows(windows, monkeypatch, root):
    tree = {root: ["data"], f"{root}data": ["images", "labels"], f"{root}data/images": ["train"]}
    tree[f"{root}data/labels"] = ["train", "val"]
    monkeypatch.setattr(Listing, "folder", lambda _, path: Folder(path, [], tree.get(path, [])))
    found = parallel_folders(Listing(), f"{root}data/images/train", ["images"], ["labels"])
    assert list(found) == [f"{root}data/labels/train"]
    assert other_splits(Listing(), f"{root}data/labels/train") == [f"{root}data/labels/val"]


@pytest.mark.parametrize(
    "files",
    [
        ["C:/a/1.jpg", "C:/b/2.jpg"],
        ["C:/ab/1.jpg", "C:/ac/2.jpg", "C:/3.jpg"],
        ["C:/a/1.jpg", "D:/a/2.jpg"],
        ["//one/share/a/1.jpg", "//one/share/b/1.jpg"],
        ["//one/share/1.jpg", "//two/share/1.jpg"],
        ["s3://bucket/a/1.jpg", "s3://bucket/2.jpg"],
    ],
)
def test_files_are_named_from_their_common_folder(windows, files):
    top, names = storage.common_folder(files)
    assert [storage.join(top, name) for name in names] == files


def test_a_query_stays_at_the_end():
    url = "https://host/set/train.json?sig=a/../b.c"
    assert (storage.name_of(url), storage.suffix_of(url)) == ("train.json", ".json")
    assert storage.join(storage.parent(url), "a#1.jpg") == "https://host/set/a%231.jpg?sig=a/../b.c"
    assert storage.join("https://host?sig=1", "a.jpg?sig=2") == "https://host/a.jpg?sig=2"
    assert storage.suffix_of("/what?.jpg") == ".jpg"


@pytest.mark.parametrize("number", [errno.EIO, errno.ESTALE, errno.EMFILE])
def test_nothing_stands_in_for_a_file_that_the_system_failed_to_read(tmp_path, monkeypatch, number):
    (tmp_path / "a.jpg").write_bytes(encoded(noise(9, 9)))
    data = ef.Dataset.from_arrays([tmp_path / "a.jpg", noise(9, 9)], labels=[0, 0])
    loader = ef.Loader(data, ef.recipes.Detection(32), 2, on_error="replace")

    def fail(*_):
        raise OSError(number, os.strerror(number))

    monkeypatch.setattr(storage, "os", SimpleNamespace(**vars(os) | {"open": fail}))
    with pytest.raises(ef.DataError, match=f"a.jpg: {os.strerror(number)}"):
        next(iter(loader))


def test_control_characters_are_spelled_out(tmp_path):
    name, spelled = "a\x1b[2J\n\u202e.jpg", r"a\x1b[2J\n\u202e.jpg"
    data = ef.Dataset.from_arrays([tmp_path / name, noise(9, 9)], labels=[0, 0])
    with pytest.raises(ef.DataError) as error:
        _ = data[0].image
    with pytest.warns(ef.EvenfeedWarning) as warnings:
        list(ef.Loader(data, ef.recipes.Detection(32), 2, on_error="replace"))
    with pytest.raises(ef.DataError) as own:
        ef.Loader(data.subset([0]), lambda *_: 1 / 0, 1).batch(0, 0)
    for message in str(error.value), str(warnings[0].message), own.value.__notes__[0]:
        assert spelled in message
        assert message.isprintable()
