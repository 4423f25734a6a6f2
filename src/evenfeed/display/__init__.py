"""Showing plain values to people: as words, as HTML and as pictures."""
