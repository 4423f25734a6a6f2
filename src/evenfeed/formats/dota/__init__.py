"""DOTA: oriented boxes in aerial images."""
