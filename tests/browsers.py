"""Fixtures for headless Chromium, and reading a chart as a user does."""

import shutil

import pytest
from harness import TIMEOUT
from playwright.sync_api import expect, sync_playwright

expect.set_options(timeout=1000 * TIMEOUT)


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=["--no-proxy-server"])


@pytest.fixture
def page(browser):
    """The page must log no error, and must request nothing from another server."""
    page = browser.new_page(locale="en-GB")
    page.problems = []
    page.on("console", lambda message: message.type in ("error", "warning") and page.problems.append(message.text))
    page.on("pageerror", lambda error: page.problems.append(error))
    page.on("request", lambda it: it.url.startswith(("http://127.0.0.1:", "file:")) or page.problems.append(it.url))
    yield page
    page.close()


def chart_of(page, signal):
    chart = page.locator(".chart", has=page.locator(".key", has_text=signal)).first
    chart.scroll_into_view_if_needed()
    return chart


def read_at(page, signal, fraction):
    """Points at that fraction of the signal's chart, and returns the time and the text that it then shows."""
    chart = chart_of(page, signal)
    area = chart.locator(".u-over")
    area.hover(position={"x": fraction * area.bounding_box()["width"], "y": 20})
    page.evaluate("new Promise(requestAnimationFrame)")
    time = float(chart.locator("time").inner_text().split()[0])
    return time, chart.locator(".key", has_text=signal).locator("samp").inner_text()


def fits_a_phone(page):
    page.set_viewport_size({"width": 360, "height": 740})
    page.evaluate("new Promise(requestAnimationFrame)")
    return page.evaluate("document.documentElement.scrollWidth") == 360
