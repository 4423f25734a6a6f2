"""Scoring label maps by each class's IoU, one map at a time."""

import glob
import os
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import checks, storage
from evenfeed.core.errors import ArgumentError, ArgumentTypeError, DataError
from evenfeed.data.dataset import check_dataset, contents_of
from evenfeed.data.label_maps.coding import Coding
from evenfeed.data.label_maps.decoding import decode_map
from evenfeed.display.wording import some
from evenfeed.evaluation.scoring.mistakes import check_numbering
from evenfeed.evaluation.scoring.records import names_of, rows_by_name
from evenfeed.evaluation.scoring.support import support_of
from evenfeed.evaluation.scoring.tallies import FOLDS, Tally, folds_of, ratios
from evenfeed.frameworks.conversion import to_numpy
from evenfeed.images.decoding import IMAGE_SUFFIXES
from evenfeed.images.maps import read_codes
from evenfeed.labels.labels import Labels

_PIXELS_AT_ONCE = 2**20
_SAMPLES = 10**6
"""About so many pixels in all are kept, to check how the classes are numbered."""


class LabelMapTask:
    def __init__(self, data: Any, train: Any) -> None:
        self._data, contents = check_dataset("data", data), contents_of(data)
        if contents.label_maps is None:
            raise ArgumentError(
                f"{contents.origin} has no label maps. Give a dataset that has, such as one from "
                "ef.Dataset.from_arrays(images, label_maps=...)."
            )
        self._maps, pixels = contents.label_maps, Labels(data).instance_counts
        self.support = support_of(contents.origin, data.classes, pixels, "pixel", train)

    def tally(self, results: Any, name: str) -> Tally:
        if isinstance(results, str | os.PathLike):
            return self._tally_of_folder(checks.location(name, results))
        if isinstance(results, Mapping) or not isinstance(results, Iterable):
            raise ArgumentTypeError(
                f"{name} must be a map for each image in turn, or a folder of them, got "
                f"{checks.show(results)}."
            )
        return self._tally(((f"{name}[{n}]", each) for n, each in enumerate(results)), name)

    def _tally_of_folder(self, folder: str) -> Tally:
        """The files hold places or the data's own values or colours, whichever fit better."""
        if not storage.is_folder(folder):
            raise DataError(f"{folder} is not a folder. Give one with a PNG for each image.")
        listed = storage.matching(storage.join(glob.escape(folder), "**/*"))
        listed = [file for file in listed if storage.suffix_of(file) in IMAGE_SUFFIXES]
        files = [listed[row] for row in rows_by_name(listed, names_of(self._data), folder)]
        dense = (read_codes(storage.read(file), file).pixels for file in files)
        coded = map(_decoded, files, (self._maps.codings[part] for part in self._maps.parts))
        tallies, faults = [], []
        for maps in dense, coded:
            try:
                tallies.append(self._tally(zip(files, maps, strict=True), folder))
                if all(map(_is_dense, self._maps.codings)):
                    break
            except DataError as error:
                faults.append(str(error))
        if not tallies:
            raise DataError(" Or write them as the data does: ".join(dict.fromkeys(faults)))
        return max(tallies, key=lambda tally: tally.accuracy)

    def _tally(self, maps: Iterable[tuple[str, Any]], origin: str) -> Tally:
        data, count = self._data, len(self._data.classes)
        hits, wanted, given = np.zeros((3, FOLDS, count), np.int64)
        folds, samples, item = folds_of(len(data)), [], -1
        for item, (place, each) in enumerate(maps):
            if item == len(data):
                raise DataError(
                    f"{origin} has more maps than the {item:,} images. Leave out the rows that "
                    "only pad a batch."
                )
            truth = data[item].label_map
            pixels = _checked_map(each, place, truth.shape).reshape(-1)
            for start in range(0, truth.size, _PIXELS_AT_ONCE):
                true, called = (
                    of[start : start + _PIXELS_AT_ONCE] for of in (truth.ravel(), pixels)
                )
                true, called = true[true >= 0], called[true >= 0]
                for value in called[(called < -1) | (called >= count)][:1].tolist():
                    raise DataError(
                        f"{place} has the value {value}. Write each pixel's place in data.classes, "
                        f"from 0 to {count - 1}, or -1 for no class."
                    )
                called, fold = called.astype(np.int16), folds[item]
                hits[fold] += np.bincount(true[true == called], minlength=count)
                wanted[fold] += np.bincount(true, minlength=count)
                given[fold] += np.bincount(called + 1, minlength=count + 1)[1:]
                step = len(data) * truth.size // _SAMPLES | 1
                samples.append(np.stack([true[::step], called[::step]]))
        if item + 1 < len(data):
            raise DataError(
                f"{origin} has {item + 1:,} maps for {len(data):,} images. Give one for each "
                "image, in the data's order, and not one array for each batch."
            )
        true, called = np.hstack(samples)
        check_numbering(true, called, data.classes, origin)
        absent = [data.classes[n] for n in np.flatnonzero(given.any(axis=0) & ~wanted.any(axis=0))]
        notes = (
            [f"Predicted but in no image, so counted as 0: {some(absent, 10)}."] if absent else []
        )
        return Tally(ratios("IoU", hits, wanted + given - hits), hits.sum() / wanted.sum(), notes)


def _is_dense(coding: Coding) -> bool:
    """Whether each class's place is also its value, so that both readings agree."""
    places = np.arange(coding.labels.max() + 1)
    return not coding.is_by_colour and np.array_equal(coding.labels_of(places, places), places)


def _decoded(file: str, coding: Coding) -> NDArray[np.int16]:
    # The greys of a black and white mask are rounded, which would turn a predicted 1 into a 0.
    if len(greys := np.flatnonzero(coding.labels >= 0)) > 255 and coding.labels.max() == 1:
        ends = greys[[0, -1]]
        coding = coding._replace(codes=coding.codes[ends], labels=coding.labels[ends])
    try:
        return decode_map(storage.read(file), file, coding)
    except DataError:
        raise DataError(f"{file} has pixels that are of no class there.") from None


def _checked_map(given: Any, place: str, size: tuple[int, ...]) -> NDArray[Any]:
    pixels = to_numpy(given)
    if pixels.ndim != 2 or pixels.dtype.kind not in "biu":
        raise DataError(
            f"{place} is {pixels.dtype} of the shape {pixels.shape}. Give one image's classes as "
            "integers [height, width], such as the argmax of its scores."
        )
    if pixels.shape != size:
        raise DataError(
            f"{place} has the (height, width) {pixels.shape}, and its image {size}. Keep the "
            "data's order, cut off any padding, and resize the map to its image."
        )
    return pixels
