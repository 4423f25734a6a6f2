"""The README and docs/ are true: their code runs, their links work, and nothing is missing."""

import inspect
import operator
import re

import pytest
import typer.main

import evenfeed as ef
from evenfeed.cli.main import app
from tests import exports
from tests.builders import run_python
from tests.docs.pages import BLOCK, PAGES, blocks

ROWS = re.findall(r"^\| `ef\.([\w.]+)(?:\((.*?)\))?` \|", PAGES["api"].read_text(), re.MULTILINE)


@pytest.mark.framework
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_code_blocks_run(page, tmp_path):
    """In a process of its own, since frameworks read their settings when first imported."""
    done = run_python(f"from tests.docs.pages import run; run({page!r}, {str(tmp_path)!r})")
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_to_files_and_headings(page):
    text = BLOCK.sub("", PAGES[page].read_text())
    assert "../shared" not in text
    for file, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", text):
        target = PAGES[page].parent / file if file else PAGES[page]
        assert target.exists(), file
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]


def test_the_readme_leads_to_every_page():
    linked = set(re.findall(r"\(docs/(\w+)\.md", PAGES["README"].read_text()))
    assert linked == set(PAGES) - {"README"}


def test_the_api_page_has_every_public_name():
    modules = {
        name: getattr(ef, name) for name in ("recipes", "ops", "points", "summary", "adapters")
    }
    public = {name for name in ef.__all__ if name not in modules}
    public |= {f"{name}.{each}" for name, module in modules.items() for each in module.__all__}
    assert public <= {".".join(name.split(".")[:2]) for name, _ in ROWS}


def assert_real_arguments(*, of_adapters):
    def described(function):
        parameters = inspect.signature(function).parameters.values()
        return [(each.name, each.kind, each.default) for each in parameters]

    rows = [row for row in ROWS if row[1] and row[0].startswith("adapters") == of_adapters]
    assert rows
    for name, written in rows:
        shown = described(eval(f"lambda {written.removesuffix(', ...')}: None"))
        real = described(operator.attrgetter(name)(ef))
        assert shown == (real[: len(shown)] if written.endswith("...") else real), name


def test_the_api_page_has_the_real_arguments():
    assert_real_arguments(of_adapters=False)


@pytest.mark.framework
def test_the_api_page_has_the_adapters_real_arguments():
    done = run_python(f"import {__name__} as own; own.assert_real_arguments(of_adapters=True)")
    assert done.returncode == 0, done.stderr


def test_the_command_line_page_has_every_option():
    text = PAGES["cli"].read_text()
    for name, each in typer.main.get_command(app).commands.items():
        assert f"evenfeed {name}" in text
        for option in (parameter.opts for parameter in each.params if parameter.name != "path"):
            assert any(re.search(rf"[` ]{spelling}\b", text) for spelling in option), option


@pytest.mark.parametrize(
    "line",
    [
        "inspect .",
        "preview . -o a.png --size 128",
        "bench . --size 128 --seconds 0.01",
        "split . -o a",
        "export . -o a --to yolo",
        "resample . -o a",
    ],
)
def test_the_command_line_page_has_every_json_key(result, tmp_path, line):
    exports.long_tail(tmp_path)
    name, *arguments = line.split()
    row = re.findall(rf"^\| `{name}` \| (.*)", PAGES["cli"].read_text(), re.MULTILINE)[-1]
    assert re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", row)) == list(result(name, *arguments))
