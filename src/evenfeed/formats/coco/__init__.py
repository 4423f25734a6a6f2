"""COCO and LVIS instance files."""
