"""Real models take the batches as they come, and the recipes agree with their own preprocessing."""

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from tests import exports
from tests.annotations.painted import faces, regions
from tests.builders import noise, shapes_dataset
from tests.recipes.test_augmentation import core

pytestmark = pytest.mark.framework

DATA = shapes_dataset(4)  # the last has no objects
AUGMENT = ef.Augment(color=0.2, copy_paste=0.5)


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    torch.manual_seed(0)
    return torch


def assert_learns(model, loss):
    loss.backward()
    gradients = [each.grad for each in model.parameters() if each.grad is not None]
    assert loss.isfinite()
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert sum(bool(gradient.any()) for gradient in gradients) > len(gradients) / 2


@pytest.mark.parametrize("name", ["retinanet_resnet50_fpn", "maskrcnn_resnet50_fpn"])
def test_torchvisions_detectors(torch, name):
    make = getattr(pytest.importorskip("torchvision.models.detection"), name)
    options = {"box_batch_size_per_image": 16} if "mask" in name else {}
    model = make(weights_backbone=None, num_classes=4, min_size=96, max_size=128, **options)
    recipe = ef.recipes.Torchvision(96, 128, masks="mask" in name, augment=AUGMENT)
    batch = next(iter(ef.Loader(DATA, recipe, 4, framework="torch")))
    assert_learns(model, sum(model(batch["images"], batch["targets"]).values()))

    plain = ef.Loader(
        shapes_dataset(30), ef.recipes.Torchvision(96, 128, mode="eval"), 30, framework="torch"
    )
    images = plain.batch(0, 0)["images"]
    assert model.transform(images)[0].image_sizes == [image.shape[1:] for image in images]


def test_keypoint_rcnn(torch):
    make = pytest.importorskip("torchvision.models.detection").keypointrcnn_resnet50_fpn
    sizes = {"min_size": 96, "max_size": 128}
    model = make(weights_backbone=None, num_keypoints=3, box_batch_size_per_image=8, **sizes)
    recipe = ef.recipes.Torchvision(**sizes, keypoints=True)
    batch = next(iter(ef.Loader(faces(2), recipe, 2, framework="torch")))
    losses = model(batch["images"], batch["targets"])
    assert losses["loss_keypoint"] > 0
    assert_learns(model, sum(losses.values()))


def test_segformer(torch):
    transformers = pytest.importorskip("transformers")
    config = transformers.SegformerConfig(num_labels=4, depths=[1] * 4)
    model = transformers.SegformerForSemanticSegmentation(config)
    recipe = ef.recipes.Segmentation(96, channels_first=True)
    batch = next(iter(ef.Loader(regions(), recipe, 4, framework="torch")))
    assert (batch["label_map"] == config.semantic_loss_ignore_index).any()
    assert_learns(model, model(batch["image"], labels=batch["label_map"]).loss)


def test_torchvision_opens_a_saved_dataset_whose_ids_were_mixed(torch, tmp_path):
    from torchvision.datasets import CocoDetection

    files = {"a.xml": exports.voc_file(exports.voc_object()), "a.jpg": None}
    exports.write(tmp_path / "voc", files)
    with pytest.warns(ef.EvenfeedWarning, match="Gave those new numbers"):
        ef.concat([DATA, ef.load_dataset(tmp_path / "voc")]).save(tmp_path / "both.json")
    image, objects = CocoDetection(tmp_path, tmp_path / "both.json")[4]
    assert (image.size, [each["bbox"] for each in objects]) == ((60, 40), [[4, 6, 10, 12]])


@pytest.mark.parametrize("masks", [False, True])
def test_transformers_detr(torch, masks):
    transformers = pytest.importorskip("transformers")
    backbone = transformers.ResNetConfig(
        embedding_size=8,
        hidden_sizes=[256, 512, 1024, 32],
        depths=[1] * 4,
        out_indices=[1, 2, 3, 4],
    )
    config = transformers.DetrConfig(
        backbone_config=backbone, num_labels=3, num_queries=8, encoder_layers=1, decoder_layers=1
    )
    model = (transformers.DetrForSegmentation if masks else transformers.DetrForObjectDetection)(
        config
    )
    batch = next(
        iter(
            ef.Loader(DATA, ef.recipes.Detr(96, 128, masks, augment=AUGMENT), 4, framework="torch")
        )
    )
    inputs = {name: batch[name] for name in ("pixel_values", "pixel_mask", "labels")}
    assert_learns(model, model(**inputs).loss)


def assert_as_the_processor(data, **sizes):
    transformers = pytest.importorskip("transformers")
    processor = transformers.DetrImageProcessor(
        size={"shortest_edge": sizes["min_size"], "longest_edge": sizes["max_size"]}
    )
    for batch in ef.Loader(data, ef.recipes.Detr(**sizes, mode="eval"), 8):
        samples = [data[item] for item in batch["index"]]
        annotations = [
            {
                "image_id": 0,
                "annotations": [
                    {
                        "bbox": [x0, y0, x1 - x0, y1 - y0],
                        "category_id": c,
                        "area": 1,
                        "iscrowd": crowd,
                    }
                    for (x0, y0, x1, y1), c, crowd in zip(
                        s.boxes.tolist(), s.labels.tolist(), s.is_crowd.tolist(), strict=True
                    )
                ],
            }
            for s in samples
        ]
        theirs = processor(
            [Image.fromarray(s.image) for s in samples],
            annotations=annotations,
            return_tensors="pt",
        )
        assert np.array_equal(batch["pixel_mask"], theirs["pixel_mask"])
        for ours, expected, mask in zip(
            batch["labels"], theirs["labels"], batch["pixel_mask"], strict=True
        ):
            # The processor divides by the padded size, which the model does not expect.
            share = np.tile([mask[0].mean(), mask[:, 0].mean()], 2)
            assert ours["boxes"] * share == pytest.approx(expected["boxes"].numpy(), abs=1e-5)
            assert ours["class_labels"].tolist() == expected["class_labels"].tolist()
    return np.abs(batch["pixel_values"] - theirs["pixel_values"].numpy()).mean()


def test_detr_has_the_processors_sizes_and_boxes():
    sizes = np.random.default_rng(0).integers(20, 200, (160, 2)).tolist()
    data = ef.Dataset.from_arrays(
        [noise(*s) for s in sizes], labels=[0] * 160, boxes=[[[2, 3, 11, 30]]] * 160
    )
    assert_as_the_processor(data, min_size=80, max_size=133)


def test_detr_equals_the_processor_on_coco(shared):
    data = ef.load_dataset(shared / "coco", split="val2017")
    assert assert_as_the_processor(data, min_size=800, max_size=1333) < 0.01


@pytest.mark.parametrize("enlarged", [1, 5])
def test_classification_is_within_two_grey_levels_of_torchvision(shared, enlarged, tmp_path):
    transforms = pytest.importorskip("torchvision.transforms")
    theirs = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224)])
    paths = ef.load_dataset(shared / "coco", split="val2017").paths
    if enlarged > 1:  # mosaics, as large photos with detail in every pixel
        for number, path in enumerate(paths[:8]):
            tiles = np.tile(Image.open(path).convert("RGB"), (enlarged, enlarged, 1))
            Image.fromarray(tiles).save(tmp_path / f"{number}.jpg", quality=90)
        paths = sorted(tmp_path.iterdir())
    recipe = ef.recipes.Classification(mode="eval", dtype="uint8")
    for path, sample in zip(
        paths, ef.Dataset.from_arrays(paths, labels=[0] * len(paths)), strict=True
    ):
        expected = np.int16(theirs(Image.open(path).convert("RGB")))
        assert np.abs(recipe(sample)["image"] - expected).mean() < 2


def test_the_albumentations_example():
    A = pytest.importorskip("albumentations")  # noqa: N806

    # As in docs/augmentation.md.
    def albumentations(sample, rng):
        steps = A.Compose(
            [A.RandomRotate90(p=1), A.RandomCrop(48, 48)],
            A.BboxParams("pascal_voc", label_fields=["keep"], clip=True),
            seed=int(rng.integers(2**32)),
        )
        masks = {"masks": sample.masks} if len(sample.labels) else {}
        out = steps(image=sample.image, bboxes=sample.boxes, keep=range(len(sample.boxes)), **masks)
        return sample.replace(
            image=out["image"], boxes=out["bboxes"], masks=out.get("masks"), keep=out["keep"]
        )

    augment = ef.Augment(scale=(1, 1), transform=albumentations)
    recipe = ef.recipes.Detection(96, masks=True, augment=augment, dtype="uint8")
    batch, again = (
        ef.Loader(shapes_dataset(24), recipe, 24, workers=n).batch(0, 0) for n in (0, 3)
    )
    assert np.array_equal(batch["image"], again["image"])
    assert 0 < batch["num_boxes"].sum() < len(shapes_dataset(24).objects)
    for image, classes, masks, boxes in zip(
        *map(batch.get, ("image", "classes", "masks", "boxes")), strict=True
    ):
        assert not (core(image.any(axis=2)) & ~masks.any(axis=0)).any()
        for label, mask, (y0, x0, y1, x1) in zip(
            classes, masks, boxes.round().astype(int), strict=True
        ):
            assert (image[core(mask), label] > 127).all()
            assert mask[y0:y1, x0:x1].sum() == mask.sum()
