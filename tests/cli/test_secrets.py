"""A URL's signature is in nothing that evenfeed prints or writes."""

import json
import os
import traceback
import warnings
from pathlib import Path

import pytest

import evenfeed as ef
from evenfeed.core.errors import redacted
from tests import exports
from tests.formats.test_web import server  # noqa: F401

TOKEN = "Zq9" * 60
QUERY = f"?se=2030&sig={TOKEN}"
LINES = [
    "inspect {} --html a.html --check-images",
    "inspect {} --json --check-images",
    "inspect {} --strict",
    "inspect {} --split nope",
    "preview {} -o a.png --size 64 --count 40",
    "split {} -o parts",
    "split {} -o coco --to coco --json",
    "resample {} -o again",
    "export {} -o yolo --to yolo",
    "export {} -o copy --to coco --copy",
    "evaluate {} results.json",
]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Cannot read https://h/my a.jpg?sig=x%3D: 403.",
            "Cannot read https://h/my a.jpg?...: 403.",
        ),
        ("'http://h/a?x', url='http://h/b?s=1&t=2')", "'http://h/a?...', url='http://h/b?...')"),
        ("ftp://anna:word@h/a", "ftp://...@h/a"),
        ("Is http://h/a there? It is.", "Is http://h/a there? It is."),
        ("/data/what?x=1.jpg", "/data/what?x=1.jpg"),
    ],
)
def test_only_the_secret_is_left_out(text, expected):
    assert redacted(text) == expected


@pytest.mark.parametrize("name", ["annotations.json", "broken.json", "absent.json", "labels.csv"])
def test_no_command_prints_or_writes_it(command, server, tmp_path, name):  # noqa: F811
    root = exports.long_tail(tmp_path / "in", count=10)
    rows = (f"{server.url}/in/images/{n}.jpg{QUERY},{'ab'[n % 2]}" for n in range(10))
    exports.write(
        root, {"broken.json": '{"images": [', "labels.csv": "\n".join(["url,label", *rows])}
    )
    exports.write(tmp_path, {"results.json": "[]"})
    (root / "images/3.jpg").write_bytes(b"no image")
    statuses = set()
    for line in LINES:
        status, out, error = command(*line.format(f"{server.url}/in/{name}{QUERY}").split())
        assert "Zq9" not in out + error, line
        statuses.add(status)
    assert statuses == ({2} if name in ("broken.json", "absent.json") else {0, 2})
    for folder in tmp_path, Path(os.environ["EVENFEED_CACHE"]):
        for file in filter(Path.is_file, folder.rglob("*")):
            assert file == root / "labels.csv" or b"Zq9Zq9" not in file.read_bytes(), file


@pytest.mark.parametrize("status", [403, 404, 500])
def test_nor_does_a_traceback_or_a_problem(server, tmp_path, status):  # noqa: F811
    exports.long_tail(tmp_path)
    with warnings.catch_warnings(record=True, action="always") as caught:
        data = ef.load_dataset(f"{server.url}/annotations.json{QUERY}")
    server.fault = lambda _: status
    with pytest.raises(ef.DataError) as failure:
        next(iter(ef.Loader(data, ef.recipes.Detection(32), 2)))
    texts = [*traceback.format_exception(failure.value), repr(data.problems), str(caught[0])]
    assert "Zq9" not in "".join(texts)


@pytest.mark.parametrize(
    ("record", "expected"),
    [
        ({"url": f"https://anna:word@h/a.jpg{QUERY}"}, {"url": "https://h/a.jpg"}),
        ({"url": "ftp://anna:word@h/a.jpg"}, {"url": "ftp://h/a.jpg"}),
        ({"note": f'See "http://h/a{QUERY}".'}, {"note": 'See "http://h/a".'}),
        ({"url": "http://h/get?id=7"}, None),
        ({"url": "http://h", "mail": "anna@h"}, None),
    ],
)
def test_a_saved_file_has_usable_addresses_without_their_secrets(tmp_path, record, expected):
    image = {"id": 1, "file_name": "a.jpg", "width": 9, "height": 9, "source": record}
    file = {"images": [image], "annotations": []}
    exports.write(tmp_path, {"a.json": json.dumps(file), "a.jpg": None})
    ef.load_dataset(tmp_path / "a.json").save(tmp_path / "b.json")
    saved = json.loads((tmp_path / "b.json").read_text())
    assert saved["images"][0]["source"] == (expected or record)
