"""Running a recipe's ops in order, on some rows and on the partners that they borrow."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evenfeed.core.keys import Purpose, derive
from evenfeed.data.sources import Sources
from evenfeed.plan.augmentation import Augmentation
from evenfeed.plan.draft import Draft, Stage, scaling
from evenfeed.plan.draws import derived, uniforms
from evenfeed.plan.frame import Frame
from evenfeed.plan.layers import views_of
from evenfeed.plan.op import Motion, Needs, Remake, are_rivals, may_resample, runs_in
from evenfeed.plan.sampling import sampling_of


class Inputs(NamedTuple):
    """What the rows of a batch are drawn from.

    Attributes:
        keys: uint64 [rows], from which each row draws.
        batch_key: A key and a number, for the draws that all rows of the global batch share.
        partners: int64 [rows, partners], the items that each row may borrow, if the ops do.
    """

    keys: NDArray[np.uint64]
    epoch: int = 0
    batch_key: tuple[int, int] = (0, 0)
    partners: NDArray[np.int64] | None = None


class Request(NamedTuple):
    """An image that an op must make before the rest of the list can be planned on it.

    Attributes:
        name: The op's place in the list, and the number of the partner, or 0 for the row itself.
        draft: That row so far.
        remake: The op's hook, with the `key` and the `reduction` of its `Remaking`.
    """

    name: tuple[int, int]
    draft: Draft
    remake: Remake
    key: int
    reduction: int


@dataclass
class Drafter:
    """Makes the draft of some rows of a batch. Of the images it asks only their sizes and objects.

    Attributes:
        inputs: The whole batch.
        made: The number among `sources` of the image for each `Request` that has been met. With
            None, no request is put together, and the rows that would have one are only noted.
        stages: Those that the draft's layers refer to.
        waiting: The rows for which an op was left out, because it must make an image.
        request: The first image that is missing, if `made` is given. The draft then ends there.
    """

    augmentation: Augmentation
    inputs: Inputs
    frame: Frame
    sources: Sources
    made: Mapping[tuple[int, int], int] | None = None
    stages: list[Stage] = field(default_factory=list)
    waiting: set[int] = field(default_factory=set)
    request: Request | None = None

    def draft(self, rows: NDArray[np.int64], images: NDArray[np.int64]) -> Draft:
        """The batch's `rows`, which start as these `images` of the sources."""
        ops, epoch = self.augmentation.ops, self.inputs.epoch
        places = [place for place, op in enumerate(ops) if runs_in(op, epoch)]
        return self._run(places, rows, np.zeros(len(rows), np.int64), images)

    def _run(
        self,
        places: list[int],
        rows: NDArray[np.int64],
        partners: NDArray[np.int64],
        images: NDArray[np.int64],
    ) -> Draft:
        """Row r of the draft is the batch's row `rows[r]`, or its partner number `partners[r]`."""
        keys, sizes = self.inputs.keys[rows], self.sources.sizes(images)
        if partners[0]:
            keys = derived(keys, Purpose.PARTNER.value, partners)
        draft = Draft(self.sources, images, sizes, keys, self.frame)
        draft.layers.reduction = self.augmentation.reductions(sizes, draft.is_fitted)
        for n, place in enumerate(places):
            op, draft.purpose = self.augmentation.ops[place], self.augmentation.purposes[place]
            is_plain = op._needs == Needs.PLAN and not op._partner_bits
            if is_plain and not op._branches:
                op._edit(draft)
                continue
            is_chosen = np.ones(len(keys), bool) if is_plain else op._chosen(draft)
            for purpose, number, options in op._branches:
                is_chosen &= np.floor(uniforms(keys, purpose, 1)[:, 0] * options) == number
            if op._needs == Needs.REDUCED_SAMPLE:  # A paste is for the row's own image alone.
                is_chosen &= partners == 0
            if not len(chosen := is_chosen.nonzero()[0]):
                continue
            if op._needs >= Needs.REDUCED_SAMPLE and self.made is None:
                self.waiting.update(rows[chosen].tolist())
                continue
            part = draft if is_chosen.all() else draft.take(chosen)
            if is_plain:
                op._edit(part)
            elif op._partner_bits:
                part = self._mixed(part, places[: n + 1], rows[chosen], partners[chosen])
            elif op._needs == Needs.PIXELS:
                part = self._painted(part, place)
            else:
                part = self._remade(part, place, partners[chosen])
            if self.request:
                break
            draft = draft.with_rows(chosen, part)
        return draft

    def _mixed(
        self, draft: Draft, places: list[int], rows: NDArray[np.int64], partners: NDArray[np.int64]
    ) -> Draft:
        """Each partner is a row that the earlier ops made."""
        assert self.inputs.partners is not None
        op, count = self.augmentation.ops[places[-1]], len(rows)
        partners = np.add.outer(op._partner_bits, partners).ravel()
        rows = np.concatenate([rows] * len(op._partner_bits))
        # Numbers beyond the row's items take them again from the end, and so repeat the fewest.
        known = self.inputs.partners.shape[1]
        columns = np.where(partners <= known, partners - 1, -partners % known)
        images = self.sources.borrow(self.inputs.partners[rows, columns].tolist())
        earlier = [n for n in places[:-1] if not are_rivals(self.augmentation.ops[n], op)]
        parts = draft.followed_by(self._run(earlier, rows, partners, images))
        op._edit(parts)
        return parts.overlaid(count)

    def _reductions(self, draft: Draft, start: int, end: int | None = None) -> NDArray[np.int64]:
        """Those of a new image. Unlike a file, it cannot be read again for a `Warp` that zooms."""
        if any(op._motion == Motion.PROJECTIVE for op in self.augmentation.ops[start:end]):
            return np.ones(len(draft.keys), np.int64)
        return self.augmentation.reductions(draft.canvas, draft.is_fitted, start, end)

    def _next_function(self, place: int) -> int | None:
        """The first op from here that gets the canvas at its own size, and so needs all detail."""
        ops = self.augmentation.ops
        return next((n for n in range(place, len(ops)) if ops[n]._needs == Needs.SAMPLE), None)

    def _painted(self, draft: Draft, place: int) -> Draft:
        """Each row's pixels become a stage, which a new layer shows. The labels stay put."""
        op, count, layers = self.augmentation.ops[place], len(draft.keys), draft.layers
        factors = self._reductions(draft, place)
        if end := self._next_function(place):
            factors = np.minimum(factors, self._reductions(draft, place, end))
        sizes = -(-draft.canvas // factors[:, None])
        shrink = scaling(count, sizes / draft.canvas)[layers.groups()]
        own = replace(layers, matrix=shrink @ layers.matrix)
        # If the picture is resampled, its labels are read between its pixels' centres. A sliver of
        # an image or of padding that lies there must then leave a trace in those pixels.
        is_smooth = any(map(may_resample, self.augmentation.ops[place:]))
        sampling = cache(
            lambda below: sampling_of(own, views_of(own, sizes), below, is_smooth=is_smooth)
        )
        for row, (key, size) in enumerate(zip(draft.keys.tolist(), sizes.tolist(), strict=True)):
            self.stages.append(Stage(sampling, row, size, op._paint, derive(key, draft.purpose)))
        new = Draft(self.sources, layers.image[layers.offsets[:-1]], sizes, draft.keys, self.frame)
        new.move(scaling(count, draft.canvas / sizes))
        new.layers.stage = np.arange(len(self.stages) - count, len(self.stages))
        layers.is_drawn = np.zeros_like(layers.is_drawn)
        return draft.followed_by(new).overlaid(count)

    def _remade(self, draft: Draft, place: int, partners: NDArray[np.int64]) -> Draft:
        """Each row starts anew from the image that the op has made of it."""
        assert self.made is not None
        ops, names = self.augmentation.ops, [(place, each) for each in partners.tolist()]
        end = self._next_function(place)
        factors = self._reductions(draft, place, end)
        for row, name in enumerate(names):
            if name not in self.made:
                own, key = draft.take(np.array([row])), derive(draft.keys.item(row), draft.purpose)
                unfitted = np.zeros_like(own.layers.is_drawn)
                limits = self.augmentation.reductions(own.layers.size, unfitted, 0, end)
                own.layers.reduction = np.minimum(own.layers.reduction, limits)
                self.request = Request(name, own, ops[place]._remake, key, int(factors[row]))
                return draft
        images, count = np.array([self.made[name] for name in names]), len(names)
        new = Draft(self.sources, images, self.sources.sizes(images), draft.keys, self.frame)
        new.min_visible, new.min_masked = draft.min_visible, draft.min_masked
        new.min_side = draft.min_side
        if factors.max() > 1:
            new.move(scaling(count, factors[:, None]), draft.canvas)
            new.cut()
        # An image that a function has resized is at the output's scale only if it has that size.
        is_resized = (new.canvas != draft.canvas).any(axis=1)
        has_size = (new.canvas == self.frame.size).all(axis=1)
        new.is_fitted = np.where(is_resized, has_size, draft.is_fitted)
        matrices = draft.matrices()
        is_unmoved = (matrices == np.eye(3)).all(axis=(1, 2)) & ~draft.is_fitted
        new.original = np.where(is_unmoved[:, None], new.canvas, draft.original)
        new.earlier = scaling(count, 1 / factors[:, None]) @ matrices
        return new
