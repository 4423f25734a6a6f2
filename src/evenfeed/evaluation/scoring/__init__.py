"""Scoring a detector's results against a Dataset."""
