"""Environment variables for something that reads them as it starts, and which child processes must not inherit."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager


@contextmanager
def set_briefly(variables: Mapping[str, str]) -> Iterator[None]:
    """Those that the user has set keep their values."""
    added = {name: value for name, value in variables.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)
