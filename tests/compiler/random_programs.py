"""Random programs over random shapes, for comparing compiled code with eager.

`python -m tests.compiler.random_programs FIRST COUNT` runs any number of them, and names each seed that
disagrees, crashes or hangs.
"""

import contextlib
import faulthandler
import multiprocessing
import random
import sys
import time
from unittest import mock

import numpy as np

import gradmaker as gm
from gradmaker.compiler import pipeline
from gradmaker.compiler.cpu import executable, machine, schedule
from gradmaker.compiler.cpu.ir import Target
from tests.compiler.random_steps import Builder

SSE2 = frozenset({"sse", "sse2", "64bit", "cx8", "cmov", "fxsr"})
AVX2 = SSE2 | {"sse3", "ssse3", "sse4.1", "sse4.2", "avx", "avx2", "fma", "f16c"}


def targets():
    """The host, and the narrower processors whose code it can run."""
    host = machine.host()
    narrower = [Target(host.triple, "haswell", AVX2), Target(host.triple, "x86-64", SSE2)]
    return [host, *(target for target in narrower if host.is_x86 and target.features <= host.features)]


@contextlib.contextmanager
def compiling_for(target=None, cores=None):
    """Generate code for another processor. With `cores`, cut even tiny kernels into chunks for that many."""
    with contextlib.ExitStack() as stack:
        stack.enter_context(mock.patch.object(pipeline, "_compiled", pipeline.Recent(8)))
        if target:
            stack.enter_context(mock.patch.object(executable, "host", lambda: target))
        if cores:
            stack.enter_context(mock.patch.multiple(schedule, CORES=cores, WORTH_SHARING=8, CHUNK_BYTES=512))
        yield


def check(seed):
    """Compare values, gradients, a step of gradient descent in place, and the random state."""
    r, rng = random.Random(f"settings {seed}"), np.random.default_rng(seed)
    dtype, tolerance = r.choice([(np.float32, 2e-4), (np.float64, 1e-11)])
    arrays = {}

    def create(name, shape):
        if name not in arrays:
            order = r.choice("CCCF")
            arrays[name] = np.asarray(rng.standard_normal(shape), dtype, order)
        return gm.tensor(arrays[name])

    Builder(str(seed), create, explores=True).program()

    def results(transform):
        leaves = {name: gm.asarray(array.copy("K")).requires_grad_() for name, array in arrays.items()}

        def step():
            outputs, loss = Builder(str(seed), lambda name, shape: leaves[name]).program()
            outputs = [y.detach() for y in outputs]
            loss.backward()
            with gm.no_grad():
                for leaf in leaves.values():
                    if leaf.grad is not None:
                        leaf[...] = leaf - 0.5 * leaf.grad
            return outputs

        gm.random.seed(seed)
        outputs = transform(step)()
        # What only the branch not taken reads has no gradient in eager mode, and zeros when compiled.
        grads = [gm.zeros_like(x) if x.grad is None else x.grad for x in leaves.values()]
        return [x.numpy() for x in (*outputs, *leaves.values(), *grads)], gm.random.get_state().item()

    expected, expected_state = results(lambda step: step)
    with compiling_for(r.choice([None, *targets()]), r.choice((None, 2, 2, 3, 8))):
        actual, state = results(gm.jit)
    assert state == expected_state, "the random state differs"
    scale = max(np.abs(x).max(initial=1) for x in expected)
    assert np.isfinite(scale), "the program should have stayed finite"
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_allclose(got, wanted, rtol=0, atol=tolerance * scale, strict=True)


def check_from(seed, stop, failures):
    """Check programs until `stop`. The shared `seed` tells the parent where a crash happened."""
    faulthandler.enable()
    while seed.value < stop:
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            check(seed.value)
        except Exception as error:
            failures.value += 1
            print(
                f"seed {seed.value}: {type(error).__name__}: {' '.join(str(error).split())[:300]}", flush=True
            )
        seed.value += 1


def main(first, count):
    """Check programs in a child, and go on in another if it dies. Return how many failed."""
    context, start = multiprocessing.get_context("spawn"), time.perf_counter()
    seed, failures = context.RawValue("q", first), context.RawValue("q", 0)
    while seed.value < first + count:
        child = context.Process(target=check_from, args=(seed, first + count, failures))
        child.start()
        child.join()
        if child.exitcode:
            print(f"seed {seed.value}: the process ended with status {child.exitcode}", flush=True)
            failures.value += 1
            seed.value += 1
    rate = count / (time.perf_counter() - start)
    print(f"{count - failures.value} of {count} programs agree; {rate:.1f} a second")
    return failures.value


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])) > 0)
