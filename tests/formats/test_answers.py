"""What `discover` answers, before any reader runs."""

from collections import Counter

import pytest

import evenfeed as ef
from evenfeed.core import storage
from evenfeed.formats.discovery.answers import Absent, Ambiguous, Found
from evenfeed.formats.discovery.evidence import Evidence, Source, file_per_image
from evenfeed.formats.discovery.listing import Listing
from evenfeed.formats.discovery.search import discover
from evenfeed.formats.discovery.sniffing import Signature
from evenfeed.formats.load import load_quietly
from evenfeed.formats.registry import EVIDENCE
from tests import exports
from tests.builders import coco_file, shapes_dataset, write_coco
from tests.exports import voc_file, write


def answer_for(path, formats=EVIDENCE, **options):
    return discover(Listing(), str(path), formats, **options)


@pytest.fixture
def two_splits(tmp_path):
    for split in "train", "val":
        write_coco(tmp_path, coco_file(), f"annotations/instances_{split}.json", split)
    return tmp_path


def test_found_gives_the_format_and_the_source(two_splits):
    file = two_splits / "annotations" / "instances_val.json"
    expected = Found("coco", Source(str(file), "val"))
    assert answer_for(two_splits, split="validation") == answer_for(file) == expected


def test_a_glob_is_found_as_shards(tmp_path):
    write(tmp_path, {"a.tfrecord": b"", "b.tfrecord": b""})
    found = answer_for(tmp_path / "*.tfrecord")
    assert (found.format, len(found.source.shards)) == ("tfrecord", 2)


def test_several_splits_are_ambiguous(two_splits):
    answer = answer_for(two_splits)
    assert isinstance(answer, Ambiguous)
    assert [each.source.split for each in answer.candidates] == ["train", "val"]
    with pytest.raises(ef.DataError) as error:
        ef.load_dataset(two_splits)
    assert str(error.value) == answer.reason


def test_several_formats_are_ambiguous_until_one_is_named(two_splits):
    write(two_splits, {"val/a.xml": voc_file()})
    answer = answer_for(two_splits)
    assert isinstance(answer, Ambiguous)
    assert [each.format for each in answer.candidates] == ["coco", "coco", "voc"]
    assert "Choose one with format=" in answer.reason
    assert answer_for(two_splits, format="voc") == answer.candidates[2]


def test_a_missing_split_is_absent_and_names_the_others(two_splits):
    answer = answer_for(two_splits, split="test")
    assert isinstance(answer, Absent)
    assert answer.splits == ("train", "val")


@pytest.mark.parametrize(
    ("name", "reason"),
    [(".", "Unpack its archives"), ("data.zip", "is not in any of"), ("nowhere", "does not exist")],
)
def test_no_annotations_are_absent_with_the_reason(tmp_path, name, reason):
    answer = answer_for(write(tmp_path, {"data.zip": b"PK"}) / name)
    assert isinstance(answer, Absent)
    assert reason in answer.reason
    assert not answer.splits


def test_stating_evidence_is_enough_to_be_found(tmp_path):
    outlines = Evidence("outlines", (file_per_image(".json", Signature(rb'"outlines"')),))
    write(tmp_path, {"val/a.jpg": None, "val/a.json": '{"outlines": []}'})
    assert isinstance(answer_for(tmp_path), Absent)
    source = Source(str(tmp_path / "val"), "val", is_folder=True)
    assert answer_for(tmp_path, (*EVIDENCE, outlines)) == Found("outlines", source)


@pytest.mark.parametrize("export", [exports.as_yolo, exports.as_voc, exports.as_tfrecord])
def test_each_load_lists_a_folder_once(tmp_path, monkeypatch, export):
    export(shapes_dataset(3), tmp_path)
    listed, entries = Counter(), storage.entries
    monkeypatch.setattr(storage, "entries", lambda path: listed.update([path]) or entries(path))
    for loads in 1, 2:
        ef.load_dataset(tmp_path)
        assert set(listed.values()) == {loads}


@pytest.mark.filterwarnings("error")
def test_a_quiet_load_keeps_its_problems(tmp_path):
    data = load_quietly(str(exports.long_tail(tmp_path)))
    assert [problem.kind for problem in data.problems] == ["empty_box"]
