"""Tables with a row for each box."""

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import contents, load_with_problems
from tests.exports import write
from tests.imports import IMAGES, TABLE

BOXES = [[4, 6.5, 14, 18], [0, 1, 20, 30], [30, 2, 58, 39]]
HEADER, *ROWS = TABLE.splitlines()
RETINANET = "a.jpg,4,6.5,14,18,cat\nb.jpg,30,2,58,39,dog\na.jpg,0,1,20,30,dog\n"


def table(root, text, **more):
    return write(root, {"boxes.csv": text, **IMAGES, **more}) / "boxes.csv"


@pytest.mark.parametrize(
    "text",
    [
        TABLE,
        TABLE.replace(",", ";").replace("6.5", "6,5"),
        TABLE.replace("6.5", '"6,5"'),
        TABLE.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
        TABLE.replace(",", " , ").replace(HEADER.replace(",", " , "), HEADER.upper()),
        f"Boxes of May,,,,,,,\n\n{HEADER}\n{ROWS[0]}\n,,,,,,,\n\n{ROWS[1]}\n{HEADER}\n{ROWS[2]}",
        TABLE.replace("filename", "photo"),
        RETINANET,
        RETINANET.replace(",4,", ",4e+00,"),
        TABLE.replace("60,40,cat", ",,cat"),
        f"Boxes of May\n\n{RETINANET}",
        "label,ymax,xmax,image_path,ymin,xmin\ncat,18,14,a.jpg,6.5,4\ndog,39,58,b.jpg,2,30\n"
        "dog,30,20,a.jpg,1,0",
        "file,label,left,top,width,height\na.jpg,cat,4,6.5,10,11.5\nb.jpg,dog,30,2,28,37\n"
        "a.jpg,dog,0,1,20,29",
        'image_id,label,bbox\na,cat,"[4, 6.5, 14, 18]"\nb,dog,"[30,2,58,39]"\na,dog,0 1 20 30',
    ],
)
def test_every_way_of_saving_gives_the_same(tmp_path, text):
    data = ef.load_dataset(table(tmp_path, text).parent)
    assert (data.ids.tolist(), data.classes) == (["a", "b"], ("cat", "dog"))
    assert (data.objects.boxes.tolist(), data.objects.labels.tolist()) == (BOXES, [0, 1, 1])


def test_open_images_has_fractions_groups_and_a_file_of_names(tmp_path):
    text = (
        "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
        "a,xclick,/m/02,1,0.5,1,0.25,0.5,1\nb,xclick,/m/01,1,0,1,0,1,-1\n"
    )
    names = {"class-descriptions-boxable.csv": "/m/01,Person\n/m/02,Bee\n"}
    data = ef.load_dataset(table(tmp_path, text, **names))
    assert (data.classes, data.objects.labels.tolist()) == (("Person", "Bee"), [1, 0])
    assert data.objects.boxes.tolist() == [[30, 10, 60, 20], [0, 0, 60, 40]]
    assert data.objects.is_crowd.tolist() == [True, False]


def test_retinanets_background_rows_and_class_file(tmp_path):
    more = {"classes.csv": "cat,1\ndog,0\n", "c.jpg": None}
    data = ef.load_dataset(table(tmp_path, f"c.jpg,,,,,\n{RETINANET}", **more))
    assert (data.classes, data.objects.offsets.tolist()) == (("dog", "cat"), [0, 0, 2, 3])


def test_rows_that_cannot_be_used_are_reported_by_line(tmp_path):
    more = "a.jpg,60,40,cat,1,two,3,4\nb.jpg,60,40,,1,2,3,4\nTotal,,,,35,11,95,91\n"
    kinds = ["missing_box", "unknown_class", "invalid_row"]
    data = load_with_problems(table(tmp_path, TABLE + more), kinds)
    assert sorted(problem.where for problem in data.problems) == ["line 5", "line 6", "line 7"]
    assert (len(data), data.objects.boxes.tolist()) == (2, BOXES)


def test_a_total_does_not_turn_fractions_into_pixels(tmp_path):
    text = "file,label,xmin,ymin,xmax,ymax\na.jpg,cat,0,0,.5,.5\nTotal,,3,3,9,9\n"
    data = load_with_problems(table(tmp_path, text), ["invalid_row"])
    assert data.objects.boxes.tolist() == [[0, 0, 30, 20]]


def test_a_turned_box_is_refused(tmp_path):
    text = "file,class,x1,y1,x2,y2,angle\na.jpg,cat,1,2,3,4,0\na.jpg,cat,1,2,3,4,30\n"
    with pytest.raises(ef.DataError, match="line 3: the box has an angle.*rename that column"):
        ef.load_dataset(table(tmp_path, text))
    assert len(ef.load_dataset(table(tmp_path, text.replace("angle", "view"))).objects) == 2


@pytest.mark.parametrize("name", ["iscrowd", "IsGroupOf", "group_of", "isgroup", "ignore"])
def test_crowds_and_absent_classes_count_in_neither_reader(tmp_path, name):
    rows = "a.jpg,cat,1,2,8,9,0,1\na.jpg,cat,1,2,9,9,True,1\nb.jpg,dog,1,2,8,9,0,0\n"
    file = table(tmp_path, f"file,class,left,top,right,bottom,{name},Confidence\n{rows}")
    data = ef.load_dataset(file)
    assert data.objects.is_crowd.tolist() == [False, True]
    assert contents(ef.Labels(data)) == contents(ef.load_labels(file)) == [{"cat": 1}, {}]
    crowds = ef.load_dataset(file, ignore_as_crowd=False).objects.is_crowd
    assert crowds.any() == (name != "ignore")


@pytest.mark.parametrize(
    "lists",
    [
        {},
        {"train/classes.csv": "dog,0\ncat,1\n"},
        {"val/classes.csv": "dog,0\n"},
        {"train/classes.csv": "dog,0\ncat,1\n", "val/classes.csv": "cat,0\ndog,1\n"},
    ],
)
def test_all_splits_number_their_classes_alike(tmp_path, lists):
    files = {"train/boxes.csv": TABLE, "val/boxes.csv": TABLE.replace("cat", "dog")}
    images = {f"{split}/{name}": None for split in ("train", "val") for name in IMAGES}
    write(tmp_path, files | images | lists)
    expected = ("dog", "cat") if "train/classes.csv" in lists else ("cat", "dog")
    for split in "train", "val":
        assert ef.load_dataset(tmp_path, split=split).classes == expected


def test_a_column_of_splits_gives_splits(tmp_path):
    text = "file,class,x1,y1,x2,y2,split\na.jpg,cat,1,2,8,9,train\nb.jpg,dog,1,2,8,9,test\n"
    data = ef.load_dataset(table(tmp_path, text), split="test")
    assert (data.ids.tolist(), data.classes) == (["b"], ("cat", "dog"))


def test_classes_that_are_spelled_nearly_alike_stay_apart_and_are_reported(tmp_path):
    file = table(tmp_path, TABLE.replace("cat", "Dog."))
    assert load_with_problems(file, ["similar_classes"], strict=True).classes == ("Dog.", "dog")


def test_sides_that_are_each_boxs_own_are_not_taken_for_the_images(tmp_path):
    text = f"{HEADER}\na.jpg,10,12,cat,4,6,14,18\na.jpg,28,37,cat,30,2,58,39\n"
    data = load_with_problems(table(tmp_path, text), ["wrong_size"])
    assert (len(data.objects), data[0].image.shape) == (2, (40, 60, 3))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE.replace("class", "kind"), "Pass column='kind'"),
        (TABLE.replace("filename", "n").replace(".jpg", ""), "Name that of the images `file_name`"),
        (TABLE.replace("width", "label"), "Which column.*'label', 'class'"),
        (TABLE.replace("6.5", "6,5"), "line 2: .* has over 8 cell"),
        (TABLE.replace("6.5", '"1,024"'), "line 2: '1,024' may have decimals or a thousands"),
        ("a.jpg,30,20,5,5,cat\n", "no header, and its rows do not fit keras-retinanet's"),
        ("a.jpg,0,4,6,14,18\n", "any of its five numbers could be the class"),
        ("file,class,x,y,w,h\na.jpg,cat,20,20,8,8\n", "box_format= with 'xywh' .* or 'cxcywh'"),
        ("file,class,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,0,0,5,0,5,5,0,5\n", "hold polygons"),
        ("file,x1,y1,x2,y2\na.jpg,1,2,8,9\n", "None of 'file', .* seems to"),
        (HEADER, "has a header, but no rows"),
    ],
)
def test_what_is_unclear_is_refused_with_its_cause(tmp_path, text, message):
    with pytest.raises(ef.DataError, match=f"boxes.csv.*{message}"):
        ef.load_dataset(table(tmp_path, text))


def test_the_arguments_settle_it(tmp_path):
    file = table(tmp_path, "file,kind,x,y,w,h\na.jpg,1,20,20,8,8\n")
    data = ef.load_dataset(file, column="kind", box_format="cxcywh", classes=["cat", "dog"])
    assert (data.objects.boxes.tolist(), data.objects.labels.tolist()) == ([[16, 16, 24, 24]], [1])
    with pytest.raises(ValueError, match="box_format='xyxy' contradicts the columns x, y"):
        ef.load_dataset(file, column="kind", box_format="xyxy")


def test_the_commands_read_a_table_as_labels_without_its_images(tmp_path, result):
    file = table(tmp_path, TABLE.replace("class", "kind"))
    assert result("inspect", file, "--column", "kind")["format"] == "csv"
    for name in IMAGES:
        (tmp_path / name).unlink()
    assert result("inspect", file, "--column", "kind")["format"] == "labels"


@pytest.mark.parametrize(
    ("path", "options", "counts"),
    [
        ("boxes/csv_tf_road_signs", {"split": "val"}, (3, 5, 10)),
        ("boxes/csv_deepforest/testfile_multi.csv", {}, (1, 37, 2)),
        ("boxes/csv_retinanet_seabirds", {}, (62, 1259, 1)),
        ("boxes/cvat_street", {}, (12, 125, 5)),
    ],
)
def test_real_files(shared, path, options, counts):
    data = ef.load_dataset(shared / path, **options)
    assert (len(data), len(data.objects), len(data.classes)) == counts


@pytest.mark.parametrize("form", ["openimages_format", "labelme_format", "cvat_format"])
def test_three_exports_of_the_same_photos_agree_with_voc(shared, form):
    def boxes(data):
        rows = [
            (str(data.ids[n]), data.classes[label], *np.round(box, 3))
            for n, sample in enumerate(data)
            for label, box in zip(sample.labels, sample.boxes, strict=True)
        ]
        return sorted(rows)

    root = shared / "boxes/voc_three_ways"
    voc = boxes(ef.load_dataset(root, images=root / "images"))
    assert len(voc) == 36
    assert boxes(ef.load_dataset(root / "gts" / form, images=root / "images")) == voc


def test_two_spellings_of_a_path_are_one_image(tmp_path):
    rows = (f"{name},1,2,8,9,cat\n" for name in ("a.jpg", "./a.jpg", "x/c.jpg", "x\\c.jpg"))
    data = ef.load_dataset(table(tmp_path, "".join(rows), **{"x/c.jpg": None}))
    assert data.objects.offsets.tolist() == [0, 2, 4]


def test_a_table_without_a_header_wins_over_folders(tmp_path):
    rows = "x/a.jpg,1,2,8,9,cat\r\ny/b.jpg,1,2,8,9,y\r\n"
    data = ef.load_dataset(write(tmp_path, {"boxes.csv": rows, "x/a.jpg": None, "y/b.jpg": None}))
    assert (data.classes, data[0].boxes[0, 2]) == (("cat", "y"), 8)


def test_images_at_the_top_of_the_named_folder_are_found_from_deep_in_it(tmp_path):
    write(tmp_path, {"truth/tables/boxes.csv": TABLE, "images/a.jpg": None, "images/b.jpg": None})
    assert ef.load_dataset(tmp_path)[1].image.shape == (40, 60, 3)


def test_classes_that_are_named_like_the_columns_of_the_box(tmp_path):
    file = table(tmp_path, "file,hand,left,top,right,bottom\na.jpg,right,1,0,8,9\n")
    with pytest.raises(ef.DataError, match="a box has one class. Name its column as column="):
        ef.load_dataset(file, classes=["left", "right"])
    data = ef.load_dataset(file, classes=["left", "right"], column="hand")
    assert data.objects.labels.tolist() == [1]


def numbered_boxes(*labels):
    return "file,xmin,ymin,xmax,ymax,label\n" + "".join(f"a.jpg,1,1,9,9,{n}\n" for n in labels)


def test_splits_number_their_classes_alike_beside_minus_one(tmp_path):
    labels = {"train": (0, 1, -1), "val": (0, 1)}
    write(tmp_path, IMAGES | {f"{n}.csv": numbered_boxes(*own) for n, own in labels.items()})
    assert [ef.load_dataset(tmp_path, split=n).classes for n in labels] == [("-1", "0", "1")] * 2
    (tmp_path / "train.csv").write_text(numbered_boxes(-1))
    assert ef.load_dataset(tmp_path, split="val").classes == ("0", "1")


def test_a_missing_class_leaves_the_others_numbers(tmp_path):
    data = load_with_problems(table(tmp_path, numbered_boxes(10, 2, "NA")), ["unknown_class"])
    assert data.objects.labels.tolist() == [10, 2]


def test_a_cell_with_several_boxes_is_not_dropped(tmp_path):
    text = 'file,label,bbox\na.jpg,cat,"[[1, 1], [9, 9]]"\n'
    assert ef.load_dataset(table(tmp_path, text), box_format="xyxy")[0].boxes[0, 3] == 9
    text += 'b.jpg,cat,"[[1, 1, 9, 9], [2, 2, 8, 8]]"\n'
    with pytest.raises(ef.DataError, match=r"line 3 has 2 box\(es\) and 1 class"):
        ef.load_dataset(table(tmp_path, text), box_format="xyxy")


def test_open_images_first_class_is_no_heading_of_counts(tmp_path):
    write(tmp_path, {"class-descriptions.csv": "/m/01,Countertop\n/m/02,Cat"})
    data = ef.load_dataset(table(tmp_path, numbered_boxes("/m/02")))
    assert (data.classes, data.objects.labels.tolist()) == (("Countertop", "Cat"), [1])


def test_the_frames_of_a_video_are_not_one_item(tmp_path):
    rows = "xmin,ymin,xmax,ymax,label\n" + "".join(f"v.mp4,{n},1,1,9,9,cat\n" for n in "aba")
    file = write(tmp_path, IMAGES | {"boxes.csv": f"video,image_id,{rows}"}) / "boxes.csv"
    assert ef.load_labels(file).keys.tolist() == ef.load_dataset(file).ids.tolist() == ["a", "b"]
    file.write_text(f"video,frame,{rows}")
    with pytest.raises(ef.DataError, match="no column of files"):
        ef.load_labels(file)
    file.write_text(f"file,frame,{rows}")
    assert ef.load_labels(file).keys.tolist() == ["v.mp4"]
