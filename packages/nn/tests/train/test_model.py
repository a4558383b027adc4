"""Model's loops."""

import os
import signal
import threading

import numpy as np
import pytest
from training_tools import X, Y, batches, close, descend, linear, linear_model, noisy_net, values

import sporo as ms
from sporo import Tensor, nn, train
from sporo._core.backend import EAGER


class Recorder(train.Callback):
    def __init__(self):
        self.calls = []
        for name in [name for name in dir(train.Callback) if name.startswith("on_")]:
            setattr(self, name, lambda context, name=name: self.calls.append((name[3:], dict(context.original_args()))))

    def at(self, moment, *keys):
        return [tuple([state[key] for key in keys]) for name, state in self.calls if name == moment]


def test_train_eval_and_predict(mode):
    net, model = linear_model(metrics={"mse", "loss"})
    model.train(2, batches(10))
    weight = descend(batches(10) * 2)[0]
    close(net.weight, weight)
    assert net.training
    scores = model.eval(batches(10))
    close(scores["mse"], ((X @ weight.T - Y) ** 2).mean())
    close(scores["loss"], ((X @ weight.T - Y) ** 2).mean())
    assert not net.training
    close(model.predict(X), X @ weight.T)


def test_training_neither_traces_again_nor_copies_a_weight_nor_waits_for_a_step(graph_mode, monkeypatch):
    net = noisy_net(0)
    model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params()), metrics={"mae"})
    model.fit(1, batches(10), batches(10))
    step, places, reads = model.train_network, set(), []
    note = train.LambdaCallback(
        on_train_step_end=lambda _: places.add(tuple([id(each._value.buffer) for each in step.get_parameters()]))
    )
    monkeypatch.setattr(type(EAGER), "concrete", lambda self, value: reads.append(value) or value)
    model.train(30, batches(10), [note, train.TimeMonitor()])
    assert step._compiled.cache.trace_count == 2  # the last batch is shorter
    assert len(places) == 1
    assert len(reads) == 2  # whether the weights are finite, before and after the 90 steps


def test_the_order_of_calls_in_fit():
    recorder = Recorder()
    linear_model(metrics={"mae"})[1].fit(3, batches(12), batches(24), [3], recorder, initial_epoch=1)
    steps = ["train_epoch_begin", *["train_step_begin", "train_step_end"] * 2]
    evaluation = ["eval_begin", "eval_epoch_begin", "eval_step_begin", "eval_step_end", "eval_epoch_end", "eval_end"]
    want = ["train_begin", *steps, "train_epoch_end", *steps, *evaluation, "train_epoch_end", "train_end"]
    assert [name for name, _ in recorder.calls] == want
    assert recorder.at("train_step_end", "cur_epoch_num", "cur_step_num") == [(2, 1), (2, 2), (3, 3), (3, 4)]
    assert [list(results) for (results,) in recorder.at("train_epoch_end", "eval_results")] == [
        [],
        ["mae", "eval_loss"],
    ]


def test_an_evaluation_in_a_callback_leaves_training_as_it_was(mode):
    results = []
    for evaluates in (False, True):
        net = noisy_net(1)
        model = ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params()), metrics={"mae"})
        peek = train.LambdaCallback(on_train_step_end=lambda _, model=model: model.eval(batches()))
        model.train(1, batches(), [peek] * evaluates)
        results.append(values(net))
    assert results[0] == results[1]


def test_a_layer_that_a_callback_has_frozen_stays_frozen_through_validation(mode):
    net = noisy_net(1)
    freeze = train.LambdaCallback(on_train_begin=lambda _: net[1].set_train(False))
    ms.Model(net, nn.MSELoss(), nn.SGD(net.trainable_params())).fit(3, batches(), batches(), callbacks=freeze)
    assert not net[1].moving_mean.asnumpy().any()


def test_a_network_that_returns_its_loss_with_an_eval_network(mode):
    class Weighted(nn.Cell):
        def __init__(self, net):
            super().__init__()
            self.net = net

        def construct(self, x, y, factor):
            return ((self.net(x) - y) ** 2).mean() * factor

    class Judged(Weighted):
        def construct(self, x, y):
            return y, self.net(x), Tensor(7.0)

    net = linear()
    model = ms.Model(Weighted(net), None, nn.SGD(net.trainable_params(), 0.2), {"mae", "loss"}, Judged(net), [2, 1, 0])
    model.train(1, [{"x": x, "y": y, "factor": 0.5} for x, y in batches()])
    weight = descend(batches())[0]
    close(net.weight, weight)
    close(list(model.eval(batches()).values()), [7, abs(X @ weight.T - Y).mean()])


def test_a_replaced_train_network_takes_the_steps(mode):
    net, model = linear_model()
    model.train_network = nn.TrainOneStepCell(model.network, model.optimizer, sens=0.5)
    model.train(1, batches())
    close(net.weight, descend(batches(), 0.05)[0])


def test_sink_size_sets_the_length_of_an_epoch():
    (net, model), recorder = linear_model(), Recorder()
    model.train(4, batches(), recorder, dataset_sink_mode=True, sink_size=2, initial_epoch=2)
    close(net.weight, descend((batches() * 3)[4:8])[0])
    assert recorder.at("train_epoch_end", "cur_step_num", "batch_num") == [(2, 2), (4, 2)]
    with pytest.warns(UserWarning, match="sink_size has no effect"):
        model.train(1, batches(), sink_size=2)


def test_sink_mode_makes_the_next_batch_during_a_step(graph_mode):
    made = [threading.Event() for _ in range(6)]

    def source():
        for event, batch in zip(made, batches(4), strict=True):
            np.random.rand()  # which must not keep the step from compiling
            event.set()
            yield batch

    def wait_for_the_next(context):
        step = context.original_args().cur_step_num
        assert step in (1, 6) or made[step].wait(10)

    net, model = linear_model()
    model.train(1, source(), train.LambdaCallback(on_train_step_begin=wait_for_the_next), dataset_sink_mode=True)
    close(net.weight, descend(batches(4))[0])
    assert model.train_network._compiled.cache.trace_count == 1


@pytest.mark.parametrize("sinks", [False, True])
def test_an_error_in_the_data_reaches_the_caller(sinks):
    def source():
        yield from batches()
        raise KeyError("row 99")

    with pytest.raises(KeyError, match="row 99"):
        linear_model()[1].train(1, source(), dataset_sink_mode=sinks)


def test_a_dataset_gets_one_iterator_that_is_positioned_and_closed():
    events = []

    class Data:
        def create_tuple_iterator(self, num_epochs):
            events.append("made")
            return self

        def __iter__(self):
            return iter([[Tensor(X), Tensor(Y)]])

        def set_epoch(self, epoch):
            events.append(epoch)

        def close(self):
            events.append("closed")

    linear_model()[1].train(5, Data(), initial_epoch=2)
    assert events == ["made", 2, "closed"]


def test_build_compiles_and_changes_nothing(graph_mode):
    net = nn.Dense(3, 1)
    model = ms.Model(net, nn.MSELoss(), nn.Adam(net.trainable_params()), {"mae"})
    twin = net.weight.clone()
    model.build(batches(), batches())
    caches = [cell._compiled.cache for cell in (model.train_network, model.eval_network)]
    assert all(cache.entries for cache in caches)
    assert net.weight.tolist() == twin.tolist()
    model.train(1, batches())
    model.eval(batches())
    assert [cache.trace_count for cache in caches] == [1, 1]


@pytest.mark.parametrize(("presses", "steps_done"), [(1, 5), (2, 4)])
def test_ctrl_c_stops_at_a_whole_step_and_runs_the_end_callbacks(presses, steps_done):
    def loss(output, label):
        for _ in range(presses * (optimizer.global_step.item() == 4)):
            os.kill(os.getpid(), signal.SIGINT)
        return nn.MSELoss()(output, label)

    net = linear()
    optimizer = nn.SGD(net.trainable_params(), 0.1)
    saver = train.ModelCheckpoint(config=train.CheckpointConfig(100, append_info=["step_num"]))
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            ms.Model(net, loss, optimizer).train(9, batches(), saver)
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, previous)
    saved = ms.load_checkpoint(f"CKP-2_{steps_done - 3}.ckpt")
    assert saved["step_num"].item() == saved["global_step"].item() == steps_done
    close(saved["weight"], descend((batches() * 2)[:steps_done])[0])


class OldNames(train.Callback):
    def step_end(self, run_context):
        run_context.request_stop()


def test_the_old_names_are_called_by_train():
    net, model = linear_model()
    model.train(5, batches(), OldNames())
    close(net.weight, descend(batches()[:1])[0])


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda m: m.train(0, batches()), ValueError, "epoch must be at least 1"),
        (lambda m: m.train(2, batches(), initial_epoch=2), ValueError, "initial_epoch=2"),
        (lambda m: m.train(1, []), ValueError, "no batch"),
        (lambda m: m.train(2, iter(batches())), ValueError, "epoch 2. An iterator can be read only once"),
        (lambda m: m.train(1, X), TypeError, "iterable of batches"),
        (lambda m: m.train(1, [(X, Y, Y)]), ValueError, "3 columns"),
        (lambda m: m.train(1, batches(), train.LossMonitor), TypeError, "instance of Callback"),
        (lambda m: m.train(1, batches(), amp_level="O9"), ValueError, "amp_level"),
        (lambda m: m.fit(1, batches(), callbacks=OldNames()), TypeError, "on_train_step_end"),
        (lambda m: m.eval(batches()), ValueError, "metrics"),
        (lambda m: m.build(iter(batches())), TypeError, "use up"),
        (lambda m: m.predict(X, backend="lite"), ValueError, "backend"),
        (lambda m: ms.Model(linear(), nn.MSELoss()).train(1, batches()), ValueError, "no optimizer"),
        (lambda m: ms.Model(linear(), nn.MSELoss(), m.optimizer), ValueError, "optimizer holds none"),
        (lambda m: ms.Model(linear(), nn.MSELoss), TypeError, "loss_fn"),
        (lambda m: ms.Model(linear(), nn.MSELoss(), metrics={"acuracy"}), ValueError, "'accuracy'"),
        (lambda m: ms.Model(linear(), boost_level="O1"), ValueError, "boost_level"),
    ],
)
def test_bad_input(call, error, words):
    with pytest.raises(error, match=words):
        call(linear_model()[1])
