"""Map a function over items in threads."""

import contextlib
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
Made = TypeVar("Made")


def in_threads(function: Callable[[Item], Made], items: Iterable[Item], threads: int) -> Iterator[Made]:
    """In the order of the items. Unlike a `with` block, it does not make Ctrl-C wait for the calls that are running."""
    executor = ThreadPoolExecutor(threads)
    try:
        yield from executor.map(function, items)
    finally:
        executor.shutdown(wait=False, cancel_futures=True)


@contextlib.contextmanager
def meanwhile(function: Callable[[], Made]) -> Iterator[Callable[[], Made]]:
    """Call it in a thread. What the block is given waits for its result."""
    executor = ThreadPoolExecutor(1)
    try:
        yield executor.submit(function).result
    finally:
        executor.shutdown(wait=False)
