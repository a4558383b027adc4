"""What PyTorch calls each op, layer and argument. It is the same name unless a table here says otherwise.

A call is translated before it is timed, so PyTorch pays for none of this. Names are text, so this needs no PyTorch.
"""

import re
from collections.abc import Callable, Collection
from typing import Any

from every_op.calls import Call, signature
from sporo import nn

Translation = tuple[str, tuple, dict]  # a name in PyTorch, and its arguments


class LeftOut(Exception):
    """The variant is not timed, and nothing is wrong. The text says why."""


def pairs(text: str) -> dict[str, str]:
    return dict(pair.split("=") for pair in text.split())


RENAMED = pairs("""
    floor_mod=remainder floor_div=floor_divide truncate_mod=fmod expand_dims=unsqueeze gather_elements=gather
    gather_d=gather unstack=unbind reverse=flip top_k=topk dense=linear inv=reciprocal identity=clone copy=clone
    astype=to nelement=numel cast=Tensor.to clip_by_value=clamp softmax_ext=softmax repeat_elements=repeat_interleave
    soft_shrink=F.softshrink matrix_determinant=det log_matrix_determinant=slogdet bessel_i0=i0 bessel_i0e=i0e
    bessel_i1=i1 bessel_i1e=i1e view_as=Tensor.view_as real=torch.real imag=torch.imag

    Dense=Linear BiDense=Bilinear HShrink=Hardshrink HSigmoid=Hardsigmoid HSwish=Hardswish SeLU=SELU Swish=SiLU
    SoftShrink=Softshrink Conv1dTranspose=ConvTranspose1d Conv2dTranspose=ConvTranspose2d MAELoss=L1Loss
    Conv3dTranspose=ConvTranspose3d
""")
ARGUMENTS = pairs("axis=dim keepdims=keepdim keep_dims=keepdim ddof=correction divisor=other axis1=dim1 axis2=dim2")
LAYER_ARGUMENTS = pairs("""
    axis=dim has_bias=bias group=groups epsilon=eps alpha=negative_slope channel=num_parameters w=init
    in_channels=in_features out_channels=out_features in1_channels=in1_features in2_channels=in2_features
    vocab_size=num_embeddings embedding_size=embedding_dim
""")
WEIGHTS = pairs("""
    gamma=weight beta=bias moving_mean=running_mean moving_variance=running_var w=weight embedding_table=weight
    dense1=linear1 dense2=linear2 bn2d=
""")
# PyTorch has these optional arguments in another order, or with other defaults.
BY_KEYWORD = (
    r"ops\.(\w+_loss|\w*cross_entropy\w*|kl_div|max_pool\dd|\w*softm..|leaky_relu|gelu|aminmax|median|nanmedian)$"
)
# Where PyTorch has two functions of one name, this is the one with MindSpore's arguments.
MODULES = {
    r"(ops|numpy)\.(i?[rh]?fft\w*)": "fft",
    r"ops\.(norm|qr|cond)": "linalg",
    r"ops\.(\w+_loss|\w*cross_entropy\w*|kl_div|\w+pool\dd|\w+_norm|embedding|dropout\w*|rrelu|threshold|celu)": "F",
    r"ops\.(vector|matrix)_norm": "linalg",
    r"mint\.nn\.functional\.\w+": "F",
    r"Tensor\.\w+": "Tensor",
    r"(mint\.)?nn\.[A-Z]\w+": "nn",
}


def to(path: str, *args: Any, **kwargs: Any) -> Translation:
    return path, args, kwargs


def reduction(path: str) -> Callable:
    def translate(x, axis=None, keepdims=False, **others):
        others = {ARGUMENTS.get(name, name): value for name, value in others.items()}
        axis, keepdims = others.pop("dim", axis), others.pop("keepdim", keepdims)
        return to(path, x, **others) if axis in (None, ()) else to(path, x, axis, keepdims, **others)

    return translate


def with_position(path: str) -> Callable:
    def translate(x, axis=None, *rest, **others):
        if axis is None:
            raise LeftOut("with no axis PyTorch gives no position, so a row of its own flattens the tensor")
        return reduction(path)(x, axis, *rest, **others)

    return translate


def spread(path: str) -> Callable:
    def translate(x, axis=None, ddof=0, keepdims=False, dim=None):
        return to(path, x, axis if dim is None else dim, correction=ddof if dim is None else 1, keepdim=keepdims)

    return translate


def padding_of(pad_mode: str | None, padding: Any, rank: int) -> Any:
    """MindSpore may give both sides of each axis."""
    if pad_mode == "same" or (pad_mode is None and not padding):
        return "same"
    if isinstance(padding, tuple) and len(padding) == 2 * rank:
        if padding[::2] != padding[1::2]:
            raise LeftOut("PyTorch pads both sides alike")
        return padding[::2]
    return padding


def convolution(rank: int) -> Callable:
    def translate(x, weight, bias=None, stride=1, pad_mode="valid", padding=0, dilation=1, groups=1):
        return to(f"conv{rank}d", x, weight, bias, stride, padding_of(pad_mode, padding, rank), dilation, groups)

    return translate


def average_pool(rank: int) -> Callable:
    return lambda x, kernel_size=1, stride=1, *rest, **more: to(
        f"F.avg_pool{rank}d", x, kernel_size, stride, *rest, **more
    )


def gather(x, indices, axis, batch_dims=0):
    if batch_dims:
        raise LeftOut("PyTorch has no batch_dims")
    return to("index_select", x, axis, indices.flatten())


def scatter_elements(x, indices, updates, axis=0, reduction="none"):
    return to("scatter_add" if reduction == "add" else "scatter", x, axis, indices, updates)


def transpose(x, *axes):
    if len(axes) == 2 < x.ndim:
        return to("Tensor.transpose", x, *axes)
    return to("Tensor.permute", x, *(axes or reversed(range(x.ndim))))


def one_hot(indices, depth, *values, axis=-1):
    if values or axis != -1:
        raise LeftOut("PyTorch has only 1 and 0, along the last axis")
    return to("one_hot", indices, depth)


def stft(x, n_fft, hop_length=None, win_length=None, window=None, **options):
    return to("stft", x, n_fft, hop_length, win_length, window, return_complex=True, **options)


def svd(x, full_matrices=False, compute_uv=True):
    if compute_uv:
        raise LeftOut("the order and the signs of its results differ, so a written row times it")
    return to("linalg.svdvals", x)


def take(x, indices, axis=None):
    return to("take", x, indices.clamp(0, x.numel() - 1)) if axis is None else gather(x, indices, axis)


def dot(x, y):
    return to("tensordot", x, y, ([x.ndim - 1], [max(y.ndim - 2, 0)]))


# By sporo's names: a function of its arguments, as PyTorch's tensors, that gives PyTorch's call.
SPECIAL: dict[str, Callable[..., Translation]] = {
    **{f"Tensor.{name}": reduction(name) for name in ("max", "min", "prod")},
    **{f"ops.{name}": with_position(name) for name in ("max", "min")},
    "ops.prod": reduction("prod"),
    **{f"ops.reduce_{name}": reduction(name) for name in ("mean", "prod", "sum")},
    **{f"ops.reduce_{name}": reduction(f"a{name}") for name in ("max", "min")},
    **{f"ops.{name} Tensor.{name}": spread(name) for name in ("std", "var")},
    **{f"ops.{name}": spread(name) for name in ("std_mean", "var_mean")},
    **{f"ops.conv{rank}d": convolution(rank) for rank in (1, 2, 3)},
    **{f"ops.avg_pool{rank}d": average_pool(rank) for rank in (1, 2, 3)},
    "Tensor.argmax_with_value": lambda x, axis=0: reduction("max")(x, axis),
    "Tensor.argmin_with_value": lambda x, axis=0: reduction("min")(x, axis),
    "ops.gather": gather,
    "ops.gather_nd Tensor.gather_nd": lambda x, indices: to("Tensor.__getitem__", x, indices.unbind(-1)),
    "ops.tensor_scatter_update": lambda x, at, updates: to("index_put", x, at.unbind(-1), updates),
    "ops.tensor_scatter_add": lambda x, at, updates: to("index_put", x, at.unbind(-1), updates, True),
    "ops.tensor_scatter_sub": lambda x, at, updates: to("index_add", x, 0, at[:, 0], updates, alpha=-1),
    "ops.tensor_scatter_max": lambda x, at, updates: to("index_reduce", x, 0, at[:, 0], updates, "amax"),
    "ops.tensor_scatter_min": lambda x, at, updates: to("index_reduce", x, 0, at[:, 0], updates, "amin"),
    "ops.tensor_scatter_elements": scatter_elements,
    "ops.scatter_add": lambda x, indices, updates: to("Tensor.index_add_", x, 0, indices, updates),
    "ops.scatter_update": lambda x, indices, updates: to("Tensor.index_copy_", x, 0, indices, updates),
    "ops.index_add": lambda x, indices, y, axis: to("Tensor.index_add_", x, axis, indices, y),
    "ops.unsorted_segment_sum": lambda x, ids, n: to("index_add", x.new_zeros(n, *x.shape[1:]), 0, ids, x),
    "ops.one_hot": one_hot,
    "ops.transpose Tensor.transpose": transpose,
    "ops.flatten": lambda x, start_dim=1, end_dim=-1: to("flatten", x, start_dim, end_dim),
    "ops.meshgrid": lambda *xs, indexing="xy": to("meshgrid", *xs, indexing=indexing),
    "ops.diag Tensor.diag": lambda x, *offset: to("diag", x, *offset),
    "ops.vander": lambda x, columns: to("vander", x, columns),
    "ops.bucketize": lambda x, edges, **options: to("bucketize", x, x.new_tensor(edges), **options),
    "ops.unique": lambda x: to("unique", x, return_inverse=True),
    "ops.addcmul Tensor.addcmul": lambda x, y, z, value=1: to("addcmul", x, y, z, value=value),
    "ops.addcdiv Tensor.addcdiv": lambda x, y, z, value=1: to("addcdiv", x, y, z, value=value),
    "ops.baddbmm": lambda x, y, z, beta=1, alpha=1: to("baddbmm", x, y, z, beta=beta, alpha=alpha),
    "ops.addr Tensor.addr": lambda x, y, z, beta=1, alpha=1: to("addr", x, y, z, beta=beta, alpha=alpha),
    "ops.bias_add": lambda x, bias: to("add", x, bias.view(-1, *[1] * (x.ndim - 2))),
    "ops.dot Tensor.dot": dot,
    "ops.tensor_dot": lambda x, y, axes: to("tensordot", x, y, axes),
    "ops.rms_norm": lambda x, gamma, epsilon=1e-6: to("F.rms_norm", x, gamma.shape, gamma, epsilon),
    "ops.stft": stft,
    "ops.reverse": lambda x, axis: to("flip", x, axis if isinstance(axis, tuple) else (axis,)),
    "Tensor.equal": lambda x, y: to("eq", x, y),
    "ops.rrelu": lambda x, *rest, **named: to("F.rrelu", x, *rest, training=True, **named),
    "mint.nn.functional.batch_norm": lambda x, *rest: to("F.batch_norm", x, *rest, training=rest[0] is None),
    "mint.nn.functional.binary_cross_entropy_with_logits": lambda x, y, weight, reduction, pos_weight: to(
        "F.binary_cross_entropy_with_logits", x, y, weight, reduction=reduction, pos_weight=pos_weight
    ),
    "ops.svd Tensor.svd": svd,
    "ops.lstsq": lambda x, a: to("linalg.lstsq", x, a),
    "Tensor.take": take,
}
SPECIAL = {name: translate for names, translate in SPECIAL.items() for name in names.split()}

# Why these names, or these calls, have no row.
NO_ROW = {
    r"ops\.[A-Z]\w*": "an operator class, most of which call a function that has a row",
    r"nn\.MSELoss\(\)\(<4x1>.*": "PyTorch broadcasts a column against a vector",
    r"nn\.Conv1dTranspose\(.*'valid'.*|nn\.Conv2dTranspose\(.*\[0, 1\]\).*": "MindSpore pads the result in its own way",
    r"ops\.interpolate\(.*'bicubic'\)": "MindSpore's cubic kernel is another; mint's, which is PyTorch's, has a row",
    r"(ops|Tensor)\.(lu_solve|lu_unpack)": "its pivots cannot be drawn at random",
    r"nn\.Transformer(En|De)coder": "it is made from other layers, and nn.Transformer calls it",
    r"nn\.CTCLoss|ops\.(inplace_sigmoid|conv3d_transpose|fractional_max_pool2d)|Tensor\.(fill|__rmatmul__)|mint\.item"
    r"|ops\.flash_attention_score"
    r"|mint\.nn\.functional\.sigmoid_": "the same code has a row under another name",
    r"Tensor\.(from_numpy|from_dlpack|to_dlpack)": "it shares memory, and reads no element",
    r"Tensor\.resize|Tensor\.where\(bool.*": "PyTorch's method of this name does something else",
    r"""(?x)
        (ops|mint|Tensor)\.(dtype|shape|size|rank|numel|nelement|dim|ndimension|stride|storage_offset|type|eps
        |is_\w+|set_dtype|requires_grad_|register_hook|init_data|move_to|constexpr)
    """: "it describes or marks a tensor, and reads no element",
    r"""(?x)
        ops\.(scalar_to_tensor|tuple_to_array|laplace|standard_laplace|mirror_pad|sequence_mask|strided_slice
        |fast_gelu|clip_by_(global_)?norm|swiglu|rotary_position_embedding|multi_scale_deformable_attn_function)
        | nn\.(FastGelu|\w+BnAct|\w*EmbeddingLookup|OneHot|PSNR|SSIM|CentralCrop|ClipByNorm|Pad|Tri[lu]|Unfold|MatMul
        |SoftmaxCrossEntropyWithLogits|Range|[DIL]i?Gamma|LBeta|ReduceLogSumExp|(Dice|Focal|RMSE|SampledSoftmax)Loss|LossBase|get_activation)
    """: "PyTorch has none",
}
# Variants that are timed but not compared, by a pattern for the call followed by its dtype or by "gradient".
KNOWN_DIFFERENCES = {
    r"ops\.(cholesky_(solve|inverse)|pinv.*hermitian).* gradient": "PyTorch's reaches the triangle that is not read",
    r"ops\.tensor_scatter_update.* gradient": "PyTorch's reaches updates that a later one overwrites",
    r"ops\.scatter_update.*": "on several threads, PyTorch writes to a repeated index in no fixed order",
    r"ops\.ldexp.* gradient": "PyTorch's is 0 for a negative integer exponent",
    r"ops\.cosine_similarity.*<1x.*dim=0.* gradient": "it is 0, so both give only their rounding errors",
    r"nn\.Embedding\(.*padding_idx.* gradient": "MindSpore trains the padding row",
    r"(ops\.t|nn\.T)hreshold.* bfloat16": "sporo rounds the threshold to the input's type, and PyTorch does not",
    r"nn\.Transformer\(.* \w*float\d+": "PyTorch's path for inference gives NaN with a mask of floats",
}
NOT_OPS = r"_functional|_optim|_training|schedules|rate_lists|_cell|containers|_compiled"  # in a module's name


def why_none(name: str) -> str:
    return next((reason for pattern, reason in NO_ROW.items() if re.fullmatch(pattern, name)), "")


def known_difference(variant: str) -> str:
    found = [reason for pattern, reason in KNOWN_DIFFERENCES.items() if re.fullmatch(pattern, variant)]
    return f"not compared: {found[0]}" if found else ""


def why_not_an_op(module: str) -> str:
    return "a transformation, a container or a part of training" if re.search(NOT_OPS, module) else ""


def path_of(name: str) -> str:
    """PyTorch's name. With no module in it, it is looked for in each."""
    last = name.rpartition(".")[2]
    last = RENAMED.get(last, last)
    module = [module for pattern, module in MODULES.items() if re.fullmatch(pattern, name)]
    return f"{module[-1]}.{last}" if module and "." not in last else last


def translated(call: Call) -> Translation:
    if call.name in SPECIAL:
        return SPECIAL[call.name](*call.args, **call.kwargs)
    args, kwargs = call.args, call.kwargs
    if re.fullmatch(BY_KEYWORD, call.name):
        defaults = {
            name: each.default for name, each in signature(call.target).items() if each.default is not each.empty
        }
        args = tuple(value for name, value in call.named.items() if name not in defaults)
        kwargs = {name: call.named.get(name, default) for name, default in defaults.items()}
        kwargs = {name: value for name, value in kwargs.items() if value is not None}
        if call.name == "ops.leaky_relu":
            kwargs = {"negative_slope": kwargs["alpha"]}
        if call.name == "ops.nll_loss" and not kwargs["label_smoothing"]:
            del kwargs["label_smoothing"]
    return path_of(call.name), args, {ARGUMENTS.get(name, name): value for name, value in kwargs.items()}


def layer_options(maker: Call, accepted: Collection[str]) -> dict[str, Any]:
    """The arguments of PyTorch's layer, of which `accepted` are the names. sporo's defaults hold for both."""
    defaults = {name: each.default for name, each in signature(maker.target).items() if each.default is not each.empty}
    options = {name: value for name, value in (defaults | maker.named).items() if name not in ("dtype", "device")}
    if any(isinstance(value, nn.Cell) for value in options.values()):
        raise LeftOut("it is made from another layer")
    if "Pool" in maker.name and options.get("pad_mode") == "same":
        raise LeftOut("PyTorch pads both sides alike")
    if "pad_mode" in options:
        options["padding"] = padding_of(
            options.pop("pad_mode"), options["padding"], int(re.search(r"\d", maker.name)[0])
        )
    if "keep_prob" in options:
        options["p"] = 1 - options.pop("keep_prob") if options["p"] is None else options["p"]
    if maker.name == "nn.GELU":
        options["approximate"] = "tanh" if options["approximate"] else "none"
    if maker.name.startswith("nn.BatchNorm"):
        options["momentum"] = 1 - options["momentum"]
    translated_options = {}
    for name, value in options.items():
        if (theirs := name if name in accepted else LAYER_ARGUMENTS.get(name)) in accepted:
            translated_options[theirs] = value
        elif name in maker.named and value != defaults.get(name):
            raise LeftOut(f"PyTorch has no such {name}")
    return translated_options


def weight_name(name: str) -> str:
    return ".".join(filter(None, (WEIGHTS.get(part, part) for part in name.split("."))))


def comparable(name: str, at: int, result: Any) -> Any:
    """What the frameworks must agree on in a call's result at that place, which is None where chance decides."""
    if re.search(
        r"\.(rand|\w*normal(\b|_)|uniform|bernoulli|multinomial|[dD]ropout|gumbel|FractionalMaxPool2d|\w*empty|shuffle|rrelu)",
        name,
    ):
        return None
    if name == "ops.unique":  # MindSpore's are in the order of first appearance
        return None if at else result.sort().values
    return result
