import pytest

import evenfeed as ef
from tests import exports


@pytest.mark.framework
@pytest.mark.parametrize(("name", "sizes"), [("split", (24, 6)), ("resample", (34, 4))])
def test_ultralytics_reads_what_is_written(result, tmp_path, monkeypatch, name, sizes):
    from ultralytics.data import YOLODataset
    from ultralytics.data.utils import check_det_dataset
    from ultralytics.utils import USER_CONFIG_DIR

    exports.yolo_project(tmp_path / "in")
    result(name, "in", "--split", "train", "-o", "out")
    monkeypatch.chdir(tmp_path.parent)
    (USER_CONFIG_DIR / "Arial.ttf").touch()  # or it would download one
    config = check_det_dataset(str(tmp_path / "out/data.yaml"), autodownload=False)
    for split, size in zip(("train", "val"), sizes, strict=True):
        theirs = YOLODataset(config[split], data=config, augment=False).labels
        ours = ef.load_dataset(tmp_path / "out", split=split)
        assert len(theirs) == size
        assert sorted((each["im_file"], each["cls"].item()) for each in theirs) == sorted(
            zip(ours.paths, ours.objects.labels.tolist(), strict=True)
        )
