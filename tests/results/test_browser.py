"""Renders the HTML report in headless Chromium, with networking disabled."""

import html
import json
import re
import shutil

import pytest

from tests.launching import run_process

BROWSER = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
OFFLINE_OPTIONS = [
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-background-networking",
    "--no-proxy-server",
]

# The page runs no script, so an enclosing iframe reports its rendered DOM.
FRAME_TEMPLATE = """<iframe src="report.html" width="{width}" height="800" onload="
  const page = this.contentDocument, root = page.documentElement;
  document.querySelector('output').textContent = JSON.stringify({{
    headings: [...page.querySelectorAll('h2')].map(heading => heading.innerText),
    images: [...page.images].map(image => image.naturalWidth),
    links: [...page.links].map(link => link.getAttribute('href')),
    summary: page.querySelector('#summary').innerText,
    overflow: root.scrollWidth - root.clientWidth,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
  }})"></iframe><output></output>"""


@pytest.mark.skipif(not BROWSER, reason="needs Chromium on PATH")
@pytest.mark.parametrize("width", [1200, 400])
def test_page_renders_offline_without_overflow(cli, sweep, width, tmp_path):
    cli("report", sweep, "--out", tmp_path)
    (tmp_path / "frame.html").write_text(FRAME_TEMPLATE.format(width=width))
    options = ["--headless", "--no-sandbox", "--allow-file-access-from-files", *OFFLINE_OPTIONS]
    profile = f"--user-data-dir={tmp_path / 'profile'}"
    process = run_process([BROWSER, *options, profile, "--dump-dom", (tmp_path / "frame.html").as_uri()])
    rendered = json.loads(html.unescape(re.search("<output>(.*)</output>", process.stdout)[1]))

    assert {"Theory beside measurement", "Volume", "Cost of reaching an accuracy"} < set(rendered["headings"])
    assert len(rendered["images"]) == 3 and min(rendered["images"]) > 0
    assert rendered["links"] and all((tmp_path / link).is_file() for link in rendered["links"])
    assert "floats" in rendered["summary"] and "64.00" in rendered["summary"]
    assert (rendered["overflow"], rendered["fetched"]) == (0, 0)
