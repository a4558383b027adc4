"""What the pages show and how they answer, in one browser that all these tests share."""

import shutil
from urllib.parse import parse_qs, urlsplit

import numpy as np
import pytest
from insight_browser import browsing, plotted
from insight_kit import curve_rows, scalar_record, serving, wait_for, write_records, write_run
from playwright.sync_api import expect

from sporo_insight._events.items import Confusion, Embedding, GraphNode
from sporo_insight._web.shell import TABS

pytestmark = pytest.mark.needs("chromium")
LONG = "a_long_name_that_all_the_runs_of_this_sweep_share_rate_{}_seed{}"
SWEEP = [LONG.format(rate, seed) for rate in (0.1, 0.01) for seed in (1, 2, 3)]
MARKUP = "<img src=x onerror=alert(1)>"


def write_sweep(base):
    for number, name in enumerate(SWEEP):
        rate, seed = (0.1, 0.01)[number // 3], number % 3 + 1
        settings = {"rate": rate, "seed": seed, "hidden": "unseen"} | {f"extra{at}": number % 2 for at in range(5)}
        rows = [(0, "facts", "lineage", settings), *curve_rows("loss", [seed] * (4 if seed == 3 else 2))]
        rows += [(1, "scalar", f"a{at}/loss", at) for at in range(7)]
        write_run(base / name, [*rows, (1, "scalar", "val/acc", (number + 1) / 8)])


def write_samples(folder):
    rows = [(1, "start", "", None), *curve_rows("steady", [0.001] * 3), *curve_rows("short", [0, 3])]
    rows += [(1, "scalar", "eval/acc", 0.25), (2, "scalar", "eval/acc", 0.5)]
    rows += [(1, "tensor", "years", np.array([[1999, 123456789]])), (1, "tensor", "holes", np.array([1.5, np.nan]))]
    rows += [(1, "tensor", "deep", np.arange(2 * 3 * 250).reshape(2, 3, 1, 250))]
    rows += [(step, "text", "story", f"tale {step} {MARKUP}") for step in range(1, 8)]
    rows += [(1, "confusion_matrix", "pets", Confusion(np.array([[3, 1], [0, 1999]]), ["cat", MARKUP]))]
    curve = [[2, 1, 0], [2, 0, 0], [0, 2, 2], [0, 1, 2], [0.5, 1, 0], [1, 0.5, 0]]
    vectors, words = np.array([[4, 0], [4, 1], [-4, 0], [-4, 1]], np.float32), ["king", "queen", "kingfisher", MARKUP]
    rows += [(1, "pr_curve", "cats", np.array(curve)), (1, "embedding", "words", Embedding(vectors, {"word": words}))]
    rows += [(1, "histogram", "w/auto", np.arange(9)), (1, "facts", "weights", {"frozen": ["w"]})]
    rows += [(1, "image", "x", np.ones((1, 1, 9, 900)))]
    write_run(folder, [*rows, (1, "graph", "model", [GraphNode("relu")])], "_MS")
    write_run(folder, [(0, "scalar", "eval/acc", 0.75)], "_MS")


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    base = tmp_path_factory.mktemp("runs")
    write_samples(base / "samples")
    write_sweep(base)
    return base


@pytest.fixture(scope="module")
def page(base, tmp_path_factory):
    with serving(tmp_path_factory.mktemp("state"), base) as address, browsing(address) as page:
        expect(page.locator("#sidebar .run:not(.is-reading)")).to_have_count(7)
        yield page


def visit(page, query):
    """As a link does, without loading the scripts again. It returns once the server's answer is on the page."""
    page.evaluate("query => { history.pushState(null, '', `?${query}`); dispatchEvent(new Event('popstate')); }", query)
    expect(page.locator(f"#to-{setting(page, 'page') or 'curves'}")).to_have_attribute("aria-pressed", "true")


def setting(page, name):
    return parse_qs(urlsplit(page.url).query).get(name, [None])[0]


def shows(page, title, expression, expected):
    wait_for(lambda: plotted(page, title, expression) == expected)


def card(page, title):
    return page.locator(".card").filter(has=page.locator(f'h2[title="{title}"]'))


def test_a_group_says_how_many_runs_reach_each_step(page):
    visit(page, "&".join(["group=name&q=loss", *(f"runs={name}" for name in SWEEP)]))
    lines = (
        "data.filter(each => each.name.includes('0.01')).map(each => [each.name, each.line.dash, [...each.y].join()])"
    )
    shows(page, "loss", lines, [["…rate_0.01 (mean of 3)", "solid", "2,2,NaN,NaN"], ["…rate_0.01", "dot", "NaN,2,3,3"]])
    assert plotted(page, "loss", "data.at(-1).text.at(-1)") == "1 of its 3 runs"
    page.fill("#search", "val")
    page.get_by_label("Group").select_option("extra4")
    means = "data.filter(each => each.showlegend).map(each => [each.name, each.y[0]])"
    shows(page, "val/acc", means, [["extra4 = 1 (mean of 3)", 0.5], ["extra4 = 0 (mean of 3)", 0.375]])


def test_curves_that_are_short_constant_or_evaluations(page):
    visit(page, "runs=samples")
    shows(page, "eval/acc", "[...data[0].y]", [0.25, 0.5])
    shows(page, "eval_2/acc", "[...data[0].y]", [0.75])
    shows(page, "steady", "layout.yaxis.range", pytest.approx([0.0009, 0.0011]))
    page.get_by_role("button", name="0.6", exact=True).click()
    shows(page, "short", "[...data.at(-1).y]", pytest.approx([0, 3 / 1.6]))


def test_changing_the_scale_keeps_the_zoomed_steps(page):
    visit(page, "runs=samples&q=steady")
    expect(page.locator(".card")).to_have_count(1)
    shows(page, "steady", "data.length", 1)
    page.evaluate(
        "Plotly.relayout(document.querySelector('.js-plotly-plot'), {'xaxis.range[0]': 1, 'xaxis.range[1]': 2})"
    )
    wait_for(lambda: "zoom." in page.evaluate("location.search"))
    page.get_by_role("button", name="Log", exact=True).click()
    shows(page, "steady", "[layout.yaxis.type, layout.xaxis.range]", ["log", [1, 2]])
    assert plotted(page, "steady", "layout.yaxis.range") == pytest.approx(np.log10([0.0009, 0.0011]).tolist())


def test_the_table_has_every_metric_and_sorts_the_best_first(page):
    visit(page, "page=runs")
    expect(page.locator(".runs .sort", has_text="loss")).to_have_count(8)
    page.get_by_title("max val/acc").click()
    expect(page.locator(".runs .run")).to_have_text([*SWEEP[::-1], "samples"], use_inner_text=True)
    page.get_by_title("min loss", exact=True).click()
    expect(page.locator(".runs .run").first).to_contain_text("seed1")


def test_search_matches_what_is_shown_and_comparing_follows_it(page):
    visit(page, "page=runs&runs=samples&q=unseen")
    expect(page.locator(".empty h2")).to_have_text("Nothing matches")
    page.fill("#search", "0.625 | 0.375")
    expect(page.locator(".runs .run")).to_have_text([SWEEP[4], SWEEP[2]], use_inner_text=True)
    page.click("#compare")
    shows(page, "loss", "data.map(each => each.name)", ["…rate_0.01_seed2", "…rate_0.1_seed3"])
    expect(page.locator("#sidebar .run[aria-pressed=true]")).to_have_text(["…rate_0.01_seed2", "…rate_0.1_seed3"])


def test_which_settings_matter_and_how_two_runs_differ(page):
    visit(page, f"page=runs&runs={SWEEP[0]}&runs={SWEEP[4]}")
    page.get_by_label("Metric").select_option("max val/acc")
    expect(page.locator(".influences tbody tr").first.locator("td")).to_have_text(["rate", "71%", "0.01"])
    expect(page.locator(".difference td")).to_have_text(["rate", "0.1", "0.01", "seed", "1", "2"])
    page.get_by_label("right").select_option(SWEEP[2])
    expect(page.locator(".difference td")).to_have_text(["seed", "1", "3"])


def test_a_link_names_its_runs_while_the_window_follows_new_ones(page, base):
    visit(page, "page=text")
    wait_for(lambda: "run=samples" in page.evaluate("location.search"))
    page.click("#to-health")
    wait_for(lambda: page.evaluate("new URLSearchParams(location.search).getAll('runs').length") == 7)
    link, focused = urlsplit(page.url).query, page.locator("#sidebar").get_by_title(SWEEP[1])
    focused.focus()
    write_records(base / "later", [scalar_record("loss", 1, 1, time=4e9)])
    try:
        expect(page.locator("#sidebar .run[aria-pressed=true]")).to_have_count(8)
        expect(focused).to_be_focused()
        visit(page, link + "&runs=gone")
        expect(page.locator("#sidebar .run[aria-pressed=true]")).to_have_count(7)
        expect(page.locator(".notice")).to_have_text("The link names runs that are not here: gone")
    finally:
        shutil.rmtree(base / "later")
        expect(page.locator("#sidebar .run")).to_have_count(7)


def test_tensors_keep_their_digits_their_nans_and_their_axes(page):
    visit(page, "page=tensors")
    expect(card(page, "years").locator(".heatmap-label")).to_have_text(["1999", "123456789"])
    expect(card(page, "holes").locator(".heatmap-label")).to_have_text(["1.5", "NaN"])
    deep = card(page, "deep")
    deep.get_by_title("Next axis 0").click()
    shows(page, "deep", "data[0].z[0][0]", 750)
    deep.get_by_title("Next axis 1").focus()
    for first in (1000, 1250):  # the second press finds the focus where the first left it
        page.keyboard.press("Enter")
        shows(page, "deep", "data[0].z[0][0]", first)
    deep.get_by_label("columns from", exact=True).select_option("200")
    shows(page, "deep", "[data[0].x0, data[0].z[0].length, data[0].z[0].at(-1)]", [200, 50, 1499])


def test_a_frozen_weights_one_histogram_is_drawn_and_marked(page):
    visit(page, "page=histograms")
    shows(page, "w/auto", "data.length", 1)
    expect(card(page, "w/auto").locator(".state")).to_have_text("frozen")


def test_text_is_shown_as_text_and_searched(page):
    visit(page, "page=text")
    expect(page.locator(".entry pre")).to_have_text([f"tale {step} {MARKUP}" for step in (7, 6, 5, 4, 3)])
    page.get_by_role("button", name="Show earlier").click()
    expect(page.locator(".entry")).to_have_count(7)
    page.fill("#search", "tale 2")
    expect(page.locator(".entry span")).to_have_text(["step 2"])


def test_confusion_matrices_and_precision_recall_curves(page):
    visit(page, "page=classes")
    expect(card(page, "pets").locator(".heatmap-label")).to_have_text(["3", "1", "0", "1999"])
    shows(page, "pets", "data[0].z", [[0.75, 0.25], [0, 1]])
    shows(page, "cats", "[[...data[0].x], [...data[0].y]]", [[1, 0.5], [0.5, 1]])
    expect(card(page, "cats")).to_contain_text("Average precision 0.750")


def test_an_embedding_is_searched_by_its_labels(page):
    visit(page, "page=embeddings")
    shows(page, "words", "[...data[0].x]", pytest.approx([4, 4, -4, -4], abs=1e-4))
    page.fill("#search", "king")
    shows(page, "words", "data.at(-1).text", ["king", "kingfisher"])
    expect(page.locator(".wraps td")).to_have_text(["queen", "0.970", MARKUP, "-0.970", "kingfisher", "-1.000"])


def test_every_page_fits_a_phone(page):
    page.set_viewport_size({"width": 390, "height": 800})
    too_wide = "[...document.querySelectorAll('html, main')].some(each => each.scrollWidth > 390)"
    try:
        for name in TABS:
            visit(page, f"page={name}&runs=samples&runs={SWEEP[0]}")
            wait_for(lambda: not page.evaluate(too_wide))
            assert page.locator("#body").bounding_box()["width"] == 390
            expect(page.locator(f"#to-{name}")).to_be_in_viewport(ratio=0.9)
        visit(page, "page=runs")
        page.locator(".runs").evaluate("table => table.scrollTo(0, 0)")
        expect(page.locator(".runs tbody tr").first.locator("td").nth(2)).to_be_in_viewport(ratio=1)
        page.click("#drawer")
        page.locator("#sidebar").get_by_role("button", name="None").click()
        expect(page.locator("#compare")).to_be_disabled()
        page.click("#drawer")
        expect(page.locator("#sidebar")).to_be_hidden()
    finally:
        page.set_viewport_size({"width": 1280, "height": 800})


def test_a_finger_on_a_chart_scrolls_the_page(page):
    visit(page, f"runs={SWEEP[0]}")
    shows(page, "a0/loss", "data.length", 1)
    area, session = page.locator(".nsewdrag").nth(2).bounding_box(), page.context.new_cdp_session(page)
    for kind, rise in (("touchStart", 0), ("touchMove", 40), ("touchMove", 120), ("touchEnd", 120)):
        finger = {"x": area["x"] + 50, "y": area["y"] + 150 - rise}
        session.send("Input.dispatchTouchEvent", {"type": kind, "touchPoints": [finger] * (kind != "touchEnd")})
    wait_for(lambda: page.locator("#body").evaluate("body => body.scrollTop") > 50)
    assert "zoom." not in page.url
