"""Small networks on a pretrained ResNet-18, and their losses."""

import math

import timm
import torch
from torch import nn
from torch.nn import functional
from torchvision import ops

STRIDE, WIDTH = 8, 64


def block(inputs, dilation=1):
    convolution = nn.Conv2d(inputs, WIDTH, 3, padding=dilation, dilation=dilation, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(WIDTH), nn.ReLU())


class Network(nn.Module):
    """`outputs` numbers for each cell of 8 pixels. Up to its first stage the ResNet is frozen."""

    def __init__(self, outputs):
        super().__init__()
        resnet = timm.create_model("resnet18.a1_in1k", pretrained=True)
        stem = resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1
        self.frozen = nn.Sequential(*stem).requires_grad_(False)
        self.fine, self.coarse = resnet.layer2, resnet.layer3
        self.from_fine, self.from_coarse = nn.Conv2d(128, WIDTH, 1), block(256)
        self.head = nn.Sequential(block(WIDTH), nn.Conv2d(WIDTH, outputs, 3, padding=1))

    def forward(self, images):
        self.frozen.eval()
        fine = self.fine(self.frozen(images.permute(0, 3, 1, 2)))
        coarse = functional.interpolate(self.from_coarse(self.coarse(fine)), fine.shape[2:])
        return self.head(self.from_fine(fine) + coarse)


class Segmenter(Network):
    def logits(self, images, size):
        return functional.interpolate(self(images), size, mode="bilinear")

    def loss(self, batch, class_weights):
        classes = batch["label_map"]
        logits = self.logits(batch["image"], classes.shape[1:])
        return functional.cross_entropy(logits, classes, class_weights, ignore_index=255)


class Detector(Network):
    """As in FCOS, on one level: the cells near a box's centre learn its class and its sides."""

    def __init__(self, classes):
        super().__init__(4 + classes)
        nn.init.normal_(self.head[-1].weight, std=0.01)
        nn.init.constant_(self.head[-1].bias[4:], -math.log(99))

    def cells(self, images):
        """Each cell's centre [cells, 2], its box [B, cells, 4] as xyxy, and its logits."""
        outputs = self(images)
        ys, xs = torch.meshgrid(*map(torch.arange, outputs.shape[2:]), indexing="ij")
        centres, outputs = (
            (torch.stack([xs, ys], 2).view(-1, 2) + 0.5) * STRIDE,
            outputs.flatten(2).mT,
        )
        sides = 2 * STRIDE * outputs[..., :4].clamp(max=4).exp()
        boxes = torch.cat([centres - sides[..., :2], centres + sides[..., 2:]], 2)
        return centres, boxes, outputs[..., 4:]

    def loss(self, batch, class_weights):
        centres, boxes, logits = self.cells(batch["image"])
        slots = max(int(batch["num_boxes"].max()), 1)
        truth, classes = batch["boxes"][:, :slots], batch["classes"][:, :slots]
        middles, sides = (truth[..., :2] + truth[..., 2:]) / 2, truth[..., 2:] - truth[..., :2]
        reach = (sides / 2).clamp(STRIDE / 2, 1.5 * STRIDE)
        is_near = ((centres[:, None] - middles[:, None]).abs() <= reach[:, None]).all(3)
        areas = torch.where(is_near & (classes >= 0)[:, None], sides.prod(2)[:, None], math.inf)
        least, owners = areas.min(2)
        rows, cells = least.isfinite().nonzero(as_tuple=True)
        labels, wanted = classes[rows, owners[rows, cells]], truth[rows, owners[rows, cells]]
        targets, weights = torch.zeros_like(logits), torch.ones_like(logits)
        targets[rows, cells, labels] = 1
        if class_weights is not None:  # An object still weighs 1 on average.
            weights[rows, cells] = (class_weights[labels] / class_weights[labels].mean())[:, None]
        of_classes = (ops.sigmoid_focal_loss(logits, targets) * weights).sum()
        of_boxes = (
            ops.generalized_box_iou_loss(boxes[rows, cells], wanted) @ weights[rows, cells, 0]
        )
        return (of_classes + of_boxes) / max(len(rows), 1)

    def detect(self, images):
        """Each image's 100 best boxes, with their scores and classes."""
        for boxes, logits in zip(*self.cells(images)[1:], strict=True):
            scores, places = logits.sigmoid().flatten().topk(1500)
            boxes, classes = boxes[places // logits.shape[1]], places % logits.shape[1]
            kept = ops.batched_nms(boxes, scores, classes, 0.5)[:100]
            yield boxes[kept], scores[kept], classes[kept]
