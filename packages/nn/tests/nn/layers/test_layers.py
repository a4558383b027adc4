"""Every layer of `nn`: values, gradients, tracing, first values, names and errors."""

import copy

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from layer_cases import LAYERS
from layer_tools import assert_close, each_check, label, uniform

import sporo as ms
from sporo import Tensor, nn, ops
from sporo.nn import _layers

quick = settings(max_examples=40, deadline=None, derandomize=True)


@pytest.mark.parametrize(("case", "verify"), each_check(LAYERS), ids=label)
def test_layer(case, verify):
    verify(case)


def test_the_table_has_every_layer():
    sparse = {"SparseTensorDenseMatmul", "SparseToDense"}  # whose arguments are not all dense tensors
    assert set(_layers.__all__) - set(map(str, LAYERS)) == {"RNNCellBase", "Swish", "get_activation", *sparse}
    assert nn.Swish is nn.SiLU


@pytest.mark.parametrize("wrap", [lambda cell: cell, ms.jit])
def test_the_sparse_layers_agree_with_a_dense_matrix(wrap):
    indices, values, x = Tensor([[1, 0], [0, 2]]), Tensor([2.0, -3.0]), np.arange(8, dtype=np.float32).reshape(4, 2)
    matrix = np.array([[0, 0, -3], [2, 0, 0]])
    assert wrap(nn.SparseToDense())(ms.COOTensor(indices, values, (2, 3))).tolist() == matrix.tolist()
    product = wrap(nn.SparseTensorDenseMatmul(True, True))(indices, values, (2, 3), Tensor(x))
    assert product.tolist() == (matrix.T @ x.T).tolist()


@pytest.mark.parametrize(
    ("function", "layer", "rank"),
    [
        (lambda x: ops.max_pool3d(x, 2, None, 1, 2, True, True), nn.MaxPool3d(2, 2, "pad", 1, 2, True, True), 3),
        (lambda x: ops.avg_pool3d(x, 3, 2, 1, True, False), nn.AvgPool3d(3, 2, "pad", 1, True, False), 3),
        (lambda x: ops.adaptive_avg_pool1d(x, 2), nn.AdaptiveAvgPool1d(2), 1),
        (lambda x: ops.adaptive_avg_pool3d(x, (2, None, 3)), nn.AdaptiveAvgPool3d((2, None, 3)), 3),
        (lambda x: ops.fractional_max_pool2d(x, 2, 3, None, True), nn.FractionalMaxPool2d(2, 3, None, True), 2),
        (lambda x: ops.max_unpool1d(x, (x * 9).int(), 3, 2, 1), lambda x: nn.MaxUnpool1d(3, 2, 1)(x, (x * 9).int()), 1),
        (lambda x: ops.max_unpool2d(x, (x * 99).int(), 2), lambda x: nn.MaxUnpool2d(2)(x, (x * 99).int()), 2),
        (lambda x: ops.max_unpool3d(x, (x * 999).int(), 2), lambda x: nn.MaxUnpool3d(2)(x, (x * 999).int()), 3),
        (lambda x: ops.dropout1d(x, 0.3), nn.Dropout1d(0.3).set_train(), 1),
        (lambda x: ops.dropout3d(x, 0.3), nn.Dropout3d(0.3).set_train(), 3),
        (
            lambda x: ops.conv3d_transpose(x, ops.ones((4, 1, 2, 2, 2)), "pad", 1, 2, 3, 2, 1),
            nn.Conv3dTranspose(4, 2, 2, 2, "pad", 1, 3, 2, 1, weight_init="ones"),
            3,
        ),
    ],
)
def test_an_op_gives_what_its_layer_does(function, layer, rank):
    results = []
    for each in (function, layer):
        ms.set_seed(0)
        results.append(each(Tensor(uniform(2, 4, *[5] * rank))))
    for pair in zip(*results, strict=True):
        assert_close(*pair)


@quick
@given(*[st.integers(1, 4)] * 3, st.integers(1, 9), st.sampled_from(["same", "valid", "pad"]))
def test_a_transposed_convolution_is_the_adjoint_of_the_plain_one(kernel, stride, dilation, length, pad_mode):
    padding = (kernel - 1) // 2 * (pad_mode == "pad")
    arguments = {"stride": stride, "pad_mode": pad_mode, "padding": padding, "dilation": dilation, "group": 2}
    arguments["weight_init"] = Tensor(uniform(4, 3, kernel))
    x = Tensor(uniform(1, 4, length))
    spread = nn.Conv1dTranspose(4, 6, kernel, **arguments)(x)
    y = Tensor(uniform(*spread.shape))
    assert_close((spread * y).sum(), (x * nn.Conv1d(6, 4, kernel, **arguments)(y)).sum())
    assert pad_mode != "same" or spread.shape[2] == length * stride


@quick
@given(st.integers(1, 3), st.integers(1, 3), st.integers(3, 8))
def test_unpooling_puts_each_maximum_back(kernel, stride, size):
    x = Tensor(uniform(2, 2, size, size))
    maxima, positions = nn.MaxPool2d(kernel, stride, "pad", return_indices=True)(x)
    restored = nn.MaxUnpool2d(kernel, stride)(maxima, positions, x.shape)
    assert_close(restored, x.asnumpy() * np.isin(x.asnumpy(), maxima.asnumpy()))


@pytest.mark.parametrize("kind", [nn.LSTM, nn.GRU, nn.RNN])
def test_padding_past_seq_length_changes_nothing_even_if_it_is_nan(kind):
    layer, x = kind(2, 3, 2, bidirectional=True), uniform(5, 1, 2)
    x[3:] = np.nan
    both = ms.value_and_grad(lambda x, lengths: layer(x, None, lengths)[0].sum(), None, layer.trainable_params())
    (total, gradients), (want, wanted) = both(Tensor(x), Tensor([3])), both(Tensor(x[:3]), None)
    for pair in zip([total, *gradients], [want, *wanted], strict=True):
        assert_close(*pair)


def test_recurrent_dropout_acts_between_layers_in_training_only():
    x = Tensor(uniform(3, 2, 2))
    one, two = (nn.GRU(2, 3, count, dropout=1.0) for count in (1, 2))
    assert_close(one.set_train()(x)[0], one.set_train(False)(x)[0])
    assert_close(two.set_train()(x)[0], two(x + 1)[0])  # the second layer sees only zeros
    assert not np.allclose(two.set_train(False)(x)[0].asnumpy(), two(x + 1)[0].asnumpy())


def test_a_compiled_lstm_sees_a_replaced_weight():
    layer, x = nn.LSTM(2, 3), Tensor(uniform(3, 1, 2))
    compiled = ms.jit(lambda x: layer(x)[0])
    before = compiled(x).asnumpy()
    layer.weight_ih_l0 = ms.Parameter(ops.ones((12, 2)))
    assert layer.w_ih_list[0] is layer.weight_ih_l0
    assert_close(compiled(x), layer(x)[0])
    assert not np.allclose(before, compiled(x).asnumpy())


def test_self_attention_gives_the_same_by_its_single_product():
    layer, x = nn.MultiheadAttention(4, 2), Tensor(uniform(3, 2, 4))
    layer.in_proj_bias.set_data(Tensor(uniform(12)))
    assert_close(layer(x, x, x, need_weights=False)[0], layer(x, x.copy(), x.copy())[0])


def test_attention_dropout_drops_weights():
    ms.set_seed(0)
    layer, x = nn.MultiheadAttention(2, 1, 0.75).set_train(), ops.zeros((40, 2))
    weights = layer(x, x, x)[1].asnumpy()
    assert_close(np.unique(weights), [0, 0.1])
    assert (weights == 0).mean() == pytest.approx(0.75, abs=0.05)
    ones = ops.ones((40, 2))
    assert layer(ones, ones, ones, need_weights=False)[0].asnumpy().std(0).min() > 0


@pytest.mark.parametrize(
    ("layer", "shape", "dropped"),
    [
        (nn.Dropout(0.8), (100, 50), 0.2),
        (nn.Dropout(p=0.8), (100, 50), 0.8),
        (nn.Dropout1d(0.3), (100, 50, 2), 0.3),
        (nn.Dropout2d(0.3), (100, 50, 2, 2), 0.3),
        (nn.Dropout3d(0.3), (100, 50, 2, 2, 2), 0.3),
    ],
)
def test_dropout_drops_its_share_of_whole_channels(layer, shape, dropped):
    ms.set_seed(0)
    maps = copy.deepcopy(layer).set_train()(ops.ones(shape)).asnumpy().reshape(5000, -1)
    assert (maps == maps[:, :1]).all()
    assert (maps == 0).mean() == pytest.approx(dropped, abs=0.02)
    assert_close(np.unique(maps), [0, 1 / (1 - dropped)])


def test_random_slopes_fill_their_range():
    ms.set_seed(0)
    slopes = -nn.RReLU(0.1, 0.3).set_train()(-ops.ones(2000)).asnumpy()
    assert [slopes.min(), slopes.mean(), slopes.max()] == pytest.approx([0.1, 0.2, 0.3], abs=0.005)


@pytest.mark.parametrize(
    ("layer", "axes"), [(nn.BatchNorm2d(3, momentum=0.8), (0, 2, 3)), (nn.InstanceNorm2d(3, momentum=0.8), (2, 3))]
)
def test_momentum_is_the_weight_of_the_old_statistics(layer, axes):
    x = uniform(2, 3, 2, 2)
    for training in (False, True, False):
        layer.set_train(training)(Tensor(x))
    assert_close(layer.moving_mean, 0.2 * x.mean((0, 2, 3)))
    assert_close(layer.moving_variance, 0.8 + 0.2 * x.var(axes, ddof=1, keepdims=True).mean((0, 2, 3)))


@pytest.mark.parametrize(
    ("layer", "bounds"),
    [
        (nn.Dense(100, 200), {"weight": 0.1, "bias": 0.1}),
        (nn.BiDense(25, 2, 200), {"weight": 0.2, "bias": 0.2}),
        (nn.Conv2d(8, 200, 5, group=2, has_bias=True), {"weight": 0.1, "bias": 0.1}),
        (nn.Conv2dTranspose(8, 200, 2, group=2, has_bias=True), {"weight": 0.05, "bias": 0.05}),
        (nn.LSTM(3, 100), {"weight_ih_l0": 0.1, "bias_hh_l0": 0.1}),
        (nn.MultiheadAttention(24, 2), {"in_proj_weight": 0.25, "in_proj_bias": 0, "out_proj.weight": 24**-0.5}),
        (nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 8), 1), {"layers.0.dense1.weight": 0.25}),
        (nn.Transformer(16, 2, 1, 1, 8), {"decoder.layers.0.dense1.weight": 0.5}),
    ],
)
def test_first_values_fill_mindspores_range(layer, bounds):
    state = layer.state_dict()
    for name, bound in bounds.items():
        assert 0.85 * bound <= abs(state[name].asnumpy()).max() <= bound + 1e-7, name


def test_an_embedding_starts_small_with_a_zero_row_and_leaves_a_given_table_alone():
    ms.set_seed(0)
    assert nn.Embedding(100, 50).embedding_table.asnumpy().std() == pytest.approx(0.01, rel=0.05)
    table = ops.ones((3, 1))
    assert nn.Embedding(3, 1, embedding_table=table, padding_idx=1).embedding_table.tolist() == [[1], [0], [1]]
    assert table.tolist() == [[1]] * 3


def test_stacked_layers_start_differently_and_keep_their_class():
    class Custom(nn.TransformerEncoderLayer):
        pass

    first, second = nn.TransformerEncoder(Custom(4, 2, 6), 2).layers
    assert type(first) is Custom
    for name in ("self_attn.in_proj_weight", "self_attn.out_proj.bias", "dense1.weight", "dense2.weight"):
        assert (first.state_dict()[name] != second.state_dict()[name]).any()


NORM, ATTENTION = "moving_mean moving_variance gamma beta", "in_proj_weight in_proj_bias out_proj.weight out_proj.bias"


def under(prefix, names):
    return " ".join(f"{prefix}.{name}" for name in names.split()) + " "


@pytest.mark.parametrize(
    ("layer", "names"),
    [
        (nn.BatchNorm2d(2, affine=False), NORM),
        (nn.BatchNorm3d(2), under("bn2d", NORM)),
        (nn.InstanceNorm2d(2), NORM),
        (nn.PReLU(), "w"),
        (nn.EmbeddingLookup(2, 2), "embedding_table"),
        (nn.GRUCell(2, 2), "weight_ih weight_hh bias_ih bias_hh"),
        (
            nn.LSTM(2, 2, has_bias=False, bidirectional=True),
            "weight_ih_l0 weight_ih_l0_reverse weight_hh_l0 weight_hh_l0_reverse",
        ),
        (
            nn.RNN(2, 2, 2),
            " ".join(f"{kind}_l0 {kind}_l1" for kind in ("weight_ih", "weight_hh", "bias_ih", "bias_hh")),
        ),
        (
            nn.MultiheadAttention(2, 1, add_bias_kv=True, kdim=3),
            "q_proj_weight k_proj_weight v_proj_weight in_proj_bias bias_k bias_v out_proj.weight out_proj.bias",
        ),
        (
            nn.TransformerDecoderLayer(2, 1, 2),
            under("self_attn", ATTENTION)
            + under("multihead_attn", ATTENTION)
            + "".join(under(f"dense{n}", "weight bias") for n in "12")
            + "".join(under(f"norm{n}", "gamma beta") for n in "123"),
        ),
    ],
)
def test_checkpoint_keys_are_mindspores_in_its_order(layer, names):
    assert [each.name for each in nn.SequentialCell(layer).get_parameters()] == under("0", names).split()


def test_weight_shapes_are_mindspores():
    layers = [nn.Conv1d(4, 6, 3, group=2), nn.Conv1dTranspose(4, 6, 3, group=2), nn.Conv3dTranspose(4, 6, (1, 2, 3))]
    assert [layer.weight.shape for layer in layers] == [(6, 2, 1, 3), (4, 3, 1, 3), (4, 6, 1, 2, 3)]


@pytest.mark.parametrize("dtype", [ms.float16, ms.bfloat16, ms.float64])
@pytest.mark.parametrize(
    "make",
    [
        lambda dtype: nn.Dense(4, 2, dtype=dtype),
        lambda dtype: nn.Conv1d(4, 2, 3, has_bias=True, dtype=dtype),
        lambda dtype: nn.Conv1dTranspose(4, 2, 3, has_bias=True, dtype=dtype),
        lambda dtype: nn.BatchNorm1d(4, dtype=dtype),
        lambda dtype: nn.InstanceNorm1d(4, dtype=dtype),
        lambda dtype: nn.GroupNorm(2, 4, dtype=dtype),
        lambda dtype: nn.LSTM(4, 2, dtype=dtype),
        lambda dtype: nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 4, 0.0, dtype=dtype), 1),
    ],
)
def test_dtype_is_that_of_every_parameter_and_the_output(make, dtype):
    layer, wide, x = make(dtype).set_train(), make(ms.float32).set_train(), Tensor(uniform(2, 4, 4), dtype)
    for target, source in zip(wide.get_parameters(), layer.get_parameters(), strict=True):
        assert source.dtype is dtype
        target.set_data(source)
    got, want = (each[0] for each in (layer(x), wide(x.float())))
    assert got.dtype is dtype
    assert_close(got.float(), want, 0.1 if dtype is ms.bfloat16 else 0.02)


@pytest.mark.parametrize(
    ("layer", "text"),
    [
        (nn.Dense(4, 3, has_bias=False), "Dense(input_channels=4, output_channels=3)"),
        (nn.Linear(4, 3), "Linear(input_features=4, output_features=3, has_bias=True)"),
        (nn.MaxPool2d(2, 2), "MaxPool2d(kernel_size=2, stride=2, pad_mode=VALID)"),
        (nn.Dropout(0.8), "Dropout(keep_prob=0.8)"),
        (nn.GroupNorm(1, 3), "GroupNorm(num_groups=1, num_channels=3)"),
        (
            nn.Conv1d(8, 2, 3, 2, "pad", 1, weight_init="ones", bias_init="zeros"),
            "Conv1d(input_channels=8, output_channels=2, kernel_size=(1, 3), stride=(1, 2), pad_mode=pad, padding=(0, "
            "0, 1, 1), dilation=(1, 1), group=1, has_bias=False, weight_init=ones, bias_init=zeros, format=NCHW)",
        ),
    ],
)
def test_printing_is_mindspores(layer, text):
    assert repr(layer) == text


X = ops.zeros((2, 3, 4))


@pytest.mark.parametrize(
    "layer",
    [
        nn.Conv1d(3, 2, 2),
        nn.Conv1dTranspose(3, 2, 2),
        nn.BatchNorm1d(3),
        nn.InstanceNorm1d(3),
        nn.Unflatten(2, (2, -1)),
    ],
)
def test_an_empty_batch_passes_and_spoils_no_statistics(layer):
    before = [each.tolist() for each in layer.get_parameters()]
    assert layer.set_train()(X[:0]).shape == (0, *layer.set_train(False)(X).shape[1:])
    assert [each.tolist() for each in layer.get_parameters()] == before


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: nn.Dense(0, 2), ValueError, "Dense: in_channels must be at least 1"),
        (lambda: nn.Dense(3, 2, False), TypeError, "Dense: .* has_bias by name"),
        (lambda: nn.Dense(3, 2, ops.ones((3, 2))), ValueError, r"weight has shape \(3, 2\), but needs \(2, 3\)"),
        (lambda: nn.Dense(3, 2, activation="reul"), KeyError, "Dense: the activation 'reul' is none of"),
        (lambda: nn.Dense(3, 2, activation=nn.ReLU), TypeError, "activation must be a name, a Cell or a function"),
        (lambda: nn.Dense(3, 2)(X), ValueError, r"Dense: .*\(2, 3, 4\).*\(2, 3\)"),
        (lambda: nn.Conv2d(3, 2, 3, 1, 0), TypeError, "Conv2d: pad_mode must be .* not 0; name `padding=`"),
        (lambda: nn.Conv2d(3, 2, 3, 1, "same", 1), ValueError, "padding 1 needs pad_mode='pad'"),
        (lambda: nn.Conv2d(3, 2, 3, group=2), ValueError, "2 groups must divide both 3 and 2"),
        (lambda: nn.Conv2d(3, 2, 3)(X), ValueError, r"Conv2d: the input has shape \(2, 3, 4\)"),
        (lambda: nn.Conv2dTranspose(3, 2, 3, 2, "same", 0, 1), ValueError, "output_padding 1 needs pad_mode='pad'"),
        (lambda: nn.Conv2dTranspose(3, 2, 3, 2, "pad", 0, 2), ValueError, "must be below the stride"),
        (lambda: nn.Conv1dTranspose(3, 2, 1, padding=2)(X), ValueError, "leaves nothing of the output"),
        (lambda: nn.MaxPool2d(3, 2, 1), TypeError, "MaxPool2d: pad_mode must be"),
        (lambda: nn.MaxPool1d(5)(X), ValueError, "does not fit"),
        (lambda: nn.MaxUnpool1d(2)(X, X.int() + 8), IndexError, "8 is outside"),
        (lambda: nn.MaxUnpool1d(2)(X, X.int(), (10,)), ValueError, r"output_size \(10,\) must be"),
        (lambda: nn.FractionalMaxPool2d(2, 3)(X), ValueError, "do not fit"),
        (lambda: nn.BatchNorm2d(3)(X), ValueError, "needs 4 dimensions"),
        (lambda: nn.BatchNorm1d(4)(X), ValueError, "needs 4 channels on axis 1"),
        (lambda: nn.BatchNorm1d(4, momentum=9), ValueError, r"momentum must be in \[0, 1\]"),
        (lambda: nn.LayerNorm((3, 4))(X), ValueError, "begin_params_axis=-1"),
        (lambda: nn.GroupNorm(2, 3), ValueError, "must divide"),
        (lambda: nn.ClipByNorm()(X), TypeError, "give clip_norm"),
        (lambda: nn.Dropout(0.0), ValueError, r"write Dropout\(p=0.0\)"),
        (lambda: nn.Dropout(p=float("nan")), ValueError, r"p must be in \[0, 1\]"),
        (lambda: nn.GELU("none"), TypeError, "approximate must be True or False"),
        (lambda: nn.PReLU(3, [0.1, 0.2]), ValueError, "each of 3 channels"),
        (lambda: nn.Embedding(5, 2, 0), TypeError, "use_one_hot must be True or False"),
        (lambda: nn.Embedding(5, 2, padding_idx=5), ValueError, "outside a table of 5 rows"),
        (lambda: nn.Embedding(5, 2)(Tensor([-1])), IndexError, "-1 is outside"),
        (lambda: nn.EmbeddingLookup(5, 2, target="DEVICE")(Tensor([5])), IndexError, "5 is outside"),
        (lambda: nn.ConstantPad1d((1, 2, 3), 0), ValueError, "up to 1 pairs"),
        (lambda: nn.Pad(((0, 0), (3, 0), (0, 0)), "REFLECT")(X), ValueError, "too short to mirror"),
        (lambda: nn.Unflatten(2, (3, -1))(X), ValueError, r"axis 2 of shape \(2, 3, 4\) does not split"),
        (lambda: nn.LSTM(5, 2)(X), ValueError, r"LSTM: .*\(2, 3, 4\), but needs \(steps, batch, 5\)"),
        (lambda: nn.LSTM(4, 2)(X, ops.zeros((1, 3, 2))), ValueError, r"a pair \(h, c\), each of shape \(1, 3, 2\)"),
        (lambda: nn.GRU(4, 2)(X, None, Tensor([1, 2, 3])), ValueError, r"seq_length must be in \[0, 2\]"),
        (lambda: nn.GRU(4, 2)(X[:0]), ValueError, "no steps"),
        (lambda: nn.MultiheadAttention(4, 3), ValueError, "3 heads must divide the width 4"),
        (lambda: nn.MultiheadAttention(4, 2)(X, X[:, :2], X[:, :2]), ValueError, "batch_first is False"),
        (
            lambda: nn.MultiheadAttention(4, 2)(X, X, X, X[..., 0] > 0),
            ValueError,
            r"mask has shape \(2, 3\), but needs \(3, 2\)",
        ),
        (lambda: nn.MultiheadAttention(4, 2)(X, X, X, attn_mask=ops.eye(2).int()), TypeError, "attn_mask must be"),
    ],
)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()
