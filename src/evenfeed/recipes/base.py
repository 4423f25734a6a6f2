"""What the Loader asks of every recipe."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import DTypeLike, NDArray

from evenfeed.core import checks, keys
from evenfeed.core.frameworks import map_arrays
from evenfeed.core.stopwatch import Stopwatch
from evenfeed.data.dataset import Dataset
from evenfeed.data.sample import Sample

MODES = ("train", "eval", "predict")

Buffers = dict[str, NDArray[Any]]
Fields = dict[str, tuple[tuple[int, ...], DTypeLike]]
"""By name, the shape and dtype that one row has in each buffer."""


class Written(NamedTuple):
    """What went into one row, for the Loader's statistics."""

    labels: NDArray[np.int64]
    """The dense labels of the objects that the model gets."""
    overflow: int = 0
    """The objects that did not fit in the padded outputs."""


class Recipe(ABC):
    """Turns one item into what a model needs. Immutable and picklable.

    A batch is made in three steps: buffers are allocated from `_fields`, threads `_write` their
    rows, and `_present` arranges the buffers as the user gets them.
    """

    mode: str

    @abstractmethod
    def bind(self, dataset: Dataset) -> Self:
        """A copy with all that depends on the dataset filled in. The Loader calls this."""

    def __call__(self, sample: Sample, seed: int = 0) -> dict[str, Any]:
        """One item's outputs, without a batch axis. Equal seeds give equal augmentation."""
        checks.instance("sample", sample, Sample, "a Sample, such as dataset[0]")
        key = keys.derive(checks.seed(seed), keys.Purpose.ITEM)
        bound = self if self._is_bound else self.bind(Dataset(sample._contents))
        buffers = bound._allocate(1, lambda _, shape, dtype: np.empty(shape, dtype))
        bound._write(buffers, 0, sample, key, Stopwatch())
        return map_arrays(lambda array: array[0], bound._present(buffers)) | bound._shared()

    def _allocate(
        self, rows: int, empty: Callable[[str, tuple[int, ...], DTypeLike], NDArray[Any]]
    ) -> Buffers:
        fields = self._fields().items()
        return {name: empty(name, (rows, *shape), dtype) for name, (shape, dtype) in fields}

    def _compile(self) -> None:
        """Load the kernels in the calling thread, where Ctrl-C and a later fork are safe."""
        speck = Dataset.from_arrays([np.zeros((1, 1, 3), np.uint8)], labels=[[]])
        self(speck[0])

    @property
    @abstractmethod
    def _is_bound(self) -> bool: ...

    @abstractmethod
    def _fields(self) -> Fields: ...

    @abstractmethod
    def _write(
        self, buffers: Buffers, row: int, sample: Sample, key: int, watch: Stopwatch
    ) -> Written:
        """Overwrite all of one row, drawing only from `key`. The buffers hold an earlier batch."""

    @abstractmethod
    def _labels_of(self, classes: NDArray[np.int64]) -> NDArray[np.int64]:
        """Dense labels for class ids as this recipe writes them; -1 for those it never does."""

    def _present(self, buffers: Buffers) -> dict[str, Any]:
        return dict(buffers)

    def _shared(self) -> dict[str, Any]:
        """New copies of the outputs that are the same for every item."""
        return {}

    def _padding_warning(self, batch_size: int) -> str | None:
        """A message, if a few unusual items make every batch much larger."""
        return None
