"""The carried fields of the records that are saved, made true of the dataset as it is."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from evenfeed.core.packed import Packed
from evenfeed.data.carried import CarriedFields, FileFields
from evenfeed.data.contents import Contents
from evenfeed.data.ids import as_int64, plain_id

Fields = dict[str, Any]

_FREQUENCIES = ["r", "c", "f"]


class OtherFields:
    """For one saved file. `class_ids` are the ids that it has, by label."""

    def __init__(self, contents: Contents, class_ids: Sequence[Any]) -> None:
        self._contents = contents
        self._carried = contents.carried or CarriedFields.blank(len(contents.ids), 0)
        self._files = self._carried.files
        self._id_of = dict(zip(contents.classes, class_ids, strict=True))
        self._tops = [_decode(file.top_level) for file in self._files]
        self._categories = [top.pop("categories", None) or [] for top in self._tops]
        self._licences, self._licence_ids = _merged_licences(self._tops)
        self._image_ids: list[dict[Any, list[Any]]] = [{} for _ in self._files]
        self._has_lists_by_image = any(_is_by_image(v) for top in self._tops for v in top.values())
        self._is_free = self._free_annotation_ids()
        largest = max((int(file.annotation_ids.max(initial=0)) for file in self._files), default=0)
        self._new_ids = itertools.count(largest + 1)

    def of_image(self, item: int, new_id: Any) -> Fields:
        place, row = self._carried.items[item].tolist()
        if place < 0:
            return {}
        file = self._files[place]
        if self._has_lists_by_image:
            self._image_ids[place].setdefault(plain_id(file.image_ids.item(row)), []).append(new_id)
        fields = self._with_classes(_fields(file.images, row), file)
        fields.pop("text_id", None)
        if self._licence_ids and (licence := _id(fields, "license")) is not None:
            if licence in self._licence_ids[place]:
                fields["license"] = self._licence_ids[place][licence]
            elif type(licence) is int:
                del fields["license"]  # It would name another file's licence.
        return fields

    def of_annotation(self, item: int, row: int | None, own: Fields) -> Fields:
        """`own`, with an id and the other fields. `row` is the object's, or None for a region."""
        place = self._carried.items.item(item, 0)
        if place < 0 or row is None:
            return {"id": next(self._new_ids)} | own
        file, record = self._files[place], self._carried.objects.item(row)
        is_free, self._is_free[place][record] = self._is_free[place][record], False
        id = file.annotation_ids.item(record) if is_free else next(self._new_ids)
        others = self._with_classes(_fields(file.annotations, record), file)
        others.pop("segmentation", None)
        if "bbox_mode" in others:
            others["bbox_mode"] = 1
        attributes = others.get("attributes")
        if isinstance(attributes, dict) and self._contents.objects.masks.is_turned(row):
            attributes["rotation"] = 0.0  # The box and its corners are written as they lie.
        if "keypoints" in own and np.isnan(own["keypoints"][0]):  # They do not fit the skeleton.
            del own["keypoints"], own["num_keypoints"]
        own = {"id": id} | own | {"iscrowd": int(file.is_crowd[record])}
        return own | others | own

    def of_categories(self) -> Iterator[Fields]:
        """By label."""
        members: dict[str, list[Fields]] = {name: [] for name in self._contents.classes}
        for file, categories in zip(self._files, self._categories, strict=True):
            by_id = {_id(each): each for each in reversed(categories)}
            for id, name in file.class_names.items():
                members[name] += [by_id[id]] if id in by_id else []
        has_parents = any("supercategory" in each for own in members.values() for each in own)
        for label, (name, records) in enumerate(members.items()):
            fields = _merged_category(name, records)
            if has_parents:  # pycocotools needs it for every class, if it is asked for any.
                fields.setdefault("supercategory", name)
            counted = {"image_count", "instance_count"}.intersection(itertools.chain(*records))
            if counted and not (self._is_whole_file() and len(records) == 1):
                rows = np.flatnonzero(self._contents.objects.labels == label)
                items = np.unique(self._contents.objects.offsets.searchsorted(rows, "right"))
                counts = {"image_count": len(items), "instance_count": len(rows)}
                fields |= {key: counts[key] for key in sorted(counted)}
            yield fields

    def of_top_level(self) -> Fields:
        """To be asked last. What the files disagree on goes into `info.sources`, by file."""
        merged: Fields = {"licenses": self._licences} if self._licence_ids else {}
        sources: list[Fields] = [{} for _ in self._tops]
        for key in dict.fromkeys(key for top in self._tops for key in top if key not in merged):
            values = {n: top[key] for n, top in enumerate(self._tops) if key in top}
            first = next(iter(values.values()))
            if all(value == [] or _is_by_image(value) for value in values.values()):
                merged[key] = [each for n in values for each in self._by_image(values[n], n)]
            elif all(value == first for value in values.values()):
                merged[key] = first
            else:
                for n, value in values.items():
                    sources[n][key] = value
        info = merged.pop("info", {})  # pycocotools needs it to load results.
        if any(sources):
            described = info if isinstance(info, dict) else {"description": info}
            info = described | {"sources": sources}
        return {"info": info} | merged

    def _by_image(self, records: list[Fields], place: int) -> Iterator[Fields]:
        """Those whose image and class are saved, with their new ids."""
        file = self._files[place]
        for record in records:
            fields = self._with_classes(record, file)
            if "category_id" in fields:
                if (name := file.class_names.get(_id(record, "category_id"))) is None:
                    continue
                fields["category_id"] = self._id_of[name]
            for id in self._image_ids[place].get(_id(record, "image_id"), ()):
                yield fields | {"image_id": id}

    def _with_classes(self, fields: Fields, file: FileFields) -> Fields:
        """Lists such as `pos_category_ids` follow the classes."""

        def current(ids: list[Any]) -> list[Any]:
            names = map(file.class_names.get, map(as_int64, ids))
            return [self._id_of[name] for name in dict.fromkeys(names) if name is not None]

        return {
            key: current(value) if key.endswith("category_ids") and type(value) is list else value
            for key, value in fields.items()
        }

    def _is_whole_file(self) -> bool:
        rows, counts = self._carried.items[:, 1], [len(file.image_ids) for file in self._files]
        return counts == [len(rows)] == [len(set(rows.tolist()))]

    def _free_annotation_ids(self) -> list[Any]:
        """By file, whether each record can keep its id. An earlier file's objects come first."""
        flags = [file.annotation_ids > 0 for file in self._files]
        if len(flags) > 1:
            places = self._carried.items[self._contents.objects.groups(), 0]
            taken = np.zeros(0, np.int64)
            for place, (file, is_free) in enumerate(zip(self._files, flags, strict=True)):
                is_free &= ~np.isin(file.annotation_ids, taken)
                records = self._carried.objects[places == place]
                taken = np.append(taken, file.annotation_ids[records])
        return flags


def _decode(text: bytes) -> Fields:
    """Loading has not checked that the text of unused fields is UTF-8."""
    return json.loads(text.decode(errors="replace"))


def _fields(records: Packed, row: int) -> Fields:
    return _decode(records[row] or b"{}") if row < len(records) else {}


def _id(record: Fields, key: str = "id") -> Any:
    return plain_id(value) if isinstance(value := record.get(key), int | float | str) else None


def _is_by_image(value: Any) -> bool:
    """Whether it is a list such as TACO's `scene_annotations`."""
    is_list = bool(value) and isinstance(value, list)
    return is_list and all(isinstance(each, dict) and "image_id" in each for each in value)


def _merged_licences(tops: Sequence[Fields]) -> tuple[list[Fields], list[dict[Any, Any]]]:
    """One list for several files, and each file's new ids by its old ones."""
    merged: dict[str, Fields] = {}
    new_ids: list[dict[Any, Any]] = []
    for top in tops if len(tops) > 1 else ():
        new_ids.append({})
        listed = top.get("licenses")
        for each in listed if isinstance(listed, list) else ():
            licence = each if isinstance(each, dict) else {"name": each}
            id, taken = _id(licence), [known["id"] for known in merged.values()]
            spare = next(n for n in itertools.count(1) if n not in taken)
            terms = json.dumps(licence | {"id": None}, sort_keys=True)
            merged.setdefault(terms, licence | {"id": spare if id in (None, *taken) else id})
            new_ids[-1][id] = merged[terms]["id"]
    return list(merged.values()), new_ids if merged else []


def _merged_category(name: str, records: Sequence[Fields]) -> Fields:
    """A class keeps its own fields. One that only merges others has those that they agree on."""
    if not records:
        return {}
    first, namesakes = records[0], [each for each in records if str(each.get("name")) == name]
    fields = {key: value for each in reversed(namesakes) for key, value in each.items()} or {
        key: value
        for key, value in first.items()
        if key == "supercategory" or all(each.get(key) == value for each in records)
    }
    if known := [each["frequency"] for each in records if each.get("frequency") in _FREQUENCIES]:
        fields["frequency"] = max(known, key=_FREQUENCIES.index)
    return fields
