"""Lists all that is public. After an addition, run `python -m tests.surface > tests/surface.txt`.

Whatever a release has listed is promised, so no line may go, or change what it allows.
"""

import dataclasses
import inspect
import sys
import warnings
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import NoReturn

import numpy as np
import typer.main

import evenfeed as ef
from evenfeed.cli.main import app
from evenfeed.data.problems import Problem
from evenfeed.model_garden import arguments as model_garden

HOSTS = (
    *("accelerate", "espnet2", "ray", "tensorflow"),
    *("torch", "torchvision", "transformers", "ultralytics"),
)
MADE_BY_US = (ef.Dataset, ef.Sample)  # their constructors are private
PROTOCOLS = ("__call__", "__enter__", "__getitem__", "__iter__", "__len__")


class StandIn(type):
    """Any module or class of a host, so that the adapters import without it."""

    def __getattr__(cls, name):
        if name.startswith("_"):
            raise AttributeError(name)
        return StandIn(name, (), {})


class StandInFinder(Loader):
    def find_spec(self, name, path, target=None):
        return ModuleSpec(name, self, is_package=True) if name.split(".")[0] in HOSTS else None

    def create_module(self, spec):
        return StandIn(spec.name, (), {})

    def exec_module(self, module):
        pass


def examples():
    """One of each class that sets attributes; and of those that users get, but never name."""
    data = ef.Dataset.from_arrays([b""] * 2, labels=["a", "b"])
    loader = ef.Loader(data, ef.recipes.Classification(), 1)
    strategy = ef.Shuffle(ef.Labels({"a": ["x"]}))
    boxes = ef.Dataset.from_arrays(
        [np.zeros((9, 9, 3), "u1")], labels=[[0]], boxes=[[[0, 0, 5, 5]]]
    )
    result = {
        "image_id": 0,
        "category_id": int(boxes.class_ids[0]),
        "bbox": [0, 0, 5, 5],
        "score": 1,
    }
    with warnings.catch_warnings(action="ignore"):  # One object is too few to trust.
        scores = ef.evaluate([result], boxes)
    comparison = ef.compare({"a": [[result]], "b": [[result]]}, boxes)
    return [
        *(data, data[0], data.objects, Problem("", "", "", ""), ef.Labels(data)),
        *(each(data) for each in (ef.Balanced, ef.Capped, ef.RepeatFactor, ef.Sequential)),
        *(strategy, ef.Weighted([1]), ef.forecast(ef.Shuffle(2), data)),
        *(ef.BatchSampler(strategy, 1), ef.IndexSampler(strategy), loader, loader.stats),
        *(getattr(ef.recipes, name)() for name in ef.recipes.__all__),
        *(ef.Anchors(), ef.Augment(), ef.Reservoir(1), ef.BalancedReservoir(1)),
        *(ef.KFold(), ef.LengthSampler(strategy, [1], 1), scores),
        *(comparison, comparison.rows["b"]["all"]),
        *(pool := ef.Pool("", label="a"), ef.load_pool(pool, data)),
    ]


def arguments(function, skip=0):
    """Their names, kinds and defaults."""
    fields = dataclasses.fields(function) if dataclasses.is_dataclass(function) else ()
    made = {each.name: each.default_factory() for each in fields if callable(each.default_factory)}
    return inspect.Signature(
        each.replace(annotation=each.empty, default=made.get(each.name, each.default))
        for each in list(inspect.signature(function).parameters.values())[skip:]
    )


def members(kind, example):
    """A line of its attributes, and one for each method."""
    ours = [base for base in kind.__mro__ if base.__module__.startswith("evenfeed.")]
    found = dict.fromkeys(getattr(example, "__dict__", ()))
    for base in reversed(ours):
        found |= vars(base)
    attributes, methods = [], []
    for name, member in sorted(found.items()):
        if name.startswith("_") and name not in PROTOCOLS:
            continue
        if isinstance(member, classmethod | staticmethod):
            methods.append(f"    {kind.__name__}.{name}{arguments(getattr(kind, name))}")
        elif not inspect.isfunction(member):
            attributes.append(f".{name}")
        elif member.__annotations__.get("return") is not NoReturn:
            methods.append(f"    .{name}{arguments(member, skip=1)}")
    return ["    " + " ".join(attributes)] * bool(attributes) + methods


def described(name, value, unused_examples):
    if isinstance(value, ModuleType):
        for each in sorted(value.__all__):
            yield from described(f"{name}.{each}", getattr(value, each), unused_examples)
    elif not isinstance(value, type):
        yield f"{name}{arguments(value)}"
    elif issubclass(value, Exception):
        yield f"{name}: {value.__base__.__name__}"
    else:
        yield name if value in MADE_BY_US else f"{name}{arguments(value)}"
        yield from members(value, unused_examples.pop(value, None))


def command_line(name, command):
    yield name
    for each in command.params:
        spelling = each.metavar if each.param_type_name == "argument" else " ".join(each.opts)
        default = ", required" if each.required else f" = {each.default!r}"
        yield f"    {spelling}{' ...' * each.multiple}{default}"
    for word, each in sorted(getattr(command, "commands", {}).items()):
        yield from command_line(f"{name} {word}", each)


def main():
    unused_examples = {type(each): each for each in examples()}
    sys.meta_path.insert(0, StandInFinder())
    print(*described("ef", ef, unused_examples), sep="\n")
    print(f"parser_arguments: {arguments(model_garden._translate)}")
    for kind, example in unused_examples.items():
        print(f"returned: {kind.__name__}", *members(kind, example), sep="\n")
    print(*command_line("evenfeed", typer.main.get_command(app)), sep="\n")


if __name__ == "__main__":
    main()
