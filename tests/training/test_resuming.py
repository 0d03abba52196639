"""A run that is resumed in a new process repeats the uninterrupted one, bit for bit."""

import subprocess
import sys

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F


class Noisy(gm.data.TensorDataset):
    def __getitem__(self, i):
        x, y = super().__getitem__(i)
        return x + gm.random.normal(size=x.shape), y


def train(how, folder, resumes):
    """Two epochs of five steps. It saves after the third, or starts from there."""
    rng = np.random.default_rng(0)
    data = Noisy(rng.normal(size=(20, 6)).astype("float32"), rng.integers(3, size=20))
    gm.random.seed(resumes)
    model = gm.nn.Sequential(gm.nn.Linear(6, 8), gm.nn.ReLU(), gm.nn.Dropout(), gm.nn.Linear(8, 3))
    opt = gm.optim.Adam(model.parameters(), lr=0.1)
    loader = gm.data.DataLoader(data, 4, shuffle=True, num_workers=2)
    schedule = gm.optim.lr_scheduler.MultiStepLR(opt, [2, 6])
    parts = {"model": model, "opt": opt, "schedule": schedule, "loader": loader}

    def step(x, y):
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    def save(name):
        state = {key: part.state_dict() for key, part in parts.items()}
        gm.save(state | {"random": gm.random.get_state(), "losses": losses}, f"{folder}/{name}")

    losses, run = [], gm.jit(step) if how == "jit" else step
    if resumes:
        state = gm.load(f"{folder}/middle")
        for key, part in parts.items():
            part.load_state_dict(state[key])
        gm.random.set_state(state["random"])
        losses = state["losses"]
    for _ in range(loader.epoch, 2):
        for x, y in loader:
            losses.append(run(x, y).item())
            schedule.step()
            if len(losses) == 3:
                save("middle")
    save("resumed" if resumes else "whole")


@pytest.mark.parametrize("how", ["eager", "jit"])
def test_a_resumed_run_ends_in_the_same_bytes(how, tmp_path):
    train(how, tmp_path, resumes=False)
    subprocess.run([sys.executable, __file__, how, tmp_path], check=True)
    assert len(set(gm.load(tmp_path / "resumed")["losses"])) == 10
    assert (tmp_path / "resumed").read_bytes() == (tmp_path / "whole").read_bytes()


if __name__ == "__main__":
    train(*sys.argv[1:], resumes=True)
