"""Under the transforms, too, a loop of small writes copies the whole tensor only a few times."""

import numpy as np
import pytest

import gradmaker as gm

LENGTH = 24
W, V = gm.linspace(0.3, 1.2, 6, dtype=gm.float64), gm.linspace(-1, 2, 6, dtype=gm.float64)


def written(w):
    x = gm.ones((LENGTH, 6), gm.float64)
    for i in range(1, LENGTH):
        x[i] = gm.tanh(w * x[i - 1])
        x[i, :2] += w[:2]
    return (x**3).sum()


def stacked(w):
    rows = [gm.ones(6, gm.float64)]
    for _ in range(1, LENGTH):
        rows.append(gm.tanh(w * rows[-1]) + w * (gm.arange(6) < 2))
    return (gm.stack(rows) ** 3).sum()


def of_a_module(f):
    model = gm.nn.Linear(1, 6, dtype=gm.float64)
    model.bias = gm.nn.Parameter(W)
    return gm.grad(lambda m: f(m.bias))(model)["bias"].detach()


def slope(f):
    return lambda w: gm.jvp(f, (w,), (V,))[1]


TRANSFORMS = {
    "jvp": lambda f: slope(f)(W),
    "jvp of jvp": lambda f: slope(slope(f))(W),
    "jvp of grad": lambda f: slope(gm.grad(f))(W),
    "grad of jvp": lambda f: gm.grad(slope(f))(W),
    "hvp": lambda f: gm.hvp(f)(W, V),
    "hessian": lambda f: gm.hessian(f)(W),
    "third order": lambda f: gm.grad(lambda w: gm.hvp(f)(w, V).sum())(W),
    "vmap of grad": lambda f: gm.vmap(gm.grad(f))(gm.stack([W, V])),
    "grad of vmap": lambda f: gm.grad(lambda w: gm.vmap(f)(w).prod())(gm.stack([W, V])),
    "checkpoint": lambda f: gm.grad(gm.checkpoint(f))(W),
    "checkpoint twice": lambda f: gm.grad(gm.checkpoint(lambda w: gm.checkpoint(f)(w) ** 2))(W),
    "hvp of checkpoint": lambda f: gm.hvp(gm.checkpoint(f))(W, V),
    "module": of_a_module,
}


@pytest.mark.parametrize("name", TRANSFORMS)
def test_a_recurrence_is_right_and_makes_few_whole_arrays(name, monkeypatch):
    expected, made = TRANSFORMS[name](stacked), []
    for op in (gm.ops.set_slice, gm.ops.assemble):

        def counted(xp, x, *others, kernel=op.kernel, **attrs):
            out = kernel(xp, x, *others, **attrs)
            made.append(out is not x and LENGTH in out.shape)
            return out

        monkeypatch.setattr(op, "kernel", counted)
    np.testing.assert_allclose(TRANSFORMS[name](written), expected, rtol=1e-10)
    assert sum(made) < LENGTH // 2


@pytest.mark.parametrize("name", TRANSFORMS)
def test_what_was_taken_before_a_write_keeps_its_values(name):
    def scaled(x, w, write):
        total = 0
        for i in range(4):
            kept = [x.clone(), x[:3], x.T, x * x][i]
            x = write(x, i, w * x[i - 1])
            x = write(x, 3 - i, 0.5)
            total = total + (kept**2).mean() * (x * w).mean()
        return total

    def in_place(x, i, row):
        x[i] = row
        return x

    def anew(x, i, row):
        return gm.where((gm.arange(8) == i % 8)[:, None], row, x)

    found, expected = (
        TRANSFORMS[name](lambda w, write=write: scaled(gm.ones((8, 1)) * w, w, write))
        for write in (in_place, anew)
    )
    np.testing.assert_allclose(found, expected, rtol=1e-10)


def test_a_checkpoint_keeps_the_tensor_that_it_writes_to():
    def doubled(w, wrap):
        x = gm.ones((8, 1)) * w

        def inner():
            x[0] = w
            x[1] = 2 * w
            return (x**3).sum()

        return wrap(inner)()

    np.testing.assert_allclose(gm.grad(doubled)(W, gm.checkpoint), gm.grad(doubled)(W, lambda f: f))
