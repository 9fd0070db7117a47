"""This machine's memory, and its environment variables."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

GB = 2**30


def memory() -> int:
    """The machine's memory, or its container's if that is less."""
    sizes = [os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") if hasattr(os, "sysconf") else 6 * GB]
    limit = Path("/sys/fs/cgroup/memory.max")
    if limit.exists() and limit.read_text().strip().isdigit():
        sizes.append(int(limit.read_text()))
    return min(sizes)


@contextmanager
def set_briefly(variables: Mapping[str, str]) -> Iterator[None]:
    """For something that reads them as it starts. Those that the user has set keep their values."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
