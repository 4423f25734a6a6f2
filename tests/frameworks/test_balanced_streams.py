"""BalancedStream inside the hosts that read streams."""

import io
import itertools
import tarfile
from collections import Counter

import numpy as np
import pytest

import evenfeed as ef
from tests.builders import refused_as_argument

pytestmark = [
    pytest.mark.framework,
    pytest.mark.filterwarnings("ignore:This DataLoader will create"),
]
LABELS = np.random.default_rng(0).choice(3, 4000, p=[0.9, 0.08, 0.02])
ROWS = [{"number": number, "label": label} for number, label in enumerate(LABELS.tolist())]


def numbers(stream, **options):
    from torch.utils.data import DataLoader

    return [n for batch in DataLoader(stream, 100, **options) for n in batch["number"].tolist()]


def assert_balanced(chosen):
    assert np.bincount(LABELS[chosen]) / len(LABELS) == pytest.approx([1 / 3] * 3, abs=0.01)
    uses = np.bincount(chosen, minlength=len(LABELS))
    assert uses[LABELS == 0].max() == 1
    assert uses[LABELS == 2].min() >= 1


def hugging_face_stream():
    import datasets

    return datasets.Dataset.from_list(ROWS).to_iterable_dataset(num_shards=4)


def test_inside_an_iterable_dataset_with_workers_and_ranks():
    from torch.utils.data import IterableDataset, get_worker_info

    class Part(IterableDataset):
        def __init__(self, rank):
            self.rank = rank

        def __iter__(self):
            own = ROWS[2 * self.rank + get_worker_info().id :: 4]
            return iter(ef.BalancedStream(own, "label", buffer=1000))

    assert_balanced(numbers(Part(0), num_workers=2) + numbers(Part(1), num_workers=2))


@pytest.mark.parametrize("is_persistent", [False, True])
def test_workers_divide_a_list_and_follow_the_epoch(is_persistent):
    from torch.utils.data import DataLoader

    stream = ef.BalancedStream(ROWS, "label", buffer=1000)
    loader = DataLoader(stream, 100, num_workers=2, persistent_workers=is_persistent)

    def one_pass():
        return [number for batch in loader for number in batch["number"].tolist()]

    first, second = one_pass(), one_pass()
    assert_balanced(first)
    assert set(first) != set(second)
    stream.set_epoch(0)
    assert one_pass() == first


def test_spawned_workers_divide_a_list_too():
    import torch  # noqa: F401

    stream = ef.BalancedStream(ROWS, "label", buffer=1000)
    assert_balanced(numbers(stream, num_workers=2, multiprocessing_context="spawn"))
    assert stream.epoch == 1


def test_workers_that_would_each_read_everything_are_refused():
    import torch  # noqa: F401

    with refused_as_argument("would read all of items"):
        numbers(ef.BalancedStream((row for row in ROWS), "label"), num_workers=2)


def test_a_hugging_face_stream_on_two_ranks_with_workers():
    from datasets.distributed import split_dataset_by_node

    parts = [split_dataset_by_node(hugging_face_stream(), rank, 2) for rank in (0, 1)]
    streams = [ef.BalancedStream(part.with_format("torch"), "label") for part in parts]
    assert_balanced([number for each in streams for number in numbers(each, num_workers=2)])


def test_a_stage_of_a_webdataset_pipeline_before_decoding(tmp_path):
    import webdataset

    shards = [str(tmp_path / f"{shard}.tar") for shard in range(2)]
    for shard, rows in zip(shards, (ROWS[:2000], ROWS[2000:]), strict=True):
        with tarfile.open(shard, "w") as archive:
            for row in rows:
                member = tarfile.TarInfo(f"{row['number']}.cls")
                member.size = 1
                archive.addfile(member, io.BytesIO(b"%d" % row["label"]))
    raw = webdataset.WebDataset(shards, shardshuffle=False)
    stream = ef.BalancedStream(raw, "cls")
    decoded = webdataset.DataPipeline(
        stream, webdataset.map_dict(cls=lambda text: int(text.decode()))
    )
    samples = list(webdataset.WebLoader(decoded, batch_size=None, num_workers=2))
    assert_balanced(chosen := [int(sample["__key__"]) for sample in samples])
    assert [sample["cls"] for sample in samples] == LABELS[chosen].tolist()


def test_the_hugging_face_trainer_gets_other_items_in_each_epoch(tmp_path):
    import torch
    from transformers import Trainer, TrainingArguments

    class Model(torch.nn.Linear):
        def forward(self, number, labels):
            taken.append(number.tolist())
            return {"loss": self.weight.sum() * labels.float().mean()}

    taken, stream = [], ef.BalancedStream(hugging_face_stream(), "label")
    settings = {"max_steps": 16, "per_device_train_batch_size": 500, "save_strategy": "no"}
    arguments = TrainingArguments(tmp_path, use_cpu=True, report_to=[], **settings)
    Trainer(Model(1, 1), arguments, train_dataset=stream).train()
    first, second = (list(itertools.chain(*taken[at : at + 8])) for at in (0, 8))
    assert_balanced(first)
    assert_balanced(second)
    assert Counter(first) != Counter(second)
