"""Made-up detections, and their scores by pycocotools used in the plain way."""

import copy
import json
import warnings

import numpy as np
from pycocotools import mask as codec
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import evenfeed as ef
from evenfeed.plan.oriented_boxes import corners_of


def evaluate(*arguments, **options):
    """Test data is small, so the warning of too few objects is expected."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Too few")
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


def assert_equals_pycocotools(scores, file, results, kind="bbox", sigmas=None):
    truth = as_coco(file)
    reference = COCOeval(truth, truth.loadRes(copy.deepcopy(results)), kind)
    if sigmas is not None:
        reference.params.kpt_oks_sigmas = sigmas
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


def posed(points=17, seed=0):
    """A COCO file of crowded images with keypoints, and results. Some objects have no points."""
    rng, file, results = np.random.default_rng(seed), scenes({"a": 40, "b": 20}, seed), []
    for category in file["categories"]:
        category["keypoints"] = [f"p{k}" for k in range(points)]
    for n, each in enumerate(file["annotations"]):
        places = rng.random((points, 2)) * each["bbox"][2:] + each["bbox"][:2]
        flags = rng.integers(0, 3, (points, 1)) * (n % 7 > 0)
        each["keypoints"] = (np.hstack([places, flags]) * (flags > 0)).ravel().tolist()
        each |= {"image_id": n % 9, "num_keypoints": (flags > 0).sum().item()}
        each["iscrowd"] = int(n % 11 == 0)
        for spread in rng.uniform(0, 60 / points, 6):
            found = np.hstack([rng.normal(places, spread), np.ones((points, 1))]).ravel().tolist()
            ids = {key: each[key] for key in ("image_id", "category_id")}
            results.append(ids | {"keypoints": found, "score": round(rng.random(), 1)})
    return file, results


def turned(boxes):
    """[n, 8] of corners, from [n, 5] of centre, sides and radians."""
    return corners_of(np.asarray(boxes)).reshape(-1, 8)


def oriented(seed=0):
    """A COCO file of turned boxes, and results. Each has its corners, and `obb` for hotcoco."""
    rng = np.random.default_rng(seed)
    boxes = rng.uniform((60, 60, 10, 10, -3), (240, 140, 70, 40, 3), (60, 5))
    file, results = scenes({"a": 40, "b": 20}), []
    for n, (each, box) in enumerate(zip(file["annotations"], boxes, strict=True)):
        corners = turned([box]).reshape(4, 2)
        each |= {"image_id": n % 6, "obb": box.tolist(), "segmentation": turned([box]).tolist()}
        each["bbox"] = [*corners.min(axis=0).tolist(), *np.ptp(corners, axis=0).tolist()]
        for found in rng.normal(box, (1.5, 1.5, 2, 2, 0.08), (3, 5)):
            ids = {key: each[key] for key in ("image_id", "category_id")}
            shape = {"obb": found.tolist(), "poly": turned([found])[0].tolist()}
            results.append(ids | shape | {"score": round(rng.random(), 1)})
    return file, results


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
