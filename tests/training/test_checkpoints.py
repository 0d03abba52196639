"""What `gm.save` stores comes back exactly, and what it cannot store is refused."""

import collections
import json
import struct
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

import gradmaker as gm
from gradmaker.devices import dtypes
from gradmaker.training.checkpoints import container, structure

DTYPES = sorted({gm.bfloat16, *dtypes.ALL}, key=str)
ODD_NAN = struct.unpack(">d", bytes.fromhex("fff8000000000123"))[0]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "state.safetensors"


def exactly(x):
    """Types, order and bits, in a form that == compares."""
    if isinstance(x, gm.Tensor | np.ndarray | np.generic):
        return type(x), x.dtype, x.shape, np.asarray(x).tobytes()
    if isinstance(x, dict | list | tuple):
        return type(x), list(map(exactly, x.items() if isinstance(x, dict) else x))
    return type(x), struct.pack("dd", x.real, x.imag) if isinstance(x, float | complex) else x


def random_bits(dtype, shape):
    rng = np.random.default_rng(0)
    raw = rng.integers(2 if dtype == gm.bool else 256, size=int(np.prod(shape)) * dtype.itemsize, dtype="u1")
    return raw.view(dtype).reshape(shape)


def nested(depth):
    state = []
    for _ in range(depth - 1):
        state = [state]
    return state


def every_kind():
    """What files/version-1.safetensors holds. Neither may ever change."""
    betas = (0.9, 0.999)
    names = (
        "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64 complex64"
    )
    return {
        "tensors": {name: gm.tensor([[0, 1, 2]], dtype=name) for name in names.split()},
        "pairs": gm.tensor([1 + 2j], dtype=gm.complex128),
        "numpy": [np.arange(2, dtype="int16"), np.float32(1.5), np.complex128(3j), np.zeros((0, 2))],
        "numbers": [None, True, 1, 1.0, -0.0, -(2**70), float("inf"), ODD_NAN, complex(1, float("-inf"))],
        "keys": collections.OrderedDict([(1, gm.tensor(1.0)), ("1", gm.tensor(2.0)), ("é😀", {})]),
        "shared": [betas, betas],
    }


def test_version_1_files_stay_readable():
    loaded = gm.load(Path(__file__).parent / "files" / "version-1.safetensors")
    assert exactly(loaded) == exactly(every_kind())


@pytest.mark.parametrize("dtype", DTYPES, ids=str)
def test_every_dtype_keeps_its_bits(dtype, path):
    x = random_bits(dtype, (4, 6))
    arrays = [x, x.T, x[::-1, ::2], x[0, 0, ...], x[:0], x[:, :0], np.broadcast_to(x[0], (2, 6))]
    tensors = [gm.asarray(one, copy=False) for one in arrays]
    state = [gm.ones(1, gm.int8), arrays, tensors, x[1, 1]]
    gm.save(state, path)
    loaded = gm.load(str(path))
    assert exactly(loaded) == exactly(state)
    assert all(one.dtype is dtype for one in loaded[2])


ONE, TWO = gm.tensor(1.0), gm.tensor(2.0)
STATES = {
    "every kind": every_kind(),
    "a bare tensor": ONE,
    "a bare None": None,
    "integers": [0, False, 2**63 - 1, 2**63, -(2**63) - 1, 7**9000, {2**80: 1}],
    "floats": [float("nan"), 5e-324, 1e308, 1e22, 0.1, complex(-0.0, ODD_NAN)],
    "empty": [[], (), {}, collections.OrderedDict(), ""],
    "dots": {"a.b": ONE, "a": {"b": TWO}, "a.b~1": TWO, "": ONE},
    "reserved": {"__metadata__": ONE, "gradmaker.tree": TWO, "format": "np", "x": ["tensor", "format"]},
    "text": {'名前\0\n"': ONE, "\udcff": TWO, "?": "\udcff\\ 😀"},
    "deepest": nested(structure.MAX_DEPTH),
}


@pytest.mark.parametrize("name", STATES)
def test_round_trip(name, path):
    gm.save(STATES[name], path)
    assert exactly(gm.load(path)) == exactly(STATES[name])


def test_an_array_in_the_other_byte_order_keeps_its_values(path):
    gm.save(np.array([1, 258], ">i4"), path)
    assert gm.load(path).tolist() == [1, 258]


def test_a_container_held_many_times_is_stored_once(path):
    state = [ONE]
    for _ in range(90):
        state = [state, state]
    gm.save(state, path)
    loaded = gm.load(path)
    assert loaded[0] is loaded[1] and path.stat().st_size < 4000


def test_loaded_tensors_are_independent_leaves(path):
    weight = gm.nn.Parameter(gm.ones(2000))
    gm.save({"a": weight, "b": weight, "c": weight * 1, "d": np.ones(2)}, path)
    loaded = gm.load(path, device="cpu")
    path.write_bytes(bytes(path.stat().st_size))
    loaded["a"][0] = loaded["d"][0] = 5
    assert [loaded[name].sum().item() for name in "abcd"] == [2004, 2000, 2000, 6]
    assert type(loaded["b"]) is gm.Tensor and not loaded["c"].requires_grad


def test_saving_packs_one_tensor_at_a_time(path):
    state = [gm.ones((512, 512)).T for _ in range(16)]
    tracemalloc.start()
    gm.save(state, path)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 3 << 20 < path.stat().st_size


def cycle():
    state = {"a": []}
    state["a"].append(state)
    return state


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ({"model": gm.nn.Linear(1, 1)}, r"obj\['model'\], of type Linear; save its .state_dict\(\)"),
        ([0, {"s": {1}}], r"obj\[1\]\['s'\].*list\(\)"),
        (collections.namedtuple("Pair", "a b")(1, 2), r"tuple\(\)"),
        ({"counts": collections.Counter("a")}, r"dict\(\)"),
        ([Path("a")], r"str\(\)"),
        ([b"a"], "frombuffer"),
        ([object()], "in a dict"),
        ([np.array(["a"])], r"obj\[0\], of dtype <U1.*tolist"),
        ([np.ma.masked_array([1], [True])], "MaskedArray"),
        ({"a": {1.5: 0}}, r"key 1.5 of obj\['a'\]"),
        (np.ones((1,) * 64, complex), "64 axes"),
        ({True: 0}, "key True"),
        (cycle(), r"obj\['a'\]\[0\], which contains itself"),
        (nested(structure.MAX_DEPTH + 1), "more than 100 levels"),
        (["x" * 10**6] * 10**5, "100,000,000 bytes"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_what_cannot_be_stored_is_refused_first(state, message, path):
    with pytest.raises((TypeError, ValueError), match=message):
        gm.save(state, path.parent / "missing" / "file")


def test_a_header_too_long_to_read_is_not_written(path, monkeypatch):
    monkeypatch.setattr(container, "MAX_HEADER", 1000)
    with pytest.raises(ValueError, match="into tensors or arrays"):
        gm.save([0.125] * 1000, path)
    assert not path.exists()


def test_pytorch_habits_get_their_cure(path):
    with pytest.raises(TypeError, match="use device="):
        gm.load(path, map_location="cpu")
    with path.open("wb") as file, pytest.raises(TypeError, match="name of a file"):
        gm.save({}, file)
    with pytest.raises(TypeError, match=r"gm.save\(state, path\)"):
        gm.save(path, {})
    with pytest.raises(gm.TraceError, match=r"outside gm\.jit"):
        gm.jit(lambda x: gm.save(x, path))(ONE)


def tied(nn):
    model = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5))
    model[1].weight = model[0].weight
    return model


def test_pytorch_reads_a_state_dict_whole(path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    state = tied(gm.nn).state_dict()
    gm.save(state, path)
    model = tied(torch.nn)
    model.load_state_dict(theirs.load_file(path))
    assert {k: x.tolist() for k, x in model.state_dict().items()} == {k: x.tolist() for k, x in state.items()}


def test_every_dtype_crosses_to_pytorch_and_back(path):
    theirs = pytest.importorskip("safetensors.torch")
    state = {d.name: gm.tensor(random_bits(d, (3,))) for d in DTYPES if d != gm.complex128}
    gm.save(state, path)
    crossed = theirs.load_file(path)
    assert all(str(x.dtype) == f"torch.{name}" for name, x in crossed.items())
    theirs.save_file(crossed, other := path.with_name("other"))
    assert exactly(gm.load(other)) == exactly(state)


@pytest.mark.parametrize("notes_the_tie", [True, False])
def test_pytorchs_tied_weights_load(notes_the_tie, path):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    source, model = tied(torch.nn), tied(gm.nn)
    if notes_the_tie:
        theirs.save_model(source, str(path), {"format": "pt", "note": "text"})
        assert sorted(gm.load(path)) == ["0.weight", "1.bias", "1.weight"]
    else:
        theirs.save_file(dict(source.named_parameters()), path, {"format": "pt"})
    model.load_state_dict(gm.load(path))
    assert model[1].weight is model[0].weight and model[1].weight.tolist() == source[1].weight.tolist()


def test_arrays_are_aligned_in_the_file(path):
    gm.save([gm.ones(3, gm.int8), gm.ones(3, gm.float16), gm.ones(1, gm.float64)], path)
    length = int.from_bytes(path.read_bytes()[:8], "little")
    header = json.loads(path.read_bytes()[8 : 8 + length])
    assert length % 8 == 0 and [header[name]["data_offsets"][0] for name in "210"] == [0, 8, 14]
