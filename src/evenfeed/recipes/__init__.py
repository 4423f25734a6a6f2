"""Recipes turn a dataset's items into what one family of models needs."""

from evenfeed.recipes.anchored import MaskRCNN, RetinaNet, ShapeMask
from evenfeed.recipes.classification import Classification
from evenfeed.recipes.detection import Detection
from evenfeed.recipes.object_lists import Detr, RTDetr, Torchvision
from evenfeed.recipes.segmentation import Segmentation
from evenfeed.recipes.yolo import Yolo

__all__ = [
    "Classification",
    "Detection",
    "Detr",
    "MaskRCNN",
    "RTDetr",
    "RetinaNet",
    "Segmentation",
    "ShapeMask",
    "Torchvision",
    "Yolo",
]
