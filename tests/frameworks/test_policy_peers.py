"""The policies draw their steps as timm and torchvision do, whose own transforms are refused."""

import random
from collections import defaultdict

import numpy as np
import pytest
from PIL import Image
from scipy import stats

from evenfeed import ops
from evenfeed.recipes import Detection
from tests.builders import refused_as_argument

pytestmark = pytest.mark.framework
auto_augment = pytest.importorskip("timm.data.auto_augment")
torch = pytest.importorskip("torch")
v2 = pytest.importorskip("torchvision.transforms.v2")

DRAWS, WIDTH, HEIGHT = 9000, 20, 10
IMAGE = Image.new("RGB", (WIDTH, HEIGHT))
# By their name for a step: ours, and our amount for their argument.
SAME_NAME = ("Rotate", "AutoContrast", "Equalize", "Identity")
SHARED = {name: (name.lower(), float) for name in SAME_NAME} | {
    "ShearX": ("shear_x", float),
    "ShearY": ("shear_y", float),
    "Posterize": ("posterize", lambda bits: 8 - int(bits)),
}
ENHANCEMENTS = ("Brightness", "Color", "Contrast", "Sharpness")
TIMM = SHARED | {name: (name.lower(), lambda factor: factor - 1) for name in ENHANCEMENTS}
TIMM |= {
    "TranslateXRel": ("translate_x", lambda share: share * WIDTH),
    "TranslateYRel": ("translate_y", lambda share: share * HEIGHT),
    "Solarize": ("solarize", lambda threshold: 256 - threshold),
    "Invert": ("solarize", lambda _: 256),
    "SolarizeAdd": ("lift", float),
}
TORCHVISION = SHARED | {name: (name.lower(), float) for name in ENHANCEMENTS}
TORCHVISION |= {
    "TranslateX": ("translate_x", int),
    "TranslateY": ("translate_y", int),
    "Solarize": ("solarize", lambda share: 256 - np.ceil(round(255 * share, 3))),
}


def assert_drawn_alike(op, their_steps, meanings):
    ours, theirs = defaultdict(list), defaultdict(list)
    for draws in np.random.default_rng(0).random((DRAWS, 5)).tolist():
        name, amount = op._step(draws, WIDTH, HEIGHT)
        ours[name].append(amount * (name not in ("autocontrast", "equalize", "identity")))
    for step, argument in their_steps:
        name, convert = meanings[step]
        theirs[name].append(convert(argument))
    theirs["identity"] += [0] * (DRAWS - len(their_steps))
    assert ours.keys() == theirs.keys()
    counts = [[len(side[name]) for name in ours] for side in (ours, theirs)]
    assert stats.chi2_contingency(counts).pvalue > 0.001
    for name in ours:
        amounts = (np.round(side[name], 4) for side in (ours, theirs))
        assert stats.ks_2samp(*amounts, method="asymp").pvalue > 0.001, name


@pytest.mark.parametrize(("magnitude", "spread"), [(9, 0.5), (4, 2)])
def test_rand_augment(magnitude, spread):
    policy = auto_augment.rand_augment_transform(f"rand-m{magnitude}-mstd{spread}-inc1", {})
    steps = []
    for op in policy.ops:
        name = op.name.removesuffix("Increasing")
        op.aug_fn = lambda image, value=0, name=name, **_: steps.append((name, value))
    random.seed(0)
    np.random.seed(0)  # noqa: NPY002
    for _ in range(DRAWS // ops.RandAugment.count):
        policy(IMAGE)
    assert_drawn_alike(ops.RandAugment(magnitude=magnitude, spread=spread), steps, TIMM)


def test_trivial_augment():
    policy, steps = v2.TrivialAugmentWide(), []
    policy._apply_image_or_video_transform = lambda image, *step, **_: steps.append(step)
    torch.manual_seed(0)
    for _ in range(DRAWS):
        policy(IMAGE)
    assert_drawn_alike(ops.TrivialAugment(), steps, TORCHVISION)


def test_their_transforms_are_refused_with_the_names_of_ours():
    steps = v2.Compose([v2.RandomResizedCrop(9), v2.TrivialAugmentWide(), v2.RandomErasing()])
    for make in ops.Apply, ops.Pixels, lambda steps: Detection(augment=[steps]):
        with refused_as_argument("global.*ops.ResizedCrop, ef.ops.TrivialAugment, ef.ops.Erase"):
            make(steps)
    with refused_as_argument("ef.ops.RandAugment"):
        Detection(augment=auto_augment.rand_augment_transform("rand-m9", {}))
