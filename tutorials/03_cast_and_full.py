# %% [markdown]
# # 3. `cast`, `full`, and the `astype` that does nothing
#
# The three plainest operations show the three things that can happen in a backward pass: a gradient is
# passed on, or it ends, or there was never an op at all.
#
# ## The gradient of a cast is a cast back
#
# A gradient has the dtype of its tensor, so that `w - rate * w.grad` is of the same kind as `w`. A change of
# dtype therefore has to be undone on the way back. The maker calls its own op, with the dtypes swapped.

# %%
import inspect
from collections.abc import Callable

import numpy as np
from lesson import Unsolved, check, panels, show

import gradmaker as gm
from gradmaker import Tensor

x = gm.tensor([0.1, 2.0], gm.float32, requires_grad=True)
wide = x.astype(gm.float64)
print(inspect.getsource(wide.grad_fn.maker))

(wide * wide).sum().backward()
print(x.grad)
assert x.grad.dtype == gm.float32

# %% [markdown]
# That maker tells a useful lie. A cast to a narrower type rounds, so it is really a staircase, whose true
# slope is 0 almost everywhere. Nothing could learn from that. The maker gives the slope of the line that the
# staircase stands for, which is 1.
#
# Integers get no such treatment. They count and index, they are never on the tape, and a cast to one ends
# the gradient.

# %%
points = gm.linspace(1, 1.04, 400).requires_grad_()
rounded = points.astype(gm.bfloat16).astype(gm.float32)
rounded.sum().backward()
assert gm.all(points.grad == 1)
assert not points.astype(gm.int32).requires_grad

figure, axes = panels()
axes.plot(points.numpy(), rounded.numpy(), label="x rounded to bfloat16")
axes.plot(points.numpy(), points.numpy(), "--", label="what the maker differentiates")
axes.set(title="A cast is a staircase", xlabel="x", xticks=np.linspace(1, 1.04, 5))
axes.legend()
show(figure, "03_staircase")

# %% [markdown]
# ## `full` has nothing to pass on
#
# `full` makes a constant, and so do `zeros`, `ones` and their `_like` forms. `ones_like(x)` reads only the
# shape and dtype of `x`. No nudge to the values of `x` could change it, so it is not on the tape, and
# nothing is kept alive for it.

# %%
ones = gm.ones_like(x)
print(ones.requires_grad, ones.grad_fn)
assert gm.grad(lambda x: gm.full_like(x, 7).sum())(x).tolist() == [0, 0]

# %% [markdown]
# ## An `astype` that changes nothing is not an op
#
# Careful code says `x.astype(gm.float32)` wherever it needs float32, just in case. If `x` is float32 already,
# it gets `x` itself: no copy, no node, no work in the backward pass. Being the same tensor, it shares later
# writes too; ask for `copy=True` if you want one of your own.

# %%
assert x.astype(gm.float32) is x
assert x.astype(gm.float32, copy=True) is not x

# %% [markdown]
# ## All three in a program
#
# Makers only call ops, so the calls can be written down instead of run. `gm.trace` does that, and gives a
# `Program` that prints as Python. Before you look: `total` says `astype` twice. How many casts will there be
# in its value and gradient together?


# %%
def total(x: Tensor) -> Tensor:
    return (x.astype(gm.float32).astype(gm.float64) + gm.ones_like(x, gm.float64)).sum()


program = gm.trace(gm.value_and_grad(total), x)
print(program)
show(gm.debug.graph(program), "03_program")

casts = [(op.attrs["in_dtype"], op.attrs["out_dtype"]) for op in program.ops if op.name == "cast"]
assert casts == [(gm.float32, gm.float64), (gm.float64, gm.float32)]

# %% [markdown]
# Two, but not those two. The first `astype` left no trace, and the second appears once in each direction.
# A `full` of ones prints as `gm.ones`. That of `ones_like` has no backward line, and the other is the 1 that
# starts the backward pass.
#
# ## Where the cast back bites
#
# If a tensor is float16, so is its gradient, and float16 has nothing between 0 and 6e-8. Below, the true
# gradient of each weight is its `size`. It comes back through a 16-bit tensor, and we see how much is left.

# %%
sizes = gm.logspace(-10, -3, 300)


def loss(w: Tensor, dtype: np.dtype) -> Tensor:
    return (w.astype(dtype).astype(gm.float32) * sizes).sum()


figure, axes = panels()
for dtype in gm.float16, gm.bfloat16:
    arrived = gm.grad(loss)(gm.ones(300), dtype)
    print(f"{dtype}: {(arrived == 0).sum().item()} of 300 gradients became 0")
    assert gm.any(arrived == 0) == (dtype == gm.float16)
    axes.plot(sizes.numpy(), (arrived / sizes).numpy(), label=f"through {dtype}")
axes.set(title="Small gradients vanish in float16", xscale="log")
axes.set(xlabel="true gradient", ylabel="what arrives / true gradient")
axes.legend()
show(figure, "03_underflow")

# %% [markdown]
# bfloat16 spends its 16 bits otherwise: it has float32's range and fewer digits, so it loses none of these.
# For float16 there is a cure, which is the third exercise.
#
# ## Exercises
#
# **1.** Write the maker of a cast from `in_dtype` to `out_dtype`, without looking back.


# %%
def cast_maker(grad: Tensor, *, in_dtype: np.dtype, out_dtype: np.dtype) -> Tensor:
    raise Unsolved


check(cast_maker)

# %% [markdown]
# **2.** `gm.round` is honest: its gradient is 0. Networks with rounded weights are trained with the cast's
# lie instead. Return the values of `gm.round(x)`, with a slope of 1. You need no maker: `t.detach()` has the
# values of `t`, and is a constant to the tape.


# %%
def round_with_slope(x: Tensor) -> Tensor:
    raise Unsolved


check(round_with_slope)

# %% [markdown]
# **3.** `f(w)` is a float32 loss that goes through float16 inside, where its gradients of about 1e-9 vanish.
# Return them all the same. You cannot change `f`, but a gradient is linear in the loss.


# %%
def rescued_gradient(f: Callable[[Tensor], Tensor], w: Tensor) -> Tensor:
    raise Unsolved


check(rescued_gradient)
