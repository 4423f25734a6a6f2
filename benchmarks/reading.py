"""Reading a 100 MB COCO file, beside pycocotools."""

import json
import tempfile
from pathlib import Path
from statistics import median

from benchmarks import fresh
from benchmarks.results import Ratio, divide, print_table

FILE_BYTES = 100_000_000
COCO_SEPARATORS = (",", ": ")


def write_large_file(coco, target):
    """The real records, repeated under new ids and spaced as COCO's own files are."""
    file = json.loads((coco / "annotations" / "instances_train2017.json").read_bytes())
    images, annotations = [], []
    once = len(json.dumps([file["images"], file["annotations"]], separators=COCO_SEPARATORS))
    for copy in range(-(-FILE_BYTES // once)):
        shift = copy * 10**6
        images += [image | {"id": image["id"] + shift} for image in file["images"]]
        for record in file["annotations"]:
            ids = {"id": len(annotations) + 1, "image_id": record["image_id"] + shift}
            annotations.append(record | ids)
    large = file | {"images": images, "annotations": annotations}
    target.write_text(json.dumps(large, separators=COCO_SEPARATORS))


def reading(coco, cores, rounds):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "instances_large.json")
        write_large_file(coco, path)
        title = f"Reading {path.stat().st_size / 1e6:.0f} MB of COCO JSON"
        programs = [
            (f"data = load_dataset({str(path)!r})", "from evenfeed import load_dataset"),
            (f"data = COCO({str(path)!r})", "from pycocotools.coco import COCO"),
        ]
        ours, theirs = fresh.interleave(programs, rounds)
    rows = [
        (name, f"{median(seconds):.2f}", f"{median(peak):.0f}")
        for name, (seconds, peak) in (("ours", ours), ("pycocotools", theirs))
    ]
    print_table(title, ("", "seconds", "peak MB"), rows)
    return [
        Ratio("Reading speed / pycocotools", divide(theirs[0], ours[0]), at_least=5),
        Ratio("Reading peak memory / pycocotools", divide(ours[1], theirs[1]), at_most=0.5),
    ]
