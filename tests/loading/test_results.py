import json
import math
import warnings

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import evenfeed as ef
from tests.builders import coco_file


@pytest.mark.parametrize("class_ids", ["dense", "from_one", "source"])
def test_results_are_in_original_pixels_with_the_files_ids(load, class_ids):
    data = load(coco_file())
    recipe = ef.recipes.Detection(100, class_ids=class_ids, augment=ef.Augment(1, (0.5, 0.9)))
    loader = ef.Loader(data, recipe, 5, strategy=ef.Sequential(data), pad_last=True)
    (batch,) = loader
    results = loader.to_coco(batch, batch["boxes"], np.full((5, 2), 0.25), batch["classes"])
    assert json.loads(json.dumps(results)) == [
        {
            "image_id": 30,
            "category_id": 3,
            "score": 0.25,
            "bbox": pytest.approx([4, 6, 10, 12], abs=1e-4),
        },
        {
            "image_id": 10,
            "category_id": 7,
            "score": 0.25,
            "bbox": pytest.approx([1.5, 2, 10, 20], abs=1e-4),
        },
    ]


def test_quoted_ids_go_back_in_quotes(load):
    file = coco_file()
    for record in (record for records in file.values() for record in records):
        record.update({key: str(record[key]) for key in record if key.endswith("id")})
    with warnings.catch_warnings(action="ignore"):
        loader = ef.Loader(load(file), ef.recipes.Detection(60, mode="eval"), 2)
    (result,) = loader.to_coco(loader.batch(0, 0), [[[0, 0, 9, 9]], []], [[1], []], [[1], []])
    assert (result["image_id"], result["category_id"]) == ("30", "3")


def test_decoded_targets_score_a_perfect_ap(shared):
    path = shared / "coco/annotations/instances_val2017.json"
    recipe = ef.recipes.RetinaNet(320, mode="eval", flat=True)
    loader, results = ef.Loader(ef.load_dataset(path), recipe, 16, pad_last=True), []
    for batch in loader:
        boxes = ef.decode_boxes(batch["box_targets"], batch["anchor_boxes"])
        results += loader.to_coco(batch, boxes, np.ones(boxes.shape[:2]), batch["cls_targets"])
    distinct = []
    for result in results:
        twins = (seen for seen in distinct[-100:] if seen["image_id"] == result["image_id"])
        if not any(math.dist(seen["bbox"], result["bbox"]) < 0.01 for seen in twins):
            distinct.append(result)
    truth = COCO(path)
    evaluation = COCOeval(truth, truth.loadRes(distinct), "bbox")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"batch": {}}, "batch must be one that this loader gave"),
        ({"scores": np.ones((3, 1))}, "scores has 3 entries, but the batch has 2 images"),
        ({"boxes": np.ones((2, 1, 5))}, r"Image 0 needs boxes \[n, 4\].* got \[1, 5\]"),
        ({"classes": [[0], [4]]}, r"classes\[1\] holds 4, which this recipe never writes"),
        ({"classes": [[0.9], [0.2]]}, "whole numbers"),
    ],
)
def test_bad_detections_are_named(small, change, message):
    loader = ef.Loader(small, ef.recipes.Detection(16), 2)
    arguments = {"boxes": np.ones((2, 1, 4)), "scores": np.ones((2, 1)), "classes": [[0], [1]]}
    with pytest.raises(ValueError, match=message):
        loader.to_coco(**{"batch": loader.batch(0, 0)} | arguments | change)
