"""The module that takes the place of cuDNN's front end. It computes convolutions and attention from raw pointers."""

import itertools
from types import SimpleNamespace

import ml_dtypes
import numpy as np

from cuda_rig import machine, nvidia


def _names(*names):
    return SimpleNamespace(**{name: name for name in names})


data_type = SimpleNamespace(FLOAT=np.float32, HALF=np.float16, BFLOAT16=ml_dtypes.bfloat16)
heur_mode = _names("A", "FALLBACK")
numerical_note = _names("TENSOR_CORE", "DOWN_CONVERT_INPUTS", "NONDETERMINISTIC")
behavior_note = _names("RUNTIME_COMPILATION")

# Engines in the order in which they are suggested: (milliseconds, workspace, notes).
ENGINES = [(3, 0, set()), (0, 0, {"RUNTIME_COMPILATION"}), (1, 1000, {"TENSOR_CORE", "NONDETERMINISTIC"}),
           (2, 300, {"NONDETERMINISTIC"}), (0, 0, {"DOWN_CONVERT_INPUTS"})]  # fmt: skip
history = []  # the engine of each run
_handles = {}


class cudnnGraphNotSupportedError(Exception):
    pass


def create_handle():
    machine.refuse_during_capture("creating a handle")
    handle = SimpleNamespace(stream=machine.Stream.null, device=machine.current_device())
    _handles[id(handle)] = handle
    return id(handle)


def set_stream(handle, stream):
    _handles[handle].stream = machine.Stream.all[stream]


class tensor:
    def _setter(field):
        def setter(self, value):
            setattr(self, field, value)
            return self

        return setter

    set_output, set_dim, set_stride, set_uid, set_data_type = map(
        _setter, ["is_output", "dim", "stride", "uid", "data_type"]
    )
    del _setter


class pygraph:
    def __init__(self, io_data_type, intermediate_data_type, compute_data_type, handle):
        assert compute_data_type is intermediate_data_type is np.float32
        self._dtype, self._unwanted, self._built, self._refusal = io_data_type, set(), set(), ""

    def tensor(self, dim, stride, data_type, uid):
        return tensor().set_dim(dim).set_stride(stride).set_data_type(data_type).set_uid(uid)

    def _operation(self, compute, operands, count):
        self._compute, self._operands, self._results = compute, operands, [tensor() for _ in range(count)]
        return self._results

    def _convolution(self, made, padding, stride, dilation, **known):
        def compute(*arrays):
            shapes = {name: each.dim for name, each in (*known.items(), (made, self._results[0]))}
            return [_convolved(made, shapes, padding, stride, dilation, **dict(zip(known, arrays, strict=True)))]

        assert len(padding) in (2, 3)
        return self._operation(compute, list(known.values()), 1)[0]

    def conv_fprop(self, image, weight, padding, stride, dilation):
        return self._convolution("y", padding, stride, dilation, x=image, w=weight)

    def conv_dgrad(self, loss, filter, padding, stride, dilation):
        return self._convolution("x", padding, stride, dilation, y=loss, w=filter)

    def conv_wgrad(self, image, loss, padding, stride, dilation):
        return self._convolution("w", padding, stride, dilation, x=image, y=loss)

    def _attention(self, compute, heads, others, count, scale, bound, bias, dropout):
        assert all(len(each.dim) == 4 and each.stride[3] == 1 for each in (*heads, *others, *dropout))
        assert not any(step % 8 for each in heads for step in each.stride[:3]), "rows must be aligned"
        assert len(dropout) in (0, count)
        assert heads[1].dim[:3] == heads[2].dim[:3] and not heads[0].dim[1] % heads[1].dim[1]
        assert bias is None or bias.dim[2] == heads[0].dim[2], "on an H100, a shared row gives wrong gradients"
        if np.dtype(self._dtype).itemsize != 2 or any(each.dim[3] % 8 or each.dim[3] > 128 for each in heads):
            self._refusal = "these heads"
        extras = dict(zip(("kept", "gain", "chance"), dropout, strict=False)) | ({} if bias is None else {"bias": bias})
        first = len(heads) + len(others)

        def named(*arrays):
            return compute(scale, bound, *arrays[:first], **dict(zip(extras, arrays[first:], strict=True)))

        return self._operation(named, [*heads, *others, *extras.values()], count)

    def sdpa(self, q, k, v, attn_scale, diagonal_band_right_bound, generate_stats, bias=None, dropout=()):
        assert generate_stats
        return self._attention(_attended, (q, k, v), (), 2, attn_scale, diagonal_band_right_bound, bias, dropout)

    def sdpa_backward(self, q, k, v, o, dO, stats, attn_scale, diagonal_band_right_bound, use_deterministic_algorithm,
                      bias=None, dropout=()):  # fmt: skip
        assert stats.data_type is np.float32 and stats.dim == (*q.dim[:3], 1)
        return self._attention(
            _slopes, (q, k, v), (o, dO, stats), 3, attn_scale, diagonal_band_right_bound, bias, dropout
        )

    def validate(self):
        uids = [each.uid for each in (*self._operands, *self._results)]
        assert all(each.is_output for each in self._results) and len(set(uids)) == len(uids)

    def build_operation_graph(self):
        machine.refuse_during_capture("building a graph of cuDNN's")

    def create_execution_plans(self, modes):
        machine.launches["cudnn search"] += 1
        self._engines = [] if self._refusal else ENGINES

    def deselect_numeric_notes(self, notes):
        self._unwanted.update(notes)

    deselect_behavior_notes = deselect_numeric_notes

    def check_support(self):
        if all(notes & self._unwanted for _, _, notes in self._engines):
            raise cudnnGraphNotSupportedError(self._refusal)

    def get_execution_plan_count(self):
        return len(self._engines)

    def build_plan_at_index(self, index):
        if self._engines[index][2] & self._unwanted:
            raise cudnnGraphNotSupportedError
        self._built.add(index)

    def get_workspace_size_plan_at_index(self, index):
        assert index in self._built
        return self._engines[index][1]

    def execute_plan_at_index(self, tensor_to_device_buffer, workspace, index, handle):
        assert _handles[handle].device == machine.current_device(), "the handle belongs to another GPU"
        assert index in self._built and not any(address % 16 for address in tensor_to_device_buffer.values())
        (duration, needed, notes), stream = self._engines[index], _handles[handle].stream
        if needed:
            machine.memsetAsync(workspace, machine.POISON, needed, stream.ptr)
        operands, results = (
            [(tensor_to_device_buffer[each.uid], each.dim, each.stride, each.data_type) for each in group]
            for group in (self._operands, self._results)
        )
        rounded = nvidia.as_tf32 if "TENSOR_CORE" in notes and self._dtype is np.float32 else np.asarray

        def compute(*arrays):
            machine.clock += duration
            return self._compute(*map(rounded, arrays))

        history.append(index)
        nvidia.enqueue(stream, "cudnn", compute, operands, results)


def _scores(scale, bound, query, key, bias):
    scores = query @ key.swapaxes(2, 3) * scale + bias
    return scores if bound is None else np.where(np.tri(*scores.shape[2:], bound, bool), scores, -np.inf)


def _attended(scale, bound, query, key, value, bias=0, kept=1, gain=1):
    """A query that sees no key gives NaN, since cuDNN promises nothing for it."""
    key, value = (each.repeat(query.shape[1] // each.shape[1], 1) for each in (key, value))
    scores = _scores(scale, bound, query, key, bias)
    totals = np.logaddexp.reduce(scores, 3, keepdims=True)
    return np.exp(scores - totals) * kept * gain @ value, totals


def _slopes(scale, bound, query, key, value, out, grad, totals, bias=0, kept=1, gain=1, chance=1):
    shared = key.shape[1]
    key, value = (each.repeat(query.shape[1] // shared, 1) for each in (key, value))
    weights = np.exp(_scores(scale, bound, query, key, bias) - totals)
    assert gain == chance == 1, "on an H100, other factors give wrong gradients"
    of_scores = weights * (grad @ value.swapaxes(2, 3) * kept - (grad * out).sum(3, keepdims=True)) * scale
    repeated = of_scores.swapaxes(2, 3) @ query, (weights * kept).swapaxes(2, 3) @ grad
    return of_scores @ key, *[each.reshape(len(each), shared, -1, *each.shape[2:]).sum(2) for each in repeated]


def _convolved(made, shapes, pads, strides, dilations, **known):
    """Whichever of x, w and y is `made`, from the other two, tap by tap."""
    (count, channels, *size), (filters, width, *kernel) = shapes["x"], shapes["w"]
    groups, axes = channels // width, zip(size, pads, dilations, kernel, strides, strict=True)
    assert shapes["y"] == (count, filters, *[(n + 2 * p - d * (k - 1) - 1) // s + 1 for n, p, d, k, s in axes])
    inside = (..., *[slice(pad, pad + each) for pad, each in zip(pads, size, strict=True)])
    x = np.zeros((count, groups, width, *[each + 2 * pad for each, pad in zip(size, pads, strict=True)]))
    w, y = (known.get(name, np.zeros(shapes[name])) for name in "wy")
    w, y = w.reshape(groups, -1, width, *kernel), y.reshape(count, groups, filters // groups, -1)
    if "x" in known:
        x[inside] = known["x"].reshape(x[inside].shape)
    for tap in itertools.product(*map(range, kernel)):
        axes = zip(tap, dilations, strides, shapes["y"][2:], strict=True)
        met = x[(..., *[slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes])]
        if made == "y":
            y += w[(..., *tap)] @ met.reshape(*met.shape[:3], -1)
        elif made == "x":
            met += (w[(..., *tap)].swapaxes(1, 2) @ y).reshape(met.shape)
        else:
            w[(..., *tap)] = (y @ met.reshape(*met.shape[:3], -1).swapaxes(2, 3)).sum(0)
    return {"x": x[inside], "w": w, "y": y}[made].reshape(shapes[made])
