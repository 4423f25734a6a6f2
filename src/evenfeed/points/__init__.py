"""Balance inside an image or a point cloud, so that a loss sees small instances as much as large."""

from evenfeed.points.sampling import balanced, per_instance, relabel, sample_instances

__all__ = ["balanced", "per_instance", "relabel", "sample_instances"]
