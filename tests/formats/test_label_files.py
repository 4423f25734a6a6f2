import pytest

import evenfeed as ef
from tests.builders import contents, refused_as_argument

TABLE = "file,label,note\nb 1.jpg,chat noir,x\na.jpg,,y\nc.jpg,кот,z\n"
MULTI_HOT = "file,chat noir,кот\nb 1.jpg,1,0\na.jpg,0,0\nc.jpg,0,1\n"
LIST = "b 1.jpg 3 12\na.jpg\nc.jpg 3\n"
KEYS = ["b 1.jpg", "a.jpg", "c.jpg"]

SAVINGS = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n \n")).encode(),
    "no last line end": lambda text: text.rstrip().encode(),
}
TABLE_HABITS = {
    "semicolons": lambda text: "sep=;\n" + text.replace(",", ";"),
    "tabs": lambda text: text.replace(",", "\t"),
    "spaces": lambda text: text.replace(",", " , "),
    "quotes": lambda text: '"' + text.replace(",", '","').replace("\n", '"\n"')[:-1],
    "title": lambda text: "Animals, by site, May\n,,\n" + text,
    "empty cells": lambda text: text.replace("\n", ",,\n,,,,\n"),
    "capitals": lambda text: text.replace("file", "File Name").replace("label", "LABEL"),
    "spelled numbers": lambda text: text.replace(",1", ",1.0").replace(",0", ",FALSE"),
    "row numbers": lambda text: "".join(
        f"{n or ''},{line}" for n, line in enumerate(text.splitlines(keepends=True))
    ),
}


@pytest.fixture
def read(tmp_path):
    def read(text, name="labels.csv", **options):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return ef.load_labels(tmp_path / name, **options)

    return read


@pytest.mark.parametrize("text", [TABLE, MULTI_HOT], ids=["column", "multi-hot"])
@pytest.mark.parametrize("habit", [*SAVINGS, *TABLE_HABITS])
@pytest.mark.parametrize("name", ["labels.CSV", "labels.txt"])
def test_a_table_as_people_save_it(read, text, habit, name):
    labels = read((SAVINGS | TABLE_HABITS)[habit](text), name)
    assert labels.keys.tolist() == KEYS
    assert contents(labels) == [{"chat noir": 1}, {}, {"кот": 1}]


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
@pytest.mark.parametrize(
    "text", [LIST, "path ids\n" + LIST, "# path  label  ids\n" + LIST, LIST.replace("g 3", "g\t3")]
)
def test_a_list_as_people_save_it(read, text, saving):
    labels = read(saving(text), "train.txt")
    assert (labels.keys.tolist(), contents(labels)) == (KEYS, [{3: 1, 12: 1}, {}, {3: 1}])


@pytest.mark.parametrize("saving", SAVINGS.values(), ids=SAVINGS)
@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("spk2utt", "2 9  007\n1\t10\n"),
        ("Category2utt.txt", "1 10\n2 9\n2 007\n"),
        ("utt2spk", "007 2\n10 1\n9 2\n"),
        ("utt2lang", "007 2\n10 1\n9 2\n"),
    ],
)
def test_kaldi_files_agree_and_stay_text(read, name, text, saving):
    labels = read(saving(text), name)
    assert labels.keys.tolist() == ["007", "10", "9"]
    assert contents(labels) == [{"2": 1}, {"1": 1}, {"2": 1}]


@pytest.mark.parametrize(
    ("text", "column", "expected"),
    [
        ("id,Cell Type,age\n1,a,5\n2,b,6\n", "cell_type", [{"a": 1}, {"b": 1}]),
        ("id,kind\n1,3.0\n2,NaN\n3,10\n", None, [{3: 1}, {}, {10: 1}]),
        ("id,label\n1,None\n2,NA\n3,b\n", None, [{"None": 1}, {"NA": 1}, {"b": 1}]),
        ("speaker\nmic\nspeaker\n\n", None, [{"mic": 1}, {"speaker": 1}]),
        ("0\ncat\ndog\n", None, [{"cat": 1}, {"dog": 1}]),
        (",0\n0,cat\n1,dog\n", None, [{"cat": 1}, {"dog": 1}]),
        ("0,1\na.jpg,3\nb.jpg,4\n", None, [{3: 1}, {4: 1}]),
        ("3\n1\n", None, [{3: 1}, {1: 1}]),
        ("clip,y\na.wav,cat\nb.wav,speaker\n", None, [{"cat": 1}, {"speaker": 1}]),
        ("a.jpg,\nb.jpg,cat\nc.jpg,dog\n", None, [{}, {"cat": 1}, {"dog": 1}]),
        ("id,species\ns1,E.coli\ns2,E.coli\n", None, [{"E.coli": 1}] * 2),
        (
            'id,target\na,16 0\nb,"[1, 0]"\nc,5\nd,[]\n',
            None,
            [{16: 1, 0: 1}, {1: 1, 0: 1}, {5: 1}, {}],
        ),
        ('text\tlabel\n"Hi\ta\nbye"\tb\n', None, [{"a": 1}, {"b": 1}]),
        ('text,label\n"f(a);\n\ng(b);\n",a\nx,b\n', None, [{"a": 1}, {"b": 1}]),
        ("Name,Age,target\nRex,1,a\n,2,b\n", None, [{"a": 1}, {"b": 1}]),
        ("file,key,wallet\na.jpg,1,0\nb.jpg,0,1\n", None, [{"key": 1}, {"wallet": 1}]),
        ("image,x1,y1,x2,y2,class\na,1,1,2,2,x\na,1,1,3,3,x\n", None, [{"x": 2}]),
        ("a.jpg,1\nb.jpg,0\n", None, [{1: 1}, {0: 1}]),
        ("file,label\na.jpg,x\nfile,label\na.jpg,y\n", None, [{"x": 1}, {"y": 1}]),
        ("id,age,a,b\n1,50,1,1\n2,60,0,1\n", ["b", "a"], [{"a": 1, "b": 1}, {"b": 1}]),
        (
            "file,kind,xmin,ymin\nb.jpg,x,1,1\na.jpg,y,1,1\nb.jpg,x,2,2\n",
            None,
            [{"x": 2}, {"y": 1}],
        ),
        ("id,label\n1,caf\u00e9\n2,cafe\u0301\n", None, [{"café": 1}] * 2),
    ],
)
def test_kinds_of_table(read, text, column, expected):
    assert contents(read(text, column=column)) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("vid/a 0\nb.001 0\nc.mp4 1\nd.mp4 2\n", {"vid/a": 0, "b.001": 0, "c.mp4": 1, "d.mp4": 2}),
        ("Train list 2024\n# by site\n#1.jpg 3\nb.jpg 4\n", {"#1.jpg": 3, "b.jpg": 4}),
        ("path label\na/1 cat\na/2 sci.space\n", {"a/1": "cat", "a/2": "sci.space"}),
        ("a.jpg\tcat\nb.jpg\tspeaker\n", {"a.jpg": "cat", "b.jpg": "speaker"}),
        ("car 2\ntraffic light 9\n", {"car": 2, "traffic light": 9}),
        ("id1 id1/a.wav\nid2 id2/a.wav\n", {"id1/a.wav": "id1", "id2/a.wav": "id2"}),
    ],
)
def test_kinds_of_list(read, text, expected):
    labels = read(text, "list")
    assert labels.keys.tolist() == list(expected)
    assert contents(labels) == [{name: 1} for name in expected.values()]


@pytest.mark.parametrize(
    ("name", "text"),
    [("a.csv", "id,label\na,-1.0\nb,2\n"), ("a.txt", "a -1\nb 2\n"), ("utt2spk", "a -1\nb 2\n")],
)
def test_ignore_names_the_label_for_no_class(read, name, text):
    assert read(text, name, ignore=-1).counts.toarray().tolist() == [[0], [1]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("id,label\n1,cat\n2,Cat\n", "line 2 and line 3: 'cat' and 'Cat' are two classes"),
        ("id,label\n1,1\n2,2\n3,other\n", "line 4: 'other' is not a number"),
    ],
)
def test_a_likely_slip_is_pointed_out(read, text, message):
    with pytest.warns(ef.EvenfeedWarning, match=message):
        read(text)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.csv", "", "is empty"),
        ("a.csv", "file,label\n", "no rows"),
        ("a.csv", "file,label\na.jpg,\n", "has no labels"),
        ("a.csv", "file,label,class\na.jpg,x,y\n", "Which column.*'label', 'class'"),
        ("a.csv", "file,label,is_val\na.jpg,1,0\n", "Which column"),
        ("a.csv", "file,a,b\na.jpg,1,0\nb.jpg,0,2\n", "line 3 has '2' under 'b'"),
        ("a.csv", "file,a,a\na.jpg,1,0\n", "2 columns 'a'"),
        ("a.csv", "a.jpg,1,0\nb.jpg,0,1\n", "line 1.*is not a header"),
        ("a.csv", "id,label\n1,1\n2,-1\n", "line 3: '-1' is not a class"),
        ("a.csv", "id;label\n1;1.000\n", "line 2: '1.000' is not a class"),
        ("a.csv", "id,label\n1,a\n2,b,c\n3,d\n", "line 3.*Quote"),
        (
            "a.csv",
            'id,label\n1,"a\n2,b\n',
            "line 2: a quote is not closed. A quoted cell must end",
        ),
        ("a.csv", "id,label\n1,4\nTotal,4\n", "line 3.*names no item"),
        ("a.csv", "id,label\n1,a\n2,b\nExported in May\n", "line 4.*has 1 cell"),
        ("a.csv", "id,label\n1,é\n".encode("cp1252"), "Save it as text, in UTF-8"),
        ("a.csv", "file,label\na.jpg,x\n* checked in May,\n", "line 3.*names no item"),
        ("a.csv", 'id,label\n1,"1,0"\n', "line 2: '1,0' is not a class"),
        ("a.csv", "id,label\nx,01\ny,1\n", "line 3: '1' may be the class '01'"),
        ("a.csv", "u1,cat\nu2,cat\n", "add a header"),
        ("a.txt", "a.jpg x\nb.jpg 1\nc.jpg 2\n", "line 1: expected `path id id ...`"),
        ("a.txt", "a.jpg golden retriever\nb.jpg pug\n", "line 1.*use a CSV table"),
        ("a.txt", "a.jpg 0 0 1\nb.jpg 1 0 0\n", "could be class numbers or multi-hot"),
        ("a.txt", "3\n1\n", "has no labels"),
        ("a.txt", "golden retriever\npug\ntabby cat\n", "line 2: expected `path class`"),
        ("a.csv", "id,label\n1,1\n2,2\n3,#REF!\n", "line 4: '#REF!' is not a class"),
        ("a.csv", "label\na\n\nb\n", "1 empty row.*from line 3"),
        ("a.csv", "cat,dog\n1,\n,\n,1\n", "1 empty row.*from line 3"),
        ("a.csv", "1,0\n0,1\n", "line 1.*is not a header"),
        ("a.csv", "Survey,2024\nid,kind\n1,a\n", "header may be line 1 or line 2"),
        ("a.txt", "file  label  fold\na.jpg  3  0\nb.jpg     1\n", "line 3.*header's 3 columns"),
        ("a.txt", "u1   cat   0\nu2   dog   1\n", "line 1: expected `path id id ...`"),
        ("utt2dur", "u1 2.5\n", "holds lengths.*ef.load_lengths"),
        ("a.json", "{}", "ef.load_dataset"),
        ("utt2spk", "u1 a\nu2\n", "line 2: expected an utterance and its label"),
        ("spk2utt", "a u1 u2\nb u2\n", "line 2: the utterance 'u2' is also on line 1"),
        ("spk2utt", "a,u1,u2\n", "lists no utterances"),
    ],
)
def test_a_file_that_cannot_be_read_is_named_with_the_cause(read, name, text, message):
    with pytest.raises(ef.DataError, match=f"{name}.*{message}"):
        read(text, name)


def test_a_wrong_path_or_column(read, tmp_path):
    with pytest.raises(ef.DataError, match="Cannot read .*absent.csv"):
        ef.load_labels(tmp_path / "absent.csv")
    with pytest.raises(ef.DataError, match="has none of category2utt"):
        ef.load_labels(tmp_path)
    with pytest.raises(ef.DataError, match="no column 'kind'.*'file', 'label', 'note'"):
        read(TABLE, column="kind")
    with refused_as_argument("column must be a column's name"):
        read(TABLE, column=1)


@pytest.mark.parametrize(
    ("path", "items", "classes", "most", "least"),
    [
        ("kaldi/commonvoice_zh_tw/train/spk2utt", 1697, 142, 54, 1),
        ("kaldi/olr_language/train/spk2utt", 96031, 6, 18555, 12693),
        ("longtail/coco_voc_lt/coco/coco_lt_train.txt", 1909, 80, 1128, 6),
        ("longtail/coco_voc_lt/voc/voc_lt_train.txt", 1142, 20, 775, 4),
        ("exports/roboflow/multilabel_csv/train/_classes.csv", 3378, 10, 2105, 32),
        ("bccd/test.csv", 364, 3, 4155, 361),
    ],
)
def test_real_files(shared, path, items, classes, most, least):
    labels = ef.load_labels(shared / path)
    assert (len(labels), len(set(labels.keys)), len(labels.classes)) == (items, items, classes)
    assert (labels.instance_counts.max(), labels.instance_counts.min()) == (most, least)


def lines(pattern, header="", count=40):
    return header + "".join(pattern.format(n=n, few=n % 3) + "\n" for n in range(count))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("a.txt", lines("images/{n}.jpg annotations/{n}.xml"), "line 1.*is a file's name"),
        ("a.txt", "images/1.jpg annotations/1.xml", "line 1.*is a file's name"),
        ("a.txt", lines("images/{n}.jpg truth/{n}.mat", count=3), "'truth/0.mat' is a path"),
        ("a.csv", lines("{n}.jpg,{n}.png"), "line 1: '0.png' is a file's name"),
        ("a.txt", lines("image{n} mask{n}"), "its own class.*read as `path class`"),
        ("a.txt", lines("holiday/photo {n}"), "its own class"),
        ("wav.scp", lines("u{n} /audio/{n}.wav"), "its own class.*read as `class path`"),
        ("a.csv", lines("{n}.jpg,Photo no {n}", "image,note\n"), "its own class.*column 2 of"),
        ("a.csv", lines("{n}.jpg:c{few}", "7\n"), "its own class.*by commas"),
        ("a.csv", lines("{n}.jpg,", "file,note\na.jpg,blurred\n"), "only 1 of 41 items"),
    ],
    ids=lambda value: value[:20],
)
def test_an_absurd_result_of_a_guess_is_refused(read, name, text, message):
    with pytest.raises(ef.DataError, match=f"{name}.*{message}"):
        read(text, name)


@pytest.mark.parametrize(
    ("name", "text", "column", "message"),
    [
        ("a.txt", lines("{n}.jpg {n}"), None, "its own class"),
        ("utt2spk", lines("u{n:02} u{n}"), None, "its own class"),
        ("a.csv", lines("{n},{n}", "id,target\n"), None, "its own class"),
        ("a.csv", lines("{n},{n}", "id,person\n"), "person", "its own class"),
        ("a.csv", lines("{n}.jpg,0,0", "file,a,b\n"), None, "only 0 of 40 items"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_an_absurd_result_without_a_guess_is_kept_with_a_warning(read, name, text, column, message):
    with pytest.warns(ef.EvenfeedWarning, match=f"{name}.*{message}"):
        assert len(read(text, name, column=column)) == 40


def test_a_long_tail_and_few_labelled_items_are_not_absurd(read):
    assert len(read(lines("a{n} {n}") + lines("b{n} 0", count=10), "a.txt").classes) == 40
    assert read(lines("{n}.jpg -1") + "a.jpg 3", "a.txt", ignore=-1).classes == (3,)


def test_a_kaldi_folder_says_which_of_its_labels_it_took(tmp_path):
    (tmp_path / "utt2lang").write_text("u1 zu\nu2 ta\n")
    assert ef.load_labels(tmp_path).classes == ("ta", "zu")
    (tmp_path / "utt2spk").write_text("u1 ann\nu2 ann\n")
    with pytest.warns(ef.EvenfeedWarning, match=r"from utt2spk.*load_labels\('.*/utt2lang'\)"):
        assert ef.load_labels(tmp_path).classes == ("ann",)
    assert ef.load_labels(tmp_path / "utt2spk").classes == ("ann",)


def test_a_table_of_speakers_and_languages_says_which_it_took(read):
    text = "file,speaker,lang\na.wav,ann,zu\nb.wav,bo,ta\n"
    with pytest.warns(ef.EvenfeedWarning, match="from 'speaker'. Pass column='lang'"):
        assert read(text, "a.csv").classes == ("ann", "bo")
    assert read(text, "a.csv", column="speaker").classes == ("ann", "bo")
    assert read(text.replace("ta", "zu"), "a.csv").classes == ("ann", "bo")
