"""Operations on eager TensorFlow tensors. TensorFlow is imported only when one is used."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.frameworks.backend import Backend, Index

_ALIGNMENT_BYTES = 64


class TensorFlowBackend(Backend):
    name = "tensorflow"

    def is_traced(self, array: Any) -> bool:
        import tensorflow as tf

        return tf.is_symbolic_tensor(array) or not tf.executing_eagerly()

    def dtype_name(self, array: Any) -> str:
        return array.dtype.name

    def device_of(self, array: Any) -> Any:
        return array.device

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        import tensorflow as tf

        tensor = _shared_with_tensorflow(values)
        with tf.device(getattr(device, "name", device)):
            return tf.identity(values if tensor is None else tensor)

    def copy(self, array: Any) -> Any:
        return array

    def gather(self, array: Any, *index: Index) -> Any:
        import tensorflow as tf

        with tf.device(array.device):
            return tf.gather_nd(array, np.stack(index, axis=1))

    def new_store(self, like: Any, rows: int) -> Any:
        import tensorflow as tf

        with tf.device(like.device):
            return tf.Variable(tf.zeros((rows, *like.shape[1:]), like.dtype), trainable=False)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        import tensorflow as tf

        store.scatter_update(tf.IndexedSlices(self.gather(array, rows), slots))
        return store


def _shared_with_tensorflow(values: NDArray[Any]) -> Any:
    """The same memory as a tensor, or None where TensorFlow's kernels could not read it."""
    import tensorflow as tf

    is_bfloat16 = values.dtype.name == "bfloat16"
    is_plain = values.flags.carray and (is_bfloat16 or values.dtype.kind in "fiu")
    if not (is_plain and values.size and values.ctypes.data % _ALIGNMENT_BYTES == 0):
        return None
    # NumPy exports only its own dtypes through DLPack, so bfloat16 travels as int16.
    bits = values.view(np.int16) if is_bfloat16 else values
    tensor = tf.experimental.dlpack.from_dlpack(bits.__dlpack__())
    with tf.device(tensor.device):
        return tf.bitcast(tensor, tf.bfloat16) if is_bfloat16 else tensor
