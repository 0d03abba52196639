"""Dtypes, promotion, and making tensors."""

import math

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F

FLOATS = ["float16", "bfloat16", "float32", "float64"]
INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NAMES = ["bool", *INTEGERS, *FLOATS, "complex64", "complex128"]

TAKERS = {
    "tensor": lambda dtype: gm.tensor([1, 0], dtype),
    "asarray": lambda dtype: gm.asarray([1, 0], dtype),
    "tensor of a tensor": lambda dtype: gm.tensor(gm.ones(2), dtype),
    "tensor of tensors": lambda dtype: gm.tensor([gm.ones(()), 0], dtype),
    "zeros": lambda dtype: gm.zeros(2, dtype),
    "ones": lambda dtype: gm.ones(2, dtype),
    "empty": lambda dtype: gm.empty(2, dtype),
    "full": lambda dtype: gm.full(2, 1, dtype),
    "zeros_like": lambda dtype: gm.zeros_like(gm.ones(2), dtype),
    "arange": lambda dtype: gm.arange(2, dtype=dtype),
    "linspace": lambda dtype: gm.linspace(0, 1, 2, dtype=dtype),
    "eye": lambda dtype: gm.eye(2, dtype=dtype),
    "astype": lambda dtype: gm.ones(2).astype(dtype),
    "to": lambda dtype: gm.ones(2).to(dtype=dtype),
    "to by position": lambda dtype: gm.ones(2).to(dtype),
    "sum": lambda dtype: gm.ones(2).sum(dtype=dtype),
    "one_hot": lambda dtype: F.one_hot([0], 2, dtype),
    "cast": lambda dtype: gm.ops.cast(gm.ones(2), in_dtype="float32", out_dtype=dtype),
}
SPELLINGS = [
    *((spec, name) for name in NAMES for spec in (name, getattr(gm, name), np.dtype(name).type)),
    *zip(("double", "half", float, int, bool), ("float64", "float16", "float64", "int64", "bool")),
    (complex, "complex128"),
]


@pytest.mark.parametrize("taker", TAKERS)
def test_a_dtype_can_be_spelled_in_any_way(taker):
    for spec, name in SPELLINGS:
        assert TAKERS[taker](spec).dtype == getattr(gm, name), spec


@pytest.mark.parametrize("spec", ["float33", str, object, "datetime64[s]"])
def test_other_dtypes_are_refused(spec):
    with pytest.raises(TypeError, match="not a dtype"):
        gm.zeros(2, spec)


@pytest.mark.parametrize("name", FLOATS)
def test_the_default_dtype_governs_floats_draws_and_constants(name, run):
    def made():
        return [
            gm.tensor(1.5),
            gm.tensor([[1, 2.5]]),
            gm.zeros(2),
            gm.ones(2),
            gm.empty(2),
            gm.full(2, 0.5),
            gm.eye(2),
            gm.arange(0, 1, 0.5),
            gm.linspace(0, 1, 3),
            gm.random.random(2),
            gm.random.uniform(size=2),
            gm.random.normal(size=2),
            gm.random.standard_normal(2),
            gm.arange(2) / gm.arange(1, 3),
            gm.arange(2) * 0.5,
            gm.sqrt(gm.arange(2)),
            gm.arange(2).mean(),
            gm.arange(2).std(),
        ]

    assert gm.get_default_dtype() == gm.float32
    gm.set_default_dtype(name)
    assert gm.get_default_dtype() == getattr(gm, name)
    assert {x.dtype for x in run(made)()} == {getattr(gm, name)}


@pytest.mark.parametrize("name", FLOATS)
def test_what_the_default_dtype_leaves_alone(name):
    gm.set_default_dtype(name)
    assert (
        gm.tensor([1j]).dtype == gm.full(2, 1j).dtype == ("complex128" if name == "float64" else "complex64")
    )
    assert gm.tensor([1, 2]).dtype == gm.full(2, 1).dtype == gm.arange(2).dtype == gm.int64
    assert gm.tensor([True]).dtype == gm.full(2, True).dtype == gm.bool
    for kept in NAMES:
        assert gm.tensor(np.ones(2, kept)).dtype == kept


@pytest.mark.parametrize("spec", ["int32", "bool", "complex64", int, "nonsense", None])
def test_the_default_dtype_must_be_a_float(spec):
    with pytest.raises(TypeError):
        gm.set_default_dtype(spec)
    assert gm.get_default_dtype() == gm.float32


PROMOTIONS = """
    int8 int32 int32            uint8 uint16 uint16         uint8 int8 int16          uint32 int8 int64
    bool int8 int8              float32 float64 float64     float16 float32 float32   bfloat16 float64 float64
    float16 bfloat16 float32    int64 float16 float16       uint64 bfloat16 bfloat16  int64 float32 float32
    bool float16 float16        float64 complex64 complex128   float16 complex64 complex64
    int64 complex64 complex64
""".split()  # noqa: SIM905


@pytest.mark.parametrize(("a", "b", "result"), list(zip(*[PROMOTIONS[i::3] for i in range(3)])))
def test_promotion(a, b, result):
    def combined(x, y):
        return [x + y, y * x, x @ y, gm.where(x == y, x, y), gm.concat([x, y]), gm.stack([y, x])]

    x, y = gm.ones(2, a), gm.ones(2, b)
    assert {out.dtype for out in combined(x, y)} == {getattr(gm, result)}
    assert {var.dtype for var in gm.trace(combined, x, y).outputs} == {getattr(gm, result)}


@pytest.mark.parametrize("name", FLOATS)
def test_python_and_numpy_scalars_are_weak(name, run):
    def scaled(x):
        return [x / np.sqrt(4), np.float64(0.5) * x, x * 0.5, x - np.int64(1), gm.minimum(x, np.float32(1))]

    for out in run(scaled)(gm.full(2, 2, name)):
        assert (out.dtype, out.tolist()) == (getattr(gm, name), [1, 1])


def test_a_scalar_raises_the_kind_and_never_the_width():
    small = gm.ones(2, gm.int8)
    assert (small + 1).dtype == (small + np.int64(1)).dtype == (small + True).dtype == gm.int8
    assert (small + 0.5).dtype == (small / small).dtype == (small / 2).dtype == gm.float32
    assert (gm.ones(2, gm.bool) + 1).dtype == gm.int64
    assert (gm.ones(2) * 1j).dtype == gm.complex64
    assert (gm.ones(2, gm.float64) * 1j).dtype == gm.complex128
    assert (gm.ones(2) * gm.ones((), gm.float64)).dtype == gm.float64
    assert (gm.ones(2) * np.ones(2)).dtype == gm.float64


def test_an_integer_that_does_not_fit_can_only_be_compared(run):
    x = gm.tensor([0, 255], gm.uint8)
    assert [y.tolist() for y in run(lambda x: [x < 300, x == -1])(x)] == [[True, True], [False, False]]
    assert run(lambda x: gm.clip(x, -1, 300))(x).tolist() == [0, 255]
    with pytest.raises(OverflowError, match="300 is outside the range of uint8"):
        x + 300


def test_unsigned_and_signed_64_bit_integers_meet_in_float64():
    assert (gm.ones(1, gm.uint64) + gm.ones(1, gm.int64)).dtype == gm.float64


@pytest.mark.parametrize("dtype", [gm.float16, gm.bfloat16])
def test_halves_accumulate_in_float32(dtype, run):
    def totals(x):
        return [x.sum(), x @ x, x.mean() * 4096, x.reshape(-1, 1).sum(0)[0]]

    for total in run(totals)(gm.ones(4096, dtype)):
        assert (total.dtype, total.item()) == (dtype, 4096)


def test_a_thousand_bfloat16_ones_sum_to_a_thousand(run):
    assert run(gm.sum)(gm.ones(1000, gm.bfloat16)).item() == 1000


@pytest.mark.parametrize(
    "spread",
    [
        lambda w: w[gm.zeros(1000, gm.int64)],
        lambda w: F.embedding(gm.zeros(1000, gm.int64), w),
        lambda w: gm.broadcast_to(w, (1000, 1)),
        lambda w: w * gm.ones((1000, 1), gm.bfloat16),
    ],
    ids=["index", "embedding", "broadcast_to", "broadcasting"],
)
def test_bfloat16_gradients_accumulate_in_float32(spread, run):
    grad = run(gm.grad(lambda w: spread(w).sum()))(gm.ones((1, 1), gm.bfloat16))
    assert (grad.dtype, grad.item()) == (gm.bfloat16, 1000)


@pytest.mark.parametrize("use", [lambda w: w, lambda w: w[0], lambda w: w * 1.0])
def test_many_uses_of_a_bfloat16_tensor_accumulate_in_float32(use):
    w = gm.ones(1, gm.bfloat16, requires_grad=True)
    gm.stack([use(w) for _ in range(1000)]).sum().backward()
    assert w.grad.item() == 1000


def test_a_scalar_is_not_rounded_to_float16(run):
    assert run(lambda x: x * 131072.0)(gm.tensor([2**-10], gm.float16)).tolist() == [128]
    assert run(lambda x: x / 100000)(gm.tensor([1000], gm.float16)).tolist() == [float(np.float16(0.01))]


def test_tensor_copies_its_data():
    array, nested = np.array([1.0, 2.0]), [[1, 2], [3, 4]]
    source = gm.tensor(array)
    made = [gm.tensor(array), gm.asarray(array), gm.tensor(source), gm.tensor(nested)[0]]
    assert made[0].data_ptr() != array.ctypes.data and made[2].data_ptr() != source.data_ptr()
    array[0] = nested[0][0] = source[0] = 9
    assert [x.tolist() for x in made] == [[1, 2]] * 4


@pytest.mark.parametrize("scalar", [3, 2.5, True, 1j, np.float16(2), np.array(7)])
def test_a_scalar_has_no_axes(scalar):
    x = gm.tensor(scalar)
    assert (x.shape, x.ndim, x.size, x.item()) == ((), 0, 1, scalar)


def test_zero_dimensional_results_stay_tensors(run):
    value, grad = run(gm.value_and_grad(lambda x: x * x + x))(gm.tensor(3.0))
    assert [(type(y), y.shape, y.item()) for y in (value, grad)] == [(gm.Tensor, (), 12), (gm.Tensor, (), 7)]


def test_tensor_of_a_tensor_is_a_fresh_leaf():
    x = gm.ones(2, requires_grad=True)
    assert not gm.tensor(x * 2).requires_grad
    fresh = gm.tensor(x * 2, requires_grad=True)
    fresh.sum().backward()
    assert fresh.is_leaf and fresh.grad.tolist() == [1, 1] and x.grad is None


def test_tensor_of_a_list_of_tensors_keeps_their_gradients(run):
    def weighted(x):
        return (gm.tensor([[x[0], 5], [2.5, x[1] * x[0]]]) * gm.tensor([[1, 2], [3, 4]])).sum()

    value, grad = run(gm.value_and_grad(weighted))(gm.tensor([2.0, 3.0]))
    assert (value.item(), grad.tolist()) == (43.5, [13, 8])


def test_numbers_beside_tensors_in_a_list_are_weak():
    x = gm.tensor(1.0, gm.float64)
    assert gm.tensor([[x, x], [0.1, 0.2]]).tolist() == [[1, 1], [0.1, 0.2]]
    assert gm.tensor([[gm.tensor(1.0, gm.float16)], [0.5]]).dtype == gm.float16
    assert gm.sum([x, 0.1]).item() == 1.1


def test_asarray_returns_a_fitting_tensor_itself():
    x = gm.ones(2)
    assert gm.asarray(x) is x and gm.asarray(x, "float32", "cpu") is x
    assert gm.asarray(x, gm.int8).dtype == gm.int8


@pytest.mark.parametrize("name", NAMES)
def test_only_floats_and_complex_numbers_can_require_a_gradient(name):
    makers = [
        lambda: gm.tensor([1], name, requires_grad=True),
        lambda: gm.zeros(1, name, requires_grad=True),
        lambda: gm.ones(1, name).requires_grad_(),
    ]
    for make in makers:
        if name in ("bool", *INTEGERS):
            with pytest.raises(TypeError, match=name):
                make()
        else:
            assert make().requires_grad


def test_bfloat16_is_a_full_citizen():
    x = gm.tensor([-1e6, 1.5], gm.bfloat16, requires_grad=True)
    assert type(x[0].item()) is float and x.tolist() == [-999424.0, 1.5]
    assert f"{x[1]:.2f}" == "1.50" and "[1.5]" in repr(x[1:])
    (x * x).sum().backward()
    assert (x.grad.dtype, x.grad.tolist()) == (gm.bfloat16, [-1998848.0, 3.0])


def test_repr_shows_values_dtype_device_and_requires_grad():
    x = gm.tensor([1.5, 2.0], requires_grad=True)
    assert repr(x) == "tensor([1.5, 2. ], dtype=float32, device='cpu', requires_grad=True)"


def test_print_options():
    try:
        gm.set_printoptions(precision=2, threshold=5, edgeitems=1)
        assert repr(gm.tensor([math.pi])).startswith("tensor([3.14],")
        assert repr(gm.arange(9)).startswith("tensor([0, ..., 8],")
        gm.set_printoptions(linewidth=20)
        assert repr(gm.arange(100, 105)).startswith("tensor([100, 101,\n")
    finally:
        gm.set_printoptions(precision=4, threshold=1000, edgeitems=3, linewidth=80)


def test_device_names():
    assert gm.ones(1).device == gm.device("cpu") == "cpu"
    assert gm.device("cuda") == gm.device("cuda:0") != gm.device("cuda:1") == gm.device("gpu:1")


@pytest.mark.parametrize("name", ["tpu", "cuda:x", "cuda:-1", "cpu:1", ""])
def test_an_unknown_device_is_a_value_error(name):
    makers = [gm.ones(1).to, lambda d: gm.tensor(1, device=d), lambda d: gm.ones_like([1], device=d)]
    for make in makers:
        with pytest.raises(ValueError, match="unknown device"):
            make(name)


def test_to_returns_the_tensor_itself_when_nothing_changes(run):
    def unchanged(x):
        assert all(
            y is x for y in (x.to(), x.to("cpu"), x.to(gm.float32), x.to(device="cpu", dtype="float32"))
        )
        return x

    run(unchanged)(gm.ones(2, requires_grad=True))


def test_to_is_differentiable(run):
    grad = run(gm.grad(lambda x: (x.to("cpu", gm.float64) ** 2).sum()))(gm.tensor([1.0, 2.0]))
    assert (grad.dtype, grad.tolist()) == (gm.float32, [2, 4])


def test_clone_is_a_new_buffer_that_passes_the_gradient_on(run):
    x = gm.tensor([1.0, 2.0], requires_grad=True)
    copy = run(lambda x: x.clone())(x)
    assert copy is not x and copy.data_ptr() != x.data_ptr()
    (copy * copy).sum().backward()
    assert x.grad.tolist() == [2, 4]


def test_a_detached_clone_is_independent():
    x = gm.tensor([1.0, 2.0], requires_grad=True)
    copy = x.clone().detach()
    copy[0] = 5
    assert not copy.requires_grad and (x.tolist(), copy.tolist()) == ([1, 2], [5, 2])


def test_complex_gradients_follow_pytorch(run):
    z = gm.tensor([3 + 4j, 0j])
    np.testing.assert_allclose(run(gm.grad(lambda z: (abs(z) ** 2).sum()))(z), [6 + 8j, 0], 1e-6)
    assert run(gm.grad(lambda z: (z * (1 + 2j)).real.sum()))(z).tolist() == [1 - 2j] * 2
    assert run(gm.grad(lambda z: z.imag.sum()))(z).tolist() == [1j] * 2


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
@pytest.mark.parametrize("wrap", [lambda f: f, gm.jit])
def test_a_number_is_compared_in_the_tensors_dtype(dtype, wrap):
    compare = wrap(lambda x: [x == 0.1, x != 0.1, x < 0.1, x > 0.1, x > 1e6])
    results = compare(gm.tensor([0.1], dtype))
    assert [result.item() for result in results] == [True, False, False, False, False]


def test_a_list_beside_float64_keeps_its_digits():
    x = gm.ones(1, gm.float64)
    for result in (x * [0.1], [0.1] * x, x @ [0.1], gm.where([False], x, [0.1]), gm.concat([x, [0.1]])[1]):
        assert result.item() == 0.1
    assert (gm.ones(1) * [0.1]).dtype == gm.float32


def test_round_gives_a_python_number():
    x = gm.tensor(2.675, gm.float64, requires_grad=True)
    assert (round(x), type(round(x)), round(x, 1)) == (3, int, 2.7)
    with pytest.raises(ValueError, match="one element"):
        round(gm.ones(2))


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: gm.tensor([1, None], "float32"), TypeError, "holds numbers"),
        (lambda: gm.tensor(2**63), OverflowError, "uint64"),
        (lambda: gm.full(2, np.array([300, 1]), "int8"), ValueError, "300 is outside"),
        (lambda: gm.full(2, [1, 1e6], "float16"), ValueError, "1000000.0 is outside"),
        (lambda: gm.random.standard_normal(2, 3), TypeError, "one tuple"),
        (lambda: gm.ones((2, 3)).__setitem__(0, gm.ones(5)), ValueError, r"\(5,\) to a part of shape \(3,\)"),
        (lambda: gm.ones((2, 3)).squeeze(0), ValueError, r"axis 0 of shape \(2, 3\)"),
        (lambda: gm.stack(x for x in gm.ones(2)), TypeError, "list of tensors"),
    ],
)
def test_bad_input_is_explained(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_the_dtype_of_a_list_does_not_depend_on_its_order():
    assert gm.tensor([1.5, np.float64(2)]).dtype == gm.tensor([np.float64(2), 1.5]).dtype == gm.float64


def test_to_matches_another_tensor():
    assert gm.ones(2).to(gm.ones(1, gm.float64)).dtype == gm.float64
