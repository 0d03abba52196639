"""Indexing and assignment against NumPy, and writes through views."""

import itertools

import numpy as np
import pytest

import gradmaker as gm

ARRAY = np.arange(24.0).reshape(2, 3, 4)
ITEMS = [1, -2, slice(None), slice(None, None, -2), None, ..., [1, 0, 1], np.array([[0], [-1]]), True]
KEYS = [
    (),
    np.int8(1),
    np.s_[5:, 1:1],
    np.s_[np.int64(0) : 9, np.array(1)],
    [],
    False,
    range(2),
    np.s_[(0, 1), (2, 0)],
    np.s_[:, [True, False, True]],
    np.s_[[True, False], :, [1, 3]],
    np.s_[1, ARRAY[0] > 4],
    np.s_[ARRAY[..., 0] > 4, None, ::2],
    np.s_[..., np.array([3, 3], np.uint8)],
    np.s_[..., np.array([3, 1], np.uint64)],
    np.s_[..., np.array([-1, 1], np.int8)],
    np.s_[:, [0, 1], ..., [1, 2]],
    np.s_[np.zeros((0, 2), int), 1],
    ARRAY % 5 == 0,
    ARRAY < 0,
]


def valid_keys():
    for key in itertools.chain(KEYS, *(itertools.product(ITEMS, repeat=n) for n in (1, 2, 3))):
        try:
            ARRAY[key]
        except IndexError:
            continue
        yield key


def with_tensors(key):
    items = key if isinstance(key, tuple) else (key,)
    return tuple(gm.tensor(item) if isinstance(item, np.ndarray) else item for item in items)


def test_reading_and_its_gradient_match_numpy():
    rng = np.random.default_rng(0)
    for key in valid_keys():
        cotangent, expected = rng.integers(9, size=np.shape(ARRAY[key])), np.zeros(ARRAY.size)
        np.add.at(expected, ARRAY[key].astype(int), cotangent)
        for ours in (key, with_tensors(key)):
            x = gm.tensor(ARRAY, requires_grad=True)
            np.testing.assert_array_equal(x[ours].numpy(), ARRAY[key], str(key), strict=True)
            x[ours].backward(cotangent)
            np.testing.assert_array_equal(x.grad.ravel(), expected, str(key))


def test_assignment_and_its_gradient_match_numpy():
    for key in valid_keys():
        shape = np.shape(ARRAY[key])
        values = -1.0 - np.arange(np.prod(shape, dtype=int)).reshape(shape)
        expected = ARRAY.copy()
        expected[key] = values
        x, v = gm.tensor(ARRAY, requires_grad=True), gm.tensor(values, requires_grad=True)
        y = x.clone()
        y[key] = v
        np.testing.assert_array_equal(y.numpy(), expected, str(key))
        # Seeded with itself, each element that survives gets its own value back.
        (y + v.sum() * 0).backward(expected)
        np.testing.assert_array_equal(x.grad, np.where(expected >= 0, ARRAY, 0), str(key))
        np.testing.assert_array_equal(v.grad, np.where(np.isin(values, expected), values, 0), str(key))


@pytest.mark.parametrize("value", [7, 2.5, np.float32(3), [9], np.full((1, 1, 1), 8.0), gm.tensor(6)])
def test_assigned_values_are_broadcast_and_converted(value):
    for key in (0, np.s_[:, [0, 2]], np.s_[..., ::2], np.s_[[1, 0], 1]):
        x, expected = gm.tensor(ARRAY, gm.int32), ARRAY.astype(np.int32)
        x[key] = value
        expected[key] = np.asarray(value)
        np.testing.assert_array_equal(x.numpy(), expected, strict=True)


def test_indexing_in_programs(run):
    def shuffled(x, rows):
        y = x[:, rows, ::-1] + x[np.array([True, False]), 1:]
        y[1, :, rows] = 0
        y[y > 20] = -1
        y[0][1] *= 2
        return y

    rows = np.array([2, 0])
    assert run(shuffled)(gm.tensor(ARRAY), gm.tensor(rows)).tolist() == shuffled(ARRAY, rows).tolist()


@pytest.mark.parametrize(
    "key",
    [
        2,
        -3,
        [2],
        np.s_[0, [-4]],
        np.s_[0, 0, 0, 0],
        np.s_[[0], 0, 0, 0],
        np.s_[..., ...],
        np.s_[..., [0], ...],
        np.s_[[0, 1], [0, 1, 2]],
        1.0,
        [0.5],
        "name",
        [True],
        np.ones((2, 2), bool),
    ],
    ids=str,
)
def test_a_bad_key_is_an_index_error_and_changes_nothing(key, run):
    def write(x):
        x[key] = 0

    x = gm.tensor(ARRAY)
    for use in (lambda x: x[key], write):
        with pytest.raises(IndexError):
            run(use)(x)
    assert x.tolist() == ARRAY.tolist()


@pytest.mark.parametrize("key", [0, [0, 1], np.s_[:, 1]], ids=str)
def test_values_that_do_not_fit_are_an_error(key):
    with pytest.raises(ValueError, match="broadcast"):
        gm.tensor(ARRAY)[key] = gm.ones(5)


def test_assignment_loses_no_range_and_no_imaginary_part():
    with pytest.raises(ValueError, match="300 is outside the range of int8"):
        gm.zeros(2, gm.int8)[0] = 300
    for value in (1j, [1j], gm.tensor(1j)):
        with pytest.raises(TypeError, match="complex"):
            gm.zeros(2)[:1] = value


def test_a_boolean_tensor_cannot_select_while_tracing():
    with pytest.raises(gm.TraceError, match=r"gm\.where"):
        gm.trace(lambda x: x[x > 0], gm.ones(2))


def test_the_last_of_repeated_writes_wins(run):
    def total(v):
        z = gm.zeros(3)
        z[[1, 1]] = v
        return z.sum()

    value, grad = run(gm.value_and_grad(total))(gm.tensor([4.0, 9.0]))
    assert (value.item(), grad.tolist()) == (9, [0, 1])


def test_a_write_puts_a_constant_on_the_tape():
    w, z = gm.ones(2, requires_grad=True), gm.zeros(3)
    z[[0, 2]] = 2 * w
    z.sum().backward()
    assert w.grad.tolist() == [2, 2]


VIEWS = {
    "row": lambda x: x[1],
    "chain": lambda x: x[1][::-1][..., 1:],
    "T": lambda x: x.T,
    "mT": lambda x: x.mT[0],
    "reshape": lambda x: x.reshape(4, 6)[1:],
    "ravel": lambda x: x.ravel(),
    "swapaxes": lambda x: x.swapaxes(0, 1),
    "moveaxis": lambda x: np.moveaxis(x, 0, -1),
    "flip": lambda x: np.flip(x, 0),
    "squeeze": lambda x: np.expand_dims(x[:1], 2).squeeze(),
    "split": lambda x: np.split(x, 2, 2)[1],
    "iteration": lambda x: list(x)[1],
    "real": lambda x: x.real,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_write_to_a_view_is_assigned_back(view, run):
    def write(x):
        part = view(x)
        part[0] = -1
        part *= 2
        part[[1]] += 5

    x, expected = gm.tensor(ARRAY), ARRAY.copy()
    run(write)(x)
    write(expected)
    assert x.tolist() == expected.tolist()


@pytest.mark.parametrize(
    "view", [lambda z: z.real, lambda z: z.imag, lambda z: gm.broadcast_to(z, (3, 2))[0]]
)
def test_a_write_that_cannot_be_assigned_back_is_refused(view, run):
    def write(z):
        view(z)[0] = 7

    with pytest.raises(ValueError, match="clone"):
        run(write)(gm.tensor([1 + 2j, 3 + 4j]))


def test_a_write_reaches_each_view_that_it_was_made_through():
    x = gm.zeros((2, 2, 2))
    plane = x[0]
    row = plane[::-1][0]
    row[0] = 1
    row[1] = 2
    plane[0][0] = 3
    assert plane.tolist() == x[0].tolist() == [[3, 0], [1, 2]]
    row = plane[1]
    row[0] = 4
    del plane
    row[1] = 5
    assert x[0].tolist() == [[3, 0], [4, 5]]


def test_a_write_through_a_view_is_differentiable(run):
    def total(x, v):
        x.T[0][1] = v * v
        return (x * gm.tensor([[1, 2], [3, 4]])).sum()

    of_x, of_v = run(gm.grad(total, (0, 1)))(gm.ones((2, 2)), gm.tensor(5.0))
    assert (of_x.tolist(), of_v.item()) == ([[1, 2], [0, 4]], 30)


def test_augmented_assignment_to_an_item_happens_once():
    x = gm.zeros((2, 2))
    x[0] += 1
    x[1, 1] += 2
    x[[0, 0], [1, 1]] += 3
    assert x.tolist() == [[1, 4], [0, 2]]


def test_what_was_taken_earlier_keeps_its_values():
    x = gm.arange(4.0)
    earlier = [x[:2], x.detach(), x.numpy(), x.reshape(2, 2)[0], +x, gm.roll(x, 0), gm.pad(x, 0), x.clip()]
    x[0] = 9
    x += 1
    assert [part[:2].tolist() for part in earlier] == [[0, 1]] * len(earlier)


@pytest.mark.parametrize(
    "copy", [gm.Tensor.detach, gm.conj, gm.positive, gm.clip, lambda x: x[[0, 1]], lambda x: gm.roll(x, 0)]
)
def test_a_write_to_a_copy_stays_there(copy):
    x = gm.zeros(2)
    copy(x)[0] = 1
    assert x.tolist() == [0, 0]


def test_a_write_to_a_result_never_reaches_an_input_or_raises():
    x, labels = gm.ones((2, 2), requires_grad=True), gm.tensor([0, 1])
    image = x.reshape(1, 2, 2)
    results = [
        x.argmax(0),
        gm.special.logsumexp(x, 0),
        gm.take(x, labels),
        gm.stack([x]),
        gm.nn.functional.conv2d(image, image[None]),
    ]
    for result in results:
        result[...] = 0
    assert x.tolist() == [[1, 1], [1, 1]]


def test_a_write_to_an_outdated_view_is_an_error():
    x = gm.zeros((2, 2))
    row = x[0]
    x[1] = 1
    with pytest.raises(RuntimeError, match="Take the view again"):
        row[0] = 5
    assert (x.tolist(), row.tolist()) == ([[0, 0], [1, 1]], [0, 0])


def test_a_view_outlives_its_tensor():
    row = gm.zeros((2, 2))[0]
    row[1] = 5
    assert row.tolist() == [0, 5]


def test_a_write_leaves_what_the_tape_saved():
    x = gm.tensor([1.0, 2.0], requires_grad=True)
    y, data = x * 1, np.array([2.0, 3.0])
    loss = (y * y).sum() + (x * data).sum()
    y[0] = data[0] = 100
    loss.backward()
    assert x.grad.tolist() == [4, 7]


def test_a_write_to_an_index_leaves_what_the_tape_saved():
    x, index = gm.ones(2, requires_grad=True), np.array([0])
    picked = x[index]
    index[0] = 1
    picked.backward()
    assert x.grad.tolist() == [1, 0]


def test_gradients_of_reshaped_leaves_share_nothing():
    a, b = gm.ones(4, requires_grad=True), gm.ones(4, requires_grad=True)
    ((a.reshape(2, 2) + b.reshape(2, 2)) * gm.tensor([[1, 2], [3, 4]])).sum().backward()
    (10 * a).sum().backward()
    assert (a.grad.tolist(), b.grad.tolist()) == ([11, 12, 13, 14], [1, 2, 3, 4])


def test_leaves_are_written_only_under_no_grad():
    params = [gm.ones(2, requires_grad=True), gm.ones((), requires_grad=True)]
    for p in params:
        with pytest.raises(RuntimeError, match="no_grad"):
            p -= 0.25
        with pytest.raises(RuntimeError, match="no_grad"):
            p[None][0] = 0
    with gm.no_grad():
        for p in params:
            p -= 0.25
    assert [p.tolist() for p in params] == [[0.75, 0.75], 0.75]
    assert all(p.is_leaf and p.requires_grad for p in params)


def test_a_running_total_is_replaced_like_a_numpy_scalar():
    total, path = gm.ones(2).sum(), []
    for _ in range(3):
        path.append(total)
        total += 1
    assert [x.item() for x in path] == [2, 3, 4]


def test_in_place_operators_keep_shape_and_kind():
    x = gm.ones(2, gm.float16)
    x += gm.ones(2, gm.float64)
    assert (x.dtype, x.tolist()) == (gm.float16, [2, 2])
    with pytest.raises(ValueError, match="shape"):
        x += gm.ones((3, 2))
    with pytest.raises(TypeError, match="astype"):
        x *= 1j


def test_a_recurrence_written_element_by_element(run):
    def last(w):
        x = gm.ones(5)
        for i in range(1, 5):
            x[i] = w * x[i - 1]
        return x[-1]

    assert run(gm.grad(last))(gm.tensor(2.0)).item() == 32
