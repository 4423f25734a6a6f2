import gzip
import json

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import contents, refused_as_argument


def jsonl(*records):
    return "".join(json.dumps(record) + "\n" for record in records)


FILES = {
    "utt2dur": "b 2.0\n10 0\na 35\n",
    "utt2num_frames": "b\t2\n10 0\na 3.5e1\n",
    "segments": "b rec 1.5 3.5\n10 rec 4 4 1\na other 0 35\n",
    "text_shape.phn": "b 2,80\n10 0,80\na 35,80\n",
    "nemo.json": jsonl(
        {"audio_filepath": "b", "duration": 2, "id": "x"},
        {"audio_filepath": "10", "duration": 0.0, "offset": 0},
        {"audio_filepath": "a", "duration": "35"},
    ),
    "cuts.jsonl": jsonl(
        {"id": "b", "start": 7, "duration": 2.0, "supervisions": [{"id": "s", "duration": 1}]},
        {"id": 10, "duration": 0},
        {"id": "a", "tracks": [{"cut": {"duration": 30}}, {"offset": 25, "cut": {"duration": 10}}]},
    ),
    "old.json": json.dumps(
        [{"id": "b", "duration": 2}, {"id": "10", "duration": 0}, {"id": "a", "duration": 35}],
        indent=1,
    ),
}
SAVINGS = {
    "clean": lambda text: text.encode(),
    "windows": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "utf-16": lambda text: text.encode("utf-16"),
    "blank lines": lambda text: ("\n" + text.replace("\n", " \n \n")).encode(),
}


@pytest.fixture
def write(tmp_path):
    def write(name, text):
        data = text if isinstance(text, bytes) else text.encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
        return tmp_path / name

    return write


@pytest.mark.parametrize("saving", SAVINGS)
@pytest.mark.parametrize("suffix", ["", ".gz"])
@pytest.mark.parametrize("name", FILES)
def test_every_file_gives_the_lengths_in_the_order_of_the_keys(write, name, suffix, saving):
    file = write(name + suffix, SAVINGS[saving](FILES[name]))
    lengths = ef.load_lengths(file, np.array(["a", "b", "10", "a"]))
    assert (lengths.dtype, lengths.tolist()) == (np.float64, [35, 2, 0, 35])


def test_without_keys_they_are_in_the_order_of_kaldis_labels(write, tmp_path):
    write("utt2spk", "a x\nb x\n10 y\n")
    write("utt2num_frames", "a 1\nb 1\n10 1\n")
    write("utt2dur", FILES["utt2dur"])
    notice = r"not sorted by key.*labels.keys gives: \['10', 'a', 'b'\]"
    with pytest.warns(ef.EvenfeedWarning, match=f"utt2spk is {notice}"):
        keys = ef.load_labels(tmp_path).keys
    with pytest.warns(ef.EvenfeedWarning, match=f"utt2dur is {notice}"):
        assert ef.load_lengths(tmp_path).tolist() == [0, 35, 2]
    assert ef.load_lengths(tmp_path, keys).tolist() == [0, 35, 2]


@pytest.mark.parametrize("name", ["nemo.json", "cuts.jsonl", "old.json"])
def test_a_manifests_lengths_are_in_the_order_of_its_lines(write, name):
    assert ef.load_lengths(write(name, FILES[name])).tolist() == [2, 0, 35]


def test_utterances_of_one_recording_and_repeated_lines(write):
    first = {"audio_filepath": "a.wav", "duration": 1, "label": "x"}
    file = write("m.json", jsonl(first | {"offset": 2.5, "duration": 4}, first, first))
    keys = ef.load_labels(file).keys
    assert keys.tolist() == ["a.wav@2.5", "a.wav", "a.wav"]
    assert ef.load_lengths(file, keys).tolist() == [4, 1, 1]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("utt2dur", "a 1\nb -2\nc nan\nd\ne 1e999\n", "4 of 5 lengths.*'b', on line 2.*'-2'"),
        ("utt2dur", "a 1_0\n", "1 of 1 lengths.*'a'"),
        ("utt2dur", "a 3,12\nb 4,12\n", "2 of 2 lengths.*decimals with a point"),
        ("utt2dur", "a,3\nb,4\n", "line 1: expected `key length`"),
        ("utt2dur", "a 1\nb c 2\n", "line 2: expected `key length`"),
        ("utt2dur", "a 1\na 1\n", "line 2: 'a' is also on line 1"),
        ("utt2dur", " \n", "is empty"),
        ("utt2spk", "a 1\n", "holds labels"),
        ("segments", "a r 0 -1\n", "1 of 1 lengths.*recording's end"),
        ("segments", "a r 0 1\nb r 3 2\nc r -1 2\n", "2 of 3 lengths.*'b', on line 2"),
        ("m.json", '{"id": "a"}\n{"id": "b", "duration": NaN}', "2 of 2.*'a', on line 1.*none"),
        ("m.json", '{"id": "a", "duration": true}', "1 of 1 lengths"),
        ("m.json", '{"id": "a", "duration": 1}\n\n{"id": "b", "dur', "line 3 is not valid JSON"),
        ("m.json", '{"id": "a", "duration": 1}\n7', "line 2: 7 is not an object"),
        ("m.json", '{"images": [], "annotations": []}', "ef.load_dataset"),
    ],
)
def test_bad_lengths_are_named_and_counted(write, name, text, message):
    with pytest.raises(ef.DataError, match=f"{name}.*{message}"):
        ef.load_lengths(write(name, text))


def test_keys_decide_which_lengths_must_be_there(write, tmp_path):
    file = write("lengths", "a 1\nb -1\n")
    assert ef.load_lengths(file, ["a"]).tolist() == [1]
    with pytest.raises(ef.DataError, match="no length for 2 of 3 keys. The first is 'y'"):
        ef.load_lengths(file, ["a", "y", "x"])
    with pytest.raises(ef.DataError, match="has none of utt2dur"):
        ef.load_lengths(tmp_path)
    for keys in ("a", [1.5], ef.Labels([0])):
        with refused_as_argument("keys must be a list of the items' names"):
            ef.load_lengths(file, keys)
    (tmp_path / "cut.gz").write_bytes(gzip.compress(b"a 1\n")[:-5])
    with pytest.raises(ef.DataError, match="cut.gz is not gzipped"):
        ef.load_lengths(tmp_path / "cut.gz")


def test_a_manifests_labels_are_in_the_order_of_its_lines(write):
    def cut(name, *speakers):
        spoken = [{"speaker": each, "custom": {"mood": each.upper()}} for each in speakers]
        return {"id": name, "duration": 1, "supervisions": spoken}

    mixed = {"id": "a", "tracks": [{"cut": cut("c", "y")}, {"cut": cut("d", "x", "y")}]}
    file = write("cuts.jsonl.gz", jsonl(cut("b", "x"), mixed))
    labels = ef.load_labels(file)
    assert (labels.keys.tolist(), contents(labels)) == (["b", "a"], [{"x": 1}, {"x": 1, "y": 2}])
    assert ef.load_labels(file, "mood").classes == ("X", "Y")

    rows = [{"audio_filepath": "a", "label": value} for value in (3, None, [0, 1], -1, "")]
    file = write("nemo.json", jsonl(*rows))
    assert contents(ef.load_labels(file, ignore=-1)) == [{3: 1}, {}, {0: 1, 1: 1}, {}, {}]
    with pytest.raises(ef.DataError, match=r"under 'label': line 4 is -1.*load_labels\(path, ign"):
        ef.load_labels(file)


def test_a_manifests_field_is_never_chosen_in_silence(write):
    rows = [{"id": name, "speaker": name, "language": name * 2} for name in "ab"]
    file = write("m.jsonl", jsonl(*rows))
    with pytest.warns(ef.EvenfeedWarning, match="from 'speaker'. Pass column='language'"):
        assert ef.load_labels(file).classes == ("a", "b")
    assert ef.load_labels(file, "language").classes == ("aa", "bb")
    with pytest.raises(ef.DataError, match="no column 'accent'.*'id', 'speaker', 'language'"):
        ef.load_labels(file, "accent")
    lacking = write("m.jsonl", jsonl(*rows, {"id": "c"}))
    assert contents(ef.load_labels(lacking, "speaker")) == [{"a": 1}, {"b": 1}, {}]
    for fields in ({"text": "hi"}, {"label": "x", "speaker": "y"}):
        with pytest.raises(ef.DataError, match="Which column holds the labels"):
            ef.load_labels(write("m.jsonl", jsonl({"id": "a"} | fields)))


@pytest.mark.parametrize(
    ("path", "items", "shortest", "median", "longest"),
    [
        ("nchlt_zulu/train/utt2dur", 37786, 0.72, 4.08, 33.6),
        ("olr_language/test", 11817, 1.88, 5.12, 20.04),
        ("cebuano_segments/train/segments", 2016, 2.42, 3.23, 5.13),
        ("espnet_tamil/*/train/speech_shape", 1529, 23108, 150422, 317854),
        ("nemo_armenian/dev_manifest.json", 2000, 2.09, 5.33, 10.12),
        ("lhotse/ami/ES2011a_sups.jsonl.gz", 348, 0.11, 1.80, 24.22),
        ("lhotse/mini_librispeech/lhotse/recordings.jsonl.gz", 38, 2.26, 7.12, 19.89),
    ],
)
def test_real_files(shared, path, items, shortest, median, longest):
    lengths = ef.load_lengths(next((shared / "speech").glob(path)))
    assert len(lengths) == items
    found = np.quantile(lengths, [0, 0.5, 1])
    assert found == pytest.approx([shortest, median, longest], abs=0.006)


def test_real_files_of_one_corpus_agree(shared):
    folder = shared / "speech/lhotse/mini_librispeech"
    files = ("utt2dur", "segments", "lhotse/supervisions.jsonl.gz")
    assert len({ef.load_lengths(folder / name).tobytes() for name in files}) == 1
    folder = next(shared.glob("speech/espnet_tamil/*/train"))
    with_width, alone = (ef.load_lengths(folder / f"text_shape{end}") for end in (".phn", ""))
    assert with_width.tolist() == alone.tolist()
    labels = ef.load_labels(shared / "speech/lhotse/ami/ES2011a_sups.jsonl.gz")
    assert (len(labels), len(labels.classes), labels.keys[1]) == (348, 4, "ES2011a-1")


def test_the_lengths_of_several_kaldi_folders_line_up_with_their_labels(tmp_path):
    folders = [tmp_path / "first", tmp_path / "second"]
    for folder, rows in zip(folders, (["b 2", "d 4"], ["a 1", "c 3"]), strict=True):
        folder.mkdir()
        for name in "utt2spk", "utt2dur":
            (folder / name).write_text("\n".join(rows))
    assert ef.load_labels(folders).keys.tolist() == ["b", "d", "a", "c"]
    assert ef.load_lengths(folders).tolist() == [2, 4, 1, 3]
