"""A Loader as a tf.data.Dataset."""

from collections.abc import Iterator
from typing import Any

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError
from evenfeed.frameworks.conversion import needing
from evenfeed.frameworks.delivery import Batch, Delivery, is_text
from evenfeed.loading.loader import Loader, stream_of
from evenfeed.recipes.base import pipeline_of
from evenfeed.sampling.hosts.keras import refuse_second_division
from evenfeed.sampling.schedule import Step

with needing("tensorflow"):
    import tensorflow as tf

__all__ = ["as_dataset"]


def as_dataset(loader: Loader) -> Any:
    """A `tf.data.Dataset` of the loader's batches. Each iteration is one pass of the loader.

    Every shape is static. The exception is the batch axis where an epoch ends in a short batch,
    which the loader's `drop_last` or `pad_last` prevents. A batch is made now, for the shapes.

    The dataset has a length if the loader stands at the start of an epoch, so load any state first.
    It prefetches nothing itself, and so the loader's state counts the batches that were taken.
    """
    stream = stream_of(checks.instance("loader", loader, Loader, "an ef.Loader"))
    schedule, plain = stream.context.schedule, Delivery()
    if joined := pipeline_of(stream.context.recipe).joined:
        raise ArgumentError(
            f"as_dataset needs static shapes, but this recipe's {joined[0]!r} joins the objects "
            "of all images. Use Detection with augment=ef.ops.yolo()."
        )
    schedule.check_pass()
    refuse_second_division(schedule.ranks.place().world_size)
    rows = min(schedule.batch_sizes) if len(schedule.batch_sizes) == 1 else None
    signature = {
        name: _spec(name, output, None if name in stream.shared else [rows])
        for name, output in stream.compute(Step(loader.epoch, 0), plain).items()
    }
    has_length = stream.passes.start.number == 0

    def batches() -> Iterator[Batch]:
        if has_length and stream.passes.start.number:
            raise ArgumentError(
                "The loader was moved into the middle of an epoch after as_dataset had given its "
                "length to TensorFlow. Call load_state_dict first, and then as_dataset."
            )
        return stream.one_pass(plain)

    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    if has_length:
        dataset = dataset.apply(tf.data.experimental.assert_cardinality(len(loader)))
    options = tf.data.Options()
    options.experimental_optimization.inject_prefetch = False
    options.experimental_optimization.map_parallelization = False
    options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return dataset.with_options(options)


def _spec(name: str, output: Any, batch_axis: list[int | None] | None) -> Any:
    if isinstance(output, list):
        raise ArgumentError(
            f"as_dataset needs static shapes, but this recipe's {name!r} is a list with an entry "
            "per image. Use a recipe of one size, such as Detection or RetinaNet."
        )
    if isinstance(output, dict):
        return {key: _spec(name, branch, batch_axis) for key, branch in output.items()}
    shape = [*batch_axis, *output.shape[1:]] if batch_axis else output.shape
    return tf.TensorSpec(shape, tf.string if is_text(output) else output.dtype)
