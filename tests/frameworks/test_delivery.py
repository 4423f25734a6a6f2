"""Batches in each framework, and on its devices."""

import ctypes
import gc
import mmap
import os
import pickle
from contextlib import contextmanager, nullcontext
from types import SimpleNamespace

import numpy as np
import pytest

import evenfeed as ef
from evenfeed.frameworks.arrays import find_backend
from evenfeed.loading import buffers
from evenfeed.loading.loader import stream_of
from tests.builders import leaves, refused_as_argument, run_python, shapes_dataset

pytestmark = pytest.mark.framework

DTYPES = ["float32", "bfloat16", "float16", "uint8"]


@pytest.fixture(params=["torch", "jax", "tensorflow"])
def framework(request):
    pytest.importorskip(request.param)
    return request.param


def as_bytes(array):
    if hasattr(array, "detach"):
        return array.cpu().contiguous().flatten().view(pytest.importorskip("torch").uint8).numpy()
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8)


def assert_equal(batch, expected):
    batch, expected = leaves(batch), leaves(expected)
    assert batch.keys() == expected.keys()
    for name, array in expected.items():
        assert tuple(batch[name].shape) == array.shape
        assert find_backend(batch[name]).dtype_name(batch[name]) == array.dtype.name
        assert np.array_equal(as_bytes(batch[name]), as_bytes(array))


@pytest.mark.parametrize("dtype", DTYPES)
def test_a_batch_equals_numpys_and_is_not_copied(framework, small, dtype, monkeypatch):
    recipe = ef.recipes.RetinaNet(256, dtype=dtype)
    expected, lent, empty = ef.Loader(small, recipe, 4).batch(0, 1), {}, buffers.BufferPool.empty
    monkeypatch.setattr(buffers.BufferPool, "empty", lambda *a: lent.setdefault(a[1], empty(*a)))
    batch = ef.Loader(small, recipe, 4, framework=framework).batch(0, 1)
    assert_equal(batch, expected)
    in_numpy = {name for name, a in leaves(batch).items() if find_backend(a).name != framework}
    assert in_numpy == ({"/index", "/source_id"} if framework == "jax" else set())
    for name, array in ("image", batch["image"]), ("box_targets", batch["box_targets"][3]):
        lent[name].view(np.uint8)[...] = 1
        assert (as_bytes(array + 0 if framework == "jax" else array) == 1).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_what_is_kept_never_changes_and_the_rest_is_reused(framework, small, dtype, monkeypatch):
    recipe, blocks = ef.recipes.RetinaNet(256, dtype=dtype), []
    monkeypatch.setattr(
        "evenfeed.frameworks.delivery_base.new_block",
        lambda n: blocks.append(n) or np.empty(n, np.uint8),
    )
    loader, kept = ef.Loader(small, recipe, 4, framework=framework), []
    for number, batch in enumerate(loader.steps(60)):
        if number % 10 == 0:
            image = batch["image"]
            views = [[image], [image[1], image[:2]], [as_bytes(image)], [batch["box_targets"][4]]]
            kept += [(view, as_bytes(view).copy()) for view in views[number // 10 % 4]]
    assert all(np.array_equal(as_bytes(view), copy) for view, copy in kept)
    assert blocks.count(max(blocks)) < 20


@pytest.mark.parametrize(
    "recipe",
    [
        ef.recipes.Torchvision(40, 60, masks=True),
        ef.recipes.Detr(40, 60),
        ef.recipes.MaskRCNN(64, mode="eval"),
        ef.recipes.Classification(16),
        lambda sample, rng: {"name": str(sample.id), "mean": sample.image.mean()},
    ],
)
def test_every_kind_of_output(framework, recipe):
    data, device = shapes_dataset(5), "cpu"
    loader = ef.Loader(data, recipe, 5, framework=framework, device=device)
    batch, expected = leaves(loader.batch(0, 0)), leaves(ef.Loader(data, recipe, 5).batch(0, 0))
    for name, array in expected.items():
        np.testing.assert_array_equal(
            np.asarray(batch[name]).astype(array.dtype),
            (array.astype(np.float32) if framework == "jax" and array.dtype == float else array),
        )


@pytest.mark.parametrize("dtype", [str, object, np.dtypes.StringDType()])
def test_text_of_any_dtype_is_delivered(framework, small, dtype):
    name = np.array("é", dtype)
    loader = ef.Loader(small, lambda sample, rng: {"name": name}, 2, framework=framework)
    expected = "é".encode() if framework == "tensorflow" else "é"
    assert np.asarray(loader.batch(0, 0)["name"]).tolist() == [expected] * 2


def test_a_copy_of_a_loader_delivers_the_same(framework, small):
    loader = ef.Loader(small, ef.recipes.RetinaNet(64), 4, framework=framework, device="cpu")
    first = loader.batch(0, 0)
    again = pickle.loads(pickle.dumps(loader)).batch(0, 0)
    assert np.array_equal(first["image"], again["image"])


def test_a_device_that_does_not_exist_is_refused(framework, small):
    for name, device in (framework, "abacus"), ("numpy", "cuda"), ("torch", "cuda:99"):
        with refused_as_argument(f"device='{device}' cannot be used with {name}"):
            ef.Loader(small, ef.recipes.Detection(16), 4, framework=name, device=device)


def test_the_way_back(framework, small):
    recipe = ef.recipes.RetinaNet(64, flat=True)
    results = []
    for name in "numpy", framework:
        loader = ef.Loader(small, recipe, 4, framework=name)
        batch = loader.batch(0, 0)
        boxes = ef.decode_boxes(batch["box_targets"], batch["anchor_boxes"])
        found = loader.to_coco(batch, boxes, np.ones(boxes.shape[:2]), batch["cls_targets"])
        results.append([each["bbox"] for each in found])
    np.testing.assert_allclose(*results, atol=1e-3)


def test_jax_refuses_to_cut_a_number(small):
    pytest.importorskip("jax")
    loader = ef.Loader(small, lambda sample, rng: {"hash": 2**40}, 4, framework="jax")
    with refused_as_argument("'hash' holds 1099511627776.*jax_enable_x64"):
        loader.batch(0, 0)


def test_a_sharding_over_four_devices():
    pytest.importorskip("jax")
    done = run_python(
        """
        import jax, numpy as np, evenfeed as ef
        from jax.sharding import PartitionSpec as P
        from tests.builders import random_dataset, refused_as_argument, valid_rows
        data, recipe = random_dataset(21), ef.recipes.RetinaNet(128)
        mesh = jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ["data", "model"])

        def make(spec, rows=4, recipe=recipe, **options):
            sharding = jax.NamedSharding(mesh, spec)
            return ef.Loader(data, recipe, rows, framework="jax", device=sharding, **options)

        for spec, rows in (P("data", None), 2), (P(("data", "model")), 1), (P(), 4):
            batches = list(make(spec, pad_last=True))
            assert {len(s.data) for s in batches[0]["image"].addressable_shards} == {rows}
            assert batches[0]["anchor_boxes"][3].is_fully_replicated
            assert valid_rows(*jax.device_get(batches)) == valid_rows(*ef.Loader(data, recipe, 4))
        with refused_as_argument("3 rows cannot be divided"):
            make(P("data"), 3)
        with refused_as_argument("1 rows cannot be divided.*pad_last"):
            next(iter(make(P("data"))))
        with refused_as_argument("only the batch axis"):
            make(P("data", "model"))
        with refused_as_argument("list with an entry per image"):
            make(P("data"), recipe=ef.recipes.Torchvision(32, 48)).batch(0, 0)
        """,
        env=os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"},
    )
    assert done.returncode == 0, done.stderr


def test_each_device_that_torch_has_here(small):
    torch, recipe = pytest.importorskip("torch"), ef.recipes.RetinaNet(256, dtype="bfloat16")
    for device in ["cpu", *range(torch.cuda.device_count())]:
        batches = list(ef.Loader(small, recipe, 4, framework="torch", device=device).steps(12))
        for batch, expected in zip(batches, ef.Loader(small, recipe, 4).steps(12), strict=True):
            assert {each.device for each in leaves(batch).values()} == {torch.device(device)}
            assert_equal(batch, expected)
    batch = ef.Loader(small, recipe, 4, framework="torch", device="meta").batch(0, 0)
    assert all(each.is_meta for each in leaves(batch).values())


class LateStream:
    """Stands in for CUDA, and makes each copy as late as CUDA may: when the host waits for it."""

    device = "cuda:0"

    def __init__(self):
        self.queued, self.waited_for, self.readers, self.is_current = [], [], [], False

    @contextmanager
    def current(self):
        self.is_current = True
        yield
        self.is_current = False

    def copy(self, source, device, non_blocking):
        assert (self.is_current, device, non_blocking) == (True, self.device, True)
        target = source.new_zeros(source.shape)
        # Like CUDA, it holds only the address of pooled memory. torch guards what it pins itself.
        is_pooled = source.nbytes >= buffers._SMALLEST_POOLED_BYTES
        owner = None if is_pooled else source
        self.queued.append((target.data_ptr(), source.data_ptr(), source.nbytes, target, owner))
        return target

    def record_event(self):
        copies, self.queued = self.queued, []
        return SimpleNamespace(synchronize=lambda: [ctypes.memmove(*each[:3]) for each in copies])

    def wait_event(self, event):
        self.waited_for.append(event)


class Registry:
    """Stands in for CUDA's runtime. Like it, it refuses to pin a page twice."""

    def __init__(self):
        self.pinned, self.sizes, self.from_torch, self.status = {}, [], [], 0

    def cudaHostRegister(self, address, size, flags):  # noqa: N802
        assert address % mmap.PAGESIZE == size % mmap.PAGESIZE == 0
        assert all(
            address + size <= at or at + n <= address for at, n in self.pinned.copy().items()
        )
        if not self.status:
            self.pinned[address] = size
            self.sizes.append(size)
        return self.status

    def cudaHostUnregister(self, address):  # noqa: N802
        del self.pinned[address]

    def pin(self, tensor):
        """torch would copy a large tensor that is not pinned, into a power of two of bytes."""
        start, end = tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes
        if not any(at <= start and end <= at + n for at, n in self.pinned.copy().items()):
            self.from_torch.append(tensor.nbytes)
        return tensor


@pytest.fixture
def cuda(monkeypatch):
    torch, side, consumer = pytest.importorskip("torch"), LateStream(), LateStream()
    empty, registry, allocated = torch.empty, Registry(), []

    def pinned_empty(size, *, pin_memory, **options):
        allocated.append(pin_memory)
        return empty(size, **options)

    for owner, name, stand_in in [
        (torch, "empty", pinned_empty),
        (torch.cuda, "cudart", lambda: registry),
        (torch.cuda, "device_count", lambda: 1),
        (torch.cuda, "Stream", lambda device: side),
        (torch.cuda, "current_stream", lambda device: consumer),
        (torch.cuda, "stream", LateStream.current),
        (torch.cuda, "device", nullcontext),
        (torch.Tensor, "pin_memory", lambda tensor: registry.pin(tensor)),
        (torch.Tensor, "to", lambda *arguments, **options: side.copy(*arguments, **options)),
        (torch.Tensor, "record_stream", lambda tensor, stream: stream.readers.append(tensor)),
    ]:
        monkeypatch.setattr(owner, name, stand_in)
    yield SimpleNamespace(consumer=consumer, registry=registry, allocated=allocated)
    gc.collect()  # Blocks must be unpinned while the stand-in is still there.


def test_cuda_gets_each_batch_from_pinned_memory_that_outlives_the_copy(small, cuda):
    recipe = ef.recipes.RetinaNet(256, flat=True)
    batches = list(ef.Loader(small, recipe, 4, framework="torch", device="cuda").steps(20))
    gc.collect()  # the loader goes, and waits for the last copy
    for batch, expected in zip(batches, ef.Loader(small, recipe, 4).steps(20), strict=True):
        assert_equal(batch, expected)
    large = [n for n in cuda.registry.from_torch if n >= buffers._SMALLEST_POOLED_BYTES]
    assert large == [batches[0]["anchor_boxes"].nbytes]
    assert 0 < len(cuda.registry.sizes) < 20
    assert not cuda.registry.pinned
    assert not cuda.allocated
    assert len(cuda.consumer.waited_for) == 20 + 1  # the anchors go once
    assert {id(each) for batch in batches for each in batch.values()} == {
        *map(id, cuda.consumer.readers)
    }


def test_a_pinned_block_is_at_most_a_quarter_larger_than_its_array(small, cuda):
    loader = ef.Loader(small, ef.recipes.Detection(16), 4, framework="torch", device="cuda")
    stream = stream_of(loader)
    stream.delivery.begin()
    # Just over a power of two is the worst case for torch, and growing is the worst for the pool.
    for size in [2**power + 1 for power in range(17, 24)]:
        stream.context.pool.empty("image", (size,), np.uint8)
        assert size <= cuda.registry.sizes[-1] <= 1.25 * size


def test_torch_pins_the_memory_where_cuda_will_not(small, cuda, monkeypatch):
    def launch(*_, device):
        launched.append(device)
        raise RuntimeError("CUDA error: operation not supported")

    launched = []
    monkeypatch.setattr("torch.ones", launch)
    cuda.registry.status, recipe = 801, ef.recipes.Detection(128)
    with pytest.warns(ef.EvenfeedWarning, match="twice the memory"):
        batch = ef.Loader(small, recipe, 4, workers=0, framework="torch", device="cuda").batch(0, 0)
    gc.collect()
    assert_equal(batch, ef.Loader(small, recipe, 4).batch(0, 0))
    assert set(cuda.allocated) == {True}
    assert launched == ["cuda:0"]  # That kernel met the error, so that the user's next will not.


def test_a_function_recipes_batches_are_pinned_in_place(small, cuda):
    def recipe(sample, rng):
        return {"noise": {"plane": rng.random((128, 128))}}

    batches = list(ef.Loader(small, recipe, 4, framework="torch", device="cuda").steps(12))
    gc.collect()
    assert_equal(batches[-1], list(ef.Loader(small, recipe, 4).steps(12))[-1])
    assert max(cuda.registry.from_torch) < buffers._SMALLEST_POOLED_BYTES
    assert 0 < len(cuda.registry.sizes) < 4
