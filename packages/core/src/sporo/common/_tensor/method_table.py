"""The methods of Tensor that compute. Each is a function of `ops`, or one with a method's own signature."""

from sporo import ops
from sporo._core.tensor import dtypes
from sporo._core.tensor.box import Box
from sporo.common._tensor import methods
from sporo.common._tensor import rare_methods as rare
from sporo.ops._arrays import scatter as scatter_ops
from sporo.ops._math import operators


class Methods(Box):
    __slots__ = ()

    H = property(rare.H)
    mH = property(ops.adjoint)
    mT = property(rare.mT)
    data = property(ops.stop_gradient, rare.set_data, doc="A view with no gradient. Assigning to it writes the tensor.")
    is_meta = False
    strides = property(rare.strides)

    # The same as the function of `ops`.
    absolute = ops.abs
    acos = arccos = ops.acos
    acosh = arccosh = ops.acosh
    addbmm = ops.addbmm
    addcdiv = ops.addcdiv
    addcmul = ops.addcmul
    addmm = ops.addmm
    addmv = ops.addmv
    adjoint = ops.adjoint
    amax = ops.amax
    amin = ops.amin
    aminmax = ops.aminmax
    angle = ops.angle
    argwhere = ops.argwhere
    asin = arcsin = ops.asin
    asinh = arcsinh = ops.asinh
    atan = arctan = ops.atan
    atan2 = arctan2 = ops.atan2
    atanh = arctanh = ops.atanh
    baddbmm = ops.baddbmm
    bincount = ops.bincount
    bitwise_and = ops.bitwise_and
    bitwise_left_shift = ops.bitwise_left_shift
    bitwise_or = ops.bitwise_or
    bitwise_right_shift = ops.bitwise_right_shift
    bitwise_xor = ops.bitwise_xor
    bmm = ops.bmm
    ceil = ops.ceil
    cholesky = ops.cholesky
    cholesky_solve = ops.cholesky_solve
    clamp = clip = ops.clamp
    conj = ops.conj
    copysign = ops.copysign
    cos = ops.cos
    cosh = ops.cosh
    cov = ops.cov
    cross = ops.cross
    cummax = ops.cummax
    cummin = ops.cummin
    cumprod = ops.cumprod
    deg2rad = ops.deg2rad
    det = ops.det
    detach = ops.stop_gradient
    diagflat = ops.diagflat
    diagonal_scatter = ops.diagonal_scatter
    diff = ops.diff
    digamma = ops.digamma
    div = ops.div
    divide = ops.div
    dot = ops.dot
    dsplit = ops.dsplit
    eq = equal = ops.eq
    erf = ops.erf
    erfc = ops.erfc
    erfinv = ops.erfinv
    exp = ops.exp
    expand_dims = ops.expand_dims
    expm1 = ops.expm1
    flip = ops.flip
    fliplr = ops.fliplr
    flipud = ops.flipud
    floor = ops.floor
    floor_divide = ops.floor_divide
    fmax = ops.fmax
    fmod = ops.fmod
    frac = ops.frac
    gather_elements = ops.gather_elements
    gather_nd = ops.gather_nd
    gcd = ops.gcd
    geqrf = ops.geqrf
    ger = ops.ger
    hardshrink = ops.hardshrink
    heaviside = ops.heaviside
    histc = ops.histc
    hsplit = ops.hsplit
    hypot = ops.hypot
    i0 = ops.i0
    igamma = ops.igamma
    igammac = ops.igammac
    imag = ops.imag
    index_fill = ops.index_fill
    inner = ops.inner
    inv = ops.inv
    inverse = ops.inverse
    is_complex = ops.is_complex
    is_floating_point = ops.is_floating_point
    isfinite = ops.isfinite
    isinf = ops.isinf
    isnan = ops.isnan
    isneginf = ops.isneginf
    isposinf = ops.isposinf
    isreal = ops.isreal
    lcm = ops.lcm
    ldexp = ops.ldexp
    lerp = ops.lerp
    log = ops.log
    log10 = ops.log10
    log1p = ops.log1p
    log2 = ops.log2
    log_matrix_determinant = slogdet = ops.slogdet
    logaddexp = ops.logaddexp
    logaddexp2 = ops.logaddexp2
    logcumsumexp = ops.logcumsumexp
    logdet = ops.logdet
    logical_and = ops.logical_and
    logical_not = ops.logical_not
    logical_or = ops.logical_or
    logical_xor = ops.logical_xor
    logit = ops.logit
    logsumexp = ops.logsumexp
    lu_solve = ops.lu_solve
    masked_fill = ops.masked_fill
    masked_select = ops.masked_select
    matrix_determinant = ops.det
    maximum = ops.maximum
    minimum = ops.minimum
    mm = ops.mm
    moveaxis = movedim = ops.movedim
    msort = ops.msort
    multinomial = ops.multinomial
    mvlgamma = ops.mvlgamma
    nan_to_num = ops.nan_to_num
    nanmean = ops.nanmean
    nanmedian = ops.nanmedian
    ndimension = ops.rank
    ne = not_equal = ops.ne
    negative = ops.neg
    nelement = ops.size
    nextafter = ops.nextafter
    nonzero = ops.nonzero
    norm = ops.norm
    orgqr = ops.orgqr
    outer = ops.outer
    positive = ops.positive
    rad2deg = ops.rad2deg
    ravel = ops.ravel
    real = ops.real
    reciprocal = ops.reciprocal
    renorm = ops.renorm
    reshape_as = view_as = ops.view_as
    roll = ops.roll
    rot90 = ops.rot90
    rsqrt = ops.rsqrt
    select_scatter = ops.select_scatter
    sgn = ops.sgn
    sigmoid = ops.sigmoid
    sign = ops.sign
    signbit = ops.signbit
    sin = ops.sin
    sinc = ops.sinc
    sinh = ops.sinh
    slice_scatter = ops.slice_scatter
    soft_shrink = ops.softshrink
    sqrt = ops.sqrt
    square = ops.square
    subtract = ops.subtract
    svd = ops.svd
    swapaxes = ops.swapaxes
    swapdims = ops.swapdims
    t = ops.t
    tan = ops.tan
    tanh = ops.tanh
    tensor_split = ops.tensor_split
    topk = ops.topk
    tril = ops.tril
    triu = ops.triu
    true_divide = operators.divide
    trunc = ops.trunc
    unbind = ops.unbind
    unfold = ops.unfold
    unique_consecutive = ops.unique_consecutive
    unsqueeze = ops.unsqueeze
    value = ops.identity
    vsplit = ops.vsplit
    xlogy = ops.xlogy

    # With a signature or a meaning of their own.
    add = methods.add
    add_ = methods.add_
    addr = rare.addr
    all = methods.all
    allclose = rare.allclose
    any = methods.any
    argmax = methods.argmax
    argmax_with_value = rare.argmax_with_value
    argmin = methods.argmin
    argmin_with_value = rare.argmin_with_value
    argsort = methods.argsort
    astype = methods.astype
    bernoulli = rare.bernoulli
    broadcast_to = expand = methods.broadcast_to
    chunk = methods.chunk
    clone = copy = methods.copy
    contiguous = methods.contiguous
    copy_ = methods.copy_
    count_nonzero = rare.count_nonzero
    cumsum = methods.cumsum
    diag = rare.diag
    diagonal = rare.diagonal
    div_ = methods.div_
    expand_as = methods.expand_as
    fill = rare.fill
    fill_ = methods.fill_
    flatten = methods.flatten
    float_power = rare.float_power
    gather = methods.gather
    index_add = rare.index_add
    index_put = scatter_ops.index_put
    index_select = methods.index_select
    is_contiguous = methods.is_contiguous
    is_shared = rare.is_shared
    is_signed = rare.is_signed
    isclose = rare.isclose
    masked_scatter = scatter_ops.masked_scatter
    matmul = methods.matmul
    max = methods.max
    mean = methods.mean
    median = rare.median
    min = methods.min
    move_to = methods.move_to
    mul_ = methods.mul_
    multiply = rare.multiply
    nansum = rare.nansum
    narrow = methods.narrow
    new_empty = rare.new_empty
    new_full = rare.new_full
    new_ones = methods.new_ones
    new_zeros = methods.new_zeros
    normal_ = rare.normal_
    permute = methods.permute
    prod = methods.prod
    random_ = rare.random_
    remainder = rare.remainder
    repeat = methods.repeat
    repeat_interleave = methods.repeat_interleave
    requires_grad_ = rare.requires_grad_
    reshape = methods.reshape
    resize = rare.resize
    scatter = methods.scatter
    scatter_ = rare.scatter_
    scatter_add = rare.scatter_add
    select = rare.select
    set_dtype = rare.set_dtype
    softmax = methods.softmax
    sort = methods.sort
    split = methods.split
    squeeze = methods.squeeze
    std = methods.std
    storage_offset = rare.storage_offset
    stride = rare.stride
    sub = methods.sub
    sub_ = methods.sub_
    sum = methods.sum
    sum_to_size = rare.sum_to_size
    take = rare.take
    tile = methods.tile
    to = methods.to
    trace = rare.trace
    transpose = methods.transpose
    type = rare.type_
    type_as = methods.type_as
    uniform_ = rare.uniform_
    unique = rare.unique
    var = methods.var
    view = methods.view
    where = methods.where
    zero_ = methods.zero_

    addmm_ = rare.in_place(addmm)
    clamp_ = rare.in_place(clamp)
    erfinv_ = rare.in_place(erfinv)
    exp_ = rare.in_place(exp)
    floor_ = rare.in_place(floor)
    floor_divide_ = rare.in_place(floor_divide)
    log_ = rare.in_place(log)
    masked_fill_ = rare.in_place(masked_fill)
    remainder_ = rare.in_place(remainder)
    sigmoid_ = rare.in_place(sigmoid)
    sign_ = rare.in_place(sign)

    bfloat16 = rare.converter(dtypes.bfloat16)
    bool = rare.converter(dtypes.bool_)
    byte = rare.converter(dtypes.uint8)
    double = rare.converter(dtypes.float64)
    float = rare.converter(dtypes.float32)
    half = rare.converter(dtypes.float16)
    int = rare.converter(dtypes.int32)
    long = rare.converter(dtypes.int64)
    short = rare.converter(dtypes.int16)
