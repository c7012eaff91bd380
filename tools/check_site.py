"""Open the built book in Chromium, and list what a reader would find broken.

Usage: python -m tools.check_site [--site FOLDER] [--repository URL] [--photos FOLDER] [PAGE ...]
"""

import argparse
import re
import sys
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from html import unescape
from pathlib import Path
from urllib.parse import quote, unquote, urldefrag

from PIL import Image
from playwright.sync_api import BrowserContext, Page
from playwright.sync_api import TimeoutError as BrowserTimeout

from tools.browser import BROWSERS, DESKTOP, PHONE, find_browser, open_browser, serve, watched_page
from tools.launch import BRANCH, repository_url

CHECKS = Path(__file__).with_name("check_page.js").read_text(encoding="utf-8")
CHAPTER = "notebooks/gaussian_prior.html"
# Each query, and the end of the address of its first hit.
SEARCHES = {
    "Lemma 3.8": f"{CHAPTER}#result-3-8",
    "thm 6.5": "#result-6-5",
    "was Figure 4 reproduced?": "#fig-label-noise-full",
    "Lemma 99.9": None,
    "gaussian_moment": "#pacutils.bounds.gaussian_moment",
    "Gaussian prior": CHAPTER,
    "Jensen gap": "notebooks/jensen_gap.html",
    "label noise": "notebooks/label_noise.html",
    "margin": "notebooks/tighter_bounds.html#margin-loss",
    "posteriors": "notebooks/pac_bayes.html#prior-and-posterior",
    "constants of a tanh network": "#result-tanh-constants",
}
SNIPPETS_ARRIVED = "!document.querySelector('ul.search > li > a:only-child')"
# A figure of 5.5 inches and its padding, across a phone.
LEAST_PIXELS_PER_INCH = 66


def ask(page: Page, check: str) -> list:
    """Call one of the functions of check_page.js."""
    return page.evaluate(f"{CHECKS.rstrip().removesuffix(';')}.{check}")


def all_pages(site: Path) -> list[str]:
    paths = [path.relative_to(site) for path in sorted(site.rglob("*.html"))]
    # _static holds templates, and index.html only forwards to the first page.
    return [path.as_posix() for path in paths if path.parts[0] not in ("_static", "index.html")]


def shrunken_pictures(page: Page, site: Path, address: str) -> Iterator[str]:
    for source, shown, description in ask(page, "pictures()"):
        if source.startswith(address) and source.endswith(".png"):
            with Image.open(site / unquote(source.removeprefix(address))) as picture:
                inches = picture.width / picture.info.get("dpi", (96,))[0]
            if shown < LEAST_PIXELS_PER_INCH * inches:
                yield f"figure too small: {inches:.1f} inches in {shown} pixels: {description}"


def slider_problems(page: Page, address: str) -> list[str]:
    """Move every slider, leave, and come back. Each must then agree with what it draws."""
    sliders = page.locator("article input[type=range]")
    if not sliders.count():
        return []
    for slider in sliders.all():
        slider.press("End")
    page.goto(f"{address}_static/")
    page.go_back()
    ask(page, "unfold()")
    restored = ask(page, "sliders()")
    for slider in sliders.all():
        slider.dispatch_event("input")
    return [] if restored == ask(page, "sliders()") else ["slider and picture disagree after Back"]


def broken_links(page: Page, site: Path, address: str) -> Iterator[str]:
    for link in sorted({link for link in ask(page, "links()") if link.startswith(address)}):
        name, anchor = map(unquote, urldefrag(link.removeprefix(address)))
        target = site / name
        if not target.is_file() or (anchor and anchor not in anchors(target)):
            yield f"broken link: {link.removeprefix(address)}"


def read(page: Path) -> str:
    return unescape(page.read_text(encoding="utf-8"))


@cache
def anchors(page: Path) -> set[str]:
    return set(re.findall(r' id="([^"]*)"', read(page)))


def late_section(page: Path) -> str:
    """The anchor of a section that has most of the page's formulas and pictures above it."""
    sections = re.findall(r'<section id="([^"]+)">\s*(?:<span[^>]*></span>)*<h2', read(page))
    return f"#{sections[2 * len(sections) // 3]}" if sections else ""


def page_problems(
    browser: BrowserContext, site: Path, names: Sequence[str], photos: Path | None = None
) -> dict[str, list[str]]:
    """The problems of each page, by its path in the site."""

    def photograph(view: str) -> None:
        if photos:
            page.evaluate("scrollTo(0, 0)")  # or the sticky header shows in mid-page
            page.screenshot(path=photos / name.replace(".html", f"-{view}.png"), full_page=True)

    problems: dict[str, list[str]] = {}
    found: list[str] = []
    # One tab for all pages: a new one would compile MathJax again.
    with serve(site) as address, watched_page(browser, address, found) as page:
        for name in names:
            page.set_viewport_size(PHONE)
            page.goto(address + quote(name) + late_section(site / name))
            ask(page, "settle()")
            found += ask(page, "landing()")
            ask(page, "unfold()")
            found += ask(page, "theme('dark')")
            found += ask(page, "content()") + ask(page, "api()") + ask(page, "phone()")
            found += shrunken_pictures(page, site, address)
            found += broken_links(page, site, address)
            photograph("phone")
            found += ask(page, "copies()")
            page.set_viewport_size(DESKTOP)
            found += ask(page, "theme('light')")
            ask(page, "settle()")
            found += ask(page, "desktop()")
            photograph("desktop")
            found += slider_problems(page, address)
            problems[name] = found.copy()
            found.clear()
    return problems


def run_box_problems(site: Path, name: str, repository: str | None) -> Iterator[str]:
    """A chapter's box offers files that exist, and Binder and Colab only given an address."""
    page = read(site / name)
    box = re.search(r'<details class="run-chapter">.*?</details>', page, re.DOTALL)
    if box is None:
        yield "no box to run the chapter"
        return
    links = re.findall(r'href="([^"]+)"', box[0])
    files = {Path(link).suffix for link in links if ((site / name).parent / link).is_file()}
    if not files >= {".ipynb", ".whl"}:
        yield "the box lacks the notebook or the wheel"
    expected = []
    if repository:
        path, project = name.replace(".html", ".ipynb"), repository.partition("github.com/")[2]
        expected = [
            f"https://mybinder.org/v2/gh/{project}/{BRANCH}?urlpath=lab/tree/{path}",
            f"https://colab.research.google.com/github/{project}/blob/{BRANCH}/{path}",
        ]
    if [link for link in links if "://" in link] != expected:
        yield f"the box should link to {' and '.join(expected) or 'no other site'}"
    if any(link not in page.replace(box[0], "") for link in expected):
        yield "the theme's launch buttons differ from the box"


def search_problems(browser: BrowserContext, site: Path) -> list[str]:
    """Search as a reader would, and read the first hit and every snippet."""
    problems: list[str] = []
    with serve(site) as address, watched_page(browser, address, problems) as page:
        for query, answer in SEARCHES.items():
            page.goto(f"{address}search.html?q={quote(query)}")
            # Sphinx writes the summary when it has listed every hit.
            page.locator("p.search-summary").filter(has_text="search").wait_for()
            page.wait_for_function(SNIPPETS_ARRIVED)
            ask(page, "settle()")
            problems += ask(page, "content()") + ask(page, "hits()") + ask(page, "phone()")
            hits = page.locator("ul.search > li > a").evaluate_all("all => all.map(a => a.href)")
            first = hits[0].removeprefix(address) if hits else None
            if not (first and answer and first.endswith(answer)) and first != answer:
                problems.append(f"a search for {query!r} gives {first} first, not {answer}")
        problems += ask(page, "subjects()")
    return problems


def menu_problems(browser: BrowserContext, site: Path, name: str) -> list[str]:
    """On a phone, go to a section by the page's drawer, and then open the book's."""
    problems: list[str] = []
    with serve(site) as address, watched_page(browser, address, problems) as page:
        page.goto(address + name)
        ask(page, "settle()")
        try:
            page.locator("button.secondary-toggle:visible").click()
            page.locator("dialog[open] .toc-h2 > a").nth(2).click()
            ask(page, "settle()")
            if page.locator("dialog[open]").count():
                return [*problems, "the drawer stays open after a tap"]
            problems += ask(page, "landing()")
            page.locator("button.primary-toggle:visible").click()
            page.locator("nav.bd-links a:visible").first.click(trial=True)
        except BrowserTimeout:
            problems.append("a drawer does not open on a phone")
    return problems


def site_problems(site: Path, names: Sequence[str], photos: Path | None) -> dict[str, list[str]]:
    """Check some pages in a browser of their own."""
    with open_browser() as browser:
        problems = page_problems(browser, site, names, photos)
        if "search.html" in names:
            problems["search.html"] += search_problems(browser, site)
        if CHAPTER in names:
            problems[CHAPTER] += menu_problems(browser, site, CHAPTER)
    return problems


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("pages", nargs="*", help="such as notebooks/regression (default: all)")
    parser.add_argument("--site", type=Path, default=Path("_build/html"))
    parser.add_argument("--repository", type=repository_url, help="the address it was built with")
    parser.add_argument("--photos", type=Path, help="a folder for pictures of the pages")
    parser.add_argument("--browsers", type=int, choices=range(1, 9), default=2, help="at a time")
    options = parser.parse_args()
    if not (options.site / CHAPTER).is_file():
        parser.error(f"there is no built book in {options.site}: run `make book`")
    options.pages = [Path(page).with_suffix(".html").as_posix() for page in options.pages]
    for name in options.pages:
        if not (options.site / name).is_file():
            parser.error(f"there is no page {name} in {options.site}")
    if not find_browser():
        parser.error(f"none of {', '.join(BROWSERS)} is on the PATH: install Chromium")
    return options


def main() -> None:
    options = parse_arguments()
    site, names = options.site, options.pages or all_pages(options.site)
    problems: dict[str, list[str]] = {}
    shares = filter(None, (names[first :: options.browsers] for first in range(options.browsers)))
    with ThreadPoolExecutor(options.browsers) as pool:
        for found in pool.map(lambda share: site_problems(site, share, options.photos), shares):
            problems |= found
    for name in all_pages(site):
        if name.startswith("notebooks/"):
            problems.setdefault(name, []).extend(run_box_problems(site, name, options.repository))
    lines = [f"{name}: {problem}" for name, found in sorted(problems.items()) for problem in found]
    print(*lines, f"{len(names)} pages checked, {len(lines)} problems", sep="\n")
    sys.exit(1 if lines else 0)


if __name__ == "__main__":
    main()
