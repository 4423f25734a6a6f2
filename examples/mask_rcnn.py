"""Train torchvision's Mask R-CNN, with rare classes repeated and pasted into other images.

Run `python examples/mask_rcnn.py [DATA]`. DATA has a "train" split with masks, and is by default
the demo dataset.
"""

import argparse

import torch
from torchvision.models.detection import MaskRCNN
from torchvision.models.detection.backbone_utils import resnet_fpn_backbone

import evenfeed as ef

parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
parser.add_argument("data", nargs="?")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--size", type=int, default=256)
arguments = parser.parse_args()
data = ef.load_dataset(arguments.data, split="train") if arguments.data else ef.demo_dataset()

device = "cuda" if torch.cuda.is_available() else "cpu"
sizes = {"min_size": arguments.size, "max_size": arguments.size * 5 // 3}
recipe = ef.recipes.Torchvision(**sizes, masks=True, augment=ef.Augment(copy_paste=0.5))
loader = ef.Loader(
    data, recipe, 2, strategy=ef.RepeatFactor(data), framework="torch", device=device
)

torch.manual_seed(0)
backbone = resnet_fpn_backbone(
    backbone_name="resnet18", weights=None, norm_layer=torch.nn.BatchNorm2d, trainable_layers=5
)
classes = len(data.classes) + 1  # 0 is the background
model = MaskRCNN(backbone, classes, box_batch_size_per_image=32, **sizes).to(device)
optimiser = torch.optim.AdamW(model.parameters(), 1e-4)

for step, batch in enumerate(loader.steps(arguments.steps), 1):
    loss = sum(model(batch["images"], batch["targets"]).values())
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
    print(f"step {step} loss {loss:.3f}")
