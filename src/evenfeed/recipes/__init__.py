"""Recipes turn a dataset's items into what one family of models needs."""

from evenfeed.recipes.detection import Detection
from evenfeed.recipes.retinanet import RetinaNet

__all__ = ["Detection", "RetinaNet"]
