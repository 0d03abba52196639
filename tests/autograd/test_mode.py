"""`no_grad` and `enable_grad` in blocks, functions, generators, threads and tasks."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import gradmaker as gm


def recording():
    return (gm.ones(1, requires_grad=True) * 2).requires_grad


def test_blocks_nest_and_can_be_reused():
    off = gm.no_grad()
    with off:
        with off, gm.enable_grad():
            assert recording()
        assert not recording()
    with pytest.raises(KeyError), off:
        raise KeyError
    assert recording()


@pytest.mark.parametrize("decorator", [gm.no_grad, gm.no_grad()])
def test_a_decorated_function(decorator):
    quiet = decorator(recording)
    assert (quiet(), recording(), quiet.__name__) == (False, True, "recording")


def test_a_generator_has_the_mode_and_its_consumer_does_not():
    seen = []

    @gm.no_grad()
    def steps():
        try:
            sent = yield recording()
            with gm.enable_grad():
                yield sent
                yield recording()
            yield recording()
        except KeyError:
            yield recording()
        finally:
            seen.append(recording())

    running = steps()
    assert (next(running), recording(), running.send(5)) == (False, True, 5)
    with gm.no_grad():
        assert (next(running), recording()) == (True, False)
    assert (next(running), running.throw(KeyError())) == (False, False)
    running.close()
    assert (seen, recording()) == ([False], True)


def test_a_generator_returns_its_value():
    @gm.no_grad
    def inner():
        yield 1
        return 2

    def outer():
        yield (yield from inner())

    assert list(outer()) == [1, 2]


def test_another_thread_still_records():
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        with gm.no_grad():
            assert pool.submit(recording).result()


def test_another_thread_records_during_a_backward_pass_and_a_trace():
    seen = []
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()

        def ask(_):
            seen.append(pool.submit(lambda: gm.grad(gm.square)(3.0).item()).result())

        x = gm.ones(1, requires_grad=True)
        x.register_hook(ask)
        (x * 2).backward()
        assert gm.trace(ask, x).ops == ()
    assert seen == [6, 6]


def test_another_task_records_while_one_waits():
    async def block():
        with gm.no_grad():
            await asyncio.sleep(0)
            return recording()

    @gm.no_grad()
    async def decorated():
        await asyncio.sleep(0)
        return recording()

    async def other():
        return recording()

    async def main():
        return await asyncio.gather(block(), decorated(), other())

    assert asyncio.run(main()) == [False, False, True]


def test_an_async_generator_keeps_its_mode_between_items():
    @gm.no_grad()
    async def items():
        with gm.enable_grad():
            yield recording()
            await asyncio.sleep(0)
            yield recording()
        yield recording()

    async def main():
        return [(inside, recording()) async for inside in items()]

    assert asyncio.run(main()) == [(True, True), (True, True), (False, True)]
