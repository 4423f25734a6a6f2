"""Runs the task of docs/samplers.md on ESPnet's real builder, and returns each epoch's keys."""

import os
import sys
from functools import partial
from pathlib import Path
from unittest import mock

import evenfeed as ef
from tests import exports
from tests.docs.pages import blocks
from tests.frameworks.jobs.common import LABELS, LENGTHS, join_the_job, main, refusal

# ESPnet's task imports these at its top, and only its models and audio readers call them.
AUDIO_MODULES = (
    *("kaldiio", "librosa", "soundfile", "torchaudio"),
    *("torch_complex", "torch_complex.functional", "torch_complex.tensor"),
)
BUDGET = 40
FRAMES = {f"u{item:02}": int(length) for item, length in enumerate(LENGTHS)}
UTTERANCES = {
    f"s{speaker}": [key for key, label in zip(FRAMES, LABELS, strict=True) if label == speaker]
    for speaker in range(4)
}


def write_dump(folder):
    lines = {
        "text": (f"{key} {' '.join('1' * count)}" for key, count in FRAMES.items()),
        "text_shape": (f"{key} {count},80" for key, count in FRAMES.items()),
        "utt2spk": sorted(f"{key} {name}" for name, keys in UTTERANCES.items() for key in keys),
    }
    exports.write(folder, {name: "\n".join(each) + "\n" for name, each in lines.items()})


def collate(rows):
    return [key for key, _ in rows], {}


def run(folder):
    sys.modules.update({name: mock.MagicMock() for name in AUDIO_MODULES})
    # ESPnet does without Transformers, which is slow to import and would inspect the stand-ins.
    sys.modules["transformers"] = None
    from espnet2.iterators.sequence_iter_factory import SequenceIterFactory
    from espnet2.tasks import abs_task

    class Stock(abs_task.AbsTask):
        """All of a task but its model."""

        add_task_arguments = build_preprocess_fn = staticmethod(lambda *_, **__: None)
        build_collate_fn = staticmethod(lambda *_, **__: collate)
        required_data_names = staticmethod(lambda *_, **__: ("text",))
        optional_data_names = staticmethod(lambda *_, **__: ())

    join_the_job(folder)
    dump = folder / f"dump {os.getenv('RANK')}"
    write_dump(dump)
    names = {"ef": ef, "Path": Path, "ASRTask": Stock, "SequenceIterFactory": SequenceIterFactory}
    exec(next(code for _, code in blocks("samplers") if "class Task(" in code), names)

    def factory(task, mode="train", *more):
        line = ["--batch_bins", str(BUDGET), "--seed", "3", "--num_workers", "0", *more]
        for part in "train", "valid":
            line += [f"--{part}_data_path_and_name_and_type", f"{dump}/text,text,text_int"]
            line += [f"--{part}_shape_file", f"{dump}/text_shape"]
        args = task.get_parser().parse_args(
            [*line, "--batch_type", "unsorted", "--batch_size", "4"]
        )
        job = abs_task.DistributedOption(distributed="WORLD_SIZE" in os.environ)
        return task.build_iter_factory(args, job, mode)

    def keys(made, epoch):
        return [list(keys) for keys, _ in made.build_iter(epoch)]

    task = names["Task"]
    whole, parts = factory(task), factory(task, "train", "--num_iters_per_epoch", "5")
    result = {
        "whole": [keys(whole, epoch) for epoch in (1, 2)],
        "num_iters_per_epoch": [keys(parts, epoch) for epoch in (1, 2)],
        "valid": keys(factory(task, "valid"), 1),
    }
    for name, options in ("undivided", {}), ("undivided on purpose", {"world_size": 1}):
        sampler = ef.adapters.espnet.Sampler(ef.Shuffle(ef.Labels(UTTERANCES)), 4, **options)
        result[name] = refusal(partial(SequenceIterFactory(FRAMES, sampler).build_iter, 1))
    whole.num_iters_per_epoch = 5
    result["without steps"] = refusal(lambda: keys(whole, 1))
    with mock.patch.object(abs_task, "build_batch_sampler", return_value=whole.sampler):
        result["stock builder"] = refusal(lambda: factory(Stock))
    return result


if __name__ == "__main__":
    main(run)
