"""A run's page and a campaign's, in headless Chromium."""

import json
import re

import browsers
import pytest
from browsers import chart_of, fits_a_phone, read_at
from campaigns import RARE, run_tests
from harness import flatbridge
from playwright.sync_api import expect
from wire import WHEEL

browser, page = browsers.browser, browsers.page


def test_a_runs_page_draws_only_what_happened_and_marks_every_event(page, tmp_path):
    bias = "fault add wheel.voltage bias value=1 for=2s optional\n"
    flurry = "fault add wheel dead for=1ms\nwait 2 ms\n" * 30
    steps = "fault add wheel dead at=15s for=3s\n"
    steps += f"wait 1\n{bias}wait 21\n{bias}wait 3\n{flurry}wait 0.94\nexpect wheel.speed > 1 within 4 s"
    assert run_tests(tmp_path, f"bench bench.toml\n{steps}", bench=WHEEL).returncode == 1
    page.goto((tmp_path / "flatbridge-results/0001/a/run.html").as_uri())
    expect(page.locator("body")).to_contain_text(
        re.compile(r"Run on 20\d\d-\d\d-\d\d .*A check failed at 30.000 s", re.S)
    )
    rows = page.locator(".events tr")
    expect(rows.nth(rows.count() - 2)).to_have_text(re.compile(r"26.000\sscommandexpect"))
    expect(rows.last).to_have_text(re.compile(r"30.000\ssfailed"))

    page.get_by_role("link", name="wheel").click()
    readings = [read_at(page, "wheel.voltage", time / 30) for time in (2, 12, 23)]
    assert [time for time, _ in readings] == pytest.approx([2, 12, 23], abs=0.15)
    assert [text for _, text in readings] == ["5 V, reported 6 V", "5 V", "5 V, reported 6 V"]
    assert [read_at(page, "wheel.powered", time / 30)[1] for time in (14, 16)] == ["true", "false"]
    assert re.fullmatch(r"176722561\d\.?\d* s", read_at(page, "plant.utc", 0.5)[1])
    chart = chart_of(page, "wheel.voltage")
    labels = json.loads(chart.locator(".uplot").get_attribute("data-marks"))
    assert sum(1 + int(re.search(r"(?: \+(\d+))?$", label)[1] or 0) for label in labels) == 6 + 60 + 1

    box = chart.locator(".u-over").bounding_box()
    page.mouse.move(box["x"] + box["width"] / 3, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + 20, steps=4)
    page.mouse.up()
    assert read_at(page, "wheel.voltage", 0.2)[0] == pytest.approx(11, abs=0.15)
    page.get_by_role("button", name="Later").click()
    assert read_at(page, "wheel.voltage", 0.2)[0] == pytest.approx(13.5, abs=0.15)
    assert (fits_a_phone(page), page.problems) == (True, [])


def test_a_campaigns_page_gives_margins_and_leads_to_the_failed_run(page, tmp_path):
    run_tests(tmp_path, RARE, "--seeds", "5..8", "--label", "<i>abc123")
    (tmp_path / "a board").mkdir()
    assert flatbridge("report", "--out", "a board/review.html", cwd=tmp_path).returncode == 0
    page.goto((tmp_path / "a board/review.html").as_uri())
    expect(page.get_by_role("row", name="ADCS-1")).to_contain_text("commanded <b>often</b>.failed")
    expect(page.locator("#check-0-10")).to_contain_text(re.compile(r"3 held, 1 not judged.*median"))
    expect(page.locator("body")).to_contain_text("<i>abc123")
    assert fits_a_phone(page)
    page.get_by_role("link", name="a-seed-7").first.click()
    expect(page.locator("body")).to_contain_text("A check failed at 1.962 s")
    assert page.problems == []
