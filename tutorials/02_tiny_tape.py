# %% [markdown]
# # 2. Build a tiny tape
#
# An autograd engine fits on a page or two. This one works on single floats, and has gradmaker's design in
# small. One decision, about what a grad maker may do, will give it every higher derivative for nothing.
#
# ## Values and ops
#
# A `Value` is a number that remembers the op and the inputs that made it, and when. An `Op` has a *kernel*,
# which computes on floats, and a maker, which comes later. Calling an op runs the kernel and keeps the
# record. Those records, pointing at each other, are the tape.

# %%
from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Callable

import numpy as np
from lesson import Unsolved, check, panels, show

import gradmaker as gm

clock = itertools.count()


class Value:
    def __init__(self, number: float, op: Op | None = None, inputs: tuple[Value, ...] = ()) -> None:
        self.number, self.op, self.inputs = number, op, inputs
        self.born = next(clock)

    def __add__(self, other: Value) -> Value:
        return add(self, other)

    def __mul__(self, other: Value) -> Value:
        return multiply(self, other)

    def __neg__(self) -> Value:
        return negate(self)


class Op:
    def __init__(self, name: str, kernel: Callable[..., float]) -> None:
        self.name, self.kernel = name, kernel
        self.maker: Callable[..., tuple[Value, ...]]

    def __call__(self, *inputs: Value) -> Value:
        return Value(self.kernel(*(value.number for value in inputs)), self, inputs)


add, multiply, negate = Op("add", operator.add), Op("multiply", operator.mul), Op("negate", operator.neg)
sin, cos = Op("sin", math.sin), Op("cos", math.cos)

# %% [markdown]
# To read the tape, collect all that a result depends on, and sort it by age.


# %%
def tape(result: Value) -> list[Value]:
    found, waiting = set(), [result]
    while waiting:
        value = waiting.pop()
        if value not in found:
            found.add(value)
            waiting += value.inputs
    return sorted(found, key=lambda value: value.born)


def listing(result: Value) -> None:
    names = {value: f"v{i}" for i, value in enumerate(tape(result))}
    for value, name in names.items():
        call = f"{value.op.name}({', '.join(names[v] for v in value.inputs)})" if value.op else "given"
        print(f"{name} = {call:18} # {value.number:.4f}")


x = Value(1.0)
y = x * sin(x)
listing(y)

# %% [markdown]
# ## The makers
#
# A maker gets the gradient of the op's result, the result, and the inputs. It returns one gradient for each
# input: `grad` times the slope with respect to that input.
#
# Here is the decision. **A maker computes nothing itself: it calls ops.** Everything in these lines is a
# `Value`, and `cos` is our op, not `math.cos`.

# %%
add.maker = lambda grad, out, a, b: (grad, grad)
multiply.maker = lambda grad, out, a, b: (grad * b, grad * a)
negate.maker = lambda grad, out, a: (-grad,)
sin.maker = lambda grad, out, a: (grad * cos(a),)
cos.maker = lambda grad, out, a: (-grad * sin(a),)

# %% [markdown]
# ## The backward pass
#
# The last tutorial's two rules are the whole algorithm: go newest first, and add up what arrives. It starts
# from dy/dy, which is 1.


# %%
def derivative(result: Value, x: Value) -> Value:
    grads = {result: Value(1.0)}
    for value in reversed(tape(result)):
        if value.op is not None:
            parts = value.op.maker(grads[value], value, *value.inputs)
            for source, part in zip(value.inputs, parts, strict=True):
                grads[source] = grads[source] + part if source in grads else part
    return grads.get(x, Value(0.0))


slope = derivative(y, x)
print(f"the tape: {slope.number:.6f}, calculus: {math.sin(1) + math.cos(1):.6f}")
assert math.isclose(slope.number, math.sin(1) + math.cos(1))

# %% [markdown]
# ## The second derivative
#
# `slope` is not a float. It is a `Value`, made by ops, so it has a tape of its own: the backward pass has
# written itself down as one more forward computation.

# %%
listing(slope)

# %% [markdown]
# `derivative` cannot tell that tape from any other. So we are already done.

# %%
curvature = derivative(slope, x)
theirs = gm.grad(gm.grad(lambda x: x * gm.sin(x)))(1.0)
print(f"the tape: {curvature.number:.6f}, gradmaker: {theirs:.6f}")
assert math.isclose(curvature.number, 2 * math.cos(1) - math.sin(1))
assert math.isclose(curvature.number, theirs.item())

# %% [markdown]
# ## What a shortcut would cost
#
# Suppose that the maker of `sin` took its cosine from `math`. The number is the same, so the first derivative
# is still right. But the tape sees a given constant where there should be a function of `x`, and the second
# derivative is wrong, with no error to warn you.

# %%
hasty_sin = Op("sin", math.sin)
hasty_sin.maker = lambda grad, out, a: (grad * Value(math.cos(a.number)),)


def two_derivatives(sine: Op, at: float) -> tuple[float, float]:
    x = Value(at)
    slope = derivative(x * sine(x), x)
    return slope.number, derivative(slope, x).number


grid = np.linspace(-6, 6, 121)
exact = np.sin(grid) + grid * np.cos(grid), 2 * np.cos(grid) - grid * np.sin(grid)
proper, hasty = (np.transpose([two_derivatives(sine, at) for at in grid]) for sine in (sin, hasty_sin))
assert np.allclose(proper, exact) and np.allclose(hasty[0], exact[0]) and not np.allclose(hasty[1], exact[1])

figure, both = panels(2)
for i, (axes, which) in enumerate(zip(both, ["First", "Second"])):
    axes.plot(grid, exact[i], color="lightgray", linewidth=7, label="calculus")
    axes.plot(grid, proper[i], label="the maker calls ops")
    axes.plot(grid, hasty[i], "--", label="the maker calls math.cos")
    axes.set(title=f"{which} derivative of x sin(x)", xlabel="x")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(figure, "02_derivatives")

# %% [markdown]
# ## The real one
#
# gradmaker adds arrays, dtypes and devices, and frees what it no longer needs. It also records the backward
# pass only if you ask, with `create_graph=True`, since a training step has no use for that. Here is its
# tape of the slope. The left side is our last listing, op for op, and the right side finds the second
# derivative from it.

# %%
x_real = gm.tensor(1.0, requires_grad=True)
(slope_real,) = gm.autograd.grad(x_real * gm.sin(x_real), x_real, create_graph=True)
show(gm.debug.graph(slope_real, names={"x": x_real, "slope": slope_real}), "02_slope_tape")

# %% [markdown]
# ## Exercises
#
# The makers are checked to the third derivative.
#
# **1.** Write the maker of `exp`. It need not compute another exponential.

# %%
exp = Op("exp", math.exp)


def exp_maker(grad: Value, out: Value, a: Value) -> tuple[Value]:
    raise Unsolved


check(exp_maker, exp, Value, derivative)

# %% [markdown]
# **2.** Write the maker of `divide(a, b)`. It may call `divide` itself.

# %%
divide = Op("divide", operator.truediv)


def divide_maker(grad: Value, out: Value, a: Value, b: Value) -> tuple[Value, Value]:
    raise Unsolved


check(divide_maker, divide, Value, derivative)

# %% [markdown]
# **3.** Newton's method looks for a flat point of `f` by moving from `x` to `x - f'(x) / f''(x)`. Take one
# such step. `f` takes and returns a `Value`.


# %%
def newton_step(f: Callable[[Value], Value], at: float) -> float:
    raise Unsolved


check(newton_step, sin)
