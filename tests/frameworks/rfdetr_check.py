"""Runs the RF-DETR example. `make test-rfdetr` names this file, which no other target collects."""

import math
import runpy

import evenfeed as ef
from tests.builders import shapes_dataset


def test_rfdetr_trains_on_our_batches(tmp_path, monkeypatch, capsys):
    for split in "train", "valid":
        (tmp_path / split).mkdir()
        shapes_dataset(8).save(tmp_path / split / "_annotations.coco.json")
    passes, original = [], ef.adapters.torch.as_dataloader
    monkeypatch.setattr(
        ef.adapters.torch, "as_dataloader", lambda each: passes.append(each) or original(each)
    )
    options = ["--epochs", "2", "--size", "192", "--scratch", "--folder", str(tmp_path / "run")]
    monkeypatch.setattr("sys.argv", ["rfdetr_fit", str(tmp_path), *options])
    runpy.run_path("examples/rfdetr_fit.py", run_name="__main__")
    assert 0 < float(capsys.readouterr().out.split()[-1]) < math.inf
    assert [loader.epoch for loader in passes] == [2]
    assert (tmp_path / "run" / "last.ckpt").is_file()
