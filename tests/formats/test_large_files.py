"""Large files take other paths through the readers, which must give just what the usual ones do."""

import json
import pickle
import random
import tracemalloc
import warnings

import pytest

import evenfeed as ef
from evenfeed.formats.coco import parsing
from evenfeed.labels.files import grids
from tests.builders import annotation, coco_file
from tests.exports import write
from tests.formats.test_hostile_files import mutated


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


def test_only_a_file_of_many_small_records_is_read_in_pieces():
    record = json.dumps(annotation(1, 1, 1, [1, 2, 3, 4])).encode()
    assert parsing._has_many_small_records(record * 300_000)
    assert not parsing._has_many_small_records(record * 200_000)


NAMES = ["cat", " dog", "sea bass", "猫", ""]
TABLES = {
    "names": "file,label\n" + "".join(f"{n}.jpg,{NAMES[n % 5]}\n" for n in range(260)),
    "titled": "Survey;\n\nlabel;id\n"
    + "".join(f"{n % 3} {n % 4};{n}\n" for n in range(260))
    + ";\n",
    "quoted": '"id","label"\n' + "".join(f'"{n}","a, {n % 3}"\n' for n in range(260)),
    "narrow": "label\n" + "".join(f"{NAMES[n % 5]}\n" for n in range(260)),
    "joined": ("x\tlabel\n" + "".join(f"{n}\t{n % 3}\n" for n in range(130)) + "\n\t\n") * 2,
    "multi-hot": "file, a, b\n" + "".join(f"{n}.jpg, {n % 2}, {n % 3 > 0}\n" for n in range(260)),
    "boxes": "file,xmin,class\n" + "".join(f"{n % 50}.jpg,1,{n % 3}\n" for n in range(260)),
}


@pytest.mark.framework
@pytest.mark.parametrize("name", TABLES)
def test_a_table_through_pyarrow_equals_one_through_csv(tmp_path, monkeypatch, name):
    def load():
        labels = pickle.loads(pickle.dumps(ef.load_labels(tmp_path / "a.csv")))
        keys = None if labels.keys is None else labels.keys.tolist()
        return labels.classes, labels.counts.toarray().tolist(), keys

    monkeypatch.setattr(grids, "_LARGE", 0)
    assert isinstance(grids.read_grid("a.csv", TABLES[name], bool)[0], grids._ArrowGrid)
    rng, clean = random.Random(name), TABLES[name].encode()
    for number in range(40):
        write(tmp_path, {"a.csv": mutated(clean, rng) if number else clean})
        monkeypatch.setattr(grids, "_LARGE", 0)
        through_pyarrow = outcome(load)
        monkeypatch.setattr(grids, "_LARGE", 2**20)
        assert through_pyarrow == outcome(load)
