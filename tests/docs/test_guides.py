"""What the gallery and the lists of terms, keys and problems claim; how tutorials are checked."""

import re

import pytest
from PIL import Image

import evenfeed as ef
from tests.annotations.painted import faces
from tests.builders import shapes_dataset
from tests.docs.pages import PAGES, ROOT, assert_shown, tutorial_lines
from tests.docs.pictures import gallery

PICTURES = ROOT / "docs" / "pictures"


@pytest.mark.framework
def test_the_gallery_draws_every_op():
    drawn = gallery()
    assert set(drawn) == {f"{name.lower()}.jpg" for name in ef.ops.__all__}
    assert len({picture.tobytes() for picture in drawn.values()}) == len(drawn)
    for name, picture in drawn.items():
        with Image.open(PICTURES / name) as kept:
            assert kept.size == picture.size


def test_every_picture_is_shown_and_small():
    manual = "".join(page.read_text() for page in PAGES.values())
    for path in PICTURES.iterdir():
        assert f"pictures/{path.name})" in manual
        assert path.stat().st_size < 150_000


def test_five_pages_have_a_tutorial():
    found = set(filter(tutorial_lines, PAGES))
    assert found == {"yolo", "segmentation", "tiles", "samplers", "resuming"}


def test_the_kinds_of_problem_are_real():
    table = PAGES["data"].read_text().split("| What is done |")[1].split("\n\n")[0]
    source = "".join(path.read_text("utf-8") for path in (ROOT / "src").rglob("*.py"))
    kinds = re.findall(r"`(\w+)`", table)
    assert len(kinds) > 20
    assert [kind for kind in kinds if f'"{kind}"' not in source] == []


def keys_of(value):
    if isinstance(value, list):
        return {key for each in value for key in keys_of(each)}
    if isinstance(value, dict):
        return {key for key in value if isinstance(key, str)} | keys_of([*value.values()])
    return set()


def test_every_batch_key_is_documented():
    recipes, shapes = ef.recipes, shapes_dataset(2)
    fixed = "Classification", "Segmentation", "RTDetr", "RetinaNet", "MaskRCNN", "ShapeMask"
    cases = [(shapes, getattr(recipes, name)(128)) for name in fixed]
    cases += [(shapes, each(64, masks=True)) for each in (recipes.Detr, recipes.Torchvision)]
    cases += [
        (shapes, recipes.MaskRCNN(128, mode="eval")),
        (shapes, recipes.Yolo(64, task="segment")),
    ]
    cases += [(shapes, recipes.Detection(64, masks=True, oriented=True))]
    cases += [(faces(), recipes.Yolo(64, task="pose"))]
    keys = keys_of([ef.Loader(*case, 2, workers=0).batch(0, 0) for case in cases])
    code = " ".join(re.findall(r"`([^`\n]+)`", PAGES["recipes"].read_text()))
    assert keys - set(re.findall(r"\w+", code)) == set()


def test_the_table_of_imbalances():
    text = PAGES["strategies"].read_text()
    ratios = re.findall(r" (\d+):1 \|", text)
    shown = re.search(r"^\| Imbalance \|(.*)\|$", text, re.MULTILINE)[1].split("|")
    for ratio, figure in zip(ratios, shown, strict=True):
        y = [0] * int(ratio) + [1]
        assert round(ef.forecast(ef.Shuffle(y), y).imbalance, 2) == float(figure)


@pytest.mark.parametrize("shown", ["loss 0.3", "done\nloss 0.2", "loss", "loss 0.2\nloss 0.2"])
def test_an_output_that_was_not_printed_is_caught(shown):
    printed = "start\nloss   0.2\nmore\ndone"
    assert_shown("loss 0.2\n...\ndone", printed, varies=False)
    assert_shown("loss 0.3", printed, varies=True)
    with pytest.raises(AssertionError, match="The page shows"):
        assert_shown(shown, printed, varies=False)
