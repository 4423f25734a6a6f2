"""Finding the backend of a user's array, and moving arrays to and from NumPy through it."""

import sys
from collections.abc import Callable
from functools import wraps
from importlib import import_module
from typing import Any, cast

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.checks import choice, show
from evenfeed.core.errors import ArgumentError, ArgumentTypeError
from evenfeed.frameworks.backend import BACKEND as NUMPY
from evenfeed.frameworks.backend import Backend, F
from evenfeed.frameworks.conversion import to_numpy

_ARRAY_TYPES = {"torch": ["Tensor"], "jax": ["Array"], "tensorflow": ["Tensor", "Variable"]}


def backend_named(framework: str) -> Backend:
    """Importing a backend imports its framework. torch.compile follows no `import_module`."""
    if framework == "torch":
        from evenfeed.frameworks.torch_backend import BACKEND as TORCH

        return TORCH
    module = f"{__package__}.{framework}_backend"
    return NUMPY if framework == "numpy" else import_module(module).BACKEND


def checked_backend(framework: str, device: Any = None) -> Backend:
    """Validate a user's `framework` and `device` arguments, and return that backend."""
    try:
        import_module(choice("framework", framework, ("numpy", *_ARRAY_TYPES)))
    except ImportError as error:
        raise ArgumentError(
            f"framework={framework!r} needs {framework}, which did not import ({error}). "
            f"Run `pip install {framework}`, or use framework='numpy'."
        ) from error
    try:
        if device is not None:
            backend_named(framework).from_host(np.zeros(1, np.float32), device)
    except Exception as error:  # Each framework raises its own exception types.
        raise ArgumentError(
            f"device={show(device)} cannot be used with {framework} ({error})."
        ) from error
    return backend_named(framework)


def find_backend(value: Any) -> Backend | None:
    """The backend of an array, or None for any other value. It imports no framework."""
    if isinstance(value, np.ndarray):
        return NUMPY
    for framework, types in _ARRAY_TYPES.items():
        module = sys.modules.get(framework)
        if any(isinstance(value, getattr(module, name, ())) for name in types):
            return backend_named(framework)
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


def graph_ops_for(arrays: dict[str, Any]) -> tuple[Backend, Any]:
    """The backend of these arrays, and its first array. NumPy joins any other."""
    chosen, first = "numpy", next(iter(arrays))
    for name, array in arrays.items():
        framework = backend_of(name, array, may_be_traced=True).name
        if chosen == "numpy" != framework:
            chosen, first = framework, name
        elif framework not in ("numpy", chosen):
            raise ArgumentTypeError(
                f"{first} is an array of {chosen}, and {name} one of {framework}. Use only one."
            )
    if chosen == "torch" and sys.modules["torch"].compiler.is_compiling():
        from evenfeed.frameworks.torch_operator import COMPILING

        return COMPILING, arrays[first]
    return backend_named(chosen), arrays[first]


def outside_torch_compile(function: F) -> F:
    """Keep torch.compile out of a function, whose NumPy code and kernels it would trace."""
    disabled: list[Callable[..., Any]] = []

    @wraps(function)
    def call(*arguments: Any, **options: Any) -> Any:
        if "torch._dynamo" not in sys.modules:
            return function(*arguments, **options)
        if not disabled:
            disabled.append(sys.modules["torch"].compiler.disable(function))
        return disabled[0](*arguments, **options)

    return cast(F, call)


def is_building_graph() -> bool:
    """Whether JAX or TensorFlow runs this code once, to compile it, and not at every step."""
    if getattr(sys.modules.get("tensorflow"), "inside_function", bool)():
        return True
    core = sys.modules.get("jax._src.core")
    if core is None or core.trace_state_clean():
        return False
    # Under `grad` alone, a sum of constants is computed at once.
    return backend_named("jax").is_traced(sys.modules["jax"].lax.add(0, 0))


def is_inferring_shapes() -> bool:
    """Whether Keras traces a layer only for its shapes, as it does before an eager run too."""
    scopes = sys.modules.get("keras.src.backend.common.symbolic_scope")
    return scopes is not None and scopes.in_symbolic_scope()


def without_jax_gradient(value: Any) -> Any:
    """Under `jax.grad` an array is traced, though its values are known."""
    is_jax = getattr(find_backend(value), "name", None) == "jax"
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
