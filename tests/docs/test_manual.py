"""The README and docs/ are true: their code runs, their links work, and nothing is missing."""

import inspect
import operator
import re
import shlex
from contextlib import ExitStack
from pathlib import Path

import pytest
import typer.main

import evenfeed as ef
from evenfeed.cli.main import app
from tests import exports

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
ROWS = re.findall(r"^\| `ef\.([\w.]+)(?:\((.*?)\))?` \|", PAGES["api"].read_text(), re.MULTILINE)


def blocks(page):
    """Each block's language, and its code at the lines where the page has it."""
    text = PAGES[page].read_text()
    return [(m[1], "\n" * text.count("\n", 0, m.start(2)) + m[2]) for m in BLOCK.finditer(text)]


@pytest.mark.framework
@pytest.mark.filterwarnings("default::evenfeed.EvenfeedWarning")
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)])
def test_the_code_blocks_run(page, command, tmp_path, monkeypatch):
    """A page's blocks share their names and their folder."""
    from tests.docs.assumed import assumed_by

    monkeypatch.chdir(tmp_path)
    with ExitStack() as stack:
        names = assumed_by(page, stack)
        for language, code in blocks(page):
            assert language in ("python", "sh", "text")
            if language == "python":
                exec(compile(code, PAGES[page], "exec"), names)
            for line in code.splitlines() if language == "sh" else ():
                run_line(shlex.split(line, comments=True), command)


def run_line(words, command):
    """Other programs take minutes, and have checks of their own. What they are given must exist."""
    if words[:1] == ["evenfeed"]:
        status, _, error = command(*words[1:])
        assert status == 0, error
    elif words[:1] == ["make"]:
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif words:
        scripts = [word for word in words if word.endswith(".py")]
        assert scripts, f"Nothing checks the line {words}"
        assert all((ROOT / script).is_file() for script in scripts)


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
    modules = {name: getattr(ef, name) for name in ("recipes", "points", "summary", "adapters")}
    public = {name for name in ef.__all__ if name not in modules}
    public |= {f"{name}.{each}" for name, module in modules.items() for each in module.__all__}
    assert public <= {".".join(name.split(".")[:2]) for name, _ in ROWS}


@pytest.mark.parametrize(
    ("name", "written"),
    [
        pytest.param(*row, id=row[0], marks=[pytest.mark.framework] * ("adapters" in row[0]))
        for row in ROWS
        if row[1]
    ],
)
def test_the_api_page_has_the_real_arguments(name, written):
    def described(function):
        return [
            (p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()
        ]

    shown = described(eval(f"lambda {written.removesuffix(', ...')}: None"))
    real = described(operator.attrgetter(name)(ef))
    assert shown == (real[: len(shown)] if written.endswith("...") else real)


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
        "resample . -o a",
    ],
)
def test_the_command_line_page_has_every_json_key(result, tmp_path, line):
    exports.long_tail(tmp_path)
    name, *arguments = line.split()
    row = re.findall(rf"^\| `{name}` \| (.*)", PAGES["cli"].read_text(), re.MULTILINE)[-1]
    assert re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", row)) == list(result(name, *arguments))
