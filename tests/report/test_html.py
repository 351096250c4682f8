"""`report.html`, in a real browser."""

import math
import os
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from support import make_case, make_duel, make_evidence, make_run
from torchgate.judge import judge_case
from torchgate.records import (
    Curves,
    Divergence,
    Failure,
    LayerError,
    OutputError,
    Results,
    ResultsChange,
    Revision,
    ScriptResults,
    Status,
)
from torchgate.report.html import render_html

BROWSER = Path(sys.executable).with_name("chromium")
pytestmark = pytest.mark.skipif(not BROWSER.exists(), reason="no Chromium: `make test` finds one")
HOSTILE = "</script><img src=http://127.0.0.1:9/x onerror=alert(1)><!-- $data \u2028"


def result(name, use="inductor", **measured):
    return judge_case(make_evidence(case=make_case(name, use), **measured))


def sample_run():
    wrong = Failure(Status.FAIL_ACCURACY, HOSTILE)
    ranker = result(
        "ranker", duel=make_duel([1.2] * 4), errors=(OutputError("output", 1e-6, 1e-4),)
    )
    past = Revision("abc1234", "2030-01-01", 1.4, 9.0, None, {})
    return make_run(
        result("encoder", latency=0.1, duel=make_duel()),
        result("encoder", "onnxruntime", latency=0.002),
        replace(ranker, history=(past,)),
        result(HOSTILE, failure=wrong, log_tail=HOSTILE, errors=(OutputError(HOSTILE, 1, 1e-4),)),
        notes=(HOSTILE,),
    )


@pytest.fixture(scope="module")
def browser():
    flags = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=os.path.realpath(BROWSER), args=flags)


@pytest.fixture
def visit(browser, tmp_path):
    """Any page that a test opens must stay quiet, and ask for nothing but itself."""
    page, noises, file = browser.new_page(), [], tmp_path / "report.html"
    for event in ("console", "pageerror", "dialog"):
        page.on(event, lambda noise: noises.append(str(noise)))
    page.on("request", lambda request: request.url == file.as_uri() or noises.append(request.url))

    def visit(run):
        file.write_text(render_html(run))
        page.goto(file.as_uri())
        return page

    yield visit
    page.close()
    assert noises == []


def names(page):
    return [
        text.partition("/")[0] for text in page.locator("#cases td:first-child").all_inner_texts()
    ]


def test_hostile_names_stay_text(visit):
    page = visit(sample_run())
    assert page.locator("img").count() == 0
    for part in ("#notes", "#cases", "#grid", "#detail h2", "#detail .finding", "#detail pre"):
        assert "</script><img src=" in page.locator(part).first.inner_text()


def test_the_table_sorts_both_ways_by_keyboard_with_empty_cells_last(visit):
    page = visit(sample_run())
    page.get_by_role("button", name="Latency").focus()
    page.keyboard.press("Enter")
    assert names(page) == ["encoder", "ranker", "encoder", "<"]
    first = page.locator("#cases tbody tr").first
    expect(first).to_contain_text("2 ms")
    page.keyboard.press("Enter")
    expect(first).to_contain_text("100 ms")
    assert names(page)[-1] == "<"


def test_filters_apply_to_the_table_the_chart_and_the_grid(visit):
    page = visit(sample_run())
    page.keyboard.press("/")
    page.keyboard.type("ENC onnx")
    assert [
        page.locator(f"{part} tbody tr").count() for part in ("#cases", "#changes", "#grid")
    ] == [1] * 3
    page.fill("#filter", "")
    page.select_option("#verdict", "fail")
    assert names(page) == ["<", "ranker"]


def test_choosing_a_case_shows_its_times_errors_and_history(visit):
    page = visit(sample_run())
    page.locator("#cases td button").first.focus()
    page.keyboard.press("ArrowDown")
    page.keyboard.press("Enter")
    detail = page.locator("#detail")
    for text in (
        "1.200x the base's time",
        "base: median 10 ms",
        "1.0e-6 / 1.0e-4",
        "since 2030-01-01",
    ):
        expect(detail).to_contain_text(text)
    page.keyboard.press("Escape")
    expect(page.locator(":focus")).to_contain_text("ranker")


def test_a_cause_leads_to_its_error_along_the_depth_and_no_column_is_empty(visit):
    depth = (LayerError("embed", 0), LayerError("block", 3.5e-7), LayerError("", 20))
    change = ResultsChange(Results.CHANGED, depth=depth)
    changed = result("ranker", duel=make_duel(results=change), compilation=None)
    crashed = result("crasher", failure=Failure(Status.FAIL_TO_RUN, "it died"), compilation=None)
    page = visit(make_run(crashed, changed))
    page.locator("#causes button", has_text="ranker").click()
    chart = page.get_by_role("img", name="The error is first seen in block")
    heights = [float(dot.get_attribute("cy")) for dot in chart.locator("circle").all()]
    assert heights[0] > heights[1] > heights[2]
    expect(chart).to_contain_text("block: about 1 part in 2.9 million")
    expect(page.locator("#cases thead")).not_to_contain_text("Compile")


def test_a_training_script_shows_both_sides_by_step(visit):
    own = Curves("this tree", (2.0, math.nan, 1.0), (1e-5, 1e-5, 1e-5), (0.1, 0.2, 0.3))
    base = Curves(HOSTILE, (2.0, 1.5), (1.0, 0.5), (math.nan, math.nan))
    script = ScriptResults(divergences=(Divergence(Results.CHANGED, step=2),), curves=(own, base))
    plain = result("train")
    page = visit(make_run(replace(plain, measurement=replace(plain.measurement, script=script))))
    dots = {"Loss": 4, "Gradient norm": 5, "Learning rate": 3}
    for title, number in dots.items():
        chart = page.get_by_role("img", name=f"{title} by step")
        expect(chart.locator("circle")).to_have_count(number)
        expect(chart.locator(".parting")).to_have_count(1)
    expect(page.locator("#detail")).to_contain_text("Gradient norm, logarithmic")


def test_it_follows_the_systems_theme_until_it_is_switched(visit):
    page = visit(sample_run())

    def background():
        return page.locator("body").evaluate("body => getComputedStyle(body).backgroundColor")

    light = background()
    page.emulate_media(color_scheme="dark")
    assert background() != light
    page.click("#theme")
    assert background() == light


def test_a_large_run_is_drawn_in_pages_and_an_empty_one_opens(visit):
    page = visit(make_run(*(result(f"m{number}") for number in range(250))))
    assert len(names(page)) == 100
    page.click("#cases .more")
    assert len(names(page)) == 250
    expect(visit(make_run()).locator("h1")).to_contain_text("evidence is missing")
