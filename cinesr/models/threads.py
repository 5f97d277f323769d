"""Spreads batches over a processor's cores.

PyTorch would split each layer among its threads, but a frame's layers are so small that all except
one would mostly wait. Given a batch each, they never wait.
"""

import functools
import math
import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import torch

MAX_CONCURRENT_BATCHES = 4
"""Each batch under way holds its own features, and needs its share of the interpreter."""

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_batches(
    device: torch.device, function: Callable[[Item], Result], items: Iterable[Item]
) -> Iterator[Result]:
    """Maps a function over items, on as many cores as PyTorch may use.

    Dropping the iterator cancels what is left.

    `function` must set its own inference mode and autocast, which belong to a thread.
    """
    threads = torch.get_num_threads()
    if device.type != "cpu" or threads == 1:
        return map(function, items)
    return _pool(threads).map(function, items)


@functools.cache
def _pool(threads: int) -> ThreadPoolExecutor:
    each = math.ceil(threads / MAX_CONCURRENT_BATCHES)
    all_started = threading.Barrier(threads // each)

    def take_share(_: int) -> None:
        torch.get_num_threads()  # a thread's first call takes the process's default
        torch.set_num_threads(each)
        all_started.wait()

    pool = ThreadPoolExecutor(all_started.parties, "network")
    try:
        list(pool.map(take_share, range(all_started.parties)))
    finally:
        all_started.abort()  # after Ctrl-C, the rest may never come
        torch.set_num_threads(threads)  # each call has also set the default for new threads
    return pool


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)  # threads do not survive a fork
