"""`evaluate` on a file of many detections, beside pycocotools."""

import json
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.fresh import measure
from benchmarks.results import Ratio, print_table

IMAGES, CLASSES, OBJECTS, DETECTIONS = 1_000, 80, 7, 300

OURS = "ap = ef.evaluate(results, ef.load_dataset(truth)).ap", "import evenfeed as ef"
# It is given only the one range of areas and the one limit that evaluate reports.
PYCOCOTOOLS = (
    """
coco = COCO(truth)
run = COCOeval(coco, coco.loadRes(results), "bbox")
run.params.areaRng, run.params.maxDets = run.params.areaRng[:1], [100]
run.evaluate()
run.accumulate()
ap = run.eval["precision"].mean()
""",
    "from pycocotools.coco import COCO; from pycocotools.cocoeval import COCOeval",
)


def write_files(folder, images=IMAGES):
    """Each detection lies near an object, and a third of them have its class."""
    rng = np.random.default_rng(0)
    boxes = rng.uniform((0, 0, 20, 20), (440, 280, 200, 200), (images * OBJECTS, 4)).round(2)
    labels = rng.integers(1, CLASSES + 1, len(boxes))
    near = np.arange(images).repeat(DETECTIONS) * OBJECTS
    near += rng.integers(OBJECTS, size=len(near))
    errors = rng.normal(0, 0.2, (len(near), 4))
    found = boxes[near] + errors * np.tile(boxes[near, 2:], 2)
    called = np.where(rng.random(len(near)) < 1 / 3, labels[near], rng.choice(labels, len(near)))
    scores = (rng.random(len(near)) * np.exp(-3 * abs(errors).sum(axis=1))).round(5)

    def records(**columns):
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        return [dict(zip(columns, row, strict=True)) for row in rows]

    rows, area = np.arange(len(boxes)), boxes[:, 2] * boxes[:, 3]
    objects = {"image_id": rows // OBJECTS, "category_id": labels, "bbox": boxes, "area": area}
    size = {"height": 480, "width": 640}
    truth = {
        "info": {},
        "images": [{"id": n, "file_name": f"{n}.jpg"} | size for n in range(images)],
        "annotations": records(id=rows + 1, iscrowd=rows * 0, **objects),
        "categories": [{"id": n + 1, "name": f"class {n}"} for n in range(CLASSES)],
    }
    results = records(
        image_id=near // OBJECTS, category_id=called, bbox=found.round(3), score=scores
    )
    files = [folder / "truth.json", folder / "results.json"]
    for file, content in zip(files, (truth, results), strict=True):
        file.write_text(json.dumps(content))
    return list(map(str, files))


def scoring(coco, cores, rounds):
    """Each side starts in a new process, so its time includes its imports. Both must agree."""
    with tempfile.TemporaryDirectory() as folder:
        names = f"truth, results = {write_files(Path(folder))!r}"
        kept = Path(folder, "figures")

        def timed(code, imports):
            keep = f"print(ap, file=open({str(kept)!r}, 'a'))"
            return measure(f"{imports}\n{code}\n{keep}", names)

        timed(*OURS)  # It compiles the kernels.
        pairs = [(timed(*OURS), timed(*PYCOCOTOOLS)) for _ in range(min(rounds, 2))]
        assert np.ptp(np.loadtxt(kept)) < 1e-12
    rows = zip(("evenfeed", "pycocotools"), np.median(pairs, axis=0), strict=True)
    print_table(
        f"Scoring {IMAGES * DETECTIONS:,} boxes",
        ("", "seconds", "peak MB"),
        [(name, f"{seconds:.1f}", f"{peak:.0f}") for name, (seconds, peak) in rows],
    )
    return [
        Ratio("evaluate, speed over pycocotools'", [b[0] / a[0] for a, b in pairs], at_least=2),
        Ratio("evaluate, memory over pycocotools'", [a[1] / b[1] for a, b in pairs]),
    ]
