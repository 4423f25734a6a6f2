"""The report in a real browser."""

import csv
import json
import os
import shutil

import pytest

from tests import exports
from tests.builders import annotation, coco_file, encoded, noise, write_coco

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
        page.on(
            "request",
            lambda request: request.url.startswith((url, "blob:")) or events.append(request.url),
        )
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
    assert column(page, "Class") == ["common", "usual", "rare"]
    assert column(page, "Objects") == ["72", "5", "1"]
    assert column(page, "No anchor") == ["0%", "0%", "100%"]
    assert column(page, "Most often with") == ["usual", "common", ""]
    page.get_by_role("button", name="Objects").click()
    assert column(page, "Objects") == ["1", "5", "72"]
    assert page.locator("#unused li").all_inner_texts() == ["unused"]
    page.get_by_role("button", name="Class", exact=True).click()
    assert column(page, "Class") == ["common", "rare", "usual"]
    page.fill("#filter", "US")
    assert column(page, "Class") == ["usual"]
    assert page.locator("#gallery figcaption").all_text_contents() == ["usual"]
    page.wait_for_function(
        "() => [...document.querySelectorAll('main img')].every((i) => i.naturalWidth)"
    )
    assert page.locator("#gallery img").count() == 5
    assert page.locator("#pairs td").all_text_contents() == ["common with usual", "4"]
    assert page.locator(".matrix td[style]").all_text_contents() == ["11", "", "80", "", "", ""]
    assert (
        "annotations.json" in page.locator("#problems details", has_text="empty_box").inner_text()
    )


def test_switching_the_strategy_changes_the_chart_and_the_table(report, tmp_path):
    page, found = report(exports.long_tail(tmp_path))
    assert page.inner_text("[aria-pressed=true]") == found["recommendation"]["strategy"]
    assert page.inner_text("#program") == found["recommendation"]["code"]
    drawings = set()
    for strategy in found["strategies"]:
        page.locator("#balance").get_by_role("button", name=strategy["name"]).click()
        shown = [float(text[:-1]) / 100 for text in column(page, "In the epoch")]
        assert shown == pytest.approx(strategy["share"][:3], rel=0.01)
        assert page.inner_text("#strategy-note code") == strategy["code"]
        assert f"strategy = {strategy['code']}\n" in page.inner_text("#program")
        assert page.inner_text("#advice [aria-pressed=true]") == strategy["name"]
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
    assert sorted(column(page, "Class")) == sorted(typed[:-1])
    assert page.locator("#unused li").all_inner_texts() == typed[-1:]
    assert f"class {typed[0]}" in page.inner_text("#problems")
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


@pytest.mark.parametrize("has_clipboard", [True, False])
def test_the_chosen_code_can_be_copied(report, tmp_path, has_clipboard):
    page, _ = report(exports.long_tail(tmp_path), permissions=["clipboard-read", "clipboard-write"])
    if not has_clipboard:
        page.evaluate("navigator.clipboard.writeText = null; 0")
    page.locator("#advice").get_by_role("button", name="square-root").click()
    for name, part in ("program", "strength=0.5"), ("remap", '{"unused": None}'):
        page.click(f"[data-copies={name}]")
        page.wait_for_selector(f"[data-copies={name}]:text('Copied')")
        copied = page.evaluate("navigator.clipboard.readText()")
        assert copied == page.inner_text(f"#{name}")
        assert part in copied
    assert "in batches of 16." in page.inner_text("#balance")
    assert "recipe, 16," in page.inner_text("#program")


def test_a_problem_leads_to_its_image_and_all_can_be_downloaded(report, tmp_path):
    path = exports.long_tail(tmp_path, ("=1+1", "b", "c")) / "annotations.json"
    file = json.loads(path.read_text())
    file["annotations"] += [annotation(1000 + n, 107, 2, [9, 9, 0, 5]) for n in range(120)]
    path.write_text(json.dumps(file))
    page, found = report(tmp_path)
    entries = page.locator("#problems li")
    assert entries.first.inner_text().strip().startswith("0.jpg · class =1+1")
    assert "And 21 more" in entries.last.inner_text()
    entries.nth(1).locator(".thumbnail").click()
    assert page.inner_text("#viewer p").split("\n") == ["7.jpg", "empty_box · class b"]
    page.keyboard.press("Escape")
    with page.expect_download() as download:
        page.click("#download")
    assert download.value.suggested_filename == "problems.csv"
    with open(download.value.path(), encoding="utf-8-sig", newline="") as text:
        first, *rows = csv.DictReader(text)
    assert first == found["problems"][0] | {"class": "'=1+1"}
    assert rows == found["problems"][1:]
    assert len(rows) == 120


def test_duplicates_are_shown_side_by_side(report, tmp_path):
    exports.yolo_project(tmp_path)
    copy = encoded(noise(40, 60, 999))
    exports.write(tmp_path, {"train/images/3.jpg": copy, "valid/images/1.jpg": copy})
    page, _ = report(tmp_path, "--split", "train", "--check-images")
    names = page.locator("#duplicates img").evaluate_all("all => all.map((each) => each.title)")
    assert names == ["train/images/3.jpg (train)", "valid/images/1.jpg (val)"]


def test_the_filter_ignores_case_accents_and_separators(report, tmp_path):
    names = "traffic_light", "Light-House", "café au lait", "night_light"
    page, _ = report(exports.long_tail(tmp_path, names))
    for typed, used, unused in [
        ("traffic light", ["traffic_light"], []),
        ("lighthouse", ["Light-House"], []),
        ("CAFE_au", ["café au lait"], []),
        ("light night", [], ["night_light"]),
        ("zebra", [], []),
    ]:
        page.fill("#filter", typed)
        assert column(page, "Class") == used
        assert page.locator("#unused li:visible").all_inner_texts() == unused


def test_names_stay_in_view_while_a_table_scrolls_sideways(report, tmp_path):
    folder = exports.long_tail(tmp_path, ("wide" * 30, *"abcdefghijklmnop"))
    page, _ = report(folder, viewport={"width": 360, "height": 700})
    for table in "#class-table", ".matrix":
        name = page.locator(f"{table} tbody tr > :first-child").first
        before = name.bounding_box()
        scroll = "table => (table.parentNode.scrollLeft = 9999, table.parentNode.scrollLeft)"
        assert page.locator(table).evaluate(scroll) > 100
        assert name.bounding_box()["x"] == pytest.approx(before["x"], abs=1)
        assert before["width"] < 180


def test_a_phone_shows_the_cost_of_each_strategy_and_of_the_chosen_one(report, tmp_path):
    page, found = report(exports.long_tail(tmp_path), viewport={"width": 360, "height": 700})
    for cell in page.locator("#strategies td").all():
        assert cell.bounding_box()["x"] + cell.bounding_box()["width"] <= 360
    for strategy in found["strategies"]:
        page.locator("#advice").get_by_role("button", name=strategy["name"]).click()
        assert page.inner_text("#cost") == strategy["cost"]
    assert len({strategy["cost"] for strategy in found["strategies"]}) > 2
    assert "common to rare" in page.locator(".figures dt").all_inner_texts()


def test_sorting_shows_the_top_of_the_table(report, tmp_path):
    page, _ = report(exports.long_tail(tmp_path, [f"class {n}" for n in range(40)]))
    box = page.locator(".scroll.tall")
    assert box.evaluate("box => (box.scrollTop = 300, box.scrollTop)") == 300
    page.get_by_role("button", name="Objects").click()
    assert box.evaluate("box => box.scrollTop") == 0


def test_back_closes_a_picture_and_stays_in_the_report(report, tmp_path):
    page, _ = report(exports.long_tail(tmp_path))
    page.locator("#gallery button").first.click()
    page.go_back()
    page.wait_for_selector("#viewer", state="hidden")
    assert page.url.endswith("report.html")


def test_images_of_one_name_are_told_apart_by_their_folders(report, tmp_path):
    document = coco_file()
    document["annotations"] = [
        annotation(1, 10, 7, [1, 1, 9, 9]),
        annotation(2, 20, 7, [1, 1, 0, 5]),
    ]
    for image in document["images"]:
        image["file_name"] = f"batch_{image['id']}/0.png"
        pixels = noise(image["height"], image["width"])
        exports.write(tmp_path, {image["file_name"]: encoded(pixels, "PNG")})
    (tmp_path / "annotations.json").write_text(json.dumps(document))
    page, _ = report(tmp_path / "annotations.json")
    assert page.locator("#problems b").first.inner_text() == "batch_20/0.png"
    assert page.locator("#gallery img").first.get_attribute("title") == "batch_10/0.png"
    assert "problem" in page.locator(".figures dt").all_inner_texts()


def test_back_brings_back_the_choices_and_applies_them(report, tmp_path):
    page, found = report(exports.long_tail(tmp_path))
    other = "balanced" if found["recommendation"]["strategy"] == "shuffle" else "shuffle"

    def view():
        controls = page.input_value("#filter"), page.is_checked("#log")
        drawn = page.get_attribute("#tail-chart .strong", "d"), page.get_attribute("html", "style")
        return *controls, *drawn, column(page, "Class"), page.inner_text("#program")

    first = view()
    page.locator("#balance").get_by_role("button", name=other).click()
    page.fill("#filter", "a")
    page.get_by_role("button", name="Objects").click()
    for control in "#log", "#theme", "a[href='#code']":
        page.click(control)
    page.wait_for_function("() => history.state")
    chosen = view()
    assert all(old != new for old, new in zip(first, chosen, strict=True))
    page.goto("about:blank")
    page.go_back()
    assert view() == chosen


def test_an_example_opens_larger_with_its_name(report, tmp_path):
    page, _ = report(exports.long_tail(tmp_path))
    first, second = (page.locator("#gallery img").nth(n) for n in (0, 1))
    page.locator("#gallery button").first.press("Enter")
    large = page.locator("#viewer img")
    assert large.bounding_box()["width"] > 4 * first.bounding_box()["width"]
    assert page.inner_text("#viewer-name") == first.get_attribute("title") != ""
    assert page.inner_text(":focus") == "Close"
    page.keyboard.press("ArrowRight")
    assert large.get_attribute("src") == second.get_attribute("src")
    assert page.inner_text("#viewer-name").endswith(".jpg")
    page.get_by_role("button", name="Close").click()
    assert not large.is_visible()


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
    assert column(page, "Class") or page.locator("#unused li").count()


def test_natural_shares_are_of_the_lengths_where_there_are_some(report, tmp_path):
    files = {"utt2spk": "u a\nv a\nw a\nx b\n", "utt2dur": "u 1\nv 1\nw 1\nx 9\n"}
    page, _ = report(exports.write(tmp_path / "kaldi", files))
    page.locator("#balance").get_by_role("button", name="shuffle").click()
    assert (column(page, "Natural"), column(page, "Gain")) == (["25%", "75%"], ["1.00\u00d7"] * 2)
    assert page.inner_text(".figures .wrap") == "b to a"
