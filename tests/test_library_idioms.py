"""What libraries and launch scripts that were written for MindSpore rely on."""

import os
import pickle
import subprocess
import sys

import numpy as np
import pytest
from scipy import special, stats

import sporo as ms
import sporo.dataset as ds
from sporo import Tensor, mint, nn, ops

X = np.random.default_rng(0).normal(size=(2, 3, 4)).astype(np.float32)
MODES = pytest.mark.parametrize("wrap", [lambda function: function, ms.jit], ids=["pynative", "jit"])


def test_a_cell_takes_a_keyword_called_cls():
    class Loss(nn.Cell):
        def __init__(self, cls):
            super().__init__()
            self.gain = cls

        def construct(self, cls):
            return cls * self.gain

    assert Loss(cls=2)(cls=Tensor(3)) == 6


@MODES
def test_identity_keeps_containers(wrap):
    first, [second, number] = wrap(lambda x: ops.identity((x, [x[0], 3])))(Tensor(X))
    assert (first.tolist(), second.tolist(), number) == (X.tolist(), X[0].tolist(), 3)


@MODES
@pytest.mark.parametrize(
    ("use", "expected"),
    [
        (lambda x: x.max(2) < 1, X.max(2) < 1),
        (lambda x: 1 - x.min(1) * 2, 1 - X.min(1) * 2),
        (lambda x: x.max(1) - x.min(1), np.ptp(X, 1)),
        (lambda x: x[:, 0] == x.max(1), X[:, 0] == X.max(1)),
        (lambda x: x / x.max(2, True), X / X.max(2, keepdims=True)),
        (lambda x: x.max(-2).expand_dims(-1), X.max(-2)[..., None]),
        (lambda x: ops.softmax(x.max(0)), special.softmax(X.max(0), -1)),
        (lambda x: ops.maximum(x.max(0), 1), np.maximum(X.max(0), 1)),
        (lambda x: ops.sum(x.max(0)), X.max(0).sum()),
        (lambda x: ops.reshape(x.max(0), (12,)), X.max(0).ravel()),
        (lambda x: ops.stack([x.max(0), x.min(0)]), np.stack([X.max(0), X.min(0)])),
        (lambda x: ms.grad(lambda y: y.max(2).sum())(x), X.max(2, keepdims=True) == X),
        (lambda x: x.max(2)[1], X.argmax(2)),
        (lambda x: x.min(dim=2).indices, X.argmin(2)),
        (lambda x: (x.max(2) + (x,))[2], X),
    ],
)
def test_the_pair_of_max_stands_for_its_values(wrap, use, expected):
    use = wrap(use)
    for _ in range(4):  # PyNative compiles an op that it sees again
        np.testing.assert_allclose(use(Tensor(X)).asnumpy(), expected, rtol=1e-5)


@MODES
def test_the_pair_of_max_is_still_a_pair(wrap):
    values, indices = pickle.loads(pickle.dumps(wrap(lambda x: x.max(1))(Tensor(X))))
    assert (values.tolist(), indices.tolist()) == (X.max(1).tolist(), X.argmax(1).tolist())


def test_no_grad_can_be_subclassed_and_entered_again():
    class Off(ms._no_grad):
        pass

    @Off()
    def power(x, n):
        return x * power(x, n - 1) if n else 1

    assert ms.grad(lambda x: power(x, 2) * x)(Tensor(3.0)) == 9


def test_a_process_outside_a_job_is_a_world_of_one(monkeypatch):
    assert (mint.distributed.get_world_size(), mint.distributed.get_rank()) == (1, 0)
    assert not mint.distributed.is_initialized()
    monkeypatch.setenv("WORLD_SIZE", "2")
    monkeypatch.setenv("RANK", "1")
    with pytest.raises(RuntimeError, match="has not joined"):
        mint.distributed.get_world_size()


def test_a_row_that_is_a_generator_and_a_sampler_that_is_only_indexable():
    class Rows:
        def __len__(self):
            return 3

        def __getitem__(self, i):
            return (i * factor for factor in (1, 10))

    class Backwards(Rows):
        def __getitem__(self, i):
            return 2 - i  # and no IndexError at its end

    data = ds.GeneratorDataset(Rows(), ["x", "y"], sampler=Backwards())
    assert [(x.item(), y.item()) for x, y in data] == [(2, 20), (1, 10), (0, 0)]


def test_a_step_that_branches_on_finite_gradients_stays_compiled():
    weight = ms.Parameter(Tensor(0.0))

    @ms.jit
    def step(x):
        if ms.amp.all_finite((x,)):
            ops.assign_add(weight, x)

    inputs = [Tensor(x) for x in (1.0, np.inf, 2.0, np.inf)]
    for x in inputs:
        step(x)
    calls = []
    sys.setprofile(lambda frame, *_: calls.append(frame.f_code.co_name))
    try:
        for x in inputs:
            step(x)
    finally:
        sys.setprofile(None)
    assert weight.item() == 6
    assert "all_finite" not in calls


@MODES
def test_in_place_sums(wrap):
    def written(x):
        x = x.copy()
        x[1].index_add_(1, Tensor([3, 3]), x[0, :, :2], alpha=2)
        return x.scatter_add_(0, Tensor([[[1]], [[1]]]), ops.ones((2, 1, 1)))

    expected = X.copy()
    expected[1, :, 3] += 2 * X[0, :, :2].sum(1)
    expected[1, 0, 0] += 2
    np.testing.assert_allclose(wrap(written)(Tensor(X)), expected, rtol=1e-5)


@MODES
@pytest.mark.parametrize(
    ("collapses", "losses", "slope"),
    [(False, [3.2719808, 2.4611518], -0.1141267), (True, [4.305096, 2.4611518], 0.0046782)],
)
def test_ctc_with_sparse_targets_gives_mindspores_numbers(wrap, collapses, losses, slope):
    x = Tensor(np.random.default_rng(0).normal(size=(5, 2, 3)).astype(np.float32))
    places, padded = Tensor([[0, 0], [0, 1], [0, 2], [1, 0], [1, 1]]), Tensor([0, 0, 2, 1, 2])
    loss = wrap(lambda x: ops.CTCLoss(collapses)(x, places, padded, Tensor([5, 4])))
    np.testing.assert_allclose(loss(x)[0], losses, rtol=1e-5)
    assert loss(x)[1][0, 0, 0].item() == pytest.approx(slope, abs=1e-5)
    np.testing.assert_allclose(ms.grad(lambda x: loss(x)[0].sum())(x), loss(x)[1], atol=1e-6)


def test_ctc_with_a_target_that_is_too_long():
    inputs = ops.zeros((1, 1, 3)), Tensor([[0, 0], [0, 1]]), Tensor([0, 1]), Tensor([1])
    assert ops.CTCLoss(ignore_longer_outputs_than_inputs=True)(*inputs)[0].tolist() == [0]
    with pytest.raises(ValueError, match="more steps"):
        ops.CTCLoss()(*inputs)


def test_dynamic_rnn_is_an_lstm_with_its_gates_in_another_order():
    lstm, h, c = nn.LSTM(4, 2), ops.randn(1, 3, 2), ops.randn(1, 3, 2)
    order = [0, 1, 4, 5, 2, 3, 6, 7]
    w = ops.cat([lstm.weight_ih_l0, lstm.weight_hh_l0], 1)[order].T
    b = (lstm.bias_ih_l0 + lstm.bias_hh_l0)[order] - Tensor([0.0, 0, 0, 0, 1, 1, 0, 0])
    y, _, cells, *_ = ops.DynamicRNN(forget_bias=1.0)(Tensor(X), w, b, None, h, c)
    expected, (_, last) = lstm(Tensor(X), (h, c))
    np.testing.assert_allclose(y, expected, atol=1e-5)
    np.testing.assert_allclose(cells[-1:], last, atol=1e-5)


def test_the_status_of_floats():
    assert [ops.FloatStatus()(Tensor([1.0, x])).item() for x in (2.0, np.nan, -np.inf)] == [0, 1, 1]
    with pytest.raises(RuntimeError, match="all_finite"):
        ops.NPUAllocFloatStatus()()


def test_small_operators():
    np.testing.assert_allclose(ops.Einsum("bij,bkj->bik")((Tensor(X), Tensor(X))), X @ X.swapaxes(1, 2), atol=1e-5)
    assert ops.Eps()(Tensor([5.0])).tolist() == [2**-23]
    assert set(mint.randint_like(ops.zeros(200, ms.int32), 1, 3).tolist()) == {1, 2}
    assert mint.functional.linear is mint.nn.functional.linear
    np.testing.assert_allclose(mint.linalg.norm(Tensor(X), 2, (1, 2)), np.linalg.norm(X, 2, (1, 2)), rtol=1e-5)


def test_distributions():
    ms.set_seed(0)
    gumbel, known = nn.probability.distribution.Gumbel(1.0, 2.0), stats.gumbel_r(1, 2)
    found = gumbel.log_prob(0.5), gumbel.cdf(0.5), gumbel.mean(), gumbel.entropy()
    np.testing.assert_allclose(found, [known.logpdf(0.5), known.cdf(0.5), known.mean(), known.entropy()], rtol=1e-5)
    assert stats.kstest(gumbel.sample((2000,)).asnumpy(), known.cdf).pvalue > 1e-3
    classes = nn.probability.distribution.Categorical(logits=Tensor([[0.0, np.log(3), -np.inf]], ms.float32))
    np.testing.assert_allclose(classes.entropy(), [stats.entropy([1, 3])], rtol=1e-5)
    np.testing.assert_allclose(classes("prob", Tensor([[1], [0]])), [[0.75], [0.25]], rtol=1e-5)
    shares = np.bincount(classes.sample((4000,)).asnumpy()[:, 0], minlength=3) / 4000
    np.testing.assert_allclose(shares, [0.25, 0.75, 0], atol=0.03)


def test_data_sink_goes_on_into_the_next_epoch():
    total = ms.Parameter(Tensor(0))
    data = ds.NumpySlicesDataset([1, 10, 100], ["x"], shuffle=False)
    step = ms.data_sink(lambda x: ops.assign_add(total, x) + 0, data, sink_size=2, jit_config=ms.JitConfig())
    assert [step().item() for _ in range(3)] == [11, 112, 222]


def test_a_shell_script_has_the_alias_and_mindspores_commands(tmp_path):
    (tmp_path / "train.py").write_text(
        "import sys\nfrom mindspore import communication as c, mint\nc.init()\n"
        "both = mint.zeros((2,))\nmint.distributed.all_gather_into_tensor(both, mint.ones((1,)) * c.get_rank())\n"
        "assert both.tolist() == [0, 1] and mint.distributed.is_initialized()\n"
        "open(f'rank{c.get_rank()}of{c.get_group_size()}', 'w').write(sys.argv[1])"
    )
    (tmp_path / "my train.sh").write_text("""
        set -e
        python -c 'import mindspore as ms; print(ms.__name__)
ms.export(ms.nn.Dense(1, 1, "ones", "ones"), ms.ops.ones((1, 1)), file_name="net", file_format="ONNX")'
        onnx2mindir net.onnx net.mindir
        mindinsight --version
        msrun --worker_num=2 --local_worker_num=2 --join=True --log_dir=logs train.py "$1"
        exit 7
    """)
    command = [sys.executable, "-m", "sporo", "run", "my train.sh", "two words"]
    environment = os.environ | {"PATH": os.defpath}
    done = subprocess.run(
        command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=150, check=False
    )
    assert done.returncode == 7, done.stderr
    assert done.stdout.startswith("sporo\nsporo-insight ")
    assert [(tmp_path / f"rank{rank}of2").read_text() for rank in (0, 1)] == ["two words"] * 2
    assert nn.GraphCell(ms.load(str(tmp_path / "net.mindir")))(Tensor([[2.0]])).item() == 3
