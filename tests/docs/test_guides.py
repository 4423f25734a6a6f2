"""What the gallery, the glossary and the page of symptoms claim, and how tutorials are checked."""

import ast
import re

import pytest
from PIL import Image

import evenfeed as ef
from tests.docs.pages import PAGES, ROOT, assert_shown
from tests.docs.pictures import gallery

PICTURES = ROOT / "docs" / "pictures"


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


def test_the_symptoms_quote_real_messages():
    quotes = re.findall(r'^\| "(.*?)" \|', PAGES["troubleshooting"].read_text(), re.MULTILINE)
    trees = (ast.parse(path.read_text("utf-8")) for path in (ROOT / "src").rglob("*.py"))
    constants = (node for tree in trees for node in ast.walk(tree) if type(node) is ast.Constant)
    messages = "\n".join(str(node.value) for node in constants)
    assert len(quotes) > 20
    assert [quote for quote in quotes if quote not in messages] == []


def test_the_glossarys_imbalances():
    text = PAGES["glossary"].read_text()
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
