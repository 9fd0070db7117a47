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


def blocks(count: int, size: int = BLOCK) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def in_parallel(work: Callable[[Item], Result], items: Iterable[Item], rows: int) -> list[Result]:
    """The threads end with the call, so a process that is forked later misses none. Arrow says how many to use."""
    items = list(items)
    threads = min(len(items), pa.cpu_count())
    if threads < 2 or rows < _ROWS_FOR_THREADS:
        return [*map(work, items)]
    with ThreadPoolExecutor(threads) as pool:
        return [*pool.map(work, items)]  # which after a failure cancels the rest


def each_feature(work: Callable[[Item], Result], features: Iterable[Item], rows: int) -> list[Result]:
    """Over many rows the cores share one feature's blocks, so that memory does not grow with the number of cores."""
    return in_parallel(work, features, rows if rows < MANY_ROWS else 0)


def each_block(work: Callable[[slice], object], count: int, size: int = BLOCK) -> None:
    in_parallel(work, blocks(count, size), count if count >= MANY_ROWS else 0)


def gathered(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """In blocks, because NumPy first copies an index of ints to longs."""
    result = np.empty(len(index), values.dtype)
    if len(values) and not values.strides[0]:  # one value for all
        result[:] = values[0]
        return result
    each_block(lambda block: values.take(index[block], out=result[block], mode="wrap"), len(index))
    return result
