"""What a caller of `gm.jit` sees: arguments, results, derivatives and errors."""

import dataclasses

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import gradmaker as gm
from tests.compiler.scenarios import batch, same_as_eager


def test_results_belong_to_the_caller():
    f = gm.jit(lambda x: (x.clone(), x + 1, x + 1))
    x = gm.zeros(3)
    same, first, second = f(x)
    first[0] = same[0] = 9
    history = [x]
    for _ in range(3):
        history.append(f(history[-1])[1])
    assert second.tolist() == [1, 1, 1]
    assert [one[0].item() for one in history] == [0, 1, 2, 3]


def test_nested_keyword_strided_and_array_arguments():
    f = gm.jit(
        lambda pair, *, options: {"sum": pair[0] + pair[1] * options["scale"], "name": options["name"]}
    )
    x = np.arange(12.0).reshape(3, 4)
    for scale in (2, 3.5, np.float32(4), gm.tensor(5.0)):
        result = f((gm.tensor(x).T, x.T[::-1]), options={"scale": scale, "name": "a"})
        assert_array_equal(result["sum"], x.T + x.T[::-1] * float(scale))
        assert result["name"] == "a"


def test_writes_to_arguments_reach_them():
    @gm.jit
    def bump(x, y):
        x += 1
        return y * 1

    tensor, array, grid = gm.zeros(2), np.zeros(2), gm.zeros((2, 2))
    assert bump(tensor, gm.zeros(2)).tolist() == [0, 0]
    assert bump(tensor, tensor).tolist() == [2, 2]
    bump(array, 1)
    bump(grid[1], 1)
    assert (array.tolist(), grid.tolist()) == ([1, 1], [[0, 0], [1, 1]])


def test_an_argument_that_is_also_captured():
    w = gm.tensor([1.0], requires_grad=True)
    f = gm.jit(lambda x: gm.autograd.grad((x * w).sum(), x)[0])
    other = gm.tensor([5.0], requires_grad=True)
    assert [f(x).item() for x in (other, w, other, w)] == [1, 2, 1, 2]


def test_a_changing_float_stops_compiling():
    f = gm.jit(lambda x, scale: gm.tanh(x * scale) + gm.full(3, 2 * scale) ** 7)
    x = gm.tensor([0.1, 0.2, 0.3])
    for scale in (0.3, 0.4, 1.0, 0.0, 0.7):
        assert_allclose(f(x, scale), f.__wrapped__(x, scale), rtol=1e-6)
    assert f.compiles == 2


def test_it_can_be_differentiated_from_outside_to_any_order():
    f = gm.jit(lambda x: gm.sin(x) * x)
    assert gm.grad(gm.grad(gm.grad(f)))(0.5).item() == pytest.approx(-3 * np.sin(0.5) - 0.5 * np.cos(0.5))

    def scenario(transform, model):
        forward = transform(model)
        for i in range(2):
            x = batch(i)[0].numpy()
            loss = forward(x).sum()
            x[...] = 0
            loss.backward()
        yield from (p.grad for p in model.parameters())

    same_as_eager(scenario)


def test_only_results_that_depend_on_a_leaf_require_a_gradient():
    w = gm.ones(2, requires_grad=True)
    f = gm.jit(lambda x: (w * x, w.detach() * x))
    assert [y.requires_grad for y in f(gm.ones(2))] == [True, False]
    with gm.no_grad():
        assert [y.requires_grad for y in f(gm.ones(2))] == [False, False]


def test_methods_and_nesting():
    class Scaled(gm.nn.Module):
        def __init__(self, scale):
            self.scale = scale

        @gm.jit
        def forward(self, x):
            return gm.jit(gm.negative)(x) * self.scale

    two, three = Scaled(2), Scaled(3)
    assert [module(gm.ones(())).item() for module in (two, three, two)] == [-2, -3, -2]


def test_an_op_without_generated_code_runs_inside_the_step():
    from gradmaker.ops.families import floating

    @gm.autograd.primitive(floating)
    def users_arctan(xp, x):
        return xp.arctan(x)

    @users_arctan.grad_maker
    def arctan_grad(grad, x):
        return grad / (1 + x * x)

    value, slope = gm.jit(gm.value_and_grad(lambda x: users_arctan(2 * x.T).sum()))(gm.full((2, 3), 0.5))
    assert value.item() == pytest.approx(6 * np.pi / 4)
    assert_allclose(slope, np.ones((2, 3)))


def test_a_result_in_an_object_gets_its_values():
    @dataclasses.dataclass
    class Result:
        value: gm.Tensor

    f = gm.jit(lambda x: Result(x + 1))
    assert [result.value.item() for result in [f(gm.tensor(1.0)), f(gm.tensor(2.0))]] == [2, 3]


@pytest.mark.parametrize(
    "use", [bool, float, gm.Tensor.item, gm.Tensor.numpy, np.asarray, lambda x: x[x > 0]]
)
def test_looking_at_a_traced_value_names_the_line_and_the_cure(use):
    with pytest.raises(gm.TraceError, match=r"test_jit\.py:\d+.*Return the tensor"):
        gm.jit(lambda x: use(x))(gm.ones(1))


def test_backward_into_an_outside_graph_is_refused():
    hidden = gm.ones(2, requires_grad=True) * 2
    with pytest.raises(gm.TraceError, match="computed outside"):
        gm.jit(lambda h: h.sum().backward())(hidden)


@pytest.mark.parametrize("change", [lambda state: state.update(h=state["h"] + 1), dict.clear])
def test_a_change_to_a_container_argument_is_refused(change):
    with pytest.raises(gm.autograd.TraceError, match=r"test_jit.py:\d+: the function changes a list, dict"):
        gm.jit(change)({"h": gm.zeros(1)})


def test_a_new_leaf_can_be_fed_back():
    @gm.jit
    def halve(w):
        (w * w).backward()
        return (w - w.grad / 4).detach().requires_grad_()

    w = halve(halve(halve(gm.tensor(8.0, requires_grad=True))))
    assert (w.item(), w.requires_grad, w.is_leaf, halve.traces) == (1, True, True, 1)


def test_a_write_that_the_trace_could_not_see_is_refused():
    @gm.jit
    def bump(part, whole):
        part += 1
        return whole.sum() if whole.grad is None else whole.grad.sum()

    grid, leaf = gm.zeros((2, 2)), gm.zeros(2, requires_grad=True)
    leaf.grad = gm.zeros(2)
    assert bump(grid[0], gm.ones((2, 2))).item() == 4
    for part, whole in [(grid[0], grid), (grid.T[0], grid), (leaf.grad, leaf)]:
        with pytest.raises(gm.TraceError, match=r"view or the \.grad"):
            bump(part, whole)
    assert (grid.tolist(), leaf.grad.tolist()) == ([[1, 1], [0, 0]], [0, 0])


def test_a_parameter_is_told_from_a_tensor():
    f = gm.jit(lambda x: x * (2 if isinstance(x, gm.nn.Parameter) else 3))
    leaves = gm.ones((), requires_grad=True), gm.nn.Parameter(gm.ones(()))
    assert [f(x).item() for x in leaves] == [3, 2]


def test_an_array_can_be_the_only_result():
    assert gm.jit(lambda: np.arange(2))().tolist() == [0, 1]


def test_an_attribute_set_on_a_compiled_module_reaches_the_module():
    compiled = gm.jit(gm.nn.Dropout(1.0))
    assert compiled(gm.ones(2)).tolist() == [0, 0]
    compiled.p = 0.0
    assert compiled(gm.ones(2)).tolist() == [1, 1]


@pytest.mark.parametrize(
    "transform",
    [gm.vmap, gm.jacobian, gm.hessian, gm.value_and_grad, lambda f: gm.vmap(gm.grad(f), out_axes=1)],
)
def test_a_transform_of_a_compiled_function_is_compiled_once(transform):
    compiled = gm.jit(plain := lambda x: (gm.sin(x) * x[0]).sum())
    for i in range(3):
        x = batch(i, size=2)[0]
        for got, wanted in zip(transform(compiled)(x), transform(plain)(x), strict=True):
            assert_allclose(got, wanted, rtol=1e-5, atol=1e-6)
    assert transform(compiled).traces == 1


def test_an_interrupt_that_skips_the_end_of_a_block_leaves_no_trace_in_progress():
    def interrupted(x):
        gm.no_grad().__enter__()
        raise KeyboardInterrupt

    for transform in (gm.jit, lambda f: lambda x: gm.trace(f, x), gm.vmap):
        with pytest.raises(KeyboardInterrupt):
            transform(interrupted)(gm.ones(2))
        assert (gm.ones((), requires_grad=True) * 2).grad_fn.name == "multiply" and gm.ones(()).item() == 1
