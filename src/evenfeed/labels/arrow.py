"""Finding the labels among the columns of an Arrow table. pyarrow is imported only for one."""

import json
import sys
from collections.abc import Callable, Iterator
from functools import cache
from typing import Any

import numpy as np

from evenfeed.core import checks
from evenfeed.core.errors import ArgumentError, warn
from evenfeed.labels.arrow_column import is_list_type, read_column
from evenfeed.labels.columns import (
    ID,
    ITEM,
    OTHER_ID,
    TEXT,
    box_columns,
    is_label_name,
    plain,
    rival_languages,
)
from evenfeed.labels.counts import CountTable
from evenfeed.labels.matrices import from_matrix
from evenfeed.labels.plausibility import absurdity

Path = tuple[str, ...]


def is_arrow(x: object) -> bool:
    module = sys.modules.get("pyarrow")
    kinds = ("Array", "ChunkedArray", "Table", "RecordBatch")
    return any(isinstance(x, getattr(module, kind, ())) for kind in kinds)


def is_name_type(kind: Any) -> bool:
    """Whether a column of this type can name the items."""
    from pyarrow import types

    kind = kind.value_type if types.is_dictionary(kind) else kind
    return types.is_integer(kind) or str(kind) in ("string", "large_string", "string_view")


def read_arrow(x: Any, ignore: object) -> CountTable:
    if not hasattr(x, "schema"):
        return read_column(x, ignore)
    return Columns(x.schema, x.column, "Pass table[{!r}]", has_features=False).find(ignore)


class Columns:
    """A table whose columns are loaded only when they are needed.

    A *choice* is the name of the label column, or a list of the multi-hot ones. A field of a
    struct is named with a dot, as in "objects.category".

    Args:
        schema: The table's Arrow schema.
        load: Gives the column with a name.
        how: Tells the user how to choose a column, with a place for its name.
        has_features: Whether to use the features that Hugging Face keeps in a schema's metadata.
    """

    def __init__(
        self, schema: Any, load: Callable[[str], Any], how: str, *, has_features: bool
    ) -> None:
        if len(set(schema.names)) < len(schema.names):
            raise ArgumentError(f"Two columns have one name: {checks.show(schema.names)}.")
        self._schema, self.load, self._how = schema, cache(load), how
        self._paths = {".".join(path): path for path in _leaves(schema, ())}
        found = _class_labels(_features(schema), ()) if has_features else ()
        self._names = {".".join(path): names for path, names in found}
        self.candidates = [
            name
            for name, path in self._paths.items()
            if name in self._names or is_label_name(path[-1])
        ]

    def find(self, ignore: object) -> CountTable:
        """The labels of the column that `choose` takes, if they look like labels."""
        choice = self.choose()
        table = self.read(choice, ignore)
        if self.is_guess(choice) and (fault := absurdity(table, ignore)):
            found = f"No column is named like 'label', and in {choice!r} {fault}."
            if len(self._schema.names) > 1:
                raise ArgumentError(f"{found} {self._how.format(choice)} if those are the labels.")
            warn(f"{found} Check that it holds the labels.")
        return table

    def is_guess(self, choice: str | list[str]) -> bool:
        """Whether it was taken only because no other column could hold the labels."""
        return isinstance(choice, str) and choice not in self.candidates

    def choose(self) -> str | list[str]:
        candidates, names = self.candidates, self._schema.names
        if len(names) == 1 and not candidates:
            return names[0]
        # "label" is Hugging Face's own name for the target, unless another column has the classes.
        usual = [name for name in candidates if name in ("label", "labels")]
        if len(usual) == 1 and (usual[0] in self._names or not self._names.keys() & candidates):
            return usual[0]

        boxes = [names[at] for at in box_columns(names)]
        others = [name for name in names if name not in boxes and not self._names_items(name)]
        is_multi_hot = len(others) > 1 and all(map(self._is_zero_or_one, others))
        if len(candidates) == 1 and (candidates[0] in self._names or not is_multi_hot):
            self._warn_of_languages(candidates[0])
            return candidates[0]
        is_alone = len(others) == 1 and not TEXT.fullmatch(plain(others[0]))
        if not candidates and (is_multi_hot or is_alone):
            return others if is_multi_hot else others[0]
        options = candidates if len(candidates) > 1 else list(self._paths)
        raise ArgumentError(
            f"Which column holds the labels? {self._how.format((options or ['label'])[0])}, or "
            f"another of {', '.join(map(checks.show, options[:40]))}."
        )

    def named(self, wanted: str | list[str]) -> str | list[str]:
        """The choice with the names as the table spells them."""
        if isinstance(wanted, list):
            return [str(self.named(name)) for name in wanted]
        close = [name for name in self._paths if plain(name) == plain(wanted)]
        if wanted not in self._paths and len(close) != 1:
            raise ArgumentError(
                f"There is no column {wanted!r}. The columns are "
                f"{', '.join(map(checks.show, list(self._paths)[:40]))}."
            )
        return wanted if wanted in self._paths else close[0]

    def read(self, choice: str | list[str], ignore: object) -> CountTable:
        if isinstance(choice, str):
            first, *fields = self._paths.get(choice, (choice,))
            return read_column(self.load(first), ignore, fields, self._names.get(choice))
        for name in choice:
            if not self._is_zero_or_one(name):
                raise ArgumentError(f"The multi-hot column {name!r} must hold only 0 and 1.")
        columns = [np.asarray(self.load(name).cast("int8").fill_null(0)) for name in choice]
        return from_matrix(np.stack(columns, axis=1), choice, ignore)

    def _warn_of_languages(self, chosen: str) -> None:
        for rival in rival_languages(chosen, self._schema.names):
            if is_name_type(self._schema.field(rival).type) and len(self.load(rival).unique()) > 1:
                warn(
                    f"The labels are taken from {chosen!r}. {self._how.format(rival)} for the "
                    f"languages, or name {chosen!r} in that way to keep these."
                )

    def _names_items(self, name: str) -> bool:
        """A key and an image are classes too, where their columns are multi-hot."""
        if ID.fullmatch(plain(name)) or OTHER_ID.fullmatch(plain(name)):
            return True
        return bool(ITEM.fullmatch(plain(name))) and not self._is_zero_or_one(name)

    def _is_zero_or_one(self, name: str) -> bool:
        from pyarrow import types

        if name not in self._schema.names:
            return False
        kind = self._schema.field(name).type
        is_number = types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind)
        return is_number and set(self.load(name).unique().to_pylist()) <= {0, 1, None}


def fields_of(schema: Any) -> list[Path]:
    """The path of every column, or of its fields if it has any."""
    return list(_leaves(schema, ()))


def class_names_in(schema: Any) -> dict[Path, list[str]]:
    """The names of each `ClassLabel` that Hugging Face has noted in the schema."""
    return dict(_class_labels(_features(schema), ()))


def _leaves(fields: Any, above: Path) -> Iterator[Path]:
    from pyarrow import types

    for field in fields:
        kind = field.type
        while is_list_type(kind):
            kind = kind.value_type
        if types.is_struct(kind):
            yield from _leaves(kind, (*above, field.name))
        else:
            yield (*above, field.name)


def _features(schema: Any) -> Any:
    try:
        stored = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
        return stored.get("info", {}).get("features")
    except (ValueError, AttributeError) as error:
        raise ArgumentError(f"Its Hugging Face metadata is damaged ({error}).") from error


def _class_labels(feature: Any, path: Path) -> Iterator[tuple[Path, list[str]]]:
    """Each `ClassLabel` in a feature's JSON, and its names. Lists add nothing to the path."""
    if isinstance(feature, list):
        for each in feature:
            yield from _class_labels(each, path)
    elif isinstance(feature, dict):
        if feature.get("_type") == "ClassLabel" and feature.get("names"):
            yield path, list(map(str, feature["names"]))
        elif isinstance(feature.get("_type"), str):
            yield from _class_labels(feature.get("feature"), path)
        else:
            for name, each in feature.items():
                yield from _class_labels(each, (*path, name))
