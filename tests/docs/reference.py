"""Writes the parts of the manual that follow from the code: `python -m tests.docs.reference`."""

import dataclasses
import inspect
import sys
from types import ModuleType

import typer.main

import evenfeed as ef
from evenfeed.cli.main import app
from tests import surface
from tests.docs.pages import PAGES

MARK = "<!-- `python -m tests.docs.reference` writes what follows. -->\n"
# Each heading takes the names that are defined under these packages, unless an earlier one has.
SECTIONS = {
    "[Data and labels](data.md)": ("data.", "formats.", "labels.", "demo"),
    "[Strategies](strategies.md)": ("sampling.strategies.", "evaluation.forecasting"),
    "[Streams, points, reservoirs and summaries](streams.md)": (
        *("sampling.streams.", "points.", "reservoir.", "summary"),
    ),
    "[The Loader](loader.md), [samplers](samplers.md) and adapters": (
        *("loading.", "sampling.", "adapters."),
    ),
    "[Recipes](recipes.md)": ("recipes.", "targets.", "evaluation.truth"),
    "[Ops](augmentation.md)": ("ops.",),
    "[Scoring](scoring.md)": ("evaluation.scoring.", "evaluation.stitching"),
    "[Splits and pools](exporting.md)": ("evaluation.",),
    "Errors": ("core.",),
}
MAX_DEFAULT = 24
"""A default with more characters, such as a list of ops, is left to the docstring."""


def public(name, value):
    if isinstance(value, ModuleType):
        for each in value.__all__:
            yield from public(f"{name}.{each}", getattr(value, each))
    else:
        yield name, value


def signature(value):
    """Without `since` and `until`, which every op has."""
    found = surface.arguments(value)
    shared = ("since", "until") if "since" in found.parameters else ()
    kept = [
        each
        if each.default is each.empty or len(repr(each.default)) <= MAX_DEFAULT
        else each.replace(default=...)
        for each in found.parameters.values()
        if each.name not in shared
    ]
    return str(inspect.Signature(kept)).replace("=Ellipsis", "=...")


def entry(name, value, example):
    """Its arguments, the first paragraph of its docstring, and its members."""
    is_class = isinstance(value, type)
    is_called = not (is_class and (issubclass(value, Exception) or value in surface.MADE_BY_US))
    written = signature(value) if is_called else ""
    summary = " ".join(inspect.getdoc(value).split("\n\n")[0].split())
    members = {each for each in (*dir(value), *dir(example)) if not each.startswith("_")}
    members -= {*dir(Exception), "plan"} - ({"plan"} if value is ef.Strategy else set())
    listed = ", ".join(f"`{each}`" for each in sorted(members))
    has_own = is_class and members and not dataclasses.is_dataclass(value)
    return f"- `{name}{written}`  \n  {summary}{f' It has {listed}.' if has_own else ''}\n"


def api():
    examples = {type(each): each for each in surface.examples()}
    sys.meta_path.insert(0, surface.StandInFinder())
    sections = {heading: [] for heading in SECTIONS}
    for name, value in [*public("ef", ef), ("ef.Dataset.from_arrays", ef.Dataset.from_arrays)]:
        module = value.__module__.removeprefix("evenfeed.")
        heading = next(each for each, packages in SECTIONS.items() if module.startswith(packages))
        sections[heading].append(entry(name, value, examples.get(value)))
    return "".join(f"\n## {title}\n\n{''.join(sorted(own))}" for title, own in sections.items())


def cli():
    """An option that several commands have in the same meaning stands once."""
    commands, users = typer.main.get_command(app).commands, {}
    for name, command in commands.items():
        for each in command.params:
            if each.param_type_name == "option":
                spelling = ", ".join(f"`{word}`" for word in (*each.opts, *each.secondary_opts))
                has_default = not (isinstance(each.default, bool | None) or "default" in each.help)
                meaning = each.help + f" Default: {each.default}." * has_default
                users.setdefault(f"- {spelling}: {meaning}\n", []).append(name)
    lists = {}
    for line, names in users.items():
        lists.setdefault(tuple(names), []).append(line)
    return "".join(
        f"\n**{', '.join(names)}**\n\n{''.join(lines)}"
        for names, lines in sorted(lists.items(), key=lambda each: -len(each[0]))
    )


def pages():
    """Each page's file, and the text that it should have."""
    return {
        PAGES[page]: PAGES[page].read_text().split(MARK)[0] + MARK + write()
        for page, write in (("cli", cli), ("api", api))
    }


if __name__ == "__main__":
    for file, text in pages().items():
        file.write_text(text)
