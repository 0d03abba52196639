# %% [markdown]
# # 1. Tensors and the tape
#
# Training asks one question over and over: if this number moved a little, how far would the loss move?
# Here you see how gradmaker answers it, why gradients add up, and why the order of the work matters.
#
# A tensor is an array, used as in NumPy. With `requires_grad=True`, what is computed from it is written
# down on a *tape*. `backward()` reads the tape, and leaves the answer in `.grad`.

# %%
import inspect

import numpy as np
from lesson import Unsolved, check, panels, show

import gradmaker as gm
from gradmaker import Tensor

x = gm.tensor(1.5, requires_grad=True)
h = x**2
s = gm.sin(h)
y = s * h
y.backward()
print(f"y = {y:.4f}, dy/dx = {x.grad:.4f}")

# %% [markdown]
# Is that right? Nudge `x` and watch `y`. This *finite difference* is the honest way to check a gradient,
# and a hopeless way to get one: a model with a million weights would have to run a million times.


# %%
def f(x: np.ndarray | float) -> np.ndarray:
    return np.sin(x**2) * x**2


nudged = (f(1.5 + 1e-7) - f(1.5)) / 1e-7
print(f"by nudging: {nudged:.4f}")
assert abs(x.grad - nudged) < 1e-4

grid = np.linspace(0, 2.2, 200)
near = np.array([-0.3, 0.3])
figure, axes = panels()
axes.plot(grid, f(grid), label="y = sin(x²) x²")
axes.plot(1.5 + near, y.item() + x.grad.item() * near, label=f"a line of slope x.grad = {x.grad:.2f}")
axes.plot(1.5, y.item(), "ko")
axes.set(title="The gradient is the slope", xlabel="x", ylabel="y")
axes.legend()
show(figure, "01_slope")

# %% [markdown]
# ## The tape
#
# Each op that ran left a node, which its result holds as `grad_fn`. A node knows the nodes of its inputs,
# and its op's *grad maker*: a function from the gradient of the op's result to the gradients of its inputs.
# "The gradient of `h`" always means dy/dh: how the final result responds to `h`.

# %%
for name, tensor in {"h": h, "s": s, "y": y}.items():
    print(name, tensor.grad_fn)
print(inspect.getsource(s.grad_fn.maker))

# %% [markdown]
# That maker is the chain rule for one op: dy/dh gets dy/ds, which it calls `grad`, times the slope of `sin`.
# It knows nothing of the rest of the computation. No maker does.
#
# ## Why gradients add up
#
# `h` is used twice: by `sin`, and directly by the product. A nudge to `h` travels along both routes, and
# for a small nudge the two effects add. To see them apart, give each use a tensor of its own.

# %%
into_sin = gm.tensor(h, requires_grad=True)
into_product = gm.tensor(h, requires_grad=True)
(gm.sin(into_sin) * into_product).backward()

h_grad = into_sin.grad + into_product.grad
print(f"dy/dh = {into_sin.grad:.4f} through sin + {into_product.grad:.4f} directly = {h_grad:.4f}")
print(f"dy/dx = dy/dh * 2x = {h_grad * 2 * 1.5:.4f}")
assert abs(h_grad * 2 * 1.5 - x.grad) < 1e-6

# %% [markdown]
# Here is the whole tape. Find the two arrows that leave `h`, and the sum that comes back to it.

# %%
x = gm.tensor(1.5, requires_grad=True)
h = x**2
s = gm.sin(h)
y = s * h
show(gm.debug.graph(y, names={"x": x, "h": h, "s": s, "y": y}), "01_tape")

# %% [markdown]
# ## Why the order matters
#
# The maker of `h = x**2` needs all of dy/dh. The product delivers one part at once, but the other has to
# pass through `sin` first. If the maker ran as soon as the first part came, the answer would be wrong:

# %%
print(f"too early: dy/dx = {into_product.grad * 2 * 1.5:.4f}, which even has the wrong sign")
assert into_product.grad > 0 > h_grad

# %% [markdown]
# So a node must wait for every node that used it. That takes no planning: a result can only be used after
# it was made, so **newest first** is always a safe order. A hook is called when a tensor's gradient is
# complete, which lets us watch.

# %%
order = []
for name, tensor in {"x": x, "h": h, "s": s, "y": y}.items():
    tensor.register_hook(lambda grad, name=name: order.append((name, round(grad.item(), 4))))
y.backward()
print(order)
assert [name for name, _ in order] == ["y", "s", "h", "x"]

# %% [markdown]
# Why wait at all? Each part could go on to `x` by itself, and be added there. That gives the right answer,
# but it runs a maker once for every *route* to it. Each layer of the form `z + sin(z)`, as in a residual
# network, doubles the routes. Let us count both on a real tape.

# %%
depths, by_route, by_node = range(1, 15), [], []
z = gm.tensor(1.0, requires_grad=True)
for _ in depths:
    z = z + gm.sin(z)
    visits, waiting = [], [z.grad_fn]
    while waiting:
        node = waiting.pop()
        if node.maker is not None:
            visits.append(node)
            waiting += node.inputs
    by_route.append(len(visits))
    by_node.append(len(set(visits)))
print(f"{depths[-1]} layers: {by_route[-1]:,} maker calls route by route, {by_node[-1]} newest first")

figure, axes = panels()
axes.plot(depths, by_route, "o-", label="following each route")
axes.plot(depths, by_node, "o-", label="newest first, adding as we go")
axes.set(title="Waiting pays", xlabel="layers of z + sin(z)", ylabel="maker calls", yscale="log")
axes.legend()
show(figure, "01_routes")

# %% [markdown]
# Each maker runs once. That is why the gradient for *all* the weights costs only a few forward passes.
#
# ## `.grad` adds up too
#
# `backward()` adds to `.grad`, so the gradient of a large batch can be gathered in pieces. The price is that
# you must clear it between steps. If you forget, old gradients keep pushing, and the weight swings for ever.

# %%
figure, axes = panels()
for clear in True, False:
    w = gm.tensor(0.0, requires_grad=True)
    path = [w.item()]
    for _ in range(40):
        if clear:
            w.grad = None
        ((w - 3) ** 2).backward()
        with gm.no_grad():  # the update is no part of the loss, so it stays off the tape
            w -= 0.1 * w.grad
        path.append(w.item())
    axes.plot(path, ".-", label="w.grad cleared" if clear else "never cleared")
    assert (np.ptp(path[-10:]) < 0.01) == clear
axes.axhline(3, color="gray", linestyle=":")
axes.set(title="Gradient descent on (w - 3)²", xlabel="step", ylabel="w", ylim=(-0.3, 7.5))
axes.legend(ncols=2, loc="upper center")
show(figure, "01_clearing")

# %% [markdown]
# ## Exercises
#
# Replace `raise Unsolved` with your answer, and run the cell, or the script, again.
#
# **1.** Be the tape. For `a = exp(x)`, `b = a * x` and `y = a * b`, return dy/dx. Work newest first, in
# plain floats, with `np.exp`.


# %%
def backward_by_hand(x: float) -> float:
    raise Unsolved


check(backward_by_hand)

# %% [markdown]
# **2.** In `out = rows + bias`, `rows` has the shape `(n, k)` and `bias` has `(k,)`. Given the gradient of
# `out`, return that of `bias`. How often is each element of `bias` used?


# %%
def bias_gradient(grad: Tensor) -> Tensor:
    raise Unsolved


check(bias_gradient)

# %% [markdown]
# **3.** Fit a line. Return the `w` and `b` that make the mean of `(w * xs + b - ys) ** 2` least. From zero,
# 200 steps of gradient descent at a rate of 0.1 are enough.


# %%
def fit_line(xs: Tensor, ys: Tensor) -> tuple[Tensor, Tensor]:
    raise Unsolved


check(fit_line)
