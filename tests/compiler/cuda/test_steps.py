"""Compiled steps on a GPU: graphs, state, streams and failures."""

import threading

import numpy as np
import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.compiler.cuda.replay import OnGpu
from tests.compiler.cuda import fake_driver
from tests.compiler.cuda.comparing import normal
from tests.ops.test_table import assert_same


class Training:
    """A classifier with one large product, and its step."""

    def __init__(self, device, transform=gm.jit, dropout=0.0):
        self.device = device
        self.weight = (normal(50, 40) / 8).to(device).requires_grad_()
        self.optimizer = optimizer = gm.optim.SGD([weight := self.weight], lr=0.1, momentum=0.9)

        def step(x, y):
            optimizer.zero_grad()
            loss = F.cross_entropy(F.dropout(x, dropout) @ weight, y)
            loss.backward()
            optimizer.step()
            return loss.detach()

        self.step = transform(step)

    def batch(self, seed):
        rng = np.random.default_rng(seed)
        arrays = rng.standard_normal((60, 50), np.float32), rng.integers(40, size=60)
        return [gm.tensor(array, device=self.device) for array in arrays]

    def run(self, *seeds):
        """The losses, then the weight and its gradient."""
        losses = [self.step(*self.batch(seed)) for seed in seeds]
        return [x.detach().to("cpu").clone() for x in (*losses, self.weight, self.weight.grad)]


def plain(function):
    return function


def on_both(cuda, function, *tensors):
    """Assert that `function`, compiled and called three times on the GPU, gives what it gives on the CPU."""
    compiled, expected = gm.jit(function), function(*tensors)
    for _ in range(3):
        assert_same([y.to("cpu") for y in compiled(*[x.to(cuda) for x in tensors])], expected, "")


def test_new_batches_and_moved_state_replay_one_graph(cuda, activity):
    ours, reference = Training(cuda), Training("cpu", plain)
    assert_same(ours.run(0, 1, 2), reference.run(0, 1, 2), "")
    ours.optimizer.load_state_dict(ours.optimizer.state_dict())
    before = activity.captures, activity.replays + 3, len(activity.products)
    assert_same(ours.run(3, 4, 5), reference.run(3, 4, 5), "")
    assert (activity.captures, activity.replays, len(activity.products)) == before


def test_state_is_overwritten_unless_something_holds_it(cuda, cupy):
    ours = Training(cuda)
    ours.run(0, 1, 2)
    addresses = ours.weight.data_ptr(), ours.weight.grad.data_ptr()
    ours.run(3, 4)
    assert (ours.weight.data_ptr(), ours.weight.grad.data_ptr()) == addresses
    holders = [
        lambda: ours.weight.detach(),
        lambda: ours.weight.detach()[3:],
        lambda: gm.asarray(cupy.lib.stride_tricks.as_strided(ours.weight._data[1:]), copy=False),
        lambda: ours.weight.grad,
        lambda: ours.weight.grad[0],
        lambda: ours.step(*ours.batch(9)),
    ]
    for hold in holders:
        with cupy.cuda.Device(gm.device(cuda).index):
            held = hold()
        before = held.tolist()
        ours.run(5, 6)
        assert held.tolist() == before


def test_a_bad_index_raises_at_the_next_read_and_changes_no_state(cuda):
    ours, reference = Training(cuda), Training("cpu", plain)
    before = ours.run(0, 1, 2)[-2:]
    x, y = ours.batch(3)
    ours.step(x, y + 40)
    loss = ours.step(x, y)
    with pytest.raises(IndexError, match=r"test_steps.py:\d+: an index is out of range"):
        loss.item()
    assert_same(ours.run(), before, "")
    assert_same(ours.run(4), reference.run(0, 1, 2, 4)[-3:], "")


def test_a_failure_on_another_gpu_holds_a_step_back(cuda):
    if cuda == "cuda:0":
        pytest.skip("needs two GPUs")
    ours = Training(cuda)
    before = ours.run(0, 1, 2)[-2:]
    gm.ones(2, device="cuda:0")[gm.tensor([5], device="cuda:0")]
    ours.step(*ours.batch(3))
    with pytest.raises(IndexError):
        gm.cuda.synchronize()
    assert_same(ours.run(), before, "")


def test_a_failed_step_leaves_its_arguments_unchanged(cuda):
    @gm.jit
    def step(w, index):
        w -= w[index]

    w = gm.tensor([1.0, 2.0], device=cuda)
    step(w, gm.tensor([1, 2], device=cuda))
    with pytest.raises(IndexError):
        gm.cuda.synchronize()
    assert w.tolist() == [1.0, 2.0]


def test_a_refused_value_raises_a_value_error(cuda):
    with pytest.raises(ValueError, match="outside its op's domain"):
        gm.jit(lambda x: x**x)(gm.tensor([-1], device=cuda)).tolist()


def test_dropout_draws_as_on_the_cpu_with_no_transfer(cuda, no_transfers):
    results = []
    for training in Training("cpu", plain, 0.3), Training(cuda, gm.jit, 0.3):
        gm.random.seed(5)
        training.run(0, 1)
        batch = training.batch(2)
        with no_transfers():
            training.step(*batch), training.step(*batch)
        training.optimizer.param_groups[0]["lr"] = 0.02
        results.append([*training.run(3), gm.random.get_state()])
    assert_same(*results, "")


def test_loops_and_branches_draw_as_on_the_cpu(cuda):
    def step(x, _):
        return gm.cond(x.sum() > 0, lambda: gm.nn.functional.dropout(x) + 1, lambda: -x), None

    results = []
    for device in "cpu", cuda:
        gm.random.seed(5)
        slopes = gm.jit(gm.grad(lambda x: gm.scan(step, x, length=2)[0].sum()))
        results.append(
            [*(slopes(gm.ones(40, device=device)).to("cpu") for _ in range(2)), gm.random.get_state()]
        )
    assert_same(*results, "")


def test_a_changing_number_is_an_input(cuda):
    scaled, x = gm.jit(lambda x, factor: x * factor + gm.full_like(x, factor)), gm.ones(3, device=cuda)
    assert [scaled(x, k / 2)[0].item() for k in range(1, 7)] == [1, 2, 3, 4, 5, 6]
    assert scaled.compiles <= 3


def test_steps_on_different_streams_keep_their_order(cuda, cupy):
    ours = Training(cuda)
    batches = [ours.batch(seed) for seed in range(6)]
    with cupy.cuda.Device(gm.device(cuda).index):
        streams = [cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream(non_blocking=True)]
        ours.step(*batches[0]), ours.step(*batches[1])
        gm.cuda.synchronize()
        for stream, batch in zip(streams * 2, batches[2:]):
            with stream:
                ours.step(*batch)
    gm.cuda.synchronize()
    assert_same(ours.run(), Training("cpu", plain).run(*range(6))[-2:], "")


def test_another_thread_does_not_wait_for_the_gpu_during_a_capture(cuda, activity, monkeypatch):
    waiting, end = threading.Thread(target=gm.cuda.synchronize), fake_driver.Stream.end_capture

    def end_late(stream):
        waiting.start()
        waiting.join(0.05)
        return end(stream)  # which refuses if there was a wait

    monkeypatch.setattr(fake_driver.Stream, "end_capture", end_late)
    on_both(cuda, lambda x: [x + 1], normal(3))
    waiting.join()
    assert activity.captures == 1


def test_gradients_accumulate_over_calls(cuda):
    w = gm.tensor([1.0, 2.0], device=cuda, requires_grad=True)
    accumulate = gm.jit(lambda x: (w * x).sum().backward())
    for k in range(4):
        accumulate(gm.tensor([1.0, k], device=cuda))
    assert w.grad.tolist() == [4.0, 6.0]


def test_a_library_call_runs_between_two_graphs(cuda):
    on_both(cuda, lambda x: [gm.sort(gm.exp(x)[1:], axis=-1) * 2, gm.fft.fft(x + 1).real - 1], normal(4, 9))


def test_a_compiled_function_is_differentiated_from_outside(cuda):
    def derivatives(function, x):
        gm.random.seed(1)
        x = x.detach().requires_grad_()
        (first,) = gm.autograd.grad(function(x), [x], create_graph=True)
        return [y.detach().to("cpu") for y in (first, *gm.autograd.grad((first * first).sum(), [x]))]

    def function(x):
        return gm.sin(F.dropout(x, 0.5) * x).sum()

    assert_same(derivatives(gm.jit(function), normal(30).to(cuda)), derivatives(function, normal(30)), "")


def test_loops_and_branches(cuda):
    def function(w, xs):
        def last_state(w):
            h, hs = gm.scan(lambda h, x: (gm.tanh(h * w + x), h.sum()), xs[0], xs)
            return h.sum() + (hs * hs).sum()

        doubled = gm.while_loop(lambda x: abs(x).max() < 50, lambda x: 2 * x, w)
        return [gm.grad(last_state)(w), doubled, gm.cond(w.sum() > 0, gm.sin, gm.cos, w)]

    on_both(cuda, function, normal(5), normal(6, 5))


def test_a_while_loop_ends_at_a_bad_index(cuda):
    chase = gm.jit(lambda links: gm.while_loop(lambda i: i != 1, lambda i: links[i], links[0]))
    with pytest.raises(IndexError):
        chase(gm.tensor([2, 0, 7], device=cuda)).item()


def test_a_large_composite_is_compiled_in_eager_mode(cuda, activity):
    def with_gradient(x):
        out, pull = gm.vjp(F.softmax, x)
        return [y.to("cpu") for y in (out, *pull(x))]

    assert_same(with_gradient(normal(200, 200).to(cuda)), with_gradient(normal(200, 200)), "")
    assert activity.launches


def test_an_eager_optimizer_step_is_one_graph(cuda, activity):
    assert_same(Training(cuda, plain).run(*range(5)), Training("cpu", plain).run(*range(5)), "")
    assert activity.replays


def test_a_mix_of_devices_runs_op_by_op(cuda, monkeypatch):
    monkeypatch.delattr(OnGpu, "__call__")
    monkeypatch.delattr(OnGpu, "__init__")
    out = gm.jit(lambda x: (x.to(cuda) * 2).to("cpu") + 1)(gm.ones(3))
    assert (out.tolist(), out.device) == ([3, 3, 3], "cpu")


def test_a_step_shows_its_kernels_and_is_one_row_of_a_profile(cuda):
    training = Training(cuda)
    with gm.debug.profile() as found:
        training.run(0, 1, 2)
    assert [row.calls for row in found.rows if row.name == "compiled step"] == [3]
    assert "(cuBLAS)" in str(training.step.kernels()) and "__global__" in training.step.kernels().code()
