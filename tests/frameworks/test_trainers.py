"""What real trainers receive."""

import numpy as np
import pytest

import evenfeed as ef
from tests.frameworks.jobs import espnet_task, yolo_train
from tests.frameworks.jobs.common import LABELS, length_sampler, strategy

pytestmark = pytest.mark.framework


def planned(epoch, batch_size=8):
    return strategy().plan(batch_size, epoch=epoch).reshape(-1, batch_size).tolist()


def assert_as_forecast(batches, epoch, batch_size):
    share = np.bincount(LABELS[np.ravel(batches)]) / np.size(batches)
    assert share == pytest.approx(
        ef.forecast(strategy(), LABELS, batch_size=batch_size, epoch=epoch).share
    )


def test_lightning_on_two_processes(run_job):
    pytest.importorskip("lightning")
    ranks = run_job("lightning_fit", 2, job="distributed")
    for epoch in range(3):
        batches = np.hstack([rank["epochs"][str(epoch)] for rank in ranks])
        assert batches.tolist() == planned(epoch) != planned(epoch + 1)
        assert_as_forecast(batches, epoch, 8)
    for number, rank in enumerate(ranks):
        plain = length_sampler(rank=number, world_size=2, steps=6)
        assert rank["by length"] == {epoch: list(plain) for epoch in "012"}
        assert "such as steps=" in rank["without steps"]
        assert "use_distributed_sampler=False" in rank["injected"]


def test_lightning_resumes_from_any_checkpoint(run_job):
    pytest.importorskip("lightning")
    kinds = [{}, {"stateful": True}, {"model": "hooks"}, {"model": "valid"}]
    cases = [kind | {"workers": workers} for kind in kinds for workers in (0, 1)]
    cases += [{"flat": True}, {"model": "counting", "workers": 1}]
    cut_short = [{"limit": 7, "workers": 1, "model": name} for name in (None, "hooks")]
    (result,) = run_job("lightning_fit", 1, job="resumed", cases=cases + cut_short)
    for case, runs in zip(cases, result["cases"], strict=False):
        chosen = ef.Shuffle(len(LABELS)) if "flat" in case else strategy()
        plan = [chosen.plan(8, epoch=epoch).reshape(-1, 8).tolist() for epoch in (1, 2)]
        assert runs == {
            "step=16": {"1": plan[0][4:], "2": plan[1]},
            "step=24": {"2": plan[1]},
            "epoch=1": {"2": plan[1]},
        }, case
    assert result["cases"][len(cases) :] == [{"epoch=1": {"2": planned(2)[:7]}}] * 2
    assert [list(run.values()) for run in result["stopped"]] == [[planned(1)[4:]]] * 4
    flat = ef.Shuffle(len(LABELS)).plan(8, epoch=1).reshape(-1, 8).tolist()
    rests = [[plan[done:]] for plan in (planned(1), flat) for done in (4, 11)]
    assert [list(run.values()) for run in result["saved after"]] == rests
    assert ["ckpt_path=" in each for each in result["only loaded"]] == [True, True]


@pytest.mark.parametrize("processes", [1, 2])
def test_accelerate_deals_whole_batches_to_its_processes(run_job, processes):
    pytest.importorskip("accelerate")
    ranks = run_job("accelerate_loop", processes)
    for kind in ("batches", "indices"):
        for number, epoch in enumerate([0, 1, 7]):
            batches = np.hstack([rank[kind][number] for rank in ranks]).reshape(-1, 4)
            assert batches.tolist() == planned(epoch, 4)
            assert_as_forecast(batches, epoch, 4)
    for number, rank in enumerate(ranks):
        plain = length_sampler(rank=number, world_size=processes)
        assert rank["lengths"][:2] == [list(plain), list(plain)]
    if processes > 1:
        assert ["divides them again" in each for each in ranks[0]["divided twice"]] == [True] * 2

    def joined(name, at):
        return np.hstack([rank[name][at] for rank in ranks]).reshape(-1, 4).tolist()

    for name in "resumed", "resumed by skipping":
        assert [joined(name, 0), joined(name, 1)] == [planned(1, 4)[5 * processes :], planned(2, 4)]
    for epoch in range(3):
        assert joined("broken off", epoch) == planned(epoch, 4)[: 2 * processes]
    assert "steps_done=k" in ranks[0]["state in a pass"]
    assert ["steps_done=k" in each for each in ranks[0]["states near the end"]] == [1, 0, 0] * 2
    assert processes > 1 or "out of prepare" in ranks[0]["a Loader's state"]
    assert "Call set_epoch" in ranks[0]["skipping alone"]
    assert ("Call set_epoch on all" in ranks[0]["broken off alone"]) == (processes > 1)
    assert ("world_size=1" in ranks[0].get("refusal", "")) == (processes > 1)


@pytest.mark.parametrize("processes", [1, 2])
def test_a_loaded_position_holds_under_fabric(run_job, processes):
    pytest.importorskip("lightning")
    ranks = run_job("fabric_loop", processes)
    expected = {
        "fresh": [planned(0), planned(1)],
        "within": [planned(3)[5:], planned(4)],
        "first epoch": [planned(0)[5:], planned(1)],
        "between": [planned(1), planned(2)],
        "named": [planned(6), planned(7)],
        "cut short": [planned(3)[5:8], planned(4)[:3]],
        "peeked": [planned(3)[5:], planned(4)],
    }
    for kind in "batches", "indices", "loader":
        for name, passes in expected.items():
            joined = [np.hstack([rank[kind][name][at] for rank in ranks]) for at in (0, 1)]
            assert [each.tolist() for each in joined] == passes, (kind, name)
    for number, rank in enumerate(ranks):
        plain = length_sampler(rank=number, world_size=processes)
        plain.set_epoch(3)
        assert rank["lengths"] == [list(plain)[4 // processes :], list(plain)]
    if processes > 1:
        assert "divides them again" in ranks[0]["refusal"]
        assert ["set_epoch(4) to move on" in each for each in ranks[0]["broken off"]] == [True] * 3
        assert [rank["data parallel"] for rank in ranks] == [planned(0)] * 2


@pytest.mark.parametrize("processes", [1, 2])
def test_the_hugging_face_trainer_is_balanced_divided_once_and_resumes(run_job, processes):
    pytest.importorskip("transformers")
    ranks = run_job("hf_trainer", processes)
    whole = [batch for epoch in range(3) for batch in planned(epoch)]
    for kind in "dataset", "loader":
        for name, done in ("unbroken", 0), ("within", 12 + 5), ("between", 2 * 12):
            runs = [rank[kind][name] for rank in ranks]
            assert np.hstack([run["batches"] for run in runs]).tolist() == whole[done:]
            assert runs[0]["weight"] == ranks[0][kind]["unbroken"]["weight"] != 1
    first = ranks[0]
    assert [rank["predicted"] for rank in ranks] == [[[*range(7)]] * 2] * processes
    for kind in "function", "arrow":
        assert np.hstack([rank[kind] for rank in ranks]).tolist() == planned(0)
    for number, rank in enumerate(ranks):
        plain = length_sampler(rank=number, world_size=processes, steps=7)
        batches = list(plain)
        plain.set_shares({3: 0.5})
        batches += [*plain, *plain]
        assert rank["by length"] == {"unbroken": batches, "resumed": batches[7 + 5 :]}
    assert np.hstack([rank["wrapped"] for rank in ranks]).tolist() == planned(2)
    assert "cannot resume within an epoch" in first["wrapped within"]
    assert "seed was 0 and is 1" in first["another seed"]
    afresh = strategy().plan(8, seed=1, epoch=1).reshape(-1, 8)[:10]  # Two updates are left.
    assert np.hstack([rank["no skip"] for rank in ranks]).tolist() == afresh.tolist()
    assert "in which epoch" in first["stock"]["resumed loader"]
    stock = np.hstack([rank["stock"]["loaded and resumed"] for rank in ranks]).reshape(
        -1, 8 // processes
    )
    rest = planned(1, 8 // processes)[5 * processes :] + planned(2, 8 // processes)
    assert stock.tolist() == rest
    if processes > 1:
        assert "in which epoch" in first["stock"]["resumed sampler"]
        assert "divides them again" in first["stock"]["auto"]
        assert "world_size=1" in first["stock"]["auto"]
        assert "Pass rank=0, world_size=2" in first["undivided loader"]
    for message in first["stock"]["only loaded"], first["only loaded"]:
        assert "resume_from_checkpoint=" in message
    for mistake, message in first["mistakes"].items():
        assert mistake in message


def test_espnet_gets_new_global_batches_of_keys_each_epoch(tmp_path):
    factories = pytest.importorskip("espnet2.iterators.sequence_iter_factory")
    speaker_of = {f"{item:03}": f"s{item % 12}" for item in range(96)}
    (tmp_path / "utt2spk").write_text("".join(f"{u} {s}\n" for u, s in speaker_of.items()))
    labels = ef.load_labels(tmp_path)
    capped = ef.Capped(labels)
    sampler = ef.adapters.espnet.Sampler(capped, 8)
    dataset = {key: key for key in speaker_of}
    factory = factories.SequenceIterFactory(dataset, sampler, seed=10, num_workers=1)
    epochs = [list(factory.build_iter(epoch)) for epoch in (1, 2, 1)]
    assert epochs[0] == epochs[2] != epochs[1]
    assert epochs[0] == labels.keys[capped.plan(8, epoch=11)].reshape(len(sampler), 8).tolist()
    assert sorted(key for batch in epochs[1] for key in batch) == list(speaker_of)
    assert all(len({speaker_of[key] for key in batch}) == 8 for batch in epochs[1])
    assert list(sampler) == list(sampler) == sampler.generate(0)
    ranks = [ef.adapters.espnet.Sampler(capped, 8, rank=r, world_size=2) for r in range(2)]
    assert [rank.generate(11) for rank in ranks] == [[b[r::2] for b in epochs[0]] for r in (0, 1)]

    parts = factories.SequenceIterFactory(dataset, sampler, num_iters_per_epoch=9)
    taken = [batch for epoch in range(1, 5) for batch in parts.build_iter(epoch)]
    assert taken == [batch for epoch in range(3) for batch in sampler.generate(epoch)]


@pytest.mark.parametrize("processes", [1, 2])
def test_the_manuals_espnet_task_gets_new_epochs_that_are_divided_once(run_job, processes):
    for package in "espnet2", "humanfriendly":
        pytest.importorskip(package)
    ranks = run_job("espnet_task", processes)
    labels = ef.Labels(espnet_task.UTTERANCES)
    frames = [espnet_task.FRAMES[key] for key in labels.keys]
    balanced = ef.Balanced(labels, lengths=frames)
    for number, rank in enumerate(ranks):
        for name, steps, epochs in ("whole", None, (4, 5)), ("num_iters_per_epoch", 5, (3, 4)):
            options = {"rank": number, "world_size": processes, "keys": True, "steps": steps}
            plain = ef.LengthSampler(balanced, frames, espnet_task.BUDGET, **options)
            plain.set_epoch(epochs[0])
            assert rank[name] == [list(plain), list(plain)]
            assert rank[name][0] != rank[name][1]
        assert "steps=num_iters_per_epoch" in rank["without steps"]
        assert ("would get the same batches" in rank["undivided"]) == (processes > 1)
        assert rank["undivided on purpose"] == "Nothing was refused."
        assert "would get the first one's batches" in rank["stock builder"]
    assert sorted(key for rank in ranks for batch in rank["valid"] for key in batch) == [
        *labels.keys
    ]


def test_espnet_takes_weights_with_keys():
    pytest.importorskip("espnet2")
    strategy = ef.Weighted([0, 1, 3], keys=["a", "b", "c"], epoch_size=8)
    for options in {"batch_size": 4}, {"lengths": [1, 2, 3], "budget": 6}:
        batches = ef.adapters.espnet.Sampler(strategy, **options).generate(3)
        assert sorted(key for batch in batches for key in batch) == [*"bbcccccc"]
    for options in {}, {"batch_size": 4, "budget": 6}, {"lengths": [1, 2, 3]}:
        with pytest.raises(ef.EvenfeedError, match="either batch_size"):
            ef.adapters.espnet.Sampler(strategy, **options)


def yolo_plan(epoch):
    return ef.Balanced(yolo_train.LABELS).plan(6, seed=5, epoch=epoch).reshape(-1, 6).tolist()


@pytest.mark.parametrize("feed", [False, True])
def test_ultralytics_keeps_its_epochs_through_the_end_of_mosaic_and_a_resume(run_job, feed):
    (received,) = run_job("yolo_train", 1, task="detect", feed=feed)
    assert received == {str(epoch): yolo_plan(epoch) for epoch in range(4)}
    assert np.bincount(yolo_train.LABELS[np.ravel(received["3"])]).tolist() == [8, 8, 8]


def test_ultralytics_trains_the_models_own_task(run_job):
    assert run_job("yolo_train", 1, task="segment") == [{"0": yolo_plan(0)}]
    assert run_job("yolo_train", 1, task="segment", feed=True) == [{"0": yolo_plan(0)}]
    (received,) = run_job("yolo_train", 1, task="classify")
    assert [sorted(classes) for classes in received["0"]] == [[0, 0, 1, 1, 2, 2]] * 4
