"""Cutting work into blocks that fit a processor's cache, and sharing it among the cores."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import numpy as np
import pyarrow as pa

Item = TypeVar("Item")
Result = TypeVar("Result")

BLOCK = 2**15
_ROWS_FOR_THREADS = 100_000  # with fewer, threads mostly wait for the interpreter
MANY_ROWS = 1_000_000
_STRETCHES = 64


def blocks(count: int, size: int = BLOCK) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def long_blocks(count: int, at_least: int) -> list[slice]:
    """Each is worth a thread of its own."""
    return blocks(count, max(MANY_ROWS, at_least))


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """The threads end with the call, so a process that is forked later misses none. Arrow says how many to use."""
    items = list(items)
    threads = min(len(items), pa.cpu_count())
    if threads < 2 or rows < _ROWS_FOR_THREADS:
        return [work(item) for item in items]
    pool = ThreadPoolExecutor(threads)
    try:
        return list(pool.map(work, items))
    finally:
        pool.shutdown(cancel_futures=True)


def each_feature(work: Callable[[Item], Result], features: Iterable[Item], rows: int) -> list[Result]:
    """Over many rows the cores share one feature's blocks, so that memory does not grow with the number of cores."""
    if rows >= MANY_ROWS:
        return [work(feature) for feature in features]
    return in_parallel(work, features, rows)


def each_block(work: Callable[[slice], object], count: int, size: int = BLOCK) -> None:
    def work_through(stretch: list[slice]) -> None:
        for block in stretch:
            work(block)

    all_blocks = blocks(count, size)
    if count < MANY_ROWS:
        work_through(all_blocks)
        return
    stretches = blocks(len(all_blocks), len(all_blocks) // _STRETCHES + 1)
    in_parallel(work_through, [all_blocks[stretch] for stretch in stretches], count)


def gathered(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """In blocks, because NumPy first copies an index of ints to longs."""
    found = np.empty(len(index), values.dtype)
    if len(values) and not values.strides[0]:  # one value for all
        found[:] = values[0]
        return found
    each_block(lambda block: values.take(index[block], out=found[block], mode="wrap"), len(index))
    return found
