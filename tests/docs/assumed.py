"""What each page of the manual takes for granted: the reader's files, models and variables.

A function named after a page writes that page's files into the working folder, and gives its names.
"""

import json
import os
from glob import glob
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import numpy as np

import evenfeed as ef
from tests import exports
from tests.annotations.painted import faces
from tests.builders import encoded, shapes_dataset
from tests.local_ray import local_ray

DATA = shapes_dataset(16)
Y = [0] * 90 + [1] * 10


def assumed_by(page, stack):
    """`stack` ends what a page needs running."""
    common = {"ef": ef, "np": np, "json": json, "data": DATA, "y": Y}
    common["recipe"] = ef.recipes.RetinaNet(128, flat=True)
    return common | (globals().get(page.lower(), lambda _: {})(stack) or {})


def write_coco():
    for split in "train2017", "val2017":
        DATA.save(f"coco/annotations/instances_{split}.json")


def readme(_):
    exports.yolo_project(Path("aquarium"))
    untrained_yolo_class()  # It puts a font where Ultralytics would download one.
    return {"my_dataset": range(len(Y)), "model": lambda image, classes, boxes: image.mean()}


def cli(_):
    exports.yolo_project(Path("aquarium"))


def data(stack):
    import datasets

    from tests import imports
    from tests.formats.test_tar_shards import samples, shard
    from tests.s3_server import S3Server

    exports.yolo_project(Path("aquarium"))
    voc = Path("VOCdevkit/VOC2007")
    exports.as_voc(DATA, voc)
    exports.write(voc, {"ImageSets/Main/trainval.txt": "0\n1\n"})
    for n in range(2):
        shard(Path(f"shards/train-00{n}.tar"), samples(range(3 * n, 3 * n + 3)))
    write_coco()
    stack.enter_context(S3Server(os.environ.__setitem__, "bucket")).upload(Path("coco").resolve())
    write_kaldi()
    lines = (json.dumps({"audio_filepath": f"{lang}.wav", "lang": lang}) for lang in ("zu", "ta"))
    files = {"train.csv": "id,breed\nc,pug\n", "train_images/c.jpg": None}
    files |= {"manifest.json": "\n".join(lines)}
    exports.write(Path(), files | {"hub.parquet": imports.table_bytes(imports.image_rows(4))})
    rows = datasets.Dataset.from_parquet("hub.parquet", cache_dir="cache")
    names = {"hub_dataset": datasets.DatasetDict(train=rows)}
    return names | {"paths": sorted(Path("coco").rglob("*.png"))[:2]}


def segmentation(stack):
    steps = ef.Loader.steps
    stack.enter_context(mock.patch.object(ef.Loader, "steps", lambda self, _: steps(self, 2)))
    classes = np.uint8([0, 0, 1, 2, 11]).repeat(480).reshape(40, 60)
    for n in range(3):
        files = {f"train/{n}.jpg": None, f"trainannot/{n}.png": encoded(classes, "PNG")}
        exports.write(Path("camvid"), files)
    exports.write(Path("lanes"), {"images/a.jpg": None, "masks/a.png": encoded(classes > 0, "PNG")})


def augmentation(_):
    import albumentations

    return {"A": albumentations}


def extending(_):
    import cv2
    import lmdb

    with lmdb.open("photos.lmdb") as store, store.begin(write=True) as transaction:
        for item, sample in enumerate(DATA):
            transaction.put(b"%08d" % item, encoded(sample.image))
    return {"cv2": cv2, "lmdb": lmdb, "labels": [0, 1] * 8}


def write_kaldi():
    speakers = "".join(f"u{n:02} s{n % 4}\n" for n in range(64))
    seconds = "".join(f"u{n:02} {1 + n / 8}\n" for n in range(64))
    exports.write(Path("data/train"), {"utt2spk": speakers, "utt2dur": seconds})


def exporting(_):
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    exports.yolo_project(Path("aquarium"))
    exports.as_voc(DATA, Path("more_fish"))
    pixels = np.zeros((8, 8, 3), np.uint8)
    people = ef.Dataset.from_arrays([pixels] * 1000, labels=["person", "other"] * 500)
    for folder in "coco", "moved/coco":
        people.save(f"{folder}/annotations/instances_val2017.json")
    features = np.random.default_rng(0).random((100, 3))
    names = {"X": features, "tags": features < 0.4, "patients": np.arange(100) // 2}
    names |= {"cross_val_score": cross_val_score, "classifier": DecisionTreeClassifier()}
    return names | {"model": lambda image: image.mean(), "report": print}


def scoring(_):
    def detect(batch):
        """A perfect detector."""
        return batch["boxes"], np.ones(batch["classes"].shape), batch["classes"]

    exports.yolo_project(Path("aquarium"))
    Path("shuffled-0.json").write_text("[]")
    streets = ef.Dataset.from_arrays([DATA[0].image], label_maps=[DATA[0].image[..., 0] % 2])
    names = {"detect": detect, "glob": glob, "logits": np.eye(2)[Y], "y_val": Y}
    return names | {"streets": streets, "segment": lambda image: image[..., 0] % 2}


def strategies(_):
    import torch

    names = {"torch": torch, "model": torch.nn.Linear(1, 2), "real": DATA, "synthetic": DATA}
    return names | {"inputs": torch.ones(len(Y), 1), "targets": torch.tensor(Y)}


def resuming(_):
    saved = ef.Loader(DATA, ef.recipes.RetinaNet(128), 16, strategy=ef.RepeatFactor(DATA))
    saved.set_epoch(10)
    return {"checkpoint": {"loader": saved.state_dict()}}


def recipes(_):
    import timm
    import torch

    def model(*lists, **padded):
        """The tests in tests/frameworks give such batches to the real models."""
        assert len({len(each) for each in (*lists, *padded.values())}) == 1
        return SimpleNamespace(loss=0)

    def predict(batch):
        """A perfect RetinaNet."""
        return batch["box_targets"], batch["cls_targets"]

    def suppress(boxes, logits):
        return boxes[:, :5], np.ones((len(boxes), 5)), np.zeros((len(boxes), 5), int)

    faces().save("coco/annotations/person_keypoints_train2017.json")
    ship = {"labelTxt/P1.txt": "9 9 30 9 30 20 9 20 ship 0", "images/P1.png": None}
    exports.write(Path("dota/train"), ship)
    photos = ef.Dataset.from_arrays([each.image for each in DATA], labels=[0] * 12 + [1] * 4)
    yolo = SimpleNamespace(loss=lambda batch: (batch["img"].mean(), batch["bboxes"]))
    names = {"timm": timm, "torch": torch, "photos": photos, "yolo": yolo}
    return names | {"model": model, "predict": predict, "suppress": suppress}


def untrained_yolo_class(**briefer):
    import ultralytics

    class Untrained(ultralytics.YOLO):
        """It needs no download, and trains briefly."""

        def __init__(self, weights):
            super().__init__(weights.replace(".pt", ".yaml"))

        def train(self, **given):
            brief = {"epochs": 1, "imgsz": 32, "plots": False, "amp": False, "val": False}
            return super().train(project=str(Path.cwd()), device="cpu", **given | brief | briefer)

    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()
    return Untrained


def yolo(stack):
    brief = untrained_yolo_class(fraction=0.05, max_det=2, conf=1e-6)
    stack.enter_context(mock.patch("ultralytics.YOLO", brief))


def tiny_trainer_run():
    import torch
    from transformers import TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, x, labels):
            return {"loss": torch.nn.functional.cross_entropy(super().forward(x), labels)}

    arguments = TrainingArguments("run", max_steps=2, use_cpu=True, save_strategy="no")
    rows = [{"x": [1.0], "label": label} for label in Y]
    return {"model": Model(1, 2), "arguments": arguments, "rows": rows}


def samplers(_):
    from torch.utils.data import DataLoader

    from tests.frameworks.test_transformers_models import tiny

    names = {"dataset": range(len(Y)), "DataLoader": DataLoader}
    names |= tiny_trainer_run() | {"vit": tiny("ViT"), "loss_by_item": lambda: np.array(Y) / 2}
    names["data"] = ef.Dataset.from_arrays([each.image for each in DATA], labels=[0, 1, 2, 0] * 4)
    names |= {"validation_loss_by_class": lambda: {0: 0.2, 1: 0.9}}
    # tests/frameworks/jobs/espnet_task.py runs the page's task on ESPnet's real builder.
    return names | {"ASRTask": object}


def loader(stack):
    import jax
    import torch

    # The block only makes its Loader, so a GPU that is merely counted will do.
    stack.enter_context(mock.patch.object(torch.cuda, "device_count", return_value=1))
    ray = SimpleNamespace(init=lambda address: stack.enter_context(local_ray(cores=1)))
    return {"jax": jax, "mesh": jax.make_mesh((1,), ("data",)), "ray": ray}


def streams(_):
    import jax
    import torch

    rng, iou = np.random.default_rng(0), torch.linspace(0, 1, 9)
    shapes = {"observation": (64, 17), "action": 64, "reward": 64}
    return {
        "model": torch.nn.Conv2d(3, 4, 1),
        "images": torch.zeros(2, 3, 8, 8),
        "ids": torch.arange(128).reshape(2, 8, 8) // 32,
        "maps": np.ones((2, 8, 8), np.uint8),
        "jax": jax,
        "features": rng.random((2, 50, 4)),
        "instances": rng.integers(-1, 5, (2, 50)),
        "seed": 0,
        "step": 0,
        "contrastive_loss": lambda ids, points: points[ids == 0].var(),
        "steps": [{name: rng.random(shape) for name, shape in shapes.items()}] * 2,
        "rows": [{"label": label} for label in Y],
        "DataLoader": torch.utils.data.DataLoader,
        "learn": len,
        "writer": print,
        "compute_loss": len,
        "box_loss": 0.5,
        "iou": iou,
        "positive": iou > 0.5,
    }
