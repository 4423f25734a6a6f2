"""Datasets that are tables, in any container: a row has one box, lists of boxes, or classes."""
