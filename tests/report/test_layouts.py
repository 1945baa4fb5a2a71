"""The page on a phone, on paper and in Firefox."""

import json
import shutil
import subprocess
import threading

import numpy as np
import pytest

from gpupca.report.page import render
from tests.report.contents import make_content, make_corrected_content, with_assessment

PHONE = {"viewport": {"width": 390, "height": 844}, "is_mobile": True, "has_touch": True}


@pytest.fixture(scope="module")
def phone(open_page):
    with open_page(render(make_corrected_content()), **PHONE) as page:
        yield page


def test_a_phone_gives_findings_its_whole_width_and_does_not_scroll_sideways(phone):
    assert phone.locator(".checks td:last-child").first.bounding_box()["width"] > 350
    assert phone.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("plot", ["distances", "explorer"])
def test_a_finger_on_a_plot_scrolls_the_page(phone, plot):
    phone.evaluate(f"byId('{plot}').scrollIntoView()")
    area, start = phone.locator(f"#{plot} .nsewdrag").first.bounding_box(), phone.evaluate("scrollY")
    x, y = area["x"] + area["width"] / 2, area["y"] + area["height"] - 20
    screen = phone.context.new_cdp_session(phone)
    for step, kind in enumerate(["touchStart", *["touchMove"] * 6]):
        screen.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [{"x": x, "y": y - 25 * step}]})
    screen.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
    phone.wait_for_function(f"scrollY > {start} + 50")


@pytest.mark.parametrize("width", [1280, 800])
def test_print_keeps_every_column_and_repeats_the_headings(open_page, tmp_path, width):
    pdftotext = shutil.which("pdftotext") or pytest.skip("pdftotext is not on PATH")
    sheet = {f"measure_{chr(97 + i % 26)}{i}": 100 * i + 0.5 + np.arange(90) for i in range(31)}
    content = make_content(90, sheet=sheet, names=[f"mouse{row}" for row in range(90)])
    content = with_assessment(content, covariates=content.pca.samples.astype({"tissue": "category"}))
    with open_page(render(content), viewport={"width": width, "height": 800}) as page:
        page.pdf(path=tmp_path / "report.pdf", format="A4")
        assert page.evaluate("byId('explorer').layout.width === byId('explorer').clientWidth")
    text = subprocess.run(
        [pdftotext, "-layout", tmp_path / "report.pdf", "-"], capture_output=True, text=True
    ).stdout

    tables = text[text.index("\nSamples\n") if "\nSamples\n" in text else text.index("\fSamples") :]
    assert set(sheet) | {"PC3"} <= set(tables.split())
    for sheet_of_paper in tables.split("\f"):
        starts = [line.split()[0] for line in sheet_of_paper.splitlines() if line.strip()]
        starts = [word for word in starts if word == "sample" or word.startswith("mouse")]
        assert starts[:1] in ([], ["sample"])
    assert tables.count("mouse0 ") == tables.count("mouse89 ") > 1
    assert "PC1 (50.0%)" in text


def test_firefox_draws_every_plot(tmp_path):
    firefox = shutil.which("firefox-esr") or pytest.skip("firefox-esr is not on PATH")
    # Playwright drives only its own build of Firefox, so the page reports on the standard output instead.
    reporter = """<script>
      const tell = (what) => dump(`outcome ${JSON.stringify(what)}\\n`);
      onerror = tell;
      onunhandledrejection = (event) => tell(String(event.reason));
      const drawn = () => [...document.querySelectorAll(".plot:has(.trace, .hm)")].map((plot) => plot.id);
      setInterval(() => document.body.dataset.ready && tell(drawn()), 200);
    </script>"""
    html = render(make_corrected_content()).replace("<main>", f"<main>{reporter}", 1)
    (tmp_path / "report.html").write_text(html, encoding="utf-8")
    preferences = {"browser.dom.window.dump.enabled": "true", "network.dns.disabled": "true"}
    (tmp_path / "user.js").write_text("".join(f'user_pref("{k}", {v});\n' for k, v in preferences.items()))
    command = [firefox, "--headless", "--no-remote", "--profile", tmp_path, tmp_path / "report.html"]
    environment = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment) as browser:
        deadline = threading.Timer(120, browser.terminate)
        deadline.start()
        outcome = next((line for line in browser.stdout if line.startswith("outcome ")), "outcome null")
        deadline.cancel()
        browser.terminate()
    plots = ["explorer", "before", "after", "scree", "associations", "loadings", "biplot", "distances"]
    assert json.loads(outcome.removeprefix("outcome ")) == plots
