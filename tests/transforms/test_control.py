"""`scan`, `cond` and `while_loop` give what Python's own control flow does, traced or not."""

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd.tree import flatten

RUNNERS = {"jit": gm.jit, "traced": lambda f: lambda *args: gm.trace(f, *args)(*args)}


@pytest.fixture(params=RUNNERS)
def run(request):
    return RUNNERS[request.param]


def draw(*shapes):
    rng = np.random.default_rng(0)
    return [gm.tensor(rng.normal(size=shape)) for shape in shapes]


def assert_agree(found, expected):
    (found, structure), (expected, expected_structure) = flatten(found), flatten(expected)
    assert structure == expected_structure
    for a, b in zip(found, expected):
        assert (a is None and b is None) or a.dtype == b.dtype
        if a is not None:
            np.testing.assert_allclose(a.numpy(), b.numpy(), 1e-9, 1e-12, strict=True)


def recurrence(w, h, xs, reverse=False):
    def step(state, x):
        h = gm.tanh(state["h"] @ w + x)
        return {"n": state["n"] + 1, "h": h}, (h.sum() * state["n"], None)

    state, (ys, _) = gm.scan(step, {"h": h, "n": 0}, xs, reverse=reverse)
    return state["h"], ys


def nested(w, h, xs):
    def inner(h, x):
        return gm.cond(x > 0, lambda h: gm.sin(h * x), lambda h: h @ w, h), None

    def outer(h, row):
        h, _ = gm.scan(inner, h, row)
        return h, h

    return gm.scan(outer, h, xs)


def branches(w, h, xs):
    order = gm.tensor([2, 0, 1])  # a gather can fail, so only the side that is taken runs
    return gm.cond(h[0] > 0, lambda: ((h @ w)[order] * xs, gm.sqrt(h[0])), lambda: (xs**2, h[1]))


def swapped(w, h, xs):
    return gm.scan(lambda pair, x: ((pair[1] * x, pair[0]), pair[0]), (h, w[0]), xs)


def total(function):
    return lambda *args: sum(gm.sin(y).sum() for y in flatten(function(*args))[0])


TRANSFORMS = {
    "plain": lambda f: f,
    "grad": lambda f: gm.grad(total(f), (0, 1, 2)),
    "one grad": lambda f: gm.grad(total(f), 2),
    "jvp": lambda f: lambda *xs: gm.jvp(f, xs, xs),
    "one jvp": lambda f: lambda w, h, xs: gm.jvp(lambda xs: f(w, h, xs), [xs], [xs]),
    "hessian": lambda f: gm.hessian(total(f), 1),
    "tall jacobian": lambda f: gm.jacobian(f, 1),
    "vmap": lambda f: lambda w, h, xs: gm.vmap(f, (None, 0, None))(w, gm.stack([h, -h]), xs),
    "vmap of rows": lambda f: lambda w, h, xs: gm.vmap(f, (None, None, 0))(w, h, gm.stack([xs, -xs])),
    "vmap of grad": lambda f: lambda w, h, xs: gm.vmap(gm.grad(total(f)), (None, 0, None))(w, xs, xs),
    "grad of vmap": lambda f: gm.grad(total(lambda w, h, xs: gm.vmap(f, (None, 0, None))(w, xs, xs))),
    "checkpoint": lambda f: gm.grad(total(gm.checkpoint(f))),
}


@pytest.mark.parametrize("function", [recurrence, nested, branches, swapped])
@pytest.mark.parametrize("name", TRANSFORMS)
def test_compiled_agrees_with_python_under_each_transform(function, name):
    args, transformed = draw((3, 3), 3, (5, 3)), TRANSFORMS[name](function)
    assert_agree(gm.jit(transformed)(*args), transformed(*args))


def test_scan_is_the_python_loop(run):
    w, h, xs = draw((3, 3), 3, (5, 3))
    state, ys = h, []
    for n, x in enumerate(xs[::-1]):
        state = gm.tanh(state @ w + x)
        ys.insert(0, state.sum() * n)
    assert_agree(recurrence(w, h, xs, True), (state, gm.stack(ys)))
    assert_agree(run(recurrence)(w, h, xs, True), (state, gm.stack(ys)))


def test_a_compiled_scan_can_be_differentiated_from_outside():
    assert gm.gradcheck(gm.jit(recurrence), draw((3, 3), 3, (4, 3)))


def test_the_program_does_not_grow_with_the_length():
    slope = gm.grad(lambda x, n: gm.scan(lambda x, _: (x + 1e-4 * x, None), x, length=n)[0])
    short, long = (gm.trace(slope, 1.0, n) for n in (10, 10_000))
    assert [op.name for op in short.ops] == [op.name for op in long.ops]
    assert gm.jit(slope)(1.0, 10_000).item() == pytest.approx(1.0001**10_000)


def test_a_tall_jacobian_through_a_scan_takes_forward_mode():
    def path(rate):
        return gm.scan(lambda x, _: (x * rate, x), gm.ones_like(rate), length=100_000)[1]

    slopes = gm.jit(gm.jacobian(path))(gm.tensor(1.0, gm.float64))
    np.testing.assert_array_equal(slopes.numpy(), np.arange(100_000))


def test_a_scan_of_no_steps(run):
    for function in (recurrence, run(recurrence)):
        h, ys = function(*draw((3, 3), 3, (0, 3)))
        assert (h.tolist(), ys.shape) == (draw((3, 3), 3)[1].tolist(), (0,))


def test_what_is_carried_may_widen(run):
    def function(xs):
        return gm.scan(lambda total, x: (total + x, None), 0, xs)[0]

    assert run(function)(gm.tensor([0.5, 0.25])).item() == function(gm.tensor([0.5, 0.25])).item() == 0.75


def test_traced_sides_meet_in_the_wider_dtype(run):
    result = run(lambda x: gm.cond(x > 0, lambda: x, lambda: 0))(gm.tensor(-1.5))
    assert (result.dtype, result.item()) == (gm.float32, 0)


def test_each_step_draws_what_it_would_eagerly():
    def function(x):
        def walk(x):
            return gm.scan(lambda x, _: (F.dropout(x + 1), x), x, length=4)

        return (
            gm.grad(total(walk))(x),
            gm.vmap(walk)(x),
            gm.cond(x.sum() > 0, F.dropout, abs, x),
            gm.random.random(),
        )

    results = []
    for way in (function, gm.jit(function)):
        gm.random.seed(3)
        results.append([way(x) for x in (gm.ones((2, 9), gm.float64), -gm.ones((2, 9), gm.float64))])
    assert_agree(*results)


def trained(compile):
    gm.random.seed(0)
    model = gm.nn.Linear(3, 1, dtype=gm.float64)
    optimizer, count = gm.optim.Adam(model.parameters(), 0.1), gm.zeros(1)

    def step(_, x):
        optimizer.zero_grad()
        loss = (model(x) ** 2).sum()
        loss.backward()
        gm.cond(x[0] > 0, optimizer.step, lambda: count.__setitem__(0, count[0] + 1))
        return None, loss

    epoch = compile(lambda xs: gm.scan(step, None, xs)[1])
    return [epoch(*draw((6, 3))).detach() for _ in range(3)], model.weight.detach(), model.weight.grad, count


def test_whole_training_steps_inside_a_scan():
    assert_agree(trained(gm.jit), trained(lambda function: function))


def newton(a):
    def improve(state):
        return (state[0] + a / state[0]) / 2, state[1] + 1

    return gm.while_loop(lambda state: abs(state[0] ** 2 - a) > 1e-12, improve, (a, 0))


def test_while_loop(run):
    a = gm.tensor([1.0, 4.0, 100.0], gm.float64)
    expected = tuple(map(gm.stack, zip(*map(newton, a))))
    assert expected[1].tolist() == [0, 5, 8]
    assert_agree(run(newton)(a[2]), newton(a[2]))
    assert_agree(run(newton)(a[0]), newton(a[0]))
    assert_agree(gm.vmap(newton)(a), expected)
    assert_agree(run(gm.vmap(newton))(a), expected)
    assert run(lambda a: gm.jvp(newton, [a], [1.0])[1][0])(a[1]).item() == pytest.approx(0.25)
    assert gm.grad(lambda a: newton(a)[0])(4.0).item() == pytest.approx(0.25)
    with pytest.raises(TypeError, match=r"while_loop has no reverse mode; use gm\.scan"):
        run(gm.grad(lambda a: newton(a)[0]))(a[1])


def test_an_example_that_has_finished_meets_no_bad_index(run):
    def prefix_sum(x, n):
        return gm.while_loop(lambda s: s[0] < n, lambda s: (s[0] + 1, s[1] + x[s[0] + 3 - n]), (0, 0.0))[1]

    def guarded(x, i):
        return gm.cond(i < 3, lambda: x[i], lambda: -1.0)

    x = gm.tensor([1.0, 2.0, 4.0])
    assert run(gm.vmap(prefix_sum, (None, 0)))(x, gm.tensor([1, 3, 0])).tolist() == [4, 7, 0]
    assert run(gm.vmap(guarded, (None, 0)))(x, gm.tensor([7, 1])).tolist() == [-1, 2]
    assert run(gm.vmap(guarded, (None, 0)))(x, gm.tensor([7, 8])).tolist() == [-1, -1]


@pytest.mark.parametrize(
    "key", [lambda i: i, lambda i: (..., -i), lambda i: (None, 1, i), lambda i: (i, slice(1), i)]
)
def test_a_loop_writes_at_its_counter(run, key):
    def fill(x):
        def step(state):
            state[1][key(state[0])] = state[0] + 10
            return state[0] + 1, state[1]

        return gm.while_loop(lambda state: state[0] < 2, step, (0, x))[1]

    x = gm.zeros((3, 3, 3))
    assert_agree(run(fill)(x), fill(x))
    assert not x.any()
    assert "last_writer" not in {op.name for op in gm.trace(fill, x).ops[-1].attrs["of"].body.ops}


def test_a_bad_index_in_a_loop_changes_nothing():
    state = gm.zeros(1)

    @gm.jit
    def function(x, indices):
        state[0] += 1
        return gm.scan(lambda _, i: (None, x[i]), None, indices)[1]

    with pytest.raises(IndexError, match="5"):
        function(gm.ones(3), gm.tensor([0, 5]))
    assert state.tolist() == [0]


def test_the_side_not_taken_spreads_no_nan(run):
    def function(w, x):
        return gm.cond(gm.isfinite(x).all(), lambda: (w @ x).sum(), lambda: w.sum())

    assert run(gm.grad(function))(gm.ones((1, 2)), gm.tensor([gm.nan, 1])).tolist() == [[1, 1]]


def counting(x):
    steps = []
    return gm.scan(lambda x, _: (x + len(steps), steps.append(0)), x, length=3)


@pytest.mark.parametrize(
    ("function", "error", "message"),
    [
        (counting, gm.TraceError, "test_control.py.*traced once.*side effect"),
        (lambda x: gm.scan(lambda x, _: (x + np.random.rand(), None), x, length=2), gm.TraceError, "random"),
        (
            lambda x: gm.scan(lambda x, _: (x[1:], None), x, length=2),
            TypeError,
            r"float32\[2\].*float32\[1\]",
        ),
        (lambda x: gm.scan(lambda c, x: c, 0, x), TypeError, "pair"),
        (lambda x: gm.scan(lambda c, x: (c, x), 0, x, length=3), ValueError, "one length"),
        (lambda x: gm.scan(lambda c, x: ((c, c), x), [0], x), ValueError, "nested"),
        (lambda x: gm.cond(x > 0, abs, abs, x), ValueError, "one condition"),
        (lambda x: gm.cond(x[0] > 0, abs, gm.sum, x), TypeError, "agree in shape"),
    ],
)
def test_mistakes(function, error, message):
    with pytest.raises(error, match=message):
        gm.jit(function)(gm.ones(2))


def test_the_body_of_a_loop_prints_as_python():
    program = gm.trace(lambda x: gm.scan(lambda c, _: (gm.sin(c), None), x, length=3)[0], gm.ones(2))
    (body,) = [step.attrs["of"].body for step in program.ops if step.name == "loop"]
    assert "gm.sin(x0)" in str(body)
