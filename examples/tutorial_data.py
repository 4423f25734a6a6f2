"""Make the folder that a tutorial starts from. All its contents are generated.

python examples/tutorial_data.py shapes    # boxes, as YOLO
python examples/tutorial_data.py roads     # photos and label maps
python examples/tutorial_data.py floods    # large scenes of six bands, and label maps
python examples/tutorial_data.py speech    # recordings, as a Kaldi folder
"""

import argparse
import shutil
import wave
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import evenfeed as ef

ROAD_COLOURS = {
    "sky": (135, 180, 230),
    "field": (120, 160, 80),
    "road": (95, 95, 105),
    "tree": (45, 105, 60),
    "car": (190, 60, 65),
    "cone": (235, 130, 50),
}
ROAD_SIZE = 256, 192
# Each class in blue, green, red and three infrared bands. Floods look like land, except in those.
SPECTRA = {
    "land": (600, 900, 1000, 2800, 2300, 1500),
    "river": (700, 700, 500, 400, 200, 150),
    "flood": (620, 900, 980, 1700, 1100, 700),
}
SCENE_SIZE = 1500, 1100
# By language: the number of recordings, and their median length in seconds.
LANGUAGES = {
    "english": (1400, 4.0),
    "spanish": (400, 3.0),
    "swahili": (140, 5.0),
    "welsh": (60, 2.0),
}
SAMPLE_RATE = 1000


def shapes(folder):
    """The demo dataset, without its masks."""
    for split in "train", "val":
        data = ef.demo_dataset(split)
        images, labels = new_folders(folder / split, "images", "labels")
        for sample, path, (height, width) in zip(data, data.paths, data.sizes, strict=True):
            low, high = np.hsplit(sample.boxes / (width, height, width, height), 2)
            rows = np.column_stack([sample.labels, (low + high) / 2, high - low])
            np.savetxt(labels / f"{Path(path).stem}.txt", rows, "%g")
            shutil.copy(path, images)
    config = f"train: train/images\nval: val/images\nnames: {list(data.classes)}\n"
    (folder / "data.yaml").write_text(config)


def roads(folder):
    rng = np.random.default_rng(0)
    for split, count, cone_every in ("train", 120, 15), ("val", 32, 2):
        images, masks = new_folders(folder / split, "images", "masks")
        for number in range(count):
            label_map = road_map(rng, has_cone=number % cone_every == 0)
            colours = np.array([*ROAD_COLOURS.values()]) + rng.normal(0, 12, (len(ROAD_COLOURS), 3))
            pixels = colours[np.asarray(label_map)] + rng.normal(0, 8, (*ROAD_SIZE[::-1], 1))
            Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).save(images / f"{number}.jpg")
            label_map.save(masks / f"{number}.png")
    (folder / "class_names.txt").write_text("\n".join(ROAD_COLOURS))


def road_map(rng, has_cone):
    sky, field, road, tree, car, cone = range(len(ROAD_COLOURS))
    (width, height), label_map = ROAD_SIZE, Image.new("L", ROAD_SIZE, sky)
    pen, horizon, far_end = ImageDraw.Draw(label_map), rng.uniform(60, 90), rng.uniform(90, 166)
    pen.rectangle((0, horizon, width, height), field)
    pen.polygon([(far_end, horizon), (width, height), (0, height)], road)
    for x, radius in rng.uniform((0, 8), (width, 20), (3, 2)):
        pen.rectangle((x - 2, horizon - 8, x + 2, horizon + 6), tree)
        pen.circle((x, horizon - 6 - radius), radius, tree)
    if rng.random() < 0.5:
        x, y = rng.uniform((100, 125), (156, 170))
        pen.rounded_rectangle((x - 20, y - 8, x + 20, y + 8), 4, car)
        pen.rounded_rectangle((x - 11, y - 18, x + 11, y), 4, car)
    if has_cone:
        x, y = rng.uniform((30, 150), (226, 188))
        pen.polygon([(x, y - 20), (x + 8, y), (x - 8, y)], cone)
    return label_map


def floods(folder):
    """Each scene has a river, which has flooded in one place."""
    import tifffile

    rng, (y, x) = np.random.default_rng(0), np.indices(SCENE_SIZE[::-1])
    for split, count in ("train", 3), ("val", 2):
        images, masks = new_folders(folder / split, "images", "masks")
        for number in range(count):
            bank = y - rng.uniform(400, 700) - 200 * np.sin(x / 250 + rng.uniform(0, 6))
            is_flooded = np.hypot((x - rng.uniform(200, 1300)) / 1.5, bank - 30) < 40
            classes = np.where(abs(bank) < 25, 1, 2 * is_flooded).astype(np.uint8)
            fields = rng.normal(1, 0.06, (11, 15, 6)).repeat(100, axis=0).repeat(100, axis=1)
            pixels = np.array([*SPECTRA.values()])[classes] * fields
            pixels += rng.integers(-100, 100, pixels.shape)
            layout = {"tile": (256, 256), "photometric": "minisblack", "planarconfig": "contig"}
            tifffile.imwrite(images / f"{number}.tif", pixels.astype(np.uint16), **layout)
            Image.fromarray(classes).save(masks / f"{number}.png")
    (folder / "class_names.txt").write_text("\n".join(SPECTRA))


def speech(folder):
    """A hum stands in for each recording, at a low rate that keeps the files small."""
    rng, (audio, train) = np.random.default_rng(0), new_folders(folder, "audio", "train")
    lines = {"utt2lang": [], "utt2dur": [], "wav.scp": []}
    for pitch, (language, (count, median)) in enumerate(LANGUAGES.items(), start=2):
        for number, seconds in enumerate(rng.lognormal(np.log(median), 0.5, count).round(2)):
            key, times = f"{language}-{number:04}", np.arange(round(seconds * SAMPLE_RATE))
            hum = 8000 * np.sin(2 * np.pi * 50 * pitch * times / SAMPLE_RATE)
            with wave.open(str(audio / f"{key}.wav"), "wb") as file:
                file.setparams((1, 2, SAMPLE_RATE, 0, "NONE", ""))
                file.writeframes(hum.astype(np.int16).tobytes())
            for name, value in zip(lines, (language, seconds, audio / f"{key}.wav"), strict=True):
                lines[name].append(f"{key} {value}\n")
    for name, own in lines.items():
        (train / name).write_text("".join(own))


def new_folders(parent, *names):
    for name in names:
        (parent / name).mkdir(parents=True)
    return [parent / name for name in names]


if __name__ == "__main__":
    makers = {maker.__name__: maker for maker in (shapes, roads, floods, speech)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("name", choices=makers)
    target = Path(parser.parse_args().name)
    if target.exists():
        parser.error(f"{target} exists. Use it as it is, or move it away.")
    makers[target.name](target)
    print(f"Wrote the folder {target}.")
