"""Datasets that have a subfolder of images for each class."""
