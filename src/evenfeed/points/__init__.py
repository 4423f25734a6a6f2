"""Balance inside an image or a point cloud, so that small instances count as much as large."""

from evenfeed.points.batches import balanced_batch, sample_batch
from evenfeed.points.sampling import balanced, per_instance, relabel, sample_instances

__all__ = [
    "balanced",
    "balanced_batch",
    "per_instance",
    "relabel",
    "sample_batch",
    "sample_instances",
]
