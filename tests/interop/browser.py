"""Headless Chromium from PATH, and what tests ask of any page."""

import shutil
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

_FLAGS = ["--disable-gpu", "--disable-quic", "--disable-background-networking"]

# The WCAG ratio of each visible text to what is painted behind it. A canvas resolves the colours.
_CONTRASTS = """() => {
  const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });
  const luminance = (colour) => {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
    const [r, g, b] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) => byte / 255)
      .map((c) => (c <= 0.04045 ? c / 12.92 : ((c + 0.055) / 1.055) ** 2.4));
    return 0.2126 * r + 0.7152 * g + 0.0722 * b;
  };
  const behind = (node) => {
    const box = node.matches("g > text") && node.parentNode.querySelector("rect");
    if (box) return getComputedStyle(box).fill;
    const colour = getComputedStyle(node).backgroundColor;
    return colour === "rgba(0, 0, 0, 0)" ? behind(node.parentElement) : colour;
  };
  const hasText = (node) => [...node.childNodes].some((child) => child.data?.trim());
  const nodes = [...document.querySelectorAll("main *")];
  return nodes.filter((node) => hasText(node) && node.checkVisibility()).map((node) => {
    const style = getComputedStyle(node);
    const ink = node instanceof SVGElement ? style.fill : style.color;
    const [dark, light] = [ink, behind(node)].map(luminance).sort((a, b) => a - b);
    return [(light + 0.05) / (dark + 0.05), node.textContent];
  });
}"""


@contextmanager
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser")
    assert path, "These tests need chromium on PATH."
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=path, args=_FLAGS)
        yield browser
        browser.close()


@contextmanager
def visit(browser, url, scheme="light", width=1200, tolerated=()):
    """A page whose timers the test moves. It must log no error and ask for nothing but `url`."""
    with browser.new_context(color_scheme=scheme, viewport={"width": width, "height": 800}) as tab:
        page, complaints, requested = tab.new_page(), [], set()
        page.on("console", lambda message: complaints.append(message.text))
        page.on("pageerror", lambda error: complaints.append(str(error)))
        page.on("request", lambda request: requested.add(request.url.partition("#")[0]))
        page.clock.install()
        page.goto(url)
        assert not complaints, complaints
        yield page
        unexpected = [text for text in complaints if not any(part in text for part in tolerated)]
        assert not unexpected, unexpected
        assert requested == {url.partition("#")[0]}, requested


def faint_texts(page):
    """Texts under the contrast that WCAG AA asks for."""
    contrasts = page.evaluate(_CONTRASTS)
    assert contrasts, "the page has no text"
    return [(round(ratio, 2), text) for ratio, text in contrasts if ratio < 4.5]


def nonsense(page):
    drawn = page.locator("main").inner_html()
    return [word for word in ("NaN", "Infinity", "undefined", "null") if word in drawn]


def overflows(page):
    return page.evaluate("document.documentElement.scrollWidth > innerWidth")


def off_to_one_side(page):
    """The controls and cells that cannot be seen whole without scrolling sideways."""
    return page.locator("main :is(button, input, select, summary, a, td)").evaluate_all(
        """all => all.filter((node) => {
          const { left, right } = node.getBoundingClientRect();
          return left < 0 || right > innerWidth;
        }).map((node) => node.outerHTML)"""
    )
