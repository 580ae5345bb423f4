"""The HTML pages, in headless Chromium."""

import io
import shutil
from pathlib import Path

import pytest
from matplotlib.image import imread
from playwright.sync_api import sync_playwright

import made_up_runs as made_up
from backbench.analysis import profile_json
from backbench.records.profiles import Op, OperatorProfile
from backbench.report import content, files

BROWSER = next(
    filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
)
NAME = "=a|<img src=x onerror=alert(1)></script>$b$"
pytestmark = [
    pytest.mark.runtime,
    pytest.mark.skipif(not BROWSER, reason="Chromium is not installed"),
]


@pytest.fixture
def visit():
    """Opens a page. A console message, an error or a request for anything else fails the test."""
    noise = []
    with sync_playwright() as driver:
        browser = driver.chromium.launch(executable_path=BROWSER)

        def invoke(path, **options):
            page, url = browser.new_page(offline=True, **options), path.absolute().as_uri()
            for event in "console", "pageerror", "dialog":
                page.on(event, noise.append)
            page.on("request", lambda r: r.url.startswith(("data:", url)) or noise.append(r))
            page.goto(url)
            return page

        yield invoke
        browser.close()
    assert not noise


def report(*runs):
    return files.write(content.Report(runs), Path("out"))


def test_a_report_has_everything_in_light_and_dark(visit, cli):
    def cases(ms):
        return [
            made_up.case(name, [ms * at] * 3, scenario=NAME)
            for at, name in ((2, "fp32"), (1, "int8"))
        ]

    runs = [made_up.run(*cases(10 if at < 5 else 20), run_id=f"r{at}") for at in range(10)]
    other = made_up.run(*cases(3), run_id="r99", machine_id="m2")
    op = Op(node=NAME, op_type="Conv", kernel="k", time_ms=1, share=1)
    profile_json.store(
        [OperatorProfile(**runs[-1].rows[0].model_dump(), ops=[op])], Path("results")
    )
    path = report(runs[-1], other)
    for scheme, brightness in ("light", 1), ("dark", 0.1):
        page = visit(path, color_scheme=scheme)
        chart = imread(io.BytesIO(page.locator("img").first.screenshot()))
        assert chart[0, 0, 0] == pytest.approx(brightness, abs=0.05)
        assert (abs(chart[..., :3] * 255 - (0xE6, 0x9F, 0x00)).max(axis=2) < 2).any()  # int8's
    text = page.locator("body").text_content()
    for part in (
        NAME,
        "Machines side by side",
        "Cold start",
        f"Profile of {NAME}",
        "2 change points",
    ):
        assert part in text
    assert page.evaluate("[...document.images].every(image => image.naturalWidth > 0)")
    assert cli("trend", "-o", "site").code == 0
    assert visit(Path("site/index.html")).locator("svg").count() == 4


def test_a_thousand_cases_sort_and_filter(visit):
    cases = [
        made_up.case(precision, [size * weight], size=size, target=f"a:{target}")
        for size in range(1, 101)
        for precision, weight in (("fp32", 30), ("int8", 0.9))
        for target in range(5)
    ]
    page = visit(report(made_up.run(*cases, made_up.case("fp16", status="skipped", reason="no"))))
    assert page.evaluate("document.body.scrollHeight") < 5000
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")

    def latencies():
        cells = page.locator("#cases tbody tr:not([hidden]) td:nth-child(7)").all_text_contents()
        return [cell.split()[0] for cell in cells]

    page.click("#cases th:has-text('Latency')")
    assert (latencies()[0], *latencies()[-2:]) == ("0.900", "3,000", "–")
    page.click("#cases th:has-text('Latency')")
    assert (latencies()[0], latencies()[-1]) == ("3,000", "–")
    page.fill("#cases input", "INT8 a:3 n=10")
    assert latencies() == ["90.0", "9.00"]
