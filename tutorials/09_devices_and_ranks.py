# %% [markdown]
# # 9. Devices, and several processes
#
# There are two ways to bring more hardware to a model: a faster device, or more processes. This tutorial
# uses a GPU and MPI if it finds them, and runs without either.
#
# ## Devices
#
# A tensor lives on one device, and an op runs where its operands are. A GPU has memory of its own, and copies
# to and from it are slow, so gradmaker never moves a tensor unasked. Choose the device once, move the model
# once, and move each batch.

# %%
import numpy as np
from lesson import OUT, Unsolved, check, on_ranks, panels, show

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import Tensor, nn

device = "cuda" if gm.cuda.is_available() else "cpu"
gm.random.seed(0)
model = nn.Linear(2, 1).to(device)
x = gm.random.normal(size=(8, 2))
print(f"the batch is on {x.device}, and the result on {model(x.to(device)).device}")

if device == "cpu":
    try:
        x.to("cuda")
    except RuntimeError as error:
        print(f"Asking for a GPU here says: {error}")

# %% [markdown]
# A move is just like the cast of tutorial 3. It is an op whose maker is a move back, so a gradient arrives on
# the device of its tensor. And a move that changes nothing is no op at all, so `.to(device)` costs nothing on
# a machine that has only a CPU.

# %%
assert x.to("cpu") is x
leaf = gm.ones(2, requires_grad=True)
leaf.to(device).sum().backward()
assert leaf.grad.device == leaf.device

# %% [markdown]
# Python does not wait for a GPU: it queues the work and runs ahead. But `.item()`, `print` and `if loss > 0`
# need a value, so they wait until the queue is empty, and then the GPU idles until Python fills it again.
# `gm.debug.transfers` lists the lines that copy or wait. With only a CPU there are none.

# %%
with gm.debug.transfers() as found:
    for _ in range(3):
        model(x.to(device)).mean().item()
print(found or "no transfers")
assert bool(found) == (device == "cuda")

# %% [markdown]
# ## Why a batch can be shared out
#
# The loss of a batch is a mean over its examples, and the gradient of a mean is the mean of the gradients.
# So cut the batch into equal shares, and give each to a process, called a *rank*, with its own copy of the
# weights. Each rank's gradient is a noisy guess. Their mean is the gradient of the whole batch.
#
# We need no second process to see that. Here are four pretend ranks, and a model with two weights.


# %%
def loss(w: Tensor, x: Tensor, y: Tensor) -> Tensor:
    return F.mse_loss(x @ w, y)


x = gm.random.normal(size=(24, 2))
y = x @ gm.tensor([2.0, 1.0]) + gm.random.normal(size=24)
shares = [(x[rank::4], y[rank::4]) for rank in range(4)]

start = gm.zeros(2)
own = gm.stack([gm.grad(loss)(start, *share) for share in shares])
whole = gm.grad(loss)(start, x, y)
print(
    f"mean of the ranks' gradients: {own.mean(axis=0).numpy()}\nthe whole batch's gradient:   {whole.numpy()}"
)
assert gm.allclose(own.mean(axis=0), whole)

# %% [markdown]
# If all ranks start from the same weights and step by that mean, they stay the same for ever, and the weights
# never need to be sent. If they skip the exchange, each fits its own share, and they drift apart.


# %%
def descend(exchange: bool) -> np.ndarray:
    """The weights, by step and by rank."""
    path = [gm.stack([start] * 4)]
    for _ in range(40):
        grads = gm.stack([gm.grad(loss)(w, *share) for w, share in zip(path[-1], shares)])
        path.append(path[-1] - 0.1 * (grads.mean(axis=0) if exchange else grads))
    return gm.stack(path).numpy()


apart, together = descend(exchange=False), descend(exchange=True)
assert np.ptp(together, axis=1).max() == 0 and np.ptp(apart, axis=1).max() > 0.3

figure, axes = panels(size=(7, 4.4))
plane = np.stack(np.meshgrid(np.linspace(-0.2, 2.8, 60), np.linspace(-0.6, 1.6, 60)), axis=-1)
heights = np.mean((plane @ x.numpy().T - y.numpy()) ** 2, axis=-1)
axes.contour(plane[..., 0], plane[..., 1], heights, 14, colors="lightgray", linewidths=0.8)
for rank in range(4):
    axes.plot(*apart[:, rank].T, ".-", markersize=4, label=f"rank {rank} alone")
axes.plot(*together[:, 0].T, "k.-", linewidth=2, label="all four, averaging")
axes.set(title="Descent from (0, 0), over the whole batch's loss", xlabel="w[0]", ylabel="w[1]")
figure.legend(loc="outside right center")
show(figure, "09_shares")

# %% [markdown]
# ## Real ranks
#
# `mpiexec -n 2 python train.py` starts the same script twice. The copies differ only in what
# `gm.distributed.rank()` tells them. `DataParallel` does the two things that we did by hand: it gives every
# rank the weights of rank 0 at the start, and it averages the gradients at the end of each `backward()`.
#
# This function is such a script. Alone, it is rank 0 of 1, and needs no MPI.


# %%
def train(path: str) -> None:
    import gradmaker as gm
    import gradmaker.nn.functional as F

    rank, ranks = gm.distributed.rank(), gm.distributed.world_size()
    gm.random.seed(0)  # every rank makes up the same data
    x = gm.random.normal(size=(64, 2))
    y = (x[:, 0] * x[:, 1] > 0).astype(gm.int64)
    x, y = x[rank::ranks], y[rank::ranks]  # and keeps its share

    network = gm.nn.Sequential(gm.nn.Linear(2, 16), gm.nn.Tanh(), gm.nn.Linear(16, 2))
    model = gm.distributed.DataParallel(network)
    opt = gm.optim.SGD(model.parameters(), lr=0.3, momentum=0.8)

    losses = []
    for _ in range(60):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        losses.append(loss.detach())

    everyone = gm.distributed.all_gather(gm.stack(losses))  # every rank must make this call
    if rank == 0:  # but only one should write
        print(f"{ranks} rank(s) with {len(x)} examples each: final loss {everyone[:, -1].mean():.5f}")
        gm.save(everyone, path)


path = str(OUT / "09_losses.safetensors")
train(path)
(alone,) = gm.load(path).numpy()

figure, axes = panels()
axes.plot(alone, color="lightgray", linewidth=7, label="one process, whole batch")
if on_ranks(2, train, path):
    pair = gm.load(path).numpy()
    assert pair.shape == (2, 60) and np.allclose(pair.mean(axis=0), alone, atol=1e-4)
    for rank in range(2):
        axes.plot(pair[rank], linewidth=1, label=f"rank {rank}, on its half")
    axes.plot(pair.mean(axis=0), "k--", label="mean of the two")
axes.set(title="The same script, on any number of ranks", xlabel="step", ylabel="cross entropy")
axes.legend()
show(figure, "09_ranks")

# %% [markdown]
# With MPI, you see each rank's loss on its own half, and their mean lies on the curve of the single process.
# More ranks change who does the work, not what is learnt.
#
# `all_gather` is a *collective*: each rank waits in it for all the others. That is why it stands outside
# `if rank == 0`. The averaging inside `backward()` is one too.
#
# ## Exercises
#
# **1.** The mean over ranks is right only for equal shares. `grads[r]` is the gradient of the mean loss over
# the `counts[r]` examples of rank `r`. Return the gradient of the mean loss over all the examples.


# %%
def combine_gradients(grads: Tensor, counts: Tensor) -> Tensor:
    raise Unsolved


check(combine_gradients)

# %% [markdown]
# **2.** The same sum lets one small device take a large batch. Leave in the model's `.grad`s the gradient of
# `F.mse_loss(model(x), y)`, but never give the model more than 4 rows at once. `len(x)` is a multiple of 4.


# %%
def accumulate(model: nn.Module, x: Tensor, y: Tensor) -> None:
    raise Unsolved


check(accumulate)

# %% [markdown]
# **3.** Collectives have makers too. `all_reduce(x, "sum")` gives every rank the sum of all the ranks' `x`.
# Pretend that row `r` of `grads` is the gradient of that result on rank `r`. Return the gradient of each
# rank's `x`, in the same form. The loss is the sum of the ranks' losses.


# %%
def all_reduce_maker(grads: Tensor) -> Tensor:
    raise Unsolved


check(all_reduce_maker)
