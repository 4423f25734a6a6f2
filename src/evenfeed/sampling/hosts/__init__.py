"""Workarounds for hosts: the data loaders and trainers that iterate over a sampler or a Loader.

Each module says what its host does, and holds the state that is needed only because of that.
"""
