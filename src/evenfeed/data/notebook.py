"""How notebooks show a dataset and a sample."""

from collections import Counter

import numpy as np

from evenfeed.core.errors import EvenfeedError
from evenfeed.data.contents import Contents
from evenfeed.data.problems import tally
from evenfeed.data.source import Source
from evenfeed.display import markup, wording
from evenfeed.display.drawing import Mask, Scene, data_url, draw_scene
from evenfeed.images.bands import displayable

_THUMBNAILS = 4


def dataset_html(contents: Contents) -> str:
    count, kinds = len(contents.ids), tally(contents.problems)
    items = sorted({n * count // _THUMBNAILS for n in range(_THUMBNAILS) if count})
    try:
        pictures = "".join(_picture(Source(contents, item), 220) for item in items)
    except EvenfeedError as error:
        pictures = markup.html_paragraphs(f"No pictures: {error}")
    problems = markup.html_paragraphs(kinds and f"Listed in .problems: {kinds}.")
    return pictures + _classes(contents) + problems


def source_html(source: Source) -> str:
    """Without its image, a sample still shows its classes."""
    try:
        picture = _picture(source, 560)
    except EvenfeedError as error:
        picture = markup.html_paragraphs(f"No picture: {error}")
    counts = Counter(source.contents.classes[label] for label in source.labels.tolist())
    names = [f"{name} ({count})" for name, count in counts.most_common()]
    return picture + markup.html_paragraphs(wording.some(names, 20))


def _classes(contents: Contents) -> str:
    """Crowds do not count, as in `Labels`."""
    table, width = contents.objects, max(len(contents.classes), 1)
    if contents.label_maps:
        _, labels, pixels = contents.label_maps.counts.merged()
        totals, items = np.bincount(labels, pixels, width), np.bincount(labels, None, width)
        return markup.html_classes(contents.classes, totals.astype(np.int64), items, "pixels")
    labels, count = table.labels[~table.is_crowd], len(contents.classes)
    pairs = np.unique(table.groups()[~table.is_crowd] * width + labels)
    objects, items = np.bincount(labels, None, count), np.bincount(pairs % width, None, count)
    return markup.html_classes(contents.classes, objects, items)


def _picture(source: Source, side: int) -> str:
    pixels, labels = displayable(source.image()), source.labels.tolist()
    patches = zip(source.patches(range(len(labels))), labels, strict=True)
    masks = [Mask(patch.pixels, patch.box, label) for patch, label in patches if patch is not None]
    boxes = list(zip(labels, source.boxes().tolist(), strict=True))
    scene = Scene(pixels, (pixels.shape[0], pixels.shape[1]), boxes, masks)
    if "keypoints" not in source.outdated:
        scene = scene._replace(keypoints=source.keypoints())
    if source.contents.label_maps:
        scene = scene._replace(label_map=source.label_map())
    url = data_url(draw_scene(scene, source.contents.classes, side))
    style = "display:inline-block;max-width:100%;margin:0 6px 6px 0;vertical-align:top"
    return f'<img src="{url}" alt="The image with its objects" style="{style}">'
