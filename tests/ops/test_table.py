"""The tests that every record of the op table gets."""

import builtins
import dis
import inspect
import sys

import ml_dtypes
import numpy as np
import pytest

import gradmaker as gm
from gradmaker.autograd import Composite, registry
from gradmaker.devices.dtypes import HALVES, compute_dtype
from tests.ops.record import ALL, COMPLEXES, DTYPE, INEXACT, LARGE, Data
from tests.ops.table import RECORDS

STEP = 1e-6


class Case:
    """A sample with its data drawn. Calling it on tensors like `arrays` calls the record's function."""

    def __init__(self, record, index, dtype, seed=0):
        self.record, self.sample, self.dtype = record, record.samples[index], dtype
        self.label = f"{record.name}, sample {index}, {dtype}"
        rng = np.random.default_rng(index + 1000 * seed)
        inputs = [arg for arg in self.sample.args if isinstance(arg, Data | np.ndarray)]
        self.arrays = [arg.draw(dtype, rng) if isinstance(arg, Data) else arg for arg in inputs]
        self.varies = [isinstance(arg, Data) and dtype in INEXACT for arg in inputs]
        self.has_gradient = any(self.varies) and record.result(dtype) in INEXACT and record.differentiable

    def _call(self, function, inputs, dtype):
        inputs = iter(inputs)
        args = [next(inputs) if isinstance(arg, Data | np.ndarray) else arg for arg in self.sample.args]
        return function(*args, **{k: dtype if v is DTYPE else v for k, v in self.sample.kwargs.items()})

    def __call__(self, *tensors):
        return self._call(self.record.function, tensors, self.dtype)

    def expected(self):
        """What the reference gives, in 64 bits wherever floats are involved."""
        inputs = [arg for arg in self.sample.args if isinstance(arg, Data | np.ndarray)]
        floats = self.dtype in INEXACT or self.record.result(self.dtype) in INEXACT
        wide = gm.complex128 if self.dtype in COMPLEXES else gm.float64 if floats else self.dtype
        arrays = [x.astype(wide) if isinstance(arg, Data) else x for x, arg in zip(self.arrays, inputs)]
        return np.asarray(self._call(self.record.reference, arrays, wide))

    def tensors(self, make=gm.tensor):
        return [make(array) for array in self.arrays]

    def watched(self):
        return [x.requires_grad_(varies) for x, varies in zip(self.tensors(), self.varies)]

    def cotangent(self):
        return gm.tensor(noise(self.expected().shape, self.record.result(self.dtype), seed=1))

    def with_gradients(self, cotangent, *tensors, create_graph=False):
        """The result, then the gradient of each input that varies."""
        if not self.has_gradient:
            return [self(*tensors)]
        tensors = [x.detach().requires_grad_(varies) for x, varies in zip(tensors, self.varies)]
        out = self(*tensors)
        wanted = [x for x in tensors if x.requires_grad]
        return [out.detach(), *gm.autograd.grad(out, wanted, cotangent, create_graph=create_graph)]


def ordered(dtypes):
    return sorted(dtypes, key=str)


def cases(record, dtypes=ALL):
    """Each sample in each of `dtypes` that the record takes. Large ones, which compile, in three."""
    return [
        Case(record, index, dtype)
        for dtype in ordered(record.dtypes & set(dtypes))
        for index, sample in enumerate(record.samples)
        if sample.size < LARGE or dtype in (gm.bfloat16, gm.float32, gm.float64)
    ]


def main_dtype(record):
    return gm.float32 if gm.float32 in record.dtypes else gm.int32


def noise(shape, dtype, seed):
    return Data(*shape, low=-1, high=1).draw(dtype, np.random.default_rng([seed, 7]))


def strided(array):
    """A tensor equal to `array`, whose axes are stored in reverse order, backwards and with gaps."""
    if array.ndim == 0:
        return gm.tensor(np.stack([array, array]))[1]
    return gm.tensor(np.repeat(array.T, 2, axis=0)[::-1])[::-2].T


def assert_close(actual, expected, label, precision=None):
    """Equal but for the rounding of sums, in `precision`, and for one last rounding of a 16-bit float."""
    assert actual.shape == expected.shape, label
    if actual.dtype not in INEXACT:
        np.testing.assert_array_equal(actual.numpy(), expected.astype(actual.dtype), label)
        return
    expected = expected.astype(np.complex128)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    atol = 16 * float(np.finfo(compute_dtype(precision or actual.dtype)).eps) * scale
    rtol = float(ml_dtypes.finfo(actual.dtype).eps) / 2 if actual.dtype in HALVES else 0
    np.testing.assert_allclose(actual.numpy().astype(np.complex128), expected, rtol, atol, err_msg=label)


def assert_same(actual, expected, label):
    """Two lists of tensors agree. Each 16-bit float has been rounded, so they may be neighbours."""
    assert [(x.shape, x.dtype) for x in actual] == [(x.shape, x.dtype) for x in expected], label
    for position, (ours, theirs) in enumerate(zip(actual, expected)):
        if ours.dtype in HALVES:
            ours = ours.detach().astype(gm.float64)
            eps = float(ml_dtypes.finfo(theirs.dtype).eps)
            ours = gm.where(abs(ours - theirs) <= eps * abs(theirs.astype(gm.float64)), theirs, ours)
        assert_close(ours, theirs.numpy(), f"{label}, result {position}", theirs.dtype)


def inner(x, y):
    return float(np.vdot(x, y).real)


def assert_matches_differences(function, tensors, label):
    """Along a random direction for each watched tensor, the gradient gives the slope of a random sum."""
    outputs = function(*tensors)
    weights = [noise(y.shape, y.dtype, seed=10 + i) for i, y in enumerate(outputs)]
    watched = [x for x in tensors if x.requires_grad]
    reached = [(y, gm.tensor(w)) for y, w in zip(outputs, weights) if y.requires_grad]
    grads = [None] * len(watched)
    if reached:
        ys, ws = zip(*reached)
        grads = gm.autograd.grad(ys, watched, ws, allow_unused=True)
    for position, (x, grad) in enumerate(zip(watched, grads)):
        direction = noise(x.shape, x.dtype, seed=20 + position)

        def moved(step, x=x, direction=direction):
            there = gm.tensor(x.numpy() + step * direction, requires_grad=True)
            return [y.numpy() for y in function(*[there if other is x else other for other in tensors])]

        slope = sum(inner(w, a - b) for w, a, b in zip(weights, moved(STEP), moved(-STEP))) / (2 * STEP)
        assert grad is None or (grad.shape, grad.dtype) == (x.shape, x.dtype), label
        found = 0.0 if grad is None else inner(grad.numpy(), direction)
        assert found == pytest.approx(slope, rel=1e-6, abs=1e-6), f"{label}, input {position}"


def table(records):
    return pytest.mark.parametrize("record", records, ids=[record.name for record in records])


every_record = table(RECORDS)
differentiable_records = table([r for r in RECORDS if any(c.has_gradient for c in cases(r, [gm.float64]))])
OURS = {name: registry[name] for name in dir(gm.ops) if registry[name].is_builtin}


@pytest.mark.parametrize("name", sorted(OURS))
def test_each_op_has_a_record_that_calls_it(name):
    records = [record for record in RECORDS if record.name.partition("/")[0] == name]
    assert records, f"add a record for {name} to tests/ops/table"
    case = Case(records[0], 0, main_dtype(records[0]))
    program = gm.trace(case, *case.tensors())
    assert name in {step.name for step in (*program.ops, *program.decompose().ops)}
    if (
        isinstance(OURS[name], gm.autograd.Composite)
        and (compile_from := OURS[name].compile_from) < sys.maxsize
    ):
        assert max(sample.size for sample in records[0].samples) >= compile_from, "add a large sample"


@pytest.mark.parametrize("name", sorted(OURS))
def test_each_op_has_a_maker_and_a_docstring(name):
    assert OURS[name].maker is not None and OURS[name].doc


def test_no_kernel_takes_an_op_for_a_builtin():
    """Beside the op `abs`, a kernel's `abs(n)` would make a tensor of a Python number."""
    for op in OURS.values():
        kernel, functions = inspect.unwrap(op.function), []
        codes = [] if isinstance(op, gm.autograd.Composite) else [kernel.__code__]
        for code in codes:
            codes += filter(inspect.iscode, code.co_consts)
            functions += [step.argval for step in dis.get_instructions(code) if step.opname == "LOAD_GLOBAL"]
        assert not {*functions} & kernel.__globals__.keys() & vars(builtins).keys(), op.name


@every_record
def test_values_match_the_reference(record):
    for case in cases(record):
        for make in (gm.tensor, strided):
            out = case(*case.tensors(make))
            assert type(out) is gm.Tensor and out.dtype == record.result(case.dtype), case.label
            assert_close(out, case.expected(), case.label)


@table([record for record in RECORDS if record.dtypes != ALL])
def test_other_dtypes_are_refused(record):
    for dtype in ordered(ALL - record.dtypes):
        case = Case(record, 0, dtype)
        with pytest.raises(TypeError, match=str(dtype)):
            case(*case.tensors())
        with pytest.raises(TypeError, match=str(dtype)):
            gm.trace(case, *case.tensors())


def checked_against_its_rule(step, operands):
    out = step.op(*operands, **step.attrs)
    found = [(y.shape, y.dtype) for y in (out if type(out) is tuple else [out])]
    assert found == [(var.shape, var.dtype) for var in step.outputs], step.name
    return out


@every_record
def test_programs_match_eager_and_rules_match_kernels(record):
    for case in cases(record, [gm.bool, gm.uint8, gm.int32, gm.bfloat16, gm.float32, gm.complex64]):
        if case.sample.size >= LARGE:
            continue
        inputs = [case.cotangent(), *case.tensors()]
        expected = case.with_gradients(*inputs)
        whole = gm.trace(case.with_gradients, *inputs)
        decomposed = whole.decompose()
        assert not any(isinstance(step.op, Composite) for step in decomposed.ops)
        for program in (whole, decomposed):
            operands = [place.get(inputs) for place in program.boundary.reads]
            assert_same(program.evaluate(operands, checked_against_its_rule), expected, case.label)


@differentiable_records
def test_gradients_match_finite_differences(record):
    for case in cases(record, [gm.float64, gm.complex128]):
        if case.has_gradient:
            assert_matches_differences(lambda *xs, case=case: [case(*xs)], case.watched(), case.label)


@differentiable_records
def test_second_order_gradients_match_finite_differences(record):
    for case in cases(record, [gm.float64, gm.complex128]):

        def gradients(cotangent, *xs, case=case):
            wanted = [x for x in xs if x.requires_grad]
            return gm.autograd.grad(case(*xs), wanted, cotangent, create_graph=True)

        if case.has_gradient:
            inputs = [case.cotangent().requires_grad_(), *case.watched()]
            assert_matches_differences(gradients, inputs, case.label)


@differentiable_records
def test_forward_mode_is_the_transpose_of_reverse_mode(record):
    for case in cases(record, [gm.bfloat16, gm.float64, gm.complex128]):
        if not case.has_gradient or (case.dtype == gm.bfloat16 and case.sample is not record.samples[0]):
            continue
        tensors, cotangent = case.tensors(), case.cotangent()
        places = np.flatnonzero(case.varies)
        grads = case.with_gradients(cotangent, *tensors)[1:]
        for chosen in {tuple(places), tuple(places[:1]), tuple(places[-1:])}:

            def function(*values, case=case, chosen=chosen, tensors=tensors):
                given = dict(zip(chosen, values))
                return case(*[given.get(i, x) for i, x in enumerate(tensors)])

            tangents = [noise(tensors[i].shape, case.dtype, seed=30 + i) for i in chosen]
            value, slope = gm.jvp(function, [tensors[i] for i in chosen], tangents)
            assert_same([value], [case(*tensors)], case.label)
            assert (slope.shape, slope.dtype) == (value.shape, value.dtype), case.label
            if case.dtype != gm.bfloat16:
                expected = sum(
                    inner(grads[list(places).index(i)].numpy(), t) for i, t in zip(chosen, tangents)
                )
                found = inner(cotangent.numpy(), slope.numpy())
                assert found == pytest.approx(expected, rel=1e-9, abs=1e-9), case.label


@every_record
def test_vmap_matches_a_loop(record):
    """Values and gradients, inside and outside, with all the data mapped or only one input of it."""
    main = gm.float64 if gm.float64 in record.dtypes else main_dtype(record)
    for index, sample in enumerate(record.samples):
        examples = [Case(record, index, main, seed) for seed in range(2)]
        case, is_data = (
            examples[0],
            [isinstance(x, Data) for x in sample.args if isinstance(x, Data | np.ndarray)],
        )
        places, cotangent = np.flatnonzero(is_data), case.cotangent()
        for chosen in {tuple(places), tuple(places[:1]), tuple(places[-1:])} - {()}:
            axes = [-1 if i in chosen else None for i in range(len(is_data))]
            rows = [[(one if axis else case).tensors()[i] for i, axis in enumerate(axes)] for one in examples]
            batch = [gm.stack(xs, axis) if axis else xs[0] for xs, axis in zip(zip(*rows), axes)]
            looped = [gm.stack(ys) for ys in zip(*[case.with_gradients(cotangent, *row) for row in rows])]
            mapped = gm.vmap(case.with_gradients, [None, *axes])
            assert_same(mapped(cotangent, *batch), looped, case.label)
            if index == 0:
                steps = gm.trace(mapped, cotangent, *batch).decompose().ops
                assert [step.attrs["op"] for step in steps if step.name == "mapped_kernel"] == [], (
                    "add a batch rule"
                )
            if case.has_gradient:
                batch = [x.requires_grad_(varies) for x, varies in zip(batch, case.varies)]
                out, wanted = gm.vmap(case, axes)(*batch), [x for x in batch if x.requires_grad]
                summed = [gm.moveaxis(g, 0, -1) if axes[i] else g.sum(0) for i, g in zip(places, looped[1:])]
                assert_same(gm.autograd.grad(out, wanted, gm.stack([cotangent] * 2)), summed, case.label)


@differentiable_records
def test_gradients_agree_however_they_are_made(record):
    """On bare arrays or on the tape, from strided inputs, and for all inputs at once or for one."""
    for case in cases(record, INEXACT):
        if not case.has_gradient:
            continue
        cotangent = case.cotangent()
        bare = case.with_gradients(cotangent, *case.tensors())
        assert_same(case.with_gradients(cotangent, *case.tensors(), create_graph=True), bare, case.label)
        assert_same(case.with_gradients(strided(cotangent.numpy()), *case.tensors(strided)), bare, case.label)
        if case.dtype == gm.float32:
            for position, expected in zip(np.flatnonzero(case.varies), bare[1:]):
                tensors = case.tensors()
                alone = tensors[position].requires_grad_()
                assert_same(gm.autograd.grad(case(*tensors), alone, cotangent), [expected], case.label)


@differentiable_records
def test_narrow_gradients_are_the_wide_ones_rounded(record):
    for case in cases(record, [gm.float16, gm.bfloat16, gm.float32]):
        if not case.has_gradient:
            continue
        cotangent = case.cotangent()
        wide = [x.astype(gm.float64) if varies else x for x, varies in zip(case.tensors(), case.varies)]
        expected = case.with_gradients(cotangent, *wide)[1:]
        for grad, exact in zip(case.with_gradients(cotangent, *case.tensors())[1:], expected):
            # A maker may start from the rounded result, so this is looser than for values.
            roundings = 2 if case.dtype in HALVES else 32
            exact = exact.numpy()
            atol = roundings * float(ml_dtypes.finfo(case.dtype).eps) * np.abs(exact).max(initial=1.0)
            assert grad.dtype == case.dtype, case.label
            np.testing.assert_allclose(grad.numpy().astype(float), exact, 0, atol, err_msg=case.label)


@table([record for record in RECORDS if record.dtypes & INEXACT])
def test_only_differentiable_results_are_recorded(record):
    case = Case(record, 0, gm.float32)
    assert case(*case.watched()).requires_grad == case.has_gradient
    assert not case(*case.tensors()).requires_grad


@every_record
def test_inputs_are_left_unchanged(record):
    for case in cases(record, [main_dtype(record)]):
        inputs = [case.cotangent(), *case.tensors()]
        before = [x.numpy() for x in inputs]
        for result in case.with_gradients(*inputs):
            if case.has_gradient and not any(result is x for x in inputs):
                result[...] = 0
        for x, array in zip(inputs, before):
            np.testing.assert_array_equal(x.numpy(), array, case.label)


@every_record
def test_compiled_matches_eager(record):
    """Each sample in one dtype and the first in every other, as one function, to compile only once."""
    main = main_dtype(record)
    chosen = [*cases(record, [main]), *(Case(record, 0, dtype) for dtype in ordered(record.dtypes - {main}))]
    inputs = [[case.cotangent(), *case.tensors()] for case in chosen]
    chosen.append(chosen[0])
    inputs.append([strided(x.numpy()) for x in inputs[0]])

    def everything(inputs):
        return [case.with_gradients(*tensors) for case, tensors in zip(chosen, inputs)]

    for case, compiled, eager in zip(chosen, gm.jit(everything)(inputs), everything(inputs), strict=True):
        assert_same(compiled, eager, case.label)
