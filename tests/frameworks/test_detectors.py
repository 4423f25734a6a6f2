"""`Yolo`, `RTDetr` and the ops, beside the real models and the originals of their augmentation."""

import shutil
from pathlib import Path

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops
from tests import exports
from tests.annotations.painted import corners, faces
from tests.builders import noise, refused_as_argument, shapes_dataset
from tests.frameworks.test_models import assert_learns
from tests.ops.lists import Planned

pytestmark = pytest.mark.framework

DATA = shapes_dataset(4)


@pytest.fixture
def ultralytics():
    """It downloads a font for its plots, even when told to stay offline, unless it has one."""
    ultralytics, matplotlib = map(pytest.importorskip, ("ultralytics", "matplotlib"))
    font = Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf")
    shutil.copyfile(font, ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf")
    return ultralytics


def smooth(height, width):
    cv2 = pytest.importorskip("cv2")
    return cv2.resize(
        noise(height // 4, width // 4), (width, height), interpolation=cv2.INTER_CUBIC
    )


def test_the_warp_agrees_with_opencvs():
    cv2, image = pytest.importorskip("cv2"), smooth(120, 160)
    sample = ef.Dataset.from_arrays([image], labels=[0])[0]
    recipe = ef.recipes.Detection(128, augment=[ops.Affine((0.8, 2), 180, 0.2, 10)], dtype="uint8")
    for seed in range(10):
        row = recipe(sample, seed)
        matrix = row["matrix"].astype(float)
        matrix[:, 2] += (matrix[:, :2].sum(axis=1) - 1) / 2  # OpenCV's whole numbers are centres.
        is_inside = cv2.warpAffine(np.full_like(image, 255), matrix, (128, 128)) == 255
        differences = row["image"].astype(int) - cv2.warpAffine(image, matrix, (128, 128))
        assert np.abs(differences[is_inside]).max() <= 3


def test_hsv_agrees_with_opencvs():
    cv2, image = pytest.importorskip("cv2"), noise(40, 40)
    sample = ef.Dataset.from_arrays([image], labels=[0])[0]
    for seed in range(10):
        row = Planned(40, augment=[ops.HSV(0.5)], dtype="uint8")(sample, seed)
        hue, saturation, value = row["layers"][0]["color"][0, 3:6]
        h, s, v = cv2.split(cv2.cvtColor(image.astype(np.float32) / 255, cv2.COLOR_RGB2HSV))
        changed = (
            (h + 360 * hue) % 360,
            (s * (1 + saturation)).clip(0, 1),
            (v * (1 + value)).clip(0, 1),
        )
        expected = 255 * cv2.cvtColor(np.dstack(changed).astype(np.float32), cv2.COLOR_HSV2RGB)
        assert np.abs(row["image"] - expected).max() <= 1


def test_photometric_agrees_with_torchvisions():
    torch, image = pytest.importorskip("torch"), noise(32, 32)
    from torchvision.transforms.v2 import functional

    sample = ef.Dataset.from_arrays([image], labels=[0])[0]
    for seed in range(10):
        row = Planned(32, augment=[ops.Photometric(p=1)], dtype="uint8")(sample, seed)
        steps, expected = row["layers"][0]["color"], torch.tensor(image).permute(2, 0, 1) / 255
        expected = functional.adjust_brightness(expected, 1 + steps[0, 0])
        expected = functional.adjust_contrast(expected, 1 + steps[1, 0])
        expected = functional.adjust_saturation(expected, 1 + steps[2, 0])
        expected = functional.adjust_hue(expected, steps[2, 3])
        expected = functional.adjust_contrast(expected, 1 + steps[3, 0])
        assert np.abs(row["image"] - 255 * expected.permute(1, 2, 0).numpy()).max() <= 1


@pytest.mark.parametrize("size", [64, 160])
def test_eval_boxes_and_pixels_are_ultralytics_own(ultralytics, tmp_path, size):
    from ultralytics.data.dataset import YOLODataset

    data = shapes_dataset(24)
    exports.as_yolo(data, tmp_path)
    described = {"names": dict(enumerate(data.classes)), "channels": 3}
    recipe = ef.recipes.Yolo(size, mode="eval").bind(data)
    for theirs in YOLODataset(str(tmp_path / "images"), imgsz=size, augment=False, data=described):
        ours = recipe(data[int(Path(theirs["im_file"]).stem)])
        assert size * ours["bboxes"] == pytest.approx(size * theirs["bboxes"].numpy(), abs=0.01)
        assert np.array_equal(ours["cls"], theirs["cls"])
        assert np.abs(ours["img"] - theirs["img"].numpy().astype(int)).mean() < 1


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("yolo11n", {}),
        ("yolo11n-seg", {"task": "segment"}),
        ("yolo26n-seg", {"task": "segment", "overlap_mask": False, "mask_ratio": 2}),
    ],
)
def test_yolos_losses_take_the_batch(ultralytics, name, options):
    from ultralytics.cfg import get_cfg
    from ultralytics.nn import tasks

    kind = tasks.SegmentationModel if options else tasks.DetectionModel
    model = kind(f"{name}.yaml", nc=3, verbose=False)
    model.args = get_cfg(overrides=options)
    batch = ef.Loader(DATA, ef.recipes.Yolo(128, **options), 4, framework="torch").batch(0, 0)
    losses = model.loss(batch | {"img": batch["img"] / 255})[0]
    assert (losses[:3] > 0).all()
    assert_learns(model, losses.sum())


@pytest.mark.parametrize("task", ["pose", "obb"])
def test_yolos_pose_and_obb_losses_take_the_batch(ultralytics, task):
    from ultralytics.cfg import get_cfg
    from ultralytics.nn import tasks

    kind, shape = (
        (tasks.PoseModel, {"data_kpt_shape": (3, 3)}) if task == "pose" else (tasks.OBBModel, {})
    )
    model = kind(f"yolo11n-{task}.yaml", nc=3, verbose=False, **shape)
    model.args = get_cfg()
    recipe = ef.recipes.Yolo(128, task=task, augment=ops.yolo(task=task, degrees=45))
    batch = ef.Loader(faces(4), recipe, 4, framework="torch").batch(0, 0)
    losses = model.loss(batch | {"img": batch["img"] / 255})[0]
    assert (losses[:3] > 0).all()
    assert_learns(model, losses.sum())


def test_oriented_boxes_are_cut_as_ultralytics_cuts_them(ultralytics, tmp_path):
    from ultralytics.utils.instance import Instances
    from ultralytics.utils.ops import resample_segments, xyxyxyxy2xywhr

    points = corners(30, 20, 30, 12, 0.4)
    row = " ".join(map(str, points.ravel()))
    exports.write(tmp_path, {"labelTxt/a.txt": f"{row} ship 0", "images/a.png": None})
    data, augment = ef.load_dataset(tmp_path), [ops.Affine((1, 2), 180, 0.6), ops.Drop(0.01)]
    recipe, shares = ef.recipes.Yolo(128, task="obb", augment=augment).bind(data), []
    for row in (recipe(data[0], seed) for seed in range(60)):
        moved = points @ row["matrix"][:, :2].T + row["matrix"][:, 2]
        for ours in row["bboxes"] * (128, 128, 128, 128, 1):
            outline = np.array(resample_segments([moved.astype(np.float32)], 5))
            theirs = Instances(np.zeros((1, 4), np.float32), outline, None, "xyxy", False)
            whole = xyxyxyxy2xywhr(theirs.segments)[0]
            theirs.clip(128, 128, preserve_obb=True)
            assert ours == pytest.approx(xyxyxyxy2xywhr(theirs.segments)[0], abs=0.01)
            shares.append(ours[2] * ours[3] / (whole[2] * whole[3]))
    assert np.count_nonzero(np.array(shares) < 0.9) > 15


def test_oriented_boxes_agree_with_opencvs(tmp_path):
    cv2, rng = pytest.importorskip("cv2"), np.random.default_rng(0)
    points = corners(30, 20, 30, 12, 0.4) + rng.uniform(-2, 2, (4, 2))
    row = " ".join(map(str, points.ravel()))
    exports.write(tmp_path, {"labelTxt/a.txt": f"{row} ship 0", "images/a.png": None})
    data, augment = ef.load_dataset(tmp_path), [ops.Flip(), ops.Affine((0.5, 1), 180, 0.1, 10)]
    recipe = ef.recipes.Detection(128, oriented=True, augment=augment).bind(data)

    def points_of(box):
        return np.rint(5 * cv2.boxPoints(box) + 400).astype(np.int32)

    for seed in range(50):
        row = recipe(data[0], seed)
        moved = points @ row["matrix"][:, :2].T + row["matrix"][:, 2]
        x, y, width, height, angle = row["oriented_boxes"][0].tolist()
        theirs = cv2.minAreaRect(moved.astype(np.float32))
        ours = (x, y), (width, height), np.degrees(angle)
        a, b = (  # OpenCV's exact intersection fails on boxes that nearly coincide.
            cv2.fillConvexPoly(np.zeros((1500, 1500), np.uint8), points_of(box), 1)
            for box in (ours, theirs)
        )
        assert (a & b).sum() > 0.99 * (a | b).sum()


@pytest.mark.parametrize("name", ["RTDetr", "DFine"])
def test_transformers_losses_take_the_batch(name):
    transformers = pytest.importorskip("transformers")
    config = getattr(transformers, f"{name}Config")(num_labels=3, decoder_layers=2, num_queries=30)
    model = getattr(transformers, f"{name}ForObjectDetection")(config).train()
    batch = ef.Loader(DATA, ef.recipes.RTDetr(96), 4, framework="torch").batch(0, 0)
    assert_learns(model, model(batch["pixel_values"], labels=batch["labels"]).loss)


def test_batches_without_a_batch_axis_are_refused_where_one_is_needed():
    jax = pytest.importorskip("jax")
    sharding = jax.NamedSharding(jax.make_mesh((1,), ("data",)), jax.P("data"))
    with refused_as_argument("joins the objects"):
        ef.Loader(DATA, ef.recipes.Yolo(32), 2, framework="jax", device=sharding)
    with refused_as_argument("joins the objects"):
        ef.adapters.tensorflow.as_dataset(ef.Loader(DATA, ef.recipes.Yolo(32), 2))
