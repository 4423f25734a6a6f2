"""The recipes of docs/streams.md give the right values."""

import json

import numpy as np

import evenfeed as ef
from tests.docs.pages import blocks


def run_block(containing, **names):
    (code,) = (code for _, code in blocks("streams") if containing in code)
    names |= {"np": np, "json": json}
    exec(code, names)
    return names


def test_void_stays_void_and_each_image_has_its_own_instances():
    maps = np.array([[[0, 1, 255]], [[0, 1, 1]], [[255, 0, 0]]], np.uint8)
    ids = run_block("distinct_ids", maps=maps)["distinct_ids"]
    assert ef.points.relabel(ids).tolist() == [[[-1, 0, 1]], [[-1, 2, 2]], [[3, -1, -1]]]


def test_a_reservoir_of_text_is_saved_without_pickle(tmp_path, monkeypatch):
    def batch(first):
        words = np.array([[f"é{n}", "x" * n] for n in range(first, first + 9)], "T")
        return {"words": words, "short": words.astype("U4"), "number": np.arange(first, first + 9)}

    monkeypatch.chdir(tmp_path)
    saved, unbroken = ef.Reservoir(5), ef.Reservoir(5)
    for memory in saved, unbroken:
        memory.add(batch(0))
    names = run_block("np.savez", memory=saved)
    restored = ef.Reservoir(5)
    restored.load_state_dict(names["state"] | {"arrays": names["arrays"]})
    for memory in restored, unbroken:
        memory.add(batch(9))
    for name, expected in unbroken.items().items():
        np.testing.assert_array_equal(restored.items()[name], expected, strict=True)
