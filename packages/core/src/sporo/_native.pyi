"""The C++ engine: memory, threads, kernels and the executor.

Kernel factories decide everything from shapes and return a `Kernel` over raw buffers. Strides and offsets count
elements. A dtype is NumPy's name for it. Any extent may be zero.
"""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias, final

if TYPE_CHECKING:  # the engine only passes these on, so at run time it imports nothing
    from sporo._core.tensor.box import Tensor
    from sporo._core.tensor.spec import Spec
    from sporo._core.tensor.value import Value

# A Python number stands for an 8-byte buffer: a float64, or an int64 for int and bool.
Operand: TypeAlias = Buffer | float | int
Ints: TypeAlias = Sequence[int]

@final
class Buffer:
    """Bytes, exposed as a writable one-dimensional buffer."""

    def __new__(cls, nbytes: int, /) -> Buffer:
        """Take uninitialised, 64-byte aligned memory from the caching allocator. A MemoryError gives the size."""

    @staticmethod
    def borrow(owner: Any, /) -> Buffer:
        """Share the memory of a writable, contiguous object, and keep that object alive."""

    def copy(self) -> Buffer: ...
    def longer(self, nbytes: int, /) -> Buffer:
        """A Buffer for this one's bytes and some more, with room to spare. The caller must still copy them.

        It begins in the same memory if this one came from `longer`, and nothing else has what follows. Neither then has
        a sole owner, so a write to one makes a copy.
        """

    def __buffer__(self, flags: int, /) -> memoryview: ...
    @property
    def nbytes(self) -> int: ...
    @property
    def exports(self) -> int:
        """How many buffer-protocol views are alive. Each holds one reference to this object."""

    @property
    def shared(self) -> bool:
        """Whether code outside the engine can reach the memory: it is borrowed, or has exports."""

@final
class Kernel:
    """A planned computation. Its buffers are its inputs, then its outputs. Calls check their count and sizes."""

    def __call__(self, *inputs: Operand) -> Any:
        """Allocate the outputs and run. Returns a Buffer, or a tuple of them when there are several."""

    def into(self, *buffers: Operand) -> None:
        """Run on inputs followed by outputs."""

    @property
    def can_fail(self) -> bool:
        """Whether the data can make it raise: IndexError for a bad index, ZeroDivisionError for integers."""

@final
class Program:
    """Kernels that run in order, in one call, without the GIL."""

    def __new__(cls, kernels: Sequence[Kernel | None], code: Ints, offsets: Ints, /) -> Program:
        """The code of a step is its position in `kernels`, and then two numbers for each buffer of that kernel.

        They are a position in `run`'s list, and one in the byte `offsets`. An int64 array is the quickest to pass.
        """

    def run(self, buffers: list[Operand], /) -> None:
        """Stop at the first kernel that fails. The exception's `step` attribute is that step's position."""

    def as_kernel(self, input_count: int, constants: list[Any], output_sizes: list[int], /) -> Kernel:
        """For a list of inputs, constants, outputs and one arena. It copies the constants, and owns the arena."""

def lay_out(events: Ints, sizes: Ints) -> tuple[list[int], int]:
    """The offsets of blocks of these sizes in one arena, by best fit, and its size.

    An event takes the block of that number or, if it is negative, gives it back. A block that is never taken is at 0.
    """

def connect(**parts: Any) -> None:
    """Give the functions below the Python classes and functions that they use. `import sporo` gives them all."""

class Bindable:
    """To call one is to `bind` it."""

class Recording:
    """The methods of a Tape that run for every op."""

    def apply(self, primitive: Any, values: Sequence[Value], /) -> Any: ...
    def tracks(self, value: Value, /) -> bool: ...
    def _follows(self, values: Sequence[Value], /) -> bool:
        """Whether the tape is not paused, and tracks one of these."""

    def _pass_back(self, primitive: Any, inputs: Sequence[Value], out: Any, kept: Any, grad: Any, sums: Any, /) -> Any:
        """Add to `sums` what an entry's rule gives for its tracked inputs. A Patched is returned, after its input."""

def bind(primitive: Any, /, *operands: Any) -> Any:
    """Apply a primitive to tensors and Python numbers, through the active layers. Gives a Tensor or a tuple of them."""

def read(operand: Any, /) -> Value:
    """The Value that an operand has now, as the active layers see it. A view that is out of date is derived again."""

def box(value: Value, /) -> Tensor:
    """A new Tensor around a Value."""

def operand_of(value: Value, /) -> Any:
    """What to give a rule for a saved Value: a Tensor, or the Python number that it was."""

def compute(primitive: Any, values: Sequence[Value], /) -> Any:
    """Run a primitive's plan. Gives a Value, or a tuple of them."""

def can_wait(parent: Any, /) -> bool:
    """Whether `lazy_view` takes this tensor: it holds its own data, or is at most a few steps from one that does."""

def lazy_view(steps: tuple[Any, ...], spec: Spec, parent: Any, /) -> Tensor:
    """A view that these primitives derive when it is first read. A small row or column is copied at once."""

def sliced(tensor: Any, index: Any, after_slice: Any, /) -> Tensor | None:
    """A lazy view of a tensor that is its own root, at integers and slices of them. None leaves it to Python."""

def recall(known: dict[Any, Any], args: tuple[Any, ...], kwargs: dict[str, Any] | None, /) -> Any:
    """(`known.get(key)`, key, the tensors among the arguments), or three Nones if the call must run as it is written.

    The key holds each plain argument, and each tensor's Spec with whether a tape follows it.
    """

def viewed(memory: Any, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any] | None, /) -> Any:
    """`function(*args, **kwargs)`, or the views that it gave before for such arguments. `memory` is a BySignature."""

def is_sole_owner(tensor: Any, /) -> bool:
    """Whether no tape, view or running Program can see the tensor's data, so that it may change in place."""

def write(tensor: Any, value: Value, /) -> None:
    """The bottom layer's `write`. Memory that NumPy shares is overwritten, and any other is replaced."""

def overwrite(tensor: Any, primitive: Any, others: Sequence[Value], /) -> bool:
    """The bottom layer's `update_in_place`."""

def adopt(target: Any, fresh: Tensor, /) -> None:
    """Make `target` hold the data of `fresh`, a result that nothing else uses, without copying it."""

def update(target: Any, primitive: Any, /, *operands: Any) -> None:
    """Write `primitive(target, *operands)`, which keeps the Spec, in place where that pays and nothing can tell."""

def try_update(target: Any, primitive: Any, /, *operands: Any) -> bool:
    """`update`, only if it can be done in place."""

def try_update_as(target: Any, spec: Any, primitive: Any, /, *operands: Any) -> bool:
    """`try_update` of the target's data under another Spec of its size. It fails under a tape, a trace or a profile."""

def try_clear(tensor: Any, /) -> bool:
    """Set a small tensor to zero in its own buffer. It fails under a tape, a trace or a profile."""

def try_draw(state: Any, count: int, /) -> Any:
    """Move a random state on by some draws, and give the old one. Under a tape, a trace or a profile it gives None."""

def launch(
    launch_kernel: int,
    steps: tuple[tuple[Any, ...], ...],
    mappings: tuple[bytes, ...],
    values: Sequence[Any],
    stream: int,
    /,
) -> int:
    """Put steps on a GPU's stream, given the address of cuLaunchKernel. Gives the status of the first that fails, or 0.

    A step is (function, words, patches), and for a kernel also (where each parameter starts, blocks, threads). The
    function is a kernel's handle, or a callable that takes the words and the stream. A patch is three int64s: a word,
    the position of the value that is added to it, and whether the word is a double. Unless a step's mapping is empty,
    that position is first looked up among its int64s.
    """

def entries_hold(objects: tuple[Any, ...], numbers: bytearray, /) -> bool:
    """Whether some dicts still hold these very keys and values, in this order.

    Each row is two objects and two int64. A dict's row is (the dict, None) and (1, its length, or -1 for any). The rows
    of its entries follow, as (key, value) and (0, a hint of where the key is, which this function keeps up to date).
    """

class Composite:
    """The base of objects that `flatten` opens. `_taken_apart()` gives a hashable builder, and then its arguments."""

def flatten(tree: Any, /) -> tuple[list[Any], Any]:
    """The leaves of nested tuples, named tuples, lists, dicts, OrderedDicts and Composites, and their structure."""

def unflatten(structure: Any, leaves: Iterator[Any], /) -> Any: ...
def instruction_sets() -> list[str]:
    """Those that this machine can run, best first, out of "avx512", "avx2", "neon" and "baseline"."""

def instruction_set() -> str: ...
def use_instruction_set(name: str) -> None:
    """Choose the code for kernels that are planned from now on."""

def available_cores() -> int:
    """The cores that CPU affinity and the cgroup quota allow."""

def thread_count() -> int: ...
def set_thread_count(count: int) -> None: ...
def memory_stats() -> dict[str, int]:
    """Bytes "in_use", "peak" (of in_use) and "cached"."""

def reset_peak_memory() -> None: ...
def empty_cache() -> None: ...

# (operation, register type, arguments). Instruction i defines register i; its arguments are earlier registers.
# Register types are "float32", "float64" and "int64". A truth value is 0 or 1 in any of them. The arguments have the
# instruction's own type, except those of these two:
#   load [position in the loop's inputs]   convert [register]      (floats truncate; NaN gives 0; overflow saturates)
# any type:  as_bool neg abs sign relu relu6 | add sub mul pow maximum minimum floor_divide remainder fmod eq ne lt le
#            relu_grad(grad, out) = out > 0 ? grad : 0 | relu6_grad, also 0 from 6 on | where(condition, a, b)
#            | at_least(x, low) at_most(x, high)
# floats:    sqrt exp expm1 log log1p log2 log10 sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh sigmoid
#            erf erfc floor ceil round trunc gelu gelu_tanh silu hardswish flush (subnormal numbers become 0)
#            | rsqrt | hypot copysign (a NaN counts as positive)
#            | div atan2 | gelu_grad(grad, x) gelu_tanh_grad silu_grad hardswish_grad
#            | leak(x, y, slope) = y > 0 ? x : x * slope | masked_mul(condition, a, b) = condition ? a * b : 0
# float32:   as_float16 as_bfloat16                                (round to that precision)
# float64:   gamma_tail(a, x)
# int64:     as_int8 as_int16 as_int32 as_uint8 as_uint16 as_uint32 (wrap)
#            | bit_and bit_or bit_xor shift_left shift_right gcd
Instruction: TypeAlias = tuple[str, str, Ints]
# (shape, inputs as (buffer, dtype, strides), code, outputs as (buffer, dtype, register)). Outputs are dense in `shape`.
# A stored register has its dtype's type (float32 for halves, int64 for integers); a bool may be stored from any.
Loop: TypeAlias = tuple[Ints, Sequence[tuple[int, str, Ints]], Sequence[Instruction], Sequence[tuple[int, str, int]]]

def elementwise(input_count: int, loops: Sequence[Loop]) -> Kernel:
    """Run independent loops in one parallel region. Any dtype but uint64.

    Of a complex input, `load` gives the real part and `load_imag` the other. A complex output stores a `pair`.

    An output may be the same memory as any input of its loop that has the same strides and item size.
    """

# (input buffer, shape, source offset, source strides, target offset, target strides). Strides may be zero or negative.
Region: TypeAlias = tuple[int, Ints, int, Ints, int, Ints]

def copy(item_size: int, input_count: int, output_size: int, regions: Sequence[Region]) -> Kernel:
    """Copy regions, in order, into one output of `output_size` items. A region that is already in place is skipped."""

Placement: TypeAlias = tuple[Ints, int, Ints] | None  # a shape, an offset and strides, which count items

def reduce(
    operation: str, dtype: str, shape: Ints, axes: Ints, stays_wide: bool = False, part: Placement = None
) -> Kernel:
    """Reduce a dense array by "sum", "prod", "max" or "min".

    Halves are reduced as float32, and integers and bools as int64. With `stays_wide` the result keeps that type.
    With a `part`, here and below, the array is that part of the buffer. The results have the same bits.
    """

def arg_reduce(
    operation: str, dtype: str, outer: int, size: int, inner: int, gives_values: bool = False, part: Placement = None
) -> Kernel:
    """The first int64 position of the "max" or "min" of the middle axis, or of a NaN. The values may come before it."""

def sum_terms(term: str, dtype: str, shape: Ints, axes: Ints, has_centres: bool, part: Placement = None) -> Kernel:
    """x[, centres] -> the sum of the "square", "magnitude", "exponential" or "number" (0 for NaN) of x - centre.

    Sums and centres are float64 for float64, and otherwise float32. Exponentials need centres, and squares may have
    them. The axes must then be neighbours.
    """

def scan(operation: str, dtype: str, outer: int, size: int, inner: int, reverse: bool) -> Kernel:
    """A running result along the middle axis of float32, float64, int32 or int64. With `reverse` it starts at the end.

    "sum" and "prod": x -> y. "max" and "min": x -> y and its last int64 position; NaN wins. For floats only,
    "prod_before", which leaves out each item itself, and "logsumexp": x -> y; and "carry": factors, terms -> y, where
    y[i] = terms[i] + factors[j] * y[j] and j is the position that came before i.
    """

def sort(
    dtype: str,
    outer: int,
    size: int,
    inner: int,
    count: int,
    descending: bool,
    gives_values: bool,
    narrow_positions: bool,
) -> Kernel:
    """The first `count` of a stable sort of the middle axis: their values if asked, and int32 or int64 positions.

    NaN is the largest.
    """

def median(dtype: str, outer: int, size: int, inner: int, skips_nan: bool) -> Kernel:
    """The lower middle item of a stable sort of the middle axis, or else the first NaN, and its int64 position."""

def search(dtype: str, rows: int, size: int, count: int, right: bool) -> Kernel:
    """sorted (rows, size), values (rows, count) -> the int64 number of items below each, or with `right` not above."""

def nonzero(shape: Ints, count: int) -> Kernel:
    """bool -> the int64 coordinates (count, rank) of its first true items. Any rows that are left over are zero."""

def compress(item_size: int, size: int, count: int) -> Kernel:
    """items, bool -> the first `count` items where that is true. Any that are left over are zero."""

def sparse_product(count: int, height: int, depth: int, width: int, are_rows_sorted: bool) -> Kernel:
    """int64 rows, int64 columns, float32 values, a (depth, width) matrix -> their (height, width) product."""

def sampled_product(count: int, height: int, depth: int, width: int) -> Kernel:
    """int64 rows, int64 columns, float32 (height, width) and (depth, width) matrices -> each entry's product."""

def tally(count: int, bins: int, weights: str | None) -> Kernel:
    """int64 numbers[, int64, float32 or float64 weights] -> the total in each bin, in the dtype of any weights.

    float32 is added up as float64. A negative number is an IndexError.
    """

def histogram(dtype: str, count: int, bins: int) -> Kernel:
    """float32 or float64 values, float64 low, float64 high -> the int64 count in each of equal bins."""

def distances(dtype: str, batch: int, m: int, n: int, depth: int, order: float) -> Kernel:
    """a (batch, m, depth), b (batch, n, depth) -> their 1-norm or 2-norm distances (batch, m, n)."""

def pulls(dtype: str, batch: int, m: int, n: int, depth: int, order: float, transposed: bool) -> Kernel:
    """a, b, weights (batch, m, n) -> the sum over j of weights[i, j] * (a[i] - b[j]), or for order 1 of its sign."""

def suppress(dtype: str, count: int, threshold: float) -> Kernel:
    """boxes (count, 4), best first -> bool, true for those that non-maximum suppression keeps."""

def ramp(dtype: str, count: int) -> Kernel:
    """start, step -> start + i * step. Both are int64 for "int64", and float64 for "float32" and "float64"."""

def wrap_index(count: int, size: int) -> Kernel:
    """int64 indices in [-size, size) become [0, size). Any other is an IndexError."""

def check_index(count: int, size: int, noun: str = "index") -> Kernel:
    """Copy int64 indices in [0, size). Any other is an IndexError, which calls it by the noun."""

def take(item_size: int, outer: int, size: int, inner: int, count: int) -> Kernel:
    """x (outer, size, inner), int64 index (count) -> (outer, count, inner). Indices as for `wrap_index`."""

def put(dtype: str, operation: str, outer: int, size: int, inner: int, count: int) -> Kernel:
    """x (outer, size, inner), int64 index (count), updates (outer, count, inner) -> x with the updates, in order.

    "set" takes any dtype; "add" floats and integers; "mul", "max" and "min" float32, float64, int32 and int64.
    Halves are added in float32, and rounded once. The output may be x itself: indices are checked before any write.
    """

def take_along(item_size: int, shape: Ints, strides: Ints, axis: int, index_shape: Ints) -> Kernel:
    """Dense x in any order, int64 index -> for each index, the item of x at the index's own place, but for one axis."""

def put_along(
    dtype: str, operation: str, shape: Ints, strides: Ints, axis: int, index_shape: Ints, has_one_update: bool
) -> Kernel:
    """x, index, updates like the index or one for all -> x with them put where `take_along` would read.

    The operations and dtypes are those of `put`, and here too the output may be x itself.
    """

Activation: TypeAlias = str | None  # "relu" or "relu6"
# (bias, eps, residual, activation): the steps that finish each result, in this order. Their operands follow the
# kernel's own inputs: a bias for each channel; unless eps is None, batch norm's mean, variance, weight and bias; and a
# residual like the result.
Epilogue: TypeAlias = tuple[bool, float | None, bool, Activation]

def matmul(
    batch: Ints,
    m: int,
    k: int,
    n: int,
    a_strides: Ints,
    b_strides: Ints,
    epilogue: Epilogue,
    dtype: str = "float32",
    is_coarse: bool = False,
    sequel: tuple[str, bool, float] | None = None,
    sums_rows_of_a: bool = False,
) -> Kernel:
    """a (*batch, m, k), b (*batch, k, n) -> dense (*batch, m, n). The channels are the columns.

    `dtype` is also that of a bias and a residual. It may be a half, or int32, which wraps and takes no epilogue. A
    coarse product may be as inexact as if a and b were rounded to bfloat16.

    A sequel is (name, whether the product's result is kept, epsilon). It names an activation such as "gelu"; its
    gradient, which also takes the activation's input; or "layer_norm" or "rms_norm", which take and give what
    `layer_norm` does. Its operands come last, and so do its results.

    `sums_rows_of_a` adds a last result (m,). It needs an exact float32 product with no batch, and a transposed a.
    """

def quantized_matmul(m: int, k: int, n: int, bits: int, dtype: str) -> Kernel:
    """x (m, k), the words and the scales of a quantized weight (n, k) -> (m, n), in x's dtype: float32 or a half."""

# (input size, output size, kernel, stride, dilation, padding before), each with one entry for each of 1 to 3 axes.
# Whatever a window reaches outside the input, on either side, is padding.
Window: TypeAlias = tuple[Ints, Ints, Ints, Ints, Ints, Ints]

# Images are dense and channels-last; a weight is dense (out_channels, in_channels / groups, *kernel).
# `dtype` and `is_coarse` are as for `matmul`, and int32 takes no tile.
# `tile` is 0, or else 2 or 4 for Winograd's F(tile, 3), which needs one group, a 3x3 kernel and stride 1.
def conv(
    batch: int,
    in_channels: int,
    out_channels: int,
    groups: int,
    window: Window,
    tile: int,
    epilogue: Epilogue,
    dtype: str = "float32",
    is_coarse: bool = False,
) -> Kernel:
    """x, weight -> y."""

def conv_input_grad(
    batch: int,
    in_channels: int,
    out_channels: int,
    groups: int,
    window: Window,
    tile: int,
    epilogue: Epilogue,
    dtype: str = "float32",
    is_coarse: bool = False,
) -> Kernel:
    """The gradient of y, weight -> the gradient of x."""

def conv_weight_grad(
    batch: int,
    in_channels: int,
    out_channels: int,
    groups: int,
    window: Window,
    tile: int,
    dtype: str = "float32",
    is_coarse: bool = False,
) -> Kernel:
    """The gradient of y, x -> the gradient of the weight."""

def max_pool(batch: int, channels: int, window: Window, dtype: str = "float32") -> Kernel:
    """x -> y, and the int32 position in the flattened input map of each first maximum or NaN. Padding never wins."""

def max_pool_grad(batch: int, channels: int, input_size: int, output_size: int, dtype: str = "float32") -> Kernel:
    """The gradient of y, positions -> the gradient of x. The sizes are those of the flattened maps."""

def sum_pool(batch: int, channels: int, window: Window, dtype: str = "float32") -> Kernel: ...
def sum_pool_grad(batch: int, channels: int, window: Window, dtype: str = "float32") -> Kernel: ...
def bin_maxima(
    dtype: str,
    maps: int,
    sizes: Sequence[int],
    counts: Sequence[int],
    widths: Sequence[int],
    steps: Sequence[int],
    per_map: bool,
) -> Kernel:
    """x (maps, *sizes), and bounds for each axis -> the int64 position in its map of each first maximum or NaN.

    The bounds are int64 (maps or 1, count, 2): the first and the last place of each bin, which are moved inside the
    axis if they are not. A bin has at most `width` places, `step` apart. x is float32, float64, int32 or int64.
    """

def sample(batch: int, channels: int, size: Sequence[int], points: int) -> Kernel:
    """float32 x (batch, *size, channels), positions (batch, points) on 2 or 3 axes -> (batch, points, channels).

    It interpolates linearly. Positions count pixels, and what lies outside the image or at NaN is zero.
    """

def sample_grad(batch: int, channels: int, size: Sequence[int], points: int) -> Kernel:
    """The gradient of that result, the positions -> the gradient of x."""

def sample_slopes(batch: int, channels: int, size: Sequence[int], points: int) -> Kernel:
    """The gradient of that result, x, the positions -> the gradients of the positions."""

def blend(outer: int, size: int, inner: int, count: int, taps: int, transposed: bool) -> Kernel:
    """float32 x (outer, size, inner), int64 places and float32 weights (count, taps) -> (outer, count, inner).

    Each entry is a weighted sum of those at its places. A place of -1 is left out, and any other outside [0, size) is
    an IndexError. With `transposed`, it goes from the gradient of that result to the gradient of x.
    """

# (samples, rows, channels, inner, groups), all positive. x is dense in the first four. Each group of channels of each
# sample has a mean and a biased variance, and each channel has a weight and a bias. Those are float32. In the norms and
# in softmax, `dtype` is that of the arrays that are shaped like x: float32 or a half.
NormShape: TypeAlias = tuple[int, int, int, int, int]

def normalize(
    shape: NormShape, eps: float, measures: bool, residual: bool, activation: Activation, dtype: str = "float32"
) -> Kernel:
    """With `measures`: x, weight, bias -> y, mean, variance. Without: x, mean, variance, weight, bias -> y.

    A residual is one more input. y may be the memory of x or of the residual.
    """

def normalize_grad(shape: NormShape, eps: float, activation: Activation, dtype: str = "float32") -> Kernel:
    """The gradient of y, x, mean, variance, weight and, with an activation, bias -> those of x, weight and bias."""

def layer_norm(rows: int, width: int, eps: float, dtype: str = "float32", centres: bool = True) -> Kernel:
    """x, weight (width), bias (width) -> y, and each row's mean and biased variance. The width is positive.

    Unless it `centres`, the mean is taken for zero, which makes it RMS norm.
    """

def layer_norm_grad(rows: int, width: int, eps: float, dtype: str = "float32", centres: bool = True) -> Kernel:
    """The gradient of y, x, mean, variance, weight -> the gradients of x, weight and bias."""

def softmax(outer: int, size: int, log: bool, inner: int = 1, dtype: str = "float32") -> Kernel:
    """Softmax, or its logarithm, along the middle axis of (outer, size, inner)."""

def softmax_grad(outer: int, size: int, log: bool, inner: int = 1, dtype: str = "float32") -> Kernel:
    """The gradient of that result, the result -> the gradient of the logits, which may be the memory of the first."""

def alignment(steps: int, batch: int, width: int) -> Kernel:
    """float32 emissions (steps, batch, width), Bool may_skip (batch, width), int64 lengths -> CTC's variables."""

def alignment_grad(steps: int, batch: int, width: int) -> Kernel:
    """The gradient of those variables, the variables, may_skip, lengths -> the gradient of the emissions."""

def cross_entropy(rows: int, classes: int, ignore_index: int | None) -> Kernel:
    """float32 logits, int64 labels -> each row's loss, 0 where ignored.

    A label outside [0, classes) is an IndexError.
    """

def cross_entropy_grad(rows: int, classes: int, ignore_index: int | None) -> Kernel:
    """The gradient of each row's loss, logits, labels -> the gradient of the logits, exactly 0 where ignored.

    It may be the memory of the logits.
    """

# (steps, batch, input size, hidden size). All arrays are dense, and float32 but for the int64 lengths.
SequenceShape: TypeAlias = tuple[int, int, int, int]

def recurrence(cell: str, shape: SequenceShape, reverse: bool, is_coarse: bool = False) -> Kernel:
    """x, input weight and bias, hidden weight and bias, lengths, h, c -> outputs, last h and c, previous, gates, kept.

    The cell is "lstm", "gru", "tanh" or "relu"; only the first has a c. For each step, `previous` is h before it,
    `gates` are activated, and `kept` is an LSTM's c before it or the hidden product of a GRU's candidate.
    """

def recurrence_grad(cell: str, shape: SequenceShape, reverse: bool, is_coarse: bool = False) -> Kernel:
    """The eight operands, previous, gates, kept, and the gradients of the outputs and the last h and c -> gradients.

    They are those of the input's product, of the hidden product (empty unless it differs, as in a GRU), of h and of c.
    The first may be the memory of the gates.
    """

# (the query's leading axes, how many heads along the last of them share a key's head, queries, keys, width of both,
# width of a value), all positive.
AttentionShape: TypeAlias = tuple[Ints, int, int, int, int, int]
# (the mask's dtype, gap, blind score, is_causal, scale, dropout). A "bool" mask hides where it is true. A "float32" one
# is added, and hides where it is over `gap` below its largest for that query. If it hides every key, the query's scores
# all count as the blind score, or with None it gives zeros.
AttentionOptions: TypeAlias = tuple[str | None, float, float | None, bool, float, float]
# (the dtype of the query and the output, that of the key and the value, the item at which each of the three operands
# starts, whether they are in one buffer). The dtypes are float32 or halves.
AttentionStorage: TypeAlias = tuple[str, str, Sequence[int], bool]

def attention(
    shape: AttentionShape, strides: Sequence[Ints], options: AttentionOptions, storage: AttentionStorage
) -> Kernel:
    """Query, key, value, mask, int64 (seed, draw) -> output, and dense float32 (max, sum) for each query.

    `strides` are those of the first four and the output, for all axes but the last, whose items are adjacent. Dropout
    keeps the weights that `random_mask` would over dense (*leading, queries, keys). Unused operands may be anything.
    """

def attention_grad(
    shape: AttentionShape, strides: Sequence[Ints], options: AttentionOptions, storage: AttentionStorage
) -> Kernel:
    """The operands, both results and the output's gradient -> gradients stored like the query, key and value.

    The strides of the output's gradient come last.
    """

def fourier(
    dtype: str, outer: int, length: int, inner: int, is_inverse: bool, has_real_input: bool, has_real_output: bool
) -> Kernel:
    """(outer, length, inner) -> its unscaled transform along the middle axis. `dtype` is that of a number's parts.

    Where one side is real, the other holds the first length // 2 + 1 points of a Hermitian line.
    """

def factors(operation: str, dtype: str, batch: int, rows: int, columns: int, count: int) -> Kernel:
    """Dense (batch, rows, columns) matrices -> what the primitive of that name in `primitives/linalg.py` gives.

    "solve" and the triangular "lower" and "upper" also take right sides, and "reflected" a row of scales. Their results
    have `count` columns. "truncated" takes two tolerances for each matrix. The others are "determinant",
    "log_determinant", "cofactors", "cholesky", "reflections", "orthogonalize" and "singular_values".
    """

def random_uniform(count: int) -> Kernel:
    """int64 (seed, draw) -> float32 in [0, 1).

    Item i is word i % 4 of Philox4x32-10, shifted right by 8 and divided by 2**24. The key is the seed, and the counter
    is (i // 4, draw), each split into 32-bit words with the low word first.
    """

def random_mask(count: int, chance: float) -> Kernel:
    """int64 (seed, draw) -> bool, true where `random_uniform` is below the chance rounded to float32."""

def random_integers(count: int, low: int, span: int) -> Kernel:
    """Three states -> int64 low + bits % span. From the top, 24, 24 and 15 bits come from their `random_uniform`."""

def require(count: int, message: str) -> Kernel:
    """Copy Bools that are all true. Otherwise it is a ValueError with this message."""

def foreign(address: int, dtypes: Sequence[str], shapes: Sequence[Ints], input_count: int) -> Kernel:
    """Call a C function on dense buffers, inputs first, without the GIL. A non-zero result is a RuntimeError.

    Its signature is `int (int count, void** buffers, int* ranks, int64_t** shapes, const char** dtypes, void* stream,
    void* extra)`. The last two are null.
    """
