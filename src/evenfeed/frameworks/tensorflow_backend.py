"""Operations on TensorFlow's tensors, also where a `tf.function` does not know the sizes."""

from collections.abc import Callable
from typing import Any

import numpy as np
import tensorflow as tf
from numpy.typing import NDArray

from evenfeed.frameworks.backend import Backend, Index

_ALIGNMENT_BYTES = 64


class TensorFlowBackend(Backend):
    name, xp = "tensorflow", tf

    def is_traced(self, array: Any) -> bool:
        return tf.is_symbolic_tensor(array) or not tf.executing_eagerly()

    def dtype_name(self, array: Any) -> str:
        return array.dtype.name

    def device_of(self, array: Any) -> Any:
        return array.device

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        tensor = _shared_with_tensorflow(values)
        with tf.device(getattr(device, "name", device)):
            return tf.identity(values if tensor is None else tensor)

    def copy(self, array: Any) -> Any:
        return array

    def gather(self, array: Any, *index: Index) -> Any:
        with tf.device(array.device):
            return tf.gather_nd(array, np.stack(index, axis=1))

    def new_store(self, like: Any, rows: int) -> Any:
        with tf.device(like.device):
            return tf.Variable(tf.zeros((rows, *like.shape[1:]), like.dtype), trainable=False)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        store.scatter_update(tf.IndexedSlices(self.gather(array, rows), slots))
        return store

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

    def as_integers(self, array: Any) -> Any:
        return tf.cast(array, tf.int64)

    def shift_right(self, array: Any, bits: int) -> Any:
        return tf.bitwise.right_shift(array, tf.constant(bits, array.dtype))

    def arange(self, count: Any, like: Any) -> Any:
        return tf.range(count, dtype=tf.int64)

    def where(self, condition: Any, chosen: Any, other: Any) -> Any:
        # A plain int would become an int32.
        dtype = getattr(chosen, "dtype", getattr(other, "dtype", None))
        return tf.where(condition, *(tf.convert_to_tensor(each, dtype) for each in (chosen, other)))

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


def _shared_with_tensorflow(values: NDArray[Any]) -> Any:
    """The same memory as a tensor, or None where TensorFlow's kernels could not read it."""
    is_bfloat16 = values.dtype.name == "bfloat16"
    is_plain = values.flags.carray and (is_bfloat16 or values.dtype.kind in "fiu")
    if not (is_plain and values.size and values.ctypes.data % _ALIGNMENT_BYTES == 0):
        return None
    # NumPy exports only its own dtypes through DLPack, so bfloat16 travels as int16.
    bits = values.view(np.int16) if is_bfloat16 else values
    tensor = tf.experimental.dlpack.from_dlpack(bits.__dlpack__())
    with tf.device(tensor.device):
        return tf.bitcast(tensor, tf.bfloat16) if is_bfloat16 else tensor


BACKEND = TensorFlowBackend()
