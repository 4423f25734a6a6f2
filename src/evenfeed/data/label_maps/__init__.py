"""Label maps: a class for each pixel."""
