"""The pages of the manual, and running their code blocks."""

import io
import os
import re
import runpy
import shlex
import subprocess
import sys
from contextlib import ExitStack, redirect_stdout
from pathlib import Path
from unittest import mock

from tests.docs.assumed import assumed_by
from tests.docs.launcher import launch

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)
# This line, just above an output, says that the tests' brief training gives other figures.
VARIES = "<!-- The figures depend on the training. -->"


def blocks(page):
    """Each block's language, and its code at the lines where the page has it."""
    text = PAGES[page].read_text()
    return [(m[1], "\n" * text.count("\n", 0, m.start(2)) + m[2]) for m in BLOCK.finditer(text)]


def tutorial_lines(page):
    """The lines of the page's section "Tutorial", if it has one."""
    text = PAGES[page].read_text()
    section = re.search(r"^## Tutorial\n.*?(?=^## |\Z)", text, re.MULTILINE | re.DOTALL)
    return range(*(text.count("\n", 0, end) for end in section.span())) if section else range(0)


def run(page, folder):
    sys.path.insert(0, str(ROOT))
    os.chdir(folder)
    with ExitStack() as stack:
        follow(page, assumed_by(page, stack))


def follow(page, assumed=None, on_output=None):
    """Run a page's blocks in the working folder, and return the names that its tutorial leaves.

    A tutorial takes no name for granted, and its text blocks show what the block before printed.
    The other blocks share the `assumed` names, and are skipped without them.
    """
    lines, tutorial = PAGES[page].read_text().splitlines(), tutorial_lines(page)
    own, printed = {}, ""
    for language, code in blocks(page):
        assert language in ("python", "sh", "text")
        line = len(code) - len(code.lstrip("\n"))
        names = own if line in tutorial else assumed
        if language != "text" and names is not None:
            with redirect_stdout(io.StringIO()) as output:
                run_block(language, code, PAGES[page], names)
            printed = output.getvalue()
        elif line in tutorial:
            (on_output or assert_shown)(code, printed, lines[line - 2] == VARIES)
    return own


def assert_shown(shown, printed, varies):
    """Every shown line was printed, in that order. A line of three dots stands for others."""

    def rows(text):
        text = re.sub(r"\d+\.\d+", "0.0", text) if varies else text
        return [words for line in text.splitlines() if (words := line.split()) not in ([], ["..."])]

    remaining = iter(rows(printed))
    for row in rows(shown):
        assert row in remaining, f"The page shows {' '.join(row)!r}, and the output is:\n{printed}"


def run_block(language, code, source, names):
    """A Python block whose first line is a comment with a file's name is saved as that file."""
    if language == "sh":
        for line in code.splitlines():
            run_line(shlex.split(line, comments=True))
    elif file := re.match(r"\s*# (\w+\.py)\n", code):
        Path(file[1]).write_text(code)
    else:
        exec(compile(code, source, "exec"), names)


def run_line(words):
    """Make's targets and the benchmarks take minutes, so they only have to exist."""
    match words:
        case []:
            pass
        case ["evenfeed", "yolo", *_] if words[-1].endswith(".pt"):  # Nothing is downloaded.
            brief = ["epochs=1", "imgsz=32", "plots=False", "amp=False", "val=False", "device=cpu"]
            untrained = words[-1].replace(".pt", ".yaml")
            run_line([*words[:-1], untrained, *brief, f"project={Path.cwd()}"])
        case ["evenfeed", *_]:
            command, utf8 = [sys.executable, "-m", *words], {"PYTHONUTF8": "1", "COLUMNS": "80"}
            print(subprocess.check_output(command, encoding="utf-8", env=os.environ | utf8))
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["pip", "install", requirement]:
            project = (ROOT / "pyproject.toml").read_text()
            assert all(f"\n{extra} = [" in project for extra in re.findall(r"\w+", requirement))
        case ["python", script, *_] if script.startswith("examples/"):
            with mock.patch.object(sys, "argv", words[1:]):
                runpy.run_path(str(ROOT / script), run_name="__main__")
        case ["torchrun", "--nproc-per-node", count, *arguments]:
            print(launch(int(count), arguments))
        case [_, "-m", module, *_]:
            assert (ROOT / f"{module.replace('.', '/')}.py").is_file()
        case _:
            raise AssertionError(f"Nothing checks the line {words}")
