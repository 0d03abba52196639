"""`gm.debug.graph`: what a picture says, how it is laid out, and that drawing changes nothing."""

import itertools
import random
import re
import subprocess
import sys
from xml.etree import ElementTree

import pytest

import gradmaker as gm
import gradmaker.nn.functional as F
from gradmaker.autograd import TraceError, primitive, registry
from gradmaker.debug import graph
from gradmaker.debug.drawing.layout import text_width
from gradmaker.ops.families import floating


def leaf(value):
    return gm.tensor(value, requires_grad=True)


def elements(picture, tag):
    return ElementTree.fromstring(picture.svg).findall(f"{{*}}{tag}")


def boxes(picture):
    """The lines of text in each box."""
    return [[text.text for text in group.findall("{*}text")] for group in elements(picture, "g")]


def beside(picture, title):
    """The box with this title, and the one for its gradient."""
    found = boxes(picture)
    at = [box[0] for box in found].index(title)
    return found[at], found[at + 1]


def test_a_tape_shows_values_and_gradients():
    x, w = leaf(2.0), leaf([1.0, 3.0])
    picture = graph((w * x * x).sum(), names={"x": x, "w": w})
    assert beside(picture, "x") == (
        ["x", "float32[]", "2"],
        ["grad_x", "2 gradients add up", "float32[]", "16"],
    )
    assert beside(picture, "v0 = multiply(w, x)") == (
        ["v0 = multiply(w, x)", "float32[2]", "[2, 6]"],
        ["multiply_grad", "takes grad_v0 = [2, 2]"],
    )
    assert picture._repr_svg_() == picture.svg and "3 op(s)" in repr(picture)


def test_drawing_leaves_the_tape_alone():
    x, calls = leaf(2.0), []
    y = x * x
    y.retain_grad()
    y.register_hook(calls.append)
    loss = gm.checkpoint(lambda y: gm.sin(y) * 0 + y * y)(y)
    picture = graph(loss)
    assert "has a hook, not run here" in picture.svg and beside(picture, "x0")[1][-1] == "32"
    assert (x.grad, y.grad, calls) == (None, None, [])
    loss.backward()
    assert (x.grad.item(), y.grad.item(), len(calls)) == (32, 8, 1)


@pytest.mark.parametrize("wrapped", [lambda f: f, gm.jit])
def test_a_freed_tape_shows_each_grad_and_nothing_made_from_new_values(wrapped):
    x = leaf(2.0)
    loss = gm.exp(-x).sum()
    loss.backward()
    assert beside(graph(loss), "v0 = negative(x0)")[0][-1] == "-2"
    wrapped(gm.optim.SGD([x], lr=1.0).step)()
    picture = graph(loss)
    assert "has freed this graph" in picture.svg and beside(picture, "x0")[1][-1] == "-0.1353"
    assert beside(picture, "v0 = negative(x0)")[0][-1] == "float32[]"


def words(picture):
    return " ".join(text.text for text in elements(picture, "text"))


def test_a_small_loss_is_one_box_and_shows_that_it_has_no_weight():
    picture = graph(F.cross_entropy(leaf([[1.0, 2.0]]), [0]))
    assert [box[0] for box in boxes(picture) if "(" in box[0]] == ["v0 = cross_entropy(x0, c0, None)"]
    assert "·" not in picture.svg


def test_captions_explain_a_missing_bias():
    w = leaf([[1.0, 2.0]])
    plain = words(graph(F.linear(gm.ones(2), w).sum()))
    assert "an input left out" in plain


def test_several_tensors_and_several_results():
    a = leaf([[2.0, 0], [0, 3.0]])
    values, vectors = gm.linalg.eigh(a)
    picture = graph(values[1], [vectors * 2], names={"e": values, "u": vectors})
    forward, backward = beside(picture, "e, u = eigh(v0)")
    assert "e = [2, 3]" in forward and "takes grad_e = [0, 1]" in backward
    assert "draw one real number" in graph(values).svg


def test_a_faulty_maker_is_reported_in_the_picture():
    op = primitive(floating, name="faulty")(lambda xp, x: x)
    op.grad_maker(lambda grad: 1 / 0)
    try:
        words = " ".join(text.text for text in elements(graph(op(leaf(1.0))), "text"))
    finally:
        del registry["faulty"]
    assert "in the grad maker of faulty: ZeroDivisionError" in words


def test_modules_give_names():
    first, second = gm.nn.Linear(2, 2), gm.nn.Linear(2, 1)
    x = gm.ones(2)
    loss = second(first(x))
    assert "linear(x, a.weight, a.bias)" in graph(loss, names={"a": first, "x": x}).svg
    assert "linear(v0, weight, bias)" in graph(loss, names=second).svg
    assert "linear(v0, weight', bias')" in graph(loss, first, second).svg
    assert "linear(x0, model.weight, model.bias)" in graph(first, x).svg


@pytest.mark.parametrize("name", ["<b>&amp;\"'", "]]></svg>", "a\nb\0\x1b", "\ud800\ufffe", "重み", "gm.w"])
def test_names_stay_text(name, tmp_path):
    w = leaf(1.0)
    expected = name if name.isprintable() else ascii(name)[1:-1]
    for subject in (w * 2, lambda: w * 2):
        picture = graph(subject, names={name: w}, path=tmp_path / "w.svg")
        assert [expected, f"grad_{expected}"] == [box[0] for box in beside(picture, expected)]
        assert expected in boxes(picture)[2][0]
        assert (tmp_path / "w.svg").read_text(encoding="utf-8") == picture.svg


def test_a_function_is_drawn_with_its_gradient_and_changes_nothing():
    w, calls = leaf(3.0), []
    w.register_hook(calls.append)
    count, state = gm.zeros(()), gm.random.get_state()

    def f(x):
        calls.append("f")
        count[...] += gm.random.normal()
        return w * x

    picture = graph(f, 2.0)
    assert beside(picture, "w")[1] == ["grad_w", "float32[]", "2"] and beside(picture, "x")[1][-1] == "3"
    assert (w.grad, calls, count.item(), gm.random.get_state()) == (None, ["f"], 0, state)


def test_a_training_step_is_drawn_but_not_taken():
    w = leaf(3.0)
    opt = gm.optim.SGD([w], lr=0.5)

    def step(x):
        (w * x).backward()
        opt.step()

    picture = graph(step, gm.tensor(4.0))
    assert ["grad_w", "float32[]", "4"] in boxes(picture) and "grad_x" not in picture.svg
    assert [box[-1] for box in boxes(picture) if "= w - " in box[0]] == ["1"]
    assert (w.item(), w.grad) == (3, None)


def test_a_second_order_program_has_its_first_pass_on_the_left():
    program = gm.trace(gm.grad(gm.grad(lambda x: gm.sin(x))), 1.0)
    forward, backward = beside(graph(program), "v1 = cos(x)")
    assert forward[1:] == ["float64[]", "backward of v0 (sin)"]
    assert backward[:3] == ["cos_grad", "takes grad2_v1", "v8 = sin(x)"]
    assert beside(graph(program, 0.5), "x")[1] == ["grad2_x", "float64[]", "-0.4794"]


def test_a_program_without_a_backward_pass_shows_the_makers():
    assert beside(graph(gm.trace(gm.exp, gm.ones(2))), "v0 = exp(x0)")[1] == ["exp_grad"]


def tangle(seed, *leaves):
    choose, values = random.Random(seed), list(leaves)
    for _ in range(20):
        some = choose.choices(values, k=choose.choice([1, 2, 2, 5]))
        values.append(
            gm.sin(*some) if len(some) == 1 else gm.add(*some) if len(some) == 2 else gm.stack(some).sum(0)
        )
    return sum(values[-4:]).sum()


def assert_tidy(picture):
    """Boxes hold their text, lie apart and on the paper, and no line goes through one."""
    root, frames = ElementTree.fromstring(picture.svg), []
    for group in elements(picture, "g"):
        x, y, width, height = (float(group.find("{*}rect").get(key)) for key in ("x", "y", "width", "height"))
        frames.append((x + 0.2, y + 0.2, x + width - 0.2, y + height - 0.2))
        assert 0 < x < x + width < float(root.get("width")) and 0 < y < y + height < float(root.get("height"))
        for text in group.findall("{*}text"):
            assert (
                float(text.get("x")) + text_width(text.text) < x + width
                and y + 10 < float(text.get("y")) < y + height
            )

    def meet(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not any(meet(a, b) for a, b in itertools.combinations(frames, 2))
    for path in elements(picture, "path"):
        points = [tuple(map(float, pair)) for pair in re.findall(r"([\d.]+),([\d.]+)", path.get("d"))]
        for a, b in itertools.pairwise(points):
            reach = (*map(min, a, b), *map(max, a, b))
            assert not any(meet(reach, frame) for frame in frames)


@pytest.mark.parametrize("seed", range(6))
def test_nothing_overlaps(seed):
    leaves = [leaf([[0.1, 0.2], [0.3, seed]]) for _ in range(5)]
    names = {"long " * 40: leaves[0], "重" * 30: leaves[1]}
    assert_tidy(graph(tangle(seed, *leaves), names=names))
    assert_tidy(graph(tangle, seed, *leaves, names=names))


def test_layers_loops_and_odd_values_are_drawn():
    model = gm.nn.Sequential(gm.nn.Linear(4, 8), gm.nn.LayerNorm(8), gm.nn.GELU(), gm.nn.Linear(8, 3))
    functions = [
        lambda x: F.cross_entropy(model(x), gm.arange(2)),
        lambda x: gm.scan(lambda c, row: (gm.sin(c * row), None), x[0], x)[0].sum(),
        lambda x: abs(gm.fft.fft(x)).sum() + x[:0].sum() + gm.jit(gm.sum)(x.astype(gm.bfloat16)),
        lambda x: gm.vmap(gm.grad(lambda row: gm.sin(row).sum()))(x).sum(),
        lambda x: x,
    ]
    for function in functions:
        x = gm.ones((2, 4), requires_grad=True)
        assert_tidy(graph(function(x)))
        assert_tidy(graph(function, x))


def test_a_large_graph_is_refused_with_the_cure():
    def chain(x, length):
        for _ in range(length):
            x = -x
        return x

    assert len(boxes(graph(chain(leaf(1.0), 299)))) == 600
    for subject in ([chain(leaf(1.0), 300)], [chain(leaf(1.0), 20_000)], [chain, 1.0, 300]):
        with pytest.raises(ValueError, match=r"up to 300 .*detach"):
            graph(*subject)


def test_mistakes_are_explained(tmp_path):
    w = leaf(1.0)
    with pytest.raises(RuntimeError, match="requires_grad=True"):
        graph(gm.ones(2))
    with pytest.raises(TypeError, match="takes tensors, a Program, or a function"):
        graph(w, "out.svg")
    with pytest.raises(TypeError, match="from strings to tensors"):
        graph(w, names={w: "w"})
    with pytest.raises(TypeError, match="a module or a dict"):
        graph(w, names=["w"])
    with pytest.raises(TraceError, match="outside it"):
        gm.trace(graph, w)
    with pytest.raises(ValueError, match=r"\.svg, \.png or \.pdf"):
        graph(w, path=tmp_path / "w.dot")
    assert list(tmp_path.iterdir()) == []


def test_other_formats_need_cairosvg(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "cairosvg", None)
    with pytest.raises(ImportError, match="pip install cairosvg"):
        graph(leaf(1.0), path=tmp_path / "w.png")


@pytest.mark.parametrize(("suffix", "start"), [("png", b"\x89PNG"), ("pdf", b"%PDF")])
def test_other_formats(tmp_path, suffix, start):
    pytest.importorskip("cairosvg")
    made = []
    for value in (1.0, 7.0):
        graph(leaf(value) * 2, path=tmp_path / f"w.{suffix}")
        made.append((tmp_path / f"w.{suffix}").read_bytes())
    assert made[0].startswith(start) and made[0] != made[1]  # as two blank pages would be


def test_what_draws_loads_on_first_use():
    code = "import sys, gradmaker.debug; assert 'gradmaker.debug.drawing.picture' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_it_draws_while_anomalies_are_looked_for():
    with gm.debug.detect_anomaly():
        for subject in ([gm.sqrt(leaf(0.0))], [gm.sqrt, 0.0]):
            assert beside(graph(*subject), "x0")[1][-1] == "inf"


def test_drawing_a_first_step_leaves_the_optimizer_as_new():
    def trained(draws):
        w = leaf([3.0, -1.0])
        opt = gm.optim.Adam([w], lr=0.5)

        def step():
            opt.zero_grad()
            (w * w).sum().backward()
            opt.step()

        if draws:
            graph(step)
        step(), step()
        return w.tolist()

    assert trained(True) == trained(False)


def test_a_batch_of_gradients_has_its_own_shape():
    assert beside(graph(gm.jacobian(lambda x: x * x), gm.ones(2)), "x")[1][1] == "float32[2, 2]"
