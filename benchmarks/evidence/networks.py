"""Small networks on a pretrained ResNet-18, and their losses."""

import timm
from torch import nn
from torch.nn import functional

WIDTH = 64


def pretrained():
    return timm.create_model("resnet18.a1_in1k", pretrained=True)


def block(inputs):
    convolution = nn.Conv2d(inputs, WIDTH, 3, padding=1, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm2d(WIDTH), nn.ReLU())


class Backbone(nn.Module):
    """The ResNet's first three stages, frozen up to the first."""

    def __init__(self):
        super().__init__()
        resnet = pretrained()
        stem = resnet.conv1, resnet.bn1, resnet.act1, resnet.maxpool, resnet.layer1
        self.frozen = nn.Sequential(*stem).requires_grad_(False)
        self.fine, self.coarse = resnet.layer2, resnet.layer3

    def stages(self, images):
        self.frozen.eval()
        fine = self.fine(self.frozen(images.permute(0, 3, 1, 2)))
        return fine, self.coarse(fine)


class Segmenter(Backbone):
    """It gives `outputs` logits for each cell of 8 pixels."""

    def __init__(self, outputs):
        super().__init__()
        self.from_fine, self.from_coarse = nn.Conv2d(128, WIDTH, 1), block(256)
        self.head = nn.Sequential(block(WIDTH), nn.Conv2d(WIDTH, outputs, 3, padding=1))

    def forward(self, images):
        fine, coarse = self.stages(images)
        coarse = functional.interpolate(self.from_coarse(coarse), fine.shape[2:])
        return self.head(self.from_fine(fine) + coarse)

    def logits(self, images, size):
        return functional.interpolate(self(images), size, mode="bilinear")

    def loss(self, batch, class_weights):
        classes = batch["label_map"]
        logits = self.logits(batch["image"], classes.shape[1:])
        return functional.cross_entropy(logits, classes, class_weights, ignore_index=255)


class Classifier(Backbone):
    def __init__(self, classes):
        super().__init__()
        self.head = nn.Linear(256, classes)

    def forward(self, images):
        return self.head(self.stages(images)[1].mean((2, 3)))
