"""Finding annotation files and their images under a path."""
