"""Balance inside an image or a point cloud, so that small instances count as much as large."""

from evenfeed.points.sampling import balanced, per_instance, relabel, sample_instances

__all__ = ["balanced", "per_instance", "relabel", "sample_instances"]
