"""`astype`, the op `cast`, and constants."""

import itertools
import math

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd import zero_maker
from gradmaker.devices.dtypes import ALL, COMPLEXES, FLOATS, INEXACT, INTEGERS


def each(dtypes):
    return pytest.mark.parametrize("dtype", sorted(dtypes, key=str), ids=str)


def names(program):
    return [step.name for step in program.ops]


def casts(program):
    return [(step.attrs["in_dtype"], step.attrs["out_dtype"]) for step in program.ops if step.name == "cast"]


@each(ALL)
def test_astype_to_the_same_dtype_is_the_tensor_itself(dtype, run):
    def unchanged(x):
        for same in (x.astype(dtype), x.astype(dtype.name), x.astype(dtype.type), gm.astype(x, dtype)):
            assert same is x and same.data_ptr() == x.data_ptr()
        return x.astype(dtype)

    x = gm.ones((2, 3), dtype)
    assert run(unchanged)(x).tolist() == x.tolist()
    assert names(gm.trace(unchanged, x)) == []


def test_astype_of_a_captured_tensor_is_the_tensor_itself_while_tracing():
    weight = gm.ones(2, requires_grad=True)

    def scaled(x):
        assert weight.astype("float32") is weight
        return x * weight.astype("float32")

    assert names(gm.trace(scaled, gm.ones(2))) == ["multiply"]


@each(INEXACT)
def test_astype_to_the_same_dtype_puts_nothing_on_the_tape(dtype):
    x = gm.ones(2, dtype, requires_grad=True)
    assert x.astype(dtype).grad_fn is None
    y = x.astype(dtype) * 3
    assert y.astype(dtype).grad_fn is y.grad_fn and y.grad_fn.name == "multiply"
    assert y.grad_fn.inputs[0].name == "leaf"
    y.astype(dtype).backward(gm.ones(2))
    assert (x.grad.dtype, x.grad.tolist()) == (dtype, [3, 3])


def test_astype_to_the_same_dtype_leaves_no_cast_in_a_backward_program():
    program = gm.trace(gm.grad(lambda x: gm.sin(x.astype("float32")).sum()), gm.ones(2))
    assert casts(program) == casts(program.decompose()) == []


@pytest.mark.parametrize("dtype", [gm.float32, gm.float64], ids=str)
def test_a_copy_can_be_written_without_touching_the_original(dtype, run):
    def overwrite(x):
        copy = x.astype(dtype, copy=True)
        assert copy is not x and copy.data_ptr() != x.data_ptr()
        copy[0] = 9
        return copy

    x = gm.tensor([1.0, 2.0], requires_grad=True)
    copy = run(overwrite)(x)
    assert (x.tolist(), copy.tolist()) == ([1, 2], [9, 2])
    copy.sum().backward()
    assert x.grad.tolist() == [0, 1]


@each(ALL)
def test_astype_to_another_dtype_is_one_cast(dtype):
    x = gm.tensor([0, 1], dtype)
    for target in ALL - {dtype}:
        out = x.astype(target)
        assert (out.dtype, out.tolist()) == (target, [0, 1]) and out.data_ptr() != x.data_ptr()
        program = gm.trace(lambda x, target=target: x.astype(target), x)
        assert names(program) == ["cast"] and program.ops[0].op is gm.ops.cast
        assert program.ops[0].attrs == {"in_dtype": dtype, "out_dtype": target}


def test_a_cast_is_on_the_tape_with_its_attributes():
    node = gm.ones(2, requires_grad=True).astype("float64").grad_fn
    assert node.op is gm.ops.cast and node.attrs == {"in_dtype": gm.float32, "out_dtype": gm.float64}
    assert gm.ops.cast.inputs == ("x",) and gm.ops.cast.attrs == ("in_dtype", "out_dtype")


@pytest.mark.parametrize(
    ("source", "target"), list(itertools.permutations(sorted(FLOATS, key=str), 2)), ids=str
)
def test_the_maker_of_cast_is_one_cast_with_the_dtypes_swapped(source, target):
    def forward_and_back(x, cotangent):
        y = x.astype(target)
        return y, *gm.autograd.grad(y, x, cotangent)

    x, cotangent = gm.ones(2, source, requires_grad=True), gm.tensor([2, 3], target)
    program = gm.trace(forward_and_back, x, cotangent)
    assert names(program) == ["cast", "cast"] and casts(program) == [(source, target), (target, source)]
    for _, grad in (forward_and_back(x, cotangent), program(x, cotangent)):
        assert (grad.dtype, grad.tolist()) == (source, [2, 3])


@each(INEXACT)
def test_a_gradient_has_the_dtype_of_its_leaf(dtype):
    for other in INEXACT:
        x = gm.ones(2, dtype, requires_grad=True)
        (x.astype(other) * 2 + x * gm.ones(2, other)).real.sum().backward()
        assert (x.grad.dtype, x.grad.tolist()) == (dtype, [3, 3])


def test_casts_differentiate_twice(run):
    second = run(gm.grad(gm.grad(lambda x: x.astype(gm.float64) ** 3)))(gm.tensor(2.0))
    assert (second.dtype, second.item()) == (gm.float32, 12)


@each(COMPLEXES)
def test_real_to_complex_passes_back_the_real_part(dtype, run):
    def pulled_back(x):
        return gm.autograd.grad(x.astype(dtype), x, gm.tensor([2 + 5j], dtype))[0]

    grad = run(pulled_back)(gm.ones(1, requires_grad=True))
    assert (grad.dtype, grad.tolist()) == (gm.float32, [2])


@each(INTEGERS | {gm.bool})
def test_a_cast_to_integer_or_bool_ends_the_graph(dtype):
    whole = gm.tensor([2.5], requires_grad=True).astype(dtype)
    assert not whole.requires_grad and whole.grad_fn is None and not whole.astype(gm.float32).requires_grad


def test_a_cast_through_integers_is_a_constant_factor(run):
    assert run(gm.grad(lambda x: x * x.astype(gm.int32).astype(gm.float32)))(gm.tensor(2.5)).item() == 2


def test_casts_truncate_and_round_as_numpy_does(run):
    def converted(x):
        return x.astype(gm.int32), x.astype(gm.bool), (1 + x * 2.0**-9).astype(gm.bfloat16)

    whole, truth, rounded = run(converted)(gm.tensor([-1.75, 0.0, 2.0, 6.0]))
    assert whole.tolist() == [-1, 0, 2, 6] and truth.tolist() == [True, False, True, True]
    assert rounded.tolist() == [1 - 2**-8, 1, 1, 1 + 2**-6]
    assert gm.tensor([1j, 0j]).astype(gm.bool).tolist() == [True, False]


@pytest.mark.parametrize("spelling", [gm.float32, "float32", np.float32])
def test_cast_with_equal_dtypes_is_a_differentiable_copy(spelling, run):
    def copy(x):
        return gm.ops.cast(x, in_dtype=spelling, out_dtype=spelling)

    x = gm.tensor([1.0, 2.0], requires_grad=True)
    assert copy(x).grad_fn.name == "cast" and names(gm.trace(copy, x)) == ["cast"]
    out = run(copy)(x)
    assert out is not x and out.data_ptr() != x.data_ptr() and out.tolist() == [1, 2]
    out.backward(gm.tensor([3.0, 4.0]))
    assert x.grad.tolist() == [3, 4]


def test_cast_checks_in_dtype(run):
    with pytest.raises(TypeError, match="in_dtype is float64, but the input is float32"):
        run(lambda x: gm.ops.cast(x, in_dtype=gm.float64, out_dtype=gm.int8))(gm.ones(2))


LIKES = {
    "full_like": (lambda x: gm.full_like(x, 3), 3),
    "zeros_like": (gm.zeros_like, 0),
    "ones_like": (gm.ones_like, 1),
    "empty_like": (gm.empty_like, 0),
}


def test_full_has_the_zero_maker():
    assert gm.ops.full.maker.function is zero_maker


@pytest.mark.parametrize(("like", "value"), LIKES.values(), ids=LIKES)
def test_an_input_that_only_lends_its_shape_gets_zeros(like, value, run):
    x = gm.tensor([[1.0, 2.0]], gm.float64, requires_grad=True)
    out = run(like)(x)
    assert (out.dtype, out.tolist(), out.requires_grad) == (gm.float64, [[value] * 2], False)
    assert names(gm.trace(like, x)) == ["full"]
    grad = run(gm.grad(lambda x: like(x).sum()))(x)
    assert (grad.dtype, grad.tolist()) == (gm.float64, [[0, 0]])
    assert run(gm.grad(lambda x: (x * like(x)).sum()))(x).tolist() == [[value] * 2]


def test_a_fill_value_gets_its_gradient(run):
    def weighted(value):
        return (gm.full((2, 2), value) * gm.tensor([[1, 2], [3, 4]])).sum()

    assert run(gm.grad(weighted))(gm.tensor(5.0)).item() == 10
    assert run(gm.grad(weighted))(gm.tensor([5.0, 6.0])).tolist() == [4, 6]
    grad = run(gm.grad(lambda value: gm.full_like(gm.ones(3, gm.float64), value).sum()))(gm.tensor(5.0))
    assert (grad.dtype, grad.item()) == (gm.float32, 3)


def test_a_list_as_the_fill_value_is_converted_once():
    assert gm.full((1, 2), [0.1, 0.2], gm.float64).tolist() == [[0.1, 0.2]]


def test_arange_counts_in_integers_up_to_an_integer_tensor():
    counted = gm.arange(gm.tensor(3))
    assert (counted.dtype, counted.tolist()) == (gm.int64, [0, 1, 2])


def test_a_write_to_a_filled_tensor_reaches_one_element():
    value = gm.tensor(5.0)
    x = gm.full(3, value)
    x[0] = 1
    assert (x.tolist(), value.item()) == ([1, 5, 5], 5)


def test_a_constant_can_be_made_a_leaf():
    x = gm.full(2, 3.0, requires_grad=True)
    (x * x).sum().backward()
    assert x.is_leaf and x.grad.tolist() == [6, 6]


@pytest.mark.parametrize("shape", [(0,), (2, 0), (0, 0, 3)])
def test_an_empty_shape_has_no_range_check(shape, run):
    def empties():
        like = gm.zeros(shape, gm.int8)
        return like, gm.full(shape, 300, gm.int8), gm.full(shape, math.nan, gm.int8), gm.full_like(like, -1e9)

    assert {(x.shape, x.dtype) for x in run(empties)()} == {(shape, gm.int8)}


@pytest.mark.parametrize(
    ("value", "dtype", "limit"),
    [
        (300, "int8", "-128, 127"),
        (-129, "int8", "-128, 127"),
        (np.int64(300), "int8", "-128, 127"),
        (np.array(300), "int8", "-128, 127"),
        (-1, "uint8", "0, 255"),
        (2**63, "int64", "9223372036854775807"),
        (2**64, "uint64", "18446744073709551615"),
        (1e6, "float16", "65504"),
        (3.4e38, "bfloat16", "3.389"),
        (-1e39, "float32", "3.402"),
        (10**400, "float64", "1.797"),
        (1e39j, "complex64", "3.402"),
        (math.inf, "int32", "2147483647"),
        (-math.inf, "int64", "9223372036854775807"),
        (math.nan, "uint8", "0, 255"),
    ],
    ids=lambda value: str(value)[:12],
)
def test_a_value_out_of_range_is_an_error_that_names_both(value, dtype, limit, run):
    for make in (lambda: gm.full(2, value, dtype), lambda: gm.full_like(gm.ones((), dtype), value)):
        with pytest.raises(ValueError, match="outside the range") as caught:
            run(make)()
        assert str(value) in str(caught.value) and limit in str(caught.value)


@each(INTEGERS)
def test_the_ends_of_an_integer_range_fit(dtype, run):
    ends = [np.iinfo(dtype).min, np.iinfo(dtype).max]
    assert [x.item() for x in run(lambda: [gm.full(1, end, dtype) for end in ends])()] == ends


@each(FLOATS)
def test_floats_take_inf_and_nan(dtype, run):
    high, low, nan = run(lambda: [gm.full((), value, dtype) for value in (math.inf, -math.inf, math.nan)])()
    assert (high.item(), low.item()) == (math.inf, -math.inf) and math.isnan(nan.item())


def test_a_large_integer_is_exact(run):
    assert run(lambda: gm.full(2, 2**53 + 1))().tolist() == [2**53 + 1] * 2
    assert run(lambda x: gm.full_like(x, 2**53 + 1))(gm.arange(1)).tolist() == [2**53 + 1]


def test_shapes_are_checked():
    assert (
        gm.zeros(np.int64(2)).shape == gm.zeros(np.array([2])).shape == gm.zeros([gm.tensor(2)]).shape == (2,)
    )
    with pytest.raises(ValueError, match="negative"):
        gm.zeros((2, -1))
    with pytest.raises(TypeError, match="one tuple"):
        gm.zeros(2, 3)
    with pytest.raises(TypeError, match="integer"):
        gm.zeros(2.5)


def test_the_source_of_a_program_with_casts_and_constants_runs():
    program = gm.trace(lambda x: x.astype(gm.bfloat16) + gm.full(2, -math.inf, gm.bfloat16), gm.ones(2))
    namespace = {}
    exec(str(program), namespace)
    assert namespace["program"](gm.ones(2)).tolist() == [-math.inf] * 2
