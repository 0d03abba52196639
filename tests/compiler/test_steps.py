"""Compiled training steps, and the state that they change."""

import copy
import gc
import types
import weakref

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler.cpu import runtime
from tests.compiler.scenarios import batch, network, same_as_eager, stepper


def test_a_training_step_is_one_native_call(monkeypatch):
    model = network()
    step = gm.jit(stepper(model, gm.optim.Adam(model.parameters())))
    step(*batch(0))
    calls, run = [], runtime.pool().run
    monkeypatch.setattr(runtime.pool(), "run", lambda *args: calls.append(1) or run(*args))
    inputs = batch(1)
    monkeypatch.setattr(gm.autograd.Op, "run", None)
    step(*inputs)
    assert (len(calls), step.traces) == (1, 1)


def test_a_schedule_neither_traces_nor_compiles():
    def scenario(transform, model):
        optimizer = gm.optim.Adam(model.parameters())
        step = transform(stepper(model, optimizer))
        for i in range(6):
            optimizer.param_groups[0].update(lr=0.1 / (i + 1), betas=(0.5 + 0.05 * i, 0.99))
            yield step(*batch(i))
        assert getattr(step, "traces", 1) == 1

    same_as_eager(scenario)


def test_a_setting_that_was_zero_can_be_switched_on():
    def scenario(transform, model):
        optimizer = gm.optim.SGD(model.parameters(), lr=0.1)
        step = transform(stepper(model, optimizer))
        for i in range(6):
            optimizer.param_groups[0].update(weight_decay=0.1 * (i // 2), momentum=0.9 * (i > 2))
            yield step(*batch(i))

    same_as_eager(scenario)


def test_modes_frozen_and_replaced_layers_and_loaded_state():
    def scenario(transform, model):
        optimizer = gm.optim.Adam(model.parameters(), lr=0.05)
        step = transform(stepper(model, optimizer))
        saved = model.state_dict()
        changes = [
            model.eval,
            model.train,
            lambda: model[0].requires_grad_(False),
            lambda: model.requires_grad_(True),
            lambda: model.__setitem__(1, gm.nn.ReLU()),
            lambda: model.load_state_dict(saved),
            lambda: optimizer.load_state_dict(copy.deepcopy(optimizer.state_dict())),
            optimizer.state.clear,
            lambda: model[3].bias.register_hook(lambda grad: -grad),
            lambda: setattr(model[2], "p", 0.6),
        ]
        for i, change in enumerate(changes):
            yield step(*batch(i))
            change()
            yield step(*batch(i, size=3))

    same_as_eager(scenario)


def test_accumulation_two_optimizers_and_an_average():
    def scenario(transform, model):
        first, second = (
            gm.optim.SGD(model[0].parameters(), 0.1, 0.9),
            gm.optim.Adam(model[3].parameters(), 0.01),
        )
        average = [p.detach().clone() for p in model.parameters()]

        @transform
        def step(x, y, both):
            loss = F.cross_entropy(model(x), y)
            loss.backward()
            for optimizer in (first, second)[: 1 + both]:
                optimizer.step()
                optimizer.zero_grad()
            with gm.no_grad():
                for mean, p in zip(average, model.parameters()):
                    mean += 0.1 * (p - mean)
            return loss

        yield from [step(*batch(i), i % 3 == 2) for i in range(8)]
        yield from (*average, model[3].weight.grad)

    same_as_eager(scenario)


def test_what_was_taken_earlier_is_never_overwritten():
    def scenario(transform, model):
        step, weight = transform(stepper(model, gm.optim.SGD(model.parameters(), 0.5))), model[0].weight
        for i in range(6):
            yield step(*batch(i))
            yield [
                weight.grad,
                weight.grad[0],
                weight.detach(),
                weight[1:].T.detach(),
                model.state_dict()["0.bias"],
            ][i % 5]

    same_as_eager(scenario)


def test_parameters_are_updated_in_place_when_nothing_else_holds_them():
    model = network()
    step, predict = (
        gm.jit(stepper(model, gm.optim.Adam(model.parameters()))),
        gm.jit(gm.no_grad(model.forward)),
    )
    addresses = []
    for i in range(4):
        step(*batch(i, size=4 + i % 2))
        predict(batch(i)[0])
        step(*batch(i, size=4 + i % 2))
        addresses.append(model[0].weight.data_ptr())
    assert addresses[1] == addresses[2] == addresses[3]


@pytest.mark.parametrize("label", [3, -1])
def test_a_bad_label_raises_and_changes_nothing(label):
    model = network()
    optimizer = gm.optim.Adam(model.parameters())
    step = gm.jit(stepper(model, optimizer))
    x, y = batch(0)
    step(x, y)
    step(x, y)

    def state():
        moments = [value for one in optimizer.state.values() for value in one.values()]
        tensors = [
            *model.parameters(),
            *(p.grad for p in model.parameters()),
            *moments,
            gm.random.get_state(),
        ]
        return [tensor.tolist() for tensor in tensors]

    before = state()
    y[2] = label
    with pytest.raises(IndexError, match=f"label {label} "):
        step(x, y)
    assert state() == before


def test_an_index_that_depends_on_new_state_fails_before_the_state_is_written():
    count, table = gm.tensor([0]), gm.tensor([1.0, 2.0])

    @gm.jit
    def advance():
        count[...] = count + 1
        return table[count]

    assert advance().tolist() == [2]
    with pytest.raises(IndexError):
        advance()
    assert count.tolist() == [1]


def test_state_that_is_exchanged_or_read_out_of_step():
    a, b, c = gm.arange(40.0), -gm.arange(40.0), gm.arange(1600.0).reshape(40, 40).clone()

    @gm.jit
    def shuffle():
        old = a.clone()
        a[...], b[...] = b, old
        c[...] = c.T + gm.roll(c, 1, 0)

    expected = c.numpy()
    for _ in range(3):
        shuffle()
        expected = expected.T + np.roll(expected, 1, 0)
    assert (a[1].item(), b[1].item()) == (-1, 1)
    assert_array_equal(c, expected)


def test_a_dropped_function_frees_its_state_without_the_collector():
    gc.disable()
    try:
        model = network()
        step = gm.jit(stepper(model, gm.optim.Adam(model.parameters())))
        step(*batch(0))
        gc.collect()
        step(*batch(0))
        watched = weakref.ref(model[0].weight)
        del model, step
        assert watched() is None
    finally:
        gc.enable()


def test_an_optimizer_made_inside_starts_afresh():
    @gm.jit
    def descend(start):
        z = start.detach().requires_grad_()
        optimizer = gm.optim.SGD([z], lr=1, momentum=0.5)
        for _ in range(2):
            optimizer.zero_grad()
            optimizer.step(z.backward)
        return z.detach()

    assert [descend(gm.tensor(0.0)).item() for _ in range(3)] == [-2.5] * 3
    assert descend.traces == 1


def test_a_layer_made_on_first_use_is_refused():
    layers = []

    def lazy(x):
        layers[:] = layers or [gm.nn.Linear(1, 1)]
        return layers[0](x)

    with pytest.raises(gm.autograd.TraceError, match="call the plain function once first"):
        gm.jit(lazy)(gm.ones(1))


def test_state_that_is_rebound_stops_tracing():
    def scenario(transform, model):
        optimizer, cell = gm.optim.SGD(model.parameters(), lr=0.1), gm.zeros(())
        model.state = None

        @transform
        def step(x):
            nonlocal cell
            hidden, total = model.state or (gm.zeros((8, 3)), gm.zeros(()))
            optimizer.zero_grad()
            hidden = gm.tanh(model(x) + hidden)
            hidden.sum().backward()
            optimizer.step()
            model.state = hidden.detach(), total + cell
            cell = cell + 1

        for i in range(30):
            step(batch(i)[0])
            yield from (*model.state, cell)
            if i % 10 == 5:
                model.state = None
            if i == 20:
                traces = getattr(step, "traces", 0)
        assert getattr(step, "traces", 0) == traces <= 4

    same_as_eager(scenario)


def test_rebound_state_survives_a_failure_and_follows_its_holder():
    holders = [{"total": gm.zeros(())}]

    @gm.jit
    def add(i):
        holders[0]["total"] = holders[0]["total"] + gm.arange(3.0)[i]

    for _ in range(3):
        add(gm.tensor(2))
    with pytest.raises(IndexError):
        add(gm.tensor(3))
    first, holders[0] = holders[0], {"total": gm.zeros(())}
    for _ in range(9):
        add(gm.tensor(1))
    assert (first["total"].item(), holders[0]["total"].item(), add.traces) == (6, 9, 4)


def test_the_neighbours_of_rebound_state_cause_no_trace():
    trainer = types.SimpleNamespace(total=gm.zeros(()), epoch=0)

    @gm.jit
    def count():
        trainer.total = trainer.total + 1

    for trainer.epoch in range(5):
        count()
    assert (trainer.total.item(), count.traces) == (5, 2)


def test_optimizer_state_that_is_cleared_inside_starts_afresh():
    def scenario(transform, model):
        optimizer = gm.optim.Adam(model.parameters(), lr=0.1)
        step = stepper(model, optimizer)
        forgetful = transform(lambda x, y: (step(x, y), optimizer.state.clear())[0])
        return [forgetful(*batch(i)) for i in range(3)]

    same_as_eager(scenario)


@pytest.mark.parametrize("dtype", [gm.complex64, gm.complex128])
def test_complex_results_and_state_are_copied_whole(dtype):
    z = gm.tensor([1 + 2j, 3 - 4j, 5j], dtype)

    @gm.jit
    def turn():
        old = z.clone()
        z[...] = z * 1j
        return old, z, z

    assert [x.tolist() for x in turn()] == [[1 + 2j, 3 - 4j, 5j], *[[-2 + 1j, 4 + 3j, -5]] * 2]
    assert z.tolist() == [-2 + 1j, 4 + 3j, -5]


def test_strided_arguments_that_are_written_hold_gradients_or_show_a_parameter():
    def results(transform):
        w, table = gm.ones((2, 2), requires_grad=True), gm.arange(6.0).reshape(2, 3)
        x = gm.arange(4.0).reshape(2, 2).T.requires_grad_()

        @transform
        def step(x, columns, transposed):
            (x * w * columns * transposed).sum().backward()
            with gm.no_grad():
                w[...] -= 0.125 * x
                columns += 1
            w.grad = None

        for _ in range(4):
            step(x, table[:, :-1], w.detach().T)
        return [tensor.tolist() for tensor in (w, table, x.grad)]

    assert results(gm.jit) == results(lambda f: f)
