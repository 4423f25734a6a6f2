import numpy as np
import pytest

import evenfeed as ef
from evenfeed import demo


def test_the_demo_is_a_long_tailed_task():
    train, val = ef.demo_dataset(), ef.demo_dataset("valid")
    counts = ef.Labels(train).instance_counts
    assert len(counts) == 8
    assert counts.max() == 100 * counts.min()
    assert np.diff(train.objects.offsets).min() >= 2
    assert val.classes == train.classes
    assert ef.Labels(val).instance_counts.min() >= 20
    assert not train.problems
    assert not np.array_equal(train[0].image, val[0].image)


def test_masks_fill_their_boxes_and_do_not_overlap():
    overlapping_boxes = 0
    for sample in list(ef.demo_dataset("val"))[:40]:
        assert sample.masks.sum(axis=0).max() == 1
        assert sample.masks.sum(axis=(1, 2)).tolist() == sample.area.tolist()
        cover = np.zeros(sample.image.shape[:2], int)
        for mask, (x0, y0, x1, y1) in zip(sample.masks, sample.boxes.astype(int), strict=True):
            rows, columns = mask.nonzero()
            assert (columns.min(), rows.min(), columns.max(), rows.max()) == (
                x0,
                y0,
                x1 - 1,
                y1 - 1,
            )
            cover[y0:y1, x0:x1] += 1
        overlapping_boxes += cover.max() > 1
    assert overlapping_boxes > 20


def test_it_is_drawn_once_and_always_the_same(tmp_path, monkeypatch):
    first = ef.demo_dataset("val")
    monkeypatch.setenv("EVENFEED_CACHE", str(tmp_path))
    second = ef.demo_dataset("val")
    assert second.paths != first.paths
    assert second.fingerprint == first.fingerprint
    assert np.array_equal(second[7].image, first[7].image)
    monkeypatch.setattr(demo, "_generate", None)
    assert ef.demo_dataset("val").paths == second.paths


def test_an_interrupted_run_leaves_nothing_behind(tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setenv("EVENFEED_CACHE", str(tmp_path))
    monkeypatch.setattr(demo, "_paint_shape", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ef.demo_dataset("val")
    assert list(tmp_path.glob("*/*")) == []


def test_mistakes_are_named(tmp_path, monkeypatch):
    with pytest.raises(ValueError, match="split must be one of 'train', 'val', got 'test'"):
        ef.demo_dataset("test")
    (tmp_path / "file").touch()
    monkeypatch.setenv("EVENFEED_CACHE", str(tmp_path / "file"))
    with pytest.raises(ef.EvenfeedError, match="set EVENFEED_CACHE"):
        ef.demo_dataset()
