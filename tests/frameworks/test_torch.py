import json

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import leaves, noise

pytestmark = pytest.mark.framework


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "float16", "uint8"])
def test_tensors_equal_the_numpy_batch(torch, small, dtype):
    recipe = ef.recipes.RetinaNet(
        128, mode="eval", dtype=getattr(torch, dtype), channels_first=True
    )
    arrays, tensors = (
        leaves(next(iter(ef.Loader(small, recipe, 4, framework=name))))
        for name in ("numpy", "torch")
    )
    assert arrays.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert (tensor.shape, str(tensor.dtype)) == (
            arrays[name].shape,
            f"torch.{arrays[name].dtype}",
        )
        assert tensor.is_contiguous()
        assert tensor.view(torch.uint8).numpy().tobytes() == arrays[name].tobytes()


def test_bfloat16_is_torchs_own_rounding(torch, small):
    exact, rounded = (
        ef.Loader(small, ef.recipes.Detection(96, dtype=dtype), 8, framework="torch").batch(0, 0)
        for dtype in ("float32", "bfloat16")
    )
    assert torch.equal(exact["image"].bfloat16(), rounded["image"])


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_kept_views_never_change(torch, small, dtype):
    loader = ef.Loader(small, ef.recipes.RetinaNet(256, dtype=dtype), 4, framework="torch")
    kept = []
    for number, batch in enumerate(loader.steps(24)):
        if number % 3 == 0:
            views = batch["image"][1].permute(2, 0, 1).detach(), batch["box_targets"][3].numpy()[0]
            kept += [(view, torch.asarray(view, copy=True)) for view in views]
    assert all(torch.equal(torch.asarray(view), copy) for view, copy in kept)


def test_a_graph_keeps_its_batch_until_backward(torch, small):
    loader = ef.Loader(small, ef.recipes.Detection(128), 4, framework="torch")
    weight, loss, expected = torch.ones((), dtype=torch.float32, requires_grad=True), 0, 0
    for batch in loader.steps(10):
        loss = loss + (weight * batch["image"]).mean()
        expected += batch["image"].mean().item()
    loss.backward()
    assert weight.grad.item() == pytest.approx(expected, rel=1e-4)


def test_the_way_back_takes_tensors(torch, small):
    loader = ef.Loader(small, ef.recipes.RetinaNet(64, flat=True), 4, framework="torch")
    batch = loader.batch(0, 0)
    deltas = batch["box_targets"].clone().requires_grad_()
    boxes = ef.decode_boxes(deltas, batch["anchor_boxes"])
    original = ef.to_original(boxes, batch["image_info"], batch["flipped"], box_format="yxyx")
    original.sum().backward()
    assert deltas.grad.abs().sum() > 0

    plain = {key: batch[key].numpy() for key in ("anchor_boxes", "image_info", "flipped")}
    expected = ef.decode_boxes(batch["box_targets"].numpy(), plain["anchor_boxes"])
    expected = ef.to_original(expected, plain["image_info"], plain["flipped"], box_format="yxyx")
    np.testing.assert_allclose(original.detach(), expected, atol=1e-3)
    assert ef.decode_boxes(deltas.bfloat16(), plain["anchor_boxes"]).dtype == torch.float32
    narrow, placed = boxes.detach().bfloat16(), (batch["image_info"], batch["flipped"])
    back = [ef.to_original(each, *placed, box_format="xywh") for each in (narrow, narrow.float())]
    assert torch.equal(*back)
    scores = torch.ones(boxes.shape[:2], dtype=torch.bfloat16)
    results = loader.to_coco(batch, boxes, scores, batch["cls_targets"])
    assert len(json.loads(json.dumps(results))) == batch["num_positives"].sum()


def test_from_arrays_takes_tensors(torch):
    images = torch.from_numpy(noise(8, 8))[None]
    boxes = [torch.tensor([[1.0, 2, 3, 4]])]
    data = ef.Dataset.from_arrays(images, labels=torch.tensor([2]), boxes=boxes)
    assert (data[0].labels.tolist(), data[0].boxes.tolist()) == ([2], [[1, 2, 3, 4]])
    assert np.array_equal(data[0].image, noise(8, 8))


def test_ranks_come_from_torch_distributed(torch, on_two_processes):
    program = """
import torch.distributed as dist
dist.init_process_group("gloo", f"tcp://{address}", rank=rank, world_size=2)
"""
    assert on_two_processes(program, "dist.destroy_process_group()") == [[0, 1, 4, 5], [2, 3, 6]]
