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
def set_briefly(variables: Mapping[str, str], override: bool = False) -> Iterator[None]:
    """For something that reads them as it runs. Those that the user has set keep their values, unless overridden."""
    before = {name: os.environ.get(name) for name in variables if override or name not in os.environ}
    os.environ.update({name: variables[name] for name in before})
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)
            else:
                os.environ[name] = value
