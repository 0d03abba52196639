"""The profile counts what ran, and changes nothing. No test here depends on how long anything takes."""

import json
import threading
from itertools import pairwise

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd.mode import current_mode


def by_name(found):
    return {row.name: row for row in found.rows}


def training_step(compiled):
    gm.random.seed(0)
    model = gm.nn.Sequential(gm.nn.Linear(96, 300), gm.nn.ReLU(), gm.nn.Linear(300, 10))
    opt = gm.optim.Adam(model.parameters())
    x, y = gm.random.normal(size=(101, 96)), gm.random.integers(10, size=101)

    def step():
        opt.zero_grad()
        loss = F.cross_entropy(model(x), y)
        loss.backward()
        opt.step()
        return loss

    return gm.jit(step) if compiled else step


def test_ops_and_makers_have_calls_and_bytes():
    x = gm.ones((10, 100), requires_grad=True)
    with gm.debug.profile() as found:
        (gm.sin(gm.sin(x)).T * 2).sum().backward()
    rows = by_name(found)
    assert (rows["sin"].kind, rows["sin"].calls, rows["sin"].bytes) == ("op", 2, 8000)
    assert (rows["grad of sin"].kind, rows["grad of sin"].calls) == ("maker", 2)
    assert rows["permute"].bytes == 0
    assert "cos" not in rows  # it is a part of the maker
    assert 0 < sum(row.seconds for row in found.rows) <= found.seconds


@pytest.mark.parametrize("compiled", [False, True])
def test_it_changes_no_bit_and_causes_no_trace(compiled):
    plain, timed = training_step(compiled), training_step(compiled)
    expected, losses = [plain().item() for _ in range(4)], [timed().item() for _ in range(2)]
    with gm.debug.profile():
        losses += [timed().item() for _ in range(2)]
    assert losses == expected
    assert not compiled or timed.traces == plain.traces


def test_the_chunks_of_a_kernel_add_up():
    step = training_step(True)
    with gm.debug.profile() as found:
        for _ in range(3):
            step()
    kernels = [row for row in found.rows if row.kind == "kernel"]
    assert sum(row.flops for row in kernels if "matmul" in row.name) == 3 * 2 * 101 * (
        2 * 96 * 300 + 3 * 300 * 10
    )
    assert all(row.calls % 3 == 0 for row in kernels)
    assert sum(row.seconds for row in kernels) > 0


def test_library_calls_and_loops_in_a_compiled_function():
    f = gm.jit(lambda x: gm.scan(lambda c, row: (c + row, c), x[0], gm.linalg.expm(x - x))[0])
    with gm.debug.profile() as found:
        assert f(gm.eye(3)).tolist() == [2, 1, 1]
    assert by_name(found)["expm"].calls == by_name(found)["compiled_control"].calls == 1


def test_a_bad_index_is_still_an_error():
    f = gm.jit(lambda x, i: x[i])
    with pytest.raises(IndexError), gm.debug.profile():
        f(gm.ones(3), gm.tensor([5]))
    assert current_mode().timer is None and current_mode().direct


def test_peaks_count_temporaries():
    x = gm.ones(20_000, requires_grad=True)
    with gm.debug.profile(peaks=True) as found:
        gm.sin(x).backward(x.detach())
    assert by_name(found)["grad of sin"].peak >= 2 * x.nbytes > by_name(found)["sin"].peak >= x.nbytes
    assert "peak" in str(found)


def test_other_threads_are_not_timed():
    with gm.debug.profile() as found:
        other = threading.Thread(target=lambda: gm.ones(2) + 1)
        other.start()
        other.join()
    assert found.rows == []
    assert "Python" in str(found)


def test_transforms_and_autocast_inside():
    x = gm.ones((4, 4))
    with gm.debug.profile() as found, gm.amp.autocast():
        assert gm.vmap(gm.grad(lambda row: gm.sin(row @ x).sum()))(x).shape == (4, 4)
    assert {"sin", "cos"} <= by_name(found).keys()


def test_the_table_is_cut_and_the_trace_is_whole(tmp_path):
    name = 'odd "name" <b>'
    op = gm.autograd.primitive(name=name)(lambda xp, x: xp.negative(x))
    with gm.debug.profile() as found:
        op(gm.exp(gm.sin(gm.cos(gm.tensor(np.ones(3))))))
    del gm.autograd.registry[name]
    assert "(2 more)" in found.table(2) and name in found.table(None)
    found.save(tmp_path / "trace.json")
    events = json.loads((tmp_path / "trace.json").read_text())["traceEvents"]
    assert [event["name"] for event in events] == ["cos", "sin", "exp", name]
    assert all(a["ts"] + a["dur"] <= b["ts"] for a, b in pairwise(events))
