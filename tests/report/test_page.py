"""The report in a real browser."""

import json
import os
import shutil

import pytest

from tests import exports
from tests.builders import coco_file, write_coco

pytestmark = pytest.mark.browser

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-quic",
    "--disable-sync",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


@pytest.fixture(scope="module")
def browser():
    from playwright.sync_api import sync_playwright

    if not (program := shutil.which(os.getenv("CHROMIUM", "chromium"))):
        pytest.skip("needs chromium on the PATH, or $CHROMIUM")
    with sync_playwright() as driver:
        yield driver.chromium.launch(executable_path=program, args=OFFLINE)


@pytest.fixture
def report(browser, result, tmp_path):
    """Opens a dataset's report. Any console message, error, dialog or request fails the test."""
    events, pages = [], []

    def show(path, *arguments, **options):
        found = result("inspect", path, *arguments, "--html", "report.html")
        page, url = browser.new_page(**options), (tmp_path / "report.html").as_uri()
        for event in "console", "pageerror", "dialog":
            page.on(event, lambda what: events.append(str(what)))
        page.on("request", lambda request: request.url == url or events.append(request.url))
        page.goto(url)
        pages.append(page)
        return page, found

    yield show
    for page in pages:
        page.close()
    assert events == []


def column(page, title):
    titles = page.locator("#class-table th").all_text_contents()
    return page.locator(f"#class-table td:nth-child({titles.index(title) + 1})").all_text_contents()


def test_the_table_sorts_and_filters_with_the_examples(report, tmp_path):
    page, _ = report(exports.long_tail(tmp_path))
    assert column(page, "Class") == ["common", "usual", "rare", "unused"]
    assert column(page, "Objects") == ["72", "5", "1", "0"]
    assert column(page, "No anchor") == ["0%", "0%", "100%", ""]
    assert column(page, "Most often with") == ["usual", "common", "", ""]
    page.get_by_role("button", name="Objects").click()
    assert column(page, "Objects") == ["0", "1", "5", "72"]
    page.get_by_role("button", name="Class").click()
    assert column(page, "Class") == ["common", "rare", "unused", "usual"]
    page.fill("#filter", "US")
    assert column(page, "Class") == ["unused", "usual"]
    assert page.locator("#gallery figcaption").all_text_contents() == ["usual"]
    page.wait_for_function("() => [...document.images].every((image) => image.naturalWidth > 0)")
    assert page.locator("#gallery img").count() == 5
    assert page.locator("#pairs td").all_text_contents() == ["common with usual", "4"]
    assert page.locator(".matrix td[style]").all_text_contents() == ["11", "", "80", "", "", ""]
    assert (
        "annotations.json" in page.locator("#problems details", has_text="empty_box").inner_text()
    )


def test_switching_the_strategy_changes_the_chart_and_the_table(report, tmp_path):
    page, found = report(exports.long_tail(tmp_path))
    assert page.inner_text("[aria-pressed=true]") == found["recommendation"]["strategy"]
    drawings = set()
    for strategy in found["strategies"]:
        page.get_by_role("button", name=strategy["name"]).click()
        shown = [float(text[:-1]) / 100 for text in column(page, "In the epoch")]
        assert shown == pytest.approx(strategy["share"], rel=0.01)
        assert page.inner_text("#strategy-note code") == strategy["code"]
        drawings.add(page.get_attribute("#share-chart .strong", "d"))
    assert len(drawings) == len(found["strategies"])
    before = page.get_attribute("#tail-chart .strong", "d")
    page.click("#log")
    assert page.get_attribute("#tail-chart .strong", "d") != before
    page.hover("#tail-chart svg")
    assert page.inner_text("#tail-chart figcaption") == "usual: 5 objects in 5 images"


def test_names_stay_text(report, tmp_path):
    names = (*exports.ODD_NAMES, '"><img src=x onerror=alert(1)>', "<!--<script>", "__proto__")
    page, _ = report(exports.long_tail(tmp_path / "<script>[red]", names))
    typed = [name.replace("\x1b", "\\x1b") for name in names]
    assert sorted(column(page, "Class")) == sorted(typed)
    assert sorted(page.locator(".matrix .name").all_inner_texts()) == sorted(typed[:-1])
    assert sorted(page.locator("#gallery figcaption").all_inner_texts()) == sorted(typed[:-1])
    assert "<script>[red]/annotations.json" in page.inner_text("#problems")
    assert page.inner_text("h1").endswith("<script>[red]")
    assert page.locator("script").count() == 2


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_it_follows_the_theme_and_fits_a_phone(report, tmp_path, scheme):
    folder = exports.long_tail(tmp_path, ("wide" * 30, *"abcdefghijklmnopqrstuvwxyz"))
    page, _ = report(folder, color_scheme=scheme, viewport={"width": 360, "height": 700})

    def is_light():
        colour = page.evaluate("getComputedStyle(document.body).backgroundColor")
        return min(json.loads(f"[{colour[4:-1]}]")) > 128

    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert is_light() == (scheme == "light")
    page.click("#theme")
    assert is_light() != (scheme == "light")


def test_many_classes(report, tmp_path):
    page, _ = report(exports.many_classes(tmp_path))
    assert len(column(page, "Class")) == page.locator("#gallery figure").count() == 1203


@pytest.mark.parametrize(
    ("kind", "expected"),
    [
        ("labels", "No item has more than one class"),
        ("folders", "No image has more than one class"),
        ("no images", "could not be read"),
        ("no objects", "nothing to balance"),
    ],
)
def test_data_that_lacks_something_still_has_a_page(report, tmp_path, kind, expected):
    folder = tmp_path / "data"
    if kind == "labels":
        exports.write(folder, {"utt2spk": "a x\nb x\nc y\n"})
    elif kind == "folders":
        exports.write(folder, {"cat/a.jpg": None})
    elif kind == "no images":
        shutil.rmtree(exports.long_tail(folder) / "images")
    else:
        write_coco(folder, coco_file() | {"annotations": []})
    page, _ = report(folder)
    assert expected in page.inner_text("main")
    assert column(page, "Class")
