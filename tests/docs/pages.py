"""The pages of the manual, and running their code blocks."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

from tests.docs.assumed import assumed_by

ROOT = Path(__file__).parents[2]
PAGES = {path.stem: path for path in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]}
BLOCK = re.compile(r"^```(\w*)\n(.*?)^```$", re.MULTILINE | re.DOTALL)


def blocks(page):
    """Each block's language, and its code at the lines where the page has it."""
    text = PAGES[page].read_text()
    return [(m[1], "\n" * text.count("\n", 0, m.start(2)) + m[2]) for m in BLOCK.finditer(text)]


def run(page, folder):
    """A page's blocks share their names and their folder."""
    sys.path.insert(0, str(ROOT))
    os.chdir(folder)
    with ExitStack() as stack:
        names = assumed_by(page, stack)
        for language, code in blocks(page):
            assert language in ("python", "sh", "text")
            if language == "python":
                exec(compile(code, PAGES[page], "exec"), names)
            for line in code.splitlines() if language == "sh" else ():
                run_line(shlex.split(line, comments=True))


def run_line(words):
    """Make's targets and the benchmarks take minutes, so they only have to exist."""
    if words[:1] == ["evenfeed"]:
        subprocess.run([sys.executable, "-m", *words], check=True)
    elif words[:1] == ["make"]:
        assert f"\n{words[1]}:" in (ROOT / "Makefile").read_text()
    elif words:
        assert words[1] == "-m", f"Nothing checks the line {words}"
        assert (ROOT / f"{words[2].replace('.', '/')}.py").is_file()
