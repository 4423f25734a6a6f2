"""Which trainer the Ultralytics adapter extends, what it balances, and how it is launched."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from tests.builders import refused_as_argument
from tests.frameworks.jobs import yolo_launch, yolo_train
from tests.frameworks.test_detectors import ultralytics  # noqa: F401  (a fixture)
from tests.frameworks.test_trainers import yolo_plan

pytestmark = pytest.mark.framework


class StartedError(Exception):
    pass


@pytest.fixture
def settings(ultralytics, tmp_path):  # noqa: F811
    data = yolo_train.write_data(tmp_path / "data", "detect")
    quiet = {"plots": False, "amp": False, "val": False, "project": str(tmp_path)}
    return quiet | {"data": str(data), "imgsz": 64, "batch": 6, "seed": 5, "device": "cpu"}


def host_of(settings, strategy=ef.Balanced, model="yolo11n.yaml", feed=False, **more):
    trainer = ef.adapters.ultralytics.trainer(strategy, feed=feed)
    return trainer(overrides=settings | {"model": model} | more)


def with_loader(host):
    host.setup_model()
    host.train_loader = host.get_dataloader(host.data["train"], 6, -1)
    return host


def test_the_launch_file_trains_two_ranks_on_their_parts(settings, run_job):
    from ultralytics.utils.dist import generate_ddp_file

    files = []
    for feed in False, True:
        host = host_of(settings, lambda y: ef.Balanced(y, strength=1.0), feed=feed, epochs=2)
        host.add_callback("on_train_start", yolo_launch.record)
        files.append(generate_ddp_file(host))
    for ranks in zip(*run_job("yolo_launch", 2, files=files), strict=True):
        for epoch in range(2):
            assert np.hstack([rank[str(epoch)] for rank in ranks]).tolist() == yolo_plan(epoch)


def test_a_version_that_cannot_launch_the_trainer_is_refused(settings, monkeypatch):
    host = host_of(settings)
    host.ddp = True
    monkeypatch.setattr("ultralytics.__version__", "8.4.139")
    monkeypatch.setattr("ultralytics.engine.trainer.generate_ddp_command", pytest.fail)
    with refused_as_argument("8.4.139 cannot start.*ultralytics>=8.4.140"):
        host.train()


@pytest.mark.parametrize(
    ("file", "own"),
    [
        ("yolo11n-cls.yaml", "ClassificationTrainer"),
        ("yolov8n-rtdetr.yaml", "RTDETRTrainer"),
        ("yolov8n-worldv2.yaml", "WorldTrainer"),
        ("yoloe-11n.yaml", "YOLOETrainer"),
        ("yoloe-11n-seg.yaml", "YOLOESegTrainer"),
    ],
)
def test_the_models_own_trainer_is_extended(settings, tmp_path, file, own):
    from ultralytics import RTDETR, YOLO

    class Stopping(ef.adapters.ultralytics.trainer(ef.Balanced)):
        def train(self):
            raise StartedError

    if "cls" in file:
        settings["data"] = str(yolo_train.write_data(tmp_path / "folders", "classify"))
    model = (RTDETR if "rtdetr" in file else YOLO)(file)
    with pytest.raises(StartedError):
        model.train(trainer=Stopping, **settings)
    for host in model.trainer, host_of(settings, model=file):
        assert type(host).__bases__[1].__name__ == own


def test_a_feed_refuses_a_dataset_that_gives_more_than_labels(settings):
    with refused_as_argument("labels of YOLOMultiModalDataset.*works without feed"):
        with_loader(host_of(settings, model="yoloe-11n.yaml", feed=True))


@pytest.mark.parametrize("feed", [False, True])
def test_cls_pw_corrects_only_what_the_strategy_leaves(settings, feed):
    def weights(strategy):
        host = with_loader(host_of(settings, strategy, feed=feed, cls_pw=1.0))
        host.set_class_weights()
        return host.model.class_weights.numpy()

    def inverse(counts):
        return pytest.approx(1 / np.array(counts) / np.mean(1 / np.array(counts)))

    assert weights(None) == inverse([18, 4, 2])
    assert weights(ef.Balanced) == inverse([8, 8, 8])
    shares = {0: 1 / 2, 1: 1 / 3, 2: 1 / 6}
    assert weights(lambda y: ef.Balanced(y, shares=shares)) == inverse([12, 8, 4])


@pytest.mark.parametrize("more", [{"cache": "ram"}, {"mosaic": 0, "mixup": 1}], ids=str)
def test_borrowed_images_follow_the_strategy(settings, more):
    host = with_loader(host_of(settings, lambda y: ef.Balanced(y, shares={2: 1}), **more))
    classes = np.concatenate([batch["cls"].numpy() for batch in host.train_loader])
    assert len(classes) > len(yolo_train.LABELS)
    assert set(classes.ravel()) == {2}


def test_the_mosaic_that_objects_are_pasted_from_follows_the_strategy(settings, tmp_path):
    settings["data"] = str(yolo_train.write_data(tmp_path / "masks", "segment"))
    more = {"cache": "ram", "copy_paste": 1.0, "copy_paste_mode": "mixup"}
    host = host_of(settings, lambda y: ef.Balanced(y, shares={2: 1}), "yolo11n-seg.yaml", **more)
    classes = np.concatenate([batch["cls"].numpy() for batch in with_loader(host).train_loader])
    assert set(classes.ravel()) == {2}


@pytest.mark.parametrize("feed", [False, True])
def test_an_epoch_that_is_run_again_has_its_own_items(settings, feed):
    """Ultralytics repeats an epoch whose loss was NaN."""
    host = with_loader(host_of(settings, feed=feed, mosaic=0))
    for host.epoch in 0, 1, 1, 2:
        items = [[int(Path(name).stem) for name in batch["im_file"]] for batch in host.train_loader]
        assert items == yolo_plan(host.epoch)


@pytest.mark.parametrize("feed", [False, True])
def test_a_compiled_model_gets_no_short_batch(settings, feed):
    """The 24 images fill their batches, and the strategy's 20 do not."""
    host = host_of(
        settings, lambda y: ef.Weighted([1] * 24, epoch_size=20), feed=feed, compile=True
    )
    assert [len(batch["img"]) for batch in with_loader(host).train_loader] == [6, 6, 6]


class LastClassLater(ef.Strategy):
    def plan(self, batch_size, *, seed=0, epoch=0):
        return np.resize(np.flatnonzero(2 * (epoch >= 10) == yolo_train.LABELS), 18)


@pytest.mark.parametrize(
    ("more", "classes"), [({}, {0}), ({"feed": True}, {0}), ({"mixup": 1}, {0, 2})], ids=str
)
def test_a_users_strategy_chooses_the_images_and_their_partners(settings, more, classes):
    host = with_loader(host_of(settings, LastClassLater, mosaic=0, epochs=40, **more))
    seen = [batch["cls"].numpy() for batch in host.train_loader]
    assert (len(seen), set(np.concatenate(seen).ravel())) == (3, classes)


def test_a_semantic_run_is_balanced_by_the_pixels_of_its_maps(settings):
    config, seen = Path(settings["data"]), []
    for split in "train", "val":
        (config.parent / split / "maps").mkdir()
        for item, label in enumerate(yolo_train.LABELS):
            pixels = np.full((64, 64), 255, np.uint8)
            pixels[:16] = 10 + label
            Image.fromarray(pixels).save(config.parent / split / f"maps/{item:02}.png")
    more = "masks_dir: maps\nlabel_mapping: {10: 0, 11: 1, 12: 2}\n"
    config.write_text(config.read_text() + more)

    def balanced(labels):
        seen.append(labels)
        return ef.Balanced(labels)

    host = with_loader(host_of(settings, balanced, "yolo26n-sem.yaml", cls_pw=1.0))
    assert seen[0].instance_counts.tolist() == [18 * 1024, 4 * 1024, 2 * 1024]
    items = [int(Path(name).stem) for batch in host.train_loader for name in batch["im_file"]]
    assert np.bincount(yolo_train.LABELS[items]).tolist() == [8, 8, 8]
    assert host.get_class_counts().tolist() == [8 * 1024] * 3


@pytest.mark.parametrize("strategy", ["shuffle", "advised"])
def test_rect_works_without_the_feed_and_a_strategy(settings, strategy):
    for file in Path(settings["data"]).parent.glob("train/images/0?.png"):
        Image.new("RGB", (64, 16)).save(file)
    with refused_as_argument("no strategy but shuffle"):
        with_loader(host_of(settings, rect=True))
    batches = with_loader(host_of(settings, strategy, rect=True)).train_loader
    assert [batch["img"].shape[2] for batch in batches] == [32, 64, 64, 64]


def test_a_run_without_objects_has_nothing_to_balance(settings):
    with refused_as_argument("no object of any class"):
        with_loader(host_of(settings, classes=[7]))
