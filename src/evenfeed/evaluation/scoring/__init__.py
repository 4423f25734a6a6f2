"""Scoring a model's results: detections, label maps or classes."""
