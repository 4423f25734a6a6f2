"""Finding the backend of a user's array, and moving arrays to and from NumPy through it."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import choice, show
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.backend import Backend
from evenfeed.frameworks.conversion import require, to_numpy
from evenfeed.frameworks.graph_ops import GraphOps
from evenfeed.frameworks.jax_backend import JaxBackend
from evenfeed.frameworks.tensorflow_backend import TensorFlowBackend
from evenfeed.frameworks.torch_backend import TorchBackend

BACKENDS = {
    each.name: each for each in (Backend(), TorchBackend(), JaxBackend(), TensorFlowBackend())
}
_NUMPY_OPS = GraphOps()
_ARRAY_TYPES = {"torch": ["Tensor"], "jax": ["Array"], "tensorflow": ["Tensor", "Variable"]}


def checked_backend(framework: str, device: Any) -> Backend:
    """Validate a user's `framework` and `device` arguments, and return that backend."""
    require(choice("framework", framework, BACKENDS))
    try:
        BACKENDS[framework].from_host(np.zeros(1, np.float32), device)
    except Exception as error:  # Each framework raises its own exception types.
        raise ArgumentError(
            f"device={show(device)} cannot be used with {framework} ({error})."
        ) from error
    return BACKENDS[framework]


def find_backend(value: Any) -> Backend | None:
    """The backend of an array, or None for any other value. It imports no framework."""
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


def graph_ops_for(arrays: dict[str, Any]) -> tuple[GraphOps, Any]:
    """The operations of these arrays' framework, and its first array. NumPy joins any other."""
    chosen, first = "numpy", next(iter(arrays))
    for name, array in arrays.items():
        framework = backend_of(name, array, may_be_traced=True).name
        if chosen == "numpy" != framework:
            chosen, first = framework, name
        elif framework not in ("numpy", chosen):
            raise ArgumentTypeError(
                f"{first} is an array of {chosen}, and {name} one of {framework}. Use only one."
            )
    return _graph_ops(chosen), arrays[first]


def _graph_ops(framework: str) -> GraphOps:
    """These modules import their frameworks, so each is imported only when it is needed."""
    if framework == "numpy":
        return _NUMPY_OPS
    if framework == "jax":
        from evenfeed.frameworks.jax_graph_ops import JAX_OPS

        return JAX_OPS
    if framework == "tensorflow":
        from evenfeed.frameworks.tensorflow_graph_ops import TENSORFLOW_OPS

        return TENSORFLOW_OPS
    import torch

    from evenfeed.frameworks.torch_graph_ops import TORCH_OPS

    if not torch.compiler.is_compiling():
        return TORCH_OPS
    from evenfeed.frameworks.torch_operator import COMPILING_OPS

    return COMPILING_OPS


def is_building_graph() -> bool:
    """Whether JAX or TensorFlow runs this code once, to compile it, and not at every step."""
    if getattr(sys.modules.get("tensorflow"), "inside_function", bool)():
        return True
    core = sys.modules.get("jax._src.core")
    if core is None or core.trace_state_clean():
        return False
    # Under `grad` alone, a sum of constants is computed at once.
    return BACKENDS["jax"].is_traced(sys.modules["jax"].lax.add(0, 0))


def is_inferring_shapes() -> bool:
    """Whether Keras traces a layer only for its shapes, as it does before an eager run too."""
    scopes = sys.modules.get("keras.src.backend.common.symbolic_scope")
    return scopes is not None and scopes.in_symbolic_scope()


def without_jax_gradient(value: Any) -> Any:
    """Under `jax.grad` an array is traced, though its values are known."""
    is_jax = find_backend(value) is BACKENDS["jax"]
    return sys.modules["jax"].lax.stop_gradient(value) if is_jax else value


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


def as_array_like(reference: Any, values: NDArray[Any]) -> Any:
    """Convert `values` to the framework and device of `reference`. A list counts as NumPy."""
    backend = find_backend(reference)
    return backend.from_host(values, backend.device_of(reference)) if backend else values


def in_backend(name: str, array: Any, backend: Backend, dtype_name: str) -> Any:
    """The array itself if it is of that backend, or else a converted copy with that dtype."""
    if backend_of(name, array).name == backend.name:
        return array
    import ml_dtypes  # noqa: F401  (Importing it lets NumPy find bfloat16 by name.)

    return backend.from_host(on_host(name, array).astype(dtype_name), None)
