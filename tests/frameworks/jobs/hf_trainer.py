"""Trains with the Hugging Face Trainer, and returns the batches that the model received."""

import os
import warnings

import datasets
import torch
import transformers

import evenfeed as ef
from tests.builders import noise
from tests.frameworks.jobs.common import (
    LABELS,
    LENGTHS,
    join_the_job,
    length_sampler,
    main,
    numbers_loader,
    refusal,
    strategy,
)

SIZE = int(os.getenv("WORLD_SIZE", "1"))
ROWS = [{"item": item, "label": int(label)} for item, label in enumerate(LABELS)]
trainer = ef.adapters.transformers.trainer


class Model(torch.nn.Module):
    """Its weight depends on the order of all the batches."""

    def __init__(self):
        super().__init__()
        self.weight, self.batches = torch.nn.Parameter(torch.ones(1)), []

    def forward(self, item, labels=None):
        self.batches.append(item.tolist())
        return {"loss": ((self.weight - item / 100) ** 2).mean()}


def train(kind, dataset, folder, resume=None, callbacks=None, **settings):
    """An epoch has 12 batches, which make 3 updates of 5, 5 and 2."""
    settings = {"num_train_epochs": 3, "seed": 0, "save_strategy": "no"} | settings
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=8 // SIZE,
        gradient_accumulation_steps=5,
        learning_rate=0.1,
        use_cpu=True,
        disable_tqdm=True,
        ddp_backend="gloo" if SIZE > 1 else None,
        **settings,
    )
    model = Model()
    host = kind(model, arguments, train_dataset=dataset, callbacks=callbacks)
    host.train(resume and str(folder / f"checkpoint-{resume}"))
    host.accelerator.wait_for_everyone()
    return {"batches": model.batches, "weight": model.weight.item()}


def with_resumes(kind, make_dataset, folder, **settings):
    saving = {"save_strategy": "steps", "save_steps": 2}
    return {
        "unbroken": train(kind, make_dataset(), folder, **saving, **settings),
        "within": train(kind, make_dataset(), folder, 4, **settings),
        "between": train(kind, make_dataset(), folder, 6, **settings),
    }


class NewShares(transformers.TrainerCallback):
    """Only in the first epoch, so a resumed run has them from its checkpoint alone."""

    def on_epoch_end(self, args, state, control, train_dataloader, **_):
        if state.epoch == 1:
            train_dataloader.set_shares({3: 0.5})


class Unchanged(ef.Balanced):
    """A user's plan, whose hash in a checkpoint depends on the shares."""

    def plan(self, batch_size, *, seed=0, epoch=0):
        return super().plan(batch_size, seed=seed, epoch=epoch)


def by_length(folder):
    def run(resume=None, **settings):
        own = Unchanged(LABELS, lengths=LENGTHS)
        kind = trainer(ef.LengthSampler(own, LENGTHS, 40, world_size="auto", steps=7))
        return train(kind, ROWS, folder, resume, [NewShares()], **settings)["batches"]

    return {"unbroken": run(save_strategy="steps", save_steps=3), "resumed": run(3)}


def wrapped(kind):
    """As DeepSpeed's sequence parallelism does, it hides the batches' `set_epoch`."""

    class Wrapper:
        def __init__(self, batches):
            self.batches = batches

        def __len__(self):
            return len(self.batches)

        def __iter__(self):
            return iter(self.batches)

    class Wrapping(kind):
        def get_train_dataloader(self):
            return Wrapper(super().get_train_dataloader())

    return Wrapping


def at(source, **position):
    source.load_state_dict(source.state_dict() | position)
    return source


def stock(folder):
    """What happens without the adapter."""

    def sampling(world_size, **loaded):
        class WithSampler(transformers.Trainer):
            def _get_train_sampler(self, _):
                sampler = ef.IndexSampler(strategy(), batch_size=8 // SIZE, world_size=world_size)
                return at(sampler, **loaded) if loaded else sampler

        return WithSampler

    class WithLoader(transformers.Trainer):
        def get_train_dataloader(self):
            return ef.adapters.torch.as_dataloader(numbers_loader(8 // SIZE))

    result = {"resumed loader": refusal(lambda: train(WithLoader, ROWS, folder, 4))}
    loaded = sampling(1, epoch=1, step=5 * SIZE)
    result["loaded and resumed"] = train(loaded, ROWS, folder, 4)["batches"]
    result["only loaded"] = refusal(lambda: train(loaded, ROWS, folder))
    if SIZE > 1:
        result["resumed sampler"] = refusal(lambda: train(sampling(1), ROWS, folder, 4))
        result["auto"] = refusal(lambda: train(sampling("auto"), ROWS, folder))
    return result


def predicted(folder):
    """Seven items, which two ranks cannot share evenly."""

    class Echo(torch.nn.Linear):
        def forward(self, pixel_values, labels):
            classes = torch.cat([each["class_labels"] for each in labels])
            return {"loss": self.weight.sum(), "logits": classes[:, None]}

    data = ef.Dataset.from_arrays([noise(8, 8)] * 7, labels=range(7), boxes=[[1, 1, 6, 6]] * 7)
    settings = {"ddp_backend": "gloo" if SIZE > 1 else None, "eval_do_concat_batches": False}
    host = trainer()(Echo(1, 1), transformers.TrainingArguments(folder, use_cpu=True, **settings))
    found = host.predict(ef.Loader(data, ef.recipes.RTDetr(32, mode="eval"), 2))
    return [
        [int(row[0]) for batch in found.predictions for row in batch],
        [int(row["class_labels"][0]) for batch in found.label_ids for row in batch],
    ]


def mistakes(folder):
    """By a part of the message that each must give."""

    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            return iter(ROWS)

    grouped = {"train_sampling_strategy": "group_by_length"}
    return {
        "strategy must be a strategy": lambda: trainer("balanced"),
        "base must be a subclass of Trainer": lambda: trainer(base=dict),
        "its own strategy": lambda: train(trainer(strategy()), numbers_loader(4), folder),
        "but train_dataset has 9": lambda: train(trainer(strategy()), ROWS[:9], folder),
        "both choose the order": lambda: train(trainer(), ROWS, folder, **grouped),
        "cannot choose from a stream": lambda: train(trainer(), Stream(), folder, max_steps=1),
        "such as steps=": lambda: train(trainer(length_sampler(world_size="auto")), ROWS, folder),
        "could not be read": lambda: train(trainer(ef.Balanced), [{"item": 0}], folder),
    }


def run(folder):
    join_the_job(folder)
    warnings.simplefilter("error", ef.EvenfeedWarning)
    balanced, rows = trainer(strategy()), folder / "rows"
    by_function = trainer(lambda y: ef.Balanced(y, strength=0.5, per_class=2))
    table = datasets.Dataset.from_list([row | {"text": "unused"} for row in ROWS])
    no_skip = {"seed": 1, "ignore_data_skip": True, "num_train_epochs": 2}
    result = {
        "dataset": with_resumes(balanced, lambda: ROWS, rows, dataloader_num_workers=2 - SIZE),
        "loader": with_resumes(trainer(), lambda: numbers_loader(8 // SIZE), folder / "loader"),
        "function": train(by_function, ROWS, folder, num_train_epochs=1)["batches"],
        "arrow": train(by_function, table, folder, num_train_epochs=1)["batches"],
        "another seed": refusal(lambda: train(balanced, ROWS, rows, 4, seed=1)),
        "only loaded": refusal(
            lambda: train(trainer(), at(numbers_loader(8 // SIZE), step=3), rows)
        ),
        "no skip": train(balanced, ROWS, rows, 4, **no_skip)["batches"],
        "wrapped": train(wrapped(balanced), ROWS, rows, 6)["batches"],
        "wrapped within": refusal(lambda: train(wrapped(balanced), ROWS, rows, 4)),
        "by length": by_length(folder / "lengths"),
        "predicted": predicted(folder),
        "stock": stock(rows),
        "mistakes": {part: refusal(action) for part, action in mistakes(folder).items()},
    }
    if SIZE > 1:
        undivided = numbers_loader(4, world_size=1)
        result["undivided loader"] = refusal(lambda: train(trainer(), undivided, folder))
    return result


if __name__ == "__main__":
    main(run)
