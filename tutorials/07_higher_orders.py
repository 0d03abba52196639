# %% [markdown]
# # 7. Higher orders, and a network that obeys physics
#
# `gm.grad` takes a function and returns a function. Nothing stops you from giving it its own result: makers
# call ops, so a gradient is a computation like any other.
#
# Here are the derivatives of a function at 0, up to the fifth. Each tells us a little more about the function
# nearby, as its Taylor polynomials show.

# %%
import math
from collections.abc import Callable

import numpy as np
from lesson import Unsolved, check, panels, show

import gradmaker as gm
from gradmaker import Tensor, nn

Function = Callable[[Tensor], Tensor]


def wave(x: Tensor) -> Tensor:
    return gm.exp(-x / 2) * gm.sin(2 * x)


grid = np.linspace(-1.5, 2, 200)
figure, axes = panels()
axes.plot(grid, wave(gm.tensor(grid)).numpy(), color="lightgray", linewidth=7, label="exp(-x/2) sin(2x)")
f, polynomial = wave, np.zeros_like(grid)
for order in range(1, 6):
    f = gm.grad(f)
    at_zero = f(0.0).item()
    print(f"derivative {order} at 0: {at_zero:8.4f}")
    assert math.isclose(at_zero, ((-0.5 + 2j) ** order).imag)  # wave is the imaginary part of an exponential
    polynomial = polynomial + at_zero * grid**order / math.factorial(order)
    if order % 2:
        axes.plot(grid, polynomial, label=f"up to order {order}")
axes.set(title="Taylor polynomials from repeated gm.grad", xlabel="x", ylim=(-2.6, 1.6))
axes.legend(loc="lower center")
show(figure, "07_taylor")

# %% [markdown]
# ## A spring, seen briefly
#
# A weight bobs on a spring, with friction. Its position u(t) obeys
#
#     u'' + FRICTION * u' + STIFFNESS * u = 0
#
# We have six measurements, all from the first quarter of a second, and want the whole second. The exact
# answer is known, which lets us mark the result.

# %%
FRICTION, STIFFNESS = 3.0, 225.0


def exact(t: Tensor) -> Tensor:
    return gm.exp(-FRICTION / 2 * t) * gm.cos(math.sqrt(STIFFNESS - FRICTION**2 / 4) * t)


seen_t = gm.linspace(0, 0.25, 6)
seen_u = exact(seen_t)

# %% [markdown]
# The equation is a test that any function can take, at any time, with no measurement. What is left over on
# its left side is the *residual*. We write it for one time, where `u` maps a number to a number and `gm.grad`
# applies, and let `gm.vmap` do all the times at once.


# %%
def residuals(u: Function, times: Tensor) -> Tensor:
    velocity = gm.grad(u)
    acceleration = gm.grad(velocity)
    return gm.vmap(lambda t: acceleration(t) + FRICTION * velocity(t) + STIFFNESS * u(t))(times) / STIFFNESS


times = gm.linspace(0, 1, 64)
print(f"largest residual of the exact answer: {abs(residuals(exact, times)).max():.0e}")
print(f"and of a spring with no friction:     {abs(residuals(lambda t: gm.cos(15 * t), times)).max():.0e}")
assert abs(residuals(exact, times)).max() < 1e-5

# %% [markdown]
# ## The equation as a loss
#
# A *physics-informed* network is trained to fit the measurements and to make the residual small. Both are
# needed: u = 0 obeys the equation perfectly.
#
# Count the orders. The loss holds a second derivative with respect to time, and `backward()` differentiates
# that with respect to the weights. So each step takes a third derivative, which `gm.jit` compiles whole.

# %%
STEPS = 8000


def train(physics: float) -> Function:
    gm.random.seed(0)
    net = nn.Sequential(nn.Linear(1, 32), nn.Tanh(), nn.Linear(32, 32), nn.Tanh(), nn.Linear(32, 1))
    opt = gm.optim.Adam(net.parameters(), lr=1e-2, betas=(0.9, 0.99))
    schedule = gm.optim.lr_scheduler.CosineAnnealingLR(opt, STEPS)

    def u(t: Tensor) -> Tensor:
        return net((4 * t - 2).reshape(1))[0]  # spread the times over the range in which tanh bends

    @gm.jit
    def step() -> None:
        opt.zero_grad()
        loss = gm.mean((gm.vmap(u)(seen_t) - seen_u) ** 2)
        if physics:
            loss = loss + physics * gm.mean(residuals(u, times) ** 2)
        loss.backward()
        opt.step()

    for _ in range(STEPS):
        step()
        schedule.step()
    return u


fine = gm.linspace(0, 1, 300)
figure, both = panels(2)
errors = {}
for axes, (title, physics) in zip(both, {"Measurements alone": 0.0, "With the equation": 1.0}.items()):
    predicted = gm.vmap(train(physics))(fine)
    errors[physics] = abs(predicted - exact(fine)).max().item()
    print(f"{title}: largest error {errors[physics]:.4f}")
    axes.plot(fine.numpy(), exact(fine).numpy(), color="lightgray", linewidth=7, label="exact")
    axes.plot(fine.numpy(), predicted.numpy(), label="network")
    axes.plot(seen_t.numpy(), seen_u.numpy(), "o", label="measurements")
    axes.set(title=title, xlabel="time", ylabel="position", ylim=(-1.3, 1.3))
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(figure, "07_spring")
assert errors[1.0] < 0.05 and errors[0.0] > 0.3

# %% [markdown]
# Both networks pass through the six points. Beyond them, the first has only its habit of being smooth.
#
# The choice of `Tanh` was no accident. A ReLU network is made of straight pieces, so its second derivative is
# 0 wherever it has one, and the equation could not see it bend.

# %%
bent = nn.Sequential(nn.Linear(1, 32), nn.ReLU(), nn.Linear(32, 1))
assert gm.all(gm.vmap(gm.grad(gm.grad(lambda t: bent(t.reshape(1))[0])))(times) == 0)

# %% [markdown]
# ## Exercises
#
# **1.** Heat spreads along a rod by du/dt = d²u/dx². Return the left side minus the right, for a function
# `u(x, t)` of two numbers. `gm.grad(u, argnums=1)` differentiates by the second.


# %%
def heat_residual(u: Callable[[Tensor, Tensor], Tensor], x: Tensor, t: Tensor) -> Tensor:
    raise Unsolved


check(heat_residual)

# %% [markdown]
# **2.** With a million inputs, the matrix H of second derivatives has 10¹² entries. Yet `H @ v` costs only a
# few gradients. Compute it with `gm.grad` alone: of which single number is `H @ v` the gradient?


# %%
def hessian_times(f: Function, x: Tensor, v: Tensor) -> Tensor:
    raise Unsolved


check(hessian_times)

# %% [markdown]
# **3.** Differentiate learning itself. One step of gradient descent takes `w` to `w - rate * gm.grad(f)(w)`.
# Return the derivative of the loss after that step with respect to `rate`.


# %%
def rate_gradient(f: Function, w: Tensor, rate: Tensor) -> Tensor:
    raise Unsolved


check(rate_gradient)
