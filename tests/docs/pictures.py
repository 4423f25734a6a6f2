"""Draws the pictures in docs/pictures, from generated data and from the pages' own code.

    python -m tests.docs.pictures                  # all of them: some minutes of training
    python -m tests.docs.pictures gallery samplers

A tutorial is followed at its full size. What it prints is printed here too, to be copied into the
page. A function that is named after the page then draws from the names and files that are left.
"""

import contextlib
import itertools
import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

import evenfeed as ef
from evenfeed.display.drawing import Scene, colour, draw_scene
from evenfeed.render.pixels import MEAN, STD
from tests.docs.pages import PAGES, ROOT, blocks, follow, tutorial_lines

ILLUSTRATED_CODE = re.compile(r"\n\n`([^`]*)`.*\n?.*\n\n!\[.*\]\(pictures/(.*)\)")
# The item has the rarest class, and these seeds give it every flip and every quarter turn.
GALLERY_ITEM, GALLERY_SIDE, GALLERY_SEEDS = 335, 160, (4, 5, 12, 18)
COLOURS = "#0072b2", "#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9"
GAP, LINE = 6, 22


def gallery():
    import albumentations
    import cv2

    data, pictures = ef.demo_dataset(), {}
    sample = data[GALLERY_ITEM]

    def tile(augment, seed=0):
        recipe = ef.recipes.Detection(GALLERY_SIDE, augment=augment, fit="center", fill=114)
        row = recipe.bind(data)(sample, seed)
        count, pixels = row["num_boxes"], levels(row["image"])
        boxes = list(zip(row["classes"][:count], row["boxes"][:count, [1, 0, 3, 2]], strict=True))
        if augment is None:
            return draw_scene(Scene(pixels, pixels.shape[:2], boxes), data.classes, GALLERY_SIDE)
        picture = Image.fromarray(pixels)  # Names would hide the small objects of a draw.
        for label, box in boxes:
            ImageDraw.Draw(picture).rectangle(box.tolist(), outline=colour(label))
        return picture

    names = {name: getattr(ef.ops, name) for name in ef.ops.__all__}
    names |= {"ef": ef, "np": np, "A": albumentations, "cv2": cv2, "data": data}
    (functions,) = (code for _, code in blocks("extending") if "def tilt" in code)
    exec(functions.split("augment = ")[0], names)
    for code, name in ILLUSTRATED_CODE.findall(PAGES["augmentation"].read_text()):
        ops = eval(code if code[0].islower() else f"[{code}]", names)
        draws = [tile(ops, seed) for seed in GALLERY_SEEDS]
        pictures[name] = sheet([[("the image", tile(None)), ("four draws", side_by_side(draws))]])
    return pictures


def yolo(_):
    train, val = (ef.load_dataset("shapes", split=split) for split in ("train", "val"))
    figure, (axes,) = chart(1)
    places = np.arange(len(val.classes))
    for shift, name, ink in zip((-0.2, 0.2), ("shuffled", "balanced"), COLOURS, strict=False):
        scores = ef.evaluate(f"{name}.json", val).class_ap
        axes.bar(places + shift, scores, 0.4, label=name, color=ink)
    counts = zip(train.classes, ef.Labels(train).instance_counts, strict=True)
    axes.set_xticks(places, [f"{name}\n{count:,}" for name, count in counts])
    axes.set(ylabel="AP", xlabel="class, and its objects in training")
    axes.legend(frameon=False)
    batch = Image.open("batch.png")
    batch.thumbnail((1100, 1100))
    return {"yolo_batch.jpg": batch, "yolo_scores.png": rendered(figure)}


def segmentation(names):
    import torch

    train, val, crops = names["train"], names["val"], []
    for name, (strategy, recipe) in names["feeds"].items():
        images = ef.Loader(train, recipe, 16, strategy=strategy).batch(0, 0)["image"]
        tiles = [Image.fromarray(levels(image.transpose(1, 2, 0))) for image in images]
        crops.append([(name, side_by_side(tiles, gap=2))])

    recipe = ef.recipes.Segmentation(val.sizes[0].tolist(), mode="eval", channels_first=True)
    row = recipe(val[0])
    maps = {"true classes": row["label_map"]}
    for name, model in names["models"].items():
        maps[name] = model(torch.from_numpy(row["image"])).argmax(0).numpy()
    palette = np.uint8([[200, 225, 245], [200, 225, 170], [170] * 3, [0, 120, 80], [0, 90, 170]])
    palette = np.vstack([palette, np.uint8([255, 90, 0])])
    tiles = [("photo", val[0].image), *((name, palette[each]) for name, each in maps.items())]
    tiles = [(name, Image.fromarray(pixels)) for name, pixels in tiles]
    found = sheet([tiles[:2], tiles[2:]])
    return {"segmentation_crops.jpg": sheet(crops), "segmentation_found.png": found}


def tiles(names):
    scene, palette = names["val"][0], np.uint8([[200, 225, 170], [0, 90, 170], [255, 90, 0]])
    panels = {"red, green and blue": (scene.image[..., 2::-1] / 7).clip(0, 255).astype(np.uint8)}
    panels["true classes"] = palette[scene.label_map]
    for name, model in names["models"].items():
        panels[name] = palette[next(ef.stitch(names["predictions"](model), names["val_tiles"]))]
    tiles = [(name, Image.fromarray(pixels).reduce(4)) for name, pixels in panels.items()]
    return {"tiles_found.jpg": sheet([tiles[:2], tiles[2:]])}


def samplers(names):
    figure, panels = chart(2, sharey=True)
    colours = dict(zip(names["labels"].classes, COLOURS, strict=False))
    for axes, title in zip(panels, ("plain", "balanced"), strict=True):
        start = 0
        for batch in itertools.islice(names[title], 3):
            lengths, languages = [len(sound) for sound, _ in batch], [each for _, each in batch]
            seconds, places = np.divide(lengths, 1000), start + np.arange(len(lengths))
            axes.bar(places, seconds.max(), 1, color="#dddddd")
            axes.bar(places, seconds, 0.8, color=[colours[each] for each in languages])
            start = places[-1] + 5
        axes.set(title=title, xticks=[], xlabel="three batches, with a bar for each recording")
    panels[0].set_ylabel("seconds")
    for name, ink in (colours | {"padding": "#dddddd"}).items():
        panels[0].bar(0, 0, color=ink, label=name)
    figure.legend(loc="outside right center", frameon=False)
    return {"speech_batches.png": rendered(figure)}


def resuming(_):
    data = ef.load_dataset("shapes", split="train")
    recipe = ef.recipes.Classification(32, channels_first=True)

    def steps(processes, state, count):
        """Each step's rows on that many ranks, and the state after them."""
        place = {"strategy": ef.RepeatFactor(data), "world_size": processes}
        ranks = [ef.Loader(data, recipe, 8 // processes, rank=n, **place) for n in range(processes)]
        for loader in ranks if state else ():
            loader.load_state_dict(state)
        batches = zip(*(list(loader.steps(count)) for loader in ranks), strict=True)
        return [framed_by_rank(step) for step in batches], ranks[0].state_dict()

    before, state = steps(4, None, 3)
    resumed, unbroken = before + steps(2, state, 3)[0], steps(1, None, 6)[0]
    titles = ["on four processes"] * 3 + ["resumed on two"] * 3
    rows = [
        [(f"step {n + 1}, {titles[n]}", resumed[n]), (f"step {n + 1}, unbroken", unbroken[n])]
        for n in range(6)
    ]
    return {"resume_rows.jpg": sheet(rows)}


def framed_by_rank(batches):
    tiles = []
    for batch, ink in zip(batches, COLOURS, strict=False):
        for image in batch["image"]:
            tiles.append(Image.new("RGB", (52, 54), ink))
            tiles[-1].paste(
                Image.fromarray(levels(image.transpose(1, 2, 0))).resize((44, 44)), (4, 5)
            )
    return side_by_side(tiles, gap=0)


def levels(image):
    """A recipe's normalised image, as bytes."""
    return np.rint((image * STD + MEAN) * 255).clip(0, 255).astype(np.uint8)


def side_by_side(tiles, gap=GAP):
    width, height = tiles[0].size
    strip = Image.new("RGB", (len(tiles) * (width + gap) - gap, height), "white")
    for number, tile in enumerate(tiles):
        strip.paste(tile, (number * (width + gap), 0))
    return strip


def sheet(rows):
    """Each row is a list of (title, picture). The pictures are equally high."""
    height = rows[0][0][1].height + LINE + GAP
    width = max(sum(tile.width + 3 * GAP for _, tile in row) for row in rows) - GAP
    whole = Image.new("RGB", (width, len(rows) * height), "white")
    for number, row in enumerate(rows):
        x, y = GAP, number * height
        for title, tile in row:
            ImageDraw.Draw(whole).text((x, y + 3), title, "#333333", ImageFont.load_default(14))
            whole.paste(tile, (x, y + LINE))
            x += tile.width + 3 * GAP
    return whole


def chart(count, **options):
    from matplotlib.figure import Figure

    figure = Figure((8.5, 3), layout="constrained")
    panels = figure.subplots(1, count, squeeze=False, **options)[0]
    for axes in panels:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, panels


def rendered(figure):
    from matplotlib.backends.backend_agg import FigureCanvasAgg

    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def save(pictures, folder=ROOT / "docs" / "pictures"):
    folder.mkdir(exist_ok=True)
    for name, picture in pictures.items():
        if name.endswith(".png"):
            picture.quantize(128, Image.Quantize.FASTOCTREE).save(folder / name, optimize=True)
        else:
            picture.save(folder / name, quality=75, subsampling=0, optimize=True)


def draw(page):
    if page == "gallery":
        return save(gallery())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(Path(folder)):
        names = follow(page, on_output=lambda shown, printed, varies: print(printed))
        return save(globals()[page](names))


if __name__ == "__main__":
    for each in sys.argv[1:] or ["gallery", *filter(tutorial_lines, PAGES)]:
        draw(each)
