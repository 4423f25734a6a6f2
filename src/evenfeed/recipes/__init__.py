"""Recipes turn a dataset's items into what one family of models needs."""

from evenfeed.recipes.classification import Classification
from evenfeed.recipes.detection import Detection
from evenfeed.recipes.detr import Detr
from evenfeed.recipes.mask_rcnn import MaskRCNN
from evenfeed.recipes.retinanet import RetinaNet
from evenfeed.recipes.rtdetr import RTDetr
from evenfeed.recipes.segmentation import Segmentation
from evenfeed.recipes.shapemask import ShapeMask
from evenfeed.recipes.torchvision import Torchvision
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
