"""The page's table and its Copy button, in Chromium."""

import pandas as pd
import pytest

from gpupca.report.methods import methods_paragraph
from gpupca.report.page import render
from tests.report.contents import make_content

expect = pytest.importorskip("playwright.sync_api").expect
CONTENT = make_content(30, names=["s0", '=1+"2"\t3'], group="sex", levels=("male", "female"))


@pytest.fixture(scope="module")
def shared_page(open_page):
    with open_page(render(CONTENT)) as opened:
        yield opened


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.evaluate("""() => {
      document.querySelectorAll("#samples input").forEach((input) => (input.value = ""));
      Object.assign(table, { column: statusColumn, direction: 1 });
      arrangeTable();
    }""")


def names(page):
    return page.locator("#table tbody td:first-child")


def test_it_sorts_and_turns_pages(page):
    expect(names(page).first).to_have_text("s0")
    for _ in range(2):
        page.locator("#table").get_by_role("button", name="age").click()
    expect(names(page).first).to_have_text("s29")
    page.click("#next")
    expect(names(page)).to_have_count(5)
    expect(names(page).last).to_have_text("s0")


@pytest.mark.parametrize(
    ("filters", "rows"),
    [
        ({"name or label": "s3"}, [3]),
        ({"name or label": "FAIL"}, [0]),
        ({"sex": "male", "age": ">= 21.5"}, [24, 26, 28]),
        ({"sex": "fem", "age": "0..3"}, [3, 5]),
        ({"age": "<-2"}, [0]),
        ({"depth": ">1,010", "sample": "2"}, [29]),
        ({"age": "> many"}, []),
    ],
)
def test_filters_on_any_column_combine(page, filters, rows):
    for column, query in filters.items():
        page.get_by_label(f"Filter by {column}", exact=True).fill(query)
    expect(names(page)).to_have_text([f"s{row}" for row in rows])


def test_the_filtered_rows_are_saved_with_text_kept_as_text(page):
    page.get_by_label("Filter by sex").fill("female")
    expect(names(page)).to_have_count(15)
    with page.expect_download() as download:
        page.click("#save")
    saved = pd.read_csv(download.value.path(), sep="\t", index_col="sample")
    assert list(saved.index[:2]) == ['\'=1+"2"\t3', "s3"]
    assert saved["age"].tolist() == CONTENT.pca.samples["age"][1::2].tolist()
    assert saved["PC2"].tolist() == pytest.approx(CONTENT.pca.scores[1::2, 1], rel=5e-4)


def test_headings_are_explained(page):
    page.get_by_text("What the headings mean").click()
    expect(page.locator("#headings dt:text-is('depth') + dd")).to_have_text("Total counts")


def test_a_name_leads_to_the_sample(page):
    page.get_by_role("button", name="s12").click()
    expect(page.locator("#explore")).to_be_focused()
    expect(page.locator("#explorer .annotation-text")).to_have_text(["s12"])


def test_methods_are_copied(page):
    page.click("#copy")
    page.locator("#filter").press("ControlOrMeta+V")
    assert page.input_value("#filter").strip() == methods_paragraph(CONTENT)
