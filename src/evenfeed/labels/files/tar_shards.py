"""Tar shards by WebDataset's conventions: members whose names differ only in the suffix are one
sample. Its labels are in a member such as `.cls`, `.json` or `.txt`."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from numpy.typing import NDArray

from evenfeed.core import storage
from evenfeed.core.errors import DataError
from evenfeed.display import progress, wording
from evenfeed.labels.arrow_column import column_of
from evenfeed.labels.chooser import Chooser
from evenfeed.labels.files.json_lines import RecordTable, decode_each
from evenfeed.labels.files.tar_index import TEXT_SUFFIXES, index_of
from evenfeed.labels.table import Table, stripped_texts

# fsspec reads up to 50 MB ahead in each shard.
_REMOTE_SHARDS_AT_ONCE = 8


class Shards:
    """Samples are in the order of their first members.

    Attributes:
        members: The rows of every shard's index.
        keys: An Arrow array with each sample's key.
        suffixes: The different suffixes, without their first dot.
        owners: [members], the sample of each.
        kinds: [members], the place of each one's suffix.
        holders: [members], the shard of each.
    """

    def __init__(self, files: Sequence[str]) -> None:
        import pyarrow as pa

        self.files = tuple(files)
        self.origin = files[0] if len(files) == 1 else storage.common_folder(files)[0]
        threads = _REMOTE_SHARDS_AT_ONCE if storage.is_url(files[0]) else 1
        indexed = storage.each(index_of, files, is_remote=False, local_threads=threads)
        parts = list(progress.track(indexed, len(files), "Indexing the shards"))
        self.members = pa.concat_tables(parts)
        if not len(self.members):
            raise DataError(f"{self.origin} has no samples. Add members such as 001.jpg, 001.cls.")
        keys, suffixes = (self.members[name].combine_chunks() for name in ("key", "suffix"))
        self.keys, self.suffixes = keys.dictionary, suffixes.dictionary.to_pylist()
        self.owners, self.kinds = keys.indices.to_numpy(), suffixes.indices.to_numpy()
        self.holders = np.repeat(np.arange(len(files), dtype=np.int32), list(map(len, parts)))
        cells = self.owners.astype(np.int64) * len(self.suffixes) + self.kinds
        ordered = np.sort(cells, kind="stable")
        for repeated in ordered[1:][ordered[1:] == ordered[:-1]][:1]:
            first, second = np.flatnonzero(cells == repeated)[:2]
            raise DataError(
                f"{self.name(second)} repeats the key of {self.name(first)}. Give each sample a "
                "key of its own, or load the shards one by one."
            )

    def name(self, member: int) -> str:
        key, suffix = self.keys[self.owners[member]], self.suffixes[self.kinds[member]]
        return f"{self.files[self.holders[member]]}: {key}.{suffix}"

    def having(self, test: Callable[[str], object]) -> NDArray[np.bool_]:
        """[members]: whether the suffix passes the test."""
        return np.array([bool(test(suffix)) for suffix in self.suffixes])[self.kinds]

    def one_each(self, is_chosen: NDArray[np.bool_], what: str) -> NDArray[np.int64]:
        """[samples]: the chosen member of each. Every sample must have exactly one."""
        chosen = np.flatnonzero(is_chosen)
        counts = np.bincount(self.owners[chosen], minlength=len(self.keys))
        for sample in np.flatnonzero(counts != 1)[:1]:
            own = np.flatnonzero(self.owners == sample)
            suffixes = wording.some([f".{self.suffixes[kind]}" for kind in self.kinds[own]], 6)
            raise DataError(
                f"{self.name(own[0])} is in a sample with {counts[sample] or 'no'} {what}"
                f"{'s' if counts[sample] else ''}. Its members are {suffixes}. Each sample needs "
                "one, and its key ends at the first dot."
            )
        return chosen[np.argsort(self.owners[chosen], kind="stable")]

    def labels(self, wanted: Sequence[str]) -> Table:
        """The member or the JSON fields that are `wanted`. By default `.cls` is taken, else a field
        with a label's name, else `.txt`."""
        texts = [each for each in self.suffixes if f".{each}".endswith(TEXT_SUFFIXES)]
        texts = [each for each in texts if not each.endswith("json")]
        asked = [name.removeprefix(".") for name in wanted] or ["cls", "class", "label"]
        if named := [name for name in asked if name in texts]:
            return self._text_table(named[0], is_sure=True)
        if "json" not in self.suffixes and not wanted:
            return self._only_text(texts or ["cls"])
        chooser = Chooser(table := self.records(), wanted)
        if texts and not (wanted or chooser.known):
            return self._only_text(texts)
        label, *more = chooser.labels()
        for row in np.flatnonzero(table.column(label).is_null())[: 0 if more else 1]:
            raise table.refusal(
                f"{table.place(row)} has no {chooser.names[label]!r}. Give it one, or [] for none."
            )
        return table

    def records(self) -> Table:
        """Each sample's `.json`. One that is no object is its label."""
        rows, place = self._label_members("json")
        values = decode_each(self.origin, self.members["text"].take(rows).to_pylist(), place)
        records = [each if type(each) is dict else {"label": each} for each in values]
        return self._of_samples(RecordTable(self.origin, records, place))

    def _of_samples(self, table: Table) -> Table:
        table.file, table.rows_are_items = self.origin, True
        table.own_keys = partial(stripped_texts, self.keys)
        return table

    def _label_members(self, suffix: str) -> tuple[NDArray[np.int64], Callable[[int], str]]:
        """That member of each sample, and where each stands within the `origin`."""
        rows = self.one_each(self.having(suffix.__eq__), f"label in .{suffix}")
        return rows, lambda sample: self.name(rows[sample]).removeprefix(self.origin).lstrip("/: ")

    def _only_text(self, texts: list[str]) -> Table:
        if len(texts) > 1:
            raise DataError(
                f"{self.origin} may have its labels in {wording.some([f'.{n}' for n in texts], 6)}"
                ". Pass one as column=. If those are several samples, rename them, since a key "
                "ends at the first dot."
            )
        return self._text_table(texts[0], is_sure=False)

    def _text_table(self, suffix: str, *, is_sure: bool) -> Table:
        """Each member is a text file of its own, with a class on each line."""
        rows, place = self._label_members(suffix)
        coded = self.members["text"].take(rows).combine_chunks().dictionary_encode()
        firsts, distinct = np.unique(coded.indices, return_index=True)[1], list[object]()
        for first, data in zip(rows[firsts], coded.dictionary.to_pylist(), strict=True):
            if not (text := storage.as_text(self.name(first), data).strip()):
                raise DataError(f"{self.name(first)} is empty. Write a label, or [] for none.")
            distinct.append(text.split("\n") if "\n" in text else text)
        cells = column_of(distinct).take(coded.indices)
        table = self._of_samples(Table([(suffix,)], lambda _, count: cells[:count], place))
        table.is_text, table.label_column = True, suffix if is_sure else None
        return table
