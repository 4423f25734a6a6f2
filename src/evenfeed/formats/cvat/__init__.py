"""CVAT's own XML, as "CVAT for images" exports it."""
