import base64
import io
import re
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.display.drawing import colour
from tests.builders import every_strategy, labelled, shapes_dataset
from tests.exports import ODD_NAMES


def parsed(value):
    closed = re.sub(r"(<img [^>]*)>", r"\1/>", value._repr_html_())
    return ElementTree.fromstring(f"<div>{closed}</div>")


def cells(value):
    return [["".join(cell.itertext()) for cell in row] for row in parsed(value).iter("tr")][1:]


def test_a_dataset_shows_pictures_and_its_classes(small):
    counts = ef.Labels(small).instance_counts
    assert len(parsed(small).findall("img")) == 4
    assert {row[0]: int(row[1]) for row in cells(small)} == dict(zip("abcd", counts, strict=True))
    assert cells(ef.Labels(small)) == cells(small)
    assert cells(small.subset([])) == []


def test_a_sample_shows_its_boxes_and_masks():
    mask = np.zeros((1, 280, 560), bool)
    mask[0, 100:200, 100:300] = True
    data = ef.Dataset.from_arrays([np.zeros((280, 560, 3), np.uint8)], labels=["cat"], masks=[mask])
    shown = parsed(data[0])
    url = shown.find("img").get("src")
    picture = Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2])))
    assert picture.getpixel((200, 150)) == pytest.approx(np.multiply(colour(0), 0.45), abs=8)
    assert max(picture.getpixel((200, 199))) > 200
    assert picture.getpixel((400, 150)) == (0, 0, 0)
    assert "cat (1)" in "".join(shown.itertext())


def test_a_forecast_shows_the_two_ends_of_its_table():
    labels = np.repeat(np.arange(100), np.arange(100, 0, -1))
    rows = cells(ef.forecast(ef.Balanced(labels, epoch_size=6400), labels))
    assert (len(rows), rows[15][0]) == (31, "(70 more)")
    assert rows[-1] == ["99", "0.020%", "", "1.000%", "", "50.50x"]


def test_names_stay_text_and_a_missing_image_is_no_error():
    data = labelled([list(ODD_NAMES)])
    for value in data, data[0], ef.Labels(data), ef.forecast(ef.Shuffle(data), data):
        shown = parsed(value)
        assert not shown.findall(".//script")
        assert all(text.count("$") < 2 for text in shown.itertext())
        assert all(name in "".join(shown.itertext()) for name in ODD_NAMES if name.isprintable())


def test_every_public_object_has_a_repr_of_its_own():
    data = shapes_dataset()
    strategy, recipes = ef.Shuffle(data), [getattr(ef.recipes, n)() for n in ef.recipes.__all__]
    loader, pool = ef.Loader(data, recipes[0], 2), ef.Pool("p", label="r")
    objects = [
        *(data, data[0], data.objects, ef.Labels(data), ef.Anchors(), ef.Augment()),
        *(*every_strategy().values(), ef.Sequential(3), loader, loader.stats),
        *(ef.BatchSampler(strategy, 2), ef.IndexSampler(strategy), pool, ef.load_pool(pool, data)),
        *(ef.LengthSampler(strategy, [1] * len(data), 4), ef.KFold(), ef.BalancedStream([], "y")),
        *(ef.Reservoir(3), ef.BalancedReservoir(3), *recipes, *(r.bind(data) for r in recipes)),
    ]
    classes = {value for name in ef.__all__ if isinstance(value := getattr(ef, name), type)}
    kinds = {kind for value in objects for kind in type(value).__mro__}
    assert {kind for kind in classes if not issubclass(kind, Exception)} <= kinds
    for value in objects:
        name = type(value).__name__.removeprefix("Loaded")
        assert re.fullmatch(rf"<?{name}\b.{{1,600}}", repr(value)), repr(value)
        assert " at 0x" not in repr(value)
