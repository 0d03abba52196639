"""Python work that a compiled function leaves until after each call."""

import gradmaker as gm
from gradmaker.autograd.tracer import after_call, live


def test_effects_follow_each_call_in_order(capsys):
    @gm.jit
    def step(x):
        after_call(lambda: print("a", end=""))
        after_call(lambda: print("b", end=""))
        return x + 1

    assert [step(gm.ones(())).item() for _ in range(3)] == [2, 2, 2]
    assert (capsys.readouterr().out, step.traces) == ("ababab", 1)


def test_a_program_inside_jit_still_reads_its_live_numbers():
    numbers = [2.0]
    program = gm.trace(lambda x: x * live(numbers.copy, x.device)[0], 1.0)
    compiled, one = gm.jit(program), gm.ones((), gm.float64)
    assert compiled(one).item() == 2
    numbers[0] = 5.0
    assert compiled(one).item() == 5
