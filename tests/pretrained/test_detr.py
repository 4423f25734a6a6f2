"""A pretrained DETR scores through our batches as it does one image at a time.

Agreeing with another preprocessor does not show that a model is fed rightly. `make weights` fetches
the model, and `make test-pretrained` runs this.
"""

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import evenfeed as ef

pytestmark = pytest.mark.pretrained

NAME = "facebook/detr-resnet-50"
SIZES = {"min_size": 480, "max_size": 800}


@pytest.fixture(scope="module")
def model():
    transformers = pytest.importorskip("transformers")
    return transformers.DetrForObjectDetection.from_pretrained(NAME).eval().requires_grad_(False)


@pytest.fixture(scope="module")
def processor():
    transformers = pytest.importorskip("transformers")
    size = {"shortest_edge": SIZES["min_size"], "longest_edge": SIZES["max_size"]}
    return transformers.DetrImageProcessor(size=size)


@pytest.fixture(scope="module")
def file(shared):
    return shared / "coco/annotations/instances_val2017.json"


def mean_ap(file, results, ids):
    truth = COCO(file)
    evaluation = COCOeval(truth, truth.loadRes(results), "bbox")
    evaluation.params.imgIds = ids.tolist()
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    return evaluation.stats[0]


def one_at_a_time(model, processor, data):
    """Transformers' own way, with no padding."""
    for image_id, path in zip(data.ids.tolist(), data.paths, strict=True):
        image = Image.open(path).convert("RGB")
        outputs = model(**processor(image, return_tensors="pt"))
        (found,) = processor.post_process_object_detection(outputs, 0, [image.size[::-1]])
        rows = zip(*(found[key].tolist() for key in ("boxes", "scores", "labels")), strict=True)
        for (x0, y0, x1, y1), score, label in rows:
            box = [x0, y0, x1 - x0, y1 - y0]
            yield {"image_id": image_id, "category_id": label, "bbox": box, "score": score}


def in_our_batches(model, processor, data):
    label_of = np.full(model.config.num_labels, -1)
    label_of[data.class_ids] = range(len(data.classes))
    loader = ef.Loader(data, ef.recipes.Detr(**SIZES, mode="eval"), 4, framework="torch")
    for batch in loader:
        mask = batch["pixel_mask"]
        sizes = [*zip(mask[:, :, 0].sum(1).tolist(), mask[:, 0].sum(1).tolist(), strict=True)]
        found = processor.post_process_object_detection(
            model(batch["pixel_values"], mask), 0, sizes
        )
        boxes, scores = ([each[key] for each in found] for key in ("boxes", "scores"))
        classes = [label_of[each["labels"]] for each in found]
        yield from loader.to_coco(batch, boxes, scores, classes, box_format="xyxy")


def test_batches_score_as_single_images_do(model, processor, file):
    data = ef.load_dataset(file)
    alone, ours = (
        mean_ap(file, list(way(model, processor, data)), data.ids)
        for way in (one_at_a_time, in_our_batches)
    )
    print(f"mAP on {len(data)} images: {alone:.4f} one at a time, and {ours:.4f} in our batches")
    assert alone > 0.3
    assert ours == pytest.approx(alone, abs=0.015)


def test_padding_does_not_change_the_loss_of_the_boxes(model, file):
    import torch

    data = ef.load_dataset(file)
    shapes = data.sizes[:, 0] / data.sizes[:, 1]
    pair, recipe = (
        data.subset([shapes.argmin(), shapes.argmax()]),
        ef.recipes.Detr(**SIZES, mode="eval"),
    )

    def box_loss(batch):
        """Summed over the objects."""
        ids = torch.tensor(data.class_ids)
        labels = [each | {"class_labels": ids[each["class_labels"]]} for each in batch["labels"]]
        losses = model(batch["pixel_values"], batch["pixel_mask"], labels=labels).loss_dict
        return losses["loss_bbox"].item() * sum(len(each["boxes"]) for each in labels)

    alone, padded = (
        sum(map(box_loss, ef.Loader(pair, recipe, count, framework="torch"))) for count in (1, 2)
    )
    assert padded == pytest.approx(alone, rel=0.25)
