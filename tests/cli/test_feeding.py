from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

import evenfeed as ef
from evenfeed.cli.options import RECIPES
from evenfeed.cli.recipes import make_recipe
from evenfeed.display.drawing import colour
from evenfeed.report import picture
from evenfeed.report.subject import Subject
from tests import exports
from tests.builders import encoded, noise, shapes_dataset


@pytest.mark.parametrize("name", sorted(set(RECIPES) - {"classification", "segmentation"}))
def test_every_recipes_boxes_and_masks_are_drawn_where_its_objects_are(name, monkeypatch):
    """An object of class c is bright in channel c alone."""
    data, scenes = shapes_dataset(4, scale=2), []
    recipe, _ = make_recipe(
        name, 256, Subject("", ef.Labels(data), data, ""), masks=True, is_shown=True
    )
    recipe = replace(recipe, augment=ef.Augment())
    batch = ef.Loader(data, recipe, 4).batch(0, 0)
    draw = picture.draw_scene
    monkeypatch.setattr(picture, "draw_scene", lambda *a: scenes.append(a[0]) or draw(*a))
    picture.draw_batch(batch, data.classes, "caption", 128)

    assert sum(len(scene.boxes) for scene in scenes) == len(data.objects)
    assert any(scene.masks for scene in scenes) == (name not in ("retinanet", "rtdetr"))
    assert any(scene.dots for scene in scenes) == (name in ("retinanet", "maskrcnn", "shapemask"))
    for scene in scenes:
        image = Image.fromarray(scene.pixels)
        for label, box in scene.boxes:
            assert np.mean(image.crop(box), axis=(0, 1))[label] > 170  # an ellipse fills 79%
        for pixels, box, label in scene.masks:
            under = np.array(image.crop(box).resize(pixels.shape[::-1]))
            assert under[pixels > 0.5, label].mean() > 220


@pytest.mark.parametrize(
    ("path", "recipe"),
    [
        ("masks.json", "MaskRCNN(128)"),
        ("boxes", "RetinaNet(128)"),
        ("folders", "Classification(128)"),
    ],
)
def test_preview_chooses_a_recipe_that_shows_the_annotations(result, tmp_path, path, recipe):
    shapes_dataset(5).save(tmp_path / "masks.json")
    exports.long_tail(tmp_path / "boxes", exports.ODD_NAMES)
    exports.write(tmp_path, {f"folders/{name}/{n}.jpg": None for name in "aж" for n in range(3)})
    done = result("preview", path, "-o", "p.png", "--size", 128, "--count", 5)
    assert (done["recipe"], len(done["ids"])) == (recipe, 5)
    with Image.open(tmp_path / "p.png") as sheet:
        assert len(sheet.getcolors(2**24)) > 100


def test_bench_counts_whole_batches_and_every_stage(command, result, tmp_path):
    exports.long_tail(tmp_path, count=10)
    done = result("bench", ".", "--size", 128, "--seconds", 0.2, "--workers", 1)
    assert (done["recipe"], done["batch_size"], done["workers"]) == ("RetinaNet(128)", 10, 1)
    assert done["images"] % 10 == 0
    assert done["images_per_second"] == done["images"] / done["seconds"] > 0
    assert set(done["stage_seconds"]) == {"decode", "resize", "targets"}
    out = command("bench", ".", "--recipe", "Mask_RCNN", "--size", 128, "--seconds", 0.01)[1]
    assert all(part in out for part in ("images/s", "MaskRCNN(128, masks=False)", "decode"))


def test_preview_shows_only_boxes_where_a_recipe_needs_masks_that_some_lack(result, tmp_path):
    rows = "0 0.5 0.5 0.2 0.2\n0 0.2 0.2 0.8 0.2 0.5 0.8"
    exports.write(tmp_path, {"images/a.jpg": None, "labels/a.txt": rows})
    assert (
        result("preview", ".", "-o", "p.png", "--recipe", "yolo", "--size", 64)["recipe"]
        == "Yolo(64)"
    )


def test_bench_takes_label_maps_of_more_classes_than_a_byte_holds(result, tmp_path):
    classes = np.arange(300, dtype=np.uint16).reshape(15, 20).repeat(4, 0).repeat(4, 1)
    files = {"images/a.jpg": encoded(noise(60, 80)), "masks/a.png": encoded(classes, "PNG")}
    exports.write(tmp_path, files)
    names = ",".join(f"c{n}" for n in range(300))
    done = result("bench", ".", "--classes", names, "--size", 32, "--seconds", 0.01)
    assert done["recipe"] == "Segmentation(32, ignore=-1)"


def test_preview_colours_the_background_that_the_loss_counts(result, tmp_path):
    black = encoded(np.zeros((64, 64, 3), np.uint8))
    exports.write(tmp_path, {"images/a.jpg": black, "labels/a.txt": "0 0.2 0.2 0.3 0.2 0.25 0.3"})
    result("preview", ".", "-o", "a.png", "--recipe", "segmentation", "--size", 64)
    with Image.open(tmp_path / "a.png") as drawn:
        assert drawn.getpixel((230, 230)) == pytest.approx(np.multiply(colour(1), 0.45), abs=2)
