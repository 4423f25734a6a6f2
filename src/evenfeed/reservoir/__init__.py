"""Bounded samples of endless streams, for replay."""
