"""The feed beside Ultralytics' own loader, for each task and setting, and the `yolo` command."""

import json
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed import ops
from evenfeed.adapters.ultralytics_record import parse_ops
from evenfeed.cli.main import main
from evenfeed.loading.loader import stream_of
from tests.builders import noise, refused_as_argument, run_python
from tests.frameworks.jobs import yolo_train
from tests.frameworks.test_delivery import cuda  # noqa: F401  (a fixture)
from tests.frameworks.test_detectors import ultralytics  # noqa: F401  (a fixture)

pytestmark = pytest.mark.framework

STILL = dict.fromkeys(("mosaic", "translate", "scale", "fliplr", "hsv_h", "hsv_s", "hsv_v"), 0)
WITHOUT_FEED = "The run works without feed=True"


@pytest.fixture
def host_for(ultralytics, tmp_path):  # noqa: F811
    def make(task="detect", adapter=None, edit=None, **settings):
        data = yolo_train.write_data(tmp_path / task, task)
        if edit:
            edit(data)
        model = settings.pop("model", None) or yolo_train.MODELS[task]
        usual = {"data": str(data), "model": model, "task": task, "imgsz": 64, "device": "cpu"}
        kind = ef.adapters.ultralytics.trainer(**{"feed": True} | (adapter or {}))
        return kind(overrides=usual | {"project": str(tmp_path), "amp": False} | settings)

    return make


def feed_of(host, batch_size=6):
    host.setup_model()
    return host.get_dataloader(host.data["train"], batch_size, -1)


def recipe_of(feed):
    return stream_of(feed._loader).context.recipe


def names_of(feed):
    return [type(op).__name__ for op in feed.ops]


def pairs_of(host):
    """Our rows and the host's own of the same items, both without Albumentations' part."""
    host.setup_model()
    theirs = host.build_dataset(host.data["train"], "train", 6)
    steps = theirs.transforms.transforms
    steps[:] = [step for step in steps if type(step).__name__ != "Albumentations"]
    host.build_dataset = lambda *_: theirs
    batch = next(iter(feed_of(host)))
    for row, item in enumerate(batch["index"].tolist()):
        assert batch["im_file"][row] == theirs[item]["im_file"]
        yield (
            {key: batch[key][row] for key in batch.keys() & {"img", "semantic_mask"}},
            theirs[item],
        )


def test_the_runs_settings_choose_the_ops(host_for):
    settings = {"mosaic": 0.5, "mixup": 0.2, "degrees": 9, "translate": 0.3, "scale": 0.25}
    settings |= {"shear": 2, "flipud": 0.1, "fliplr": 0.3, "hsv_h": 0.1, "hsv_s": 0.2, "hsv_v": 0.3}
    settings |= {"cutmix": 0.4, "copy_paste": 0.6, "perspective": 0.0005, "bgr": 0.7}
    own = {"ops": [ops.CopyPaste(2)]}
    host = host_for("segment", own, epochs=30, overlap_mask=False, mask_ratio=2, **settings)
    feed = feed_of(host)
    listed = [*recipe_of(feed).augment]
    filters = listed.pop(names_of(feed).index("HSV") - 1).transforms
    assert listed == [*ops.yolo(task="segment", until=20, **settings), ops.CopyPaste(2)]
    assert {type(each).__name__: each.p for each in filters} == dict.fromkeys(
        ("Blur", "MedianBlur", "ToGray", "CLAHE"), 0.01
    )
    batch = next(iter(feed))
    assert batch["masks"].shape == (len(batch["cls"]), 32, 32)

    host.epochs, host.epoch = 12, 2  # As `time=` does.
    next(iter(feed))
    assert recipe_of(feed).augment[0] == ops.Mosaic(0.5, until=2)


def test_augmentations_replace_the_default_filters(host_for, monkeypatch):
    import albumentations

    own = [albumentations.InvertImg(p=1), albumentations.RandomGridShuffle((1, 1), p=1)]
    batch = next(iter(feed_of(host_for(augmentations=own, **STILL))))
    expected = 255 - noise(64, 64, int(Path(batch["im_file"][0]).stem))
    assert np.array_equal(batch["img"][0].permute(1, 2, 0), expected)
    monkeypatch.setitem(sys.modules, "albumentations", None)
    assert "Albumentations" not in names_of(feed_of(host_for()))


def test_augment_replaces_the_runs_list(host_for):
    feed = feed_of(host_for(adapter={"augment": [ops.Flip()], "ops": [ops.HSV()]}, shear=60))
    assert recipe_of(feed).augment == (ops.Flip(), ops.HSV())


@pytest.mark.parametrize("channels", [1, 2, 4, 7])
def test_any_channels_are_those_that_validation_gets(host_for, channels):
    def rewrite(config):
        config.write_text(f"{config.read_text()}channels: {channels}\n")
        for n, file in enumerate(config.parent.glob("*/images/??.png") if channels > 1 else ()):
            first, *others = (
                Image.fromarray(noise(64, 64, n + k)[..., 0]) for k in range(channels)
            )
            if channels == 4:
                Image.merge("RGBA", [first, *others]).save(file)
            else:
                first.save(file.with_suffix(".tiff"), save_all=True, append_images=others)
                file.unlink()

    host = host_for(edit=rewrite, **STILL | {"hsv_v": 0.5, "bgr": 1.0})
    assert next(iter(feed_of(host)))["img"].shape == (6, channels, 64, 64)
    for ours, theirs in pairs_of(host):
        assert np.array_equal(ours["img"], theirs["img"])


def with_maps(config):
    for split in "train", "val":
        (config.parent / split / "maps").mkdir()
        for item, label in enumerate(yolo_train.LABELS):
            pixels = np.full((64, 64), 255, np.uint8)
            pixels[:16], pixels[40:, :20] = 10 + label, 12
            Image.fromarray(pixels).save(config.parent / split / f"maps/{item:02}.png")
    more = "masks_dir: maps\nlabel_mapping: {10: 0, 11: 1, 12: 2}\n"
    config.write_text(config.read_text() + more)


def with_one_class(config):
    config.write_text(config.read_text().replace("[a, b, c]", "[a]"))
    for file in config.parent.glob("*/labels/*.txt"):
        file.write_text("0" + file.read_text()[1:])


@pytest.mark.parametrize(
    ("edit", "classes"), [(with_maps, None), (with_maps, [0]), (None, [1]), (with_one_class, None)]
)
def test_semantic_maps_are_ultralytics_own(host_for, edit, classes):
    host = host_for("semantic", edit=edit, classes=classes, **STILL | {"fliplr": 1.0})
    for ours, theirs in pairs_of(host):
        assert np.array_equal(ours["img"], theirs["img"])
        # OpenCV's polygons include their outlines.
        limit = 0 if edit is with_maps else 0.025
        assert (ours["semantic_mask"] != theirs["semantic_mask"]).float().mean() <= limit


def test_a_semantic_mixup_has_the_map_of_its_heavier_image(host_for):
    def paint(config):
        with_maps(config)
        for item in range(24):
            for kind, value in ("images", 200 * (item % 2)), ("maps", 10 + item % 2):
                Image.new("L", (64, 64), value).save(config.parent / f"train/{kind}/{item:02}.png")

    feed = feed_of(host_for("semantic", {"augment": [ops.MixUp(1, 1)]}, paint), 24)
    batch = next(iter(feed))
    greys = batch["img"][:, 0, 0, 0]
    assert ((greys > 0) & (greys < 200)).sum() > 5
    assert batch["semantic_mask"][:, 0, 0].tolist() == (greys > 100).int().tolist()


def test_a_classifiers_images_are_ultralytics_own(host_for):
    host = host_for("classify", auto_augment=None, erasing=0, **STILL | {"fliplr": 1.0})
    feed = feed_of(host)
    batch = next(iter(feed))
    for image, label, item in zip(batch["img"], batch["cls"], batch["index"], strict=True):
        theirs = feed.dataset[item]
        assert image.numpy() == pytest.approx(theirs["img"].numpy(), abs=1e-6)
        assert label == theirs["cls"]


def test_a_classifiers_randaugment_has_torchvisions_strengths():
    from torchvision import transforms

    from evenfeed.ops.policies import FixedRandAugment

    space = transforms.RandAugment()._augmentation_space(31, (200, 300))
    theirs = {name.lower(): float(a[9]) for name, (a, _) in space.items() if a.ndim}
    theirs |= {"posterize": 8 - theirs["posterize"], "solarize": 255.5 - theirs["solarize"]}
    theirs |= {name: int(theirs[name]) for name in ("translatex", "translatey")}
    steps = (FixedRandAugment()._step([(n + 0.5) / 14, 0, 1], 300, 200) for n in range(14))
    ours = {name.replace("_", ""): amount for name, amount in steps}
    assert ours.keys() == {name.lower() for name in space}
    assert {name: ours[name] for name in theirs} == pytest.approx(theirs)


@pytest.mark.parametrize("policy", ["autoaugment", "augmix"])
def test_torchvisions_policies_draw_from_the_row(host_for, policy):
    import torch

    host = host_for("classify", auto_augment=policy, erasing=0, **STILL)
    first = next(iter(feed_of(host)))
    host.args.workers = 2
    feed, state = feed_of(host), torch.get_rng_state()
    assert torch.equal(next(iter(feed))["img"], first["img"])
    assert torch.equal(state, torch.get_rng_state())
    plain = np.stack([noise(64, 64, item) for item in first["index"].tolist()])
    assert np.abs(255 * first["img"].permute(0, 2, 3, 1).numpy() - plain).mean() > 2


def test_heic_is_read(host_for):
    pytest.importorskip("pi_heif")
    heic = Path(__file__).with_name("gradient.heic").read_bytes()

    def swap(config):
        for file in config.parent.glob("train/images/??.png"):
            file.with_suffix(".heic").write_bytes(heic)
            file.unlink()

    host = host_for(edit=swap, **STILL)
    for ours, theirs in pairs_of(host):
        assert (ours["img"].int() - theirs["img"]).abs().float().mean() < 2


@pytest.mark.parametrize(
    ("settings", "classes", "count"),
    [
        ({"classes": [1]}, {1}, 24),
        ({"single_cls": True}, {0}, 24),
        ({"fraction": 0.4}, {0, 1, 2}, 9),
    ],
)
def test_the_runs_choice_of_data_holds(host_for, settings, classes, count):
    batches = list(feed_of(host_for(**settings)))
    assert {int(each) for batch in batches for each in batch["cls"]} == classes
    assert len({file for batch in batches for file in batch["im_file"]}) == count


def test_the_seed_the_workers_and_the_cache_hold(host_for):
    def images(workers=0, **settings):
        host = host_for(**settings)
        host.args.workers = workers  # On the CPU, the trainer has turned them off.
        feed = feed_of(host)
        assert feed.num_workers == workers
        assert not any(image is not None for image in feed.dataset.ims)
        pixels = b"".join(batch["img"].numpy().tobytes() for batch in feed)
        return pixels, stream_of(feed._loader).context.contents.cache.mode

    plain, mode = images()
    assert mode == "auto"
    assert images(1, cache=True) == (plain, "memory")
    assert images(cache="disk") == (plain, None)
    assert images(seed=1)[0] != plain


@pytest.mark.parametrize(("settings", "threads"), [({"workers": 1}, 1), ({"workers": 0}, 0)])
def test_apples_gpu_gets_threads(host_for, settings, threads):
    host = host_for(**settings)
    host.device = pytest.importorskip("torch").device("mps")
    assert host.args.workers == 0
    assert feed_of(host).num_workers == threads


def test_cuda_gets_its_batches_from_pinned_memory(host_for, request):
    host = host_for(imgsz=128)
    host.setup_model()
    host.device, stand_in = (
        pytest.importorskip("torch").device("cuda"),
        request.getfixturevalue("cuda"),
    )
    feed = host.get_dataloader(host.data["train"], 6, -1)
    images = [batch["img"] for batch in feed]
    assert {*map(id, images)} <= {*map(id, stand_in.consumer.readers)}
    assert min(stand_in.registry.sizes) >= images[0].nbytes > max(stand_in.registry.from_torch)
    feed.close()


def test_rtdetrs_trainer_gets_stretched_images(host_for):
    from ultralytics.models.rtdetr.train import RTDETRTrainer

    host = host_for(adapter={"base": RTDETRTrainer}, model="rtdetr-l.yaml")
    assert recipe_of(host.get_dataloader(host.data["train"], 6, -1)).fit == "stretch"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"rect": True}, "rect=True"),
        ({"shear": 60}, "shear"),
        ({"task": "classify", "auto_augment": "other"}, "auto_augment"),
        ({"adapter": {"ops": [ops.Mosaic()]}}, "2 of Mosaic"),
    ],
)
def test_a_setting_that_cannot_be_honoured_is_refused_by_name(host_for, settings, message):
    with refused_as_argument(f"{message}.*{WITHOUT_FEED}"):
        host_for(**settings)


@pytest.mark.parametrize("arguments", [{"ops": [ops.Flip()]}, {"augment": []}])
def test_ops_need_the_feed(ultralytics, arguments):  # noqa: F811
    with refused_as_argument("feed=True"):
        ef.adapters.ultralytics.trainer(**arguments)


def test_an_untested_version_is_named(ultralytics, monkeypatch):  # noqa: F811
    monkeypatch.setattr(ultralytics, "__version__", "9.0.1")
    with pytest.warns(ef.EvenfeedWarning, match=re.escape("this is 9.0.1")):
        ef.adapters.ultralytics.trainer(feed=True)


@pytest.mark.parametrize("task", ["pose", "obb"])
def test_the_feeds_points_and_oriented_boxes_are_ultralytics_own(host_for, task):
    """With a mirror as the only augmentation, its own loader gives the same labels."""
    host = host_for(task, **STILL | {"fliplr": 1.0})
    ours = next(iter(feed_of(host)))
    theirs = host.build_dataset(host.data["train"], "train", 6)[0]
    for key in ("bboxes", "keypoints") if task == "pose" else ("bboxes",):
        assert ours[key][0].numpy() == pytest.approx(theirs[key][0].numpy(), abs=2e-3)


@pytest.mark.parametrize("task", ["pose", "obb", "classify", "semantic"])
def test_the_trainers_plots_and_validation_work(host_for, task):
    more = {"strategy": "advised", "ops": [ops.MixUp()] if task == "classify" else []}
    host = host_for(task, more, with_maps if task == "semantic" else None, epochs=1, batch=12)
    host.train()
    assert {"train_batch0.jpg", "results.csv"} <= {f.name for f in host.save_dir.iterdir()}
    assert host.loss.isfinite().all()
    assert host.metrics


@pytest.mark.parametrize("task", ["segment", "classify"])
def test_the_advice_is_inspects(host_for, task, monkeypatch, capsys):
    host = host_for(task, {"strategy": "advised"})
    feed = feed_of(host)
    record = json.loads((host.save_dir / "evenfeed.json").read_text())
    (Path(host.args.data).parent / "train/images/00-corrupt.png").unlink(missing_ok=True)
    capsys.readouterr()
    assert command(monkeypatch, "inspect", host.args.data, "--split", "train", "--json") == 0
    advice = json.loads(capsys.readouterr().out)["recommendation"]
    assert record["strategy"] == advice["strategy"] != "shuffle"
    assert parse_ops(record["ops"]) == parse_ops(advice["ops"])
    assert record["all_ops"] == [*map(repr, feed.ops)]


def test_recorded_ops_are_made_again_and_nothing_else_is_run():
    listed = [*ops.yolo(cutmix=1, copy_paste=1, bgr=1, until=3), *ops.imagenet(), *ops.rtdetr()]
    listed += [ops.CopyPaste(2), ops.Aim(), ops.Crop((0.5, 2)), ef.Augment(color=0.1)]
    assert parse_ops(map(repr, listed)) == listed
    for call in repr(ops.Pixels(len)), "print(1)", "Flip(p=print(1))", "Flip(":
        with pytest.raises(ValueError, match="cannot be made from text"):
            parse_ops([call])


def command(monkeypatch, *arguments):
    monkeypatch.setattr("sys.argv", ["evenfeed", *arguments])
    with pytest.raises(SystemExit) as end:
        main()
    return end.value.code


def test_the_command_trains_and_resumes_as_it_began(ultralytics, tmp_path, monkeypatch, capsys):  # noqa: F811
    from ultralytics.models.yolo.segment import SegmentationTrainer

    seen, preprocess = [], SegmentationTrainer.preprocess_batch

    def watch(host, batch):
        if host.epoch == 1 and not host.resume:
            raise yolo_train.InterruptError
        seen.extend(int(Path(name).stem) for name in batch["im_file"])
        return preprocess(host, batch)

    monkeypatch.setattr(SegmentationTrainer, "preprocess_batch", watch)
    data, record = yolo_train.write_data(tmp_path, "segment"), tmp_path / "run/evenfeed.json"
    settings = f"train data={data} model=yolo26n-seg.yaml copy_paste=0.3 cutmix=0.1 "
    settings += "perspective=0.0005 imgsz=64 batch=12 epochs=2 close_mosaic=0 device=cpu amp=False "
    settings += f"plots=False val=False project={tmp_path} name=run"
    with pytest.raises(yolo_train.InterruptError):
        command(monkeypatch, "yolo", "--strategy", "balanced", *settings.split())
    first = json.loads(record.read_text())
    assert "perspective=0.0005" in first["all_ops"][2]

    monkeypatch.setattr("ultralytics.utils.downloads.get_github_assets", pytest.fail)
    monkeypatch.setattr("ultralytics.utils.downloads.safe_download", pytest.fail)
    resume = "yolo", "train", "resume", f"model={tmp_path}/run/weights/last.pt"
    for fault, message in [
        ({"strategy": None}, "strategy is a function"),
        ({"ops": ["Pixels(function=blur)"]}, "Resume it there"),
        ({"feed": 3}, "cannot be read"),
    ]:
        record.write_text(json.dumps(first | fault))
        for form in resume, ("yolo", "train", f"resume={tmp_path}/run/weights/last.pt"):
            assert command(monkeypatch, *form) == 2
            assert message in capsys.readouterr().err
    record.write_text(json.dumps(first | {"ops": ["Gray(p=0.5)"]}))
    assert command(monkeypatch, *resume) == 0
    assert json.loads(record.read_text())["all_ops"] == [*first["all_ops"], "Gray(p=0.5)"]
    plans = [ef.Balanced(yolo_train.LABELS).plan(12, epoch=epoch) for epoch in (0, 1)]
    assert seen == np.concatenate(plans).tolist()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("val", "only trains"),
        ("train model=yolo11n.yaml data=x.yaml mosaic=3", "mosaic=3"),
    ],
)
def test_a_mistake_in_the_command_is_one_line(ultralytics, arguments, message, monkeypatch, capsys):  # noqa: F811
    assert command(monkeypatch, "yolo", *arguments.split()) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_the_command_starts_in_a_new_process():
    start = "import sys; from evenfeed.cli.main import main; "
    done = run_python(start + "sys.argv[1:] = 'yolo', 'train', 'epoch=3'; main()")
    assert done.returncode == 2
    assert "'epoch' is not a valid YOLO argument" in done.stderr
