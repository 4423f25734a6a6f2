import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from tests.builders import noise


def write(folder, *maps):
    for name in "images", "masks":
        (folder / name).mkdir()
    for n, values in enumerate(maps):
        Image.fromarray(noise(*values.shape)).save(folder / f"images/{n}.png")
        Image.fromarray(values).save(folder / f"masks/{n}.png")
    return folder


def cells(count, dtype=np.uint8):
    """Touching squares of 4 pixels, numbered from 1."""
    ids = np.arange(1, 401).reshape(20, 20)
    return np.kron(ids * (ids <= count), np.ones((4, 4))).astype(dtype)


@pytest.mark.parametrize(
    ("counts", "dtype"), [([300, 0], np.uint16), ([255], np.uint8), ([9, 3, 12, 5], np.uint8)]
)
def test_numbered_objects_load_as_masks(tmp_path, counts, dtype):
    maps = [cells(count, dtype) for count in counts]
    data = ef.load_dataset(write(tmp_path, *maps))
    assert (data.classes, np.diff(data.objects.offsets).tolist()) == (("object",), counts)
    np.testing.assert_array_equal(
        data[0].masks, maps[0] == np.arange(1, counts[0] + 1)[:, None, None]
    )
    assert data[0].boxes[1].tolist() == [4, 0, 8, 4]
    assert ef.load_dataset(tmp_path).fingerprint == data.fingerprint


def test_a_few_values_are_classes_unless_they_have_one_name(tmp_path):
    assert ef.load_dataset(write(tmp_path, cells(3))).classes == ("0", "1", "2", "3")
    data = ef.load_dataset(tmp_path, classes=["cell"])
    assert (data.classes, len(data.objects)) == (("cell",), 3)


def test_real_nuclei(shared):
    folder = shared / "tiff/stardist_nuclei/stardist/data"
    ids = np.asarray(Image.open(folder / "images/mask2d.tif"))
    masks = ef.load_dataset(folder, value_range="auto")[0].masks
    np.testing.assert_array_equal(masks, ids == np.unique(ids)[1:, None, None])
