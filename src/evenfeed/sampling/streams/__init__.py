"""Balancing items that have no indices, through a bounded buffer."""
