"""Classes and label maps. tests/frameworks/test_scoring_peers.py compares with scikit-learn."""

import math
import tracemalloc

import numpy as np
import pytest

import evenfeed as ef
from tests import exports
from tests.builders import encoded, labelled, noise, refused_as_argument
from tests.evaluation.detections import evaluate

NAMES = np.array(["cat", "dog", "lynx"])
TRUE = np.repeat([0, 1, 2], [40, 30, 20])
CALLED = np.repeat([0, 1, 0, 2, 1], [40, 15, 15, 5, 15])
RECALLS = [1, 0.5, 0.25]


@pytest.mark.parametrize(
    ("results", "labels"),
    [
        (CALLED, NAMES[TRUE]),
        (CALLED.astype(float), NAMES[TRUE]),
        (CALLED[:, None], NAMES[TRUE]),
        (iter(CALLED.tolist()), ef.Labels(TRUE)),
        (NAMES[CALLED].tolist(), NAMES[TRUE]),
        (np.eye(3)[CALLED].tolist(), NAMES[TRUE]),
        (np.where(np.eye(3), 0, -np.inf)[CALLED], np.eye(3, dtype=int)[TRUE]),
        (CALLED, TRUE + 1),
        (CALLED + 1, TRUE + 1),
        (CALLED * 2, TRUE * 2),
        (np.eye(5)[CALLED * 2], TRUE * 2),
        ([*CALLED, 1], [*NAMES[TRUE], None]),
    ],
)
def test_every_form_of_classes_gives_the_same(results, labels):
    scores = ef.evaluate(results, labels)
    assert (scores.metric, scores.class_scores.tolist()) == ("Recall", RECALLS)
    assert (scores.score, scores.accuracy) == pytest.approx((np.mean(RECALLS), 60 / 90))
    assert math.isnan(scores.ap)
    assert "Accuracy: 0.667." in repr(scores)


@pytest.mark.parametrize("results", [CALLED, NAMES[CALLED], np.eye(3)[CALLED]])
def test_a_class_that_only_train_has_is_a_miss(results):
    scores = evaluate(results[TRUE != 1], NAMES[TRUE[TRUE != 1]], train=NAMES[TRUE])
    assert scores.class_scores.tolist() == [1, 0.25]


def test_scores_may_come_in_the_order_of_trains_classes():
    order = [0, 2, 1]
    train = ef.Labels(NAMES, classes=NAMES[order])
    single = evaluate(np.eye(3)[CALLED][:, order], NAMES[TRUE], train=train)
    assert single.class_scores.tolist() == RECALLS
    present = np.random.default_rng(0).random((90, 3)) < 0.4
    several = evaluate(1.0 * present[:, order], [list(NAMES[row]) for row in present], train=train)
    assert several.class_scores.tolist() == [1, 1, 1]


def test_the_column_called_prediction_wins(tmp_path):
    file = tmp_path / "found.csv"
    file.write_text("pred_score,prediction\n" + "".join(f"1,{each}\n" for each in CALLED))
    assert evaluate(file, TRUE).class_scores.tolist() == RECALLS


def test_thirds_of_classes():
    scores = ef.evaluate(CALLED, NAMES[TRUE], train=np.repeat(NAMES, [1, 9, 5]))
    assert scores.groups == {"rare": 1, "middle": 0.25, "common": 0.5}


def test_two_classes_have_no_middle_third_to_warn_of():
    y = TRUE[:70]
    scores = ef.evaluate(CALLED[:70], y, train=y)
    assert (scores.groups["rare"], "middle" in repr(scores)) == (0.5, False)
    rows = ef.compare({"a": [y], "b": [y]}, y, train=y).rows
    assert list(rows["b"]) == ["all", "rare", "common"]


def test_the_one_score_of_a_single_class_is_ranked_against_the_items_without_it():
    scores = evaluate([[0.9], [0.8], [0.3], [0.1]], [["crack"], [], ["crack"], []])
    assert (scores.metric, scores.score) == ("AP", pytest.approx((1 + 2 / 3) / 2))


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("prediction,id", "{called},{id}"),
        (",id,prediction", "{n},{id},{called}"),
        (",prediction", "{id},{called}"),
        ("prediction,confidence", "{same},1"),
    ],
)
def test_the_names_in_a_csv_file_need_not_come_first(tmp_path, header, row):
    order = np.random.default_rng(0).permutation(len(TRUE))
    rows = (row.format(n=n, id=k, called=CALLED[k], same=CALLED[n]) for n, k in enumerate(order))
    truth = table("id,label", (f"{n},{label}" for n, label in enumerate(TRUE)), keys=False)
    exports.write(tmp_path, {"y.csv": truth, "r.csv": table(header, rows, keys=False)})
    scores = evaluate(tmp_path / "r.csv", ef.load_labels(tmp_path / "y.csv"))
    assert scores.class_scores.tolist() == RECALLS


def test_several_classes_an_item_are_scored_by_average_precision():
    labels, results = [["a", "b"], ["a"], [], ["b"]], [[0.9, 0.5], [0.1, 0.5], [0.2, 0], [0, 0.7]]
    scores = evaluate(results, labels)
    assert (scores.metric, scores.ap) == ("AP", scores.score)
    assert scores.class_scores == pytest.approx([(1 + 2 / 3) / 2, (1 + 2 / 3) / 2])
    with pytest.raises(ef.DataError, match="a score for each of the 2 classes"):
        evaluate([0, 0, 1, 1], labels)


@pytest.mark.parametrize(
    ("results", "message"),
    [
        (CALLED[1:], r"shape \(89,\), and the data has 90"),
        ([CALLED[:50], CALLED[50:]], "Concatenate the batches"),
        (CALLED + 1, "'3', which is not one of the classes"),
        (CALLED - 1, "'-1', which is not one"),
        (CALLED / 3, "which is not one"),
        (np.char.upper(NAMES[CALLED]), "'CAT', which is not one"),
        (np.eye(4)[CALLED], "each of the 3 classes"),
        (np.eye(3)[CALLED] * np.nan, "NaN among the scores of item 0"),
        (np.array([1, 0, 2])[TRUE], "is called .*classes=train.classes"),
    ],
)
@pytest.mark.parametrize("labels", [TRUE, NAMES[TRUE]], ids=["numbers", "names"])
def test_wrong_classes_are_refused(results, labels, message):
    with pytest.raises(ef.DataError, match=message):
        evaluate(results, labels)


@pytest.mark.parametrize("constant", [0, 1, True])
def test_a_model_that_always_names_one_class_is_scored(constant):
    assert evaluate([constant] * 100, [0] * 95 + [1] * 5).score == 0.5


def table(header, cells, keys=True):
    rows = [f"photos/{n}.jpg,{cell}" if keys else cell for n, cell in enumerate(cells)]
    return "\n".join([header, *(rows[::-1] if keys else rows)])


@pytest.mark.parametrize(
    "text",
    [
        table("file,label", NAMES[CALLED]),
        table("", map(str, CALLED)),
        table("prediction", NAMES[CALLED], keys=False),
        table("", NAMES[CALLED], keys=False),
        table("file,predicted,label", (f"{name},cat" for name in NAMES[CALLED])),
        table("file,lynx,dog,cat", (["0,0,1", "0,.9,.1", "2,1,0"][n] for n in CALLED)),
    ],
    ids=range(6),
)
def test_csv_files_are_matched_by_name(tmp_path, text):
    exports.write(tmp_path, {"y.csv": table("file,label", NAMES[TRUE]), "r.csv": text})
    labels = ef.load_labels(tmp_path / "y.csv")
    if "photos" not in text:
        labels = NAMES[TRUE]
    assert ef.evaluate(tmp_path / "r.csv", labels).class_scores.tolist() == RECALLS


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "no table of predictions"),
        ("a,b,c\n1,2,3", "no table of predictions"),
        ("a,b\n1", "no table of predictions"),
        (table("file,label", NAMES[CALLED[1:]]), "no result for '89'"),
        (table("file,label", NAMES[CALLED]) + "\n3.png,cat", "several results for '3'"),
    ],
    ids=range(5),
)
def test_a_wrong_csv_file_is_refused(tmp_path, text, message):
    exports.write(tmp_path, {"y.csv": table("file,label", NAMES[TRUE]), "r.csv": text})
    with pytest.raises(ef.DataError, match=f"r.csv.* {message}"):
        evaluate(tmp_path / "r.csv", ef.load_labels(tmp_path / "y.csv"))


def test_a_column_for_a_class_that_the_data_lacks_is_not_passed_over(tmp_path):
    """Half of the dogs are called lynx, with dog as the second choice."""
    true, file = NAMES[TRUE[:70]], tmp_path / "r.csv"
    cells = ["0,.8,.1,.1"] * 40 + ["0,.1,.8,.1"] * 15 + ["1,.1,.2,.7"] * 15
    file.write_text(table("fold,cat,dog,lynx", cells, keys=False))
    assert evaluate(file, true, train=NAMES).class_scores.tolist() == [1, 0.5]
    with pytest.raises(ef.DataError, match="under 'lynx', which is no class.* train="):
        evaluate(file, true)
    file.write_text(table("cat,dog,fold", ["0.9,0.1,3"] * 40 + ["0.1,0.9,4"] * 30, keys=False))
    assert evaluate(file, true).score == 1


def test_the_headings_of_a_frame_say_whose_scores_it_has():
    class Frame(list):
        columns = "cat", "lynx", "dog"

    true = np.repeat([0, 1, 2], [80, 5, 5])
    assert evaluate(Frame(np.eye(3)[true][:, [0, 2, 1]]), NAMES[true]).score == 1
    Frame.columns = range(3)
    assert evaluate(Frame(np.eye(3)[true]), true).score == 1


def test_scores_for_several_classes_an_item_are_refused_in_another_order():
    present = np.random.default_rng(0).random((90, 3)) < 0.4
    with pytest.raises(ef.DataError, match="'cat' is called 'dog'"):
        evaluate(1.0 * present[:, [1, 0, 2]], [list(NAMES[row]) for row in present])


MAP = np.uint8([0, 0, 1, 2, 255]).repeat(48).reshape(20, 12)
FOUND = np.uint8([0, 1, 1, 2, 99]).repeat(48).reshape(20, 12)


def maps(count=3, classes=("a", "b", "c", "unused"), label_map=MAP):
    images = [noise(*label_map.shape)] * count
    return ef.Dataset.from_arrays(images, label_maps=[label_map] * count, classes=classes)


def test_maps_are_scored_by_iou_without_their_void():
    scores = evaluate((FOUND for _ in range(3)), maps(), train=maps())
    np.testing.assert_equal(scores.class_scores, [0.5, 0.5, 1, np.nan])
    assert (scores.metric, scores.score, scores.accuracy) == ("IoU", 2 / 3, 0.75)
    assert scores.groups == {"rare": 0.5, "middle": 1, "common": 0.5}
    for value, last in (3, 0), (-1, np.nan):
        scores = evaluate(np.where(FOUND == 2, value, [FOUND.astype(int)] * 3), maps())
        np.testing.assert_equal(scores.class_scores, [0.5, 0.5, 0, last])
        assert ("counted as 0: unused" in repr(scores)) == (value == 3)


def test_maps_take_the_memory_of_one():
    large = MAP.repeat(30, axis=0).repeat(30, axis=1)
    evaluate([large], maps(1, label_map=large))
    peaks = []
    for data in maps(10, label_map=large), maps(60, label_map=large):
        tracemalloc.start()
        evaluate((large.astype(np.int64) for _ in data.ids), data)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize(
    ("results", "message"),
    [
        ([FOUND] * 2, "2 maps for 3 images"),
        ([FOUND] * 4, "more maps than the 3"),
        ([FOUND, FOUND.T, FOUND], r"results\[1\] has the \(height, width\) \(12, 20\)"),
        ([np.zeros((4, 20, 12))] * 3, "argmax"),
        ([FOUND / 2] * 3, "float64"),
        ([{"image_id": 0}] * 3, "integers"),
        ([FOUND * 2] * 3, "has the value 4"),
        ([MAP + 1] * 3, "too high by 1"),
        ([np.where(MAP < 2, 1 - MAP, MAP)] * 3, "'a' is called 'b'"),
    ],
)
def test_wrong_maps_are_refused(results, message):
    with pytest.raises(ef.DataError, match=message):
        evaluate(results, maps())


@pytest.mark.parametrize("scale", [1, 255], ids=["dense", "as the data"])
def test_a_folder_of_maps_is_matched_by_name(tmp_path, scale):
    files = {}
    for n in range(3):
        lanes = np.uint8(np.arange(2400).reshape(40, 60) < 600 * (n + 1))
        files[f"data/images/{n}.jpg"], files[f"data/masks/{n}.png"] = (
            None,
            encoded(lanes * 255, "PNG"),
        )
        files[f"[found]/{n}.png"] = encoded(lanes * scale, "PNG")
    data, folder = ef.load_dataset(exports.write(tmp_path, files) / "data"), tmp_path / "[found]"
    assert evaluate(folder, data).score == evaluate(folder, data.subset([2, 0])).score == 1
    (folder / "1.png").write_bytes(encoded(lanes * 7, "PNG"))
    with pytest.raises(ef.DataError, match="1.png has (the value 7|pixels that are of no class)"):
        evaluate(folder, data)
    (folder / "1.png").unlink()
    with pytest.raises(ef.DataError, match="no result for '1'"):
        evaluate(folder, data)


@pytest.mark.parametrize("values", [(0, 2, 3), (0, 2, 1)])
@pytest.mark.parametrize("is_dense", [False, True])
def test_a_folder_whose_values_are_also_places_is_read_as_it_fits(tmp_path, values, is_dense):
    true = np.repeat([0, 1, 2], [1800, 400, 200]).reshape(40, 60)
    found = np.where(true == 2, 0, true)
    files = {
        "data/images/0.jpg": None,
        "data/masks/0.png": encoded(np.uint8(values)[true], "PNG"),
        "found/0.png": encoded(np.uint8((0, 1, 2) if is_dense else values)[found], "PNG"),
    }
    classes = dict(zip("abc", values, strict=True))
    data = ef.load_dataset(exports.write(tmp_path, files) / "data", classes=classes)
    assert evaluate(tmp_path / "found", data).class_scores.tolist() == [0.9, 1, 0]


def test_unfit_arguments():
    for message, results, data, options in [
        ("max_detections is for detections", CALLED, TRUE, {"max_detections": 5}),
        ("must be a map for each image", {0: FOUND}, maps(), {}),
        ("has no label maps", [], labelled(["a"]), {"kind": "label_maps"}),
    ]:
        with refused_as_argument(message):
            evaluate(results, data, **options)
