"""Datasets on a web server, which may sign its addresses, refuse, fail or stall."""

import asyncio
import threading
import time
from email.utils import formatdate
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.core import web
from tests import exports
from tests.builders import coco_file, run_python, shapes_dataset, valid_rows, write_coco

SHAPES = shapes_dataset(8)
SIGNED = "?sig=a%2Bb%3D&se=2030.1"


class Handler(SimpleHTTPRequestHandler):
    """The server's `fault(path)` gives a status, "stall", "cut", a path to go to, or None."""

    def send_head(self):
        fault = self.server.fault(self.path)
        if fault == "stall":
            time.sleep(0.6)
        elif fault == "cut":
            self.send_response(200)
            self.send_header("Content-Length", "1000")
            self.end_headers()
        elif isinstance(fault, str):
            self.send_response(302)
            self.send_header("Location", fault)
            self.end_headers()
        elif fault:
            self.send_error(fault)
        return None if fault else super().send_head()

    def end_headers(self):
        if pause := getattr(self.server, "retry_after", None):
            self.send_header("Retry-After", pause)
        super().end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def server(tmp_path, monkeypatch):
    monkeypatch.setattr(web, "FIRST_PAUSE", 0.001)
    web.WebFileSystem.clear_instance_cache()
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=tmp_path)) as server:
        server.fault, server.url = lambda _: None, f"http://127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()
    web.WebFileSystem.clear_instance_cache()


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr(web, "TIMEOUT", 0.3)


def as_coco(data, root):
    data.save(root / "instances.json")


def needs_signature(path):
    return None if path.endswith(("?sig=a%2Bb%3D&se=2030.1", "?sig=a%2Bb=&se=2030.1")) else 403


@pytest.mark.parametrize("query", ["", SIGNED])
@pytest.mark.parametrize(
    ("export", "name"), [(as_coco, "instances.json"), (exports.as_tfrecord, "all.tfrecord")]
)
def test_a_file_by_its_address(server, tmp_path, export, name, query):
    export(SHAPES, tmp_path / "set")
    server.fault = needs_signature if query else server.fault
    here = ef.load_dataset(tmp_path / "set")
    data = ef.load_dataset(f"{server.url}/set/{name}{query}")
    assert np.array_equal(data.objects.boxes, here.objects.boxes)
    assert np.array_equal(data[5].image, SHAPES[5].image)


@pytest.mark.parametrize("query", ["", SIGNED])
@pytest.mark.parametrize("below", ["", "/images"])
def test_local_annotations_with_images_on_the_web(server, tmp_path, query, below):
    file = write_coco(tmp_path, coco_file(), images="images")
    server.fault = needs_signature if query else server.fault
    data = ef.load_dataset(file, images=f"{server.url}{below}/{query}")
    assert data.paths[1] == f"{server.url}/images/b.jpg{query}"
    assert np.array_equal(data[1].image, ef.load_dataset(file)[1].image)
    data.save(tmp_path / "copy" / "a.json")
    assert "sig" not in (tmp_path / "copy" / "a.json").read_text()
    assert ef.load_dataset(tmp_path / "copy", images=server.url + query).paths == data.paths


@pytest.mark.parametrize("query", ["", SIGNED])
def test_yolo_labels_with_images_on_the_web(server, tmp_path, query):
    files = {"labels/a b.txt": "0 .5 .5 .2 .2", "classes.txt": "cat", "web/a b.jpg": None}
    exports.write(tmp_path, files)
    server.fault = needs_signature if query else lambda path: 403 if "." not in path else None
    data = ef.load_dataset(tmp_path / "labels", images=f"{server.url}/web{query}")
    assert data[0].image.shape == (40, 60, 3)


def test_images_are_found_on_a_server_that_refuses_whatever_it_lacks(server, tmp_path):
    write_coco(tmp_path, coco_file(), "annotations/instances_val.json", "val")
    server.fault = lambda path: None if (tmp_path / path[1:]).is_file() else 403
    assert ef.load_dataset(f"{server.url}/annotations/instances_val.json")[0].image.size


@pytest.mark.parametrize(
    ("fault", "cause"),
    [(403, "answered 403"), (503, "answered 503"), (404, "does not exist"), ("stall", "Timeout")],
)
def test_a_lasting_fault_gives_its_true_cause(impatient, server, monkeypatch, fault, cause):
    monkeypatch.setattr(web, "ATTEMPTS", 2)
    asked = []
    server.fault = lambda path: asked.append(path) or fault
    with pytest.raises(ef.DataError, match=f"{server.url}/a.json.*{cause}"):
        ef.load_dataset(f"{server.url}/a.json")
    assert len(asked) <= 6


@pytest.fixture
def pauses(monkeypatch):
    """The pauses between attempts, which are noted and not taken."""
    noted = []

    async def sleep(seconds, original=asyncio.sleep):
        noted.append(seconds)
        await original(0)

    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr(web, "time", SimpleNamespace(time=lambda: 2e9))
    return noted


@pytest.mark.parametrize(
    ("asked", "pause"),
    [("12", 12), (formatdate(2e9 + 30, usegmt=True), 30), ("soon", 0.001), ("nan", 0.001)],
)
@pytest.mark.parametrize("status", [429, 503])
def test_a_server_sets_the_pause(server, tmp_path, pauses, status, asked, pause):
    as_coco(SHAPES, tmp_path)
    data, faults = ef.load_dataset(f"{server.url}/instances.json"), [status]
    server.fault, server.retry_after = lambda _: faults.pop() if faults else None, asked
    assert np.array_equal(data[0].image, SHAPES[0].image)
    assert pauses == [pause]


def test_a_pause_beyond_the_bound_is_reported_and_not_taken(server, pauses):
    server.fault, server.retry_after = lambda _: 429, "3600"
    with pytest.raises(ef.DataError, match="answered 429.*asks to wait 3,600 s"):
        ef.load_dataset(f"{server.url}/a.json")
    assert max(pauses) == 0.008


@pytest.mark.parametrize("fault", [503, 429, "stall", "cut"])
def test_a_passing_fault_is_retried(impatient, server, tmp_path, fault):
    as_coco(SHAPES, tmp_path)
    data, faults = ef.load_dataset(f"{server.url}/instances.json"), [fault] * 2
    server.fault = lambda _: faults.pop() if faults else None
    assert np.array_equal(data[0].image, SHAPES[0].image)
    assert not faults


@pytest.mark.parametrize("status", [403, 503])
@pytest.mark.parametrize(
    "recipe", [ef.recipes.Detection(32), ef.recipes.Detr(32, 48), ef.recipes.Yolo(32)]
)
def test_nothing_stands_in_for_an_image_that_may_come_back(server, tmp_path, recipe, status):
    exports.as_yolo(SHAPES, tmp_path)
    urls = [f"{server.url}/images/{item}.png" for item in range(8)]
    data = ef.Dataset.from_arrays(urls, labels=[0] * 8)
    loader = ef.Loader(data, recipe, 8, on_error="replace", cache=None)
    expected = loader.batch(0, 0)["index"]
    server.fault = lambda path: status if path.endswith("2.png") else None
    with pytest.raises(ef.DataError, match=f"2.png: the server answered {status}"):
        next(iter(loader))
    server.fault = lambda _: None
    assert np.array_equal(next(iter(loader))["index"], expected)


def test_a_missing_image_is_replaced_as_a_local_one_is(server, tmp_path):
    exports.as_yolo(SHAPES, tmp_path)
    (tmp_path / "images" / "2.png").unlink()
    batches = []
    for top in server.url, tmp_path:
        data = ef.Dataset.from_arrays([f"{top}/images/{n}.png" for n in range(8)], labels=[0] * 8)
        with pytest.warns(ef.EvenfeedWarning, match="2.png"):
            batches += ef.Loader(data, ef.recipes.Detection(32), 8, on_error="replace")
    assert valid_rows(batches[0]) == valid_rows(batches[1])


def test_a_missing_extra_says_what_to_install():
    code = """
        import sys, evenfeed
        sys.modules['aiohttp'] = None
        evenfeed.load_dataset('http://127.0.0.1:1/a.json')
    """
    assert 'pip install "evenfeed[http]"' in run_python(code).stderr.splitlines()[-1]
