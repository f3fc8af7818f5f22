"""Fixtures for tests in headless browsers. A test module takes both: ``from browser import browser, visit``.

Each test runs in Chromium, and again in Firefox, where it is marked as slow. They are ``TELLWHY_CHROMIUM`` and
``TELLWHY_FIREFOX``, or else the first on PATH. A missing one's tests are skipped; Chromium's fail if ``CI=true``.

    def test_report(visit, tmp_path):
        page = visit(tmp_path / "report.html")       # a Path or an address; gives a Playwright page
        assert page.locator("h1").count() == 1

When the test ends it fails if a page logged an error, opened a dialog, or asked for anything outside: beyond its own
server, or beyond its own file. Such requests are stopped before they leave. A test that provokes an error on purpose
checks ``visit.errors`` and clears it. Ruff needs ``noqa: F401`` on the import, and F811 off for the module.
"""

import os
import shutil
from pathlib import Path
from urllib.parse import urldefrag, urlsplit

import pytest

LAPTOP, TABLET, PHONE = (1366, 768), (820, 1180), (375, 740)
_PROGRAMS = {"chromium": ("chromium", "chromium-browser", "google-chrome"), "firefox": ("firefox", "firefox-esr")}
_FLAGS = "--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"
_SCREENSHOTS_STYLE = "sha256-YjaKGiklmzC6wjXA513HAMmzus8VE61XCOT+SmwNZWA="
"""The hash of ``body {}``, which Playwright adds for a screenshot, and which the reader study's policy refuses."""


def _unavailable(reason):
    (pytest.fail if os.environ.get("CI", "").lower() in ("true", "1") else pytest.skip)(reason)


@pytest.fixture(scope="module", params=["chromium", pytest.param("firefox", marks=pytest.mark.slow)])
def browser(request, tmp_path_factory):
    """One for each module: Playwright cannot be started twice at once, and each importing module has its own copy."""
    name, setting = request.param, f"TELLWHY_{request.param.upper()}"
    programs = [os.environ[setting]] if os.environ.get(setting) else _PROGRAMS[name]
    if (program := next(filter(None, map(shutil.which, programs)), None)) is None:
        (_unavailable if name == "chromium" else pytest.skip)(f"{name} was not found. Install it, or set {setting}.")
    try:
        from playwright.sync_api import Error, sync_playwright
    except ImportError:
        _unavailable('Playwright is not installed. Run: pip install ".[dev]"')
    with sync_playwright() as playwright:
        # That channel drives an ordinary Firefox over WebDriver BiDi, in place of Playwright's own build.
        options = {"args": list(_FLAGS)} if name == "chromium" else {"channel": "moz-firefox"}
        downloads = tmp_path_factory.getbasetemp() / "downloads"
        with getattr(playwright, name).launch(executable_path=program, downloads_path=downloads, **options) as launched:
            try:
                launched.new_context().close()
            except Error as error:
                if "unknown command" not in error.message:
                    raise
                pytest.skip(f"This Playwright is too new for {name} {launched.version}. Use that of constraints.txt.")
            yield launched


class Visitor:
    """Opens pages as tabs of one fresh profile, and watches them."""

    def __init__(self, context, downloads):
        self.context = context
        self.downloads = downloads
        self.errors = []
        self.outside = []

    def __call__(self, target, size=LAPTOP):
        address = target.resolve().as_uri() if isinstance(target, Path) else target
        home = urlsplit(address)
        own = ("data:", "blob:") if home.scheme == "file" else ("data:", "blob:", f"{home.scheme}://{home.netloc}/")

        def is_outside(url):
            return not url.startswith(own) and urldefrag(url).url != urldefrag(address).url

        page = self.context.new_page()
        page.set_viewport_size({"width": size[0], "height": size[1]})
        page.on("console", lambda message: self._error(message.text) if message.type == "error" else None)
        page.on("pageerror", lambda error: self._error(str(error)))
        page.on("dialog", self._dialog)
        page.on("request", lambda request: self.outside.append(request.url) if is_outside(request.url) else None)
        page.route(is_outside, lambda route: route.abort())
        page.goto(address)
        return page

    def download(self, button):
        """The file that a click saves. Firefox's driver announces none, so its folder is watched."""
        if not in_firefox(button.page):
            with button.page.expect_download() as download:
                button.click()
            return download.value.path()
        before = set(self.downloads.glob("*"))
        button.click()
        for _ in range(300):
            button.page.wait_for_timeout(100)
            new = set(self.downloads.glob("*")) - before
            if len(new) == 1 and (file := new.pop()).suffix != ".part" and file.stat().st_size:
                return file
        pytest.fail("Nothing was downloaded.")

    def _error(self, text):
        if _SCREENSHOTS_STYLE not in text:
            self.errors.append(text)

    def _dialog(self, dialog):
        if dialog.type != "beforeunload":
            self.errors.append(f"{dialog.type} dialog: {dialog.message}")
        dialog.accept()


@pytest.fixture
def visit(browser, tmp_path_factory):
    context = browser.new_context()
    context.set_default_timeout(30_000)
    visitor = Visitor(context, tmp_path_factory.getbasetemp() / "downloads")
    yield visitor
    context.close()
    assert not visitor.outside, f"requests to the outside: {visitor.outside}"
    assert not visitor.errors, f"errors in the browser: {visitor.errors}"


_FAULTS = """() => {
  const faults = [], shown = (node) => node.checkVisibility();
  if (document.documentElement.scrollWidth > innerWidth) faults.push("the page scrolls sideways");
  for (const text of [...document.querySelectorAll("svg text")].filter(shown)) {
    const { a, b } = text.getScreenCTM(), size = parseFloat(getComputedStyle(text).fontSize) * Math.hypot(a, b);
    if (size < 9) faults.push(`${size.toFixed(1)} px: ${text.textContent}`);
  }
  for (const badge of [...document.querySelectorAll(".verdict .badge, .verdict dd")].filter(shown)) {
    if (badge.getBoundingClientRect().right > badge.closest(".verdict").getBoundingClientRect().right) {
      faults.push(`off its card: ${badge.textContent}`);
    }
  }
  const walk = document.createTreeWalker(document.querySelector("main"), NodeFilter.SHOW_TEXT), range = new Range();
  for (let node; (node = walk.nextNode()); ) {
    if (node.parentElement.closest("script, style, svg") || !shown(node.parentElement)) continue;
    for (const word of node.data.matchAll(/(?<![^\\s])[\\w.,]{2,14}(?![^\\s])/g)) {
      range.setStart(node, word.index), range.setEnd(node, word.index + word[0].length);
      if (new Set([...range.getClientRects()].filter((box) => box.width).map((box) => box.top)).size > 1) {
        faults.push(`broken in the middle: ${word[0]}`);
      }
    }
  }
  for (const box of [...document.querySelectorAll(".scroll:has(tbody tr)")].filter(shown)) {
    box.scrollLeft = 1e4;
    const [name, frame] = [box.querySelector("tbody tr > *"), box].map((node) => node.getBoundingClientRect().left);
    if (name < frame - 1) faults.push(`a table loses its rows' names: ${box.textContent.slice(0, 40)}`);
  }
  for (const box of [...document.querySelectorAll(".statistics .scroll:has(table)")].filter(shown)) {
    if (innerWidth < 640 && box.scrollWidth > box.clientWidth) faults.push(`off a phone's edge: ${box.textContent}`);
  }
  return faults;
}"""


def in_firefox(page):
    """Its driver cannot ask for a dark theme, make a double click, or see a request for a local file."""
    return page.context.browser.browser_type.name == "firefox"


def assert_readable(page):
    """With everything unfolded: at laptop and at phone width, and dark where that is asked for."""
    page.evaluate("document.querySelectorAll('details').forEach((one) => (one.open = true))")
    for width, height in LAPTOP, PHONE:
        page.set_viewport_size({"width": width, "height": height})
        assert page.evaluate(_FAULTS) == [], f"at {width} px"
    if in_firefox(page):
        return
    page.emulate_media(color_scheme="dark")
    colours = page.locator("main").evaluate(
        "one => [getComputedStyle(one).backgroundColor, getComputedStyle(one).color]"
    )
    paper, ink = (int(colour[4:].split(",")[0]) for colour in colours)
    assert paper < 50 < 200 < ink
