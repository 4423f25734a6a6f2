"""Each step of RandAugment and TrivialAugment beside Pillow's, and the plain changes of pixels."""

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps

import evenfeed as ef
from evenfeed import ops
from evenfeed.recipes import Classification, Detection, Segmentation
from tests.annotations.painted import faces, regions
from tests.annotations.test_keypoints import assert_on_their_dots
from tests.annotations.test_label_maps import assert_on_their_regions
from tests.builders import noise
from tests.ops.test_mixing import rows

pytestmark = pytest.mark.kernel

SIZE, FILL = (60, 80), (9, 200, 90)
PHOTO = Image.fromarray(noise(6, 8) // np.uint8([2, 1, 3]) + np.uint8([40, 0, 90])).resize(
    SIZE[::-1], Image.Resampling.BICUBIC
)
DATA = ef.Dataset.from_arrays([np.asarray(PHOTO)], labels=[0])
BILINEAR = {"resample": Image.Resampling.BILINEAR, "fillcolor": FILL}


def moved(*terms):
    """Pillow's matrix leads from the result to the image."""
    return PHOTO.transform(PHOTO.size, Image.Transform.AFFINE, terms, **BILINEAR)


def enhanced(kind):
    return lambda amount: kind(PHOTO).enhance(1 + amount)


# By step, its amounts and Pillow's result.
STEPS = {
    "rotate": ((-27, 135), lambda degrees: PHOTO.rotate(degrees, **BILINEAR)),
    "shear_x": ((-0.27, 0.99), lambda slope: moved(1, -slope, 0, 0, 1, 0)),
    "shear_y": ((-0.27, 0.99), lambda slope: moved(1, 0, 0, -slope, 1, 0)),
    "translate_x": ((-32, 20.3), lambda pixels: moved(1, 0, -pixels, 0, 1, 0)),
    "translate_y": ((-32, 20.3), lambda pixels: moved(1, 0, 0, 0, 1, -pixels)),
    "brightness": ((-0.9, 0.9), enhanced(ImageEnhance.Brightness)),
    "color": ((-0.9, 0.9), enhanced(ImageEnhance.Color)),
    "contrast": ((-0.9, 0.9), enhanced(ImageEnhance.Contrast)),
    "sharpness": ((-0.9, 0.9), enhanced(ImageEnhance.Sharpness)),
    "autocontrast": ((0,), lambda _: ImageOps.autocontrast(PHOTO)),
    "equalize": ((0,), lambda _: ImageOps.equalize(PHOTO)),
    "posterize": ((0, 4, 7, 8), lambda bits: PHOTO.point(lambda v: v >> bits << bits)),
    "solarize": ((1, 100, 256), lambda levels: ImageOps.solarize(PHOTO, 256 - levels)),
    "lift": ((99,), lambda levels: PHOTO.point(lambda v: v + levels * (v < 128))),
}


class Fixed(ops.TrivialAugment):
    step: tuple = ()

    def _step(self, draws, width, height):
        return self.step


def image_of(*augment, data=DATA, **options):
    options = {"dtype": "uint8", "fill": FILL} | options
    return Detection(SIZE, augment=augment, **options)(data[0])["image"]


@pytest.mark.parametrize("name", STEPS)
def test_a_step_agrees_with_pillow(name):
    amounts, theirs = STEPS[name]
    for amount in amounts:
        assert np.abs(image_of(Fixed((name, amount))) - np.int64(theirs(amount))).max() <= 2


@pytest.mark.parametrize("name", ["rotate", "shear_x", "translate_y"])
def test_geometry_moves_the_labels(name):
    options = {"augment": [Fixed((name, STEPS[name][0][0]))], "dtype": "uint8"}
    assert assert_on_their_regions(Segmentation(96, **options)(regions()[0])) > 0.5
    assert assert_on_their_dots(Detection(128, keypoints=True, **options)(faces()[0])) == 3


@pytest.mark.parametrize("name", ["contrast", "sharpness", "equalize", "solarize", "color"])
def test_floats_get_the_same_step(name):
    floats = ef.Dataset.from_arrays([np.float32(PHOTO) / 255], labels=[0], dtype="float32")
    op = Fixed((name, STEPS[name][0][-1]))
    image = image_of(op, data=floats, dtype="float32", mean=0, std=1)
    assert np.abs(255 * image - image_of(op)).max() <= 1.01


def test_gray_and_swap_channels():
    assert np.abs(image_of(ops.Gray(1)) - np.int64(PHOTO.convert("L"))[..., None]).max() <= 1
    assert np.array_equal(image_of(ops.SwapChannels(1)), np.asarray(PHOTO)[..., ::-1])
    assert np.array_equal(image_of(ops.Gray(0), ops.SwapChannels(0)), PHOTO)


def test_erase_fills_one_rectangle_with_noise_of_the_recipes_scale():
    black = ef.Dataset.from_arrays([np.zeros((64, 64, 3), np.uint8)], labels=[0])
    recipe = Classification(64, augment=[ops.Erase(0.5, (0.1, 0.3))], crop=1, mean=0.5, std=0.1)
    images = rows(black, recipe)["image"]
    is_erased = (images > -4.9).any(axis=3)
    areas = is_erased.mean(axis=(1, 2))
    assert np.mean(areas > 0) == pytest.approx(0.5, abs=0.1)
    assert np.quantile(areas[areas > 0], [0, 0.5, 1]) == pytest.approx([0.1, 0.2, 0.3], abs=0.02)
    assert np.array_equal(is_erased, is_erased.any(2)[..., None] & is_erased.any(1)[:, None])
    assert images[is_erased].mean(axis=0) == pytest.approx([0] * 3, abs=0.02)
    assert np.cov(images[is_erased].T) == pytest.approx(np.eye(3), abs=0.03)


def test_erase_without_noise_is_black():
    image = image_of(ops.Erase(1, noise=False))
    assert np.unique(image[(image != np.asarray(PHOTO)).any(axis=2)]).tolist() == [0]
