"""Cell and the containers."""

import copy
import gc
import pickle
import weakref
from collections import OrderedDict
from concurrent.futures import ThreadPoolExecutor

import pytest
from training_tools import X, close, noisy_net, normal, program_of, values

import sporo as ms
from sporo import Parameter, ParameterTuple, Tensor, nn, ops


class Scale(nn.Cell):
    def __init__(self, factor=2.0):
        super().__init__()
        self.factor = Parameter(Tensor(factor), name="given")

    def construct(self, x):
        return x * self.factor


class Net(nn.Cell):
    def __init__(self):
        super().__init__()
        self.body = nn.SequentialCell(nn.Dense(3, 4, has_bias=False), nn.Tanh())
        self.fc1 = nn.Dense(4, 2, has_bias=False)
        self.top = Parameter(Tensor(1.0))

    def construct(self, x):
        return self.fc1(self.body(x)) * self.top


def names(cell):
    return [parameter.name for parameter in cell.get_parameters()]


def test_names_and_order():
    assert names(Scale()) == ["given"]
    assert names(Net()) == ["top", "body.0.weight", "fc1.weight"]
    assert names(nn.CellList([Scale()])) == ["0.factor"]
    assert names(nn.WithLossCell(Scale(), nn.MSELoss())) == ["given"]
    net = Net()
    net.body.append(Scale())
    assert names(net)[2] == "body.2.factor"
    net.update_parameters_name("teacher.")
    assert names(net)[0] == "teacher.top"
    assert [path for path, _ in net.cells_and_names()] == ["", "body", "body.0", "body.1", "body.2", "fc1"]


def test_shared_frozen_and_unregistered_members():
    cell = nn.Cell()
    cell.a, cell.b, cell.hidden = Scale(), Scale(), [Scale()]
    cell.b.factor = cell.a.factor
    cell.pair = ParameterTuple([Parameter(Tensor(0.0), "x"), Parameter(Tensor(0.0), "y", requires_grad=False)])
    assert names(cell) == ["x", "y", "a.factor"]
    assert [each.name for each in cell.untrainable_params()] == ["y"]
    assert list(cell.state_dict()) == ["x", "y", "a.factor", "b.factor"]
    del cell.a
    cell.pair = None
    assert [path for path, _ in cell.parameters_and_names()] == ["b.factor"]


def test_assigning_a_tensor_writes_the_parameter(mode):
    class Counter(Scale):
        def construct(self):
            self.factor += 1
            self.factor = self.factor * 2

    counter = Counter(0.0)
    parameter = counter.factor
    counter()
    counter()
    assert counter.factor is parameter and parameter.item() == 6
    with pytest.raises(TypeError, match="factor is a Parameter"):
        counter.factor = "seven"


def test_a_compiled_cell_sees_changes_to_its_tree(graph_mode):
    net, x = nn.SequentialCell(Scale(2.0)), Tensor(1.0)
    results = [net(x).item()]
    for change in (lambda: net.append(Scale(3.0)), lambda: net.__setitem__(0, Scale(5.0)), lambda: net.__delitem__(1)):
        change()
        results.append(net(x).item())
    assert results == [2, 6, 15, 5]
    dropout = nn.SequentialCell(nn.Dropout(p=0.5))
    assert [bool(dropout.set_train(flag)(ops.ones(64)).all()) for flag in (False, True, False)] == [True, False, True]


def test_containers():
    a, b, c = Scale(2.0), Scale(3.0), Scale(5.0)
    sequence = nn.SequentialCell(OrderedDict(first=a, second=b))
    assert sequence[1:](Tensor(1.0)).item() == 3 and sequence[-2] is sequence.first is a
    assert names(sequence) == ["first.factor", "second.factor"]
    cells = nn.CellList([a, b])
    cells.insert(1, c)
    del cells[0]
    assert list(cells) == [c, b] and names(cells) == ["0.factor", "1.factor"]
    table = nn.CellDict({"x": a})
    table.update([("y", b)])
    assert table.pop("x") is a and "x" not in table and names(table) == ["y.factor"]
    with pytest.raises(IndexError, match="index 2"):
        cells[2]
    with pytest.raises(TypeError, match="must be a Cell"):
        nn.SequentialCell(a, ops.relu)


def test_converting_refuses_a_weight_that_would_become_infinite():
    net = nn.SequentialCell(Scale(2.0), Scale(1e5))
    with pytest.raises(ValueError, match=r"1\.factor.*100000.*Float16"):
        net.to(ms.float16)
    assert net[0].factor.dtype is ms.float32 and net.to(ms.bfloat16)[1].factor.item() == 99840


def test_apply_flags_and_printing():
    net, seen = Net(), []
    assert net.apply(lambda cell: seen.append(cell.cls_name)) is net
    assert seen == ["Dense", "Tanh", "SequentialCell", "Dense", "Net"]
    assert net.add_flags_recursive(level=3).body[1].level == net.get_flags()["level"] == 3
    assert (
        repr(nn.SequentialCell(nn.SequentialCell(Scale())))
        == "SequentialCell(\n  (0): SequentialCell(\n    (0): Scale()\n  )\n)"
    )


def test_a_shape_error_names_the_layer(mode):
    net = Net()
    with pytest.raises(ValueError, match=r"\(24, 2\).*net\.body\.0 \(Dense\)"):
        nn.WithLossCell(net, nn.MSELoss())(Tensor(X[:, :2]), Tensor(X))
    net.fc1 = nn.Dense(5, 2)
    with pytest.raises(ValueError, match=r"net\.fc1"):
        net(Tensor(X))


def test_forward_hooks_come_and_go(mode):
    net, x = nn.SequentialCell(Scale(2.0)), Tensor(1.0)
    assert net(x).item() == 2
    before = net[0].register_forward_pre_hook(lambda cell, inputs: inputs[0] + 1)
    net[0].register_forward_hook(lambda cell, inputs, output: output * 10)
    net[0].register_forward_hook(lambda cell, inputs, output: output + 1, prepend=True)
    assert net(x).item() == 50
    before.remove()
    assert net(x).item() == 30


def test_backward_hooks_replace_gradients(mode):
    cell = Scale(2.0)
    cell.register_backward_pre_hook(lambda cell, grad_output: (grad_output[0] * 3,))
    cell.register_backward_hook(lambda cell, grad_input, grad_output: (grad_input[0] + 100,))
    of_x, of_factor = ms.grad(cell, 0, cell.factor)(Tensor(5.0))
    assert (of_x.item(), of_factor.item()) == (106, 15)


def test_a_backward_hook_works_in_a_cell_that_was_compiled_without_gradients(graph_mode):
    net = nn.SequentialCell(Scale(2.0))
    net[0].register_backward_pre_hook(lambda cell, grad_output: (grad_output[0] * 3,))
    net(Tensor(5.0))
    of_factor = ms.grad(net, None, net[0].factor)
    assert [of_factor(Tensor(5.0)).item() for _ in range(3)] == [15] * 3


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: nn.Conv2d(2, 2, 3, groups=2), "^Conv2d: there is no argument 'groups'. Did you mean 'group'"),
        (lambda: nn.Dense(2, 2, bias=False), "^Dense: there is no argument 'bias'. Did you mean 'has_bias'"),
        (lambda: nn.LayerNorm(2, eps=0.1), "^LayerNorm: there is no argument 'eps'. Did you mean 'epsilon'"),
        (lambda: nn.SGD([], lr=0.1), "^SGD: there is no argument 'lr'. Did you mean 'learning_rate'"),
        (lambda: nn.MSELoss(size=1), r"^MSELoss: there is no argument 'size'\. It takes reduction\.$"),
    ],
)
def test_an_unknown_argument_names_the_class_that_was_called(make, message):
    with pytest.raises(TypeError, match=message):
        make()


def test_bprop(mode):
    class Straight(Scale):
        def bprop(self, x, out, dout):
            return (dout * 7,), {self.factor: dout * x * 11}

    cell = Straight()
    of_x, of_factor = ms.grad(cell, 0, cell.factor)(Tensor(5.0))
    assert (of_x.item(), of_factor.item()) == (7, 55)


class Rounding(nn.Cell):
    def construct(self, x):
        return ops.round(x)

    def bprop(self, x, out, dout):
        return (dout * 0.5,)


def halving(register, hook):
    cell = nn.Identity()
    register(cell, hook)
    return cell


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    "make",
    [
        Rounding,
        lambda: halving(nn.Cell.register_backward_pre_hook, lambda cell, grads: (grads[0] * 0.5,)),
        lambda: halving(nn.Cell.register_backward_hook, lambda cell, grads, _: (grads[0] * 0.5,)),
    ],
)
def test_a_step_with_a_gradient_rule_is_traced_once(make, graph_mode):
    net = nn.SequentialCell(Scale(2.0), make())
    step = nn.TrainOneStepCell(net, nn.SGD(net.trainable_params(), 1.0))
    assert [step(Tensor(2.0)).item() for _ in range(5)] == [4, 2, 0, -2, -4]
    assert step._compiled.cache.trace_count == 1


def test_recomputing_repeats_draws_and_moves_statistics_once(mode):
    results = []
    for recomputes in (False, True):
        net = noisy_net(1).set_train()
        net.recompute(mode=recomputes)
        grads = ms.grad(lambda x, net=net: (net(x) ** 2).sum(), None, net.trainable_params())(Tensor(X))
        results.append([*grads, net[1].moving_mean])
    for plain, recomputed in zip(*results, strict=True):
        close(recomputed, plain.asnumpy(), 1e-4)


def test_recomputing_saves_memory():
    def arena_size(recomputes):
        net = nn.SequentialCell(
            [nn.SequentialCell([nn.Dense(8, 8, activation="tanh") for _ in range(4)]) for _ in range(4)]
        )
        for block in net:
            block.recompute(mode=recomputes)
        step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.SGD(net.trainable_params()))
        return program_of(step, *normal(2, 512, 8)).arena_size

    assert arena_size(True) < 0.7 * arena_size(False)


def test_set_inputs(mode):
    net = Net()
    net.set_inputs(Tensor(shape=[None, 3], dtype=ms.float32))
    assert [net(Tensor(X[:rows])).shape for rows in (1, 5)] == [(1, 2), (5, 2)]
    with pytest.raises(ValueError, match="set_inputs declared"):
        net(Tensor(X[0]))


def test_state_dicts():
    source, target = noisy_net(1), noisy_net(2)
    before, state = values(target), source.state_dict()
    for bad, words in (
        ({**state, "4.bias": ops.ones(2)}, "4.bias has shape"),
        ({**state, "extra": Tensor(1)}, "extra"),
    ):
        with pytest.raises(RuntimeError, match=words):
            target.load_state_dict(bad)
        assert values(target) == before
    state["extra"] = state.pop("4.bias")
    assert target.load_state_dict(state, strict=False) == (["4.bias"], ["extra"])
    assert values(target)[:-1] == values(source)[:-1]


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda cell: pickle.loads(pickle.dumps(cell))])
def test_a_copy_of_a_compiled_cell_is_independent(duplicate, graph_mode):
    net = Net()
    want = net(Tensor(X)).asnumpy()
    twin = duplicate(net)
    twin.top.set_data(2.0)
    close(twin(Tensor(X)), 2 * want)
    close(net(Tensor(X)), want)
    assert names(twin) == names(net) and twin.trainable_params()[0] is twin.top


def test_a_shallow_copy_shares_members_but_not_the_list_of_them(graph_mode):
    net = nn.SequentialCell(Scale(2.0))
    twin = copy.copy(net).append(Scale(3.0))
    assert twin[0] is net[0] and [each(Tensor(1.0)).item() for each in (net, twin)] == [2, 6]


def test_a_dropped_cell_frees_its_programs(graph_mode):
    net = Net()
    step = nn.TrainOneStepCell(nn.WithLossCell(net, nn.MSELoss()), nn.Adam(net.trainable_params()))
    inputs = Tensor(X), Tensor(X[:, :2])
    step(*inputs)
    references = [weakref.ref(each) for each in (net, net.top, program_of(step, *inputs))]
    del net, step
    gc.collect()
    assert [reference() for reference in references] == [None] * 3


def test_threads_share_a_network(mode):
    net, inputs = Net(), [Tensor(normal(4, 3, seed=seed)) for seed in range(16)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda x: net(x).tolist(), inputs)) == [net(x).tolist() for x in inputs]


def test_a_loaded_network_never_runs_its_initializers():
    class Refusing(ms.common.initializer.Initializer):
        def _initialize(self, arr):
            pytest.fail("the initializer ran")

    with nn.no_init_parameters():
        net = nn.Dense(1, 1, Refusing(), has_bias=False)
    ms.load_param_into_net(net, {"weight": Tensor([[3.0]])})
    assert net(Tensor([[2.0]])).item() == 6


def test_the_first_call_of_a_new_network_compiles(graph_mode):
    net = Net()
    net(Tensor(X))
    net(Tensor(X))
    assert net._compiled.cache.trace_count == 1


def test_a_cell_that_defines_forward_is_told_the_name():
    cell = nn.Cell()
    cell.forward = lambda x: x
    with pytest.raises(AttributeError, match="Rename forward to construct"):
        cell(1)


def test_vmap_over_a_cell_list_gives_each_cell_one_entry():
    cells = nn.CellList([nn.Dense(1, 1, scale, has_bias=False) for scale in (2.0, 3.0)])
    assert ms.vmap(cells)(ms.Tensor([[1.0], [10.0]])).tolist() == [[2], [30]]
    assert ms.vmap(cells, None)(ms.Tensor([1.0])).tolist() == [[2], [3]]


def test_a_method_that_only_mindspore_has_is_named_as_such():
    with pytest.raises(AttributeError, match=r"sporo does not provide Cell\.set_boost"):
        nn.ReLU().set_boost("less_bn")
    with pytest.raises(AttributeError, match="'ReLU' object has no attribute 'typo'"):
        _ = nn.ReLU().typo


def test_prefixes_can_start_again_from_an_inner_cell():
    inner = nn.SequentialCell(nn.Dense(1, 1))
    assert nn.SequentialCell(nn.ReLU(), inner)[1][0].param_prefix == "1.0"
    inner.update_cell_prefix()
    assert inner[0].param_prefix == "0"
