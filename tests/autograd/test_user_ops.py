"""Users add ops as `ops/` does, and one maker serves the tape, higher orders and programs."""

import math

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd import Patch, composite, grad, primitive, zero_maker
from gradmaker.ops.families import Plain, floating, movement, same


@pytest.fixture(params=["eager", "traced", "decomposed", "source"])
def run(request):
    """Calls a function in one of the ways that must agree."""

    def run(function, *args):
        if request.param == "eager":
            return function(*args)
        program = gm.trace(function, *args)
        if request.param == "source":
            exec(str(program), names := {})
            return names["program"](*args)
        return (program.decompose() if request.param == "decomposed" else program)(*args)

    return run


def slope(function, argnums=0):
    return gm.grad(lambda *args: function(*args).sum(), argnums)


def test_a_primitive_describes_itself_and_differentiates_twice(run):
    @primitive(floating)
    def cube(xp, x, *, scale=1.0):
        """A scaled cube."""
        return scale * x**3

    @cube.grad_maker
    def cube_grad(grad, x, *, scale):
        return grad * (3 * scale * x * x)

    assert (cube.name, cube.inputs, cube.attrs, cube.doc) == ("cube", ("x",), ("scale",), "A scaled cube.")
    assert gm.ops.cube is cube
    x = gm.tensor([1.0, 2.0])
    assert run(slope(cube), x).tolist() == [3, 12]
    assert run(slope(slope(lambda x: cube(x, scale=2.0))), x).tolist() == [12, 24]


def test_unwanted_gradients_are_not_computed():
    @primitive(floating)
    def times(xp, x, y):
        return x * y

    @times.grad_maker_with(x="y", y="x")
    def times_grad(grad, x, y):
        return lambda: grad * y, lambda: pytest.fail("nobody asked for this")

    x, y = gm.tensor(2.0, requires_grad=True), gm.tensor(3.0, requires_grad=True)
    assert grad(times(x, y), x)[0].item() == grad(times(x, y.detach()), x)[0].item() == 3


@pytest.fixture
def sincos():
    @primitive(Plain(computes=True), lambda x: [(x.shape, x.dtype)] * 2 + [(x.shape, gm.bool)])
    def sincos(xp, x):
        return xp.sin(x), xp.cos(x), x > 0

    @sincos.grad_maker
    def sincos_grad(grads, out):
        terms = zip(grads, (out[1], -out[0]))
        return sum(grad * factor for grad, factor in terms if grad is not None)

    return sincos


def test_several_results(run, sincos):
    x = gm.tensor(0.3, gm.float64, requires_grad=True)
    assert [y.requires_grad for y in sincos(x)] == [True, True, False]
    assert repr(sincos(x)[1].grad_fn) == "<sincos(leaf), maker sincos_grad>"

    def product(x):
        s, c, _ = sincos(x)
        return s * c

    assert run(slope(lambda x: sincos(x)[1]), x).item() == pytest.approx(-math.sin(0.3), 1e-14)
    assert run(slope(slope(product)), x).item() == pytest.approx(-2 * math.sin(0.6), 1e-14)


def test_a_maker_of_several_16_bit_results_computes_in_float32():
    @primitive(Plain(computes=True), lambda x: [(x.shape, x.dtype)] * 2)
    def twice(xp, x):
        return x * 1024 / 1024, x

    twice.grad_maker(lambda grads: grads[0] * 1024 / 1024)
    x = gm.tensor(100.0, gm.float16, requires_grad=True)
    y = twice(x)[0]
    assert (y.dtype, y.item(), grad(y, x, 100.0)[0].item()) == (gm.float16, 100, 100)


def test_a_patch_is_brought_to_the_dtype_of_its_input(run):
    @primitive(movement, lambda x: (x.shape[1:], gm.float64))
    def head(xp, x):
        return x[0].astype("float64")

    head.grad_maker(lambda grad: Patch((0,), grad))
    x = gm.tensor([2.0, 5.0])
    first = run(slope(lambda x: head(x) ** 3), x)
    assert (first.dtype, first.tolist()) == (gm.float32, [12, 0])
    assert run(slope(slope(lambda x: head(x) ** 3)), x).tolist() == [12, 0]


def test_a_composite_that_broadcasts_needs_no_maker(run):
    @composite(floating)
    def scaled_square(x, scale):
        return x * x * scale

    x, scale = gm.tensor([[1.0, 2.0], [3.0, 4.0]]), gm.tensor([10.0, 100.0])
    of_x, of_scale = run(slope(scaled_square, (0, 1)), x, scale)
    assert (of_x.tolist(), of_scale.tolist()) == ([[20, 400], [60, 800]], [10, 20])
    assert run(slope(slope(scaled_square, 1)), x, scale).tolist() == [[2, 4], [6, 8]]


def test_a_maker_may_sum_over_the_broadcast_itself(run):
    @primitive(floating)
    def scaled(xp, x, scale):
        return x * scale

    scaled.grad_maker(lambda grad, x, scale: (grad * scale, (grad * x).sum()))
    assert run(slope(scaled, 1), gm.tensor([1.0, 2.0]), gm.tensor(5.0)).item() == 3


def test_a_composite_with_several_results(run):
    @composite(Plain())
    def powers(x):
        return x * x, x * x * x

    assert run(slope(slope(lambda x: powers(x)[1])), gm.tensor([2.0])).item() == 12


def test_a_compiled_composite_with_several_results():
    powers = composite(Plain(), compile_from=4, name="powers")(lambda x: (x * x, x * x * x))
    assert slope(lambda x: powers(x)[1])(gm.full(4, 2.0)).tolist() == [12] * 4


def test_a_tensor_cannot_be_an_attribute():
    scaled = primitive(floating, name="scaled")(lambda xp, x, *, scale: x * scale)
    with pytest.raises(TypeError, match="by position"):
        scaled(gm.ones(2), scale=gm.tensor(2.0, requires_grad=True))


def test_a_composite_with_a_maker_of_its_own(run):
    @composite(floating)
    def straight_through(x):
        return gm.floor(x)

    straight_through.grad_maker(lambda grad: grad)
    value, gradient = run(gm.value_and_grad(lambda x: straight_through(x) ** 2), gm.tensor(2.5))
    assert (value.item(), gradient.item()) == (4, 4)


def test_ops_may_make_constants_and_close_over_tensors(run):
    weights = gm.tensor([2.0, 3.0])

    @composite(floating)
    def weighted(x):
        return x * weights + gm.tensor([1.0, 0.0])

    weighted.grad_maker(lambda grad: grad * weights)
    value, gradient = run(gm.value_and_grad(lambda x: weighted(x).sum()), gm.ones(2))
    assert (value.item(), gradient.tolist()) == (6, [2, 3])


def test_a_traced_composite_does_not_lose_the_gradient_of_a_closure():
    weight = gm.ones(2, requires_grad=True)
    weighted = composite(floating, name="weighted")(lambda x: x * weight)
    with pytest.raises(gm.TraceError, match="weighted closes over"):
        gm.trace(weighted, gm.ones(2))


def test_a_composite_rounds_to_16_bits_once(run):
    there_and_back = composite(floating, name="there_and_back")(lambda x: x * 1024 / 1024)
    y = run(there_and_back, gm.tensor(100.0, gm.float16))
    assert (y.dtype, y.item()) == (gm.float16, 100)


def test_the_zero_maker_and_no_maker():
    rounded = primitive(floating, name="rounded")(lambda xp, x: xp.rint(x))
    x = gm.tensor(1.7, requires_grad=True)
    assert rounded(x.detach()).item() == 2
    with pytest.raises(TypeError, match=r"@rounded\.grad_maker"):
        rounded(x)
    rounded.grad_maker(zero_maker)
    assert not rounded(x).requires_grad


def test_mistakes_in_a_definition():
    with pytest.raises(TypeError, match="with parentheses"):
        primitive(lambda xp, x: x)
    op = primitive(Plain(), name="pair")(lambda xp, x, y: x + y)
    with pytest.raises(TypeError, match="asks for 'z'"):
        op.grad_maker(lambda grad, z: grad)
    for reads in ({"x": "y"}, {"x": "y", "y": "ex"}):
        with pytest.raises(TypeError, match="for each of x, y"):
            op.grad_maker_with(**reads)(lambda grad, x, y: (grad, grad))
    with pytest.raises(TypeError, match="takes 2 input"):
        op(1.0)
    with pytest.raises(np.linalg.LinAlgError, match="no rule="):
        gm.trace(primitive(name="root")(lambda xp, x: xp.linalg.cholesky(x)), gm.eye(9))


@pytest.mark.parametrize(
    ("maker", "error", "message"),
    [
        (lambda grad: (grad, grad), TypeError, "2 gradient"),
        (lambda grad: grad[:2], ValueError, r"faulty gave shape \(2,\)"),
        (lambda grad: 1.0, TypeError, "not float\nin the grad maker of faulty"),
    ],
)
def test_mistakes_in_a_maker(maker, error, message):
    faulty = primitive(movement, same, "faulty")(lambda xp, x: x)
    faulty.grad_maker(maker)
    with pytest.raises(error, match=message):
        faulty(gm.ones(3, requires_grad=True)).sum().backward()


@pytest.mark.parametrize("dtype", ["float16", "float32"])
def test_an_error_names_the_op_and_its_operands(run, dtype):
    with pytest.raises(ValueError, match=rf"add\({dtype}\[2\], {dtype}\[3\]\).*broadcast"):
        run(gm.add, np.ones(2, dtype), np.ones(3, dtype))
