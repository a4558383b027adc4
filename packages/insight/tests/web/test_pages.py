"""The real server in a real browser."""

import json
import shutil
from urllib.parse import urlsplit

import numpy as np
import pytest
from insight_browser import browsing, plotted
from insight_kit import curve_rows, insight, scalar_record, serving, wait_for, write_records, write_run
from playwright.sync_api import expect

from sporo_insight._events.items import GraphNode

pytestmark = pytest.mark.needs("chromium")
MARKUP = "<img src=x onerror=alert(1)><b>%{x}"
MODEL = [
    GraphNode("Input", outputs=["float32[8, 4]"]),
    GraphNode("MatMul", "Net/block/fc", [0], ["float32[8, 2]"], {"fc.weight": 8}, {"source": "/home/me/net.py:12"}),
    GraphNode("relu", "Net/block", [1], ["float32[8, 2]"]),
    GraphNode("add", "Net", [0, 2], ["float32[8, 2]"]),
]


def write_full_run(folder, rate):
    rng = np.random.default_rng(0)
    rows = curve_rows("loss/auto", [4 * rate, 2 * rate, np.nan, rate]) + curve_rows("epoch", [0.5, 1, 1.5, 2])
    rows += curve_rows("speed/data_wait_ms", [3, 3]) + curve_rows("speed/compute_ms", [1, 1]) + curve_rows(MARKUP, [1])
    for step in (1, 2, 3):
        rows += [(step, "histogram", "fc.weight/auto", rng.normal(size=99)), (step, "tensor", "grid", np.eye(2) * step)]
        rows += [(step, "image", "sample", rng.uniform(size=(2, 3, 4, 4)))]
    rows += [(1, "graph", "model", MODEL), (1, "graph", "program", [GraphNode("MatMul + relu")])]
    write_run(folder, [*rows, (1, "graph", "pipeline", [GraphNode("Batch")]), (1, "facts", "lineage", {"rate": rate})])
    (folder / "profiler").mkdir()
    span = {"name": "Conv", "ph": "X", "ts": 0, "dur": 2500, "args": {"layer": "Net/conv", "flops": 5e6}}
    (folder / "profiler/trace.json").write_text(json.dumps({"traceEvents": [span]}))


def test_every_page(tmp_path):
    base = tmp_path / "runs"
    for name, rate in (("try-seed1", 1), ("try-seed2", 3), (MARKUP, 0.5)):
        write_full_run(base / name, rate)
    with serving(tmp_path, base, "--url-path-prefix", "/team") as address, browsing(address) as page:
        check_curves(page)
        check_runs(page)
        check_graph(page)
        check_samples(page)
        page.click("#to-profile")
        expect(page.locator("#body")).to_contain_text("75% waiting for data")
        expect(page.locator(".ranking tbody td")).to_have_text(
            [each for name in ("Conv", "Net/conv") for each in (name, "2.50", "100.0%", "1", "2.0")]
        )
        page.click("#to-health")
        expect(page.locator(".finding").first).to_contain_text("First NaN or infinitystep 3")
        page.fill("#search", "no such run")
        expect(page.locator(".empty h2")).to_have_text("Nothing matches")
        assert page.request.get(address.removesuffix("team/")).url == address
        page.click("#theme")
        page.reload()
        expect(page.locator("html")).to_have_attribute("data-theme", "dark")
        expect(page.locator("#to-health")).to_have_attribute("aria-pressed", "true")


def press(page, label):
    page.locator("#options").get_by_role("button", name=label, exact=True).click()


def check_curves(page):
    def wait_until(expression, expected):
        wait_for(lambda: plotted(page, "loss/auto", expression) == expected)

    wait_until(
        "data.slice(-2).map(each => [each.mode, [...each.y].map(String)])",
        [["lines+markers", ["4", "2", "NaN", "1"]], ["markers", ["0.97"]]],
    )
    expect(page.locator(".card h2", has_text=MARKUP)).to_have_count(1)
    press(page, "Epoch")
    wait_until("[...data[0].x]", [0.5, 1, 1.5, 2])
    press(page, "Log")
    wait_until("layout.yaxis.type", "log")
    page.get_by_label("Group").select_option("name")
    wait_until("data.find(each => each.name === 'try (mean of 2)')?.y[0]", 8)
    page.fill("#search", "LOSS")
    expect(page.locator(".card")).to_have_count(1)
    expect(page.locator(".legendtext").first).to_have_text(MARKUP)
    assert page.locator("#body img, #sidebar img, #sidebar b").count() == 0
    with page.expect_download() as table:
        page.get_by_role("link", name="CSV").click()
    assert table.value.path().read_text().count("loss/auto") == 12
    with page.expect_download() as picture:
        page.get_by_role("button", name="PNG").click()
    assert picture.value.path().read_bytes().startswith(b"\x89PNG")


def check_runs(page):
    names = page.locator(".runs .run")
    page.click("#to-runs")
    page.get_by_role("button", name="min loss").click()
    expect(names).to_have_text([MARKUP, "try-seed1", "try-seed2"])
    page.get_by_role("button", name="min loss ↑").click()
    expect(names).to_have_text(["try-seed2", "try-seed1", MARKUP])
    names.first.click()
    wait_for(lambda: plotted(page, "From settings to results", "data.length") == 2)
    page.fill("#search", "try")
    expect(names).to_have_count(2)


def check_graph(page):
    nodes = page.locator(".node b")
    page.click("#to-graph")
    expect(nodes).to_have_text(["Input", "block", "add"])
    page.locator(".node", has_text="block").click()
    expect(nodes).to_have_text(["Input", "fc · MatMul", "relu", "add"])
    page.locator(".node", has_text="MatMul").click()
    expect(page.locator(".details dd")).to_have_text(
        ["Net/block/fc", "me/net.py:12", "float32[8, 2]", "8", "fc.weight"]
    )
    press(page, "Collapse")
    expect(nodes).to_have_count(3)
    page.fill("#search", "relu")
    expect(page.locator(".node.match b")).to_have_text(["relu"])
    for label, node in (("Compiled program", "MatMul + relu"), ("Data pipeline", "Batch")):
        press(page, label)
        expect(nodes).to_have_text([node])


def check_samples(page):
    page.click("#to-histograms")
    wait_for(lambda: plotted(page, "fc.weight/auto", "data.length") == 3)
    page.click("#to-images")
    page.wait_for_function("() => document.querySelector('.picture img')?.naturalWidth === 8")
    page.click("#to-tensors")
    wait_for(lambda: plotted(page, "grid", "data[0].z") == [[3, 0], [0, 3]])
    page.get_by_title("Previous step").click()
    wait_for(lambda: plotted(page, "grid", "data[0].z") == [[2, 0], [0, 2]])


def test_a_live_curve_grows_refines_on_zoom_and_keeps_the_zoom(tmp_path):
    base = tmp_path / "runs"
    base.mkdir()

    def append(steps):
        write_records(base / "live", [scalar_record("loss", step, 9 if step == 777 else step % 2) for step in steps])

    def now(expression):
        return plotted(page, "loss", expression)

    with serving(tmp_path, base) as address, browsing(address) as page:
        expect(page.locator(".empty h2")).to_have_text("No runs yet")
        append(range(10_000))
        wait_for(lambda: now("data[0].x.at(-1)") == 9_999)
        assert (now("data[0].x.length < 1000"), now("Math.max(...data[0].y)")) == (True, 9)
        append(range(10_000, 11_000))
        wait_for(lambda: now("data[0].x.at(-1)") == 10_999)

        area = page.locator(".nsewdrag").first.bounding_box()
        page.mouse.move(area["x"] + 0.5 * area["width"], area["y"] + 50)
        page.mouse.down()
        page.mouse.move(area["x"] + 0.58 * area["width"], area["y"] + 50, steps=4)
        page.mouse.up()
        wait_for(lambda: now("data[0].x.at(-1) - data[0].x[0] === data[0].x.length - 1"))  # every point is there
        zoom = now("layout.xaxis.range")
        append([6_000])  # a resume from inside the zoomed part
        wait_for(lambda: now("data[0].x.at(-1)") == 6_000)
        assert now("layout.xaxis.range") == pytest.approx(zoom)
        page.reload()
        assert wait_for(lambda: now("layout.xaxis.range")) == pytest.approx(zoom)

        write_records(base / "live", [b"rubbish, and enough of it"])
        expect(page.locator(".notice").first).to_contain_text("is damaged in one place")
        shutil.rmtree(base / "live")
        expect(page.locator(".empty h2")).to_have_text("No runs yet")


def test_a_page_says_when_its_server_stops_and_goes_on_when_it_is_back(tmp_path):
    write_records(tmp_path / "runs/live", [scalar_record("loss", 1, 1)])
    with serving(tmp_path, tmp_path / "runs") as address, browsing(address, may_fail="ERR_|did not respond") as page:
        wait_for(lambda: plotted(page, "loss", "data[0].x.at(-1)") == 1)
        expect(page.locator("#offline")).to_be_hidden()
        insight(tmp_path, "stop")
        expect(page.locator("#offline")).to_be_visible()
        page.click("#options >> text=Log")
        write_records(tmp_path / "runs/live", [scalar_record("loss", 2, 2)])
        insight(tmp_path, "start", "--summary-base-dir", tmp_path / "runs", "--port", urlsplit(address).port)
        wait_for(lambda: plotted(page, "loss", "[data[0].x.at(-1), layout.yaxis.type]") == [2, "log"])
        expect(page.locator("#offline")).to_be_hidden()
