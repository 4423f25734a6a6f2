"""What a recipe might get wrong without a word."""

import numpy as np
import pytest

import evenfeed as ef
from evenfeed import ops, recipes
from tests.builders import encoded, noise, one_image, refused_as_argument

GEOMETRIES = [
    [],
    [ops.Flip(0.5, 0.5), ops.Rotate90()],
    [ops.Crop((0.5, 0.5))],
    [ops.Affine((0.25, 3), 45, 0.2)],
    [ops.Mosaic(), ops.Apply(lambda sample, _: sample)],
]


def tiled(kind):
    """Three masks that cover the image between them, with seams on odd pixels."""
    y, x = np.indices((64, 64))
    owners = {"bands": (x + 1) // 22, "checks": (x + y) % 2, "noise": noise(64, 64)[..., 0] % 3}
    masks = [owners[kind] == n for n in np.unique(owners[kind])]
    return ef.Dataset.from_arrays([noise(64, 64)], labels=[[0] * len(masks)], masks=[masks])


@pytest.mark.kernel
@pytest.mark.parametrize("augment", GEOMETRIES)
@pytest.mark.parametrize("kind", ["bands", "checks", "noise"])
def test_disjoint_masks_stay_disjoint_under_a_list_of_ops(kind, augment):
    data = tiled(kind)
    for size in 32, 16, 48:
        for seed in range(4):
            row = recipes.Detection(size, True, augment=augment)(data[0], seed)
            assert row["masks"].sum(axis=0).max() == 1


def test_a_seam_goes_to_one_of_its_two_masks():
    data = tiled("bands")
    assert (recipes.Detection(32, True, augment=[])(data[0])["masks"].sum(axis=0) == 1).all()
    assert (recipes.Detection(32, True, augment=None)(data[0])["masks"].sum(axis=0) == 1).all()


def doubled(sample, rng):
    return sample.replace(boxes=np.tile(sample.boxes, (2, 1)), labels=np.tile(sample.labels, 2))


@pytest.mark.parametrize("kind", [recipes.Detection, recipes.MaskRCNN])
def test_objects_that_a_transform_adds_past_a_given_max_instances_are_warned_of(kind):
    data = one_image(40, 40, [[2, 2, 20, 20], [10, 10, 30, 30]])
    recipe = kind(64, masks=False, augment=ef.Augment(transform=doubled), max_instances=3)
    with pytest.warns(ef.EvenfeedWarning, match="more than max_instances=3"):
        ef.Loader(data, recipe, 1).batch(0, 0)


def test_so_are_pasted_ones():
    data = ef.concat([one_image(60, 60, [[2, 2, 6, 6]])] * 2)
    recipe = recipes.Detection(64, augment=ef.Augment(copy_paste=3), max_instances=1)
    with pytest.warns(ef.EvenfeedWarning, match="more than max_instances=1"):
        ef.Loader(data, recipe, 2).batch(0, 0)


def test_an_overridden_call_is_refused_with_a_way_that_works(small):
    class Inverted(recipes.Detection):
        def __call__(self, sample, seed=0):
            row = super().__call__(sample, seed)
            return row | {"image": 255 - row["image"]}

    recipe = Inverted(128, dtype="uint8")
    with refused_as_argument("Inverted overrides __call__.*lambda sample, rng: recipe"):
        ef.Loader(small, recipe, 2)
    loader = ef.Loader(small, lambda sample, rng: recipe(sample, seed=int(rng.integers(2**63))), 8)
    assert (loader.batch(0, 0)["image"][:, -1, -1] == 255).any()


def test_one_corrupt_image_of_the_rarest_class_is_one_failure():
    images = [b"no image"] + [encoded(noise(30, 30, n)) for n in range(39)]
    data = ef.Dataset.from_arrays(images, labels=[1] + [0] * 39, boxes=[[[2, 2, 9, 9]]] * 40)
    recipe = recipes.Detection(32, augment=ef.Augment(copy_paste=2))
    loader = ef.Loader(data, recipe, 8, on_error="replace")
    with pytest.warns(ef.EvenfeedWarning, match=r"images\[0\]"):
        assert len(list(loader)) == 5
    assert len(loader.stats.errors) == 1


def test_a_scale_that_leaves_no_pixel_is_refused():
    with refused_as_argument("scale=.* less than a pixel"):
        ef.Augment(scale=(1e-30, 1e-30))


@pytest.mark.parametrize("scale", [(1e-30, 1), (2e-5, 2e-5)])
@pytest.mark.parametrize("kind", [recipes.Detection, recipes.Classification, recipes.Torchvision])
def test_any_other_scale_gives_an_image(kind, scale):
    row = kind(1, augment=ef.Augment(scale=scale))(one_image(2, 70000, [[0, 0, 9, 2]])[0])
    assert np.isfinite(row["images" if kind is recipes.Torchvision else "image"]).all()


def test_a_dataset_that_overrides_getitem_is_refused():
    class Darker(ef.Dataset):
        def __getitem__(self, item):
            sample = super().__getitem__(item)
            return sample.replace(image=sample.image // 2)

    data = Darker.from_arrays([np.ones((4, 4, 3), np.uint8)], labels=[0])
    with pytest.raises(TypeError, match="Darker overrides __getitem__.*Apply"):
        ef.Loader(data, ef.recipes.Classification(4), 1)
