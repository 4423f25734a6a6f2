"""Anchors, matching and box coding."""
