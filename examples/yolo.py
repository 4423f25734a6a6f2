"""Train a small YOLO with Ultralytics' model and loss, in a plain loop, and score it.

Run `python examples/yolo.py [DATA]`. DATA has a "train" and a "val" split, and is by default the
demo dataset. To use Ultralytics' own trainer instead, see docs/yolo.md.
"""

import torch
from detector_runs import parse_arguments, report
from ultralytics.cfg import get_cfg
from ultralytics.nn.tasks import DetectionModel
from ultralytics.utils.nms import non_max_suppression

import evenfeed as ef

BATCH = 16


def train(data, size, steps, device):
    torch.manual_seed(0)
    model = DetectionModel("yolo11n.yaml", nc=len(data.classes), verbose=False).to(device)
    model.args = get_cfg()  # The loss reads its gains from here.
    optimiser = torch.optim.AdamW(model.parameters(), 2e-3)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, total_steps=max(steps, 4))
    # As with Ultralytics' close_mosaic, the last epochs show whole images.
    epochs = steps * BATCH // len(data)
    recipe = ef.recipes.Yolo(size, augment=ef.ops.yolo(until=int(0.8 * epochs) + 1))
    loader = ef.Loader(
        data, recipe, BATCH, strategy=ef.RepeatFactor(data), framework="torch", device=device
    )
    for step, batch in enumerate(loader.steps(steps), 1):
        loss = model.loss(batch | {"img": batch["img"] / 255})[0].sum()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 10)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        print(f"step {step} loss {loss / BATCH:.3f}")
    return model.eval()


@torch.no_grad()
def detect(model, data, size, device):
    recipe = ef.recipes.Yolo(size, mode="eval")
    loader, results = ef.Loader(data, recipe, BATCH, framework="torch", device=device), []
    for batch in loader:
        found = non_max_suppression(model(batch["img"] / 255), 0.001, 0.7, max_det=100)
        boxes, scores, classes = zip(*((f[:, :4], f[:, 4], f[:, 5]) for f in found), strict=True)
        results += loader.to_coco(batch, boxes, scores, classes)
    return results


if __name__ == "__main__":
    run = parse_arguments(__doc__, size=128, steps=600)
    model = train(run.train, run.size, run.steps, run.device)
    report(run, detect(model, run.val, run.size, run.device))
