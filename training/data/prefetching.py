"""Runs jobs ahead of the code that needs their results."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import islice
from typing import Any

Job = Callable[[], Any]


def prefetched(jobs: Iterator[Job], threads: int, ahead: int) -> Iterator[Job]:
    """For each job in order, a function that waits for its result. Dropping this ends the threads."""
    pool = ThreadPoolExecutor(threads, "gradmaker-data")
    started: deque[Future[Any]] = deque()
    try:
        while True:
            started.extend(map(pool.submit, islice(jobs, ahead + 1 - len(started))))
            if not started:
                return
            yield started.popleft().result
    finally:
        # Without waiting: a job may be slow, and the garbage collector may run this in that very thread.
        pool.shutdown(wait=False, cancel_futures=True)
