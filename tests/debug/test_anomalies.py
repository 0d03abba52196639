"""`detect_anomaly` blames the right op, line and element, and lets harmless values pass."""

import asyncio
import copy
import gc
import inspect
import math
import pickle
import threading
import tracemalloc
import weakref

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd.mode import current_mode
from gradmaker.debug import AnomalyError, detect_anomaly
from gradmaker.ops.families import floating

INF, NAN = math.inf, math.nan


def leaf(values, dtype=None):
    return gm.tensor(values, dtype=dtype, requires_grad=True)


def caught(function, *args):
    with pytest.raises(AnomalyError) as info, detect_anomaly():
        function(*args)
    assert current_mode().level is None
    return info.value


def facts(error):
    return error.op, error.phase, error.index


def causal(n):
    return gm.tensor(np.tril(np.ones((n, n), bool)))


def test_the_error_has_the_facts_and_says_them():
    def run():
        y = gm.log(gm.tensor([[1.0, 2.0], [-3.0, 4.0]]))
        (y * 2).sum().item()

    error = caught(run)
    assert isinstance(error, FloatingPointError)
    assert (*facts(error), error.inputs, error.source) == ("log", "forward", (1, 0), {"x": -3.0}, "op")
    assert (error.file, error.line) == (__file__, run.__code__.co_firstlineno + 1)
    assert str(error) == (
        "log made nan at index (1, 0), from x = -3\n"
        f'  File "{__file__}", line {error.line}\n'
        "    y = gm.log(gm.tensor([[1.0, 2.0], [-3.0, 4.0]]))\n"
        "It reached .item()."
    )
    again = pickle.loads(pickle.dumps(error))
    assert (str(again), facts(again)) == (str(error), facts(error))


def test_a_result_that_nothing_uses_raises_at_the_end():
    x = gm.tensor([1.0, -1.0])
    with pytest.raises(AnomalyError, match="log made nan"), detect_anomaly():
        y = gm.log(x)
    assert np.isnan(y.numpy()[1])
    assert facts(caught(gm.log, x)) == ("log", "forward", (1,))


def test_a_maker_is_blamed_with_the_forward_line():
    x = leaf([4.0, 0.0])

    def run():
        y = gm.sqrt(x)
        (y * 3).sum().backward()

    error = caught(run)
    assert (*facts(error), error.text, error.value) == ("sqrt", "backward", (1,), "y = gm.sqrt(x)", INF)
    assert error.inputs == {"x": 0.0, "grad": 3.0}
    assert "the grad maker of sqrt" in str(error)
    assert x.grad is None


def masked_attention(x):
    scores = x @ x.T
    return F.softmax(gm.where(causal(3), scores, -INF)) @ x


def padded(x):
    mask = gm.tensor([[True, True, False], [False] * 3, [True] * 3])
    return F.scaled_dot_product_attention(x, x, x, mask)


def entropy(x):
    logs = F.log_softmax(x + gm.log(causal(3).astype(gm.float32)))
    return gm.where(causal(3), gm.exp(logs) * logs, 0)


HARMLESS = {
    "where": lambda x: gm.where(x > 0, gm.log(x), 0),
    "where and sqrt": lambda x: gm.where(x > 0, gm.sqrt(x) / x, 0),
    "mask": lambda x: gm.log(x)[x > 0],
    "index": lambda x: (1 / x)[0, 0],
    "split": lambda x: gm.split(gm.log(x), 3, axis=1)[0],
    "overwritten": lambda x: overwritten(gm.log(x), x <= 0),
    "nan_to_num": lambda x: gm.nan_to_num(x / x),
    "nanmean": lambda x: gm.nanmean(gm.where(x > 0, x, NAN)),
    "attention": masked_attention,
    "added mask": lambda x: F.softmax(x + gm.triu(gm.full((3, 3), -INF), 1)) * x,
    "log of a mask": lambda x: F.softmax(x + gm.log(causal(3).astype(gm.float32))) * x,
    "entropy": entropy,
    "a query that sees nothing": padded,
    "max": lambda x: gm.where(causal(3), x, -INF).max(axis=1),
    "logsumexp": lambda x: gm.special.logsumexp(gm.where(causal(3), x, -INF), axis=1),
    "ignored label": lambda x: F.cross_entropy(gm.where(causal(3), x, -INF), gm.tensor([0, -100, 1])),
    "ignored row": lambda x: F.cross_entropy(gm.where(x[:, :1] < 2, x, -INF), gm.tensor([0, -100, -100])),
    "norm at 0": lambda x: gm.linalg.vector_norm(x * 0),
    "normalize at 0": lambda x: F.normalize(x * 0),
    "xlogy": lambda x: gm.special.xlogy(x * 0, abs(x)).detach() + x,
    "saturated": lambda x: 1 / (1 + gm.exp(-100 * x)),
    "clipped": lambda x: gm.clip(gm.log(abs(x)), -5, 5),
    "vmap": gm.vmap(lambda x: gm.where(x > 0, gm.log(x), 0)),
    "cond": lambda x: gm.vmap(lambda v: gm.cond(v > 0, gm.log, gm.sin, v))(x.reshape(-1)),
    "jvp": lambda x: gm.jvp(lambda v: gm.where(v > 0, gm.sqrt(v), 0), (x,), (gm.ones((3, 3)),))[1],
    "checkpoint": gm.checkpoint(masked_attention),
    "jit": gm.jit(masked_attention),
    "hessian": gm.hessian(lambda x: gm.where(x > 0, gm.log(x), 0).sum()),
}


def overwritten(y, mask):
    y[mask] = 0
    return y


@pytest.mark.parametrize("name", HARMLESS)
def test_what_does_not_matter_passes_and_gives_the_same(name):
    def run():
        x = leaf([[1.0, -2.0, 0.0], [3.0, 0.5, -1.0], [2.0, 0.0, 4.0]])
        y = HARMLESS[name](x)
        y.sum().backward()
        return y.numpy(), x.grad.numpy()

    with np.errstate(all="ignore"):
        expected = run()
    with detect_anomaly():
        found = run()
    for a, b in zip(found, expected):
        assert np.isfinite(a).all()
        np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def test_deliberate_values_may_be_kept_and_looked_at():
    with detect_anomaly():
        mask = gm.triu(gm.full((2, 2), -INF), 1)
        scores = gm.ones((2, 2)) * 2 + mask
        logs = F.log_softmax(gm.log(gm.tensor([1.0, 0.0])))
        missing = gm.where(gm.tensor([True, False]), 1.0, NAN) * 2
        assert (scores.tolist(), logs.tolist()) == ([[2, -INF], [2, 2]], [0, -INF])
        assert math.isnan(missing[1].item())


FAULTS = {
    "0/0 over an empty mask": (lambda x: (x * (x > 9)).sum() / (x > 9).sum(), "divide", "forward", ()),
    "overflow": (lambda x: gm.exp(50 * x) / gm.exp(50 * x).sum(), "exp", "forward", (2,)),
    "distance at 0": (lambda x: gm.sqrt(((x - x.detach()) ** 2).sum()), "sqrt", "backward", ()),
    "acos at 1": (lambda x: gm.acos(x / 2), "acos", "backward", (2,)),
    "power": (lambda x: x**0.5, "pow", "backward", (1,)),
    "float16": (lambda x: (x * 40000).astype(gm.float16), "cast", "forward", (2,)),
    "bfloat16": (lambda x: gm.log(x.astype(gm.bfloat16)), "log", "forward", (1,)),
    "complex": (lambda x: abs(1 / (x * 1j)), "divide", "forward", (1,)),
    "sum": (lambda x: gm.stack([x, x + 2e38, x + 2e38]).sum(axis=0), "sum", "forward", (0,)),
    "product": (lambda x: (x[:, None] * 1e19) @ (x[None] * 1e20), "matmul", "forward", (0, 0)),
    "several results": (lambda x: gm.linalg.slogdet(gm.diag(x))[1], "slogdet", "forward", ()),
    "mask times 0": (lambda x: gm.where(x > 0, x, -INF) * x, "multiply", "forward", (1,)),
    "row all masked": (lambda x: F.softmax(gm.where(x[:, None] > 0, x, -INF)), "softmax", "forward", (1, 0)),
    "second order": (lambda x: gm.grad(lambda v: (v**1.5).sum())(x), "pow", "backward", (1,)),
}


@pytest.mark.parametrize("name", FAULTS)
def test_the_first_op_is_blamed(name):
    function, *expected = FAULTS[name]
    error = caught(lambda: function(leaf([1.0, 0.0, 2.0])).sum().backward())
    assert list(facts(error)) == expected
    assert name in error.text


@pytest.mark.filterwarnings("ignore:Degrees of freedom")
def test_the_function_that_was_called_is_named():
    error = caught(lambda: gm.std(gm.tensor([[1.0], [2.0]]), axis=1, ddof=1).tolist())
    assert "(inside std) made nan at index (0,), from x = [1.]" in str(error)


def test_a_harmless_earlier_nan_is_not_blamed():
    def run(mix):
        harmless = gm.log(gm.tensor([[-1.0, 1.0], [1.0, 1.0]]))
        harmful = gm.sqrt(gm.tensor([[1.0, 1.0], [1.0, -4.0]]))
        mix(harmless, harmful).sum().item()

    for mix in (
        lambda a, b: (a + b)[1],
        lambda a, b: gm.where(gm.isnan(a), b, a + b),
        lambda a, b: ((a + b) @ gm.ones((2, 3)))[1],
        lambda a, b: F.softmax(a * b).T[:, 1],
        lambda a, b: gm.concat([a, b]).cumsum(axis=1)[gm.tensor([3, 1])],
    ):
        error = caught(run, mix)
        assert (error.op, error.index, error.inputs) == ("sqrt", (1, 1), {"x": -4.0})


def test_both_ends_of_an_infinity_that_becomes_nan_are_shown():
    assert "From that, softmax made nan" in str(caught(lambda: F.softmax(gm.exp(gm.tensor([1.0, 99.0])))))
    error = caught(lambda: F.softmax(gm.where(gm.ones(2) > 0, -INF, gm.ones(2))))
    assert "from x = [-inf, -inf]" in str(error)
    assert "-inf is a constant of where" in str(error)


def test_a_mask_that_reaches_the_loss_matters():
    x = leaf([[1.0, 2.0]])
    error = caught(lambda: F.cross_entropy(gm.where(x > 1, x, -INF), gm.tensor([0])).backward())
    assert (error.op, error.source, error.index) == ("where", "constant", (0, 0))


def test_a_nan_in_the_data_is_called_an_input():
    model, x = gm.nn.Linear(2, 3), gm.tensor([[1.0, 2.0], [3.0, NAN]])
    error = caught(lambda: model(x).sum().backward())
    assert (error.op, error.source) == ("linear", "input")
    assert "nan was already at index (1, 1) in the input `x`" in str(error)


def test_entries_that_backward_gives_no_weight_do_not_matter():
    x = leaf([1.0, -1.0])
    with detect_anomaly():
        gm.log(x).backward(gm.tensor([1.0, 0.0]))
    assert x.grad.tolist() == [1, 0]


def test_a_graph_from_outside_the_block():
    loss = gm.sqrt(leaf([1.0, 0.0])).sum()
    error = caught(loss.backward)
    assert (*facts(error), error.line, error.inputs) == (
        "sqrt",
        "backward",
        (1,),
        None,
        {"out": 0, "grad": 1},
    )
    assert "recorded outside the block" in str(error)
    loss = (leaf([1.0, 2.0]) * gm.tensor([1.0, NAN])).sum()
    error = caught(loss.backward)
    assert (*facts(error), error.source) == ("multiply", "backward", (1,), "input")


def root(x):
    return gm.sqrt(x)


def total(function):
    return lambda x: function(x).sum()


TRANSFORMED = {
    "grad": (gm.grad(total(root)), "backward", (1, 0)),
    "jit": (gm.jit(gm.grad(total(root))), "backward", (1, 0)),
    "grad of jit": (gm.grad(total(gm.jit(root))), "backward", (1, 0)),
    "vmap of grad": (gm.vmap(gm.grad(total(root))), "backward", (1, 0)),
    "grad of vmap": (gm.grad(total(gm.vmap(root))), "backward", (1, 0)),
    "jvp": (lambda x: gm.jvp(root, (x,), (gm.ones((2, 2)),)), "tangent", (1, 0)),
    "checkpoint": (gm.grad(total(gm.checkpoint(root))), "backward", (1, 0)),
    "scan": (gm.grad(lambda x: gm.scan(lambda c, v: (c + root(v).sum(), None), 0.0, x)[0]), "backward", (0,)),
    "cond": (gm.grad(lambda x: gm.cond(x.sum() > 0, root, gm.sin, x).sum()), "backward", (1, 0)),
}


@pytest.mark.parametrize("name", TRANSFORMED)
def test_under_transforms(name):
    function, phase, index = TRANSFORMED[name]
    error = caught(function, gm.tensor([[1.0, 4.0], [0.0, 9.0]]))
    assert (*facts(error), error.text) == ("sqrt", phase, index, "return gm.sqrt(x)")
    error = caught(function, gm.tensor([[1.0, 4.0], [-1.0, 9.0]]))
    assert (*facts(error), error.text) == ("sqrt", "forward", index, "return gm.sqrt(x)")


@pytest.mark.parametrize("name", ["vmap of grad", "grad of vmap"])
def test_the_input_is_shown_under_vmap(name):
    assert caught(TRANSFORMED[name][0], gm.tensor([[1.0, 4.0], [0.0, 9.0]])).inputs == {"x": 0, "grad": 1}


def test_a_jacobian_by_columns_blames_the_users_op():
    error = caught(gm.jacobian(lambda x: gm.concat([root(x), x])), gm.tensor([4.0, 0.0]))
    assert (error.op, error.text, error.inputs["x"]) == ("sqrt", "return gm.sqrt(x)", 0)


def test_models_can_be_made_and_copied_inside():
    with detect_anomaly():
        model = gm.nn.Linear(2, 1).to(gm.bfloat16)
        model.weight.grad_dtype = gm.float32
        twin = copy.deepcopy(model)
        twin(gm.ones(2, gm.bfloat16)).backward()
    assert (twin.weight.grad.tolist(), twin.weight.grad.dtype) == ([[1, 1]], gm.float32)
    assert model.weight.grad is None


def test_numpy_gets_what_it_gets_outside():
    x = gm.ones(2)
    with detect_anomaly():
        assert type(np.atleast_1d(x)) is np.ndarray
        assert np.from_dlpack(x).ctypes.data == x.data_ptr()


def test_a_block_inside_a_transform():
    checked = detect_anomaly()(root)
    assert gm.vmap(checked)(gm.tensor([4.0, 9.0])).tolist() == [2, 3]
    with pytest.raises(AnomalyError, match=r"sqrt made nan at index \(1,\)"):
        gm.vmap(checked)(gm.tensor([4.0, -9.0]))
    with pytest.raises(gm.autograd.TraceError, match="Put the block around the call"):
        gm.jit(checked)(gm.ones(2))
    assert caught(gm.jit(checked), -gm.ones(2)).op == "sqrt"


def test_a_compiled_function_still_gets_tensors_for_arrays():
    function = gm.jit(lambda x: gm.exp(x.detach()) + np.log(x))
    x = np.array([1.0, 2.0], np.float32)
    expected = function(x).numpy()
    with detect_anomaly():
        np.testing.assert_allclose(function(x).numpy(), expected, rtol=1e-6)
    assert caught(function, -x).op == "log"


def test_a_hook_is_blamed_and_not_the_maker_beside_it():
    def run():
        y = leaf([1.0]) * 2
        y.register_hook(lambda grad: grad / 0)
        y.sum().backward()

    error = caught(run)
    assert (error.op, error.text) == ("divide", "y.register_hook(lambda grad: grad / 0)")


@pytest.fixture
def users_op():
    @gm.autograd.primitive(floating)
    def own_root(xp, x):
        return xp.sqrt(x)

    yield own_root
    del gm.autograd.registry[own_root.name]


@pytest.mark.parametrize("in_numpy", [False, True])
def test_a_users_op(users_op, in_numpy):
    @users_op.grad_maker
    def own_root_grad(grad, out):
        return grad.numpy() / (2 * out.numpy()) if in_numpy else grad / (2 * out)

    def run(x):
        users_op(x).sum().backward()

    assert facts(caught(run, leaf([1.0, -1.0]))) == ("own_root", "forward", (1,))
    error = caught(run, leaf([1.0, 0.0]))
    assert (*facts(error), error.text) == ("own_root", "backward", (1,), "users_op(x).sum().backward()")
    x = leaf([1.0, -1.0])
    with detect_anomaly():
        users_op(x)[0].backward()
    assert x.grad.tolist() == [0.5, 0]


def test_as_a_decorator():
    @detect_anomaly
    def function(x):
        """Its own doc."""
        y = gm.log(x)
        return {"y": y, "ok": gm.isfinite(y)}

    assert (function.__doc__, list(inspect.signature(function).parameters)) == ("Its own doc.", ["x"])
    assert function(gm.ones(1))["y"].item() == 0
    with pytest.raises(AnomalyError, match="the function's result"):
        function(-gm.ones(1))
    with pytest.raises(TypeError, match="takes no setting"):
        detect_anomaly(True)


def test_a_generator_is_watched_and_its_consumer_is_not():
    @detect_anomaly()
    def numbers():
        yield 1
        yield gm.log(-gm.ones(1)).item()

    made = numbers()
    assert (next(made), current_mode().level) == (1, None)
    with pytest.raises(AnomalyError):
        next(made)


@pytest.mark.filterwarnings("ignore:invalid value")
def test_other_threads_and_tasks_are_left_alone():
    async def work():
        await asyncio.sleep(0)
        return gm.log(-gm.ones(1))

    async def both():
        return await asyncio.gather(detect_anomaly()(work)(), work(), return_exceptions=True)

    watched, free = asyncio.run(both())
    assert isinstance(watched, AnomalyError) and math.isnan(free.item())
    found = []
    with detect_anomaly():
        thread = threading.Thread(target=lambda: found.append(gm.log(-gm.ones(1)).item()))
        thread.start()
        thread.join()
    assert math.isnan(found[0])


def test_a_loop_can_skip_the_batch_that_raised():
    x, skipped = leaf([1.0]), []
    with detect_anomaly():
        for batch in (1.0, -1.0, 2.0):
            try:
                gm.log(x * batch).sum().backward()
            except AnomalyError:
                skipped.append(batch)
    assert (skipped, x.grad.item()) == ([-1.0], 2.0)


def test_a_long_trail_still_leads_to_its_start():
    def run():
        y = gm.log(gm.tensor([1.0, -1.0]))
        for _ in range(500):
            y = y * 0.5 + 1

    assert facts(caught(run)) == ("log", "forward", (1,))


def test_memory_does_not_grow_and_needs_no_collector():
    x, sizes, losses = leaf(np.ones(4000, np.float32)), [], []
    gc.disable()
    tracemalloc.start()
    try:
        with detect_anomaly():
            detector, carried = weakref.ref(current_mode().level), gm.full((4000,), -INF)
            for _ in range(3):
                for _ in range(43):  # with three calls in each, one whole trail
                    carried = (carried + 1) * 2 - 1
                    losses.append(gm.where(x > 1, gm.log(x - 2), x).sum())
                    losses[-1].backward()
                sizes.append(tracemalloc.get_traced_memory()[0])
        assert detector() is None
    finally:
        tracemalloc.stop()
        gc.enable()
    assert sizes[2] - sizes[1] < 43 * x.numpy().nbytes / 2


def test_on_a_gpu(gpu):
    def run():
        x = gm.tensor([[-1.0, 1.0], [0.0, 1.0]], device=gpu, requires_grad=True)
        F.softmax(gm.sqrt(x))[1, 0].backward()

    error = caught(run)
    assert (*facts(error), error.inputs["x"]) == ("sqrt", "backward", (1, 0), 0)
