# %% [markdown]
# # 10. Find the NaN, and find the time
#
# Two things go wrong with every model sooner or later: its loss becomes NaN, or it is slow. In both cases the
# place where you notice is seldom the place at fault.
#
# ## A loss that turns to NaN
#
# We fit a classifier to points that a line separates, with the log loss written as in a textbook. All goes
# well, and then it does not.

# %%
from collections.abc import Callable

import numpy as np
from lesson import OUT, Unsolved, check, panels, show

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker import Tensor, nn

np.seterr(all="ignore")  # NumPy's warnings would point into the library, not at our mistake
gm.random.seed(0)
points = gm.random.normal(size=(200, 2))
labels = (points.sum(axis=1) > 0).astype(gm.float32)


def textbook_loss(scores: Tensor, labels: Tensor) -> Tensor:
    p = F.sigmoid(scores)
    if_one = labels * gm.log(p)
    if_zero = (1 - labels) * gm.log(1 - p)
    return -gm.mean(if_one + if_zero)


def train(loss_of: Callable[[Tensor, Tensor], Tensor]) -> np.ndarray:
    """The loss and the largest score at each step."""
    w = gm.zeros(2, requires_grad=True)
    opt = gm.optim.Adam([w], lr=0.1)
    history = []
    for _ in range(150):
        opt.zero_grad()
        scores = points @ w
        loss = loss_of(scores, labels)
        loss.backward()
        opt.step()
        history.append((loss.item(), scores.max().item()))
    return np.array(history).T


losses, largest = train(textbook_loss)
first_bad = np.flatnonzero(np.isnan(losses))[0]
print(f"step {first_bad - 1}: loss {losses[first_bad - 1]:.3f}; step {first_bad}: loss {losses[first_bad]}")

# %% [markdown]
# Whatever touches a NaN becomes NaN, so by the time that you see one, the trail is cold. Run the same code
# under `detect_anomaly`. It is slower, but it remembers where each NaN or infinity came from.

# %%
try:
    with gm.debug.detect_anomaly():
        train(textbook_loss)
except gm.debug.AnomalyError as error:
    print(error)
    assert (error.op, error.phase) == ("log", "forward")
else:
    raise AssertionError("that should have been caught")

# %% [markdown]
# The log of 0. The model grew so sure of one point that its sigmoid rounded to exactly 1, which in float32
# takes a score of about 17. Then `log(1 - p)` is -inf, and 0 times that is NaN. The model failed by being
# right.
#
# The cure is not a smaller learning rate, which only puts it off. It is never to form `p`: the library's loss
# works from the scores, and is the same function on paper.

# %%
safe_losses, safe_largest = train(F.binary_cross_entropy_with_logits)
assert 16 < largest[first_bad] < 18 and np.isfinite(safe_losses).all()
assert np.allclose(losses[:first_bad], safe_losses[:first_bad], atol=1e-4)

figure, both = panels(2)
pairs = {"Loss": (safe_losses, losses), "Largest score": (safe_largest, largest)}
for axes, (title, (safe, textbook)) in zip(both, pairs.items()):
    axes.plot(safe, color="lightgray", linewidth=7, label="from the scores")
    axes.plot(textbook, label="as in the textbook")
    axes.axvline(first_bad, color="tab:red", linestyle=":", label="the first NaN")
    axes.set(title=title, xlabel="step")
figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
show(figure, "10_nan")

# %% [markdown]
# A forward pass can also be sound while its backward pass is not. `sqrt` is 0 at 0, but its slope there is
# infinite. The error then names the line that made the *forward* op, which is the one that you can change.

# %%
here = gm.tensor([3.0, 4.0], requires_grad=True)
others = gm.tensor([[0.0, 0.0], [3.0, 4.0]])
try:
    with gm.debug.detect_anomaly():
        lengths = gm.sqrt(((others - here) ** 2).sum(axis=1))
        lengths.sum().backward()
except gm.debug.AnomalyError as error:
    print(error)
    assert (error.op, error.phase) == ("sqrt", "backward")
else:
    raise AssertionError("that should have been caught")

# %% [markdown]
# `gm.linalg.vector_norm` knows about that kink, and gives it a slope of 0.

# %%
print(gm.grad(lambda here: gm.linalg.vector_norm(others - here, axis=1).sum())(here).numpy())

# %% [markdown]
# ## Where the time goes
#
# This loss embeds 400 points with a network, and pushes the embeddings apart. Guess which line costs most,
# and then measure. The first call is left out, because it may compile things. Measure on a quiet machine:
# other programs add their time to whichever op they interrupt.

# %%
model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 32))
batch = gm.random.normal(size=(400, 64))


def step() -> None:
    model.zero_grad()
    z = model(batch)
    differences = z[:, None] - z
    distances = (differences * differences).sum(axis=-1)
    gm.exp(-distances).mean().backward()


step()
with gm.debug.profile() as eager:
    step()
print(eager.table(most=8))
eager.save(OUT / "10_trace.json")  # a timeline, for Perfetto or chrome://tracing

rows = eager.rows[:8][::-1]
figure, (left, right) = panels(2)
left.barh([row.name for row in rows], [row.seconds * 1e3 for row in rows])
left.set(title="The eight slowest", xlabel="milliseconds")
right.barh([row.name for row in rows], [row.bytes / 1e6 for row in rows], color="tab:orange")
right.set(title="and the size of their results", xlabel="MB", yticks=[])
show(figure, "10_profile")

sizes = {row.name: row.bytes for row in eager.rows}
assert sizes["subtract"] == 400 * 400 * 32 * 4 > 50 * sizes["linear"]

# %% [markdown]
# It is not the network. `differences` has 400 x 400 x 32 elements, 20 MB, and every op that makes or reads
# something of that size is slow, forward and backward. When time follows bytes like this, the cure is to
# make less. You can change the maths, as in the third exercise, or let `jit` fuse the ops. The profile then
# shows kernels.

# %%
compiled_step = gm.jit(step)
compiled_step()
compiled_step()
with gm.debug.profile() as fused:
    compiled_step()
print(fused.table(most=5))
for name, found in {"op by op": eager, "compiled": fused}.items():
    written = sum(row.bytes for row in found.rows)
    print(f"{name}: {found.seconds * 1e3:.1f} ms, {written / 1e6:.0f} MB of results")

# %% [markdown]
# ## Exercises
#
# **1.** `gm.log(1 + gm.exp(x))` is infinite at 200, where it should be 200. Return the same function, with a
# right value and slope everywhere.


# %%
def safe_softplus(x: Tensor) -> Tensor:
    raise Unsolved


check(safe_softplus)

# %% [markdown]
# **2.** The entropy `-(p * gm.log(p)).sum()` is NaN if a probability is 0, which should simply add nothing.
# Mend it, so that its gradient is finite too.


# %%
def safe_entropy(p: Tensor) -> Tensor:
    raise Unsolved


check(safe_entropy)

# %% [markdown]
# **3.** For `a` of shape `(n, k)` and `b` of `(m, k)`, return the `(n, m)` squared distances between their
# rows, without ever making an `(n, m, k)` tensor.


# %%
def lean_distances(a: Tensor, b: Tensor) -> Tensor:
    raise Unsolved


check(lean_distances)
