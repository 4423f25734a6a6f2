"""`GraphOps` for TensorFlow, also where a `tf.function` does not know the sizes."""

from collections.abc import Callable, Sequence
from typing import Any

import tensorflow as tf

from evenfeed.frameworks.graph_ops import WORD_MASK, GraphOps


class TensorFlowGraphOps(GraphOps):
    name = "tensorflow"

    def asarray(self, values: Any, like: Any) -> Any:
        return tf.convert_to_tensor(values)

    def kind(self, array: Any) -> str:
        dtype = array.dtype
        return "b" if dtype.is_bool else "u" if dtype.is_unsigned else "fi"[dtype.is_integer]

    def shape(self, array: Any) -> list[Any]:
        return [
            tf.shape(array, tf.int64)[axis] if size is None else size
            for axis, size in enumerate(array.shape)
        ]

    def is_wide_unsigned(self, array: Any) -> bool:
        return bool(array.dtype.name == "uint64")

    def as_integers(self, array: Any) -> Any:
        return tf.cast(array, tf.int64)

    def wrap(self, words: Any) -> Any:
        return tf.bitwise.bitwise_and(words, tf.constant(WORD_MASK, tf.int64))

    def word(self, value: int, like: Any) -> Any:
        return tf.constant([value], tf.int64)

    def xor(self, first: Any, second: Any) -> Any:
        return tf.bitwise.bitwise_xor(first, second)

    def shift_right(self, array: Any, bits: int) -> Any:
        return tf.bitwise.right_shift(array, tf.constant(bits, array.dtype))

    def arange(self, count: Any, like: Any) -> Any:
        return tf.range(count, dtype=tf.int64)

    def zeros(self, shape: Sequence[Any], like: Any) -> Any:
        return tf.zeros(shape, like.dtype)

    def reshape(self, array: Any, shape: Sequence[Any]) -> Any:
        return tf.reshape(array, shape)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        # A plain int would become an int32.
        dtype = getattr(chosen, "dtype", getattr(other, "dtype", None))
        return tf.where(condition, *(tf.convert_to_tensor(each, dtype) for each in (chosen, other)))

    def concat(self, arrays: Sequence[Any]) -> Any:
        return tf.concat(list(arrays), axis=-1)

    def cumsum(self, rows: Any) -> Any:
        return tf.cumsum(rows, axis=-1)

    def sort(self, rows: Any) -> Any:
        return self.take(rows, self.argsort(rows))

    def argsort(self, rows: Any) -> Any:
        # `top_k` puts equal values in the order of their indices. Unlike -x, ~x cannot overflow.
        found = tf.math.top_k(tf.bitwise.invert(rows), rows.shape[-1] or tf.shape(rows)[-1])
        return self.as_integers(found.indices)

    def count_below(self, ascending: Any, values: Any) -> Any:
        return tf.searchsorted(ascending, values, out_type=tf.int64)

    def take(self, rows: Any, places: Any) -> Any:
        return tf.gather(rows, places, batch_dims=len(rows.shape) - 1)

    def take_points(self, field: Any, places: Any) -> Any:
        return tf.gather(field, places, batch_dims=1)

    def run(self, function: Callable[..., Any], sizes: tuple[int, ...], *arrays: Any) -> Any:
        """It has no control flow on tensors, and AutoGraph would take seconds to rewrite it."""
        return tf.autograph.experimental.do_not_convert(function)(self, *sizes, *arrays)


TENSORFLOW_OPS = TensorFlowGraphOps()
