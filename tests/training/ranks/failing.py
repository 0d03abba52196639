"""Rank 1 fails in the way that the command line names, while rank 0 waits for its gradients."""

import os
import signal
import sys

import gradmaker as gm
import gradmaker.nn.functional as F

how = sys.argv[1]
if how == "before joining" and os.environ["PMI_RANK"] == "1":
    sys.exit(1)
model = gm.distributed.DataParallel(gm.nn.Linear(2, 2))


@gm.jit
def step(label):
    # The error is found by running the step again, which must not repeat this collective.
    label = label + gm.distributed.all_reduce(0, "sum")
    label, _ = gm.scan(
        lambda label, x: (label + gm.distributed.all_reduce(x, "sum"), x), label, gm.zeros(2, int)
    )
    F.cross_entropy(model(gm.ones((1, 2))), label).backward()


if gm.distributed.rank() == 1:
    if how == "exception":
        raise ValueError("the disk is full")
    if how == "bad label":
        step(gm.tensor([7]))
    if how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    sys.exit(0)
step(gm.tensor([0]))
