"""What `compat=True` changes, so that a recipe equals the Model Garden's legacy parsers.

All arithmetic here is float32 in the parsers' order, since its rounding decides sizes and offsets,
and which of two tied anchors a box gets.
"""
