"""The `evenfeed` command."""
