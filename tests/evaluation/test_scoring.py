"""`evaluate` equals pycocotools, and says what stands behind its figures."""

import copy
import json
import math
import warnings
from xml.etree import ElementTree

import numpy as np
import pytest

import evenfeed as ef
from tests import exports
from tests.builders import annotation, coco_file, labelled, refused_as_argument, shapes_dataset
from tests.evaluation.detections import (
    assert_equals_pycocotools,
    detections,
    evaluate,
    perfect,
    saved,
    scenes,
)

SHAPES = shapes_dataset()
KINDS = {"boxes": "bbox", "masks": "segm"}

# pycocotools' decode gives it, which only the tests call.
pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")


def quietly(function, *arguments, **options):
    with warnings.catch_warnings(action="ignore", category=ef.EvenfeedWarning):
        return function(*arguments, **options)


def compare(data, file, kind="boxes"):
    results = detections(file, masks=kind == "masks")
    assert_equals_pycocotools(evaluate(results, data, kind=kind), file, results, KINDS[kind])


@pytest.mark.parametrize("kind", KINDS)
def test_arrays(tmp_path, kind):
    compare(SHAPES, saved(SHAPES, tmp_path), kind)


@pytest.mark.parametrize(
    ("export", "kind"),
    [
        (exports.as_yolo, "boxes"),
        (exports.as_voc, "boxes"),
        (exports.as_tfrecord, "boxes"),
        (exports.as_tfrecord, "masks"),
    ],
)
def test_other_formats(tmp_path, export, kind):
    export(SHAPES, tmp_path / "data")
    data = ef.load_dataset(tmp_path / "data")
    compare(data, saved(data, tmp_path), kind)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("spell", [int, str, "im{}".format], ids=["numbers", "quoted", "text"])
def test_coco_files_with_crowds_and_any_ids(load, spell, kind):
    """Equal scores are ordered by image id, which is another order for text."""
    file = scenes({"a": 12, "b": 8, "unused": 0, "crowds": 1})
    file["images"].reverse()
    for image in file["images"]:
        image["id"] = spell(image["id"])
    for n, each in enumerate(file["annotations"]):
        x, y, width, height = each["bbox"]
        each["segmentation"] = [[x, y, x + width, y, x + width / 2, y + height]]
        each |= {"image_id": spell(each["image_id"]), "iscrowd": int(n % 5 == 0)}
    if spell is str:
        for each in file["categories"]:
            each["id"] = str(each["id"])
        for each in file["annotations"]:
            each["category_id"] = str(each["category_id"])
    compare(quietly(load, file), file, kind)


def test_overlaps_that_are_exactly_at_a_threshold(load):
    file = scenes({"a": 60})
    results = perfect(file)
    for each in results:
        each["bbox"] = np.multiply(each["bbox"], [1, 1, 0.5, 1]).tolist()
    assert_equals_pycocotools(evaluate(results, load(file)), file, results)


def test_only_the_best_hundred_of_a_class_in_an_image_count(load):
    file = scenes({"a": 3})
    results = perfect(file)
    results += [results[0] | {"bbox": [290, 190, 5, 5], "score": 1}] * 100
    assert_equals_pycocotools(evaluate(results, load(file)), file, results)


@pytest.mark.parametrize("path", ["yolo/coco_seg", "coco/annotations/instances_val2017.json"])
@pytest.mark.parametrize("kind", KINDS)
def test_real_data(shared, tmp_path, path, kind):
    split = None if path.endswith(".json") else "train"
    data = quietly(ef.load_dataset, shared / path, split=split).subset(slice(8))
    compare(data, saved(data, tmp_path), kind)


def through_to_coco(data):
    """A model that finds the objects of every batch."""
    results, loader = [], ef.Loader(data, ef.recipes.Detection(64, mode="eval"), 4, workers=0)
    for batch in loader:
        scores = np.ones(batch["classes"].shape)
        results += loader.to_coco(batch, batch["boxes"], scores, batch["classes"])
    return results


def test_ids_that_save_has_renumbered(load, tmp_path):
    file = coco_file()
    file["images"][1]["id"] = file["annotations"][0]["image_id"] = "b"
    mixed = quietly(load, file)
    file = quietly(saved, mixed, tmp_path)
    renumbered = ef.load_dataset(tmp_path / "saved.json")
    before, after = through_to_coco(mixed), through_to_coco(renumbered)
    assert {each["image_id"] for each in before} != {each["image_id"] for each in after}
    for results, data in (before, mixed), (before, renumbered), (after, renumbered):
        assert evaluate(results, data).ap == pytest.approx(1)
    compare(renumbered, file)


@pytest.mark.parametrize("kind", KINDS)
def test_nothing_is_printed_or_changed(tmp_path, capfd, kind):
    results = detections(saved(SHAPES, tmp_path), masks=kind == "masks")
    before, _ = copy.deepcopy(results), capfd.readouterr()
    evaluate(results, SHAPES, kind=kind)
    assert results == before
    assert capfd.readouterr() == ("", "")


def test_files_iterators_and_numpy_values_give_the_same(tmp_path):
    results = detections(saved(SHAPES, tmp_path))
    (tmp_path / "r.json").write_text(json.dumps(results), "utf-16")
    arrays = [{key: np.array(value)[()] for key, value in each.items()} for each in results]
    figures = {evaluate(each, SHAPES).ap for each in (results, tmp_path / "r.json", iter(arrays))}
    assert len(figures) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_no_results_score_zero(kind):
    scores = evaluate([], SHAPES, kind=kind)
    assert (scores.ap, scores.ap50, scores.class_ap.tolist(), scores.groups) == (0, 0, [0] * 3, {})


def test_an_object_without_a_mask_is_neither_found_nor_missed(load):
    file = coco_file()
    square = {"segmentation": file["annotations"][1]["segmentation"], "score": 0.5}
    file["annotations"].append(annotation(4, 10, 3, [3, 5, 12, 14]))
    results = [square | {"image_id": id, "category_id": 3} for id in (10, 30)]
    with pytest.warns(ef.EvenfeedWarning, match="2 objects without a mask"):
        assert evaluate(results, load(file), kind="masks").ap == pytest.approx(1)


def training(**counts):
    return labelled([name for name, count in counts.items() for _ in range(count)])


def test_thirds_follow_the_training_objects_by_name(load):
    file = scenes(dict.fromkeys("gfedcba", 20) | {"unused": 0})
    train = training(a=1, b=2, c=3, d=4, e=5, f=6, g=7, elsewhere=9)
    results, data = detections(file), load(file)
    scores = ef.evaluate(results, data, train=train)
    ap = dict(zip(scores.classes, scores.class_ap, strict=True))
    thirds = {"rare": "ab", "middle": "cde", "common": "fg"}
    assert scores.groups == pytest.approx(
        {k: np.mean([ap[c] for c in v]) for k, v in thirds.items()}
    )
    assert ef.evaluate(results, data, train=ef.Labels(train)).groups == scores.groups
    lines = [line.split() for line in repr(scores).splitlines()]
    assert lines[0] == ["class", "third", "train", "objects", "AP", "AP50"]
    assert lines[2][:6] == ["(2", "classes)", "rare", "3", "40", f"{scores.groups['rare']:.3f}"]
    assert [line[0] for line in lines[5:12]] == list("gfedcba")
    assert lines[-1][-1] == "unused."


def test_too_few_objects_are_warned_of_and_marked(load):
    file = scenes({"a": 30, "b": 19, "c": 0})
    with pytest.warns(ef.EvenfeedWarning) as caught:
        scores = ef.evaluate(perfect(file), load(file), train=training(a=9, b=5, c=1))
    [message] = [str(each.message) for each in caught]
    assert "of the rare third (0 objects) and of the middle third (19 objects):" in message
    assert math.isnan(scores.groups["rare"])
    marked = [line.split()[0] for line in repr(scores).splitlines() if line.endswith("*")]
    assert marked == ["(0", "(1", "b"]


def test_one_small_class_makes_a_mean_uncertain(load):
    file = scenes({"a": 50, "b": 1})
    with pytest.warns(ef.EvenfeedWarning, match=r"all classes \(51 objects, 1 in its smallest"):
        ef.evaluate([], load(file))


def test_train_must_have_the_classes():
    with pytest.warns(ef.EvenfeedWarning, match="no class named b"):
        evaluate([], SHAPES, train=training(r=2, g=1))
    with refused_as_argument("same names"):
        evaluate([], SHAPES, train=training(cat=1))
    with refused_as_argument("ef.load_dataset"):
        evaluate([], SHAPES, train="train.json")


def test_names_stay_text_and_long_tables_lose_their_middle(load):
    scores = evaluate(
        [], load(scenes(dict.fromkeys([*exports.ODD_NAMES, *map(str, range(35))], 1)))
    )
    shown = ElementTree.fromstring(f"<div>{scores._repr_html_()}</div>")
    assert not shown.findall(".//script")
    assert len(shown.findall(".//tr")) == 33
    for text in "".join(shown.itertext()), repr(scores):
        assert "\x1b" not in text
        assert "(10 more)" in text
        assert all(name in text for name in exports.ODD_NAMES if name.isprintable())


def test_lvis_counts_only_checked_classes_and_300_detections_an_image(load):
    file = scenes({"a": 1, "b": 2})
    for image, absent in zip(file["images"], [[], [1], []], strict=True):
        image["neg_category_ids"] = absent
    data, results = load(file), perfect(file)
    wrong = {"category_id": 1, "bbox": [290, 190, 5, 5], "score": 1}

    def class_ap(more):
        scores = evaluate(results + more, data)
        assert "LVIS's rules" in repr(scores)
        return scores.class_ap.tolist()

    assert class_ap([wrong | {"image_id": 2}] * 299) == pytest.approx([1, 1])
    assert class_ap([wrong | {"image_id": 2}] * 300) == pytest.approx([1, 51 / 101])
    assert class_ap([wrong | {"image_id": 1}]) == pytest.approx([1 / 2, 1])
    assert class_ap([wrong | {"image_id": 0}] * 199) == pytest.approx([1 / 200, 1])


def test_lvis_ignores_unmatched_detections_where_a_class_is_not_annotated_in_full(load):
    file = scenes({"a": 2, "b": 1})
    for image, partial in zip(file["images"], [[1], [], []], strict=True):
        image |= {"neg_category_ids": [], "not_exhaustive_category_ids": partial}
    data, results = load(file), perfect(file)
    unmatched = {"category_id": 1, "bbox": [290, 190, 5, 5], "score": 1}
    for own in data, data.subset([2, 1, 0]), ef.concat([data.subset([1, 2]), data.subset([0])]):
        assert evaluate([*results, unmatched | {"image_id": 0}], own).ap == pytest.approx(1)
        scores = evaluate([*results, unmatched | {"image_id": 1}], own)
        assert scores.class_ap.tolist() == pytest.approx([2 / 3, 1])
    # Nobody looked for a "b" in image 1, so the merged class may have more objects there.
    merged = [each | {"category_id": 1} for each in [*results, unmatched | {"image_id": 1}]]
    assert evaluate(merged, data.remap({"b": "a"})).ap == pytest.approx(1)


@pytest.mark.parametrize("extra", [{}, {"neg_category_ids": []}], ids=["coco", "lvis"])
def test_a_perfect_model_scores_one_on_crowded_images(load, extra):
    file = scenes({"a": 1})
    file["images"][0] |= extra
    boxes = [[n % 20 * 15, n // 20 * 10, 12, 8] for n in range(320)]
    file["annotations"] = [annotation(n + 1, 0, 1, box) for n, box in enumerate(boxes)]
    data, results = load(file), perfect(file)
    scores = evaluate(results, data)
    assert scores.ap == pytest.approx(1)
    assert "The best 320 detections" in repr(scores)
    assert evaluate(results, data, max_detections=160).ap == pytest.approx(51 / 101)
    with refused_as_argument("max_detections"):
        evaluate(results, data, max_detections=0)


def test_difficult_objects_are_neither_found_nor_missed(tmp_path):
    hard = exports.voc_object(box=(30, 10, 58, 38), more="<difficult>1</difficult>")
    text = exports.voc_file(exports.voc_object(box=(2, 2, 22, 22)), hard)
    data = ef.load_dataset(exports.write(tmp_path, {"a.xml": text, "a.jpg": None}))

    def scores(*others):
        record = {"image_id": "a", "category_id": data.class_ids[0]}
        easy = record | {"bbox": [2, 2, 20, 20], "score": 0.5}
        return evaluate([easy, *(record | {"bbox": box, "score": 1} for box in others)], data)

    assert scores().ap == scores(*[[30, 10, 28, 28]] * 2).ap == pytest.approx(1)
    assert scores([32, 12, 5, 5]).ap == pytest.approx(0.5)  # A crowd would excuse it.
    assert "1 difficult object" in repr(scores())
