"""What models are scored against."""
