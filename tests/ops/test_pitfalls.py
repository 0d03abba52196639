"""Faults of 16-bit sums, aliasing and the graph's life that other frameworks have had, by many routes."""

import asyncio
import gc
import weakref

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F


@pytest.fixture(params=[lambda function: function, gm.jit], ids=["eager", "jit"])
def step(request):
    """For functions that change state, or whose results go on the tape."""
    return request.param


def each(name, cases):
    return pytest.mark.parametrize(name, cases.values(), ids=cases)


def written(x, key, value):
    x[key] = value
    return x


IDS = np.zeros(3000, int)
READS = {
    "embedding": lambda table: F.embedding(IDS, table, padding_idx=1),
    "take_along_axis": lambda table: gm.take_along_axis(table, IDS[:, None], 0),
    "where": lambda table: gm.where(IDS == 0, table[0], 0),
    "repeat": lambda table: gm.repeat(table[0], 3000),
    "assignment": lambda table: written(gm.zeros(3000, table.dtype), np.arange(3000), table[0]),
    "vmap": lambda table: gm.vmap(lambda i: table[i])(IDS),
    "a bias": lambda table: F.batch_norm(gm.ones((3000, 1), table.dtype), None, None, None, table[0], True),
}


@each("read", READS)
@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16], ids=str)
def test_many_reads_of_a_16_bit_row_are_rounded_once(read, dtype, run):
    grad = run(gm.grad(lambda table: read(table).sum()))(gm.ones((2, 1), dtype))
    assert grad.tolist() == gm.tensor([[3000], [0]], dtype).tolist()


def test_float16_losses_do_not_overflow_on_the_way(run):
    errors = gm.full(3000, 200, gm.float16)
    assert run(lambda x: F.mse_loss(x, 0 * x))(errors).item() == 40000
    assert run(lambda x: F.huber_loss(x, 0 * x, delta=200))(errors).item() == 20000


SUMS = {
    "plain": lambda a, b: a + b,
    "reshaped": lambda a, b: (a.reshape(2, 2) + b.reshape(2, 2)).reshape(4),
    "reversed": lambda a, b: (a[::-1] + b[::-1])[::-1],
    "stacked": lambda a, b: gm.stack([a, b]).sum(0),
}
ADDITIONS = {
    "backward": lambda a: (10 * a).sum().backward(),
    "in place": lambda a: a.grad.__iadd__(10),
    "through a view": lambda a: a.grad.reshape(2, 2).__iadd__(10),
}


@each("add", SUMS)
@each("add_ten", ADDITIONS)
def test_gradients_share_nothing_with_each_other_or_the_seed(add, add_ten, step):
    a, b, seed = gm.ones(4, requires_grad=True), gm.ones(4, requires_grad=True), gm.arange(1.0, 5.0)
    step(lambda: add(a, b).backward(seed))()
    step(lambda: add_ten(a))()
    assert a.grad.tolist() == [11, 12, 13, 14]
    assert b.grad.tolist() == seed.tolist() == [1, 2, 3, 4]


USES = {
    "a product": lambda w, data: w * data,
    "NumPy's product": lambda w, data: data * w,
    "a matrix product": lambda w, data: data @ w,
    "a view": lambda w, data: w * np.broadcast_to(data, 2)[::-1][::-1],
    "asarray": lambda w, data: w * gm.asarray(data),
    "assignment": lambda w, data: w * written(gm.zeros(2), ..., data),
    "a loss's weight": lambda w, data: F.l1_loss(w, gm.zeros(2), "sum", weight=data),
    "checkpoint": lambda w, data: gm.checkpoint(lambda w: w * data)(w),
    "vmap": lambda w, data: gm.vmap(gm.multiply)(w, data),
    "a tangent": lambda w, data: gm.jvp(lambda w: w * w / 2, (w,), (data,))[1],
}


@each("use", USES)
def test_numpy_data_may_be_overwritten_before_backward(use, step):
    w, data = gm.ones(2, requires_grad=True), np.array([2, 3], np.float32)
    loss = step(lambda w: use(w, data).sum())(w)
    data[:] = 0
    loss.backward()
    assert w.grad.tolist() == [2, 3]


@pytest.mark.parametrize("key", [(0, [1, 1]), (0, [1, -2]), ([0, 0], [2, 2]), (..., np.ones(2, np.uint8))])
def test_only_the_last_write_to_an_element_counts_at_any_order(key, run):
    def total(v):
        return (written(gm.zeros((1, 3)), key, v) ** 2).sum()

    found = run(lambda v: (total(v), gm.grad(total)(v), gm.hessian(total)(v)))(gm.tensor([4.0, 9.0]))
    assert [x.tolist() for x in found] == [81, [0, 18], [[0, 0], [0, 2]]]


def test_a_write_puts_zeros_on_the_tape(run):
    assert run(gm.grad(lambda w: written(gm.zeros(3), [0, 2], 2 * w).sum()))(gm.ones(2)).tolist() == [2, 2]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_an_overwritten_nan_spreads_nothing(run):
    grad = run(gm.grad(lambda x: written(gm.sqrt(x), x < 0, 0).sum()))(gm.tensor([-1.0, 4.0]))
    assert grad.tolist() == [0, 0.25]


UPDATES = {
    "in place": lambda p: p.__isub__(0.25),
    "assignment": lambda p: written(p, ..., p - 0.25),
    "through a view": lambda p: p.reshape(-1).__isub__(0.25),
}


@each("update", UPDATES)
@pytest.mark.parametrize("shape", [(), (2,)])
def test_a_parameter_moves_only_under_no_grad_and_spares_the_tape(update, shape, step):
    p = gm.ones(shape, requires_grad=True)
    loss = (p * p).sum()
    with pytest.raises(RuntimeError, match="no_grad"):
        step(update)(p)
    step(gm.no_grad(update))(p)
    loss.backward()
    assert (p == 0.75).all() and (p.grad == 2).all() and p.is_leaf and p.requires_grad


@each("update", UPDATES)
def test_a_state_dict_entry_refuses_writes(update, step):
    with pytest.raises(RuntimeError, match="load_state_dict"):
        step(gm.no_grad(update))(gm.nn.Linear(2, 2).state_dict()["weight"])


@each("start", {"sum": gm.sum, "an element": lambda x: x[1] + 1, "a product": lambda x: x @ x})
def test_a_running_total_leaves_a_rising_path(start, run):
    def path(x):
        total, totals = start(x), []
        for _ in range(3):
            totals.append(total)
            total += 1
        return gm.stack(totals)

    assert run(path)(gm.ones(2, requires_grad=True)).tolist() == [2, 3, 4]


def test_a_state_dict_outlasts_training(step):
    model, x = gm.nn.Linear(2, 2), gm.random.normal(size=(5, 2))
    model.register_buffer("mean", gm.zeros(2))
    model.register_buffer("var", gm.ones(2))
    optimizer = gm.optim.Adam(model.parameters(), lr=0.1)

    @step
    def train():
        optimizer.zero_grad()
        (F.batch_norm(model(x), model.mean, model.var, training=True) * x).sum().backward()
        optimizer.step()

    def values():
        return [x.tolist() for x in model.state_dict().values()]

    train()
    best, earlier = model.state_dict(), values()
    for _ in range(2):
        train()
        train()
        assert values() != earlier
        model.load_state_dict(best)
        assert values() == earlier


def chain(x, length):
    for _ in range(length):
        x = x + 1
    return x


def test_a_chain_of_a_million_additions():
    x = gm.zeros((), requires_grad=True)
    y = chain(x, 1_000_000)
    y.backward(retain_graph=True)
    del y
    assert x.grad.item() == 1


def test_a_long_chain_is_traced_and_compiled_without_recursion(run):
    value, grad = run(gm.value_and_grad(lambda x: chain(x, 1500)))(gm.zeros(()))
    assert (value.item(), grad.item()) == (1500, 1)


GRAPHS = {
    "nothing saved": lambda x: x + 1,
    "exp": gm.exp,
    "jit": gm.jit(gm.exp),
    "checkpoint": gm.checkpoint(gm.exp),
    "a compiled composite": lambda x: F.gelu(gm.broadcast_to(x, (9000, 2))),
    "a write": lambda x: written(x * 1, 0, x[1]),
}


@each("function", GRAPHS)
def test_a_second_backward_names_the_cure(function, step):
    def twice(x):
        y = function(x).sum()
        y.backward()
        y.backward()

    with pytest.raises(RuntimeError, match="retain_graph"):
        step(twice)(gm.ones(2, requires_grad=True))


@each("function", GRAPHS)
def test_create_graph_leaves_no_cycle(function):
    def memory():
        x = gm.ones(2, requires_grad=True)
        function(x * x).sum().backward(create_graph=True)
        return weakref.ref(x._data), weakref.ref(x.grad._data)

    memory()  # which fills caches
    gc.disable()
    try:
        assert [ref() for ref in memory()] == [None, None]
    finally:
        gc.enable()


def test_a_compiled_function_follows_the_mode_of_its_generator_or_task():
    x, double = gm.ones(2, requires_grad=True), gm.jit(lambda x: 2 * x)

    @gm.no_grad()
    def generator():
        yield double(x).requires_grad

    async def task():
        await asyncio.sleep(0)
        return double(x).requires_grad

    async def both():
        return await asyncio.gather(gm.no_grad(task)(), task())

    assert [(inside, double(x).requires_grad) for inside in generator()] == [(False, True)]
    assert asyncio.run(both()) == [False, True]


DERIVATIVES = {
    "grad": lambda f, x: gm.grad(f)(x),
    "jvp": lambda f, x: gm.jvp(f, (x,), (gm.ones_like(x),))[1],
    "jit": lambda f, x: gm.grad(gm.jit(f))(x),
    "vmap": lambda f, x: gm.vmap(gm.grad(f))(x[None])[0],
}


@each("outer", DERIVATIVES)
@each("inner", DERIVATIVES)
def test_nested_derivatives_are_not_confused(outer, inner, step):
    assert step(lambda x: outer(lambda x: inner(lambda y: x * y**2, x), x))(gm.tensor(3.0)).item() == 12
