"""Each pass, on a small program before and after."""

import pytest

import gradmaker as gm
from gradmaker.compiler.passes.numbers import lift, numbers, structure
from gradmaker.compiler.passes.simplify import simplify
from gradmaker.compiler.passes.split import split
from gradmaker.compiler.passes.widen import widen

X = gm.tensor([[1.0, 2.0], [3.0, 4.0]])


def names(program):
    return " ".join(step.name for step in program.ops)


@pytest.mark.parametrize(
    ("function", "before", "after"),
    [
        (lambda x: gm.sin(x) + gm.sin(x), "sin sin add", "sin add"),
        (lambda x: x * 0.0 + x * -0.0, "multiply multiply add", "multiply multiply add"),
        (lambda x: -x.detach().clone(), "detach cast negative", "negative"),
        (lambda x: x * (gm.full(2, 3.0) / 3), "full divide multiply", ""),
        (lambda x: x**3, "pow", "multiply multiply"),
        (lambda x: x**0.5, "pow", "sqrt"),
        (lambda x: x.sum() + (-x).sum(), "sum negative sum add", "negative add sum"),
        (lambda x: (x @ x).T, "contract permute", "contract"),
    ],
)
def test_simplify(function, before, after):
    program = gm.trace(function, X).decompose()
    assert (names(program), names(simplify(program))) == (before, after)
    assert simplify(program)(X).tolist() == function(X).tolist()


def test_widen():
    half = X.astype(gm.bfloat16)
    program = gm.trace(lambda x: gm.exp(x.T), half)
    assert (names(program), names(widen(program))) == ("permute exp", "permute cast exp cast")
    assert widen(program)(half).tolist() == gm.exp(half.T).tolist()


def test_split():
    z = X + 1j * X.T
    program = gm.trace(lambda z: gm.sqrt(-z.T), z)
    assert names(program) == "permute negative sqrt"
    assert names(split(program)) == "cast imag permute permute negative negative from_parts sqrt"
    assert split(program)(z).tolist() == program(z).tolist()


def test_programs_that_differ_only_in_numbers_have_one_structure():
    def digest(function):
        program = gm.trace(function, X)
        return structure(program, numbers(program))

    assert digest(lambda x: x * 2.0 + gm.full(2, 1.0)) == digest(lambda x: x * 3 + gm.full(2, 7.0))
    assert digest(lambda x: x - 2.0) != digest(lambda x: 2.0 - x)
    assert digest(lambda x: x.astype(int) * 2) != digest(lambda x: x.astype(int) * 3)


def test_lift():
    program = gm.trace(lambda x: x * 2.0 + gm.full(2, 1.0), X)
    lifted = lift(program, numbers(program))
    assert (names(program), names(lifted)) == ("multiply full add", "multiply broadcast add")
    assert lifted.evaluate([X, gm.tensor(10.0), gm.tensor(5.0)])[0].tolist() == [[15, 25], [35, 45]]
