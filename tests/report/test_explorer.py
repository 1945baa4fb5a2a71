"""The plots of the page, in Chromium at a desktop's width."""

import re

import pytest

from gpupca.report.display import MOST_LEVELS, PALETTE
from gpupca.report.page import notebook_view, render
from tests.report import contents
from tests.report.contents import LINK, MARKUP, make_content, make_paired_content

expect = pytest.importorskip("playwright.sync_api").expect
SCORES = make_paired_content().pca.scores


@pytest.fixture(scope="module")
def shared_page(open_page):
    with open_page(render(make_paired_content())) as opened:
        yield opened


@pytest.fixture
def page(shared_page):
    yield shared_page
    shared_page.evaluate("""() => {
      byId("search").value = "";
      for (const id of ["color", "shape"]) chooseColumn(id, data.opening[id]);
      return highlight([], data.opening.pcs);
    }""")


def plotted(page, field, plot="explorer"):
    """A field of the samples' points, in the order in which they are drawn."""
    traces = f"byId('{plot}').data.filter((trace) => trace.legendgroup && trace.hovertext)"
    return page.evaluate(f"{traces}.flatMap((trace) => trace.{field})")


def axes(page, plot="explorer"):
    return page.locator(f"#{plot} :is(.xtitle, .ytitle)")


def legend(page, plot="explorer"):
    return page.locator(f"#{plot} .legendtext")


def hover(page, row, x, y):
    """Move the mouse over a sample, as a reader does."""
    page.locator("#explorer").scroll_into_view_if_needed()
    point = page.evaluate(
        """([row, x, y]) => {
          const { xaxis, yaxis } = byId("explorer")._fullLayout;
          const pixel = (axis, pc) => axis._offset + axis.d2p(data.scores[pc][row]);
          const box = byId("explorer").getBoundingClientRect();
          return [box.x + pixel(xaxis, x), box.y + pixel(yaxis, y)];
        }""",
        [row, x, y],
    )
    page.mouse.move(*point)
    return page.locator("#explorer .hovertext")


def test_it_opens_on_the_cited_components_with_the_design(page):
    expect(axes(page)).to_have_text(["PC1 (50.0%)", "PC3 (12.5%)"])
    for plot in ("explorer", "biplot"):
        expect(legend(page, plot)).to_have_text(["liver", "lung"])
        expect(page.locator(f"#{plot} .legend2text")).to_have_text(["day 1", "day 2", "day 10"])
    shapes = dict(zip(plotted(page, "hovertext"), plotted(page, "marker.symbol"), strict=True))
    assert {(re.search(r"day \d+", text)[0], shape) for text, shape in shapes.items()} == {
        ("day 1", "circle"),
        ("day 2", "square"),
        ("day 10", "diamond"),
    }


def test_a_subjects_samples_are_joined(page):
    lines = "byId('explorer').data.find((trace) => trace.name === 'subjects')?.x"
    first, second = SCORES[:2, 0]
    middle = (first + second) / 2
    assert page.evaluate(lines)[:5] == pytest.approx([first, middle, None, second, middle], abs=2e-3)
    page.uncheck("#join")
    assert page.evaluate(lines) is None


def test_axes_and_colour_can_be_chosen(page):
    page.select_option("#x-axis", "PC2")
    expect(axes(page, "biplot")).to_have_text(["PC2 (25.0%)", "PC3 (12.5%)"])
    assert sorted(plotted(page, "x")) == pytest.approx(sorted(SCORES[:, 1]), rel=5e-4)
    page.select_option("#color", "status")
    expect(legend(page)).to_have_text(["fail", "pass"])
    page.select_option("#color", "G7")
    expect(page.locator("#explorer .cbtitle")).to_have_text("G7")
    shades = page.evaluate("byId('explorer').data.find((trace) => trace.marker?.coloraxis).marker.color")
    assert shades == [row / 4 for row in range(30)]


def test_show_goes_to_the_findings_components_and_takes_the_focus(page):
    page.locator(".show").press("Enter")
    expect(axes(page)).to_have_text(["PC2 (25.0%)", "PC4 (6.2%)"])
    expect(page.locator("#explorer")).to_be_in_viewport()
    expect(page.locator("#explorer .annotation-text")).to_have_text(["s0"])
    told = re.compile("s0.*tissue: liver.*day: day 10.*donor: d0.*Fail: s0 lies far from its group")
    expect(page.locator("#highlighted")).to_have_text(told)
    expect(hover(page, 0, 1, 3)).to_have_text(told)
    page.keyboard.press("Tab")
    expect(page.locator("#x-axis")).to_be_focused()


def test_search_finds_the_components_that_set_a_sample_apart_and_undoes_a_zoom(page):
    page.evaluate("Plotly.relayout('explorer', {'xaxis.range': [100, 101]})")
    page.fill("#search", "S17")
    expect(page.locator("#explorer .annotation-text")).to_have_text(["s17"])
    assert "PC2 (25.0%)" in axes(page).all_text_contents()
    page.fill("#search", "s2")
    expect(page.locator("#explorer-note")).to_contain_text("1 of 30 names match")
    page.select_option("#labels", "all")
    expect(page.locator("#explorer .annotation-text")).to_have_count(30)


def test_section_links_take_the_focus(page):
    page.get_by_role("link", name="Samples").press("Enter")
    page.keyboard.press("Tab")
    expect(page.locator("#filter")).to_be_focused()


def test_loadings_follow_the_chosen_component_in_no_groups_colour(page):
    page.select_option("#loadings-pc", "PC2")
    strongest = make_content(30).pca.loadings[:, 1].argmax()
    expect(page.locator("#loadings .ytick").last).to_have_text(f"G{strongest}")
    assert page.evaluate("byId('loadings').data[0].marker.color").upper() not in PALETTE


def test_the_heatmap_has_the_explorers_colours(page):
    strip = page.evaluate("byId('distances').data.slice(2).map((trace) => trace.marker.color)")
    assert strip == list(dict.fromkeys(plotted(page, "marker.color")))


def test_no_button_sends_data_away(page):
    buttons = page.locator("#explorer .modebar-btn").evaluate_all("(all) => all.map((b) => b.dataset.title)")
    assert len(buttons) == 4
    assert not re.search("cloud|share|studio", " ".join(buttons), re.IGNORECASE)


def test_a_long_legend_is_whole_and_the_heatmap_gains_names_when_zoomed(open_page):
    levels = [f"cell type number {number}" for number in range(MOST_LEVELS)]
    names = [f"PRJ2024_Liver_mouse{row}_L001_R1_001_trimmed" for row in range(100)]
    with open_page(render(make_content(100, levels=levels, names=names))) as page:
        for plot in ("explorer", "biplot", "distances"):
            expect(legend(page, plot)).to_have_text(levels)
            frame, last = page.locator(f"#{plot}").bounding_box(), legend(page, plot).last.bounding_box()
            assert last["y"] + last["height"] <= frame["y"] + frame["height"]
            assert page.locator(f"#{plot} .scrollbar").get_attribute("height") == "0"

        page.select_option("#color", "age")
        expect(page.locator("#biplot .cbtitle")).to_have_text("age")
        assert page.locator("#biplot .nsewdrag").bounding_box()["height"] > 300

        ticks = page.locator("#distances .ytick")
        expect(ticks).to_have_count(0)
        page.locator("#distances").scroll_into_view_if_needed()
        area = page.locator("#distances .nsewdrag").first.bounding_box()
        page.mouse.move(area["x"] + 20, area["y"] + 20)
        page.mouse.down()
        page.mouse.move(area["x"] + 120, area["y"] + 120, steps=3)
        page.mouse.up()
        expect(ticks.first).to_have_text(re.compile(r"…mouse\d+…"))
        assert len(set(ticks.all_text_contents())) == ticks.count() > 5
        page.locator("#distances [data-title='Reset axes']").click()
        expect(ticks).to_have_count(0)


def test_a_new_sample_is_drawn_over_the_reference_in_its_colours(open_page):
    with open_page(render(contents.make_reference_content())) as page:
        expect(page.locator("header")).to_contain_text("1 sample against the 30 of old.h5ad")
        expect(legend(page)).to_have_text(["heart", "liver", "lung"])
        old = page.evaluate("byId('explorer').data[0]")
        assert (len(old["x"]), old["marker"]["color"][:3]) == (30, list(PALETTE[:3]))
        assert plotted(page, "marker.color") == [PALETTE[1]]
        page.select_option("#color", "nearest_group")
        assert plotted(page, "marker.color") == [PALETTE[2]]


def test_before_and_after_removing_a_batch(open_page):
    with open_page(render(contents.make_corrected_content())) as page:
        expect(axes(page, "after")).to_have_text(["PC1 (25.0%)", "PC2 (12.5%)"])
        for plot, pc in (("before", 0), ("after", 3)):
            assert sorted(plotted(page, "x", plot)) == pytest.approx(sorted(SCORES[:, pc]), rel=5e-4)
            expect(legend(page, plot)).to_have_text(["day 1", "day 2", "day 10"])
        page.select_option("#corrected-color", label="tissue")
        expect(legend(page, "after")).to_have_text(["liver", "lung"])


def test_findings_on_cells_and_on_their_sums_are_each_shown_in_their_plot(open_page):
    with open_page(render(contents.make_cell_content())) as page:
        expect(page.locator("#cells tr").nth(2).locator("td")).to_have_text(
            ["2", "warn", "100", "400", "31.5%"]
        )
        page.locator(".show").first.click()
        expect(page.locator("#sums")).to_be_focused()
        expect(page.locator("#sums-plot .annotation-text")).to_have_text(["s0"])
        page.locator(".show").last.click()
        expect(page.locator("#explorer .legendtitletext")).to_have_text("status")
        expect(axes(page).last).to_have_text("PC4 (6.2%)")


def test_a_lone_sample_gets_a_page_without_plots(open_page):
    with open_page(render(contents.make_lone_content())) as page:
        expect(page.locator("nav a")).to_have_text(["Verdicts", "Samples", "Methods"])
        expect(page.locator("#table tbody td").first).to_have_text("s0")
        expect(page.locator("#table .badge")).to_have_count(0)


def test_markup_in_users_text_stays_text(open_page):
    with open_page(render(contents.make_marked_up_content())) as page:
        expect(page.locator("h1")).to_have_text(MARKUP)
        expect(page.locator("#table tbody td").first).to_have_text(MARKUP)
        for point, name in enumerate([MARKUP, LINK]):
            page.evaluate(f"Plotly.Fx.hover('explorer', [{{curveNumber: {point}, pointNumber: 0}}])")
            expect(page.locator("#explorer .hovertext")).to_contain_text(name)
        page.click(".show")
        expect(page.locator("#highlighted b")).to_have_text(MARKUP)
        expect(page.locator("img, svg a")).to_have_count(0)


@pytest.mark.parametrize("webgl", [True, False])
def test_large_sets_say_that_points_are_a_sample(open_page, webgl):
    refuse_webgl = """const real = HTMLCanvasElement.prototype.getContext;
    HTMLCanvasElement.prototype.getContext = function (kind) {
      return kind === "2d" ? real.call(this, kind) : null;
    };"""
    with open_page(render(make_content(31_000, cells=True)), "" if webgl else refuse_webgl) as page:
        shown = len(plotted(page, "x"))
        assert shown == pytest.approx(30_000 if page.evaluate("useWebGl") else 5_000, rel=0.01)
        expect(page.locator("#explorer-note")).to_contain_text(f"a sample of {shown:,} of the 31,000 cells")
        expect(page.locator(".no-webgl")).to_have_count(0)


def test_notebook_view_of_a_single_component(open_page):
    with open_page('<meta charset="utf-8">' + notebook_view(make_content(2, n_comps=1))) as page:
        frame = page.frame_locator("iframe")
        frame.get_by_role("link", name="Methods").click()
        expect(frame.locator("#explorer .ytitle")).to_have_text("PC1 (50.0%)")
        frame.locator("#copy").click()
        expect(frame.locator("#copied")).to_have_text("Copied.")
