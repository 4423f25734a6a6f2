"""The README and docs/ are true: their code runs, their links work, and nothing is missing."""

import re

import pytest

from tests import exports
from tests.builders import run_python
from tests.docs.pages import BLOCK, PAGES, blocks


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


def test_the_generated_pages_follow_the_code():
    done = run_python(
        "from tests.docs.reference import pages\n"
        "print(*(file.name for file, text in pages().items() if file.read_text() != text))"
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.strip() == "", "Run python -m tests.docs.reference."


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
