import json
import shlex

import pytest

from tests import exports

MISTAKES = {
    "inspect": "Missing argument",
    "inspekt coco": "No such command",
    "inspect coco --splt train": "--split",
    "inspect ''": "PATH is empty",
    "inspect [red]nowhere": "[red]nowhere does not exist",
    "inspect 'two\nlines'": "two\\nlines",
    "inspect empty": "Found no annotations",
    "inspect nothing.json": "no items",
    "inspect broken.json": "broken.json",
    "inspect notes.txt": "As labels",
    "inspect coco/images/0.jpg": "is not in any of",
    "inspect nope://bucket/data": "nope",
    "inspect yolo": "'train', 'val'. Choose one with --split.",
    "inspect yolo --split test": "no split 'test'",
    "inspect coco --format excel": "'coco', 'yolo'",
    "inspect coco --images nowhere": "existing folder",
    "inspect coco --exif maybe": "'apply', 'ignore'",
    "inspect coco --classes a,a": "twice",
    "inspect coco --strict": "--strict allows none",
    "inspect coco --column a --format coco": "Leave one out",
    "inspect yolo --split train --ignore no": "--ignore is for files of labels",
    "inspect coco/annotations.json --column a": "--column is for files of labels",
    "inspect table.csv": "Pass --column",
    "inspect table.csv --column nope": "as --column.",
    "inspect kaldi": "Choose one with --split",
    "inspect kaldi/train --split train": "Leave --split out",
    "inspect kaldi/train --check-images": "only labels",
    "inspect coco --html taken.html": "--force",
    "inspect coco --html coco/annotations.json --force": ".html",
    "inspect coco --html nowhere/a.html": "does not exist",
    "inspect coco --html s3://bucket/a.html": "local path",
    f"inspect coco --html {'a' * 300}.html": "Cannot write",
    "inspect coco --size 0": "--size",
    "preview coco": "--output",
    "preview coco -o a.pdf": ".png",
    "preview coco -o a.png --recipe yolox": "retinanet, maskrcnn",
    "preview coco -o a.png --recipe shapemask": "has a mask",
    "preview coco -o a.png --strategy capped": "Capped",
    "preview coco -o a.png --count many": "--count",
    "preview coco -o a.png --images empty": "pass it as --images.",
    "preview kaldi/train -o a.png": "needs images",
    "bench coco --seconds nan": "--seconds",
    "bench coco --workers -1": "--workers",
    "bench coco --images empty": "No such file",
    "split coco -o taken.html": "not a folder",
    "split coco -o taken.html/below": "not a folder",
    "split coco -o ''": "local path",
    "split coco -o blocked --force": "in the way",
    "split coco -o out --val 20": "--val must be",
    "split coco -o out --val 0": "sum to above 0",
    "split coco -o out --val 0.6 --test 0.4": "below 1",
    "split kaldi/train -o out --val 0.01 --test 0.01": "parts",
    "split coco -o out --seed -1": "--seed",
    f"split coco -o out --seed {2**64}": "seed must be at most",
    "split yolo --split train -o yolo --force": "is the input",
    "resample coco -o out --strategy capped": "repeat-factor",
    "resample coco -o out --classes other": "every object would be dropped",
}


@pytest.mark.parametrize(("line", "advice"), MISTAKES.items(), ids=lambda text: text[:50])
def test_a_mistake_is_one_line_and_status_2_and_changes_no_file(command, tmp_path, line, advice):
    exports.long_tail(tmp_path / "coco", count=8), exports.yolo_project(tmp_path / "yolo")
    files = {
        "nothing.json": json.dumps({"images": [], "annotations": [], "categories": []}),
        "broken.json": '{"images": [',
        "notes.txt": "",
        "table.csv": "a,b,c\nx,y,z\nu,v,w\n",
        "taken.html": "mine",
        "empty/.keep": "",
        "blocked/val.json/.keep": "",
        "kaldi/train/utt2spk": "a x\nb y\n",
        "kaldi/test/utt2spk": "c x\n",
    }
    exports.write(tmp_path, files)

    def state():
        return {path: path.is_file() and path.read_bytes() for path in tmp_path.rglob("*")}

    before = state()
    status, out, error = command(*shlex.split(line), "--json")
    assert (status, out, error.count("\n")) == (2, "", 1), error
    assert error.startswith("evenfeed: ")
    assert advice in error
    assert state() == before
