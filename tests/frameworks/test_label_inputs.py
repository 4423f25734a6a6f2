import numpy as np
import pytest

import evenfeed as ef
from tests.builders import coco_file, contents, labelled, refused_as_argument, write_coco

pytestmark = pytest.mark.framework

ROWS = [{7: 1}, {}, {2: 1}]
TABLE = {"dog": [2, 0, 0], "cat": [False, False, True]}


@pytest.fixture
def torch():
    return pytest.importorskip("torch")


@pytest.fixture
def unreadable(torch):
    class Unreadable(torch.utils.data.Dataset):
        def __init__(self, length, **attributes):
            vars(self).update(attributes, length=length)

        def __len__(self):
            return self.length

        def __getitem__(self, index):
            raise AssertionError("no item may be loaded")

    return Unreadable


def test_tensors(torch):
    jnp = pytest.importorskip("jax.numpy")
    column = torch.tensor([7, -1, 2])
    for x in (column, list(column), column[:, None], column.bfloat16(), jnp.array([7, -1, 2])):
        assert contents(ef.Labels(x, ignore=-1)) == ROWS
    table = torch.tensor([[2.0, 0], [0, 1]], requires_grad=True)
    assert contents(ef.Labels(table)) == contents(ef.Labels(table.to_sparse())) == [{0: 2}, {1: 1}]
    assert ef.Weighted(table[0]).plan(1).tolist() == [0, 0]


def test_pandas():
    pd = pytest.importorskip("pandas")
    for dtype in (None, "Int64", "category", object):
        series = pd.Series([7, None, 2], index=[5, 3, 1], dtype=dtype)
        assert contents(ef.Labels(series)) == contents(ef.Labels(series.to_frame("y"))) == ROWS
    assert contents(ef.Labels(pd.Series(["a", None], dtype="string"))) == [{"a": 1}, {}]
    assert contents(ef.Labels(pd.Series([[7], None, [2]]))) == ROWS
    assert contents(ef.Labels(pd.DataFrame(TABLE))) == [{"dog": 2}, {}, {"cat": 1}]


def test_polars():
    pl = pytest.importorskip("polars")
    assert contents(ef.Labels(pl.Series([7, None, 2]))) == ROWS
    assert contents(ef.Labels(pl.Series([[7], [], [2]]))) == ROWS
    assert contents(ef.Labels(pl.Series([[1, 0], [0, 2]], dtype=pl.Array(pl.Int8, 2)))) == [
        {0: 1},
        {1: 2},
    ]
    assert ef.Labels(pl.Series([2**60, None, 2**60 + 1])).classes == (2**60, 2**60 + 1)
    assert contents(ef.Labels(pl.DataFrame(TABLE))) == [{"dog": 2}, {}, {"cat": 1}]


def test_indices_are_local_to_any_nesting_of_wrappers(torch, unreadable):
    data = torch.utils.data
    first = unreadable(4, targets=torch.tensor([0, -1, 2, 3]))
    second = unreadable(3, labels=[4, 5, 6])
    joined = data.ConcatDataset([data.Subset(first, torch.tensor([3, 0, 0])), second])
    assert contents(ef.Labels(data.Subset(joined, [4, -1, 0, 1]), ignore=-1)) == [
        {n: 1} for n in (5, 6, 3, 0)
    ]

    part, _ = data.random_split(unreadable(9, targets=list(range(9))), [4, 5])
    assert contents(ef.Labels(part)) == [{n: 1} for n in part.indices]
    tables = [unreadable(2, labels=np.eye(2)), unreadable(1, targets=torch.ones(1, 2))]
    assert contents(ef.Labels(data.Subset(data.ConcatDataset(tables), [2, 1]))) == [
        {0: 1, 1: 1},
        {1: 1},
    ]
    ours = labelled([["a", "a"], [], ["b"]])
    assert contents(ef.Labels(data.Subset(ours, [2, 1, 0]))) == [{"b": 1}, {}, {"a": 2}]


def test_wrappers_keep_the_classes_of_the_whole(torch, unreadable):
    data, pd = torch.utils.data, pytest.importorskip("pandas")
    ours = labelled(["z", "a"], classes=["z", "unused", "a"])
    assert ef.Labels(data.Subset(ours, [1])).classes == ours.classes
    frames = [
        unreadable(3, labels=pd.DataFrame(TABLE)[order])
        for order in (["dog", "cat"], ["cat", "dog"])
    ]
    assert contents(ef.Labels(data.ConcatDataset(frames))) == [{"dog": 2}, {}, {"cat": 1}] * 2
    folders = [unreadable(1, targets=[0], classes=[name]) for name in ("cat", "dog")]
    with refused_as_argument("number different classes.*target_transform"):
        ef.Labels(data.ConcatDataset(folders))
    folders[1].target_transform = lambda label: label + 1
    assert contents(ef.Labels(data.ConcatDataset(folders))) == [{0: 1}, {1: 1}]


def test_a_wrapper_with_labels_of_its_own_gives_those(unreadable):
    whole = unreadable(3, targets=[0, 1, 2])
    for own, expected in [([7, 8, 9], [7, 8, 9]), (whole.targets, [2, 0, 1])]:
        wrapper = unreadable(3, dataset=whole, indices=[2, 0, 1], targets=own)
        assert contents(ef.Labels(wrapper)) == [{name: 1} for name in expected]


def test_torchvisions_datasets(torch, tmp_path):
    datasets = pytest.importorskip("torchvision.datasets")
    for name in ("b/1.png", "a/2.png", "b/3.png"):
        (tmp_path / "folders" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folders" / name).touch()
    assert contents(ef.Labels(datasets.ImageFolder(tmp_path / "folders"))) == [
        {0: 1},
        {1: 1},
        {1: 1},
    ]

    merged = datasets.ImageFolder(tmp_path / "folders", target_transform=lambda _: torch.tensor(7))
    assert ef.Labels(torch.utils.data.Subset(merged, [0, 2])).item_counts.tolist() == [2]

    file = write_coco(tmp_path, coco_file())
    coco, ours = datasets.CocoDetection(tmp_path, file), ef.load_dataset(file)
    id_of = dict(zip(ours.classes, ours.class_ids.tolist(), strict=True))
    by_image = dict(zip(ours.ids.tolist(), contents(ef.Labels(ours)), strict=True))
    expected = [{id_of[name]: n for name, n in by_image[image].items()} for image in coco.ids]
    assert contents(ef.Labels(coco)) == expected


def test_a_dataset_whose_labels_are_unknown_is_refused(torch, unreadable):
    with refused_as_argument("The Unreadable has no `targets` or `labels`"):
        ef.Labels(unreadable(3))
    whole = unreadable(2, targets=[0, 1])
    for other in (torch.utils.data.StackDataset(whole, whole), torch.utils.data.DataLoader(whole)):
        with refused_as_argument("has no `targets` or `labels`"):
            ef.Labels(other)
    with refused_as_argument("has 4 items, but lists labels for 2"):
        ef.Labels(unreadable(4, dataset=whole, indices=[0, 1]))
    with refused_as_argument("has file names, such as 'a.xml'"):
        ef.Labels(unreadable(2, targets=["a.xml", "b.xml"]))
    with refused_as_argument("so they are not counts"):
        ef.Labels(unreadable(2, targets=torch.ones(2, 8), classes=list("0123456789")))
    with refused_as_argument("has 30 items, but lists labels for 2"):
        ef.Labels(unreadable(30, labels=["cat", "dog"]))
    with refused_as_argument("indices must be a list of whole numbers below 1"):
        ef.Labels(torch.utils.data.Subset(unreadable(1, labels=[0]), [1]))


def test_a_categorical_keeps_its_own_order():
    pd, pl = pytest.importorskip("pandas"), pytest.importorskip("polars")
    values, order = ["high", "low", "low", "mid"], ["low", "mid", "high"]
    ordered = pd.Categorical(values, order, ordered=True)
    for x in (
        ordered,
        pd.Series(ordered),
        pd.DataFrame({"level": ordered}),
        pd.DataFrame({"age": [30, 40, 50, 60], "label": ordered}),
        pd.Categorical(values, order),
        pl.Series(values, dtype=pl.Enum(order)),
    ):
        assert ef.Labels(x).classes == tuple(order)
        assert ef.Labels(x).counts.indices.tolist() == ordered.codes.tolist()
    assert ef.Labels(pd.Categorical([1, 3], [1, 2, 3], ordered=True)).classes == (1, 2, 3)
    for x in (pd.Series(values, dtype="category")[1:], pl.Series(values, dtype=pl.Categorical)[1:]):
        assert ef.Labels(x).classes == ("low", "mid")


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_a_frame_that_may_not_be_of_counts_is_refused(library):
    frame_of = pytest.importorskip(library).DataFrame
    for name, values in [
        ("age", [0, 30, 30, 41]),
        ("y", [0, 0, 0, 2]),
        ("patient_id", [0, 0, 0, 2]),
        ("fold", [0, 0, 1, 1]),
    ]:
        frame = frame_of({name: values, "sick": [1, 0, 0, 0]})
        with refused_as_argument(r"frame\['sick'\].*classes=frame.columns"):
            ef.Labels(frame)
        assert ef.Labels(frame, classes=frame.columns).instance_counts.tolist() == [sum(values), 1]
    assert len(ef.Labels(frame_of({"speaker": [0, 1], "y": [1, 1], "squid": [0, 0]})).classes) == 3


def test_lengths_in_a_series_go_by_its_keys_if_it_has_them():
    pd, labels = pytest.importorskip("pandas"), ef.Labels({"x": ["a", "b"], "y": ["c"]})

    def batches(lengths):
        return sorted(ef.LengthSampler(ef.Sequential(labels), lengths, 9, keys=True))

    assert batches(pd.Series({"c": 9, "a": 1, "b": 2})) == [["a", "b"], ["c"]]
    for index in None, list("uvw"):
        assert batches(pd.Series([9, 1, 2], index)) == [["a"], ["b", "c"]]
    with refused_as_argument("1 of 3 items. The first is 'b'"):
        batches(pd.Series({"c": 9, "a": 1, "d": 2}))


def test_a_polars_frame_of_one_column_keeps_large_numbers_apart():
    frame = pytest.importorskip("polars").DataFrame({"speaker": [2**60 + 1, 2**60, None]})
    assert ef.Labels(frame).classes == (2**60, 2**60 + 1)
