"""The `insight` command, and the server's guards."""

import csv
import json
import os
import socket
import subprocess
import sys

import numpy as np
import pytest
from insight_kit import curve_rows, insight, loaded, serving, write_run

from sporo_insight._web import shell
from sporo_insight._web.app import create_app
from sporo_insight._web.view import View, digest


def test_start_status_and_stop(tmp_path):
    with serving(tmp_path, tmp_path, "--url-path-prefix", "team/runs/") as address:
        assert address.endswith("/team/runs/")
        assert address in insight(tmp_path, "status").stdout
        assert insight(tmp_path, "stop").stdout == f"Stopped the dashboard at {address}\n"
        assert insight(tmp_path, "status").returncode == 1


def test_the_foreground_server_stays_until_it_is_told_to_end(tmp_path):
    command = [sys.executable, "-m", "sporo_insight", "start", "--foreground", "--port", "0"]
    environment = os.environ | {"XDG_STATE_HOME": str(tmp_path)}
    with subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert "http://127.0.0.1:" in process.stdout.readline()
            assert f"process {process.pid}" in insight(tmp_path, "status").stdout
        finally:
            process.terminate()
    assert (process.returncode, list(tmp_path.rglob("*.json"))) == (0, [])


def test_stop_leaves_alone_a_process_that_took_a_dead_servers_number(tmp_path):
    insight(tmp_path, "status")
    (folder,) = tmp_path.glob("*/*")
    with subprocess.Popen([sys.executable, "-c", "input()"], stdin=subprocess.PIPE) as bystander:
        stale = {"address": "", "port": 8080, "base": "", "process": bystander.pid}
        (folder / f"8080-{bystander.pid}.json").write_text(json.dumps(stale))
        assert "no dashboard of yours" in insight(tmp_path, "stop").stderr
        bystander.communicate(b"\n")
    assert bystander.returncode == 0


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ("start --summary-base-dir {folder}/absent --port {port}", "absent does not exist"),
        ("start --summary-base-dir {folder} --port {port}", "port {port} of 127.0.0.1: Address already in use"),
        ("start --port 70000", "70000 is not between"),
        ("start --port {port} --url-path-prefix /../x", "is not a path"),
        ("start --port {port} --token a&b", "a token may hold only"),
        ("export --summary-base-dir {folder}", "no curves"),
        ("export --tag (", "not a regular expression"),
    ],
)
def test_a_mistake_gives_one_line(tmp_path, arguments, words):
    with socket.create_server(("127.0.0.1", 0)) as busy:
        names = {"folder": tmp_path, "port": busy.getsockname()[1]}
        done = insight(tmp_path, *[each.format(**names) for each in arguments.split()])
    assert done.returncode
    assert words.format(**names) in done.stderr
    assert done.stderr.count("\n") == 1


def test_export_writes_every_point_and_no_formula(tmp_path):
    write_run(tmp_path / "=run", curve_rows('@a,"é"\nb', [0.1, -2, np.nan]) + curve_rows("other", [1]))
    done = insight(tmp_path, "export", "--summary-base-dir", tmp_path, "--tag", "é", "--output", tmp_path / "out.csv")
    assert done.returncode == 0, done.stderr
    with open(tmp_path / "out.csv", encoding="utf-8", newline="") as file:
        rows = [(row["run"], row["tag"], row["step"], row["value"]) for row in csv.DictReader(file)]
    assert rows == [("'=run", '\'@a,"é"\nb', str(step), value) for step, value in enumerate(["0.1", "-2.0", "nan"], 1)]


def test_export_removes_what_a_killed_export_left_and_nothing_else(tmp_path):
    write_run(tmp_path / "run", curve_rows("loss", [1]))
    (folder := tmp_path / "out").mkdir()
    killed = "_cli._write_whole(pathlib.Path(sys.argv[1]), map(os._exit, [9]))"
    code = f"import os, pathlib, sys; from sporo_insight import _cli; {killed}"
    assert subprocess.run([sys.executable, "-c", code, folder / "old.csv"], check=False).returncode == 9
    assert len(os.listdir(folder)) == 1
    (running := folder / f".other.csv.insight{os.getpid()}.tmp").touch()
    assert insight(tmp_path, "export", "--summary-base-dir", tmp_path, "--output", folder / "new.csv").returncode == 0
    assert sorted(os.listdir(folder)) == [running.name, "new.csv"]


@pytest.fixture(scope="module")
def store(tmp_path_factory):
    base = tmp_path_factory.mktemp("base")
    odd = [np.zeros(0), np.array(1.0), np.array([np.nan, np.inf]), np.array([-1e308, 1e308]), np.ones((2, 3, 4), bool)]
    rows = [(1, kind, f"{kind}{at}", each) for at, each in enumerate(odd) for kind in ("histogram", "tensor")]
    flat = [np.zeros((0, 0)), np.ones((1, 1)), np.full((2, 2), np.nan), np.array([[-1e308, 1e308], [1e308, 0]])]
    for at, each in enumerate(flat):
        rows += [(at, "embedding", "e", (each, {})), (1, "tensor", f"confusion{at}", each), (1, "text", "t", "")]
    rows += [(1, "pr_curve", "none", np.zeros((6, 1))), (1, "pr_curve", "nan", np.full((6, 3), np.nan))]
    rows += [(1, "tensor", "confusion", np.ones(3))]
    rows += [(1, "image", "x", np.ones((1, 1, 2, 2))), (1, "facts", "lineage", {"a": float("nan"), "b": "x"})]
    write_run(base / "run1", rows + curve_rows("loss", [np.nan, np.inf]) + curve_rows("epoch", [1]))
    write_run(base / "run2", [*curve_rows("loss", [3e38, 0, -3e38]), (1, "facts", "lineage", {"a": [1], "b": 10**400})])
    write_run(base / "nothing", [])
    (base / "run1/profiler").mkdir()
    (base / "run1/profiler/trace.json").write_text('{"traceEvents": [')
    return loaded(base)


@pytest.mark.parametrize(
    ("host", "status"),
    [
        ("localhost:8080", 200),
        ("127.0.0.1:1", 200),
        ("[::1]:80", 200),
        ("other.test", 403),
        ("localhost.other.test", 403),
        ("127.0.0.1.other.test:80", 403),
    ],
)
def test_only_local_host_headers_are_answered(store, host, status):
    client = create_app(store).test_client()  # which opens no socket
    assert {client.get(path, headers={"Host": host}).status_code for path in ("/", "/curves.csv")} == {status}
    assert create_app(store, local_name=None).test_client().get("/", headers={"Host": host}).status_code == 200


def test_no_request_reaches_a_file_outside_the_base_folder(store):
    outside = store.base.with_name("outside")
    write_run(outside, [*curve_rows("private", [1]), (1, "image", "x", np.ones((1, 1, 2, 2)))])
    (outside / "note.txt").write_text("private")
    client, climb = create_app(store).test_client(), "../" * 20 + str(outside / "note.txt")
    assert client.get("/image?run=run1&tag=x&step=1").mimetype == "image/png"
    assert client.get("/image?run=../outside&tag=x&step=1").status_code == 404
    for path in ("/curves.csv?runs=../outside", f"/assets/{climb}", f"/{climb}", f"/assets/{outside}/note.txt"):
        assert b"private" not in client.get(path).data


@pytest.mark.parametrize("page", shell.TABS)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_every_page_survives_odd_values_and_stale_links(store, page):
    zoom = f"zoom.{digest('loss')}.x"
    queries = ["", "run=nothing&runs=", "run=gone&runs=gone", "run=run1&style=bands&y=log&x=epoch&sort=b&group=b"]
    queries += [f"group=name&smooth=0.9&x=time&{zoom}=50,40", f"show=nan&smooth=1&{zoom}=a&q=((&graph=x&node=99"]
    queries += [f"run=run1&step.{digest('e')}={step}&q=row&left=run1&right=run1&columns=all" for step in range(4)]
    queries += [f"run=run1&entries.{digest('t')}=1e99&axis0.{digest('tensor4')}=1e99&metrics=1&metric=x&q=%FF"]
    for query in queries:
        regions, _ = shell.render(View(store, f"page={page}&{query}"))
        assert regions["body"].children is not None
