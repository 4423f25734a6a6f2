"""Augmentation, and the placing of an image and its boxes on a canvas."""
