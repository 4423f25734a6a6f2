"""The few operations on users' arrays, for NumPy, torch, JAX and eager TensorFlow.

Indices are always worked out in NumPy, so that a seed gives the same result in each. The array API
standard would not serve: it has no scatter, and TensorFlow is outside it.
"""

import sys
from collections.abc import Callable
from functools import cache, wraps
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import choice, show
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.conversion import require, to_numpy

Index = NDArray[np.int64]
F = TypeVar("F", bound=Callable[..., Any])

_TENSORFLOW_ALIGNMENT = 64


class Backend:
    """NumPy's arrays, and the base of the others. A *store* is an array that is written to."""

    name = "numpy"

    def is_traced(self, array: Any) -> bool:
        return False

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype)

    def device_of(self, array: Any) -> Any:
        return None

    def to_host(self, array: Any) -> NDArray[Any]:
        return to_numpy(array)

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        """It may share memory with `values`."""
        if device not in (None, "cpu"):
            raise ValueError("NumPy arrays live on the CPU")
        return values

    def copy(self, array: Any) -> Any:
        """An array that the caller may change or, in JAX, donate."""
        return array.copy()

    def gather(self, array: Any, *index: Index) -> Any:
        """A copy of array[index], for indices into the leading axes. Gradients flow through it."""
        return array[index]

    def new_store(self, like: Any, rows: int) -> Any:
        """Zeros, with the dtype, device and row shape of `like`."""
        return np.zeros((rows, *like.shape[1:]), like.dtype)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        """The store after store[slots] = array[rows], without gradients. Slots are distinct."""
        store[slots] = array.take(rows, 0) if array.flags.c_contiguous else array[rows]
        return store


class _Torch(Backend):
    name = "torch"

    def is_traced(self, array: Any) -> bool:
        import torch

        return (
            array.is_meta or torch.jit.is_tracing() or torch._C._functorch.is_batchedtensor(array)
        )

    def dtype_name(self, array: Any) -> str:
        return str(array.dtype).removeprefix("torch.")

    def device_of(self, array: Any) -> Any:
        return array.device

    def to_host(self, array: Any) -> NDArray[Any]:
        try:
            return to_numpy(array)
        except RuntimeError:  # inside torch.func.grad a tensor has values, but no memory to share
            import torch

            with torch._C._DisableFuncTorch():  # `tolist` would serve only in recent releases
                return to_numpy(array)

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        import torch

        if values.dtype.kind in "OSTU":  # text, which torch cannot hold
            return values
        if values.dtype.name == "bfloat16":
            tensor = torch.from_numpy(values.view(np.int16)).view(torch.bfloat16)
        else:
            tensor = torch.from_numpy(values)
        return tensor if device is None else tensor.to(device)

    def copy(self, array: Any) -> Any:
        return array.clone()

    def gather(self, array: Any, *index: Index) -> Any:
        import torch

        places = tuple(torch.from_numpy(axis).to(array.device) for axis in index)
        rows = self._indexable(array.to_dense())[places]
        return rows if rows.dtype == array.dtype else rows.view(array.dtype)

    def new_store(self, like: Any, rows: int) -> Any:
        import torch

        with torch.inference_mode(False):  # else it could be written only in that mode
            return torch.zeros((rows, *like.shape[1:]), dtype=like.dtype, device=like.device)

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        import torch

        values = self.gather(array.detach(), rows).to(store.device)
        self._indexable(store)[torch.from_numpy(slots).to(store.device)] = self._indexable(values)
        return store

    def _indexable(self, array: Any) -> Any:
        """torch cannot scatter wide unsigned integers, and older releases cannot gather them."""
        import torch

        if array.dtype in (torch.uint16, torch.uint32, torch.uint64):
            return array.view(getattr(torch, self.dtype_name(array).removeprefix("u")))
        return array


class _Jax(Backend):
    name = "jax"

    def is_traced(self, array: Any) -> bool:
        import jax

        return isinstance(array, jax.core.Tracer)

    def device_of(self, array: Any) -> Any:
        """A sharding fits only some shapes, so results are replicated over its devices."""
        import jax

        if isinstance(array.sharding, jax.NamedSharding):
            return jax.NamedSharding(array.sharding.mesh, jax.sharding.PartitionSpec())
        return array.sharding if array.committed else None

    def from_host(self, values: NDArray[Any], device: Any) -> Any:
        import jax

        return jax.device_put(values, jax.devices(device)[0] if isinstance(device, str) else device)

    def new_store(self, like: Any, rows: int) -> Any:
        import jax

        return jax.numpy.zeros((rows, *like.shape[1:]), like.dtype, device=self.device_of(like))

    def put(self, store: Any, slots: Index, array: Any, rows: Index) -> Any:
        import jax

        # Unwanted rows get a slot past the end, so that this compiles once per batch size.
        padded = np.full(len(array), len(store))
        padded[rows] = slots
        return _jax_scatter()(store, padded, jax.device_put(array, self.device_of(store)))


@cache
def _jax_scatter() -> Callable[..., Any]:
    import jax

    def scatter(store: Any, slots: Any, array: Any) -> Any:
        return store.at[slots].set(array, mode="drop")

    return jax.jit(scatter, donate_argnums=0)  # donated, so that the store is not copied


class _TensorFlow(Backend):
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
    if not (is_plain and values.size and values.ctypes.data % _TENSORFLOW_ALIGNMENT == 0):
        return None
    bits = values.view(np.int16) if is_bfloat16 else values  # NumPy exports only its own dtypes
    tensor = tf.experimental.dlpack.from_dlpack(bits.__dlpack__())
    with tf.device(tensor.device):
        return tf.bitcast(tensor, tf.bfloat16) if is_bfloat16 else tensor


BACKENDS = {each.name: each for each in (Backend(), _Torch(), _Jax(), _TensorFlow())}
_ARRAY_TYPES = {"torch": ["Tensor"], "jax": ["Array"], "tensorflow": ["Tensor", "Variable"]}


def checked_backend(framework: str, device: Any) -> Backend:
    """For a user's `framework` and `device` arguments."""
    require(choice("framework", framework, BACKENDS))
    try:
        BACKENDS[framework].from_host(np.zeros(1, np.float32), device)
    except Exception as error:  # each framework has its own kinds
        raise ArgumentError(
            f"device={show(device)} cannot be used with {framework} ({error})."
        ) from error
    return BACKENDS[framework]


def find_backend(value: Any) -> Backend | None:
    """None if it is not an array. No framework is imported to find out."""
    if isinstance(value, np.ndarray):
        return BACKENDS["numpy"]
    for framework, types in _ARRAY_TYPES.items():
        module = sys.modules.get(framework)
        if any(isinstance(value, getattr(module, name, ())) for name in types):
            return BACKENDS[framework]
    return None


def backend_of(name: str, array: Any, *, may_be_traced: bool = False) -> Backend:
    backend = find_backend(array)
    if backend is None:
        raise ArgumentTypeError(
            f"{name} must be a NumPy, torch, JAX or TensorFlow array, got {show(array)}. "
            "Make one array of each field, with a row per item."
        )
    if isinstance(array, np.ma.MaskedArray):
        raise ArgumentTypeError(
            f"{name} is a masked array, whose mask would be lost. Use its filled() or compressed()."
        )
    if not may_be_traced and backend.is_traced(array):
        raise ArgumentTypeError(
            f"{name} is traced, so its values are not known. Make this call outside jit, vmap and "
            "tf.function, and pass arrays in and out."
        )
    return backend


def on_host(name: str, value: Any) -> NDArray[Any]:
    """An array, a number or nested lists as a NumPy array, which may share their memory."""
    read = backend_of(name, value).to_host if find_backend(value) else to_numpy
    try:
        return read(value)
    except (ValueError, TypeError, RuntimeError) as error:
        raise ArgumentError(
            f"{name} must be one array, with values that are known outside any trace, "
            f"but it could not be read ({error})."
        ) from error


def uncompiled(function: F) -> F:
    """Make torch.compile step around it. It would take our NumPy and our kernels for its own."""
    shielded: list[Callable[..., Any]] = []

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not shielded:
            shielded.append(sys.modules["torch"].compiler.disable(function))
        return shielded[0](*arguments, **options)

    return cast(F, call)


def beside(leader: Any, values: NDArray[Any]) -> Any:
    """`values` as the kind of array that `leader` is, on its device. Lists count as NumPy's."""
    backend = find_backend(leader)
    return backend.from_host(values, backend.device_of(leader)) if backend else values
