"""Readers of annotation files, and the search for those files and their images."""
