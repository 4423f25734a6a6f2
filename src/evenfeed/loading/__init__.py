"""The Loader, with its threads and buffers."""
