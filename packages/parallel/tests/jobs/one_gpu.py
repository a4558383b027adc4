"""Every call of the NCCL engine, in a world of one rank. The public collectives skip the engine there."""

import itertools

import ml_dtypes
import numpy as np
from job_kit import raises, run_checks, same

from sporo._core.extension import settings
from sporo.communication import CommunicationError, _nccl

REDUCIBLE = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64, np.int32, np.uint32, np.int64, np.uint64]


def alone(timeout):
    _nccl._keep_to_loopback(True)
    shared = _nccl._shared(settings.gpu)
    return _nccl.NcclCommunicator(shared, shared.nccl.get_unique_id(), (0,), 0, timeout)


def on_gpu(array):
    buffer = settings.gpu.upload(array.tobytes())
    return _nccl.Span(buffer.address, array.size, array.dtype, buffer)


def on_host(span):
    return np.frombuffer(span.owner.on_host(), span.dtype, span.size)


def numbers(size, dtype=np.float32, seed=0):
    return np.random.default_rng(seed).integers(1, 100, size).astype(dtype)


def collectives(engine):
    """Alone, each gives its operand back."""
    calls = [engine.all_gather, engine.reduce_scatter, engine.all_to_all, engine.copy]
    calls += [lambda x, out, how=how: engine.all_reduce(x, out, how) for how in ("sum", "prod", "max", "min")]
    calls.append(lambda x, out: engine.broadcast(x, out, 0))
    calls.append(lambda x, out: engine.exchange([(0, x)], [(0, out)], "an exchange"))
    calls.append(lambda x, out: engine.in_background(lambda: engine.all_reduce(x, out, "sum"))())
    for dtype, size in itertools.product(REDUCIBLE, (0, 1, 100_003)):
        x = numbers(size, dtype)
        for call in calls:
            source, target = on_gpu(x), on_gpu(np.zeros(size + 1, dtype))
            call(source, target._replace(size=size))
            same(on_host(target), np.append(x, np.zeros(1, dtype)), 0)
        engine.all_reduce(source, source, "sum")
        same(on_host(source), x, 0)


def transfers(engine):
    sent = [numbers(1000, seed=seed) for seed in range(3)]
    source, target = on_gpu(sent[0]), on_gpu(np.zeros(1000, np.float32))
    for tag, x in zip((5, 6, 5), sent, strict=True):
        engine.copy(on_gpu(x), source)  # which the post before must not see
        engine.post(source, 0, tag)
    with raises(CommunicationError, "expected 8 bytes from rank 0, which sent 4000"):
        engine.receive(target._replace(size=2), 0, 6)
    for tag, x in [(6, sent[1]), (5, sent[0]), (5, sent[2])]:
        engine.receive(target, 0, tag)
        same(on_host(target), x, 0)
    with raises(CommunicationError, "both wait to receive"):
        engine.receive(target, 0, 5)


def check_the_engine():
    whole = alone(timeout=60)
    for engine in (whole, whole.subgroup((0,), 60)):
        collectives(engine)
        transfers(engine)
        assert engine.meet("a meeting", 7) == [7]
        assert engine.share("a message", {"a": (1, "é")}) == [{"a": (1, "é")}]
    settings.gpu.synchronize()
    while whole._shared.unfinished:  # the watchdog must see that all is done, or it ends this at the deadline
        whole._shared.is_closed.wait(0.05)
    whole.close()


if __name__ == "__main__":
    run_checks(globals())
