"""Each collective's value and gradient against NumPy, in both modes."""

import numpy as np
from job_kit import each_mode, raises, run_checks, same

import mindspore as ms
from mindspore import Tensor, communication, mint, nn, ops
from mindspore.communication import CommunicationError, comm_func, get_group_size, get_rank


def everyones(shape, seed=0):
    return np.random.default_rng(seed).normal(size=(get_group_size(), *shape)).astype(np.float32)


class Calling(nn.Cell):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def construct(self, x):
        return self.function(x)


def table():
    """Each collective, and what it gives all ranks as a function of all their operands."""
    n = get_group_size()
    rows = [
        (ops.AllGather(), lambda x: [np.concatenate(x)] * n),
        (lambda x: ops.Broadcast(1)((x,))[0], lambda x: [x[1]] * n),
        (ops.AlltoAll(n, 0, -1), lambda x: [np.concatenate(np.split(x, n, 1)[r], 1) for r in range(n)]),
        (ops.AlltoAll(n, 1, 0), lambda x: [np.concatenate(np.split(x, n, 2)[r], 0) for r in range(n)]),
        (lambda x: ops.AllReduce()(x.T), lambda x: [x.sum(0).T] * n),
        (lambda x: comm_func.scatter_tensor(x, 1), lambda x: np.split(x[1], n)),
        (lambda x: comm_func.reduce(x, 1), lambda x: [x.sum(0) * (r == 1) for r in range(n)]),
        (lambda x: comm_func.gather_into_tensor(x, 1), lambda x: [np.concatenate(x) * (r == 1) for r in range(n)]),
        (ops.Reduce(1), lambda x: [x.sum(0) * (r == 1) for r in range(n)]),
        (ops.CollectiveGather(0), lambda x: [np.concatenate(x) * (r == 0) for r in range(n)]),
        (ops.CollectiveScatter(1), lambda x: np.split(x[1], n)),
        (
            lambda x: ops.AllGatherV()(x[: get_rank()], list(range(n))),
            lambda x: [np.concatenate([x[r, :r] for r in range(n)])] * n,
        ),
    ]
    for name in ("sum", "max", "min", "prod"):
        rows.append((ops.AllReduce(name), lambda x, name=name: [getattr(np, name)(x, 0)] * n))
        rows.append((ops.ReduceScatter(name), lambda x, name=name: np.split(getattr(np, name)(x, 0), n)))
    return rows


def check_values_and_gradients():
    rank, x = get_rank(), everyones((4, 4)).astype(np.float64)
    x[0, 0, 0] = 0
    for function, formula in table():
        expected = np.array(formula(x))
        seeds, slope = everyones(expected.shape[1:], 1), np.zeros((4, 4))
        for place in np.ndindex(4, 4):
            nudge = np.zeros_like(x)
            nudge[(rank, *place)] = 1e-6
            slope[place] = ((np.array(formula(x + nudge)) - formula(x - nudge)) * seeds).sum() / 2e-6
        for _ in each_mode():
            cell, own, seed = Calling(function), Tensor(x[rank], ms.float32), Tensor(seeds[rank])
            gradient = ms.grad(lambda x, cell=cell, seed=seed: (cell(x) * seed).sum())
            for _ in range(2):  # in graph mode, the second call is one Program
                same(cell(own), expected[rank])
                same(gradient(own), slope)


def check_dtypes_and_odd_shapes():
    n, rank = get_group_size(), get_rank()
    for dtype in (ms.float16, ms.bfloat16, ms.float64, ms.int8, ms.uint8, ms.int16, ms.int32, ms.int64):
        x = Tensor([rank + 1] * n, dtype)
        assert ops.AllReduce()(x).dtype is ops.ReduceScatter()(x).dtype is dtype
        same(ops.AllReduce()(x), [n * (n + 1) / 2] * n, 0)
        same(ops.ReduceScatter()(x), [n * (n + 1) / 2], 0)
        same(ops.AllGather()(x[:1]), np.arange(n) + 1, 0)
    flags = Tensor([rank == 0, True, False])
    assert ops.AllReduce()(flags).tolist() == [True, True, False]
    assert ops.AllReduce("min")(flags).tolist() == [False, True, False]
    same(ops.AllGather()(Tensor(float(rank))), np.arange(n))
    assert ops.AllReduce()(ops.zeros((0, 3))).shape == ops.AllGather()(ops.zeros((0, 3))).shape == (0, 3)
    assert np.isnan(ops.AllReduce()(Tensor(np.nan if rank else 1.0)).item())
    mixed = Tensor(everyones((2, 3))[0])
    same(ops.AllReduce()(mixed if rank else mixed.T.copy().T), mixed.asnumpy() * n)  # layouts may differ by rank


def check_send_and_receive():
    n, rank = get_group_size(), get_rank()
    large = everyones((300, 1000))
    for _ in each_mode():  # around a ring, in which every rank sends first
        ring = Calling(
            lambda x: (comm_func.send(x, (rank + 1) % n, tag=7), comm_func.recv(x, (rank - 1) % n, tag=7))[1]
        )
        if communication.GlobalComm.BACKEND == "mccl" or n == 2:
            same(ring(Tensor(large[rank])), large[rank - 1], 0)
    send, receive = ops.Send(3, rank ^ 1), ops.Receive(3, rank ^ 1, (2,), ms.float32)

    def half(weight):
        return (receive() ** 2 * weight).sum() if rank % 2 else send(weight * 3).sum()

    for function in (ms.grad(half), ms.jit(ms.grad(half))):
        for _ in range(2):
            weight = Tensor([5.0, 7.0] if rank % 2 else [1.0, 2.0])
            same(function(weight), [9, 36] if rank % 2 else [2 * 9 * 5, 2 * 18 * 7])


def check_a_swap():
    rank, peer = get_rank(), get_rank() ^ 1
    first, second = everyones((300, 1000)), everyones((3,), 1)

    def swap(x, y):
        sending = [comm_func.isend(x, peer), comm_func.isend(y, peer)]
        arrived = comm_func.irecv(x, peer)[0], comm_func.irecv(y, peer)[0]
        for handle in sending:
            handle.wait()
        return arrived

    for function in (swap, ms.jit(swap)):
        for scale in (1, 2):
            x, y = function(Tensor(first[rank] * scale), Tensor(second[rank] * scale))
            same(x, first[peer] * scale, 0)
            same(y, second[peer] * scale, 0)


def check_tags():
    """Both ranks of a pair send some tensors, and then receive in an order of their own. One tag keeps its order."""
    rank, peer, rng = get_rank(), get_rank() ^ 1, np.random.default_rng(0)
    for counts in [(4, 0), (0, 4), *rng.integers(0, 6, (6, 2))]:
        tags = [rng.integers(0, 3, count).tolist() for count in counts]
        orders = [rng.permutation(each).tolist() for each in tags]
        for number, tag in enumerate(tags[rank % 2]):
            comm_func.send(Tensor([rank, number]), peer, tag=tag)
        left = list(enumerate(tags[peer % 2]))
        for tag in orders[peer % 2]:
            left.remove(earliest := next(each for each in left if each[1] == tag))
            same(comm_func.recv(Tensor([0, 0]), peer, tag=tag), [peer, earliest[0]], 0)


def check_a_receive_of_another_size():
    rank = get_rank()
    if rank % 2:
        with raises(CommunicationError, f"Rank {rank} expected 8 bytes from rank {rank - 1}, which sent 12"):
            comm_func.recv(ops.zeros(2), rank - 1)
        same(comm_func.recv(ops.zeros(3), rank - 1), [1, 1, 1], 0)
    else:
        comm_func.send(ops.ones(3), rank + 1)


def check_two_receives_that_wait_for_each_other():
    if communication.GlobalComm.BACKEND == "nccl":
        with raises(CommunicationError, "both wait to receive"):
            comm_func.recv(ops.zeros(2), get_rank() ^ 1)


def check_a_collective_that_nothing_reads_stays():
    def function(x):
        ops.Barrier()()
        ops.AllReduce()(x)
        ops.AllReduce()(x)
        return x + 1

    (ms.jit(function) if get_rank() else function)(Tensor(1.0))
    same(ops.AllReduce()(Tensor([1.0, 1.0])), [get_group_size()] * 2)


def check_groups():
    n, rank = get_group_size(), get_rank()
    members = list(range(rank % 2, n, 2))[::-1]
    communication.create_group("half", members)
    assert (get_rank("half"), get_group_size("half")) == (members.index(rank), n // 2)
    assert communication.get_world_rank_from_group_rank("half", 0) == members[0]
    assert communication.get_group_rank_from_world_rank(members[-1], "half") == n // 2 - 1
    assert (communication.get_local_rank(), communication.get_local_rank_size()) == (rank, n)
    same(ops.AllGather("half")(Tensor([rank])), members)
    same(comm_func.broadcast(Tensor(rank), members[0], "half"), members[0])
    communication.destroy_group("half")
    with raises(ValueError, "no group 'half'"):
        ops.AllReduce(group="half")(Tensor(1.0))
    communication.release()
    with raises(RuntimeError, r"init\(\)"):
        get_rank()
    communication.init()
    same(ops.AllReduce(group=communication.GlobalComm.WORLD_COMM_GROUP)(Tensor(1)), n)


def check_functions():
    n, rank, dist = get_group_size(), get_rank(), mint.distributed
    x = everyones((n, 2))
    total, handle = comm_func.all_reduce(Tensor(x[rank]), async_op=True)
    handle.wait()
    same(total, x.sum(0))
    same(comm_func.all_gather_into_tensor(Tensor(x[rank]))[0], np.concatenate(x))
    same(comm_func.reduce_scatter_tensor(Tensor(x[rank]))[0], x.sum(0)[rank : rank + 1])
    same(comm_func.all_to_all_single_with_output_shape((n, 2), Tensor(x[rank]))[0], x[:, rank])
    same(ops.stack(comm_func.all_to_all_with_output_shape([(2,)] * n, list(Tensor(x[rank])))[0]), x[:, rank])

    own, parts = Tensor(x[rank]), [ops.zeros((n, 2)) for _ in range(n)]
    assert dist.all_gather(parts, own) is None
    same(ops.stack(parts), x)
    dist.scatter(own, parts[::-1] if rank == 1 else None, src=1)
    same(own, x[n - 1 - rank])
    dist.gather(own, parts if rank == 0 else None)
    same(ops.stack(parts), x[::-1] if rank == 0 else x)
    dist.all_reduce(own, ops.ReduceOp.MAX)
    same(own, x.max(0))
    own = Tensor([float(rank)])
    dist.broadcast(own, 1)
    same(own, [1])
    pair = dist.new_group([1, 0])
    assert (dist.get_process_group_ranks(pair), dist.get_rank(pair)) == ([0, 1], rank if rank < 2 else -1)
    if rank < 2:
        dist.recv(own, 0, pair) if rank else dist.send(own * 5, 1, pair)
        same(own, [5 if rank else 1])
    dist.barrier()


def check_uneven_parts():
    """Rank r sends r + 2 * peer rows to each peer."""
    n, rank, dist = get_group_size(), get_rank(), mint.distributed
    blocks = [[np.full((r + 2 * peer, 2), 10.0 * r + peer, np.float32) for peer in range(n)] for r in range(n)]
    sent, arriving = blocks[rank], [each[rank] for each in blocks]
    sizes = [list(map(len, each)) for each in (arriving, sent)]
    outputs = [ops.zeros(each.shape) for each in arriving]
    dist.all_to_all(outputs, list(map(Tensor, sent)))
    same(ops.cat(outputs), np.concatenate(arriving), 0)
    output, whole = ops.zeros((sum(sizes[0]), 2)), Tensor(np.concatenate(sent))
    dist.all_to_all_single(output, whole, *sizes)
    same(output, np.concatenate(arriving), 0)
    for wrap in (lambda f: f, ms.jit):
        slope = wrap(ms.grad(lambda x: (ops.AlltoAllV(block_size=2)(x, *sizes[::-1]) * rank).sum()))(whole.flatten())
        same(slope, np.repeat(np.arange(n), 2 * np.array(sizes[1])), 0)
    counts = list(range(n))
    joined, part = ops.zeros(sum(counts)), ops.zeros(rank)
    dist.all_gather_into_tensor_uneven(joined, ops.ones(rank) * rank, counts)
    same(joined, np.repeat(counts, counts), 0)
    dist.reduce_scatter_tensor_uneven(part, joined, counts)
    same(ops.cat([part, ops.ReduceScatterV("max")(joined, Tensor(counts))]), [n * rank] * rank + [rank] * rank, 0)


def check_reductions_that_write():
    n, rank, dist = get_group_size(), get_rank(), mint.distributed
    x = everyones((n, 2))
    own, row, rows = Tensor(x[rank]), ops.zeros(2), ops.zeros((1, 2))
    dist.reduce_scatter(row, list(own), "max")
    dist.reduce_scatter_tensor(rows, own)
    dist.reduce(own, 1)
    same(ops.cat([row[None], rows, own]), [x.max(0)[rank], x.sum(0)[rank], *(x.sum(0) if rank == 1 else x[rank])])
    with raises(ValueError, r"the output must be Float32 of shape \(1, 2\)"):
        dist.reduce_scatter_tensor(own, own)


def check_receives_that_are_posted_first():
    n, rank, dist = get_group_size(), get_rank(), mint.distributed
    first, second = ops.zeros(1), ops.zeros(1)
    handles = [dist.irecv(each, rank ^ 1) for each in (first, second)]
    for value in (1.0, 2.0):
        dist.isend(Tensor([value + rank]), rank ^ 1).wait()
    for handle in handles[::-1]:
        handle.wait()
    same(ops.cat([first, second]), [1 + (rank ^ 1), 2 + (rank ^ 1)], 0)
    ring = [dist.P2POp(dist.irecv, first, (rank - 1) % n), dist.P2POp("isend", Tensor([5.0 * rank]), (rank + 1) % n)]
    for handle in dist.batch_isend_irecv(ring):
        handle.wait()
    same(first, [5 * ((rank - 1) % n)], 0)


def check_objects():
    n, rank, dist = get_group_size(), get_rank(), mint.distributed
    items, found, one = [{"rank": r, "text": "é" * r} for r in range(n)], [None] * n, [None]
    dist.all_gather_object(found, items[rank])
    assert found == items
    dist.gather_object(rank, found, dst=1)
    assert found == (list(range(n)) if rank == 1 else items)
    dist.broadcast_object_list(found, 1)
    assert found == list(range(n))
    dist.scatter_object_list(one, items if rank == 0 else None)
    assert one == [items[rank]]
    dist.recv_object_list(one, rank - 1) if rank % 2 else dist.send_object_list(one, rank + 1)
    assert one == [items[rank - rank % 2]]
    pair = dist.new_group([n - 1])
    assert (dist.get_global_rank(pair, 0), dist.get_group_rank(pair, n - 1)) == (n - 1, 0)


def check_bad_arguments():
    x, n = ops.ones((5, 2)), get_group_size()
    for kind, pattern, call in [
        (ValueError, r"ReduceScatter: axis 0 of shape \(5, 2\)", lambda: ops.ReduceScatter()(x)),
        (ValueError, "AllReduce: op must be", lambda: ops.AllReduce("mean")),
        (TypeError, "AllReduce: expected a Tensor", lambda: ops.AllReduce()(x.asnumpy())),
        (TypeError, "tuple of Tensors", lambda: ops.Broadcast(0)(x)),
        (ValueError, "root_rank must be", lambda: ops.Broadcast(n)((x,))),
        (ValueError, "split_count is 3", lambda: ops.AlltoAll(3, 0, 1)(x)),
        (ValueError, "itself", lambda: comm_func.send(x, get_rank())),
        (ValueError, "dst is rank 9", lambda: comm_func.send(x, 9)),
        (ValueError, "tensor_list must hold", lambda: mint.distributed.all_gather([x], x)),
        (ValueError, "twice", lambda: communication.create_group("pair", [0, 0])),
        (ValueError, "device_num is 3", lambda: ms.set_auto_parallel_context(device_num=3)),
    ]:
        with raises(kind, pattern):
            call()


def check_ranks_that_disagree_are_told():
    if communication.GlobalComm.BACKEND == "mccl":
        with raises(CommunicationError, r"rank 0: AllReduce\(sum\) of float32\[2\]; ranks? 1.*float32\[3\]"):
            ops.AllReduce()(ops.ones(3 if get_rank() else 2))
        with raises(CommunicationError, "Barrier.*AllGather"):
            ops.AllGather()(ops.ones(2)) if get_rank() else ops.Barrier()()


run_checks(globals())
