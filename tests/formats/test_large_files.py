"""Large files take other paths through the readers, which must give just what the usual ones do."""

import json
import tracemalloc
import warnings

import pytest

import evenfeed as ef
from evenfeed.formats.coco import parsing
from evenfeed.labels.files import paths
from evenfeed.labels.files.csv_files import CsvTable
from tests.builders import annotation, coco_file
from tests.exports import write


def outcome(load):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = load()
        except ef.DataError as error:
            result = str(error)
    return result, [str(each.message) for each in caught]


def in_pieces(patch, records):
    patch.setattr(parsing, "_has_many_small_records", lambda _: True)
    patch.setattr(parsing, "_PIECE_RECORDS", records)


@pytest.mark.parametrize(
    "last",
    [
        {},
        {"id": "last", "image_id": 99},
        {"id": 2**70, "iscrowd": None, "area": None},
        {"id": 1, "bbox": None, "segmentation": [[1, 1, 9, 1, 5, 9]]},
        {"ignore": 1, "attributes": {"rotation": 30}, "keypoints": [1, 2, 2]},
        {"bbox": [1, 2, float("nan"), 4]},
        {"bbox": [1, 2, "three", 4]},
    ],
)
def test_coco_in_pieces_equals_coco_whole(tmp_path, monkeypatch, last):
    file = coco_file()
    first = file["annotations"][0]
    file["annotations"].append(
        annotation(77, first["image_id"], first["category_id"], [1, 2, 3, 4]) | last
    )
    write(tmp_path, {"a.json": json.dumps(file)})

    def load():
        data = ef.load_dataset(tmp_path)
        data.save(tmp_path / "saved/.a.json")
        return data.fingerprint, data.problems, (tmp_path / "saved/.a.json").read_text()

    whole = outcome(load)
    in_pieces(monkeypatch, 2)
    assert outcome(load) == whole


def test_coco_in_pieces_takes_at_most_three_times_what_stays(tmp_path, monkeypatch):
    images = [{"id": n, "file_name": f"{n}.jpg", "height": 9, "width": 9} for n in range(2000)]
    boxes = [annotation(n, n // 10, 1, [1.5, 2.5, 3.5, 4.5]) for n in range(20_000)]
    text = json.dumps(
        {"images": images, "annotations": boxes, "categories": [{"id": 1, "name": "a"}]}
    )
    ef.load_dataset(write(tmp_path, {"a.json": text}))
    in_pieces(monkeypatch, 500)
    tracemalloc.start()
    try:
        data = ef.load_dataset(tmp_path)
        stays, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert len(data.objects) == 20_000
    assert peak - len(text) < 3 * stays


def test_a_wide_table_of_boxes_keeps_only_the_columns_that_mean_something(tmp_path, monkeypatch):
    monkeypatch.setattr(paths, "_PIECE_CHARACTERS", 200)
    rows = "".join(f"x,{n}.jpg,0.25,cat,{n % 2},1,2,9,{n + 3}\n" for n in range(50))
    file = write(tmp_path, {"a.csv": f"n,photo,XClick,label,kind,xmin,ymin,xmax,ymax\n{rows}"})
    table = CsvTable("a.csv", paths.read_pieces(str(file / "a.csv")))
    assert [table.column(at).null_count for at in range(5)] == [0, 0, 50, 0, 50]
    data = ef.load_dataset(file, column="kind")
    assert data.objects.labels.tolist() == [0, 1] * 25
    assert data.objects.boxes[:, 3].tolist() == list(range(3, 53))


def test_only_a_file_of_many_small_records_is_read_in_pieces():
    record = json.dumps(annotation(1, 1, 1, [1, 2, 3, 4])).encode()
    assert parsing._has_many_small_records(record * 300_000)
    assert not parsing._has_many_small_records(record * 200_000)
