"""Datasets, their samples and labels, and the decoding of images and masks."""
