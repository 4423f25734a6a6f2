"""Made-up detections, and their scores by pycocotools used in the plain way."""

import copy
import json
import warnings

import numpy as np
from pycocotools import mask as codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import evenfeed as ef


def evaluate(*arguments, **options):
    """Test data is small, so the warning of too few objects is expected."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Too few objects")
        return ef.evaluate(*arguments, **options)


def saved(data, folder):
    data.save(folder / "saved.json")
    return json.loads((folder / "saved.json").read_text())


def as_coco(file):
    coco = COCO()
    coco.dataset = {"info": {}} | copy.deepcopy(file)
    coco.createIndex()
    return coco


def perfect(file):
    keys = "image_id", "category_id", "bbox"
    return [{key: each[key] for key in keys} | {"score": 0.9} for each in file["annotations"]]


def detections(file, masks=False, seed=0):
    """Two for each object, moved and at times of another class. Many scores are equal."""
    rng, coco, results = np.random.default_rng(seed), as_coco(file), []
    class_ids = [each["id"] for each in file["categories"]]
    for each in file["annotations"] * 2:
        other = class_ids[rng.integers(len(class_ids))]
        record = {
            "image_id": each["image_id"],
            "category_id": each["category_id"] if rng.random() < 0.8 else other,
            "score": round(rng.random(), 1),
        }
        noise = rng.normal(0, 0.08, 4) * np.tile(each["bbox"][2:], 2)
        if masks:
            moved = np.roll(codec.decode(coco.annToRLE(each)), noise[:2].astype(int), (1, 0))
            record["segmentation"] = codec.encode(np.asfortranarray(moved))
        else:
            record["bbox"] = (each["bbox"] + noise).tolist()
        results.append(record)
    return results


def assert_equals_pycocotools(scores, file, results, kind="bbox"):
    truth = as_coco(file)
    reference = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
    reference.evaluate()
    reference.accumulate()
    reference.summarize()
    assert 0 < scores.ap < 1
    np.testing.assert_allclose([scores.ap, scores.ap50], reference.stats[:2], atol=1e-9)
    precision = reference.eval["precision"][..., 0, -1]
    precision = np.where(precision < 0, np.nan, precision)
    order = [scores.classes.index(truth.cats[id]["name"]) for id in reference.params.catIds]
    np.testing.assert_allclose(scores.class_ap[order], precision.mean(axis=(0, 1)), atol=1e-9)
    np.testing.assert_allclose(scores.class_ap50[order], precision[0].mean(axis=0), atol=1e-9)


def scenes(counts, seed=0):
    """A COCO file with counts[name] objects of each class, one in each image of 300 x 200."""
    rng = np.random.default_rng(seed)
    labels = np.repeat(np.arange(len(counts)), list(counts.values())).tolist()
    boxes = np.hstack(
        [rng.uniform(0, (220, 120), (len(labels), 2)), rng.uniform(20, 80, (len(labels), 2))]
    )
    return {
        "images": [
            {"id": n, "file_name": f"{n}.jpg", "height": 200, "width": 300}
            for n in range(len(labels))
        ],
        "annotations": [
            {"id": n + 1, "image_id": n, "category_id": label + 1, "bbox": box}
            | {"area": box[2] * box[3], "iscrowd": 0}
            for n, (label, box) in enumerate(zip(labels, boxes.round(2).tolist(), strict=True))
        ],
        "categories": [{"id": label + 1, "name": name} for label, name in enumerate(counts)],
    }
