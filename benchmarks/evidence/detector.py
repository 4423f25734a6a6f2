"""Training a YOLO head on three stages of the pretrained ResNet-18, in Ultralytics' trainer."""

import tempfile
from pathlib import Path

import torch
import ultralytics
from torchvision.transforms.functional import normalize
from ultralytics.models.yolo.detect import DetectionTrainer
from ultralytics.utils.nms import non_max_suppression

import evenfeed as ef
from benchmarks.evidence.convolution import hastened
from benchmarks.evidence.networks import pretrained

SIZE, BATCH = 128, 16
LAYERS = {
    "nc": 1,  # The data replaces it.
    "backbone": [
        [-1, 1, "TorchVision", [256, "resnet18", None, True, 3, True]],
        [0, 1, "Index", [128, 6]],
        [0, 1, "Index", [256, 7]],
    ],
    "head": [
        [2, 1, "Conv", [64, 3]],
        [-1, 1, "nn.Upsample", [None, 2, "nearest"]],
        [[-1, 1], 1, "Concat", [1]],
        [-1, 1, "Conv", [64, 1]],
        [3, 1, "Conv", [64, 3, 2]],
        [[6, 3, 7], 1, "Detect", ["nc"]],
    ],
}
FROZEN = ["0.m.0", "0.m.1", "0.m.4"]
QUIET = {"plots": False, "amp": False, "val": False, "save": False, "device": "cpu", "workers": 0}


class Trainer(DetectionTrainer):
    """It neither validates nor saves, since the run is scored by evenfeed."""

    def get_model(self, cfg=None, weights=None, verbose=True):
        model, resnet = super().get_model(LAYERS, verbose=False), pretrained()
        parts = "conv1", "bn1", "act1", "maxpool", "layer1", "layer2", "layer3"
        stages = torch.nn.Sequential(*(getattr(resnet, part) for part in parts))
        model.model[0].m.load_state_dict(stages.state_dict())
        mean, std = resnet.pretrained_cfg["mean"], resnet.pretrained_cfg["std"]
        model.model[0].register_forward_pre_hook(lambda _, given: normalize(given[0], mean, std))
        return hastened(model)

    def validate(self):
        return {}, 1.0

    def save_model(self):
        return False

    def final_eval(self):
        pass


def detector(run):
    """See `loops`. The model that is scored is the trainer's moving average, as is usual."""
    own_ops, val_recipe = run.arm.ops(run.train, run.epochs), ef.recipes.Yolo(SIZE, mode="eval")
    val = ef.Loader(run.val, val_recipe, BATCH, workers=0, framework="torch")

    def predict(is_corrected):
        offsets, results = torch.zeros(len(run.train.classes)), []
        if is_corrected:
            strategy, recipe = run.arm.strategy(run.train, run.epochs), ef.recipes.Yolo(SIZE)
            fed = ef.forecast(strategy, run.train, batch_size=BATCH, recipe=recipe).logit_offsets
            offsets = torch.tensor(fed - fed.max())
        for batch in val:
            cells = trainer.ema.ema(batch["img"].float() / 255)[0]
            cells[:, 4:] = (cells[:, 4:].logit() - offsets[:, None]).sigmoid()
            # These are the validator's settings, without its limit on time.
            found = non_max_suppression(cells, 0.001, 0.7, multi_label=True, max_time_img=1e9)
            columns = [(each[:, :4], each[:, 4], each[:, 5].long()) for each in found]
            results += val.to_coco(batch, *zip(*columns, strict=True))
        return results

    make = ef.adapters.ultralytics.trainer(
        lambda labels: run.arm.strategy(labels, run.epochs), base=Trainer, feed=True, ops=own_ops
    )
    (ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf").touch()  # It would download a font.
    with tempfile.TemporaryDirectory() as folder:
        # The trainer insists on a validation set. It must not be the one that is scored.
        both, count = ef.concat([run.train, run.train.subset([0])]), len(run.train)
        config = Path(folder, "data.yaml")
        both.save(config, parts={"train": range(count), "val": [count]})
        settings = {"data": config, "project": folder, "model": "resnet18.yaml", "freeze": FROZEN}
        settings |= {"imgsz": SIZE, "batch": BATCH, "epochs": run.epochs, "seed": run.seed}
        settings |= {"close_mosaic": run.epochs // 10, "cls_pw": run.arm.loss_power}
        trainer = make(overrides=settings | QUIET)
        torch.set_num_threads(1)  # The trainer has just taken all cores.
        trainer.callbacks.clear()  # It would report to every logger that is installed.
        trainer.add_callback("on_train_batch_end", lambda _: run.after_step(trainer.loss.item()))
        scoring = torch.no_grad()(lambda _: run.after_epoch(trainer.epoch, predict))
        trainer.add_callback("on_train_epoch_end", scoring)
        trainer.train()
