"""Datasets for semantic segmentation: a label map for each photo."""
