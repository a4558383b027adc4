"""Loss landscapes, against the losses that NumPy works out for a linear model."""

import numpy as np
import pytest
from insight_browser import browsing, plotted
from insight_kit import loaded, serving, wait_for
from playwright.sync_api import expect

import sporo as ms
from sporo import nn, train

X = np.random.default_rng(0).normal(size=(20, 2)).astype(np.float32) * np.float32([1, 3])
Y = X @ np.float32([[2], [-1]])
BATCHES = [(X[start : start + 8], Y[start : start + 8]) for start in range(0, 20, 8)]  # the last is short
OPTIONS = {"landscape_size": 7, "intervals": [[1, 2, 3, 4], [4, 5, 6]]}


def parts(net=None):
    net = net or nn.Dense(2, 1, "ones", has_bias=False)
    return ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.03)), net, BATCHES, {"Loss": train.Loss()}


def trained(folder, epochs=2, net=None, **options):
    """The first layer's weight after each step."""
    (model, net, *_), weights = parts(net), []
    keeper = train.LambdaCallback(on_train_step_end=lambda _: weights.append(net.trainable_params()[0].tolist()[0]))
    collector = ms.SummaryCollector(folder, collect_specified_data={"collect_landscape": OPTIONS | options})
    model.train(epochs, BATCHES, [collector, keeper])
    return np.array(weights)


def generated(folder, *arguments, make=parts, **named):
    ms.SummaryLandscape(folder).gen_landscapes_with_multi_process(make, *arguments, **named)
    facts = loaded(named.get("output", folder)).runs["."].facts
    return {tag.removeprefix("landscape/"): each for tag, each in facts.items() if tag.startswith("landscape/")}


def loss_of(weights, rows=16):
    return ((weights @ X[:rows].T - Y[:rows, 0]) ** 2).mean(-1)


@pytest.mark.parametrize(("unit", "period"), [("step", 1), ("epoch", 3)])
def test_the_plane_of_two_weights_holds_their_path_and_their_losses(tmp_path, unit, period):
    weights = trained(tmp_path, 6, unit=unit)[period - 1 :: period][:4]
    found = generated(tmp_path, device_ids=[0])
    assert list(found) == [f"{unit} 1-4", f"{unit} 4-6", f"{unit} 6"]
    landscape = found[f"{unit} 1-4"]
    path = np.array(landscape["path"])
    assert pytest.approx(np.stack([loss_of(weights)] * 2), rel=1e-3) == path[:, 2:].T
    axes = np.linalg.lstsq(path[:, :2], weights - weights[-1])[0]
    assert axes @ axes.T == pytest.approx(np.eye(2), abs=1e-5)  # it only turns the space of the weights
    grid = np.stack(np.meshgrid(landscape["x"], landscape["y"]), -1)
    assert np.array(landscape["z"]) == pytest.approx(loss_of(weights[-1] + grid @ axes), rel=1e-3, abs=1e-6)
    assert (grid.min((0, 1)) < path[:, :2].min(0)).all()
    assert (grid.max((0, 1)) > path[:, :2].max(0)).all()
    assert (landscape["samples"], landscape["step"], sum(landscape["shares"])) == (16, 4 * period, pytest.approx(1))


def test_the_result_lies_between_directions_as_long_as_the_weights(tmp_path):
    last = trained(tmp_path)[5]
    changes = {"create_landscape": {"train": False}, "num_samples": 5, "landscape_size": 3}
    (landscape,) = generated(tmp_path, changes, output=tmp_path / "apart").values()
    directions = np.random.default_rng(0).normal(size=(2, 2))
    directions *= np.linalg.norm(last) / np.linalg.norm(directions, axis=1, keepdims=True)
    grid = np.stack(np.meshgrid([-1, 0, 1], [-1, 0, 1]), -1)
    assert np.array(landscape["z"]) == pytest.approx(loss_of(last + grid @ directions, rows=5), rel=1e-4)


@pytest.mark.parametrize("mode", [ms.GRAPH_MODE, ms.PYNATIVE_MODE])
def test_it_repeats_itself_and_leaves_the_network_as_it_was(tmp_path, mode):
    net = nn.SequentialCell(nn.Dense(2, 4), nn.BatchNorm1d(4), nn.Dropout(p=0.5), nn.Dense(4, 1))
    ms.set_context(mode=mode)
    try:
        trained(tmp_path, 3, net, landscape_size=3)
        before = [each.tolist() for each in net.get_parameters()]
        first, second = (generated(tmp_path, make=lambda: parts(net), output=tmp_path / name) for name in "ab")
    finally:
        ms.set_context(mode=ms.PYNATIVE_MODE)
    assert first == second
    assert ([each.tolist() for each in net.get_parameters()], net[2].training) == (before, True)


def test_a_rerun_has_only_its_own_weights_and_cleaning_spares_other_files(tmp_path):
    trained(tmp_path)
    trained(tmp_path, epochs=1)
    with pytest.raises(ValueError, match=r"no weights were saved at step \[4, 5, 6\], but only at \[1, 2, 3\]"):
        generated(tmp_path)
    assert list(generated(tmp_path, {"intervals": [[1, 2, 3]]})) == ["step 1-3", "step 3"]
    (tmp_path / "ckpt_dir/best.ckpt").touch()
    ms.SummaryLandscape(tmp_path).clean_ckpt()
    assert [path.name for path in (tmp_path / "ckpt_dir").iterdir()] == ["best.ckpt"]
    with pytest.raises(FileNotFoundError, match="collect_landscape"):
        generated(tmp_path)


@pytest.mark.parametrize(
    ("changes", "make", "words"),
    [
        ({"landscape_size": 257}, parts, "from 3 to 256"),
        ({"unit": "epoch"}, parts, "saved by step"),
        ({"num_samples": 0}, parts, "num_samples"),
        ({"intervals": [1, 2, 3]}, parts, "a list of lists"),
        ({"intervals": [[1, 2, 2]]}, parts, "three different"),
        ({"create_landscape": {"test": True}}, parts, "create_landscape"),
        (None, lambda: parts()[:3], r"must return \(model"),
        (None, lambda: (*parts()[:3], {"mae", "mse"}), "one train.Loss"),
        (None, lambda: (parts()[0], *parts()[1:]), "the loss of the network"),
        (None, lambda: parts(nn.Dense(2, 1)), "lacks bias"),
    ],
)
def test_what_cannot_be_drawn_is_named(tmp_path, changes, make, words):
    trained(tmp_path)
    with pytest.raises((TypeError, ValueError), match=words):
        generated(tmp_path, changes, make=make)


@pytest.mark.slow
@pytest.mark.needs("chromium")
def test_the_page_draws_contours_and_surfaces_with_the_path(tmp_path):
    weights = trained(tmp_path / "run")
    expected, title = generated(tmp_path / "run")["step 1-4"], "run · step 1-4"
    with serving(tmp_path, tmp_path) as address, browsing(f"{address}?page=landscape&q=1-4") as page:
        wait_for(lambda: plotted(page, title, "data.map(each => each.type)") == ["contour", "scatter"])
        assert plotted(page, title, "data[0].z") == expected["z"]
        expect(page.locator(".scatterlayer .point")).to_have_count(4)
        page.get_by_text("3-D").click()
        page.get_by_text("Log", exact=True).click()
        wait_for(lambda: plotted(page, title, "layout.scene?.zaxis.title.text") == "log₁₀ loss")
        assert plotted(page, title, "data[1].z") == pytest.approx(np.log10(loss_of(weights[:4])), abs=1e-3)
        expect(page.locator(".gl-container canvas")).to_be_visible()
        page.set_viewport_size({"width": 390, "height": 800})  # a scene that is taller than wide loses its loss axis
        wait_for(
            lambda: plotted(page, title, "250 < layout.height && layout.height < layout.width && layout.width < 390")
        )


def test_a_network_that_writes_to_its_input_gets_the_same_sample_at_every_point(tmp_path):
    class Shifted(nn.Dense):
        def construct(self, x):
            return super().construct(x.sub_(1))

    net, x = Shifted(2, 1), np.random.default_rng(0).normal(size=(8, 2)).astype(np.float32)
    model, batches = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params(), 0.01)), [(x, x[:, :1])]
    options = {"collect_landscape": {"intervals": [[1, 2, 3]], "landscape_size": 3}}
    model.train(3, batches, [ms.SummaryCollector(tmp_path, collect_specified_data=options)])
    ms.SummaryLandscape(tmp_path).gen_landscapes_with_multi_process(lambda: (model, net, batches, {"L": train.Loss()}))
    expected = (((x - 1) @ net.weight.asnumpy().T + net.bias.asnumpy() - x[:, :1]) ** 2).mean()
    assert loaded(tmp_path).runs["."].facts["landscape/step 3"]["z"][1][1] == pytest.approx(expected, rel=1e-5)
