"""Tar shards, by WebDataset's conventions."""
