"""The rows that the tests' tables lack: indexing, creation, random ops, writes, and the usual forms of some layers."""

import functools
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

import sporo as ms
from every_op.growth import distinct
from sporo import Tensor, mint, nn, ops

OUR_NAMES = {"ms": ms, "ops": ops, "mint": mint, "nn": nn, "F": mint.nn.functional, "Tensor": Tensor}
SIDES = {"small": (9, 12), "large": (867, 1156)}


def floats(random: np.random.Generator, *shape: int) -> np.ndarray:
    return random.standard_normal(shape, np.float32)


def speech(random: np.random.Generator, steps: int, batch: int) -> list[np.ndarray]:
    """The inputs of a CTC loss."""
    scores = floats(random, steps, batch, 29)
    log_chances = scores - np.log(np.exp(scores).sum(-1, keepdims=True))
    return [log_chances, random.integers(1, 29, (batch, steps // 4)), np.full(batch, steps), np.full(batch, steps // 4)]


# The variables that a written row may use, from a generator and the two sides of a matrix.
VARIABLES: dict[str, Callable[[np.random.Generator, int, int], Any]] = {
    "x": floats,
    "y": floats,
    "p": lambda random, a, b: random.uniform(0.1, 0.9, (a, b)).astype(np.float32),
    "v": lambda random, a, b: distinct(a * b),
    "row": lambda random, a, b: floats(random, b),
    "rows": lambda random, a, b: list(floats(random, *((2000, 500) if a > 100 else (a, b)))),
    "square": lambda random, a, b: floats(random, a // 4 + 8, a // 4 + 8) + a * np.eye(a // 4 + 8, dtype=np.float32),
    "mask": lambda random, a, b: random.random((a, b)) < 0.5,
    "i": lambda random, a, b: random.permutation(a),  # one for each row, and below both sides
    "j": lambda random, a, b: random.permutation(b),
    "ids": lambda random, a, b: random.integers(a, size=a * b),
    "places": lambda random, a, b: random.integers(a, size=(a, b)),
    "speech": lambda random, a, b: speech(random, a // 9 + 7, b // 36 + 1),
    "a": lambda random, a, b: a,
    "b": lambda random, a, b: b,
    "n": lambda random, a, b: a * b,
}

# Each line is sporo's code, then after a bar PyTorch's, unless that is the same with `torch` for `ops`, `mint` or `ms`.
WRITTEN = {
    "indexing": """
        x[3]
        x[3, 4]
        x[:, 3]
        x[1:-1]
        x[:, 1:-1]
        x[::2, ::3]
        x[None, ..., None]
        x[i]
        x[:, j]
        x[i, i]
        x[i[:, None], j]
        x[[1, 0, 5]]
        v[ids]
        x[mask]
        x[mask[:, 0]]
        list(x)
        x.tolist()
        x[3, 4].item()
        ops.stack(rows)
        ops.cat(rows)
        x[3, 0] = 1
        x[3] = row
        x[:, 3] = 0
        x[1:-1] = y[1:-1]
        x[:, ::2] = y[:, ::2]
        x[i, 0] = 1
        x[i] = y
        x[:, j] = y
        x[mask] = 0
        x[i] += y
        x.T.contiguous()
        x.T.reshape(-1)
        x.view(b, a)
        x.clone()
        x = x.clone(); x[i, 0] = y[:, 1]
        ops.gather_d(x, 0, places) | torch.gather(x, 0, places)
        ops.gather_d(x, 1, places) | torch.gather(x, 1, places)
        mint.scatter_add(x, 0, places, y)
        mint.scatter_add(x, 1, places, y)
        ops.index_select(x, 0, i)
        ops.embedding(i, x) | F.embedding(i, x)
        ops.one_hot(i, b) | F.one_hot(i, b)
        ops.scatter_nd(i[:, None], x, (a, b)) | torch.zeros(a, b).index_add_(0, i, x)
        x.masked_scatter(mask, v)
        x.repeat_interleave(i % 3, 0)
        ops.slice(x, (1, 2), (a - 2, b - 3)) | x[1 : a - 1, 2 : b - 1]
    """,
    "searching": """
        ops.sort(v)[0]
        ops.topk(v, 10)[0]
        ops.topk(x, 5)[0]
        ops.median(v)[0] | torch.median(v)
        ops.cumsum(v, 0)
        mint.unique(ids)
        ops.unique_consecutive(ids)
        ops.bincount(ids)
    """,
    "reductions": """
        ops.max(x) | x.flatten().max(0)
        ops.min(x) | x.flatten().min(0)
    """,
    "writes": """
        x += y
        x -= 1
        x.add_(y)
        x.sub_(y)
        x.clone().mul_(y)
        x.clone().div_(p)
        x.clone().floor_divide_(p)
        x.clone().remainder_(p)
        x.clone().exp_()
        p.clone().log_()
        p.clone().erfinv_()
        x.clone().sigmoid_()
        x.clone().addmm_(x[:, :8], y[:8])
        x.floor_()
        x.sign_()
        x.clamp_(-1, 1)
        x.masked_fill_(mask, 0)
        x.fill_(2)
        x.zero_()
        x.copy_(y)
        ops.addn([x, y, p]) | x + y + p
        x.assign_value(y) | x.copy_(y)
    """,
    "conversions": """
        x.half()
        x.bfloat16()
        x.double()
        ids.float()
        x.int()
        x.long()
        x.short()
        places.byte()
        x.bool()
        x.to(ms.float16)
        ids.type_as(x)
        x.detach()
        x.numpy()
        Tensor.from_numpy(x.numpy()) | torch.from_numpy(x.numpy())
    """,
    "linalg": """
        ops.svd(square)[0] | torch.linalg.svd(square)[1]
        ops.eigvals(square).abs().sum() | torch.linalg.eigvals(square).abs().sum()
        ops.eig(square)[0].abs().sum() | torch.linalg.eig(square)[0].abs().sum()
        ops.MatrixSolve()(square, square) | torch.linalg.solve(square, square)
    """,
    "elementwise": "mint.equal(x, x.clone())",
    "fourier": """
        ops.rfft(v) | torch.fft.rfft(v)
        ops.fftfreq(n) | torch.fft.fftfreq(n)
        ops.rfftfreq(n) | torch.fft.rfftfreq(n)
    """,
    "losses": """
        ops.cross_entropy(x, i) | F.cross_entropy(x, i)
        ops.cross_entropy(x, i, label_smoothing=0.1) | F.cross_entropy(x, i, label_smoothing=0.1)
        ops.ctc_loss(*speech)[0] | F.ctc_loss(*speech)
    """,
    "creation": """
        ops.zeros((a, b))
        ops.ones((a, b))
        ops.full((a, b), 2.5)
        ops.zeros_like(x)
        ops.ones_like(x)
        ops.full_like(x, 2)
        ops.eye(a)
        ops.arange(n)
        ops.linspace(0, 1, n)
        ops.logspace(0, 1, n)
        ops.range(0, n, 1, n) | torch.arange(0, n, 1)
        ops.fill(ms.float32, (a, b), 2) | torch.full((a, b), 2.0)
        ops.tril_indices(a, b)
        ops.triu_indices(a, b)
        ops.bartlett_window(n)
        ops.blackman_window(n)
        ops.hamming_window(n)
        ops.hann_window(n)
        ops.kaiser_window(n)
        mint.zeros((a, b))
        mint.empty((a, b))
        mint.empty_like(x)
        mint.linspace(0, 1, n)
        x.new_zeros((a, b))
        x.new_ones((a, b))
        x.new_full((a, b), 2)
        x.new_empty((a, b))
    """,
    "random": """
        ops.rand(a, b)
        ops.randn(a, b)
        ops.randint(0, 100, (a, b))
        ops.randperm(n)
        ops.multinomial(p, 5, False)
        ops.multinomial(p, b, True)
        ops.rand_like(x)
        ops.randn_like(x)
        ops.standard_normal((a, b)) | torch.randn(a, b)
        ops.normal((a, b), 1.0, 2.0) | torch.normal(1.0, 2.0, (a, b))
        ops.uniform((a, b), row[0], row[0] + 1) | torch.empty(a, b).uniform_(0.5, 1.5)
        ops.bernoulli(x, p) | torch.bernoulli(p)
        ops.shuffle(x) | x[torch.randperm(a)]
        mint.rand_like(x)
        mint.randn_like(x)
        mint.randint(0, 100, (a, b))
        mint.randperm(n)
        ops.random_poisson((), 20 * p) | torch.poisson(20 * p)
        ops.random_gamma((), 5 * p) | torch._standard_gamma(5 * p)
        p.bernoulli()
        x.normal_()
        x.uniform_()
        x.random_(0, 10)
    """,
}

MORE_CALLS = {
    "elementwise": """
        ops.floor_divide(x, y); ops.positive(x); ops.i0(x); ops.isreal(x); ops.isneginf(x); ops.isposinf(x)
        ops.inv(x); ops.nextafter(x, y); ops.signbit(x); ops.arcsin(x.tanh()); ops.where(x > 0, x, y)
        x.multiply(y); x.where(x > 0, y); x.allclose(x); mint.allclose(x, x); mint.floor_divide(x, y)
        2 + x; 2 * x; 2 // x; x == y; x != y; x + y; x * y; x - y; x / y; x < y; 6 & ints; 6 | ints; 6 ^ ints
        ops.clip_by_value(x, -0.5, 0.5); ops.diff(x); x.diff(); ops.add(x, y); ops.mul(x, u[:, None])
    """,
    "activations": """
        ops.celu(x); ops.hardshrink(x); ops.rrelu(x); ops.softmin(x); ops.softshrink(x); ops.softsign(x)
        ops.tanhshrink(x); ops.threshold(x, 0.1, 3.0); x.soft_shrink(); ops.gelu(x); ops.softplus(x)
        F.elu(x); F.gelu(x); F.glu(x); F.relu6(x); F.silu(x); F.hardshrink(x); F.softshrink(x)
    """,
    "reductions": """
        ops.reduce_max(x, 1); ops.reduce_min(x, 1); ops.reduce_mean(x, 1); ops.reduce_prod(x, 1); ops.reduce_sum(x, 1)
        ops.prod(x); ops.amax(x); ops.mean(x); ops.amin(x, 1); x.cumsum(1); x.prod(1)
    """,
    "products": """
        ops.mm(x, w); ops.mv(x, v); x @ w; x.matmul(w); ops.tensor_dot(x, w, 1); ops.cross(w[:, :3], w[:, 2:], dim=1)
    """,
    "shape": """
        ops.reshape(x, (4, 3)); ops.permute(line, (2, 0, 1)); ops.transpose(line, (2, 0, 1)); ops.swapdims(line, 0, 2)
        ops.view_as(x, y); x.reshape_as(y); v.expand_as(x); ops.reverse(x, (1,)); ops.unstack(x); ops.row_stack([x, y])
        ops.repeat_elements(x, 2, 1); mint.reshape(x, (4, 3)); x.flatten(); x.trace(); ops.flip(x, (0,))
        ops.flip(x, (1,)); ops.roll(x, 2, 0); ops.roll(x, 2, 1); ops.channel_shuffle(image, 2)
    """,
    "searching": "ops.argwhere(x > 0); ops.top_k(x, 2)",
    "gather_and_scatter": "ops.tensor_scatter_add(x, ints[:, :1] % 3, y[:2]); x.take(labels)",
    "convolution_and_pooling": """
        ops.adaptive_avg_pool1d(line, 3); ops.adaptive_avg_pool3d(volume, 2); ops.adaptive_max_pool1d(line, 3)
        ops.adaptive_max_pool3d(volume, 2); ops.avg_pool3d(volume, 2, 2); ops.max_pool3d(volume, 2)
        ops.lp_pool1d(line, 2, 2); ops.lp_pool2d(image, 2, 2); ops.max_pool2d(image, 3, 2, 1)
        ops.max_unpool1d(line, (line > 0).long(), 2); ops.max_unpool2d(image, (image > 0).long(), 2)
        ops.max_unpool3d(volume, (volume > 0).long(), 2); F.conv_transpose2d(image, kernel)
        ops.conv2d(image[:, :2], kernel, pad_mode="same")
    """,
    "images": """
        F.interpolate(image, scale_factor=2.0); F.interpolate(image, scale_factor=2.0, mode="bilinear")
        F.interpolate(image, scale_factor=2.0, mode="bicubic")
        ops.affine_grid(line[:, :2, :3], (2, 2, 5, 6)); ops.pad(image, (1, 1, 1, 1), "reflect")
    """,
    "random": """
        ops.dropout(x, 0.3); ops.dropout1d(line, 0.3); ops.dropout2d(image, 0.3); ops.dropout3d(volume, 0.3)
        F.dropout(x, 0.3); F.dropout2d(image, 0.3); nn.Dropout(p=0.3).set_train()(x); ops.gumbel_softmax(x)
    """,
    "losses": """
        ops.gaussian_nll_loss(x, y, z.abs()); ops.huber_loss(x, y); ops.cosine_embedding_loss(x, y, signs)
        ops.hinge_embedding_loss(u, signs); ops.margin_ranking_loss(u, -u, signs); ops.multi_margin_loss(x, labels)
        ops.multilabel_soft_margin_loss(x, y.sigmoid()); ops.triplet_margin_loss(x, y, z); F.kl_div(x, y.sigmoid())
        nn.MSELoss()(x, y); ops.binary_cross_entropy_with_logits(x, y.sigmoid())
    """,
    "layers": """
        nn.Dense(4, 5)(x); nn.Conv1d(4, 6, 3)(line); nn.Conv2d(4, 6, 3)(image); nn.Conv2d(4, 6, 1)(image)
        nn.Conv2d(4, 6, 3, 2, "pad", 1)(image); nn.Conv1dTranspose(4, 2, 4, 2, "pad", 1)(line)
        nn.Conv2dTranspose(4, 2, 4, 2, "pad", 1)(image); nn.MaxPool2d(2, 2)(image); nn.AvgPool2d(2, 2)(image)
        nn.AvgPool3d(2, 2)(volume); nn.BatchNorm2d(4).set_train()(image); nn.Identity()(x); nn.Swish()(x)
        nn.GRU(2, 5)(steps); nn.RNN(2, 5)(steps); nn.MultiheadAttention(8, 2)(line, line, line, need_weights=False)
        nn.TransformerDecoderLayer(8, 2, 16, 0.0)(line, line)
    """,
}


@dataclass(frozen=True)
class Written:
    """A line of code in each framework. Once sized, it stands in for a Call whose arguments are its variables."""

    family: str
    ours: str
    theirs: str
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)
    layer = None

    @property
    def name(self) -> str:
        return self.ours

    @property
    def variables(self) -> list[str]:
        return [name for name in VARIABLES if re.search(rf"(?<![.\w]){name}\b(?!=)", f"{self.ours} {self.theirs}")]

    def sized(self, size: str) -> "Written":
        random = np.random.default_rng(0)
        return replace(self, args=tuple(VARIABLES[name](random, *SIDES[size]) for name in self.variables))

    def function(self, code: str, names: dict[str, Any]) -> Callable:
        """`code` as a function of the variables. An assignment gives the tensor that it writes to."""
        body = f"{code}; return x" if re.search(r" \S?= ", code) else f"return {code}"
        scope = {"__name__": __name__, **names}
        exec(f"def written({', '.join(self.variables)}): {body}", scope)
        return scope["written"]

    def __str__(self) -> str:
        return self.ours


def written_rows() -> Iterator[Written]:
    for family, lines in WRITTEN.items():
        for line in lines.strip().splitlines():
            ours, _, theirs = (part.strip() for part in line.partition(" | "))
            yield Written(family, ours, theirs or re.sub(r"\b(ops|mint|ms)\.", "torch.", ours))


def more_calls() -> Iterator[tuple[str, Callable[[], Any]]]:
    """Calls on tiny inputs, which are recorded and grown as the tests' rows are."""
    random, scope = np.random.default_rng(0), {"__name__": __name__, **OUR_NAMES}
    shapes = {"x": (3, 4), "y": (3, 4), "z": (3, 4), "w": (4, 5), "v": (4,), "u": (3,), "steps": (4, 3, 2)}
    shapes |= {"line": (2, 4, 8), "image": (2, 4, 6, 6), "volume": (1, 4, 4, 4, 6), "kernel": (4, 2, 3, 3)}
    scope |= {name: Tensor(floats(random, *shape)) for name, shape in shapes.items()}
    scope |= {"labels": Tensor([3, 0, 3]), "signs": Tensor([1.0, -1.0, 1.0]), "ints": Tensor([[3, 1], [4, 9]])}
    for family, lines in MORE_CALLS.items():
        for code in re.split(r"\s*[;\n]\s*", lines.strip()):
            yield family, functools.partial(eval, code, scope)
